//! Joins the source, the in-flight table and the dispatcher into one state machine that takes the time as input.
//!
//! The driver calls [`Pipeline::next_action`] until it gives nothing, then waits for a completion
//! or for [`Pipeline::next_wakeup`], and starts again.

mod report;
mod route;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use tokio::time::Instant;
use tracing::info;

use self::report::Reporter;
use self::route::Router;
use super::dispatcher::{CallResult, Ceilings, Dispatcher, Supply};
use super::in_flight::{InFlight, State};
use super::memory::Usage;
use super::protocol::{Action, Completion};
use super::source::{Event, Source, Urgency};
use crate::api::Settings;
use crate::api::manifest::Binding;
use crate::api::report::Report;
use crate::queue::CALL_DEADLINE;
use crate::scaling::Share;
use crate::telemetry::BindingMetrics;

/// When FIFO groups are scarce, a delete waits for others for this part of a call's time.
const GROUP_LINGER: f64 = 0.02;

/// A drain ends this long before the pod would be killed.
const EXIT_MARGIN: Duration = Duration::from_secs(2);

/// The three owners of the poller's state.
struct Parts {
    source: Source,
    table: InFlight,
    dispatcher: Dispatcher,
}

pub struct Pipeline {
    settings: Arc<Settings>,
    parts: Parts,
    router: Router,
    reporter: Reporter,
    endpoints: usize,
    /// What the process has left, and how many calls of ours were open when that was read.
    free_memory: (Usage, usize),
    drain: Option<Drain>,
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
        };
        let router = Router::new(settings.clone(), metrics.clone(), rng, now);
        let reporter = Reporter::new(namespace, name, settings.clone(), share, metrics);
        Self { settings, parts, router, reporter, endpoints: 1, free_memory: Default::default(), drain: None }
    }

    /// Takes in how many endpoints the function has, and how much memory the process has left.
    pub fn observe(&mut self, endpoints: usize, free_memory: Usage) {
        (self.endpoints, self.free_memory) = (endpoints, (free_memory, self.memory_usage().calls));
    }

    pub fn memory_usage(&self) -> Usage {
        let Parts { source, table, dispatcher } = &self.parts;
        Usage { message_bytes: table.bytes(), calls: source.open_calls() + dispatcher.open_calls() }
    }

    fn free_memory(&self) -> Usage {
        let (free, calls_then) = self.free_memory;
        Usage { calls: (free.calls + calls_then).saturating_sub(self.memory_usage().calls), ..free }
    }

    fn is_short_of_memory(&self) -> bool {
        self.parts.table.len() > 0 && self.parts.source.is_short_of_memory(self.free_memory.0)
    }

    pub fn next_action(&mut self, now: Instant) -> Option<Action> {
        // First, so that no message is sent after its visibility has run out.
        while let Some(key) = self.parts.source.next_lapsed(now) {
            route::abandon(&mut self.parts, key, now);
        }
        self.next_call(now).or_else(|| self.next_sqs_call(now)).or_else(|| self.next_receive(now))
    }

    fn next_call(&mut self, now: Instant) -> Option<Action> {
        if self.drain.is_some_and(|drain| now >= drain.last_call) {
            for key in self.parts.table.keys_where(|state| state == State::Waiting) {
                route::abandon(&mut self.parts, key, now);
            }
            return None;
        }
        self.set_ceilings();
        if self.parts.dispatcher.is_short_of_pollers() && self.reporter.can_add_pollers() {
            self.reporter.rescale(&self.parts, self.is_short_of_memory(), now);
            self.set_ceilings();
        }
        let has_stopped = self.is_draining() || self.is_short_of_memory();
        let Parts { source, table, dispatcher } = &mut self.parts;
        dispatcher.next_action(table, Supply { round_trip: source.round_trip(), has_stopped }, now)
    }

    fn set_ceilings(&mut self) {
        let affordable_calls = self.parts.dispatcher.open_calls() + self.free_memory().calls;
        let ceilings = Ceilings { pollers: self.reporter.pollers(), endpoints: self.endpoints, affordable_calls };
        self.parts.dispatcher.set_ceilings(ceilings);
    }

    fn next_sqs_call(&mut self, now: Instant) -> Option<Action> {
        let is_in_a_hurry = self.is_draining() || self.is_short_of_memory();
        let Parts { source, table, dispatcher } = &mut self.parts;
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
        source.next_sqs_call(table, urgency, now).map(Action::Sqs)
    }

    fn next_receive(&mut self, now: Instant) -> Option<Action> {
        if self.settings.suspend || self.is_draining() {
            return None;
        }
        let free_memory = self.free_memory();
        let Parts { source, table, dispatcher } = &mut self.parts;
        let demand = dispatcher.demand(source.round_trip(), now)?;
        source.next_receive(demand, table, free_memory, now).map(Action::Sqs)
    }

    /// Takes in the result of an action that began at `started`.
    pub fn complete(&mut self, completion: Completion, started: Instant, now: Instant) {
        let parts = &mut self.parts;
        match completion {
            Completion::TargetRefreshed(result) => parts.dispatcher.target_refreshed(result, now),
            Completion::Called(id, outcome) => {
                match parts.dispatcher.call_ended(id, outcome, &mut parts.table, started, now) {
                    CallResult::Ended(ended, outcome) => self.router.settle(parts, &ended, outcome, now),
                    CallResult::Refused(keys) => route::abandon_lapsed(parts, &keys, now),
                }
            }
            Completion::Sqs(completion) => match parts.source.complete(completion, &mut parts.table, started, now) {
                Some(Event::Received(delivery)) => self.router.admit(parts, delivery, now),
                Some(Event::Lost(keys)) => route::abandon_lapsed(parts, &keys, now),
                Some(Event::DeadLettersSettled(letters)) => self.router.settle_dead_letters(parts, letters, now),
                None => {}
            },
        }
    }

    /// The next moment at which time alone could bring an action.
    pub fn next_wakeup(&self, now: Instant) -> Option<Instant> {
        let drain = [self.drain.map(|drain| drain.last_call), self.drain.map(|drain| drain.ends)];
        let wakeups = self.parts.source.wakeups().chain(self.parts.dispatcher.wakeups()).chain(drain);
        // What is already due is waiting for a completion, not for the clock.
        wakeups.flatten().filter(|time| *time > now).min()
    }

    /// Lets time pass, and gives what the poller shows of itself. It is called a few times a second.
    pub fn report(&mut self, now: Instant) -> Report {
        self.parts.dispatcher.tick(now);
        self.router.tick(now);
        let is_short_of_memory = self.is_short_of_memory();
        self.reporter.rescale(&self.parts, is_short_of_memory, now);
        self.reporter.report(&mut self.parts, is_short_of_memory, now)
    }

    /// Stops receiving. Open receives finish, since SQS would hand messages to an abandoned one.
    pub fn drain(&mut self, now: Instant) {
        self.drain.get_or_insert_with(|| {
            info!(held = self.parts.table.len(), "draining; an open long poll can take 20 s to end");
            let ends = now + self.settings.grace_period() - EXIT_MARGIN;
            Drain { last_call: ends - self.settings.target.timeout - CALL_DEADLINE, ends }
        });
    }

    pub fn is_draining(&self) -> bool {
        self.drain.is_some()
    }

    pub fn is_finished(&self, now: Instant) -> bool {
        let is_empty = self.parts.table.len() == 0 && self.parts.source.is_at_rest();
        self.drain.is_some_and(|drain| is_empty || now >= drain.ends)
    }

    /// Panics unless every held message is with exactly one part, the one that its state names.
    pub fn check_invariants(&self) {
        let Parts { source, table, dispatcher } = &self.parts;
        table.check_invariants();
        source.check_invariants(table);
        dispatcher.check_invariants(table);
    }
}
