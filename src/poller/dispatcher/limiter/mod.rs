//! The one place that decides whether a call may start.
//!
//! A refusal or a timeout is evidence of overload only if it gets rarer when load falls. What does
//! not get rarer is noise, and costs no capacity.
//!
//! | What is seen | What follows | Where |
//! |---|---|---|
//! | Nothing yet | Two calls at once, and a third after half the timeout | `concurrency` |
//! | The binding states a capacity | `concurrencyPerEndpoint` and `callsPerPod` at once; others at 20 calls a second, until strain shows | `concurrency` |
//! | Calls take their usual time | The limit grows 2.5 times each round, as far as is safe for the timeout | `baseline` |
//! | Calls take 2.5 times as long | The limit stays | `baseline` |
//! | Calls take longer still, for two rounds | The limit halves while throughput holds. If it does not hold, that time is the new usual | `concurrency` |
//! | A timeout, while others are answered in good time | Nothing | `timeouts` |
//! | A timeout, after answers came late | The call is not replaced. Each good answer wins back a safe step | `timeouts` |
//! | Timeouts, after answers just stopped | The calls are not replaced. The first good answer restores the limit | `timeouts` |
//! | Under three calls in five are refused | Nothing | `pacer` |
//! | More are refused | Calls are spaced out, except while fewer are open than at any recent refusal | `pacer` |
//! | Every call is refused | One call at a time, up to 3 s apart | `pacer` |
//! | Errors | Nothing: fewer calls would not make them succeed | |
//! | Nothing but errors, which are slow | One more call for each, until 20 end in a second | `concurrency` |
//! | The limit goes unused for a minute | It halves | `concurrency` |
//!
//! The pod's pollers, its memory and `spec.limits` are ceilings over all of that.

mod baseline;
mod concurrency;
mod pacer;
mod round;
mod timeouts;

use std::time::Duration;

use tokio::time::Instant;

use self::concurrency::{ConcurrencyLimit, Stated};
use self::pacer::Pacer;
use crate::report::LimitedBy;
use crate::scaling::{CALLS_PER_POLLER, RateLimit, Share};
use crate::settings::Limits;
use crate::settings::Settings;

/// A bound is met and left many times a second, so it counts for this long after it was last met.
const PRESSURE_LASTS: Duration = Duration::from_millis(1200);

/// The ceilings that change while the poller runs.
#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    pub pollers: u32,
    /// How many endpoints of the function can take calls.
    pub endpoints: usize,
    /// How many calls there is memory for, those that are open included.
    pub affordable_calls: usize,
    /// How many calls the binding's limits leave this poller, while it shares them with another.
    pub share_of_limits: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Answered,
    Failed,
    TimedOut,
    /// It is costly if many refused batches are already waiting.
    Refused {
        is_costly: bool,
    },
    /// Refused for what it holds, which says nothing of the function's capacity.
    RefusedForContent,
}

/// What the limiter must know of a call when it ends.
#[derive(Clone, Copy)]
pub struct Permit {
    started: Instant,
    ticket: round::Ticket,
    start: pacer::Start,
}

pub struct Limiter {
    limits: Limits,
    /// What `target.scale` says that one pod works on.
    calls_per_pod: Option<usize>,
    ceilings: Ceilings,
    concurrency: ConcurrencyLimit,
    pacer: Pacer,
    rate_limit: Option<RateLimit>,
    open_calls: usize,
    /// The bound that last held a call back, and when.
    pressure: Option<(LimitedBy, Instant)>,
}

impl Limiter {
    pub fn new(settings: &Settings, share: Share, now: Instant) -> Self {
        let limits = settings.capacity.limits;
        Self {
            limits,
            calls_per_pod: calls_per_pod(settings),
            ceilings: Ceilings { pollers: share.floor, endpoints: 1, affordable_calls: 1, share_of_limits: None },
            concurrency: ConcurrencyLimit::new(stated(settings, share), settings.target.timeout, now),
            pacer: Pacer::new(now),
            rate_limit: limits.messages_per_second.map(|per_second| RateLimit::new(per_second, now)),
            open_calls: 0,
            pressure: None,
        }
    }

    /// What was learnt of the function's capacity is kept, unless it `is_another_function`.
    pub fn reconfigure(&mut self, settings: &Settings, share: Share, is_another_function: bool, now: Instant) {
        (self.limits, self.calls_per_pod) = (settings.capacity.limits, calls_per_pod(settings));
        self.rate_limit = self.limits.messages_per_second.map(|per_second| {
            let mut limit = self.rate_limit.take().unwrap_or_else(|| RateLimit::new(per_second, now));
            limit.set_rate(per_second);
            limit
        });
        self.concurrency.reconfigure(stated(settings, share), settings.target.timeout);
        if is_another_function {
            self.concurrency.start_afresh(self.open_calls, now);
            self.outage_ended(now);
        }
    }

    pub fn set_ceilings(&mut self, ceilings: Ceilings) {
        self.ceilings = ceilings;
        let of_pods = self.calls_per_pod.map(|each| each.saturating_mul(ceilings.endpoints.max(1)));
        self.concurrency.set_endpoint_calls(self.endpoint_calls().or(of_pods).unwrap_or_default());
    }

    fn endpoint_calls(&self) -> Option<usize> {
        // With no endpoint a message must still be received: that is the demand that scales the function up.
        self.limits.concurrency_per_endpoint.map(|each| each.saturating_mul(self.ceilings.endpoints.max(1)))
    }

