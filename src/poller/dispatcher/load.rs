//! Measures the work that there is for a function, for the controller to scale it by.

use std::time::Duration;

use tokio::time::Instant;

use super::call_cost::CallCost;
use super::{Dispatcher, OpenCall};
use crate::report::{Ceiling, LimitedBy, Load, SizedBy};
use crate::scaling::CALLS_PER_POLLER;
use crate::settings::Scale;

/// The open calls are averaged over about this time. Calls that take this long count in full.
const MEMORY: Duration = Duration::from_secs(10);

/// A function that has answered nothing for this long is taken to be slow, and gets pods one by one.
const SLOW_AFTER: Duration = Duration::from_secs(3);

/// A shorter wait is part of any busy function's life, and SQS's count may then be that of a backlog that is gone.
const TELLING_WAIT: Duration = Duration::from_secs(2);

const SHORTEST_CALL: Duration = Duration::from_micros(1);

/// What is known of the messages that are not in the dispatcher.
pub struct Outside {
    /// The messages in the queue, by SQS's last estimate.
    pub backlog: u64,
    /// How long the latest messages had been in the queue.
    pub time_in_queue: Duration,
    pub has_failed_messages: bool,
    pub is_sqs_the_limit: bool,
    pub is_s3_failing: bool,
    pub most_pollers: u32,
}

pub struct LoadMeter {
    mean_open: f64,
    measured: Instant,
    cost: CallCost,
    /// The time since which every slot has been in use.
    behind_since: Option<Instant>,
    /// Whether any call has succeeded since the function last had no pod. It is absent until one has ended.
    has_worked: Option<bool>,
    is_waking: bool,
    wakes: u64,
}

impl LoadMeter {
    pub fn new(now: Instant) -> Self {
        let cost = CallCost::default();
        Self { mean_open: 0.0, measured: now, cost, behind_since: None, has_worked: None, is_waking: false, wakes: 0 }
    }

    pub fn call_ended(&mut self, messages: usize, took: Duration, has_success: bool) {
        self.has_worked = self.has_worked.max(Some(has_success));
        if has_success {
            self.cost.add(messages, took);
        }
    }

    fn tick(&mut self, open_calls: usize, is_behind: bool, now: Instant) {
        let weight = 1.0 - (-(now - self.measured).div_duration_f64(MEMORY)).exp();
        self.mean_open += weight * (open_calls as f64 - self.mean_open);
        self.measured = now;
        self.behind_since = is_behind.then(|| self.behind_since.unwrap_or(now));
    }
}

impl Dispatcher {
    /// Whether every slot is in use, so that more pods could mean more calls.
    pub fn is_behind(&self, now: Instant) -> bool {
        matches!(self.limited_by(now), Some(LimitedBy::Target | LimitedBy::Limits))
    }

