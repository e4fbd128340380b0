//! How much capacity to have, and how much of it to use. All of it is pure and takes the time as input.
//!
//! ```text
//! measurements ──▶ autoscaler ──▶ pollers × 10 ─┐
//! call durations ─▶ adaptive limit ─────────────┼─▶ slots, and what limits them
//! spec.limits ──────────────────────────────────┘
//! pods' reports ──▶ replicas
//! ```

mod adaptive;
mod autoscaler;
mod formula;
mod peak;
mod rate_limit;
mod replicas;
mod sample;
mod shares;

pub use adaptive::{AdaptiveLimit, Ceiling};
pub use autoscaler::{Autoscaler, BACKLOG_SECONDS, Measurements};
pub use formula::{Terms, Workload};
pub use rate_limit::RateLimit;
pub use replicas::Replicas;
pub use sample::{Ending, Ticket};
pub use shares::{Share, Shares};

use crate::api::report::LimitedBy;

/// What makes a poller a unit of capacity.
pub const CALLS_PER_POLLER: usize = 10;

/// How many calls may be open, and which bound says so. A tie goes against pollers: more of them
/// would not help.
pub fn slots(pollers: u32, adaptive: Option<usize>, limits: Option<usize>) -> (usize, LimitedBy) {
    let others = [(adaptive, LimitedBy::Target), (limits, LimitedBy::Limits)];
    others.into_iter().fold((pollers as usize * CALLS_PER_POLLER, LimitedBy::Pollers), |least, other| match other {
        (Some(bound), cause) if bound <= least.0 => (bound, cause),
        _ => least,
    })
}
