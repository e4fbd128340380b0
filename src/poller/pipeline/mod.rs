//! Joins the source, the in-flight table, the dispatcher and the hold into one state machine that takes the time as input.
//!
//! The driver calls [`Pipeline::next_action`] until it gives nothing, then waits for a completion
//! or for [`Pipeline::next_wakeup`], and starts again.

mod failures;
mod handover;
mod moves;
mod opening;
mod report;
mod route;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use tokio::time::Instant;
use tracing::info;

use self::handover::{Handover, Remaining};
use self::report::Reporter;
use self::route::Router;
use super::dispatcher::{CallResult, Ceilings, Dispatcher, Supply};
use super::failure::{FailurePolicy, Tries};
use super::fate::{Fate, Fates};
use super::hold::Hold;
use super::in_flight::{InFlight, State};
use super::memory::Usage;
use super::payloads::{self, Fetches, Room};
use super::protocol::{Action, Completion, Demand};
use super::source::{Event, Source, Urgency};
use crate::api::spec::Format;
use crate::queue::{CALL_DEADLINE, QueueAddress};
use crate::report::{Claim, Report};
use crate::scaling::Share;
use crate::settings::Settings;
use crate::settings::manifest::Binding;
use crate::target::{self, Call, PayloadState, Record};
use crate::telemetry::BindingMetrics;

/// When FIFO groups are scarce, a delete waits for others for this part of a call's time.
const GROUP_LINGER: f64 = 0.02;

/// A drain ends this long before the pod would be killed.
const EXIT_MARGIN: Duration = Duration::from_secs(2);

/// After a suspend, what is in hand may still start for this long, so that little stays hidden meanwhile.
const SUSPEND_AFTER: Duration = Duration::from_millis(1500);

/// The owners of the poller's state.
struct Parts {
    source: Source,
    table: InFlight,
    dispatcher: Dispatcher,
    hold: Hold,
    fetches: Fetches,
    payload_deletes: payloads::Deletes,
    settings: Arc<Settings>,
    drain: Option<Drain>,
    /// The fates that the driver has yet to take.
    fates: Fates,
}

impl Parts {
    fn policy(&self) -> FailurePolicy<'_> {
        let max_receives = moves::queue(self).redrive.as_ref().map(|redrive| redrive.max_receives);
        FailurePolicy { settings: &self.settings, max_receives }
    }

    fn goes_alone(&self, tries: Tries, now: Instant) -> bool {
        tries.attempt > 1
            && self.policy().goes_alone(
                tries,
                self.dispatcher.fails_whole_batches(),
                self.dispatcher.are_slots_scarce(now),
            )
    }

    /// Whether failed messages can be kept hidden for as long as it takes.
    fn can_hold(&self) -> bool {
        self.source.may_change_visibility() && self.drain.is_none()
    }

    /// Failed messages do not count, or those that wait for a success could keep out the message that brings it.
    fn has_work_in_hand(&self) -> bool {
        self.table.bytes() > self.hold.whole_bytes()
    }

    fn deletes_payloads(&self) -> bool {
        self.settings.s3_payloads.as_ref().is_some_and(|payloads| payloads.delete)
    }

    /// How long a message takes from being asked for to being ready for a call.
    fn supply_time(&self) -> Duration {
        self.source.round_trip() + self.fetches.usual_time()
    }

    fn origin(&self) -> target::Source {
        target::Source {
            arn: moves::queue(self).arn.clone(),
            region: self.settings.queue.region.clone(),
            windowed: !self.settings.batching_window.is_zero(),
        }
    }
}

pub struct Pipeline {
    parts: Parts,
    router: Router,
    reporter: Reporter,
    handover: Handover,
    /// When calls stop, if the binding is suspended.
    suspended_from: Option<Instant>,
    endpoints: usize,
    memory: MemoryReading,
}

