//! Holds refused batches until they are sent again, oldest first, and finds any that is refused for
//! what it holds.
//!
//! A batch that is refused again although later calls succeeded earns a poison score. With a small
//! score it is a *suspect*: it waits between its tries, and no longer slows the others. Once bad luck
//! no longer explains its refusals, it is taken for poison.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::batcher::Batch;
use crate::backoff::Curve;
use crate::poller::in_flight::Key;
use crate::poller::meter::Proportion;
use crate::poller::protocol::CallId;

const SUSPECT_PAUSE: Curve = Curve { first: Duration::from_millis(100), factor: 2, most: Duration::from_secs(5) };

const RETRY_AFTER_JITTER: f64 = 0.25;

/// A batch is a suspect, or poison, once the odds against a good batch being refused so often reach these.
const ODDS_OF_SUSPECT: f64 = 50.0;
const ODDS_OF_POISON: f64 = 1e8;

/// No refusal counts as rarer than this, so it takes at least eight to show poison.
const RAREST_REFUSAL: f64 = 0.1;

/// The share of refusals is a mean over about this many calls.
const CALLS_IN_SHARE: f64 = 30.0;

/// One batch's refusals.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// The latest call of any batch, when this one was last refused.
    refused_at_call: Option<CallId>,
    /// The natural logarithm of the odds against its refusals being chance.
    poison_score: f64,
    pauses: u32,
}

impl History {
    pub fn is_suspect(self) -> bool {
        self.poison_score >= ODDS_OF_SUSPECT.ln()
    }

    pub fn is_poison(self) -> bool {
        self.poison_score >= ODDS_OF_POISON.ln()
    }
}

pub struct Retries {
    /// Batches that may go now, by their first message.
    due: BTreeMap<Key, (Batch, History)>,
    due_messages: usize,
    /// Batches that must wait, by the time of their retry.
    paused: BTreeMap<(Instant, Key), (Batch, History)>,
    latest_answered_call: CallId,
    /// The share of recent calls that were refused, suspects aside.
    refused_share: Proportion,
    rng: Rng,
}

impl Retries {
    pub fn new(rng: &mut Rng) -> Self {
        let (due, paused) = Default::default();
        Self {
            due,
            due_messages: 0,
            paused,
            latest_answered_call: 0,
            refused_share: Proportion::new(0.0, CALLS_IN_SHARE),
            rng: rng.fork(),
        }
    }

    pub fn call_taken(&mut self, id: CallId, history: History, is_answered: bool) {
        self.note_attempt(history, false);
        if is_answered {
            self.latest_answered_call = self.latest_answered_call.max(id);
        }
    }

    /// Adds a refusal to a batch's history. With no connection, no message can be at fault.
    pub fn call_refused(&mut self, history: &mut History, has_connected: bool, latest_call: CallId) {
        if self.is_overtaken(*history) && has_connected {
            history.poison_score -= self.refused_share.get().max(RAREST_REFUSAL).ln();
        }
        self.note_attempt(*history, true);
        history.refused_at_call = Some(latest_call);
    }

    fn is_overtaken(&self, history: History) -> bool {
        history.refused_at_call.is_some_and(|call| self.latest_answered_call > call)
    }

    /// Quick repeats are left out, or one poison batch would make refusals look common.
    fn note_attempt(&mut self, history: History, is_refused: bool) {
        if !history.is_suspect() && (history.refused_at_call.is_none() || self.is_overtaken(history)) {
            self.refused_share.add(is_refused);
        }
    }

    /// Keeps a batch, to be sent again after at least `pause`.
    pub fn keep(&mut self, batch: Batch, mut history: History, pause: Duration, now: Instant) {
        // Without jitter, a batch could meet a rate limit at the same bad moment every time.
        let mut earliest = now + pause.mul_f64(1.0 + self.rng.f64() * RETRY_AFTER_JITTER);
        if history.is_suspect() {
            earliest = earliest.max(now + SUSPECT_PAUSE.pause(history.pauses, &mut self.rng));
            history.pauses += 1;
        }
        self.paused.insert((earliest, batch.keys[0]), (batch, history));
    }

    /// The size of the oldest batch that is due.
    pub fn next_size(&mut self, now: Instant) -> Option<usize> {
        while let Some(entry) = self.paused.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, first), (batch, history)) = entry.remove_entry();
            self.due_messages += batch.keys.len();
            self.due.insert(first, (batch, history));
        }
        self.due.first_key_value().map(|(_, (batch, _))| batch.keys.len())
    }

    /// The oldest batch that is due. Small ones, such as the probes of an outage, are joined up to `most` messages.
    pub fn take(&mut self, most: usize, most_bytes: usize) -> Option<(Batch, History)> {
        let (_, (mut batch, history)) = self.due.pop_first()?;
        let joins = |batch: &Batch, (next, its_history): &(Batch, History)| {
            batch.fits_with(next, most, most_bytes) && !history.is_suspect() && !its_history.is_suspect()
        };
        while let Some(next) = self.due.first_entry().filter(|next| joins(&batch, next.get())) {
            batch.append(next.remove().0);
        }
        self.due_messages -= batch.keys.len();
        Some((batch, history))
    }

    pub fn take_all(&mut self) -> Vec<Batch> {
        self.due_messages = 0;
        let all = std::mem::take(&mut self.due).into_values().chain(std::mem::take(&mut self.paused).into_values());
        all.map(|(batch, _)| batch).collect()
    }

    pub fn refused_share(&self) -> f64 {
        self.refused_share.get()
    }

    pub fn due_messages(&self) -> usize {
        self.due_messages
    }

    pub fn len(&self) -> usize {
        self.due.len() + self.paused.len()
    }

    /// Messages that were given back meanwhile are among them until their batch is taken.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.due.values().chain(self.paused.values()).flat_map(|(batch, _)| batch.keys.iter().copied())
    }

    pub fn wakeup(&self) -> Option<Instant> {
        self.paused.first_key_value().map(|((time, _), _)| *time)
    }
}
