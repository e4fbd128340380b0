//! Failed messages that are kept hidden instead of being given back.
//!
//! When a call has no success, either its messages or the function may be at fault. They are *in
//! doubt* until that is clear, so that a broken function does not spend their later tries.
//!
//! | What is seen | Verdict |
//! |---|---|
//! | A later call succeeds | The failure stands. If it was part of an outage, it is excused |
//! | Only a few calls fail | The failure stands: after a second, or if it is final, once no other call is in sight |
//! | An outage | None yet. With no fresh message to try, a held one is sent again as a probe |
//!
//! The head of a FIFO group also waits here for its retry, so that its followers are not received again.
//!
//! Half of the hold's memory is for whole messages. Past that, a message is *parked*: only its handle is kept.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use uuid::Uuid;

use super::dispatcher::Dispatcher;
use super::failure::Cause;
use super::in_flight::Key;
use super::protocol::CallId;
use super::source::Return;

/// Long enough for a backlog to show an outage. Retry delays are whole seconds, so none is made longer.
pub const DOUBT_TIME: Duration = Duration::from_secs(1);

/// A final failure waits until no call has failed for this long and a few round trips, as more messages may be on their way.
const FINAL_DOUBT_TIME: Duration = Duration::from_millis(500);

/// It waits for calls that are open or coming for at most this long, and looks again this often.
const LONGEST_DOUBT: Duration = Duration::from_hours(1);
const REVIEW_EVERY: Duration = Duration::from_millis(250);

const PROBE_EVERY: Duration = Duration::from_secs(2);

/// A message with no retry to wait for may be a probe after this long.
const FINAL_PROBE_DELAY: Duration = Duration::from_secs(5);

/// A handle, with its entries here and among the heartbeats.
const PARKED_BYTES: usize = 1024;

/// What a binding may hold even when others have used the process's allowance up.
const LEAST_BYTES: usize = 32 << 10;

/// One message's failure.
pub struct Failed {
    pub key: Key,
    pub cause: Cause,
    pub call: CallId,
    pub request_id: Uuid,
    pub at: Instant,
    pub times_sent: u32,
    /// Counted from `at`.
    pub retry: Return,
    /// Whether the message is dead-lettered if the failure stands.
    pub is_final: bool,
}

impl Failed {
    pub fn remaining(&self, now: Instant) -> Return {
        self.retry.after(now - self.at)
    }

