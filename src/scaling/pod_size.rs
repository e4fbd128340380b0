//! Copes with a function that holds messages up although its pods have fewer calls than `callsPerPod`.
//!
//! Either the pods are smaller than the binding says, or they all wait for something else, such as a database.
//! Only more pods can tell which, so they are doubled for as long as that gets more done.

use std::time::Duration;

use tokio::time::Instant;

/// Pods with less than this part of their calls are not full.
const FULL: f64 = 0.75;

/// Calls take this long to ramp up on new pods, and the rate to follow.
const SETTLES_AFTER: Duration = Duration::from_secs(10);

/// A doubling must raise the rate by this factor, or is undone and not tried again for a while.
const LEAST_GAIN: f64 = 1.2;
const NEXT_TRIAL_AFTER: Duration = Duration::from_mins(30);

/// While nothing shows that the pods are small, the size doubles in this time, in case they have grown.
const DOUBLES_IN: Duration = Duration::from_mins(30);
const SMALLEST: f64 = 0.001;

/// The function at a moment when all its pods are ready.
#[derive(Clone, Copy)]
pub struct Sample {
    pub pods: u32,
    /// The open calls, in pods of the stated size.
    pub open: f64,
    pub events_per_second: f64,
    /// Whether a backlog waits while the function queues or refuses calls.
    pub is_saturated: bool,
}

pub struct PodSize {
    /// The part of `callsPerPod` that a pod is known to take.
    size: f64,
    measured: Instant,
    /// How many pods the function had when it became saturated, and when that was.
    saturated: Option<(u32, Instant)>,
    /// The function before the latest doubling.
    before: Option<Sample>,
    /// The most pods that have proved useful, and until when that stands.
    useful: Option<(u32, Instant)>,
}

impl PodSize {
    pub fn new(now: Instant) -> Self {
        Self { size: 1.0, measured: now, saturated: None, before: None, useful: None }
    }

    pub fn get(&self) -> f64 {
        self.size
    }

    pub fn has_no_gain(&self, now: Instant) -> bool {
        self.useful.is_some_and(|(_, until)| now < until)
    }

    /// Gives the most pods that are worth having, if there is any doubt that more would help.
    pub fn observe(&mut self, sample: Sample, now: Instant) -> Option<u32> {
        let elapsed = now - std::mem::replace(&mut self.measured, now);
        self.size = (self.size * elapsed.div_duration_f64(DOUBLES_IN).exp2()).min(1.0);
        if let Some((pods, _)) = self.useful.filter(|(_, until)| now < *until) {
            return Some(pods);
        }
        if !sample.is_saturated || sample.open >= f64::from(sample.pods) * FULL {
            self.saturated = None;
            return None;
        }
        let since = self.saturated.filter(|(pods, _)| *pods == sample.pods).map_or(now, |(_, since)| since);
        self.saturated = Some((sample.pods, since));
        if now < since + SETTLES_AFTER {
            return Some(sample.pods);
        }
        let doubled_from = self.before.filter(|before| before.pods * 2 == sample.pods);
        if let Some(before) =
            doubled_from.filter(|before| sample.events_per_second < before.events_per_second * LEAST_GAIN)
        {
            (self.useful, self.before) = (Some((before.pods, now + NEXT_TRIAL_AFTER)), None);
            return Some(before.pods);
        }
        self.size = (sample.open / f64::from(sample.pods)).max(SMALLEST);
        self.before = Some(sample);
        Some(sample.pods * 2)
    }
}
