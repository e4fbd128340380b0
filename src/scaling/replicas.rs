//! Turns the pods' demands into a number of pods.

use std::time::Duration;

use tokio::time::Instant;

use super::Shares;
use super::formula;
use super::peak::Peak;
use crate::report::Demand;

/// Longer than for pollers: a pod takes time to start, and a job that runs each minute should keep its pods.
const SCALE_IN_AFTER: Duration = Duration::from_secs(90);

#[derive(Clone, Debug)]
pub struct Replicas {
    current: u32,
    peak: Peak,
}

impl Replicas {
    pub fn new(current: u32, now: Instant) -> Self {
        let mut peak = Peak::new(SCALE_IN_AFTER);
        peak.observe(current, now);
        Self { current, peak }
    }

    /// `demands` has an entry for each running pod, which is absent if the pod cannot be read.
    pub fn update(&mut self, shares: Shares, demands: &[Option<Demand>], now: Instant) -> u32 {
        let known = || demands.iter().flatten();
        // Every pod sees the same backlog, so it counts once.
        let backlog = known().map(|demand| demand.backlog).fold(0.0, f64::max);
        let pollers = known().map(|demand| demand.own).sum::<f64>() + backlog;
        // Each pod has yet to find out what the function takes, so their number at most quadruples.
        let needed = formula::whole(pollers / f64::from(shares.each.cap)).min(4 * known().count() as u64) as u32;
        let is_blind = demands.is_empty() || demands.contains(&None);
        let wanted = if is_blind { needed.max(self.current) } else { needed };
        self.current = self.peak.observe(wanted.min(shares.most_pods), now).clamp(shares.fewest_pods, shares.most_pods);
        self.current
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scaling::Share;

    #[test]
    fn pods_come_at_once_go_slowly_and_stay_while_one_is_unreadable() {
        let (shares, start) = (Shares::new(Share { floor: 2, cap: 500 }, 50, 1), Instant::now());
        let pod = |own, backlog| Some(Demand { own, backlog });
        let mut replicas = Replicas::new(1, start);
        for (second, demands, expected) in [
            (0, vec![pod(100.0, 0.0)], 2),
            (3, vec![pod(60.0, 70.0), pod(60.0, 70.0)], 4),
            (6, vec![pod(1.0, 0.0); 4], 4),
            (200, vec![pod(1.0, 0.0), None], 4),
            (280, vec![pod(1.0, 0.0); 4], 4),
            (300, vec![pod(1.0, 0.0); 4], 1),
            (301, vec![pod(1e12, 1e12); 4], 10),
        ] {
            assert_eq!(replicas.update(shares, &demands, start + Duration::from_secs(second)), expected, "{second}");
        }
    }
}
