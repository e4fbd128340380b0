//! One world of the efficiency test, drawn from a seed, and what is possible in it.
//!
//! Nothing here looks at the poller: what is possible follows from the world alone.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use sqs_bridge::emulator::Behaviour;
use sqs_bridge::queue::MAX_BATCH;

use crate::world::{millis, pick, seconds};

/// Keeps a world quick to run. Only a single slot may be faster than this.
const MOST_MESSAGES_PER_SECOND: f64 = 1500.0;

pub const REFUSAL_TAKES: Duration = millis(1);

/// Enough calls that chance alone moves a count by only a few percent.
const CALLS_TO_AVERAGE: f64 = 400.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spread {
    Equal,
    /// From half the mean to one and a half times it.
    Even,
    /// Exponential, cut off at five times the mean.
    LongTail,
}

impl Spread {
    /// A call's work, as a multiple of the mean.
    pub fn draw(self, rng: &mut Rng) -> f64 {
        match self {
            Self::Equal => 1.0,
            Self::Even => 0.5 + rng.f64(),
            Self::LongTail => (-(1.0 - rng.f64()).ln()).min(self.longest()) / (1.0 - (-self.longest()).exp()),
        }
    }

    fn longest(self) -> f64 {
        [1.0, 1.5, 5.0][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Capacity {
    Unbounded,
    /// Calls beyond the workers wait, and are worked off even if their caller has gone.
    Queueing(usize),
    Refusing(usize),
    /// A token bucket.
    RateLimit {
        calls_per_second: f64,
        burst: f64,
        retry_after: Option<Duration>,
    },
}

/// What happens to a share of all calls, whatever the load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Noise {
    None,
    Refusals(f64),
    Errors(f64),
    Hangs(f64),
}

/// What happens to the function once the poller has found its pace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    None,
    /// For a while every call takes this many times as long.
    Slow(f64),
    /// For a while no call makes any progress.
    Stalls,
    /// For a while every call is refused.
    Refuses,
    /// For a while every call fails.
    Fails,
    /// From then on it has this many workers.
    Workers(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Traffic {
    Backlog,
    /// This share of the capacity.
    Steady(f64),
    /// A little traffic, this long with none, and then a backlog.
    BurstAfter(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Groups {
    Standard,
    /// FIFO, with a new group for every so many messages, so that groups never run short.
    Every(usize),
    /// FIFO, with so few groups that they are the limit.
    Only(usize),
}

#[derive(Clone, Debug)]
pub struct Case {
    pub seed: u64,
    pub queue: Behaviour,
    pub groups: Groups,
    pub traffic: Traffic,
    pub batch_size: usize,
    /// The most calls that the binding allows at once.
    pub ceiling: usize,
    /// Whether that is `limits.concurrency`, rather than `maximumPollers`.
    pub is_stated: bool,
    pub timeout: Duration,
    pub call_time: Duration,
    pub spread: Spread,
    pub capacity: Capacity,
    pub noise: Noise,
    pub change: Change,
}

/// Every order of magnitude is equally likely.
fn log_uniform(rng: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most.max(least) / least).powf(rng.f64())
}

impl Case {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let queue = Behaviour {
            seed,
            fill: pick(rng, &[10..=10, 1..=10, 1..=4]),
            round_trip: millis(log_uniform(rng, 2.0, 150.0).round() as u64),
            slow_share: pick(rng, &[0.0, 0.02, 0.05]),
            count_lag: seconds(rng.u64(..=60)),
            ..Behaviour::REALISTIC
        };
        let call_time = millis(log_uniform(rng, 2.0, 60_000.0).round() as u64);
        let spread = pick(rng, &[Spread::Equal, Spread::Even, Spread::LongTail]);
        let batch_size = pick(rng, &[1, 1, 3, 10, 10]);
        let most_slots = MOST_MESSAGES_PER_SECOND * call_time.as_secs_f64() / batch_size as f64;
        let slots = log_uniform(rng, 1.0, most_slots.min(200.0)).round() as usize;
        let is_stated = slots < 10 || rng.bool();
        let mut case = Self {
            seed,
            queue,
            groups: pick(rng, &[Groups::Standard, Groups::Standard, Groups::Every(1), Groups::Every(10)]),
            traffic: match rng.u8(..4) {
                0 => Traffic::Steady(0.3 + rng.f64() / 2.0),
                1 => Traffic::BurstAfter(seconds(rng.u64(30..600))),
                _ => Traffic::Backlog,
            },
            batch_size,
            ceiling: if is_stated { slots } else { slots / 10 * 10 },
            is_stated,
            timeout: whole_seconds(call_time.mul_f64(spread.longest() * pick(rng, &[3.0, 5.0, 15.0]))).max(seconds(30)),
            call_time,
            spread,
            capacity: Capacity::Unbounded,
            noise: Noise::None,
            change: Change::None,
        };
        case.draw_function(slots, rng);
        // A failure would keep the later messages of its group from being offered at all.
        let can_fail = matches!(case.noise, Noise::Errors(_) | Noise::Hangs(_));
        if can_fail && matches!((case.traffic, case.groups), (Traffic::Steady(_), Groups::Every(_))) {
            case.groups = Groups::Every(1);
        }
        if case.change != Change::None {
            case.traffic = Traffic::Backlog;
        } else if case.groups != Groups::Standard && case.noise == Noise::None && rng.u8(..3) == 0 {
            case.draw_few_groups(rng);
        }
        case
    }

    fn draw_function(&mut self, slots: usize, rng: &mut Rng) {
        let workers = slots.min(64);
        let bounded = pick(rng, &[Capacity::Queueing(workers), Capacity::Refusing(workers)]);
        match rng.u8(..12) {
            0 => {}
            1 => self.capacity = Capacity::Queueing(workers),
            2 => self.capacity = Capacity::Refusing(workers),
            3 => {
                let calls_per_second = (workers as f64 / self.call_time.as_secs_f64()).max(1.0);
                let burst = (calls_per_second * pick(rng, &[0.05, 1.0])).max(2.0);
                let retry_after = pick(rng, &[None, Some(seconds(1))]);
                self.capacity = Capacity::RateLimit { calls_per_second, burst, retry_after };
            }
            4 => self.noise = Noise::Refusals(pick(rng, &[0.01, 0.1, 0.3, 0.5])),
            5 => self.noise = Noise::Errors(pick(rng, &[0.01, 0.1, 0.3])),
            6 => {
                self.noise = Noise::Hangs(pick(rng, &[0.01, 0.05, 0.1]));
                self.timeout = whole_seconds(self.call_time * 10);
                // Between hangs the slots could use more than FIFO's quota, and no formula says how much that costs.
                if self.messages_per_second(Capacity::Unbounded) * self.slot_seconds()
                    > 300.0 * self.call_time.as_secs_f64()
                {
                    self.groups = Groups::Standard;
                }
            }
            7..=9 => {
                self.capacity = pick(rng, &[Capacity::Unbounded, bounded]);
                let slow = Change::Slow(log_uniform(rng, 2.0, 20.0));
                self.change = pick(rng, &[slow, slow, Change::Stalls, Change::Refuses, Change::Fails]);
            }
            _ => {
                let fewer = workers.div_ceil(4);
                let (before, after) = pick(rng, &[(fewer, workers), (workers, fewer)]);
                self.capacity = pick(rng, &[Capacity::Queueing(before), Capacity::Refusing(before)]);
                self.change = Change::Workers(after);
            }
        }
        // A function with a limit of its own gets the default settings.
        if self.capacity != Capacity::Unbounded {
            (self.ceiling, self.is_stated) = (500, false);
        }
    }

    /// Where groups and slots are both nearly the limit, chance idles some of each, and no formula is exact.
    fn draw_few_groups(&mut self, rng: &mut Rng) {
        let calls = self.messages_per_second(self.capacity) * self.call_time.as_secs_f64() / self.batch_size as f64;
        if calls >= 3.0 {
            (self.groups, self.traffic) = (Groups::Only(rng.usize(1..=calls as usize / 3)), Traffic::Backlog);
        }
    }

    pub fn spec(&self) -> Value {
        let mut spec =
            json!({"batchSize": self.batch_size, "target": {"timeout": format!("{}s", self.timeout.as_secs())}});
        if self.is_stated {
            spec["limits"] = json!({"concurrency": self.ceiling});
        } else {
            spec["scaling"] = json!({"minimumPollers": 2.min(self.ceiling / 10), "maximumPollers": self.ceiling / 10});
        }
        spec
    }

    pub fn final_capacity(&self) -> Capacity {
        match (self.change, self.capacity) {
            (Change::Workers(count), Capacity::Queueing(_)) => Capacity::Queueing(count),
            (Change::Workers(count), _) => Capacity::Refusing(count),
            _ => self.capacity,
        }
    }

    /// How long a call that is taken holds its slot, on average.
    pub fn slot_seconds(&self) -> f64 {
        let hangs = if let Noise::Hangs(share) = self.noise { share } else { 0.0 };
        (1.0 - hangs) * self.call_time.as_secs_f64() + hangs * self.timeout.as_secs_f64()
    }

    /// The most messages a second that the binding, the function and the queue allow.
    pub fn messages_per_second(&self, capacity: Capacity) -> f64 {
        let by_slots = |slots: usize| slots as f64 / self.slot_seconds();
        let refusals = if let Noise::Refusals(share) = self.noise { share / (1.0 - share) } else { 0.0 };
        let by_ceiling = self.ceiling as f64 / (self.slot_seconds() + refusals * REFUSAL_TAKES.as_secs_f64());
        let calls = by_ceiling.min(match capacity {
            Capacity::Unbounded => f64::INFINITY,
            Capacity::Queueing(workers) | Capacity::Refusing(workers) => by_slots(workers),
            Capacity::RateLimit { calls_per_second, .. } => calls_per_second,
        });
        let by_quota = self.queue.fifo_quota.unwrap_or(usize::MAX) as f64 * self.queue.mean_fill();
        let by_queue = match self.groups {
            Groups::Standard => f64::INFINITY,
            Groups::Every(_) => by_quota,
            Groups::Only(groups) => by_quota.min(groups as f64 * self.queue.mean_fill() / self.group_turn_seconds()),
        };
        by_queue.min(calls * self.batch_size as f64)
    }

    /// A FIFO group is received, called batch after batch, and deleted, before SQS gives out more of it.
    fn group_turn_seconds(&self) -> f64 {
        let calls: usize = self.queue.fill.clone().map(|fill| fill.div_ceil(self.batch_size)).sum();
        let mean_calls = calls as f64 / self.queue.fill.clone().count() as f64;
        mean_calls * self.call_time.as_secs_f64() + self.queue.mean_round_trip().as_secs_f64()
    }

    pub fn possible(&self) -> f64 {
        let share = if let Traffic::Steady(share) = self.traffic { share } else { 1.0 };
        share * self.messages_per_second(self.final_capacity())
    }

    /// The time that the poller gets to find its pace.
    pub fn ramp(&self) -> Duration {
        seconds(5) + Duration::from_secs_f64(30.0 * self.slot_seconds()) + self.queue.round_trip * 20
    }

    /// How long a passing change lasts.
    pub fn spell(&self) -> Duration {
        match self.change {
            Change::Slow(factor) => seconds(10) + self.call_time.mul_f64(5.0 * factor),
            Change::Stalls => self.timeout * 3,
            Change::Refuses | Change::Fails => seconds(60) + self.call_time * 5,
            Change::None | Change::Workers(_) => Duration::ZERO,
        }
    }

    /// The time from the function's recovery, or its change of size, until throughput must be full.
    pub fn time_to_settle(&self) -> Duration {
        match self.change {
            Change::None => Duration::ZERO,
            Change::Workers(_) => self.ramp(),
            _ => seconds(10).max(self.call_time * 3),
        }
    }

    /// How long throughput is measured.
    pub fn window(&self) -> Duration {
        let is_left_to_chance = matches!(self.traffic, Traffic::Steady(_))
            || matches!(self.groups, Groups::Only(_))
            || matches!(self.capacity, Capacity::RateLimit { .. });
        let calls = if is_left_to_chance { CALLS_TO_AVERAGE } else { 0.0 };
        let per_call = match self.groups {
            Groups::Only(_) => 3.0 * self.queue.mean_fill().min(self.batch_size as f64),
            _ => self.batch_size.min(3) as f64,
        };
        let to_average = calls * per_call / self.possible();
        Duration::from_secs_f64(to_average.max(30.0 * self.slot_seconds()).max(5.0))
    }

    /// The messages of ten times the calls that the function can use, and of two seconds and ten round trips.
    /// Batches that are told to wait add two seconds more.
    pub fn most_held(&self) -> usize {
        let rate = self.messages_per_second(self.capacity).max(self.possible());
        let usable = rate * self.slot_seconds() / self.batch_size as f64;
        let calls = (self.ceiling as f64).min(10.0 * usable + 20.0);
        let per_call = if self.groups == Groups::Standard { self.batch_size } else { MAX_BATCH };
        let waits = if matches!(self.capacity, Capacity::RateLimit { retry_after: Some(_), .. }) { 4.0 } else { 2.0 };
        (2.0 * calls * per_call as f64 + rate * (waits + 10.0 * self.queue.round_trip.as_secs_f64())) as usize + 30
    }
}

fn whole_seconds(duration: Duration) -> Duration {
    seconds(duration.as_secs_f64().ceil() as u64)
}
