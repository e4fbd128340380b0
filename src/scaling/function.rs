//! Decides how many pods a function should have, from the loads that its bindings' pollers report.
//!
//! ```text
//! pods = the calls that traffic keeps open + the growth of the backlog + the calls that clear it in the horizon
//! ```
//!
//! The horizon is the time that a pod takes to start, since a shorter backlog is gone before a new pod can help.

use std::time::Duration;

use tokio::time::Instant;

use super::peak::Peak;
use super::pod_size::{PodSize, Sample};
use crate::report::{Ceiling, Load, SizedBy};

const SHORTEST_HORIZON: Duration = Duration::from_secs(10);
const LONGEST_HORIZON: Duration = Duration::from_mins(3);

/// The growth of the backlog is measured over this time, or over half of a longer horizon.
const SHORTEST_TREND: Duration = Duration::from_secs(30);

/// A pod is not added for less than this part of one.
const TOLERANCE: f64 = 0.1;

/// Where there are many pods, chance alone moves the need by more than that. So each pod that is there may be
/// overloaded by this part before another is added, up to half a pod in all.
const OVERLOAD: f64 = 0.05;
const MOST_OVERLOAD: f64 = 0.5;

/// This many more pods than are needed may stay, so that a load on the edge does not add and remove one by turns.
const SPARE: f64 = 0.1;

/// Pods stay this long after they were last needed, plus the time that one takes to start.
const KEPT_FOR: Duration = Duration::from_secs(90);

/// If pods that were removed are needed again this soon, they are kept that long for the next half hour.
const TOO_SOON: Duration = Duration::from_mins(5);
const WARY_FOR: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub idle_after: Duration,
}

