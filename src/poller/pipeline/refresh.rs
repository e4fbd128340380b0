//! What must be known before messages flow, and is checked again from time to time: the queues'
//! attributes, the permission to change visibility, and the target's files.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::Pipeline;
use crate::api::{Problem, Reason};
use crate::poller::backoff::{self, Backoff};
use crate::poller::health::Part;
use crate::poller::protocol::Action;
use crate::poller::source::dead_letters;
use crate::queue::{CALL_DEADLINE, MAX_HIDDEN, Operation, QueueAddress, QueueError, QueueInfo};
use crate::target::Source;

/// Each reading is billed, and SQS's counts can lag by this much anyway.
const DESCRIBE_EVERY: Duration = Duration::from_mins(1);
const DESCRIBE_BUSY_EVERY: Duration = Duration::from_secs(10);
const PROBE_DENIED_EVERY: Duration = Duration::from_mins(1);
const REFRESH_TARGET_EVERY: Duration = Duration::from_secs(5);

/// A shorter lease could run out during the call that extends it.
const SHORTEST_LEASE: Duration = Duration::from_secs(5);

pub struct KnownQueue {
    pub source: Source,
    /// From the last reading that succeeded.
    pub info: QueueInfo,
}

pub struct DeadLetterQueue {
    pub address: QueueAddress,
    /// Absent unless the last reading succeeded. Sending needs none.
    pub info: Option<QueueInfo>,
    is_missing: bool,
}

pub struct Refresh {
    pub queue: Option<KnownQueue>,
    pub dead_letter_queue: Option<DeadLetterQueue>,
    described: Instant,
    dead_letters_described: Instant,
    may_change_visibility: Option<bool>,
    has_target: bool,
    describe_backoff: Backoff,
    // Each is absent while its action is in flight, or needless.
    describe_at: Option<Instant>,
    describe_dead_letters_at: Option<Instant>,
    probe_at: Option<Instant>,
    refresh_at: Option<Instant>,
}

impl Refresh {
    pub fn new(rng: &mut Rng, now: Instant) -> Self {
        Self {
            queue: None,
            dead_letter_queue: None,
            described: now,
            dead_letters_described: now,
            may_change_visibility: None,
            has_target: false,
            describe_backoff: Backoff::new(backoff::SQS, rng),
            describe_at: Some(now),
            describe_dead_letters_at: Some(now),
            probe_at: Some(now),
            refresh_at: Some(now),
        }
    }

    /// Absent when the last reading failed.
    pub fn depth(&self) -> Option<&QueueInfo> {
        self.queue.as_ref().filter(|_| !self.describe_backoff.is_active()).map(|queue| &queue.info)
    }

    pub fn backlog(&self) -> Option<u64> {
        self.depth().map(|depth| depth.visible)
    }

    pub fn max_receives(&self) -> Option<u32> {
        Some(self.queue.as_ref()?.info.redrive.as_ref()?.max_receives)
    }

    /// While messages flow, a fresher depth costs next to nothing more.
    pub fn note_traffic(&mut self) {
        if self.dead_letter_queue.as_ref().is_some_and(|queue| queue.info.is_some()) {
            let soon = self.dead_letters_described + DESCRIBE_BUSY_EVERY;
            self.describe_dead_letters_at = self.describe_dead_letters_at.map(|at| at.min(soon));
        }
        if self.depth().is_some() {
            self.describe_at = self.describe_at.map(|at| at.min(self.described + DESCRIBE_BUSY_EVERY));
        }
    }

    pub fn allows_receiving(&self) -> bool {
        self.queue.is_some() && self.may_change_visibility.is_some() && self.has_target
    }

    pub fn may_change_visibility(&self) -> bool {
        self.may_change_visibility == Some(true)
    }

    pub fn visibility_timeout(&self) -> Duration {
        self.queue.as_ref().map(|queue| queue.info.visibility_timeout).unwrap_or_default()
    }

    pub fn wakeups(&self) -> [Option<Instant>; 4] {
        [self.describe_at, self.describe_dead_letters_at, self.probe_at, self.refresh_at]
    }
}

impl Pipeline {
    pub(super) fn next_upkeep(&mut self, now: Instant) -> Option<Action> {
        let is_due = |time: &mut Option<Instant>| time.take_if(|time| *time <= now).is_some();
        // While receives fail, they are the probe, and further calls would only add to the noise.
        let may_call_sqs = !self.intake.backoff.is_active() || !self.upkeep.allows_receiving();
        let upkeep = &mut self.upkeep;
        if is_due(&mut upkeep.refresh_at) {
            Some(Action::RefreshTarget)
        } else if may_call_sqs && is_due(&mut upkeep.describe_at) {
            Some(Action::Describe)
        } else if let Some(queue) = &upkeep.dead_letter_queue
            && may_call_sqs
            && is_due(&mut upkeep.describe_dead_letters_at)
        {
            Some(Action::DescribeDeadLetters(queue.address.clone()))
        } else {
            (may_call_sqs && upkeep.queue.is_some() && is_due(&mut upkeep.probe_at)).then_some(Action::ProbePermission)
        }
    }

