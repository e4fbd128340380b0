//! Everything that the poller does with one function: it cuts batches, starts calls when the limiter
//! allows, retries those that are refused, and says how many more messages it can use.

mod batcher;
mod call_cost;
mod failure_run;
mod health;
mod limiter;
mod load;
mod outcomes;
mod retries;
mod size_limit;
mod status;
mod target_refresh;
mod timing;
mod traffic;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use foldhash::HashMap;
use tokio::time::Instant;
use uuid::Uuid;

pub use self::batcher::Batch;
use self::batcher::{Batcher, Waiting};
pub use self::failure_run::FailureRun;
use self::health::Health;
pub use self::limiter::Ceilings;
use self::limiter::{Limiter, Permit};
use self::load::LoadMeter;
pub use self::load::Outside;
pub use self::outcomes::{CallResult, Ended};
use self::retries::{History, Retries};
use self::size_limit::SizeLimit;
use self::target_refresh::TargetRefresh;
use self::timing::Linger;
use self::traffic::Traffic;
use super::in_flight::{GroupId, InFlight, Key, State};
use super::protocol::{Action, CallId, Demand};
use crate::report::Problem;
use crate::scaling::Share;
use crate::settings::Settings;
use crate::target::{Call, PayloadState, Record};
use crate::telemetry::BindingMetrics;

/// With more refused batches waiting than this, beside a second's worth, a refusal slows calls down more.
/// With twice as many no new batch starts, unless no more than `SCATTERED_REFUSALS` of all calls are refused.
const MANY_REFUSED_BATCHES: usize = 10;
const SCATTERED_REFUSALS: f64 = 0.35;

struct OpenCall {
    batch: Batch,
    history: History,
    request_id: Uuid,
    permit: Permit,
    started: Instant,
    deadline: Instant,
}

/// How a message is to wait for its call.
#[derive(Clone, Copy)]
pub struct Placement {
    /// It gets a call to itself.
    pub alone: bool,
    /// It is not sent until [`Dispatcher::resume`].
    pub is_paused: bool,
}

/// What the dispatcher needs to know of where its messages come from.
#[derive(Clone, Copy)]
pub struct Supply {
    pub round_trip: Duration,
    /// No more messages can come for now, so there is no use in waiting for a fuller batch.
    pub has_stopped: bool,
    /// No call may start.
    pub is_suspended: bool,
}

pub struct Dispatcher {
    settings: Arc<Settings>,
    metrics: BindingMetrics,
    target: TargetRefresh,
    batcher: Batcher,
    retries: Retries,
    limiter: Limiter,
    health: Health,
    failures: FailureRun,
    size_limit: SizeLimit,
    fails_whole_batches: bool,
    traffic: Traffic,
    load: LoadMeter,
    /// The function is scaled by us and has no pod, so calls wait for one instead of being refused.
    is_asleep: bool,
    calls: HashMap<CallId, OpenCall>,
    latest_call: CallId,
    /// When the next batch goes although it is not full.
    send_at: Option<Instant>,
    rng: Rng,
}

impl Dispatcher {
    pub fn new(settings: Arc<Settings>, share: Share, metrics: BindingMetrics, rng: &mut Rng, now: Instant) -> Self {
        Self {
            metrics,
            target: TargetRefresh::new(now),
            batcher: Batcher::new(settings.batch_size),
            retries: Retries::new(rng),
            limiter: Limiter::new(&settings, share, now),
            health: Health::new(rng),
            failures: FailureRun::default(),
            size_limit: SizeLimit::default(),
            fails_whole_batches: false,
            traffic: Traffic::new(now),
            load: LoadMeter::new(now),
            is_asleep: false,
            calls: HashMap::default(),
            latest_call: 0,
            send_at: None,
            rng: rng.fork(),
            settings,
        }
    }

    /// Open calls go on as they are. What waits is cut into batches again.
    pub fn reconfigure(&mut self, settings: Arc<Settings>, share: Share, table: &InFlight, now: Instant) {
        let is_another_function = settings.target.destination != self.settings.target.destination;
        self.limiter.reconfigure(&settings, share, is_another_function, now);
        if is_another_function {
            (self.health, self.size_limit) = (Health::new(&mut self.rng), SizeLimit::default());
        }
        (self.settings, self.target) = (settings, TargetRefresh::new(now));
        for batch in self.retries.take_all() {
            self.put_back(&batch, table, now);
        }
        self.batcher.set_batch_size(self.settings.batch_size);
    }