impl Bounds {
    /// The larger of each bound, for bindings that share a Deployment and do not agree.
    pub fn largest(self, other: Self) -> Self {
        Self {
            min_replicas: self.min_replicas.max(other.min_replicas),
            max_replicas: self.max_replicas.max(other.max_replicas),
            idle_after: self.idle_after.max(other.idle_after),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Pods {
    pub asked_for: u32,
    pub ready: u32,
    /// Whether some have yet to become ready, so that more would only join the wait.
    pub are_starting: bool,
}

/// What the pollers of one binding report.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub loads: Vec<Load>,
    pub events_per_second: f64,
    /// Some poller has yet to report.
    pub is_incomplete: bool,
    /// Some poller cannot be read, and may be holding messages.
    pub has_failed: bool,
}

impl Reading {
    fn sum(&self, part: fn(&Load) -> f64) -> f64 {
        self.loads.iter().map(part).sum()
    }

    fn most(&self, part: fn(&Load) -> f64) -> f64 {
        self.loads.iter().map(part).fold(0.0, f64::max)
    }

    /// Every poller sees the same backlog, so it counts once.
    fn waiting(&self) -> f64 {
        self.sum(|load| load.waiting) + self.most(|load| load.backlog)
    }

    fn call_seconds(&self) -> f64 {
        self.most(|load| load.call_seconds)
    }

    /// In pods, and the ceiling that it is cut to, if any. `urgency` is the part of the waiting work to do each second.
    fn need(&self, urgency: f64) -> (f64, Option<SizedBy>) {
        let wanted = self.sum(|load| load.busy) + self.waiting() * (self.call_seconds() * urgency).min(1.0);
        let ceilings = self.loads.iter().filter_map(|load| load.ceiling);
        match ceilings.reduce(|one, other| Ceiling { calls: one.calls + other.calls, ..one }) {
            Some(ceiling) if ceiling.calls < wanted => (ceiling.calls, Some(ceiling.cause)),
            _ => (wanted, None),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub replicas: u32,
    pub sized_by: SizedBy,
}

pub struct FunctionScaler {
    /// The replicas as we last knew them.
    asked_for: Option<u32>,
    peak: Peak,
    pod_size: PodSize,
    /// The recent mean of the work that waits, in pod-seconds, and when it was last brought up to date.
    mean_backlog: (f64, Instant),
    last_work: Instant,
    /// The sum of the pollers' counts of calls.
    calls: u64,
    starting_since: Option<Instant>,
    start_time: Duration,
    last_removal: Option<Instant>,
    wary_until: Instant,
}

impl FunctionScaler {
    pub fn new(now: Instant) -> Self {
        Self {
            asked_for: None,
            peak: Peak::new(KEPT_FOR),
            pod_size: PodSize::new(now),
            mean_backlog: (0.0, now),
            last_work: now,
            calls: 0,
            starting_since: None,
            start_time: Duration::ZERO,
            last_removal: None,
            wary_until: now,
        }
    }

    /// Notes that the Deployment has been given this size.
    pub fn scaled_to(&mut self, replicas: u32, now: Instant) {
        let before = self.asked_for.replace(replicas).unwrap_or_default();
        if replicas < before {
            self.last_removal = Some(now);
            return;
        }
        self.starting_since = Some(now);
        if before > 0 && self.last_removal.is_some_and(|removal| now < removal + TOO_SOON) {
            self.wary_until = now + WARY_FOR;
        }
    }

    pub fn decide(&mut self, bounds: Bounds, pods: Pods, readings: &[Reading], now: Instant) -> Decision {
        self.take_in(bounds, pods, readings, now);
        let loads = || readings.iter().flat_map(|reading| &reading.loads);
        let has_failed = readings.iter().any(|reading| reading.has_failed);
        let is_blind =
            has_failed || readings.iter().any(|each| each.is_incomplete) || loads().any(|load| load.is_doubtful);
        let must_run = has_failed || loads().any(|load| load.has_work);
        let (need, ceiling) = self.need(pods, readings, now);
        let bearable = f64::from(pods.asked_for) + (f64::from(pods.asked_for) * OVERLOAD).min(MOST_OVERLOAD);
        let most = if need <= bearable { pods.asked_for } else { u32::MAX };
        let needed = ((need - TOLERANCE).ceil() as u32).min(most).max(must_run.into());
        let to_keep = if is_blind { pods.asked_for } else { needed.saturating_add((need * SPARE).round() as u32) };
        let recent = self.peak.observe(to_keep, now).max(1);

        let (replicas, sized_by) = if !is_blind && now >= self.last_work + bounds.idle_after {
            (0, SizedBy::Idle)
        } else if needed > pods.asked_for && pods.asked_for == 0 {
            (1, if has_failed { SizedBy::NoReading } else { SizedBy::Demand })
        } else if needed >= pods.asked_for && pods.are_starting {
            (pods.asked_for, SizedBy::StartingPods)
        } else if needed > pods.asked_for {
            (needed, ceiling.unwrap_or(SizedBy::Demand))
        } else if is_blind {
            (pods.asked_for, SizedBy::NoReading)
        } else if pods.asked_for == 0 {
            (0, SizedBy::Idle)
        } else if recent.min(pods.asked_for) > to_keep {
            (recent.min(pods.asked_for), SizedBy::RecentDemand)
        } else {
            (recent.min(pods.asked_for), ceiling.unwrap_or(SizedBy::Demand))
        };
        if replicas > bounds.max_replicas
            || (replicas == bounds.max_replicas && needed > replicas && !pods.are_starting)
        {
            Decision { replicas: bounds.max_replicas, sized_by: SizedBy::MaxReplicas }
        } else if replicas < bounds.min_replicas {
            Decision { replicas: bounds.min_replicas, sized_by: SizedBy::MinReplicas }
        } else {
            Decision { replicas, sized_by }
        }
    }

    fn take_in(&mut self, bounds: Bounds, pods: Pods, readings: &[Reading], now: Instant) {
        if let Some(since) = self.starting_since.take_if(|_| pods.ready >= pods.asked_for) {
            self.start_time = LONGEST_HORIZON.min(now - since);
        }
        let kept_for = if now < self.wary_until { TOO_SOON } else { KEPT_FOR };
        self.peak.set_memory(bounds.idle_after.min(kept_for + self.start_time));
        // Pods that were there before us, or that somebody else has added, count as just needed.
        if self.asked_for.replace(pods.asked_for) != Some(pods.asked_for) {
            self.peak.observe(pods.asked_for, now);
            self.last_work = now;
        }
        let loads = || readings.iter().flat_map(|reading| &reading.loads);
        let calls = loads().fold(0, |sum: u64, load| sum.wrapping_add(load.calls));
        if std::mem::replace(&mut self.calls, calls) != calls || loads().any(|load| load.has_work) {
            self.last_work = now;
        }
    }

    /// The part of the waiting work to do each second, beside what is being done. A backlog that is already
    /// shrinking fast enough needs no more.
    fn urgency(&mut self, readings: &[Reading], now: Instant) -> f64 {
        let horizon = SHORTEST_HORIZON.max(self.start_time);
        let trend_time = SHORTEST_TREND.max(horizon / 2);
        let backlog: f64 = readings.iter().map(|reading| reading.waiting() * reading.call_seconds()).sum();
        let (mean, measured) = self.mean_backlog;
        let mean = backlog + (mean - backlog) * (-(now - measured).div_duration_f64(trend_time)).exp();
        self.mean_backlog = (mean, now);
        let growth = if backlog > 0.0 { (1.0 - mean / backlog) / trend_time.as_secs_f64() } else { 0.0 };
        (growth + 1.0 / horizon.as_secs_f64()).max(0.0)
    }

    /// The pods that are needed, and why it is no more if there is work for more.
    fn need(&mut self, pods: Pods, readings: &[Reading], now: Instant) -> (f64, Option<SizedBy>) {
        let urgency = self.urgency(readings, now);
        let needs = || readings.iter().map(|reading| reading.need(urgency));
        let (need, ceiling) = (needs().map(|(need, _)| need).sum::<f64>(), needs().find_map(|(_, ceiling)| ceiling));
        let loads = || readings.iter().flat_map(|reading| &reading.loads);
        let is_short = loads().any(|load| load.is_saturated && load.backlog > 0.0);
        let sample = Sample {
            pods: pods.ready,
            open: loads().map(|load| load.open).sum(),
            events_per_second: readings.iter().map(|reading| reading.events_per_second).sum(),
            is_saturated: is_short && ceiling.is_none() && !pods.are_starting,
        };
        let most = self.pod_size.observe(sample, now).map(f64::from);
        let need = need / self.pod_size.get();
        match most.filter(|most| *most < need) {
            Some(most) => (most, self.pod_size.has_no_gain(now).then_some(SizedBy::NoGain)),
            None => (need, ceiling),
        }
    }
}
