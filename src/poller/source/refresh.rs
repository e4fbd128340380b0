//! What must be known of the queue before messages flow, and is read again from time to time: its
//! attributes, those of its dead-letter queue, and the permission to change visibility.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::dead_letters;
use super::gate::Gate;
use crate::poller::problem::CurrentProblem;
use crate::poller::protocol::SqsAction;
use crate::poller::retry;
use crate::queue::{CALL_DEADLINE, MAX_HIDDEN, Operation, QueueAddress, QueueError, QueueInfo};
use crate::report::{Problem, Reason};
use crate::settings::Settings;

/// How often the queue's attributes are read. Each reading is billed, and SQS's counts can lag by this much anyway.
const DESCRIBE_EVERY: Duration = Duration::from_mins(1);
const DESCRIBE_BUSY_EVERY: Duration = Duration::from_secs(10);
const DESCRIBE_SCALING_EVERY: Duration = Duration::from_secs(2);
const PROBE_DENIED_EVERY: Duration = Duration::from_mins(1);

/// A shorter visibility timeout could run out during the call that extends it.
const SHORTEST_VISIBILITY: Duration = Duration::from_secs(5);

/// A receive hides for this much longer than a call may take, as the call does not start at once.
const CALL_SLACK: Duration = Duration::from_secs(1);

/// Leaving a failed message's visibility alone may bring it back this much later than the queue would.
const TOLERATED_LATENESS: Duration = Duration::from_secs(2);

pub struct DeadLetterQueue {
    pub address: QueueAddress,
    /// The queue's attributes, if the last reading succeeded. Letters can be sent without them.
    pub info: Option<QueueInfo>,
    is_missing: bool,
}

/// When a reading was last made, and when the next is due.
struct Schedule {
    last: Instant,
    /// When the next reading is due. It is absent while one is under way, or none is needed.
    next: Option<Instant>,
}

impl Schedule {
    fn take_if_due(&mut self, now: Instant) -> bool {
        self.next.take_if(|next| *next <= now).is_some()
    }

    fn done(&mut self, pause: Option<Duration>, now: Instant) {
        (self.last, self.next) = (now, pause.map(|pause| now + pause));
    }

    fn hasten(&mut self, every: Duration) {
        self.next = self.next.map(|next| next.min(self.last + every));
    }
}

pub struct Refresh {
    settings: Arc<Settings>,
    /// The queue's attributes, from the last reading that succeeded.
    queue: Option<QueueInfo>,
    dead_letter_queue: Option<DeadLetterQueue>,
    may_change_visibility: Option<bool>,
    is_outdated: bool,
    describe_gate: Gate,
    describe: Schedule,
    describe_dead_letters: Schedule,
    probe: Schedule,
    visibility_problem: CurrentProblem,
    dead_letter_problem: CurrentProblem,
}

impl Refresh {
    pub fn new(settings: Arc<Settings>, rng: &mut Rng, now: Instant) -> Self {
        let due_now = || Schedule { last: now, next: Some(now) };
        Self {
            settings,
            queue: None,
            dead_letter_queue: None,
            may_change_visibility: None,
            is_outdated: false,
            describe_gate: Gate::new(Operation::Describe, rng),
            describe: due_now(),
            describe_dead_letters: due_now(),
            probe: due_now(),
            visibility_problem: CurrentProblem::default(),
            dead_letter_problem: CurrentProblem::default(),
        }
    }

    /// Reads everything again, as the identity or the dead-letter queue may have changed.
    pub fn reconfigure(&mut self, settings: Arc<Settings>, now: Instant) {
        (self.settings, self.is_outdated) = (settings, true);
        if let Some(queue) = self.queue.clone() {
            self.find_dead_letter_queue(&queue);
        }
        self.describe_gate.end_pause(now);
        for schedule in [&mut self.describe, &mut self.describe_dead_letters, &mut self.probe] {
            schedule.next = Some(now);
        }
    }

    /// Whether the queue has yet to be read with the current settings.
    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    pub fn next(&mut self, now: Instant) -> Option<SqsAction> {
        if self.describe_gate.allows(now) && self.describe.take_if_due(now) {
            self.describe_gate.started(now);
            return Some(SqsAction::Describe);
        }
        if let Some(queue) = &self.dead_letter_queue
            && self.describe_dead_letters.take_if_due(now)
        {
            return Some(SqsAction::DescribeDeadLetters(queue.address.clone()));
        }
        if self.queue.is_some() && self.probe.take_if_due(now) {
            return Some(SqsAction::ProbePermission);
        }
        None
    }

    pub fn described(&mut self, result: Result<QueueInfo, QueueError>, started: Instant, now: Instant) {
        self.is_outdated = false;
        match result {
            Ok(info) => {
                self.describe_gate.succeeded();
                self.describe.done(Some(DESCRIBE_EVERY), now);
                self.find_dead_letter_queue(&info);
                self.queue = Some(info);
                self.check_dead_letter_setup();
            }
            Err(error) => {
                self.describe_gate.failed(&error, false, started, now);
                // Once the queue is known, receives show sooner whether it is back.
                self.describe.done(Some(if self.queue.is_some() { DESCRIBE_EVERY / 2 } else { Duration::ZERO }), now);
            }
        }
    }

    fn find_dead_letter_queue(&mut self, info: &QueueInfo) {
        let by_policy = || self.settings.queue.neighbour_by_arn(&info.redrive.as_ref()?.dead_letter_arn).ok();
        let address = self.settings.failures.dead_letter_queue.clone().or_else(by_policy);
        if self.dead_letter_queue.as_ref().map(|known| &known.address) != address.as_ref() {
            self.dead_letter_queue = address.map(|address| DeadLetterQueue { address, info: None, is_missing: false });
        }
    }