    /// Breaks up a batch whose messages wait again.
    fn put_back(&mut self, batch: &Batch, table: &InFlight, now: Instant) {
        for &key in batch.keys.iter().filter(|key| table.is_waiting(**key)) {
            self.push(key, Placement { alone: batch.is_alone, is_paused: false }, table, now);
        }
        self.batcher.finish(batch);
    }

    pub fn set_ceilings(&mut self, ceilings: Ceilings) {
        self.limiter.set_ceilings(ceilings);
    }

    pub fn set_has_pods(&mut self, has_pods: bool) {
        self.is_asleep = !has_pods && self.settings.target.scale.is_some();
    }

    /// Queues a waiting message.
    pub fn push(&mut self, key: Key, Placement { alone, is_paused }: Placement, table: &InFlight, now: Instant) {
        let entry = &table[key];
        let ready_before = self.batcher.ready();
        let mut waiting =
            Waiting { size: 0, arrived: now, group: entry.group.clone(), alone, is_paused, lacks_payload: false };
        describe(&mut waiting, &entry.record);
        let must_wait = is_paused || waiting.lacks_payload;
        self.batcher.push(key, waiting);
        if !must_wait {
            self.traffic.message_arrived(entry.record.message.approximate_size(), self.batcher.ready() > ready_before);
        }
    }

    /// Takes in that a queued message has a new record.
    pub fn record_changed(&mut self, key: Key, table: &InFlight, now: Instant) {
        let (entry, ready_before, mut has_arrived) = (&table[key], self.batcher.ready(), false);
        self.batcher.change(key, entry.group.as_ref(), |waiting| {
            let lacked_payload = waiting.lacks_payload;
            describe(waiting, &entry.record);
            has_arrived = lacked_payload && !waiting.lacks_payload;
            // A batching window counts from the receive, but a batch with none lingers from now on.
            if has_arrived && self.settings.batching_window.is_zero() {
                waiting.arrived = now;
            }
        });
        if has_arrived {
            self.traffic.message_arrived(entry.record.message.approximate_size(), self.batcher.ready() > ready_before);
        }
    }

    /// Whether no other message has to go before this one.
    pub fn is_next(&self, key: Key, table: &InFlight) -> bool {
        table[key].group.as_ref().is_none_or(|group| self.batcher.is_first(key, group))
    }

    pub fn resume(&mut self, key: Key, table: &InFlight) {
        self.batcher.resume(key, table[key].group.as_ref());
    }

    /// How many more messages could be used. It is absent while the target is not set up.
    pub fn demand(&self, round_trip: Duration, now: Instant) -> Option<Demand> {
        if !self.target.is_ready() {
            return None;
        }
        let (batch_size, free_slots) = (self.settings.batch_size, self.limiter.free_slots(now));
        let needs_probe = free_slots > 0 && self.is_probe_due(now);
        if self.is_out_of_order(now) {
            let probes = usize::from(needs_probe && self.batcher.ready() == 0);
            return Some(Demand { wanted: probes, most: probes });
        }
        let for_free_slots = if self.health.is_refusing() {
            usize::from(needs_probe) * batch_size
        } else {
            (free_slots * batch_size).saturating_sub(self.retries.due_messages())
        };
        if let Some(pace) = self.failures.pace() {
            let wanted = for_free_slots.min(pace).saturating_sub(self.batcher.ready());
            return Some(Demand { wanted, most: wanted });
        }
        let most_per_second = self.settings.capacity.limits.messages_per_second.unwrap_or(usize::MAX);

        let ahead = timing::messages_ahead(self.traffic.needed_rate(now), batch_size, round_trip);
        let ahead = ahead.max(self.lookahead());
        let wanted = (for_free_slots.min(most_per_second) + ahead).saturating_sub(self.batcher.ready());
        Some(Demand { wanted, most: wanted + self.traffic.drain_rate(now) as usize })
    }

    fn takes_new_batches(&self, now: Instant) -> bool {
        let is_piling_up = self.retries.len() > 2 * self.many_refused_batches(now)
            && self.retries.refused_share() > SCATTERED_REFUSALS;
        !self.health.is_refusing() && !is_piling_up
    }

