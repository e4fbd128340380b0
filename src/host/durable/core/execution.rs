//! One execution as its changes have left it, with its timers and AWS's quotas.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde_json::{Value, json};

use super::change::{Change, Ending, Start};
use super::operation::{Kind, Operation, Status, Time, TimeUnit, error_object, without_nulls};
use super::update::Update;
use crate::backoff::Curve;

const MAX_OPERATIONS: usize = 30_000;
pub const MAX_OPERATION_BYTES: usize = 1 << 20;
const MAX_BYTES: usize = 100 << 20;
const MAX_ID_BYTES: usize = 64;
const PAGE_BYTES: usize = 1 << 20;
const USUAL_PAGE: usize = 100;
pub const MAX_PAGE: usize = 1000;

/// Every change is read to resume an execution, so endless retries or heartbeats must end it.
const MAX_CHANGES: usize = 200_000;

/// The pause doubles with each failed invocation, and is long once a quick recovery is unlikely.
const PAUSES: Curve = Curve { first: Duration::from_millis(250), factor: 2, most: Duration::from_secs(30) };
const LONG_PAUSE: Duration = Duration::from_mins(5);
const MANY_FAILURES: u32 = 30;

#[derive(Default)]
pub struct Execution {
    /// How the execution started. The input is not here, as it has moved into the first operation.
    pub start: Start,
    pub owner: String,
    /// When the open invocation began.
    pub invoked: Option<Time>,
    /// The request id of the latest invocation.
    pub request_id: String,
    /// That of the latest invocation, if it failed.
    pub last_error: Option<Value>,
    pub ending: Option<(Time, Ending)>,
    pub is_settled: bool,
    pub last_change: Time,
    /// The time from which the handler should be invoked, if there is anything that it has not acted on.
    due: Option<Time>,
    failures_in_a_row: u32,
    /// The operations, in the order of their start. The first is the execution itself.
    operations: Vec<Operation>,
    positions: HashMap<String, usize>,
    timers: BTreeSet<(Time, usize)>,
    /// What the outside has changed since the handler was last told.
    news: BTreeSet<usize>,
    bytes: usize,
    changes: usize,
}

impl Execution {
    /// `state` is absent while there is no execution.
    pub fn apply(state: &mut Option<Self>, at: Time, change: Change) {
        match (change, state) {
            (Change::Start { host, mut start }, state) => {
                let input = Some(std::mem::take(&mut start.input));
                let own = Operation { id: start.id.clone(), input, started: start.at, ..Operation::default() };
                let started =
                    state.insert(Self { start, owner: host, due: Some(at), last_change: at, ..Self::default() });
                started.set(own);
            }
            (Change::Forget, state) => *state = None,
            (change, Some(execution)) => execution.change(at, change),
            (_, None) => {}
        }
    }

    fn change(&mut self, at: Time, change: Change) {
        (self.last_change, self.changes) = (self.last_change.max(at), self.changes + 1);
        match change {
            Change::TakeOver { host, terms } => {
                if self.invoked.take().is_some() {
                    self.due = Some(at);
                }
                self.owner = host;
                self.start.terms = terms.unwrap_or(std::mem::take(&mut self.start.terms));
            }
            Change::Invoke { request_id } => {
                (self.invoked, self.request_id, self.due) = (Some(at), request_id, None);
                self.news.clear();
            }
            Change::Checkpoint { operations } => {
                for operation in operations {
                    self.set(operation);
                }
            }
            Change::Outside { operations } => {
                for operation in operations {
                    // A heartbeat changes no status, and is nothing to wake the handler for.
                    let is_news = self.get(&operation.id).is_none_or(|before| before.status != operation.status);
                    let position = self.set(operation);
                    if is_news {
                        self.news.insert(position);
                        self.due.get_or_insert(at);
                    }
                }
            }
            Change::Return { error } => {
                self.failures_in_a_row = if error.is_some() { self.failures_in_a_row + 1 } else { 0 };
                if error.is_some() {
                    self.due = Some(at + pause_after(self.failures_in_a_row));
                }
                (self.invoked, self.last_error) = (None, error);
            }
            Change::End { host, ending } => (self.owner, self.invoked, self.ending) = (host, None, Some((at, ending))),
            Change::Settle => self.is_settled = true,
            Change::Start { .. } | Change::Forget => {}
        }
    }

    /// Gives the operation's position.
    fn set(&mut self, operation: Operation) -> usize {
        let position = *self.positions.entry(operation.id.clone()).or_insert(self.operations.len());
        let (timer, bytes) = (operation.timer(), operation.bytes());
        if let Some(slot) = self.operations.get_mut(position) {
            let before = std::mem::replace(slot, operation);
            self.bytes -= before.bytes();
            before.timer().map(|due| self.timers.remove(&(due, position)));
        } else {
            self.operations.push(operation);
        }
        self.bytes += bytes;
        self.timers.extend(timer.map(|due| (due, position)));
        position
    }

