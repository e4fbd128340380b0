//! The only code that talks to functions, behind the [`Target`] trait.

mod balancer;
mod endpoints;
mod event;
mod headers;
mod http;
mod reply;
mod tls;

use std::sync::Arc;
use std::time::Duration;

pub use self::endpoints::Endpoints;
pub use self::http::{HttpTarget, Route};
use crate::api::Problem;
pub use event::{EVENT_OVERHEAD, MAX_EVENT_BYTES, Record, Source, event};

/// What came of one call.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The function ran. Every record is done, except those at these positions.
    Answered { failed: Vec<usize> },
    /// The function did not take the call, so the same call can be made again.
    Refused(Refusal),
    /// The function may have run, but nothing is known to be done.
    Failed(Problem),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub problem: Problem,
    pub retry_after: Option<Duration>,
}

/// A function. Deadlines belong to the caller.
pub trait Target: Send + Sync + 'static {
    /// Makes ready for calls. It runs before the first call, and every few seconds after that.
    fn refresh(&self) -> impl Future<Output = Result<(), Problem>> + Send;

    /// How many separate servers can take calls now.
    fn endpoints(&self) -> usize {
        1
    }

    fn call(&self, records: &[Arc<Record>]) -> impl Future<Output = Outcome> + Send;
}