    fn many_refused_batches(&self, now: Instant) -> usize {
        MANY_REFUSED_BATCHES + self.events_per_second(now) as usize / self.settings.batch_size
    }

    /// Whether the function is refusing without being busy with our calls.
    fn is_out_of_order(&self, now: Instant) -> bool {
        // A function that has never finished a call is not given time to show that it is merely busy.
        let has_never_worked = || self.call_time().is_none() && self.health.refused_with_no_call_open();
        self.health.is_refusing() && (has_never_worked() || self.health.is_down(now))
    }

    fn is_probe_due(&self, now: Instant) -> bool {
        // With no connection no message can be at fault, and a function with calls open is probably just busy.
        let is_pointless = self.health.is_unreachable() || (self.retries.len() > 1 && !self.calls.is_empty());
        self.health.is_probe_due(now) && !is_pointless
    }

    pub fn next_action(&mut self, table: &mut InFlight, supply: Supply, now: Instant) -> Option<Action> {
        if self.target.take_if_due(now) {
            return Some(Action::RefreshTarget);
        }
        if supply.is_suspended || self.is_asleep || !self.target.has_been_ready() {
            return None;
        }
        loop {
            let retry_size = self.retries.next_size(now);
            let has_turn = self.is_probe_due(now) || (retry_size.is_none() && self.takes_new_batches(now));
            let (paced, most_bytes) = (self.failures.allowance(now), self.size_limit.most_bytes());
            let is_new = has_turn && paced > 0 && self.is_batch_ready(supply, now);
            let allowance = self.limiter.admit(if is_new { 1 } else { retry_size.unwrap_or_default() }, now)?;
            if is_new {
                // If bad messages are common, every whole batch fails, and only a single one can show that the function works.
                let most = if self.failures.is_failing() && self.latest_call.is_multiple_of(2) { 1 } else { paced };
                let batch = self.batcher.take(allowance.min(most), most_bytes, !self.are_slots_scarce(now))?;
                self.failures.spend(batch.keys.len(), now);
                self.health.new_batch_started(now);
                self.traffic.new_batch_started(batch.keys.len(), now);
                return Some(self.start_call(batch, History::default(), table, now));
            }
            let (mut batch, history) = self.retries.take(allowance.min(self.settings.batch_size), most_bytes)?;
            batch.keys.retain(|key| table.is_waiting(*key));
            if !batch.keys.is_empty() {
                return Some(self.start_call(batch, history, table, now));
            }
            self.batcher.finish(&batch);
        }
    }

    fn is_batch_ready(&mut self, supply: Supply, now: Instant) -> bool {
        self.send_at = None;
        let Some((oldest, newest)) = self.batcher.arrivals() else { return false };
        let is_full = self.batcher.has_full_batch(self.size_limit.most_bytes())
            || self.failures.pace().is_some_and(|pace| self.batcher.ready() >= pace);
        if is_full || supply.has_stopped || self.is_out_of_order(now) {
            return true;
        }
        let linger = Linger {
            call_time: self.call_time().unwrap_or_default(),
            round_trip: supply.round_trip,
            are_slots_scarce: self.are_slots_scarce(now),
            are_calls_scarce: self.limiter.has_refused_lately(now),
            last_held_back: self.limiter.last_held_back(),
        };
        let send_at = linger.ends(oldest, newest).max(oldest + self.settings.batching_window);
        self.send_at = Some(send_at);
        now >= send_at
    }

    pub fn are_slots_scarce(&self, now: Instant) -> bool {
        self.limiter.pressure(self.call_time().unwrap_or_default() * 2, now).is_some()
    }

    fn start_call(&mut self, batch: Batch, history: History, table: &mut InFlight, now: Instant) -> Action {
        let deadline = now + self.settings.target.timeout;
        batch.keys.iter().for_each(|key| table.transition_leaving_alone(*key, State::Calling, Some(deadline)));
        let records = batch.keys.iter().map(|key| table[*key].record.clone()).collect();
        if !matches!(table[batch.keys[0]].record.payload_state(), Some(PayloadState::Undeliverable(_))) {
            self.metrics.invoked.inc_by(batch.keys.len() as u64);
        }
        let request_id = uuid::Builder::from_random_bytes(self.rng.u128(..).to_ne_bytes()).into_uuid();
        if tracing::enabled!(tracing::Level::DEBUG) {
            for entry in batch.keys.iter().map(|key| &table[*key]) {
                tracing::debug!(message_id = entry.message_id(), %request_id, tries = entry.tries.attempt, "calling");
            }
        }
        let permit = self.limiter.start(batch.keys.len(), now);
        self.latest_call += 1;
        self.calls.insert(self.latest_call, OpenCall { batch, history, request_id, permit, started: now, deadline });
        Action::Call(
            self.latest_call,
            Call {
                request_id,
                records,
                trace: None,
                draining: None,
                dead_letter_queue: None,
                stream: Default::default(),
            },
        )
    }