/// What the process had left at one moment, and what this poller was using then.
#[derive(Default)]
struct MemoryReading {
    free: Usage,
    last_resort: usize,
    open_calls: usize,
    reserved_bytes: usize,
}

#[derive(Clone, Copy)]
struct Drain {
    /// A call started later could not be finished and settled in time.
    last_call: Instant,
    ends: Instant,
}

impl Pipeline {
    /// `clocks` is one moment on both clocks.
    pub fn new(
        binding: Binding,
        share: Share,
        metrics: BindingMetrics,
        seed: u64,
        clocks: (Instant, SystemTime),
    ) -> Self {
        let (Binding { namespace, name, settings }, now) = (binding, clocks.0);
        let (settings, rng) = (Arc::new(settings), &mut Rng::with_seed(seed));
        let parts = Parts {
            source: Source::new(settings.clone(), metrics.clone(), rng, clocks),
            table: InFlight::default(),
            dispatcher: Dispatcher::new(settings.clone(), share, metrics.clone(), rng, now),
            hold: Hold::default(),
            fetches: Fetches::new(&mut Rng::with_seed(!seed)),
            payload_deletes: payloads::Deletes::new(metrics.clone(), &mut Rng::with_seed(!seed)),
            settings: settings.clone(),
            drain: None,
            fates: Fates::new(),
        };
        let router = Router::new(settings.clone(), metrics.clone(), rng, now);
        let (handover, suspended_from) = (Handover::default(), settings.suspend.then_some(now));
        let reporter = Reporter::new(namespace, name, settings, share, metrics);
        Self { parts, router, reporter, handover, suspended_from, endpoints: 1, memory: MemoryReading::default() }
    }

    /// Takes on new settings for the same queue. Calls that are open finish as they began.
    pub fn reconfigure(&mut self, settings: Settings, share: Share, now: Instant) {
        self.suspended_from = settings.suspend.then(|| self.suspended_from.unwrap_or(now + SUSPEND_AFTER));
        self.parts.settings = Arc::new(settings);
        self.parts.source.reconfigure(self.parts.settings.clone(), now);
        self.reporter.reconfigure(self.parts.settings.clone(), share);
        self.router.reconfigure(&mut self.parts, share, now);
    }

    /// Takes in what other pollers of the binding may be using of its limits.
    pub fn set_taken(&mut self, taken: Claim, now: Instant) {
        self.handover.set_taken(taken, now);
    }

    /// The number of open calls, if the poller is draining and no other call is coming.
    pub fn last_calls(&self) -> Option<usize> {
        let remaining = self.remaining();
        (self.is_draining() && remaining.coming_calls == 0).then_some(remaining.open_calls)
    }

    fn remaining(&self) -> Remaining {
        let Parts { source, table, dispatcher, hold, settings, .. } = &self.parts;
        let messages = table.waiting() + hold.len() + source.asked_for();
        Remaining { open_calls: dispatcher.open_calls(), coming_calls: messages.div_ceil(settings.batch_size) }
    }

    fn is_suspended(&self, now: Instant) -> bool {
        self.suspended_from.is_some_and(|from| now >= from)
    }

    /// Takes in how many endpoints the function has, and how much memory the process has left.
    pub fn observe(&mut self, endpoints: usize, has_pods: bool, free: Usage, last_resort: usize) {
        self.parts.dispatcher.set_has_pods(has_pods);
        let (open_calls, reserved_bytes) = (self.memory_usage().calls, self.parts.fetches.reserved_bytes());
        (self.endpoints, self.memory) = (endpoints, MemoryReading { free, last_resort, open_calls, reserved_bytes });
        self.parts.hold.set_free_bytes(free.failed_bytes);
    }

    pub fn memory_usage(&self) -> Usage {
        let Parts { source, table, dispatcher, hold, fetches, .. } = &self.parts;
        Usage {
            message_bytes: table.bytes() + hold.parked_bytes() + fetches.reserved_bytes(),
            failed_bytes: hold.bytes(),
            calls: source.open_calls() + dispatcher.open_calls() + fetches.open_calls(),
        }
    }

