//! Plans for small functions, with no cluster.

use std::net::IpAddr;
use std::sync::Arc;

use kube::core::DeserializeGuard;
use serde_json::{Value, from_value};

use super::observe::{PollerUse, ScalingBinding};
use super::*;
use crate::report::{Load, PodUse};
use crate::scaling::function::Reading;
use crate::settings::Scale;

/// A function whose writes come back as what is observed next.
struct World {
    observed: ObservedFunction,
    pods: Vec<Pod>,
    scaler: Option<FunctionScaler>,
    now: Now,
}

fn ip(pod: u8) -> IpAddr {
    [10, 0, 0, pod].into()
}

fn binding(name: &str, busy: f64) -> ScalingBinding {
    let scale = json!({"deployment": "f", "maxReplicas": 10, "callsPerPod": 1, "idleAfter": "10s"});
    let spec = json!({"queue": {"url": "http://sqs/1/q"}, "target": {"service": {"name": "f"}, "scale": scale}});
    let binding: crate::api::QueueBinding = from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
    ScalingBinding {
        scale: Scale::check(&binding.spec).unwrap(),
        watched: Arc::new(DeserializeGuard(Ok(binding))),
        service: Some(Arc::new(
            from_value(json!({"metadata": {"name": "f"}, "spec": {"selector": {"app": "f"}}})).unwrap(),
        )),
        reading: Reading { loads: vec![Load { busy, has_work: busy > 0.0, ..Load::default() }], ..Reading::default() },
        pod_uses: vec![PollerUse { pods: PodUse::default(), is_draining: false }],
    }
}

impl World {
    fn new(replicas: u8, bindings: Vec<ScalingBinding>) -> Self {
        let pod = |number| {
            let status = json!({"podIPs": [{"ip": ip(number)}], "conditions": [{"type": "Ready", "status": "True"}]});
            from_value(json!({"metadata": {"name": number.to_string()}, "status": status})).unwrap()
        };
        let observed = ObservedFunction { name: "f".into(), deployment: None, rival: None, bindings };
        let now = Now { wall: Timestamp::UNIX_EPOCH, steady: Instant::now() };
        let mut world = Self { observed, pods: (0..replicas).map(pod).collect(), scaler: None, now };
        world.set_deployment(replicas.into(), replicas.into());
        world
    }

    fn set_deployment(&mut self, replicas: u32, updated: u32) {
        let spec = json!({"replicas": replicas, "template": {"metadata": {"labels": {"app": "f", "tier": "a"}}}});
        let status = json!({"replicas": replicas, "readyReplicas": replicas, "updatedReplicas": updated});
        self.observed.deployment = Some(Arc::new(from_value(json!({"spec": spec, "status": status})).unwrap()));
    }

    fn step(&mut self) -> Plan {
        self.now.steady += Duration::from_secs(11);
        let plan = plan::plan(&self.observed, Some(&self.pods), &mut self.scaler, self.now).unwrap();
        for (name, cost) in &plan.costs {
            let pod = self.pods.iter_mut().find(|pod| pod.name_any() == *name).unwrap();
            pod.annotations_mut().insert(DELETION_COST_ANNOTATION.into(), cost.to_string());
        }
        plan
    }

    fn replicas(&mut self) -> Option<u32> {
        self.step().replicas.map(|(replicas, _)| replicas)
    }

    fn reports(&mut self, binding: usize, busy: &[u8], retired: &[u8]) {
        let pods =
            PodUse { busy: busy.iter().copied().map(ip).collect(), retired: retired.iter().copied().map(ip).collect() };
        self.observed.bindings[binding].pod_uses[0].pods = pods;
    }

    fn costs(&self) -> Value {
        self.pods.iter().map(|pod| json!(pod.annotations().get(DELETION_COST_ANNOTATION))).collect()
    }
}

#[test]
fn the_demands_of_several_bindings_add_up() {
    assert_eq!(World::new(1, vec![binding("a", 2.4), binding("b", 1.5), binding("c", 0.0)]).replicas(), Some(4));
}