    /// The operation that stands for the whole execution.
    pub fn own(&self) -> &Operation {
        &self.operations[0]
    }

    pub fn input(&self) -> &str {
        self.own().input.as_deref().unwrap_or_default()
    }

    pub fn status(&self) -> Status {
        self.ending.as_ref().map_or(Status::Started, |(_, ending)| ending.status)
    }

    pub fn is_async(&self) -> bool {
        self.start.terms.is_async
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// All but its own.
    pub fn operations(&self) -> &[Operation] {
        &self.operations[1..]
    }

    pub fn open(&self, kind: Kind) -> impl Iterator<Item = &Operation> {
        self.operations().iter().filter(move |operation| operation.kind == kind && operation.is_open())
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    pub fn deadline(&self) -> Time {
        self.own().started + self.start.timeout_seconds * 1000
    }

    /// When time alone will next call for something.
    pub fn next_wakeup(&self) -> Time {
        self.timers.first().map(|(due, _)| *due).into_iter().chain(self.due).fold(self.deadline(), Time::min)
    }

    /// Whether anything can make a suspended handler go on.
    pub fn can_resume(&self) -> bool {
        let waits_for = |kind| self.open(kind).next().is_some();
        self.due.is_some() || !self.timers.is_empty() || waits_for(Kind::Callback) || waits_for(Kind::ChainedInvoke)
    }

    /// The ending that its timeout or its length forces on it.
    pub fn forced_ending(&self, now: Time) -> Option<Ending> {
        if now >= self.deadline() {
            let message = format!("the execution did not end within {} s", self.start.timeout_seconds);
            return Some(Ending::unsuccessful(Status::TimedOut, Some(error_object("Execution.Timeout", &message))));
        }
        let message = || format!("the execution has had over {MAX_CHANGES} checkpoints, invocations and heartbeats");
        let error = (self.changes > MAX_CHANGES).then(|| error_object("Execution.TooLong", &message()))?;
        Some(Ending::unsuccessful(Status::Failed, Some(error)))
    }

    /// The change that fires the timers that are due, if any is.
    pub fn fire_timers(&self, now: Time) -> Option<Change> {
        let due = self.timers.range(..=(now, usize::MAX));
        let operations: Vec<_> = due.map(|(_, position)| self.operations[*position].fired()).collect();
        (!operations.is_empty() && self.ending.is_none()).then_some(Change::Outside { operations })
    }

    /// The state that each update would give to its operation.
    pub fn prepare(
        &self,
        updates: Vec<Update>,
        new_callback_id: impl Fn() -> String,
        now: Time,
    ) -> Result<Vec<Operation>, String> {
        let (mut states, mut latest) = (Vec::<Operation>::new(), HashMap::<String, usize>::new());
        let (mut count, mut bytes) = (self.operations().len(), self.bytes);
        for mut update in updates {
            if update.r#type == Kind::Execution {
                update.id.clone_from(&self.start.id);
            } else if update.payload.as_ref().is_some_and(|payload| payload.len() > MAX_OPERATION_BYTES) {
                return Err("an operation's payload is over 1 MiB; return less, or a reference to it".into());
            }
            if !(1..=MAX_ID_BYTES).contains(&update.id.len()) {
                return Err(format!("an operation's Id must have 1 to {MAX_ID_BYTES} characters"));
            }
            let before = latest.insert(update.id.clone(), states.len()).map(|at| &states[at]).or(self.get(&update.id));
            let after = update.apply(before, &new_callback_id, now)?;
            count += usize::from(before.is_none());
            bytes = bytes + after.bytes() - before.map_or(0, Operation::bytes);
            states.push(after);
        }
        if count > MAX_OPERATIONS {
            return Err(format!("the execution has over {MAX_OPERATIONS} operations; split its work"));
        }
        if bytes > MAX_BYTES {
            return Err("the execution's state is over 100 MiB; return less from its steps".into());
        }
        Ok(states)
    }

    pub fn take_news(&mut self) -> impl Iterator<Item = &Operation> {
        std::mem::take(&mut self.news).into_iter().map(|position| &self.operations[position])
    }

    /// A page of operations. It has at least one if there is one at `start`, and its marker is the next position.
    pub fn page(&self, start: usize, most: usize, unit: TimeUnit) -> Value {
        let mut bytes = 0;
        let has_room = |operation: &&Operation| {
            let has_room = bytes < PAGE_BYTES;
            bytes += operation.bytes();
            has_room
        };
        let page: Vec<_> =
            self.operations.iter().skip(start).take(most).take_while(has_room).map(|each| each.to_wire(unit)).collect();
        let next = Some(start + page.len()).filter(|next| *next < self.operations.len());
        without_nulls(json!({"Operations": page, "NextMarker": next.map(|next| next.to_string())}))
    }

    pub fn get(&self, id: &str) -> Option<&Operation> {
        self.operations.get(*self.positions.get(id)?)
    }
}

/// How many items a page has, for a request's `MaxItems`.
pub fn page_size(max_items: Option<usize>) -> usize {
    max_items.filter(|most| *most > 0).unwrap_or(USUAL_PAGE).min(MAX_PAGE)
}

fn pause_after(failures: u32) -> Time {
    let pause = if failures >= MANY_FAILURES { LONG_PAUSE } else { PAUSES.exact_pause(failures.saturating_sub(1)) };
    pause.as_millis() as Time
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn update(id: usize, kind: &str, action: &str, payload: &str) -> Update {
        let options =
            json!({"WaitSeconds": 2, "NextAttemptDelaySeconds": 2, "TimeoutSeconds": 5, "HeartbeatTimeoutSeconds": 2});
        let update = json!({
            "Id": id.to_string(), "Type": kind, "Action": action, "Payload": payload,
            "WaitOptions": options, "StepOptions": options, "CallbackOptions": options,
        });
        serde_json::from_value(update).unwrap()
    }

    fn started() -> Execution {
        let (mut state, start) = (None, Start { id: "e".into(), timeout_seconds: 3600, ..Start::default() });
        Execution::apply(&mut state, 0, Change::Start { host: "a".into(), start });
        state.unwrap()
    }

    #[test]
    fn each_quota_is_refused_by_name() {
        let steps = |count, bytes| (0..count).map(|id| update(id, "STEP", "SUCCEED", &"x".repeat(bytes))).collect();
        let refusal = |count, bytes| started().prepare(steps(count, bytes), String::new, 0).err().unwrap_or_default();
        assert_eq!([refusal(MAX_OPERATIONS, 1), refusal(99, 1 << 20)], ["", ""]);
        assert!(refusal(MAX_OPERATIONS + 1, 1).contains("30000 operations"));
        assert!(refusal(1, (1 << 20) + 1).contains("1 MiB") && refusal(101, 1 << 20).contains("100 MiB"));
    }

    #[test]
    fn heartbeats_wake_no_handler_and_do_not_outlast_the_timeout() {
        let mut execution = started();
        let operations = execution.prepare(vec![update(1, "CALLBACK", "START", "")], String::new, 0).unwrap();
        for change in [
            Change::Invoke { request_id: String::new() },
            Change::Checkpoint { operations },
            Change::Return { error: None },
        ] {
            execution.change(0, change);
        }
        for (now, next) in [(1500, 3500), (3400, 5000)] {
            let callback = &execution.operations()[0];
            let operations = vec![Operation { due: callback.callback_due(now), ..callback.clone() }];
            execution.change(now, Change::Outside { operations });
            assert_eq!((execution.is_due(now), execution.next_wakeup()), (false, next));
        }
        execution.change(5000, execution.fire_timers(5000).unwrap());
        assert_eq!(execution.operations()[0].error.as_ref().unwrap()["ErrorType"], "Callback.Timeout");
        assert!(execution.is_due(5000));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_has_ended_stays_so_and_the_stored_changes_rebuild_it_all(
            requests in prop::collection::vec(prop::collection::vec((0..8usize, select(&["START", "SUCCEED", "FAIL", "RETRY", "CANCEL"])), 0..3), 0..40)
        ) {
            let (mut live, mut rebuilt) = (started(), started());
            for (request, now) in requests.into_iter().zip((0..).step_by(700)) {
                let ended: Vec<_> = live.operations.iter().filter(|each| each.ended.is_some()).cloned().collect();
                let mut commit = |live: &mut Execution, change: Change| {
                    rebuilt.change(now, serde_json::from_value(json!(change)).unwrap());
                    live.change(now, change);
                };
                if let Some(fired) = live.fire_timers(now) {
                    commit(&mut live, fired);
                }
                let updates = request.iter().map(|&(id, action)| update(id, ["STEP", "WAIT", "CONTEXT", "CALLBACK"][id % 4], action, "r"));
                let operations = live.prepare(updates.collect(), String::new, now).unwrap_or_default();
                commit(&mut live, Change::Checkpoint { operations });
                prop_assert!(ended.iter().all(|each| live.get(&each.id) == Some(each)));
            }
            prop_assert_eq!(live.bytes, live.operations.iter().map(Operation::bytes).sum::<usize>());
            prop_assert_eq!((live.operations, live.timers), (rebuilt.operations, rebuilt.timers));
        }
    }
}
