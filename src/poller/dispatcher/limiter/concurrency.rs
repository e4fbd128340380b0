//! Finds how many calls at once the function can use, even if it never refuses and only queues.
//!
//! The limit is 2.5 times the concurrency that the measured throughput would need if no call queued.
//! While the function keeps up, that multiplies the limit by 2.5 with each round. Once calls queue, it
//! stays at 2.5 times the function's workers, which keeps them all busy.
//!
//! Slow calls may be queueing, or the function may just have become slower. A *probe* tells which:
//! it halves the limit until calls are fast again. If throughput falls first, they were not queueing,
//! and their time is the new baseline.

use std::time::Duration;

use tokio::time::Instant;
use tracing::debug;

use super::Ending;
use super::baseline::{Baseline, HARMLESS_CALLS, LARGEST_STEP, QUEUEING, SAME_TIME, safe_step};
use super::round::{Length, Point, Round, Ticket};
use super::timeouts::Timeouts;

/// One worker serves this many within the timeout, if a call takes at most half of it.
const OPENING_CALLS: usize = 2;

/// While no call has ended, one more is allowed after half the timeout, or after this long.
const LONGEST_OPENING_WAIT: Duration = Duration::from_mins(5);

/// A round that calls for this many times its concurrency, or for this part of it, is more than noise.
const CLEAR_GROWTH: f64 = 1.5;
const CLEAR_CUT: f64 = 0.75;

/// A probe goes on while halving the limit keeps this much of the throughput.
const THROUGHPUT_HOLDS: f64 = 0.72;

/// While calls seem to queue, a probe checks that after this many rounds, and sooner after a new baseline.
const ROUNDS_TO_FIRST_PROBE: u32 = 3;
const ROUNDS_BETWEEN_PROBES: u32 = 40;

/// A limit that goes unused for this long is halved: the function may have shrunk since.
const FADES_AFTER: Duration = Duration::from_mins(1);

/// Calls a second. Lambda's provisioned mode adds about 17.
const STATED_RAMP: f64 = 20.0;

/// The ramp waits while less than this part of it is in use, so that a quiet queue does not raise the limit.
const RAMP_IN_USE: f64 = 0.75;

/// What the binding says of the function's capacity.
#[derive(Clone, Copy, Debug)]
pub struct Stated {
    /// The most calls that this pod will ever open.
    pub ceiling: usize,
    /// Whether reaching the ceiling asks for more pods, which takes proof that the function keeps up.
    pub may_add_pods: bool,
    /// The calls that `limits.concurrency` or a raised `minimumPollers` vouches for.
    pub ramp_to: usize,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    /// The round before this one.
    previous: Point,
    limit_before: usize,
    goal: Goal,
}

/// How far a probe goes, unless throughput falls first.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Goal {
    /// One step, which shows whether calls queue.
    Check,
    /// As far as it takes for calls to be nearly as fast as the baseline.
    EndQueue,
    /// All the way.
    FindBaseline,
}

pub struct ConcurrencyLimit {
    limit: usize,
    stated: Stated,
    /// The calls that `limits.concurrencyPerEndpoint` vouches for.
    endpoint_calls: usize,
    timeout: Duration,
    round: Round,
    baseline: Option<Baseline>,
    latest: Option<Point>,
    probe: Option<Probe>,
    /// Rounds in a row in which calls seemed to queue.
    slow_rounds: u32,
    /// Whether the last round called for a much lower limit.
    was_too_high: bool,
    /// How many slow rounds bring a probe.
    rounds_to_check: u32,
    timeouts: Timeouts,
    /// How far the ramp to the stated capacity has come. It ends at the first sign of strain.
    ramp: Option<f64>,
    ticked: Instant,
    /// When half of the limit was last in use, and when any call last started.
    used: Instant,
    last_start: Instant,
}