    pub fn target_refreshed(&mut self, result: Result<(), Problem>, now: Instant) {
        self.target.done(result, now);
    }

    /// `can_hold` says whether more failed messages can be kept hidden.
    pub fn set_pace(&mut self, can_hold: bool, now: Instant) {
        self.failures.set_pace(can_hold, now);
    }

    /// Opens the batch's FIFO groups again.
    pub fn finish(&mut self, batch: &Batch) {
        self.batcher.finish(batch);
    }

    /// Keeps a FIFO group closed past the end of its batch, or opens it again.
    pub fn set_blocked(&mut self, group: &GroupId, is_blocked: bool) {
        if is_blocked { self.batcher.block(group) } else { self.batcher.unblock(group) }
    }

    pub fn is_blocked(&self, group: &GroupId) -> bool {
        self.batcher.is_blocked(group)
    }

    pub fn has_waiting(&self, group: &GroupId) -> bool {
        self.batcher.has_waiting(group)
    }

    /// Whether any message of the group is waiting, in a call, or failed.
    pub fn knows(&self, group: &GroupId) -> bool {
        self.batcher.knows(group)
    }

    /// The messages that wait in a blocked group, and whether each is paused.
    pub fn behind(&self, group: &GroupId) -> impl Iterator<Item = (Key, bool)> {
        self.batcher.behind(group)
    }

    /// Takes a message out of the batcher, with all of its FIFO group. Gives their keys, also of those in a batch.
    pub fn withdraw(&mut self, key: Key, table: &InFlight) -> Vec<Key> {
        match &table[key].group {
            Some(group) => self.batcher.remove_group(group),
            None => {
                self.batcher.remove(key, None);
                vec![key]
            }
        }
    }

    /// Takes a message out of the batcher, and leaves the rest of its FIFO group.
    pub fn withdraw_alone(&mut self, key: Key, table: &InFlight) {
        self.batcher.remove(key, table[key].group.as_ref());
    }

    /// Lets time pass. It is called a few times a second.
    pub fn tick(&mut self, now: Instant) {
        self.health.tick(self.retries.len() > 0 || self.calls.len() == 1, now);
        self.limiter.tick(!self.settings.suspend && !self.health.is_refusing() && !self.failures.is_failing(), now);
    }

    pub fn wakeups(&self) -> impl Iterator<Item = Option<Instant>> {
        let own =
            [self.send_at, self.target.wakeup(), self.retries.wakeup(), self.health.wakeup(), self.failures.wakeup()];
        own.into_iter().chain(self.limiter.wakeups())
    }

    pub fn check_invariants(&self, table: &InFlight) {
        let refused = self.retries.keys().filter(|key| table.state(*key).is_some());
        table.check_owner("the batcher and retries", self.batcher.keys().chain(refused), |state| {
            state == State::Waiting
        });
        let calling = self.calls.values().flat_map(|call| call.batch.keys.iter().copied());
        table.check_owner("the open calls", calling, |state| state == State::Calling);
        assert_eq!(self.calls.len(), self.limiter.open_calls());

        let mut call_of_group = HashMap::default();
        for (id, call) in &self.calls {
            for group in call.batch.keys.iter().filter_map(|key| table[*key].group.as_ref()) {
                assert_eq!(*call_of_group.entry(group).or_insert(id), id, "a FIFO group is in two calls");
            }
        }
    }
}

fn describe(waiting: &mut Waiting, record: &Record) {
    let state = record.payload_state();
    (waiting.size, waiting.lacks_payload) = (record.size(), state == Some(PayloadState::Awaited));
    waiting.alone |= matches!(state, Some(PayloadState::Streamed | PayloadState::Undeliverable(_)));
}