    pub fn dead_letters_described(&mut self, result: Result<QueueInfo, QueueError>, now: Instant) {
        // A role that may only send to it is in order, so no other error is reported.
        let is_missing = result.as_ref().is_err_and(|error| error.reason == Reason::QueueNotFound);
        self.describe_dead_letters.done(Some(if is_missing { DESCRIBE_EVERY / 2 } else { DESCRIBE_EVERY * 2 }), now);
        if let Some(queue) = &mut self.dead_letter_queue {
            (queue.info, queue.is_missing) = (result.ok(), is_missing);
        }
        self.check_dead_letter_setup();
    }

    fn check_dead_letter_setup(&mut self) {
        let (Some(source), destination) = (&self.queue, self.dead_letter_queue.as_ref()) else { return };
        let missing = destination.filter(|queue| queue.is_missing).map(|queue| {
            let name = &queue.address.name;
            let message = format!("the dead-letter queue {name} does not exist; create it, or correct its address");
            Problem::new(Reason::NoDeadLetterQueue, message)
        });
        let info = destination.and_then(|queue| queue.info.as_ref());
        self.dead_letter_problem
            .set_or_clear(missing.or_else(|| dead_letters::flaw(&self.settings.failures, source, info)));
    }

    pub fn permission_probed(&mut self, error: Option<&QueueError>, now: Instant) {
        // A passing error says nothing of the permission, so the last answer stands. With none, it is assumed.
        let denied = match error {
            Some(error) if error.reason == Reason::AccessDenied => true,
            Some(error) if error.is_transient() => self.may_change_visibility == Some(false),
            _ => false,
        };
        self.may_change_visibility = Some(!denied);
        self.probe.done(denied.then_some(PROBE_DENIED_EVERY), now);
        if !denied {
            return self.visibility_problem.clear();
        }
        let message = format!(
            "sqs:ChangeMessageVisibility is denied, so each receive hides its messages for {}, and failed ones \
             wait that long; allow it on the queue",
            humantime::format_duration(self.visibility())
        );
        self.visibility_problem.set(Problem::new(Reason::CannotExtendVisibility, message));
    }

    /// While messages flow, a fresher depth costs next to nothing more.
    pub fn note_traffic(&mut self) {
        if self.dead_letter_queue.as_ref().is_some_and(|queue| queue.info.is_some()) {
            self.describe_dead_letters.hasten(DESCRIBE_BUSY_EVERY);
        }
        if self.current_depth().is_some() {
            self.describe.hasten(DESCRIBE_BUSY_EVERY);
        }
    }

    pub fn follow_backlog(&mut self) {
        if self.current_depth().is_some() {
            self.describe.hasten(DESCRIBE_SCALING_EVERY);
        }
    }

    pub fn queue(&self) -> Option<&QueueInfo> {
        self.queue.as_ref()
    }

    /// The queue's counts, unless the last reading failed.
    pub fn current_depth(&self) -> Option<&QueueInfo> {
        self.queue.as_ref().filter(|_| !self.describe_gate.last_call_failed())
    }

    pub fn dead_letter_queue(&self) -> Option<&DeadLetterQueue> {
        self.dead_letter_queue.as_ref()
    }

    pub fn allows_receiving(&self) -> bool {
        self.queue.is_some() && self.may_change_visibility.is_some()
    }

    pub fn may_change_visibility(&self) -> bool {
        self.may_change_visibility == Some(true)
    }

    pub fn has_call_quota(&self) -> bool {
        self.settings.queue.is_fifo() && self.queue.as_ref().is_some_and(|queue| !queue.is_high_throughput)
    }

    /// How long a receive or a heartbeat hides a message. With no heartbeats, the receive must cover
    /// the message's whole stay.
    pub fn visibility(&self) -> Duration {
        let whole_stay = || self.settings.batching_window + self.settings.longest_delivery() + CALL_DEADLINE;
        let one_call = || (self.settings.batching_window + self.settings.target.timeout).min(self.queues_own());
        let needed = if !self.may_change_visibility() {
            whole_stay()
        } else if self.leaves_calls_alone() {
            SHORTEST_VISIBILITY.max(one_call() + CALL_SLACK)
        } else {
            SHORTEST_VISIBILITY
        };
        Duration::from_secs(self.queues_own().max(needed).min(MAX_HIDDEN).as_secs())
    }

    /// Whether a function may set its messages' visibility itself, as on Lambda. That takes Lambda's rule, that a
    /// call fits in the queue's visibility timeout, and a binding that asks for no delays of its own.
    pub fn leaves_calls_alone(&self) -> bool {
        let fits = self.settings.target.timeout <= self.queues_own();
        fits && self.queues_own() + TOLERATED_LATENESS >= SHORTEST_VISIBILITY && self.settings.failures.retry.is_none()
    }

    /// When a failed message comes back if nobody asks for a delay.
    pub fn usual_delay(&self) -> Duration {
        if self.leaves_calls_alone() { self.visibility() } else { self.queues_own().max(retry::SHORTEST_DELAY) }
    }

    fn queues_own(&self) -> Duration {
        self.queue.as_ref().map(|queue| queue.visibility_timeout).unwrap_or_default()
    }

    pub fn describe_problem(&self) -> Option<&Problem> {
        self.describe_gate.problem()
    }

    /// What is wrong with the queue's setup, although messages can flow.
    pub fn setup_problem(&self) -> Option<&Problem> {
        self.visibility_problem.get().or(self.describe_problem()).or(self.dead_letter_problem.get())
    }

    pub fn wakeups(&self) -> impl Iterator<Item = Option<Instant>> {
        [self.describe.next, self.describe_dead_letters.next, self.probe.next]
            .into_iter()
            .chain(self.describe_gate.wakeups())
    }
}