impl ConcurrencyLimit {
    pub fn new(stated: Stated, timeout: Duration, now: Instant) -> Self {
        Self {
            limit: OPENING_CALLS.min(stated.ceiling),
            stated,
            endpoint_calls: 0,
            timeout,
            round: Round::default(),
            baseline: None,
            latest: None,
            probe: None,
            slow_rounds: 0,
            was_too_high: false,
            rounds_to_check: 1,
            timeouts: Timeouts::new(timeout),
            ramp: Some(OPENING_CALLS as f64),
            ticked: now,
            used: now,
            last_start: now,
        }
    }

    pub fn reconfigure(&mut self, stated: Stated, timeout: Duration) {
        if stated.ramp_to > self.stated.ramp_to {
            self.ramp = Some(self.limit as f64);
        }
        if timeout != self.timeout {
            self.timeouts = Timeouts::new(timeout);
        }
        (self.stated, self.timeout) = (stated, timeout);
        self.set_limit(self.limit);
    }

    /// Forgets all measurements. The calls that are open went to another function.
    pub fn start_afresh(&mut self, open_calls: usize, now: Instant) {
        let round = std::mem::take(&mut self.round);
        *self = Self { round, ..Self::new(self.stated, self.timeout, now) };
        self.round.restart(Length::Quick);
        self.set_limit(open_calls + OPENING_CALLS);
        self.ramp = Some(self.limit as f64);
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The limit, unless it is the ceiling and the function is known to keep up with that.
    pub fn bound(&self) -> Option<usize> {
        let keeps_up =
            self.latest.is_some_and(|point| self.is_at_ceiling(point) && !self.is_slower(point.seconds, SAME_TIME));
        if self.limit == self.stated.ceiling && (keeps_up || !self.stated.may_add_pods) {
            return None;
        }
        Some(self.limit)
    }

    /// New endpoints of a stated size are used at once.
    pub fn set_endpoint_calls(&mut self, calls: usize) {
        if calls > self.endpoint_calls {
            self.set_limit(self.limit.max(calls));
        }
        self.endpoint_calls = calls;
    }

    /// Errors teach nothing of capacity, so without this a run of bad messages would pass two at a time.
    pub fn make_room_for(&mut self, per_second: usize, took: Duration, open_calls: usize) {
        let is_safe = safe_step(took.as_secs_f64(), self.timeout) >= LARGEST_STEP && !self.timeouts.are_recent();
        if is_safe && open_calls >= self.limit && (self.limit as f64) < per_second as f64 * took.as_secs_f64() {
            self.set_limit(self.limit + 1);
        }
    }

    /// Lets time pass. The limit fades only while the function is healthy, as an outage leaves slots unused too.
    pub fn tick(&mut self, open_calls: usize, is_healthy: bool, now: Instant) {
        let elapsed = now - std::mem::replace(&mut self.ticked, now);
        if let Some(reached) = self.ramp.as_mut().filter(|reached| open_calls as f64 >= **reached * RAMP_IN_USE) {
            *reached = (*reached + STATED_RAMP * elapsed.as_secs_f64()).min(self.stated.ramp_to as f64);
            self.limit = self.limit.max(*reached as usize).min(self.stated.ceiling);
        }
        let is_stuck = open_calls >= self.limit && now >= self.last_start + LONGEST_OPENING_WAIT.min(self.timeout / 2);
        if is_stuck && self.baseline.is_none() && !self.timeouts.are_recent() {
            self.last_start = now;
            self.set_limit(self.limit + 1);
        }
        if !is_healthy || open_calls * 2 > self.limit {
            self.used = now;
        } else if now >= self.used + FADES_AFTER {
            self.used = now;
            self.fade(open_calls);
        }
        self.learn(now);
    }

    fn fade(&mut self, open_calls: usize) {
        let harmless = self
            .baseline
            .map_or(0.0, |Baseline(point)| safe_step(point.longest_seconds, self.timeout))
            .min(HARMLESS_CALLS) as usize;
        let least = harmless.max(OPENING_CALLS).max(self.endpoint_calls).max(open_calls * 2);
        let limit = self.probe.take().map_or(self.limit, |probe| probe.limit_before);
        self.set_limit((limit / 2).max(limit.min(least)));
        if !self.timeouts.are_recent() {
            self.ramp = Some(self.limit as f64);
        }
        self.round.restart(Length::Quick);
    }

    /// `open_calls` includes this one.
    pub fn call_started(&mut self, messages: usize, open_calls: usize, now: Instant) -> Ticket {
        self.last_start = now;
        if open_calls * 2 > self.limit {
            self.used = now;
        }
        self.round.admit(messages, open_calls, self.limit, now)
    }

    pub fn call_ended(&mut self, ticket: Ticket, ending: Ending, other_calls: usize, started: Instant, now: Instant) {
        match ending {
            Ending::Answered => {
                self.timeouts.answered(now - started);
                self.win_back(ticket, now - started);
            }
            Ending::TimedOut => {
                if self.back_off(other_calls) {
                    return self.round.restart(Length::Quick);
                }
            }
            Ending::Failed | Ending::Refused { .. } | Ending::RefusedForContent => {}
        }
        self.round.end(ticket, (ending == Ending::Answered).then(|| now - started), self.limit, now);
        self.learn(now);
    }

    /// Takes in a timeout. Gives whether load may have caused it.
    fn back_off(&mut self, other_calls: usize) -> bool {
        let mut limit_before = self.probe.map_or(self.limit, |probe| probe.limit_before);
        // Where calls queued, half of the limit is enough to keep the workers busy.
        if self.latest.is_some_and(|point| self.is_slower(point.seconds, QUEUEING)) {
            limit_before = limit_before.div_ceil(2);
        }
        let is_first = self.timeouts.setback().is_none();
        let usual = self.baseline.map(|Baseline(point)| point).unwrap_or_default();
        if !self.timeouts.timed_out(limit_before, usual) {
            return false;
        }
        // The call is not replaced, so the load falls for as long as calls time out.
        self.set_limit(self.limit.min(other_calls));
        if is_first {
            self.set_limit(self.limit.min(limit_before));
        }
        (self.probe, self.ramp) = (None, None);
        true
    }

    /// After timeouts, each call that is answered in its usual time brings back some of the limit, or all of it.
    fn win_back(&mut self, ticket: Ticket, took: Duration) {
        let Some(setback) = self.timeouts.setback() else { return };
        if took.as_secs_f64() > setback.usual.seconds_at_most * SAME_TIME {
            return;
        }
        let mut limit = setback.limit_before;
        if setback.may_be_overload {
            let safe = safe_step(setback.usual.longest_seconds.max(took.as_secs_f64()), self.timeout).min(LARGEST_STEP);
            limit = limit.min((ticket.open_calls as f64 * safe) as usize);
        }
        if limit > self.limit {
            self.set_limit(limit);
            self.probe = None;
            self.round.restart(Length::Quick);
        }
        if self.limit >= setback.limit_before {
            self.timeouts.end_setback();
        }
    }

    fn learn(&mut self, now: Instant) {
        let Some(point) = self.round.result(now) else { return };
        self.timeouts.round_passed();
        self.latest = Some(point);
        match self.probe.take() {
            Some(probe) => self.continue_probe(probe, point),
            None => self.adjust(point),
        }
        let (calls, concurrency, seconds, is_probing) =
            (point.calls, point.concurrency, point.seconds, self.probe.is_some());
        debug!(calls, concurrency, seconds, limit = self.limit, is_probing, "measured a round of calls");
    }

    fn adjust(&mut self, point: Point) {
        self.improve_baseline(point);
        // A call that has the function to itself cannot be queueing behind ours.
        if point.most_open == 1 && self.limit == 1 {
            self.baseline = Some(Baseline(point));
        }
        let target = self.target(point);
        let is_near_timeout = point.longest_seconds > self.timeout.as_secs_f64() / 2.0;
        let is_blocking_pods = self.stated.may_add_pods && self.is_at_ceiling(point);
        let is_slow = self.is_slower(point.seconds, if is_blocking_pods { SAME_TIME } else { QUEUEING });
        if !is_slow || !(point.is_reliable() || is_near_timeout) {
            self.slow_rounds = 0;
            self.was_too_high = false;
            self.set_limit(self.limit.max(target as usize));
            let can_grow = target >= point.concurrency * CLEAR_GROWTH && self.limit < self.stated.ceiling;
            return self.round.restart(if can_grow { Length::Quick } else { Length::Full });
        }

        self.slow_rounds += 1;
        self.ramp = None;
        let is_too_high = target < point.concurrency * CLEAR_CUT;
        let is_blocking_growth = point.most_open >= self.limit && self.limit < self.stated.ceiling;
        let is_check_due = self.slow_rounds >= self.rounds_to_check && (is_blocking_growth || is_blocking_pods);
        // One slow round may be a passing spell, which is cheaper to wait out.
        let has_lasted = std::mem::replace(&mut self.was_too_high, is_too_high) || is_near_timeout;
        if (is_too_high && has_lasted) || (is_check_due && !is_too_high) {
            // A baseline with all of today's throughput may itself have been measured behind a queue.
            let is_doubtful = self
                .baseline
                .is_some_and(|Baseline(baseline)| baseline.throughput() > point.throughput() * THROUGHPUT_HOLDS);
            let goal = if is_too_high {
                Goal::EndQueue
            } else if is_doubtful && self.slow_rounds >= ROUNDS_BETWEEN_PROBES {
                Goal::FindBaseline
            } else {
                Goal::Check
            };
            return self.probe_below(Probe { previous: point, limit_before: self.limit, goal });
        }
        if !is_too_high {
            self.set_limit(target as usize);
        }
        self.round.restart(Length::Full);
    }

    fn improve_baseline(&mut self, point: Point) {
        if self.baseline.get_or_insert(Baseline(point)).improve(point) {
            self.rounds_to_check = self.rounds_to_check.min(ROUNDS_TO_FIRST_PROBE);
        }
    }

    fn probe_below(&mut self, probe: Probe) {
        self.probe = Some(probe);
        self.set_limit((probe.previous.concurrency / 2.0).round() as usize);
        self.round.restart(Length::Probe);
    }

    fn continue_probe(&mut self, probe: Probe, point: Point) {
        let kept = point.throughput() / probe.previous.throughput();
        self.improve_baseline(point);
        let still_queues = self.is_slower(point.last_seconds.min(point.seconds), QUEUEING);
        // Less load cannot make calls slower, so then the function has changed, and nothing can be concluded.
        if point.seconds > probe.previous.seconds * QUEUEING && self.limit > 1 {
            self.was_too_high = true;
            return self.round.restart(Length::Full);
        }
        if kept < THROUGHPUT_HOLDS || self.limit == 1 {
            self.baseline = Some(Baseline(point));
        } else if probe.goal == Goal::FindBaseline || (probe.goal == Goal::EndQueue && still_queues) {
            return self.probe_below(Probe { previous: point, ..probe });
        } else if let Some(Baseline(baseline)) = self.baseline.as_mut().filter(|_| probe.goal == Goal::Check) {
            // Calls did queue, so the limit was about right, even if the baseline was too low.
            baseline.seconds_at_most = baseline.seconds_at_most.max(point.seconds / QUEUEING);
        }
        (self.slow_rounds, self.was_too_high, self.rounds_to_check) = (0, false, ROUNDS_BETWEEN_PROBES);
        let target = self.target(point).max(self.target(probe.previous)) as usize;
        // Less load cannot give much more throughput, so then the function itself has become faster.
        let has_sped_up = kept > SAME_TIME;
        self.set_limit(if has_sped_up { target.max(probe.limit_before) } else { target });
        self.round.restart(Length::Quick);
    }

    fn target(&self, point: Point) -> f64 {
        self.baseline.unwrap_or(Baseline(point)).limit_for(point, self.timeout, self.timeouts.are_recent())
    }

    fn is_slower(&self, seconds: f64, factor: f64) -> bool {
        self.baseline.is_some_and(|baseline| baseline.is_exceeded(seconds, factor))
    }

    fn is_at_ceiling(&self, point: Point) -> bool {
        point.most_open * 10 >= self.stated.ceiling * 9
    }

    fn set_limit(&mut self, limit: usize) {
        self.limit = limit.clamp(1, self.stated.ceiling);
    }
}
