//! What a process shows of itself: metrics, logs and the admin server.

pub mod admin;
pub mod admin_client;
mod binding_metrics;
mod controller_metrics;
mod host_metrics;
pub mod logs;
mod metrics;

pub use binding_metrics::{BindingMetrics, DeleteReason};
pub use controller_metrics::ControllerMetrics;
pub use host_metrics::HostMetrics;
pub use metrics::{Metrics, Raised};
