//! Tells a broken function from a few bad messages, by the calls that have failed since the latest success.
//!
//! Each failure of a new message is a *strike*. More than a few in a row are an *outage*, which may
//! also be a run of bad messages: only a success can tell. So fresh messages are still tried, and
//! after many failures at a modest pace.
//!
//! "In a row" goes by the order in which calls start, because errors come back sooner than answers.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use tokio::time::Instant;

use crate::poller::meter::Mean;
use crate::poller::protocol::CallId;
use crate::scaling::RateLimit;

const FEW_STRIKES: usize = 5;

/// After this long with no success, the messages are taken to be at fault.
const LONGEST_OUTAGE: Duration = Duration::from_hours(1);

/// This many messages may fail at full speed, so that a short run of bad ones delays nothing.
const UNPACED_MESSAGES: usize = 500;

/// Messages a second after that, and when failed ones cannot be held and so spend try after try.
pub const MODEST_PACE: usize = 20;
const SLOW_PACE: usize = 1;

/// The slow pace starts once this many more calls have failed than are open.
const CALLS_BEFORE_SLOW_PACE: usize = 10;

/// Between one and two times this many failed messages are remembered.
const REMEMBERED_MESSAGES: usize = 14_000;

/// Calls at most this far apart are a steady trickle, whose next call is worth waiting for.
const LONGEST_TRICKLE_GAP: Duration = Duration::from_secs(5);
const GAPS_TO_WAIT: f64 = 3.0;

#[derive(Clone, Copy)]
struct Memory {
    first_failed_in: CallId,
    is_a_strike: bool,
}

/// What a failure says of the function.
#[derive(PartialEq)]
enum Meaning {
    Strike,
    /// It is already counted as a strike.
    Repeat,
    /// Nothing: the function has worked since these messages first failed.
    KnownBad,
}

#[derive(Default)]
pub struct FailureRun {
    latest_success: CallId,
    /// The strikes of each call that started after that one.
    strikes: BTreeMap<CallId, usize>,
    strike_count: usize,
    outage_began: Option<Instant>,
    latest_outage: Range<CallId>,
    /// Calls that have failed since that success came back, also for messages that are known to be bad.
    fruitless_calls: usize,
    /// The calls and messages that have failed in the outage.
    failed_calls: usize,
    failed_messages: usize,
    /// The most by which those calls have outnumbered the open ones.
    lead: Option<usize>,
    pace: Option<(usize, RateLimit)>,
    /// Failed messages by the hash of their id: the newer ones, and the older ones.
    remembered: [HashMap<u64, Memory>; 2],
    /// When the latest success or strike came back, and the usual seconds between two.
    latest_news: Option<Instant>,
    gap: Mean,
}

impl FailureRun {
    /// Some message of this call succeeded.
    pub fn succeeded(&mut self, call: CallId, now: Instant) {
        self.note_news(now);
        if call < self.latest_success {
            return;
        }
        let (count_before, calls_before) = (self.strike_count, self.strikes.len());
        while let Some(entry) = self.strikes.first_entry().filter(|entry| *entry.key() < call) {
            self.strike_count -= entry.remove();
        }
        // Slow calls can fail for minutes on the same few batches, which is an outage too.
        if (count_before - self.strike_count).max(calls_before - self.strikes.len()) > FEW_STRIKES {
            self.latest_outage = self.latest_success..call;
        }
        (self.latest_success, self.fruitless_calls) = (call, 0);
        self.outage_began = (self.strike_count > FEW_STRIKES).then_some(now);
        (self.failed_calls, self.failed_messages, self.lead, self.pace) = (0, 0, None, None);
    }

    /// These messages of a call failed. If the reply did not list them, any one may be to blame, and they are one strike.
    pub fn failed(&mut self, call: CallId, ids: &[&str], are_listed: bool, open_calls: usize, now: Instant) {
        self.fruitless_calls += usize::from(call > self.latest_success);
        let is_news = call > self.latest_success && !self.has_expired(now);
        let hashes: Vec<_> = ids.iter().map(|id| FixedState::default().hash_one(id)).collect();
        let chunks = hashes.chunks(if are_listed { 1 } else { hashes.len().max(1) });
        let meanings: Vec<_> = chunks.map(|suspects| self.remember(suspects, call)).filter(|_| is_news).collect();
        let strikes = meanings.iter().filter(|meaning| **meaning == Meaning::Strike).count();
        if strikes > 0 || (meanings.contains(&Meaning::Repeat) && self.strikes.len() <= FEW_STRIKES) {
            self.strikes.insert(call, strikes);
        }
        if strikes > 0 {
            self.strike_count += strikes;
            self.note_news(now);
        }
        if self.strike_count > FEW_STRIKES && call > self.latest_success {
            self.outage_began.get_or_insert(now);
            self.failed_calls += 1;
            self.failed_messages += ids.len();
            self.lead = self.lead.max(self.failed_calls.checked_sub(open_calls));
        }
    }

