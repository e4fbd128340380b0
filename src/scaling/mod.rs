//! How many pollers and pods to have. All of it is pure and takes the time as input.
//!
//! ```text
//! a pod's measurements ──▶ autoscaler ──▶ its pollers, and its demand for more
//! the pods' demands ─────▶ replicas
//! the pods' loads ───────▶ function ────▶ the function's replicas
//! ```

mod autoscaler;
mod formula;
pub mod function;
mod peak;
mod pod_size;
mod rate_limit;
mod replicas;
mod shares;

pub use autoscaler::{Autoscaler, BACKLOG_SECONDS, Measurements};
pub use formula::{Terms, Workload};
pub use rate_limit::RateLimit;
pub use replicas::Replicas;
pub use shares::{Share, Shares};

/// What makes a poller a unit of capacity.
pub const CALLS_PER_POLLER: usize = 10;