    /// It is called a few times a second.
    pub fn measure_load(&mut self, scale: &Scale, outside: &Outside, now: Instant) -> Load {
        let in_hand = if self.settings.suspend { 0 } else { self.ready() + self.retries.keys().count() };
        let has_no_pod = self.is_asleep || self.health.is_unreachable();
        self.load.tick(self.open_calls(), !self.settings.suspend && self.is_behind(now), now);
        let was_waking = std::mem::replace(&mut self.load.is_waking, has_no_pod && in_hand > 0);
        self.load.wakes += u64::from(self.load.is_waking && !was_waking);
        if self.is_asleep {
            (self.load.has_worked, self.load.mean_open) = (None, 0.0);
        }

        let call_time = match self.load.has_worked {
            Some(_) => self.call_time(),
            None => self.calls.values().map(|call| now - call.started).max().filter(|age| *age >= SLOW_AFTER),
        };
        let is_slow = |call: &&OpenCall| call_time.unwrap_or_default().max(now - call.started) >= MEMORY;
        let share = self.load.cost.share_in_full_batches(self.settings.batch_size);
        let busy = self.load.mean_open.max(self.calls.values().filter(is_slow).count() as f64) * share;

        let waiting = in_hand.div_ceil(self.settings.batch_size) as f64;
        // Rounding lets a poller at rest report the same each time, which the controller need not act on.
        let in_pods = |calls: f64| (calls / scale.calls_per_pod as f64 * 1000.0).round() / 1000.0;
        let ceiling = self.ceiling(busy, outside);
        Load {
            deployment: scale.deployment.clone(),
            open: in_pods(self.open_calls() as f64),
            busy: in_pods(busy),
            waiting: in_pods(waiting),
            backlog: in_pods(self.backlog_calls(outside, now).unwrap_or_default() * share),
            call_seconds: call_time.unwrap_or_default().as_secs_f64(),
            ceiling: Some(Ceiling { calls: in_pods(ceiling.calls), ..ceiling }),
            is_saturated: !self.settings.suspend && self.limited_by(now) == Some(LimitedBy::Target),
            has_work: in_hand + self.open_calls() > 0 || (outside.has_failed_messages && !self.settings.suspend),
            calls: self.latest_call,
            wakes: self.load.wakes,
            ..Load::default()
        }
    }

    /// Only busy slots prove a backlog. SQS's count can lag by a minute, so how long messages wait gives a second
    /// estimate, which can at most double the pods.
    fn backlog_calls(&self, outside: &Outside, now: Instant) -> Option<f64> {
        let behind_for = now - self.load.behind_since.filter(|_| self.load.has_worked.is_some())?;
        let in_hand_for = self.batcher.arrivals().map(|(oldest, _)| now - oldest).unwrap_or_default();
        let wait = behind_for.min(outside.time_in_queue + in_hand_for);
        if wait < TELLING_WAIT {
            return None;
        }
        let by_wait = self.load.mean_open * wait.min(MEMORY).div_duration_f64(self.call_time()?.max(SHORTEST_CALL));
        // Large messages may keep a batch below its size, so this goes by the calls that are seen.
        Some(by_wait.max(outside.backlog as f64 / self.traffic.fill()?))
    }

    /// The lowest of the bounds that more pods would not lift, in calls.
    fn ceiling(&self, busy: f64, outside: &Outside) -> Ceiling {
        let limits = self.settings.capacity.limits;
        let is_failing = self.failures.is_fruitless() || self.load.has_worked == Some(false);
        let by_rate =
            |per_second: usize| Some(per_second as f64 * self.call_time()?.as_secs_f64() / self.traffic.fill()?);
        let bounds = [
            (is_failing.then_some(busy), SizedBy::Failures),
            (outside.is_s3_failing.then_some(busy), SizedBy::S3),
            (outside.is_sqs_the_limit.then_some(busy), SizedBy::Sqs),
            (self.settings.queue.is_fifo().then(|| busy.max(self.batcher.groups() as f64)), SizedBy::FifoGroups),
            (limits.concurrency.map(|calls| calls as f64), SizedBy::Limits),
            (limits.messages_per_second.and_then(by_rate), SizedBy::Limits),
        ];
        let mut lowest =
            Ceiling { calls: (outside.most_pollers as usize * CALLS_PER_POLLER) as f64, cause: SizedBy::Limits };
        for (calls, cause) in bounds {
            if let Some(calls) = calls.filter(|calls| *calls < lowest.calls) {
                lowest = Ceiling { calls, cause };
            }
        }
        lowest
    }

    /// Messages to have in hand beyond those for free slots. One that waits shows at once that another pod would
    /// have work, and on FIFO nothing else shows how many groups there are.
    pub(super) fn lookahead(&self) -> usize {
        match self.settings.target.scale {
            None => 0,
            Some(_) if self.settings.queue.is_fifo() => self.open_calls().max(1) * self.settings.batch_size,
            Some(_) => self.settings.batch_size,
        }
    }
}