    fn free_memory(&self) -> Usage {
        let MemoryReading { free, open_calls, reserved_bytes, .. } = self.memory;
        Usage {
            calls: (free.calls + open_calls).saturating_sub(self.memory_usage().calls),
            message_bytes: (free.message_bytes + reserved_bytes).saturating_sub(self.parts.fetches.reserved_bytes()),
            ..free
        }
    }

    fn is_short_of_memory(&self) -> bool {
        let Parts { source, fetches, .. } = &self.parts;
        self.parts.has_work_in_hand() && (source.is_short_of_memory(self.memory.free) || fetches.is_short_of_memory())
    }

    pub fn next_action(&mut self, now: Instant) -> Option<Action> {
        // First, so that no message is sent after its visibility has run out.
        while let Some(lapse) = self.parts.source.next_lapsed(now) {
            moves::take_lapse(&mut self.parts, &lapse, now);
        }
        if !self.is_suspended(now) || self.is_draining() {
            self.router.release_held(&mut self.parts, now);
        }
        if self.is_draining() {
            self.handover.wind_down(self.remaining(), now);
        }
        self.next_call(now)
            .or_else(|| self.next_s3_call(now))
            .or_else(|| self.next_sqs_call(now))
            .or_else(|| self.next_receive(now))
    }

    fn next_s3_call(&mut self, now: Instant) -> Option<Action> {
        if let Some(delete) = self.parts.payload_deletes.next(now) {
            return Some(Action::DeletePayloads(delete));
        }
        let (free, is_suspended) = (self.free_memory(), self.is_suspended(now));
        let Parts { table, dispatcher, fetches, .. } = &mut self.parts;
        if is_suspended || (free.calls == 0 && fetches.open_calls() > 0) {
            return None;
        }
        let is_stuck = dispatcher.open_calls() == 0 && dispatcher.ready() == 0;
        let room = Room { free: free.message_bytes, last_resort: if is_stuck { self.memory.last_resort } else { 0 } };
        fetches.next(table, room, |key| dispatcher.is_next(key, table), now).map(Action::FetchPayload)
    }

    fn next_call(&mut self, now: Instant) -> Option<Action> {
        let is_suspended = self.is_suspended(now);
        if self.parts.drain.is_some_and(|drain| now >= drain.last_call || is_suspended) {
            for key in self.parts.table.keys_where(|state| state == State::Waiting) {
                moves::abandon(&mut self.parts, key, now);
            }
            return None;
        }
        let can_hold = self.parts.can_hold() && self.parts.hold.is_within_its_share();
        self.parts.dispatcher.set_pace(can_hold, now);
        self.set_ceilings(now);
        if self.parts.dispatcher.is_short_of_pollers() && self.reporter.can_add_pollers() {
            self.reporter.rescale(&self.parts, self.is_short_of_memory(), now);
            self.set_ceilings(now);
        }
        let has_stopped = self.is_draining() || self.parts.settings.suspend || self.is_short_of_memory();
        let has_stopped = has_stopped && self.parts.fetches.open_calls() == 0;
        let supply = Supply { round_trip: self.parts.supply_time(), has_stopped, is_suspended };
        self.parts.dispatcher.next_action(&mut self.parts.table, supply, now)
    }

    fn set_ceilings(&mut self, now: Instant) {
        let share_of_limits = self.handover.share(self.parts.settings.capacity.limits, self.endpoints, now);
        let affordable_calls = self.parts.dispatcher.open_calls() + self.free_memory().calls;
        let ceilings =
            Ceilings { pollers: self.reporter.pollers(), endpoints: self.endpoints, affordable_calls, share_of_limits };
        self.parts.dispatcher.set_ceilings(ceilings);
    }

