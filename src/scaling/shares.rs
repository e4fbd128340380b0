//! Divides a binding's pollers over its pods. Shares are fixed, so that pods need not agree on anything.

/// The pollers that one process may have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub floor: u32,
    pub cap: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shares {
    pub each: Share,
    pub fewest_pods: u32,
    pub most_pods: u32,
}

impl Shares {
    pub fn new(all: Share, per_pod: u32, min_replicas: u32) -> Self {
        let most_pods = all.cap.div_ceil(per_pod).max(min_replicas);
        let cap = all.cap / most_pods;
        let fewest_pods = all.floor.div_ceil(cap).clamp(min_replicas, most_pods);
        Self { each: Share { floor: all.floor.div_ceil(fewest_pods).min(cap), cap }, fewest_pods, most_pods }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_pods_together_never_pass_the_maximum(
            floor in 1..=200u32, extra in 0..500u32, per_pod in 1..100u32, min_replicas in 1..=100u32,
        ) {
            let all = Share { floor, cap: floor + extra };
            let Shares { each, fewest_pods, most_pods } = Shares::new(all, per_pod, min_replicas.min(all.cap));
            prop_assert!(1 <= each.floor && each.floor <= each.cap && each.cap <= per_pod);
            prop_assert!(each.cap * most_pods <= all.cap && all.cap < (each.cap + 1) * most_pods);
            prop_assert!(each.floor * fewest_pods >= floor.min(each.cap * most_pods));
        }
    }
}