    /// How many calls may be open, and which bound says so.
    pub fn slots(&self) -> (usize, LimitedBy) {
        let by_pollers = self.ceilings.pollers as usize * CALLS_PER_POLLER;
        let by_others = self.slots_apart_from_pollers();
        // Pollers are named only if more of them would help.
        if by_pollers < by_others.0 { (by_pollers, LimitedBy::Pollers) } else { by_others }
    }

    fn slots_apart_from_pollers(&self) -> (usize, LimitedBy) {
        let others = [
            (self.concurrency.bound(), LimitedBy::Target),
            (self.limits.concurrency, LimitedBy::Limits),
            (self.endpoint_calls(), LimitedBy::Limits),
            (self.ceilings.share_of_limits, LimitedBy::Limits),
        ];
        let mut least = (self.ceilings.affordable_calls.max(1), LimitedBy::Memory);
        for (bound, cause) in others {
            if let Some(bound) = bound.filter(|bound| *bound <= least.0) {
                least = (bound, cause);
            }
        }
        least
    }

    /// How many more calls are worth having messages for. Pollers are added as soon as they are needed.
    pub fn free_slots(&self, now: Instant) -> usize {
        let slots = self.slots_apart_from_pollers().0.min(self.concurrency.limit());
        slots.saturating_sub(self.open_calls).min(self.pacer.likely_starts(self.open_calls, now))
    }

    /// The most messages that a call may have, if one with `needed` messages may start now.
    /// `needed` is 0 when no message waits.
    pub fn admit(&mut self, needed: usize, now: Instant) -> Option<usize> {
        let (slots, bound) = self.slots();
        let allowance = self.rate_limit.as_mut().map_or(usize::MAX, |limit| limit.allowance(now));
        let held_back_by = if self.open_calls >= slots {
            bound
        } else if needed == 0 {
            return None;
        } else if allowance < needed {
            LimitedBy::Limits
        } else if !self.pacer.allows(self.open_calls, now) {
            LimitedBy::Target
        } else {
            return Some(allowance);
        };
        self.pressure = Some((held_back_by, now));
        None
    }

    pub fn start(&mut self, messages: usize, now: Instant) -> Permit {
        if let Some(limit) = &mut self.rate_limit {
            limit.spend(messages, now);
        }
        let start = self.pacer.call_started(self.open_calls, now);
        self.open_calls += 1;
        Permit { started: now, ticket: self.concurrency.call_started(messages, self.open_calls, now), start }
    }

    pub fn end(&mut self, permit: Permit, ending: Ending, now: Instant) {
        match ending {
            Ending::Refused { is_costly } => self.pacer.call_refused(permit.start, is_costly, now),
            Ending::RefusedForContent => self.pacer.call_disregarded(permit.start),
            Ending::Answered | Ending::Failed | Ending::TimedOut => self.pacer.call_finished(now),
        }
        let (slots, bound) = self.slots();
        if self.open_calls >= slots {
            self.pressure = Some((bound, now));
        }
        self.open_calls -= 1;
        self.concurrency.call_ended(permit.ticket, ending, self.open_calls, permit.started, now);
    }

    /// Lets this many calls a second get through a run of bad messages, when each fails after `took`.
    pub fn make_room_for(&mut self, per_second: usize, took: Duration) {
        self.concurrency.make_room_for(per_second, took, self.open_calls);
    }

    /// Forgets the refusals of an outage, which say nothing of what the function takes now.
    pub fn outage_ended(&mut self, now: Instant) {
        self.pacer = Pacer::new(now);
    }

    /// Starts no call before this time.
    pub fn hold_until(&mut self, time: Instant) {
        self.pacer.hold_until(time);
    }

    /// Lets time pass. While the function is down, unused slots say nothing of what is needed.
    pub fn tick(&mut self, is_healthy: bool, now: Instant) {
        self.concurrency.tick(self.open_calls, is_healthy, now);
    }

    /// The bound that held a call back within the last `span`, or within the last moment if that is longer.
    pub fn pressure(&self, span: Duration, now: Instant) -> Option<LimitedBy> {
        self.pressure.filter(|(_, at)| now < *at + span.max(PRESSURE_LASTS)).map(|(cause, _)| cause)
    }

    pub fn open_calls(&self) -> usize {
        self.open_calls
    }

    /// How many calls the function is believed to take.
    pub fn concurrency_limit(&self) -> usize {
        self.concurrency.limit()
    }

    pub fn has_refused_lately(&self, now: Instant) -> bool {
        self.pacer.has_refused_lately(now)
    }

    pub fn last_held_back(&self) -> Option<Instant> {
        self.pressure.map(|(_, at)| at)
    }

    pub fn wakeups(&self) -> [Option<Instant>; 2] {
        [self.pacer.wakeup(), self.rate_limit.as_ref().and_then(RateLimit::grows_at)]
    }
}

fn calls_per_pod(settings: &Settings) -> Option<usize> {
    settings.target.scale.as_ref().map(|scale| scale.calls_per_pod)
}

fn stated(settings: &Settings, share: Share) -> Stated {
    let concurrency = settings.capacity.limits.concurrency;
    let ready_pollers = if settings.capacity.has_head_start { share.floor } else { 0 };
    Stated {
        ceiling: (share.cap as usize * CALLS_PER_POLLER).min(concurrency.unwrap_or(usize::MAX)),
        may_add_pods: share.cap < settings.capacity.pollers.cap,
        ramp_to: (ready_pollers as usize * CALLS_PER_POLLER).max(concurrency.unwrap_or_default()),
    }
}
