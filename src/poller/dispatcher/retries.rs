//! Holds refused batches, retries them in place, and tells an outage from a message that is refused
//! for what it holds.
//!
//! A refusal starts an *outage*, which lasts until any call is taken. Meanwhile one refused batch is
//! retried at each step, and now and then a new message is tried, in case only the old ones offend.
//!
//! A batch that is refused again although later calls succeeded is a *suspect*. It no longer slows
//! the others, and is blamed once bad luck no longer explains its refusals.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use crate::api::Reason;
use crate::poller::backoff::{self, Backoff, Curve};
use crate::poller::dispatcher::batcher::Batch;
use crate::target::Refusal;

const RETRY: Curve = Curve { first: Duration::from_millis(100), factor: 2, most: Duration::from_secs(5) };

/// A larger `Retry-After` is more likely a mistake than a plan.
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(1);

/// A batch is blamed when refusals like its own would meet an innocent one once in this many times.
const ODDS_TO_BLAME: f64 = 1e6;

/// No refusal counts as rarer than this, so blame takes at least six.
const RAREST_REFUSAL: f64 = 0.1;

/// What a refusal shows of the function's capacity is forgotten after this time or these successes.
const CROWDING_LASTS: (Duration, u32) = (Duration::from_secs(10), 100);

/// One batch's past.
#[derive(Default)]
pub struct History {
    /// The number of its latest call.
    call: u64,
    refusals: u32,
    /// The number of the latest call of any batch, when this one was last refused.
    refused_at_call: Option<u64>,
    /// The natural logarithm of the odds against its refusals being chance.
    suspicion: f64,
}

impl History {
    fn is_suspect(&self) -> bool {
        self.suspicion > 0.0
    }
}

/// The function refused a call while it had this many others open.
struct Crowding {
    open_calls: usize,
    until: Instant,
    successes_left: u32,
}

pub struct Retries {
    /// By the time of their retry.
    refused: BTreeMap<(Instant, u64), Batch>,
    /// Both are active during an outage.
    retries: Backoff,
    probes: Backoff,
    /// With no connection, no message can be at fault and new ones would prove nothing.
    is_unreachable: bool,
    crowding: Option<Crowding>,
    calls: u64,
    latest_successful_call: u64,
    /// The share of recent calls that were refused, suspects aside.
    refused_share: f64,
    rng: Rng,
}

impl Retries {
    pub fn new(rng: &mut Rng) -> Self {
        Self {
            refused: BTreeMap::new(),
            retries: Backoff::new(RETRY, rng),
            probes: Backoff::new(backoff::TRICKLE, rng),
            is_unreachable: false,
            crowding: None,
            calls: 0,
            latest_successful_call: 0,
            refused_share: 0.0,
            rng: rng.fork(),
        }
    }

    pub fn is_outage(&self) -> bool {
        self.retries.is_active()
    }

    /// The most calls that the function has lately taken at once, if it refused one more.
    pub fn crowded_at(&self, now: Instant) -> Option<usize> {
        self.crowding.as_ref().filter(|crowding| now < crowding.until).map(|crowding| crowding.open_calls)
    }

    pub fn len(&self) -> usize {
        self.refused.len()
    }

    /// The size of the batch that [`Self::next_retry`] would give.
    pub fn due_size(&self, now: Instant) -> Option<usize> {
        self.refused.first_key_value().filter(|((time, _), _)| *time <= now).map(|(_, batch)| batch.keys.len())
    }

    /// A refused batch whose turn has come.
    pub fn next_retry(&mut self, now: Instant) -> Option<Batch> {
        let entry = self.refused.first_entry().filter(|entry| entry.key().0 <= now && self.retries.allows(now))?;
        if self.retries.is_active() {
            self.retries.step(now);
        }
        Some(entry.remove())
    }

    /// Whether a batch that has never been refused may go.
    pub fn admits_new(&self, now: Instant) -> bool {
        !self.is_outage() || (self.probes.allows(now) && (!self.is_unreachable || self.refused.is_empty()))
    }

    /// How many refused messages will soon want a slot, and so need no others received for it.
    pub fn supply(&self, now: Instant) -> usize {
        let soon = self.refused.range(..(now + Duration::from_secs(1), 0)).map(|(_, batch)| batch);
        soon.filter(|batch| !batch.history.is_suspect()).map(|batch| batch.keys.len()).sum()
    }

    pub fn call_started(&mut self, history: &mut History, now: Instant) {
        self.calls += 1;
        history.call = self.calls;
        if self.is_outage() && history.refusals == 0 {
            self.probes.step(now);
        }
    }

    /// The function took a call. It `answered` if it also ran to a proper reply.
    pub fn call_taken(&mut self, history: &History, answered: bool) {
        self.retries.reset();
        self.probes.reset();
        self.note_share(history, 0.0);
        if answered {
            self.latest_successful_call = self.latest_successful_call.max(history.call);
            self.crowding.take_if(|crowding| {
                crowding.successes_left -= 1;
                crowding.successes_left == 0
            });
        }
    }

    /// Keeps the batch for a retry, or hands it back if it is to blame.
    pub fn call_refused(
        &mut self,
        mut batch: Batch,
        refusal: &Refusal,
        other_calls: usize,
        now: Instant,
    ) -> Option<Batch> {
        let history = &mut batch.history;
        self.is_unreachable = refusal.problem.reason == Reason::TargetUnreachable;
        let overtaken = history.refused_at_call.is_some_and(|call| self.latest_successful_call > call);
        if overtaken && !self.is_unreachable {
            history.suspicion -= self.refused_share.max(RAREST_REFUSAL).ln();
            if history.suspicion >= ODDS_TO_BLAME.ln() {
                return Some(batch);
            }
        }
        let asked_until = now + refusal.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        let retry_at = asked_until.max(now + RETRY.pause(history.refusals, &mut self.rng));
        history.refusals += 1;
        history.refused_at_call = Some(self.calls);
        self.note_share(history, 1.0);
        if !history.is_suspect() {
            self.slow_down(asked_until, other_calls, now);
        }
        self.refused.insert((retry_at, history.call), batch);
        None
    }

    fn slow_down(&mut self, asked_until: Instant, other_calls: usize, now: Instant) {
        if !self.is_outage() {
            self.retries.step(now);
            self.probes.step(now);
        }
        // One batch's Retry-After is about that batch; a second shows that it is about all of them.
        if !self.refused.is_empty() {
            self.retries.hold_until(asked_until);
            self.probes.hold_until(asked_until);
        }
        let (time, successes_left) = CROWDING_LASTS;
        self.crowding =
            (other_calls > 0).then_some(Crowding { open_calls: other_calls, until: now + time, successes_left });
    }

    fn note_share(&mut self, history: &History, refused: f64) {
        if !history.is_suspect() {
            self.refused_share += (refused - self.refused_share) / 50.0;
        }
    }

    pub fn wakeups(&self) -> [Option<Instant>; 4] {
        let next_retry = self.refused.first_key_value().map(|((time, _), _)| *time);
        [next_retry, self.retries.ends(), self.probes.ends(), self.crowding.as_ref().map(|crowding| crowding.until)]
    }
}