    pub(super) fn described(&mut self, result: Result<QueueInfo, QueueError>, now: Instant) {
        self.upkeep.described = now;
        match result {
            Ok(info) => {
                let windowed = !self.settings.batching_window.is_zero();
                let source = Source { arn: info.arn.clone(), region: self.settings.queue.region.clone(), windowed };
                self.find_dead_letter_queue(&info);
                self.ages.backlog_read(info.visible, now);
                self.upkeep.queue = Some(KnownQueue { source, info });
                self.check_dead_letter_setup();
                self.upkeep.describe_backoff.reset();
                self.upkeep.describe_at = Some(now + DESCRIBE_EVERY);
                self.health.clear(Part::Describe);
            }
            Err(error) => {
                self.upkeep.describe_backoff.step(now);
                // Once the queue is known, receives show sooner whether it is back.
                let pause = if self.upkeep.queue.is_some() { DESCRIBE_BUSY_EVERY } else { Duration::ZERO };
                self.upkeep.describe_at = self.upkeep.describe_backoff.ends().max(Some(now + pause));
                self.sqs_failed(Part::Describe, Operation::Describe, &error, self.upkeep.describe_backoff.steps());
            }
        }
    }

    /// One that was once known stays so, as letters may be on their way to it.
    fn find_dead_letter_queue(&mut self, info: &QueueInfo) {
        let by_policy = || self.settings.queue.neighbour_by_arn(&info.redrive.as_ref()?.dead_letter_arn).ok();
        if let Some(address) = self.settings.failures.dead_letter_queue.clone().or_else(by_policy)
            && self.upkeep.dead_letter_queue.as_ref().is_none_or(|known| known.address != address)
        {
            self.upkeep.dead_letter_queue = Some(DeadLetterQueue { address, info: None, is_missing: false });
        }
    }

    pub(super) fn dead_letters_described(&mut self, result: Result<QueueInfo, QueueError>, now: Instant) {
        // A role that may only send to it is in order, so no other error is reported.
        let is_missing = result.as_ref().is_err_and(|error| error.reason == Reason::QueueNotFound);
        let pause = if is_missing { DESCRIBE_BUSY_EVERY * 3 } else { DESCRIBE_EVERY * 2 };
        (self.upkeep.dead_letters_described, self.upkeep.describe_dead_letters_at) = (now, Some(now + pause));
        if let Some(queue) = &mut self.upkeep.dead_letter_queue {
            (queue.info, queue.is_missing) = (result.ok(), is_missing);
        }
        self.check_dead_letter_setup();
    }

    fn check_dead_letter_setup(&mut self) {
        let (Some(source), destination) = (&self.upkeep.queue, self.upkeep.dead_letter_queue.as_ref()) else { return };
        let missing = destination.filter(|queue| queue.is_missing).map(|queue| {
            let message = format!(
                "the dead-letter queue {} does not exist; create it, or correct its address",
                queue.address.name
            );
            Problem::new(Reason::NoDeadLetterQueue, message)
        });
        let info = destination.and_then(|queue| queue.info.as_ref());
        let flaw = missing.or_else(|| dead_letters::flaw(&self.settings.failures, &source.info, info));
        self.health.set_or_clear(Part::DeadLetterSetup, flaw);
    }

    pub(super) fn permission_probed(&mut self, error: Option<&QueueError>, now: Instant) {
        // Any other error says nothing, so what was believed stands. At first that is the usual case.
        let denied = match error {
            Some(error) if error.reason == Reason::AccessDenied => true,
            Some(error) if error.is_transient() => self.upkeep.may_change_visibility == Some(false),
            _ => false,
        };
        self.upkeep.may_change_visibility = Some(!denied);
        self.upkeep.probe_at = denied.then_some(now + PROBE_DENIED_EVERY);
        if !denied {
            return self.health.clear(Part::Visibility);
        }
        let message = format!(
            "sqs:ChangeMessageVisibility is denied, so each receive hides its messages for {}, and failed ones \
             wait that long; allow it on the queue",
            humantime::format_duration(self.lease_length())
        );
        self.health.set(Part::Visibility, Problem::new(Reason::CannotExtendVisibility, message));
    }

    pub(super) fn target_refreshed(&mut self, result: Result<(), Problem>, now: Instant) {
        self.upkeep.refresh_at = Some(now + REFRESH_TARGET_EVERY);
        self.upkeep.has_target = result.is_ok();
        self.health.set_or_clear(Part::TargetSetup, result.err());
    }

    /// How long a receive or an extension hides a message. With no extensions, the receive must
    /// cover the message's whole stay.
    pub(super) fn lease_length(&self) -> Duration {
        let whole_stay = self.settings.batching_window + self.settings.longest_delivery() + CALL_DEADLINE;
        let needed = if self.upkeep.may_change_visibility() { SHORTEST_LEASE } else { whole_stay };
        Duration::from_secs(self.upkeep.visibility_timeout().max(needed).min(MAX_HIDDEN).as_secs())
    }
}
