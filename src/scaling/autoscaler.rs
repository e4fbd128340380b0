//! Decides one pod's pollers from what it measures, and what it asks of the controller.

use std::time::Duration;

use tokio::time::Instant;

use super::formula::{self, Terms};
use super::peak::Peak;
use super::{CALLS_PER_POLLER, Share};
use crate::report::{Demand, LimitedBy};

/// A backlog counts as the rate that would drain it in this time.
pub const BACKLOG_SECONDS: f64 = 60.0;

/// The capacity to have above the measured rate, so that a steady load does not sit on the edge of it.
const HEADROOM: f64 = 1.05;

const SCALE_IN_AFTER: Duration = Duration::from_mins(1);

pub struct Measurements {
    /// The terms of Lambda's formula. They are not known until a call has ended.
    pub terms: Option<Terms>,
    pub events_per_second: f64,
    pub open_calls: usize,
    /// How many calls the function is believed to take.
    pub concurrency_limit: usize,
    pub backlog: Option<u64>,
    pub limited_by: Option<LimitedBy>,
    /// While SQS fails or the function takes nothing, a low rate says nothing of demand.
    pub is_outage: bool,
}

pub struct Autoscaler {
    share: Share,
    pollers: u32,
    demand: Demand,
    peak: Peak,
}

impl Autoscaler {
    pub fn new(share: Share) -> Self {
        Self { share, pollers: share.floor, demand: Demand::default(), peak: Peak::new(SCALE_IN_AFTER) }
    }

    pub fn set_share(&mut self, share: Share) {
        (self.share, self.pollers) = (share, self.pollers.clamp(share.floor, share.cap));
    }

    pub fn pollers(&self) -> u32 {
        self.pollers
    }

    pub fn demand(&self) -> Demand {
        self.demand
    }

    pub fn update(&mut self, measured: &Measurements, now: Instant) {
        let current = f64::from(self.pollers);
        let for_calls = |calls: usize| calls as f64 / CALLS_PER_POLLER as f64;
        let for_rate = |eps: f64| measured.terms.map_or(0.0, |terms| eps / terms.eps_per_poller());
        let in_use = for_rate(measured.events_per_second * HEADROOM).max(for_calls(measured.open_calls));
        self.demand = match measured.limited_by {
            _ if measured.is_outage => Demand { own: current, backlog: 0.0 },
            // Only busy slots prove a backlog. SQS's depth lags, and so only says how large it is.
            Some(LimitedBy::Pollers) => Demand {
                own: in_use.max(current * 2.0),
                backlog: for_rate(measured.backlog.unwrap_or_default() as f64 / BACKLOG_SECONDS),
            },
            Some(LimitedBy::Memory) | None => Demand { own: in_use, backlog: 0.0 },
            Some(_) => Demand { own: in_use.min(current), backlog: 0.0 },
        };
        let useful = for_calls(measured.concurrency_limit).max(in_use).max(current);
        let wanted = formula::whole((self.demand.own + self.demand.backlog).min(useful));
        self.pollers = self
            .peak
            .observe(wanted.clamp(self.share.floor.into(), self.share.cap.into()) as u32, now)
            .min(self.share.cap);
        // A pod that can still grow by itself has no need of another.
        if self.pollers < self.share.cap {
            self.demand = Demand { own: self.demand.own.min(self.pollers.into()), backlog: 0.0 };
        }
    }
}
