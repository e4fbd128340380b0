//! Lambda's published estimate of the events a second (EPS) that one poller handles.

use super::CALLS_PER_POLLER;

const KB_PER_SECOND: f64 = 1024.0;
const RECEIVES_PER_SECOND: f64 = 10.0;
const MOST_PER_RECEIVE: f64 = 10.0;

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub event_kb: f64,
    pub call_seconds: f64,
    pub batch_size: usize,
}

/// The EPS that each of a poller's three bounds allows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub size: f64,
    pub duration: f64,
    pub polling: f64,
}

impl Workload {
    /// The formula as AWS gives it. Rounding up the calls a second overstates a slow function: sixfold at 60 s.
    pub fn published(self) -> Terms {
        Terms { duration: self.calls_per_second().ceil() * self.batch_size as f64, ..self.unrounded(0.0) }
    }

    /// With `fill` messages in a call. Fill enters the duration term alone: in the polling term,
    /// emptier batches would ask for ever more pollers.
    pub fn unrounded(self, fill: f64) -> Terms {
        Terms {
            size: (KB_PER_SECOND / self.event_kb).ceil(),
            duration: self.calls_per_second() * fill,
            polling: RECEIVES_PER_SECOND * MOST_PER_RECEIVE.min(self.batch_size as f64),
        }
    }

    fn calls_per_second(self) -> f64 {
        CALLS_PER_POLLER as f64 / self.call_seconds
    }
}

impl Terms {
    pub fn eps_per_poller(self) -> f64 {
        self.size.min(self.duration).min(self.polling)
    }

    pub fn pollers_for(self, eps: f64) -> u64 {
        whole(eps / self.eps_per_poller())
    }
}

/// Rounds up, but not for the dust that dividing twice leaves on a whole number.
pub(super) fn whole(pollers: f64) -> u64 {
    (pollers * (1.0 - 1e-12)).ceil() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_term_binds_in_its_turn() {
        for (event_kb, call_seconds, batch_size, published, unrounded) in [
            (3.0, 0.1, 10, 10, 10),
            (3.0, 1.0, 10, 10, 10),
            (3.0, 0.1, 1, 100, 100),
            (100.0, 0.1, 10, 91, 91),
            (3.0, 3.0, 10, 25, 30),
            (3.0, 60.0, 10, 100, 600),
        ] {
            let workload = Workload { event_kb, call_seconds, batch_size };
            let terms = [workload.published(), workload.unrounded(batch_size as f64)];
            assert_eq!(terms.map(|terms| terms.pollers_for(1000.0)), [published, unrounded], "{workload:?}");
        }
    }
}