    fn next_sqs_call(&mut self, now: Instant) -> Option<Action> {
        let is_in_a_hurry = self.is_draining() || self.is_short_of_memory();
        let Parts { source, table, dispatcher, hold, .. } = &mut self.parts;
        let (round_trip, open_receives) = (source.round_trip(), source.open_receives());
        let urgency = || {
            let none_will_follow = dispatcher.open_calls() == 0 && dispatcher.ready() == 0 && open_receives <= 1;
            if is_in_a_hurry || none_will_follow {
                Urgency::Now
            } else if dispatcher.has_work_for(round_trip, now) {
                Urgency::None
            } else {
                Urgency::FreeGroups(dispatcher.call_time().unwrap_or_default().mul_f64(GROUP_LINGER))
            }
        };
        source.next_sqs_call(table, urgency, hold.len(), now).map(Action::Sqs)
    }

    fn next_receive(&mut self, now: Instant) -> Option<Action> {
        if self.parts.settings.suspend || self.is_draining() || self.parts.fetches.is_backed_up() {
            return None;
        }
        let (free_memory, has_work_in_hand) = (self.free_memory(), self.parts.has_work_in_hand());
        let Demand { wanted, most } = self.parts.dispatcher.demand(self.parts.supply_time(), now)?;
        let coming = self.parts.fetches.coming();
        let demand = Demand { wanted: wanted.saturating_sub(coming), most: most.saturating_sub(coming) };
        self.parts.source.next_receive(demand, has_work_in_hand, free_memory, now).map(Action::Sqs)
    }

    /// Takes in the result of an action that began at `started`.
    pub fn complete(&mut self, completion: Completion, started: Instant, now: Instant) {
        let parts = &mut self.parts;
        match completion {
            Completion::TargetRefreshed(result) => parts.dispatcher.target_refreshed(result, now),
            Completion::Called(id, outcome) => {
                match parts.dispatcher.call_ended(id, outcome, &mut parts.table, started, now) {
                    CallResult::Ended(ended, outcome) => self.router.settle(parts, &ended, outcome, now),
                    CallResult::Refused(keys) => {
                        keys.iter().for_each(|key| moves::note_fate(parts, *key, Fate::Refused));
                        moves::drop_lapsed(parts, &keys, now);
                    }
                    CallResult::LetGo(keys) => keys.into_iter().for_each(|key| moves::abandon(parts, key, now)),
                    CallResult::PayloadLost(keys, problem) => {
                        keys.iter().for_each(|key| self.router.lose_payload(parts, *key, problem.clone(), now));
                        moves::drop_lapsed(parts, &keys, now);
                    }
                }
            }
            Completion::PayloadFetched(id, result) => self.router.take_payload(parts, id, result, started, now),
            Completion::PayloadsDeleted(result) => parts.payload_deletes.ended(result, now),
            Completion::Sqs(completion) => match parts.source.complete(completion, &mut parts.table, started, now) {
                Some(Event::Received(delivery)) => self.router.admit(parts, delivery, now),
                Some(Event::VisibilityChanged(findings)) => moves::take_findings(parts, findings, now),
                Some(Event::DeadLettersSettled(letters)) => self.router.settle_dead_letters(parts, letters, now),
                Some(Event::PointersDeleted(pointers)) if parts.deletes_payloads() => {
                    pointers.into_iter().for_each(|pointer| parts.payload_deletes.push(pointer));
                }
                Some(Event::PointersDeleted(_)) | None => {}
            },
        }
    }

    /// Whether a redelivery of the call's messages would be the same call, and they have a try to spare for that.
    pub fn may_let_go(&self, call: &Call) -> bool {
        let Parts { settings, table, source, .. } = &self.parts;
        let has_spare_try = |record: &Arc<Record>| {
            let tries = table.find(&record.message.message_id).map(|entry| entry.tries);
            tries.is_some_and(|tries| self.parts.policy().last_attempt().is_none_or(|last| tries.receives < last))
        };
        let is_lambda_call = settings.target.format == Format::Lambda && !settings.target.is_async;
        settings.batch_size == 1
            && is_lambda_call
            && source.may_change_visibility()
            && call.records.iter().all(has_spare_try)
    }

