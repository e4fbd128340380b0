//! Every decision of the poller, as a state machine that takes the time as input.
//!
//! The driver calls [`Pipeline::next_action`] until it gives nothing, then waits for a completion
//! or for [`Pipeline::next_wakeup`], and starts again. Each submodule is one stage.

mod capacity;
mod fail;
mod invoke;
mod receive;
mod refresh;
mod report;
mod settle;

use std::time::{Duration, SystemTime};

use fastrand::Rng;
use tokio::time::Instant;
use tracing::info;

use self::capacity::Capacity;
use self::refresh::Refresh;
use crate::api::Settings;
use crate::api::manifest::Binding;
use crate::poller::dispatcher::batcher::Batcher;
use crate::poller::dispatcher::breaker::Breaker;
use crate::poller::dispatcher::retries::Retries;
use crate::poller::health::{Health, Part};
use crate::poller::in_flight::InFlight;
use crate::poller::meter::Traffic;
use crate::poller::protocol::{Action, Completion};
use crate::poller::source::ages::Ages;
use crate::poller::source::dead_letters::Outbox;
use crate::poller::source::deletes::Deletes;
use crate::poller::source::heartbeats::Heartbeats;
use crate::poller::source::receiver::Receiver;
use crate::queue::{CALL_DEADLINE, Operation, QueueError};
use crate::scaling::{RateLimit, Share};
use crate::telemetry::BindingMetrics;
use crate::telemetry::logs::LogRateLimiter;

pub struct Pipeline {
    namespace: String,
    name: String,
    settings: Settings,
    metrics: BindingMetrics,
    upkeep: Refresh,
    intake: Receiver,
    ledger: InFlight,
    leases: Heartbeats,
    line: Batcher,
    refusals: Retries,
    breaker: Breaker,
    deletes: Deletes,
    outbox: Outbox,
    rng: Rng,
    health: Health,
    open_calls: usize,
    traffic: Traffic,
    ages: Ages,
    log_ration: LogRateLimiter,
    capacity: Capacity,
    drain: Option<Drain>,
}

#[derive(Clone, Copy)]
struct Drain {
    /// A call started later could not be finished and settled in time.
    last_call: Instant,
    ends: Instant,
}

impl Pipeline {
    pub fn new(
        binding: Binding,
        share: Share,
        memory_limit: usize,
        metrics: BindingMetrics,
        seed: u64,
        (now, wall_clock): (Instant, SystemTime),
    ) -> Self {
        let Binding { namespace, name, settings } = binding;
        let rng = &mut Rng::with_seed(seed);
        Self {
            upkeep: Refresh::new(rng, now),
            intake: Receiver::new(settings.batch_size, memory_limit, rng),
            ledger: InFlight::default(),
            leases: Heartbeats::default(),
            line: Batcher::new(settings.batch_size, settings.batching_window),
            refusals: Retries::new(rng),
            breaker: Breaker::new(rng),
            deletes: Deletes::new(rng),
            outbox: Outbox::default(),
            rng: rng.fork(),
            health: Health::default(),
            open_calls: 0,
            traffic: Traffic::new(now),
            ages: Ages::new((now, wall_clock)),
            log_ration: LogRateLimiter::new(now),
            capacity: Capacity::new(&settings, share, now),
            drain: None,
            namespace,
            name,
            settings,
            metrics,
        }
    }

    pub fn next_action(&mut self, now: Instant) -> Option<Action> {
        // First, so that no message is sent after its lease has run out.
        while let Some(key) = self.leases.next_lapsed(now) {
            self.abandon(key, now);
        }
        self.next_call(now)
            .or_else(|| self.next_dead_letters(now))
            .or_else(|| self.next_delete(now))
            .or_else(|| self.next_visibility_change(now))
            .or_else(|| self.next_receive(now))
            .or_else(|| self.next_upkeep(now))
    }

    /// Takes in the result of an action that began at `started`.
    pub fn complete(&mut self, completion: Completion, started: Instant, now: Instant) {
        if let Some((operation, error)) = completion.sqs_call() {
            self.metrics.count_sqs_call(operation, error.map(|error| error.reason));
        }
        match completion {
            Completion::Described(result) => self.described(result, now),
            Completion::DeadLettersDescribed(result) => self.dead_letters_described(result, now),
            Completion::DeadLettersSent(letters, result) => self.dead_letters_sent(letters, &result, now),
            Completion::PermissionProbed(result) => self.permission_probed(result.err().as_ref(), now),
            Completion::TargetRefreshed(result) => self.target_refreshed(result, now),
            Completion::Received(request, result) => self.received(request, result, started, now),
            Completion::Called(batch, outcome) => self.called(batch, outcome, started, now),
            Completion::Deleted(deletions, result) => self.deleted(&deletions, result, started, now),
            Completion::VisibilityChanged(changes, result) => self.visibility_changed(&changes, result, started, now),
        }
    }

    /// The next moment at which time alone could bring an action.
    pub fn next_wakeup(&self, now: Instant) -> Option<Instant> {
        let own = [
            self.line.window_ends(),
            self.outbox.wakeup(),
            self.intake.backoff.ends(),
            self.breaker.trickle.ends(),
            self.capacity.rate_limit.as_ref().and_then(RateLimit::grows_at),
            self.drain.map(|drain| drain.last_call),
            self.drain.map(|drain| drain.ends),
        ];
        let parts: [&[Option<Instant>]; 5] =
            [&own, &self.leases.wakeups(), &self.refusals.wakeups(), &self.deletes.wakeups(), &self.upkeep.wakeups()];
        // What is already due is waiting for a completion, not for the clock.
        parts.into_iter().flatten().flatten().copied().filter(|time| *time > now).min()
    }

    /// Stops receiving. Open receives finish, since SQS would hand messages to an abandoned one.
    pub fn drain(&mut self, now: Instant) {
        self.drain.get_or_insert_with(|| {
            info!(held = self.ledger.len(), "draining; an open long poll can take 20 s to end");
            let ends = now + self.settings.grace_period() - Duration::from_secs(2);
            Drain { last_call: ends - self.settings.target.timeout - CALL_DEADLINE, ends }
        });
    }

    pub fn is_draining(&self) -> bool {
        self.drain.is_some()
    }

    pub fn is_finished(&self, now: Instant) -> bool {
        let is_empty = self.intake.open_calls() == 0 && self.ledger.len() == 0 && self.leases.is_empty();
        self.drain.is_some_and(|drain| is_empty || now >= drain.ends)
    }

    /// Reports an SQS error, unless it is a blip that has not yet outlasted two retries.
    fn sqs_failed(&mut self, part: Part, operation: Operation, error: &QueueError, failures_in_a_row: u32) {
        if !error.is_transient() || failures_in_a_row > 2 {
            self.health.set(part, error.problem(operation));
        }
    }
}
