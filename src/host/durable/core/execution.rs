//! All the operations of one execution, with its timers and AWS's quotas. It does no I/O.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::operation::{Kind, Operation, Time, TimeUnit, Update, without_nulls};

const MAX_OPERATIONS: usize = 30_000;
const MAX_OPERATION_BYTES: usize = 1 << 20;
const MAX_BYTES: usize = 100 << 20;
const MAX_ID_BYTES: usize = 64;
const PAGE_BYTES: usize = 1 << 20;
pub const MAX_PAGE: usize = 1000;

#[derive(Default)]
pub struct History {
    /// In the order of their start. The first is the execution itself.
    operations: Vec<Operation>,
    positions: HashMap<String, usize>,
    timers: BTreeSet<(Time, usize)>,
    /// What has changed since the SDK was last told.
    untold: BTreeSet<usize>,
    bytes: usize,
}

impl History {
    pub fn execution(&self) -> Option<&Operation> {
        self.operations.first()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The operations as `updates` would leave them. Nothing changes until they are committed.
    pub fn prepare(&self, updates: Vec<Update>, now: Time) -> Result<Vec<Operation>, String> {
        let (mut changed, mut places) = (Vec::<Operation>::new(), HashMap::new());
        for mut update in updates {
            if update.r#type == Kind::Execution {
                update.id = self.execution().map(|execution| execution.id.clone()).unwrap_or_default();
            } else if update.payload.as_ref().is_some_and(|payload| payload.len() > MAX_OPERATION_BYTES) {
                return Err("an operation's result is over 1 MiB; return less, or a reference to it".into());
            }
            if !(1..=MAX_ID_BYTES).contains(&update.id.len()) {
                return Err(format!("an operation's Id must have 1 to {MAX_ID_BYTES} characters"));
            }
            let place = *places.entry(update.id.clone()).or_insert(changed.len());
            let after = Operation::updated(changed.get(place).or_else(|| self.get(&update.id)), update, now)?;
            changed.splice(place..changed.len().min(place + 1), [after]);
        }
        let replaced: Vec<_> = changed.iter().filter_map(|operation| self.get(&operation.id)).collect();
        if self.operations.len() + changed.len() - replaced.len() > MAX_OPERATIONS {
            return Err(format!("the execution has over {MAX_OPERATIONS} operations; split its work"));
        }
        let [added, freed] = [changed.iter().collect(), replaced]
            .map(|list: Vec<_>| list.into_iter().map(Operation::bytes).sum::<usize>());
        if self.bytes + added - freed > MAX_BYTES {
            return Err("the execution's state is over 100 MiB; return less from its steps".into());
        }
        Ok(changed)
    }

    pub fn commit(&mut self, operations: Vec<Operation>) {
        for operation in operations {
            let position = *self.positions.entry(operation.id.clone()).or_insert(self.operations.len());
            self.bytes += operation.bytes();
            let timer = operation.timer();
            if let Some(before) = self.operations.get_mut(position).map(std::mem::take) {
                self.bytes -= before.bytes();
                before.timer().map(|due| self.timers.remove(&(due, position)));
                self.operations[position] = operation;
            } else {
                self.operations.push(operation);
            }
            self.timers.extend(timer.map(|due| (due, position)));
            self.untold.insert(position);
        }
    }

    /// Gives whether any was due.
    pub fn fire_timers(&mut self, now: Time) -> bool {
        let due: Vec<_> = self.timers.extract_if(..=(now, usize::MAX), |_| true).collect();
        for &(_, position) in &due {
            self.operations[position].fire();
            self.untold.insert(position);
        }
        !due.is_empty()
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn take_untold(&mut self) -> impl Iterator<Item = &Operation> {
        std::mem::take(&mut self.untold).into_iter().map(|position| &self.operations[position])
    }

    /// At least one operation, if there is one at `start`. The marker is the next position.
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

    fn get(&self, id: &str) -> Option<&Operation> {
        self.operations.get(*self.positions.get(id)?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::super::operation::Status;
    use super::*;

    fn update(id: usize, kind: &str, action: &str, payload: &str) -> Update {
        let options = json!({"WaitSeconds": 2, "NextAttemptDelaySeconds": 2});
        let update = json!({"Id": id.to_string(), "Type": kind, "Action": action, "Payload": payload, "WaitOptions": options, "StepOptions": options});
        serde_json::from_value(update).unwrap()
    }

    #[test]
    fn each_quota_is_refused_by_name() {
        let steps = |count, bytes| (0..count).map(|id| update(id, "STEP", "SUCCEED", &"x".repeat(bytes))).collect();
        let refusal = |count, bytes| History::default().prepare(steps(count, bytes), 0).err().unwrap_or_default();
        assert_eq!([refusal(MAX_OPERATIONS, 1), refusal(99, 1 << 20)], ["", ""]);
        assert!(refusal(MAX_OPERATIONS + 1, 1).contains("30000 operations"));
        assert!(refusal(1, (1 << 20) + 1).contains("1 MiB") && refusal(101, 1 << 20).contains("100 MiB"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_has_ended_stays_so_and_the_log_rebuilds_it_all(
            requests in prop::collection::vec(prop::collection::vec((0..6usize, select(&["START", "SUCCEED", "FAIL", "RETRY", "CANCEL"])), 0..3), 0..40)
        ) {
            let (mut live, mut rebuilt) = (History::default(), History::default());
            for (request, now) in requests.into_iter().zip((0..).step_by(700)) {
                live.fire_timers(now);
                let has_ended = |each: &&Operation| matches!(each.status, Status::Succeeded | Status::Failed | Status::Cancelled);
                let ended: Vec<_> = live.operations.iter().filter(has_ended).cloned().collect();
                let updates = request.iter().map(|&(id, action)| update(id, ["STEP", "WAIT", "CONTEXT"][id % 3], action, "r"));
                let changed = live.prepare(updates.collect(), now).unwrap_or_default();
                rebuilt.commit(serde_json::from_value(json!(changed)).unwrap());
                live.commit(changed);
                prop_assert!(ended.iter().all(|each| live.get(&each.id) == Some(each)));
            }
            for history in [&mut live, &mut rebuilt] {
                history.fire_timers(Time::MAX);
            }
            prop_assert_eq!((live.operations, live.bytes), (rebuilt.operations, rebuilt.bytes));
        }
    }
}
