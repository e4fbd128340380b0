//! What a process shows of itself: metrics, logs and the admin server.

pub mod admin;
pub mod logs;
mod metrics;

pub use metrics::{BindingMetrics, DeleteReason, Metrics};