#[test]
fn a_pod_goes_only_when_it_is_idle_every_poller_has_let_it_go_and_it_costs_least() {
    let mut world = World::new(4, vec![binding("a", 0.5), binding("b", 0.4)]);
    world.reports(0, &[1, 2], &[]);
    assert_eq!(world.replicas(), None, "pods that were there before count as just needed");
    assert_eq!(world.step().verdicts["b"].retiring.as_ref().unwrap().pods, [0, 2, 3].map(ip).into());
    assert_eq!(world.costs(), json!(["-1", "1", "-1", "-1"]));
    world.reports(0, &[1, 2], &[0, 3]);
    assert_eq!([world.replicas(), world.replicas()], [None, None], "the other binding's poller has not answered");
    world.reports(1, &[], &[0, 2, 3]);
    assert_eq!([world.replicas(), world.replicas()], [None, Some(2)]);
    assert_eq!(world.costs(), json!(["-2", "1", "-1", "-2"]));
}

#[test]
fn a_chosen_pod_that_has_just_got_a_call_changes_places_with_an_idle_one() {
    let mut world = World::new(2, vec![binding("a", 0.5)]);
    assert_eq!([world.replicas(), world.replicas()], [None, None]);
    assert_eq!(world.costs(), json!(["-1", null]));
    world.reports(0, &[0], &[]);
    assert_eq!(world.step().verdicts["a"].retiring.as_ref().unwrap().pods, [ip(1)].into());
    world.reports(0, &[0], &[1]);
    assert_eq!([world.replicas(), world.replicas()], [None, Some(1)]);
    assert_eq!(world.costs(), json!(["1", "-2"]));
}

#[test]
fn no_pod_goes_while_kubernetes_might_take_a_busy_one_instead() {
    for is_rolling_out in [false, true] {
        let mut world = World::new(3, vec![binding("a", 1.0)]);
        world.reports(0, &[1], &[0, 2]);
        if is_rolling_out {
            world.set_deployment(3, 1);
        } else {
            world.pods[1].status.as_mut().unwrap().conditions = None;
        }
        assert_eq!([(); 4].map(|()| world.replicas()), [None; 4]);
    }
}

#[test]
fn a_reading_that_fails_or_is_missing_is_never_zero() {
    for (replicas, has_failed, expected) in [(3, false, None), (3, true, None), (0, false, None), (0, true, Some(1))] {
        let reading = Reading { is_incomplete: true, has_failed, ..Reading::default() };
        let mut world =
            World::new(replicas, vec![ScalingBinding { reading, pod_uses: Vec::new(), ..binding("a", 0.0) }]);
        assert_eq!([(); 4].map(|()| world.replicas()), [expected; 4]);
    }
}

#[test]
fn a_deployment_that_is_not_ours_to_scale_is_refused_and_not_left_at_zero() {
    let by_rival: fn(&mut World) = |world| world.observed.rival = Some("ScaledObject f".into());
    let by_service: fn(&mut World) = |world| world.observed.bindings[0].service = Some(Arc::default());
    let by_removal: fn(&mut World) = |world| world.observed.bindings[0].scale = None;
    for (change, cause) in [(by_rival, "ScaledObject f also scales"), (by_service, "does not select"), (by_removal, "")]
    {
        let mut world = World::new(0, vec![binding("a", 0.0)]);
        assert_eq!(world.replicas(), None);
        change(&mut world);
        let Plan { replicas, verdicts, is_scaled, .. } = world.step();
        assert_eq!((replicas.unwrap().0, is_scaled, &verdicts["a"].status), (1, false, &None));
        assert_eq!(
            verdicts["a"].problem.as_ref().is_some_and(|problem| problem.message.contains(cause)),
            !cause.is_empty()
        );

        world.scaler = None;
        assert_eq!(world.replicas(), None, "a function that we never scaled is left alone");
    }
}
