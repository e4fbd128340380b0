//! How many calls may be open, what holds throughput back, and the scaling that follows from it.

use std::time::Duration;

use tokio::time::Instant;

use super::Pipeline;
use crate::api::Settings;
use crate::api::report::LimitedBy;
use crate::queue::MAX_BATCH;
use crate::scaling::{self, AdaptiveLimit, Autoscaler, CALLS_PER_POLLER, Ceiling, Measurements, RateLimit, Share};

/// A bound is met and left many times a second, so it counts for this long after it was last met.
const PRESSURE_LASTS: Duration = Duration::from_millis(1200);

/// On FIFO, idle slots beside this many seconds of backlog mean that groups are too few.
const GROUP_BACKLOG_SECONDS: f64 = 5.0;

pub struct Capacity {
    pub autoscaler: Autoscaler,
    pub adaptive: AdaptiveLimit,
    pub rate_limit: Option<RateLimit>,
    /// How many endpoints of the function can take calls.
    pub endpoints: usize,
    /// The bound that last made messages wait, and when.
    pressure: Option<(LimitedBy, Instant)>,
}

impl Capacity {
    pub fn new(settings: &Settings, share: Share, now: Instant) -> Self {
        let limits = settings.capacity.limits;
        let ceiling = Ceiling {
            calls: (share.cap as usize * CALLS_PER_POLLER).min(limits.concurrency.unwrap_or(usize::MAX)),
            needs_proof: share.cap < settings.capacity.pollers.cap,
        };
        let ready_pollers = if settings.capacity.has_head_start { share.floor } else { 0 };
        Self {
            autoscaler: Autoscaler::new(share),
            adaptive: AdaptiveLimit::new(ceiling, ready_pollers, settings.target.timeout, now),
            rate_limit: limits.messages_per_second.map(|per_second| RateLimit::new(per_second, now)),
            endpoints: 1,
            pressure: None,
        }
    }

    /// Gives whether the cause is new.
    pub fn press(&mut self, cause: LimitedBy, now: Instant) -> bool {
        self.pressure.replace((cause, now)).is_none_or(|(before, _)| before != cause)
    }

    fn pressure(&self, now: Instant) -> Option<LimitedBy> {
        self.pressure.filter(|(_, at)| now < *at + PRESSURE_LASTS).map(|(cause, _)| cause)
    }
}

impl Pipeline {
    pub fn set_endpoints(&mut self, count: usize) {
        // With none, a message must still be received: that is the demand that scales the function up.
        self.capacity.endpoints = count.max(1);
    }

    pub(super) fn slots(&self, now: Instant) -> (usize, LimitedBy) {
        let limits = self.settings.capacity.limits;
        let over_endpoints = limits.concurrency_per_endpoint.map(|each| each.saturating_mul(self.capacity.endpoints));
        let least = |bounds: [Option<usize>; 2]| bounds.into_iter().flatten().min();
        scaling::slots(
            self.capacity.autoscaler.pollers(),
            least([self.capacity.adaptive.bound(), self.refusals.crowded_at(now)]),
            least([limits.concurrency, over_endpoints]),
        )
    }

    pub(super) fn limited_by(&self, now: Instant) -> Option<LimitedBy> {
        let small_backlog = self.traffic.events_per_second(now) * GROUP_BACKLOG_SECONDS + MAX_BATCH as f64;
        let has_backlog = self.upkeep.backlog().is_some_and(|backlog| backlog as f64 > small_backlog);
        match self.capacity.pressure(now) {
            _ if self.settings.suspend => None,
            _ if self.intake.backoff.is_active() || self.deletes.is_backed_up(self.settings.batch_size) => {
                Some(LimitedBy::Sqs)
            }
            _ if self.refusals.is_outage() || self.breaker.is_tripped() => Some(LimitedBy::Target),
            None if has_backlog && self.settings.queue.is_fifo() => Some(LimitedBy::FifoGroups),
            pressure => pressure,
        }
    }

    pub(super) fn rescale(&mut self, now: Instant) {
        let is_pressed = self.capacity.pressure(now).is_some() && self.open_calls >= self.slots(now).0;
        self.capacity.adaptive.tick(self.open_calls, is_pressed, now);
        // A bound that has just been lifted must not hide the next one.
        if is_pressed {
            self.capacity.press(self.slots(now).1, now);
        }
        let measurements = Measurements {
            terms: self.traffic.terms(self.settings.batch_size),
            events_per_second: self.traffic.events_per_second(now),
            open_calls: self.open_calls,
            welcome_calls: self.capacity.adaptive.limit(),
            backlog: self.upkeep.backlog(),
            limited_by: self.limited_by(now),
            is_outage: self.refusals.is_outage() || self.intake.backoff.is_active() || self.deletes.backoff.is_active(),
        };
        self.capacity.autoscaler.update(&measurements, now);
    }
}