    /// The dead-letter queue to tell the function's host of, if calls hand their messages over to it.
    pub fn dead_letter_queue_for_host(&self) -> Option<&QueueAddress> {
        self.parts.source.dead_letter_queue().filter(|_| self.parts.settings.target.is_async)
    }

    /// What has become of messages since this was last called.
    pub fn take_fates(&mut self) -> Fates {
        std::mem::take(&mut self.parts.fates)
    }

    /// The next moment at which time alone could bring an action.
    pub fn next_wakeup(&self, now: Instant) -> Option<Instant> {
        let drain = [self.parts.drain.map(|drain| drain.last_call), self.parts.drain.map(|drain| drain.ends)];
        let wakeups = self
            .parts
            .source
            .wakeups()
            .chain(self.parts.dispatcher.wakeups())
            .chain(drain)
            .chain([self.parts.fetches.wakeup(), self.parts.payload_deletes.wakeup()])
            .chain(self.parts.hold.wakeups());
        // What is already due is waiting for a completion, not for the clock.
        wakeups.flatten().filter(|time| *time > now).min()
    }

    /// Lets time pass, and gives what the poller shows of itself. It is called a few times a second.
    pub fn report(&mut self, now: Instant) -> Report {
        self.parts.dispatcher.tick(now);
        self.router.tick(now);
        self.parts.fetches.tick(&self.parts.table);
        let is_short_of_memory = self.is_short_of_memory();
        self.reporter.rescale(&self.parts, is_short_of_memory, now);
        let claim = self.handover.claim(self.parts.dispatcher.open_calls());
        Report { claim, ..self.reporter.report(&mut self.parts, is_short_of_memory, now) }
    }

    /// Stops receiving. Open receives finish, since SQS would hand messages to an abandoned one.
    pub fn drain(&mut self, now: Instant) {
        let Parts { settings, table, dispatcher, drain, .. } = &mut self.parts;
        drain.get_or_insert_with(|| {
            info!(held = table.len(), "draining; an open long poll can take 20 s to end");
            let ends = now + settings.grace_period() - EXIT_MARGIN;
            // A call that began before an edit may have a longer timeout than the settings now say.
            let settles = dispatcher.latest_deadline().map_or(ends, |deadline| deadline + CALL_DEADLINE);
            Drain { last_call: ends - settings.target.timeout - CALL_DEADLINE, ends: ends.max(settles) }
        });
    }

    pub fn open_receives(&self) -> usize {
        self.parts.source.open_receives()
    }

    pub fn is_draining(&self) -> bool {
        self.parts.drain.is_some()
    }

    pub fn is_finished(&self, now: Instant) -> bool {
        let is_empty =
            self.parts.table.len() == 0 && self.parts.source.is_at_rest() && self.parts.payload_deletes.is_at_rest();
        self.parts.drain.is_some_and(|drain| is_empty || now >= drain.ends)
    }

    /// Panics unless every held message is with exactly one part, the one that its state names.
    pub fn check_invariants(&self) {
        let Parts { source, table, dispatcher, .. } = &self.parts;
        table.check_invariants();
        source.check_invariants(table);
        dispatcher.check_invariants(table);
        table.check_owner("the hold", self.parts.hold.whole_keys(), |state| state == State::Failed);
        let wanted: BTreeSet<_> = self.parts.fetches.keys().collect();
        for key in table.keys_where(|_| true) {
            let is_awaited = table[key].record.payload_state() == Some(PayloadState::Awaited);
            assert_eq!(
                is_awaited,
                table.is_waiting(key) && wanted.contains(&key),
                "the fetches disagree with the table"
            );
        }
    }
}
