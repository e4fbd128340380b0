//! What a process shows of itself: metrics, logs, traces and the admin server.

pub mod admin;
pub mod admin_client;
mod binding_metrics;
mod controller_metrics;
mod host_metrics;
mod log_level;
pub mod logs;
mod metrics;
mod span_queue;
mod traces;

pub use binding_metrics::{BindingMetrics, DeleteReason};
pub use controller_metrics::ControllerMetrics;
pub use host_metrics::HostMetrics;
pub use log_level::BindingLevel;
pub use metrics::{GaugeGuard, Metrics};
pub use traces::{MOST_MESSAGES_IN_SPAN, Traces};