    /// Notes messages of which at least one failed.
    fn remember(&mut self, suspects: &[u64], call: CallId) -> Meaning {
        if self.remembered[0].len() >= REMEMBERED_MESSAGES {
            self.remembered = [HashMap::default(), std::mem::take(&mut self.remembered[0])];
        }
        let (mut new_suspect, mut is_counted) = (None, false);
        for &hash in suspects {
            let earlier = self.remembered[1].remove(&hash);
            let first = Memory { first_failed_in: call, is_a_strike: false };
            let memory = self.remembered[0].entry(hash).or_insert(earlier.unwrap_or(first));
            if memory.first_failed_in > self.latest_success {
                is_counted |= memory.is_a_strike;
                new_suspect.get_or_insert(hash);
            }
        }
        let Some(memory) = new_suspect.and_then(|hash| self.remembered[0].get_mut(&hash)) else {
            return Meaning::KnownBad;
        };
        memory.is_a_strike |= !is_counted;
        if is_counted { Meaning::Repeat } else { Meaning::Strike }
    }

    fn note_news(&mut self, now: Instant) {
        match self.latest_news.replace(now).map(|latest| now - latest) {
            Some(gap) if gap <= LONGEST_TRICKLE_GAP => self.gap.add(gap.as_secs_f64()),
            _ => self.gap = Mean::default(),
        }
    }

    fn has_expired(&self, now: Instant) -> bool {
        self.outage_began.is_some_and(|began| now >= began + LONGEST_OUTAGE)
    }

    pub fn is_outage(&self, now: Instant) -> bool {
        self.outage_began.is_some() && !self.has_expired(now)
    }

    /// Whether more calls have failed in an outage than may yet succeed.
    pub fn is_failing(&self) -> bool {
        self.lead.is_some()
    }

    /// Whether call after call is failing, whatever the cause.
    pub fn is_fruitless(&self) -> bool {
        self.fruitless_calls > FEW_STRIKES
    }

    /// Whether the function has succeeded in this call or a later one.
    pub fn has_worked_since(&self, call: CallId) -> bool {
        call <= self.latest_success
    }

    /// Whether the call was part of an outage that is now over.
    pub fn was_in_outage(&self, call: CallId) -> bool {
        call != self.latest_outage.start && self.latest_outage.contains(&call)
    }

    /// Whether the next call of a steady trickle is still to come.
    pub fn expects_news(&self, now: Instant) -> bool {
        let wait = Duration::from_secs_f64(self.gap.get().unwrap_or_default() * GAPS_TO_WAIT).min(LONGEST_TRICKLE_GAP);
        self.latest_news.is_some_and(|latest| now < latest + wait)
    }

    /// `can_hold` says whether there is a way and room to keep more failed messages hidden.
    pub fn set_pace(&mut self, can_hold: bool, now: Instant) {
        let spends_tries = !can_hold || self.has_expired(now);
        let wanted = match self.lead {
            Some(lead) if spends_tries && lead >= CALLS_BEFORE_SLOW_PACE => Some(SLOW_PACE),
            Some(_) if self.failed_messages >= UNPACED_MESSAGES => Some(MODEST_PACE),
            _ => None,
        };
        if wanted != self.pace() {
            self.pace = wanted.map(|per_second| (per_second, RateLimit::new(per_second, now)));
        }
    }

    /// The most messages a second that may be tried.
    pub fn pace(&self) -> Option<usize> {
        self.pace.as_ref().map(|(per_second, _)| *per_second)
    }

    /// How many messages may be tried now.
    pub fn allowance(&mut self, now: Instant) -> usize {
        self.pace.as_mut().map_or(usize::MAX, |(_, limit)| limit.allowance(now))
    }

    pub fn spend(&mut self, messages: usize, now: Instant) {
        if let Some((_, limit)) = &mut self.pace {
            limit.spend(messages, now);
        }
    }

    pub fn wakeup(&self) -> Option<Instant> {
        self.pace.as_ref()?.1.grows_at()
    }
}