    fn probe_from(&self) -> Instant {
        self.at + if self.is_final { FINAL_PROBE_DELAY } else { self.retry.delay() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Stands,
    /// The function was broken then, and works now.
    Excused,
    /// The function may be broken, but the message cannot be held any longer.
    Unknown,
}

/// A message that has left the table, and when it was sent.
pub type Parked = (Key, Option<SystemTime>);

/// What must be done with a message that leaves the hold.
pub enum Release {
    Decide(Failed, Verdict),
    Probe(Key),
    Retry(Key),
    GiveBack(Key, Return),
    Unpark(Vec<Parked>, Return),
}

/// How much more the hold can take.
#[derive(Clone, Copy, PartialEq)]
pub struct Room {
    pub for_whole: bool,
    pub for_parked: bool,
    /// Whether there is room for a message that would be dead-lettered if it were not kept whole.
    pub for_last_try: bool,
}

enum Stage {
    InDoubt,
    /// The message is in doubt and is parked. On FIFO, the later messages of its group are parked with it.
    Parked(Vec<Parked>),
    AwaitingRetry,
}

struct Held {
    failed: Failed,
    stage: Stage,
    bytes: usize,
    /// When it is next looked at.
    review_at: Instant,
}

#[derive(Default)]
pub struct Hold {
    by_key: BTreeMap<Key, Held>,
    doubts_by_call: BTreeSet<(CallId, Key)>,
    doubts_by_time: BTreeSet<(Instant, Key)>,
    retries: BTreeSet<(Instant, Key)>,
    whole_bytes: usize,
    parked_bytes: usize,
    most_bytes: usize,
    /// Until then, the slot of the latest call that failed may be waiting for a receive.
    quiet_from: Option<Instant>,
    next_probe: Option<Instant>,
    probes: usize,
}

impl Hold {
    /// Takes in what the process has left for failed messages.
    pub fn set_free_bytes(&mut self, free: usize) {
        self.most_bytes = (self.bytes() + free).max(LEAST_BYTES);
    }

    pub fn room(&self) -> Room {
        Room {
            for_whole: self.whole_bytes * 2 < self.most_bytes,
            for_parked: self.parked_bytes * 2 < self.most_bytes,
            for_last_try: self.bytes() < self.most_bytes,
        }
    }

    /// False once messages on their last try have taken well over the half that is for whole ones.
    pub fn is_within_its_share(&self) -> bool {
        self.whole_bytes * 4 < self.most_bytes * 3
    }

    /// `bytes` includes the followers that wait for it.
    pub fn keep_in_doubt(&mut self, failed: Failed, bytes: usize, round_trip: Duration) {
        let quiet_from = failed.at + FINAL_DOUBT_TIME + round_trip * 3;
        let review_at = if failed.is_final { quiet_from } else { failed.at + DOUBT_TIME };
        (self.quiet_from, self.next_probe) = (Some(quiet_from), Some(failed.at + PROBE_EVERY));
        self.put(Held { failed, stage: Stage::InDoubt, bytes, review_at });
    }

    pub fn park(&mut self, mut failed: Failed, messages: Vec<Parked>) {
        failed.cause.message = String::new();
        let (bytes, review_at) = (messages.len() * PARKED_BYTES, failed.at + DOUBT_TIME);
        self.put(Held { failed, stage: Stage::Parked(messages), bytes, review_at });
    }

    pub fn keep_until_retry(&mut self, failed: Failed, bytes: usize) {
        let review_at = failed.at + failed.retry.delay();
        self.put(Held { failed, stage: Stage::AwaitingRetry, bytes, review_at });
    }

    /// Takes out a message that is no longer hidden.
    pub fn remove(&mut self, key: Key) {
        self.take(key);
    }

    /// The next message whose time here is over. Without `can_hold`, that is every message.
    pub fn next_release(&mut self, dispatcher: &Dispatcher, can_hold: bool, now: Instant) -> Option<Release> {
        let (&first, _) = self.by_key.first_key_value()?;
        let run = dispatcher.failures();
        if let Some(&(call, key)) = self.doubts_by_call.first().filter(|(call, _)| run.has_worked_since(*call)) {
            return self.release(key, if run.was_in_outage(call) { Verdict::Excused } else { Verdict::Stands }, now);
        }
        if let Some(&(_, key)) = self.retries.first().filter(|(due, _)| *due <= now) {
            return self.take(key).map(|_| Release::Retry(key));
        }
        if !can_hold {
            return self.release(first, if run.is_outage(now) { Verdict::Unknown } else { Verdict::Stands }, now);
        }
        if run.is_outage(now) {
            return self.next_probe(dispatcher, now).map(Release::Probe);
        }
        while let Some(&(_, key)) = self.doubts_by_time.first().filter(|(due, _)| *due <= now) {
            let failed = &self.by_key[&key].failed;
            let may_learn_more =
                || Some(now) < self.quiet_from || dispatcher.has_work_after(failed.call) || run.expects_news(now);
            if !failed.is_final || now >= failed.at + LONGEST_DOUBT || !may_learn_more() {
                return self.release(key, Verdict::Stands, now);
            }
            let held = self.take(key)?;
            self.put(Held { review_at: now + REVIEW_EVERY, ..held });
        }
        None
    }

    fn release(&mut self, key: Key, verdict: Verdict, now: Instant) -> Option<Release> {
        let Held { failed, stage, .. } = self.take(key)?;
        Some(match stage {
            Stage::InDoubt => Release::Decide(failed, verdict),
            Stage::Parked(messages) => Release::Unpark(messages, failed.remaining(now)),
            Stage::AwaitingRetry => Release::GiveBack(key, failed.remaining(now)),
        })
    }

    /// Probes go by turns to the oldest message, which may need several tries, and to the newest of those
    /// that were sent least often, since good messages are found at the end of a run of bad ones.
    fn next_probe(&mut self, dispatcher: &Dispatcher, now: Instant) -> Option<Key> {
        if self.next_probe.is_some_and(|next| now < next) || dispatcher.has_work_after(0) {
            return None;
        }
        self.next_probe = Some(now + PROBE_EVERY);
        let in_doubt = self.by_key.values().filter(|held| matches!(held.stage, Stage::InDoubt));
        let mut due = in_doubt.map(|held| &held.failed).filter(|failed| failed.probe_from() <= now);
        let key = if self.probes.is_multiple_of(2) {
            due.next()
        } else {
            due.min_by_key(|failed| (failed.times_sent, Reverse(failed.key)))
        }?
        .key;
        self.probes += 1;
        self.take(key).map(|_| key)
    }

    fn put(&mut self, held: Held) {
        let Failed { key, call, .. } = held.failed;
        if matches!(held.stage, Stage::AwaitingRetry) {
            self.retries.insert((held.review_at, key));
        } else {
            self.doubts_by_call.insert((call, key));
            self.doubts_by_time.insert((held.review_at, key));
        }
        *self.bytes_of(&held.stage) += held.bytes;
        self.by_key.insert(key, held);
    }

    fn take(&mut self, key: Key) -> Option<Held> {
        let held = self.by_key.remove(&key)?;
        self.retries.remove(&(held.review_at, key));
        self.doubts_by_call.remove(&(held.failed.call, key));
        self.doubts_by_time.remove(&(held.review_at, key));
        *self.bytes_of(&held.stage) -= held.bytes;
        Some(held)
    }

    fn bytes_of(&mut self, stage: &Stage) -> &mut usize {
        if matches!(stage, Stage::Parked(_)) { &mut self.parked_bytes } else { &mut self.whole_bytes }
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn bytes(&self) -> usize {
        self.whole_bytes + self.parked_bytes
    }

    pub fn whole_bytes(&self) -> usize {
        self.whole_bytes
    }

    /// The memory that the in-flight table does not count.
    pub fn parked_bytes(&self) -> usize {
        self.parked_bytes
    }

    /// The messages that are still in the in-flight table.
    pub fn whole_keys(&self) -> impl Iterator<Item = Key> {
        self.by_key.iter().filter(|(_, held)| !matches!(held.stage, Stage::Parked(_))).map(|(key, _)| *key)
    }

    pub fn wakeups(&self) -> [Option<Instant>; 2] {
        [&self.doubts_by_time, &self.retries].map(|times| times.first().map(|(time, _)| *time))
    }
}
