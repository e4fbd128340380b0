//! Plans for small worlds, with no cluster. `INSTA_UPDATE=always` rewrites the snapshots.

use std::sync::Arc;

use insta::assert_snapshot;
use kube::core::DeserializeGuard;
use serde_json::from_value;

use super::*;
use crate::controller::caches::{self, Workload};
use crate::controller::observe::Departing;
use crate::report::Reports;

/// A workload whose writes come back as what is observed next.
struct World {
    observed: Observed,
    defaults: PollerDefaults,
    now: Now,
    refuses_deployments: bool,
    pod_template: Value,
}

impl World {
    fn new(name: &str) -> Self {
        let observed = Observed {
            workload: Workload { namespace: "shop".into(), name: name.into() },
            bindings: Vec::new(),
            departing: Vec::new(),
            stored: None,
            deployment: None,
            has_role_binding: false,
            has_budget: false,
            pods: Vec::new(),
        };
        let (image, image_pull_policy, endpoints_role) = ("image".into(), "Never".into(), "endpoints".into());
        let defaults = PollerDefaults { image, image_pull_policy, endpoints_role, ..PollerDefaults::default() };
        let now = Now { wall: Timestamp::UNIX_EPOCH, steady: Instant::now() };
        Self { observed, defaults, now, refuses_deployments: false, pod_template: Value::Null }
    }

    fn running(spec: &Value) -> Self {
        let mut world = Self::new("orders-sqs-poller");
        world.set("orders", spec);
        world.settle();
        world.start_pod();
        world
    }

    /// Creates or edits a binding. `spec` is laid over a minimal one.
    fn set(&mut self, name: &str, spec: &Value) {
        let mut binding = json!({
            "metadata": {"name": name, "namespace": "shop", "uid": name, "labels": {"app.kubernetes.io/instance": "argo"}},
            "spec": {"queue": {"url": format!("http://sqs/1/{name}")}, "target": {"url": "http://function/"}},
        });
        binding["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        let watched = Arc::new(DeserializeGuard(Ok(from_value(binding).unwrap())));
        let service = Some(Arc::new(from_value(json!({"spec": {"ports": [{"port": 80}]}})).unwrap()));
        self.observed.bindings.retain(|binding| binding.watched.name_any() != name);
        let leaving = Vec::new();
        self.observed.bindings.push(ObservedBinding {
            watched,
            service,
            has_no_endpoints: false,
            other_reader: None,
            leaving,
            scaling: None,
        });
    }

    fn step(&mut self) -> Plan {
        let plan = plan(&self.observed, &self.defaults, &mut None, self.now);
        for write in &plan.writes {
            match write {
                Write::Apply(Kind::ConfigMap, object) => {
                    self.observed.stored = caches::assignments(&from_value(object.clone()).unwrap());
                }
                Write::Apply(Kind::Deployment, object) if !self.refuses_deployments => {
                    self.observed.deployment = Some(Arc::new(from_value(object.clone()).unwrap()));
                    self.pod_template = object["spec"]["template"].clone();
                }
                Write::Apply(Kind::RoleBinding, _) => self.observed.has_role_binding = true,
                Write::Refresh(_, refresh) => {
                    let annotations = Arc::make_mut(&mut self.observed.pods[0].pod).annotations_mut();
                    annotations.insert(names::REFRESH_ANNOTATION.into(), refresh.to_string());
                }
                _ => {}
            }
        }
        plan
    }

    fn settle(&mut self) -> Plan {
        self.step();
        self.step()
    }

    /// It reports the assignments as they now are.
    fn start_pod(&mut self) {
        let mut pod = self.pod_template.clone();
        (pod["metadata"]["name"], pod["status"]) = (json!("pod"), json!({"podIP": "10.0.0.1"}));
        let assignments = Some(names::digest(&json!(self.stored()).to_string()));
        let reading = Some(Ok(Arc::new(Reports { bindings: Vec::new(), assignments })));
        self.observed.pods.push(ObservedPod { pod: Arc::new(from_value(pod).unwrap()), reading });
    }

    fn stored(&self) -> &Assignments {
        self.observed.stored.as_ref().unwrap()
    }

    /// Each assigned binding's name, batch size and `suspend`.
    fn assigned(&self) -> Vec<(&str, Option<i32>, bool)> {
        self.stored().bindings.iter().map(|(name, each)| (&**name, each.spec.batch_size, each.spec.suspend)).collect()
    }
}

fn shown(plan: &Plan) -> String {
    let show = |write: &Write| match write {
        Write::Apply(_, object) => format!("---\n{}", serde_saphyr::to_string(object).unwrap()),
        other => format!("# {other:?}\n"),
    };
    plan.writes.iter().map(show).collect()
}

fn stalls(plan: &Plan) -> Vec<&str> {
    plan.rollouts.iter().filter_map(|rollout| rollout.as_ref().err()?.message.split(':').next()).collect()
}

fn member(more: &Value) -> Value {
    let mut spec = more.clone();
    spec["pods"]["pool"] = json!("shop");
    spec
}

#[test]
fn a_binding_with_every_default() {
    let mut world = World::new("orders-sqs-poller");
    world.set("orders", &json!({}));
    assert_snapshot!(shown(&world.step()));
}

#[test]
fn a_binding_with_several_pods_and_the_charts_defaults() {
    let mut world = World::new("orders-sqs-poller");
    let usual = json!({"labels": {"team": "platform", "tier": "a"}, "nodeSelector": {"pool": "a"}, "priorityClassName": "high"});
    let repeated = json!([{"name": "AWS_EC2_METADATA_DISABLED", "value": "false"}]);
    (world.defaults.pods, world.defaults.env) = (from_value(usual).unwrap(), from_value(repeated).unwrap());
    let labels = json!({"team": "shop", names::POLLER_LABEL: "another-bindings-selector"});
    world.set("orders", &json!({"pods": {"minReplicas": 2, "labels": labels, "nodeSelector": {"disk": "ssd"}}}));
    assert_snapshot!(shown(&world.step()));
}

#[test]
fn a_pool_with_limits_a_secret_and_routing_to_pods() {
    let mut world = World::new("shop-sqs-pool");
    world.set("mail", &member(&json!({"auth": {"secretRef": {"name": "keys"}}})));
    world.set(
        "orders",
        &member(&json!({"target": {"service": {"name": "f"}}, "limits": {"concurrencyPerEndpoint": 1}})),
    );
    world.step();
    world.start_pod();
    assert_snapshot!(shown(&world.step()));
}

#[test]
fn only_what_kubernetes_cannot_change_in_place_replaces_the_pods() {
    for (edit, replaces) in [
        (json!({"batchSize": 3, "suspend": true, "limits": {"concurrency": 5}}), false),
        (json!({"target": {"url": "http://other/", "timeout": "11h"}, "queue": {"url": "http://sqs/1/other"}}), false),
        (json!({"auth": {"assumeRole": {"arn": "arn:aws:iam::1:role/a"}}}), false),
        (json!({"auth": {"serviceAccountName": "other"}}), true),
        (json!({"auth": {"secretRef": {"name": "keys"}}}), true),
        (json!({"pods": {"resources": {}}}), true),
    ] {
        let mut world = World::running(&json!({}));
        let (template, version) = (world.pod_template.clone(), world.stored().bindings["orders"].version.clone());
        world.set("orders", &edit);
        world.settle();
        assert_eq!(world.pod_template != template, replaces, "{edit}");
        assert!(edit.get("pods").is_some() || world.stored().bindings["orders"].version != version, "{edit}");
    }
}

#[test]
fn an_invalid_or_refused_edit_changes_nothing_but_suspend() {
    for (field, value) in [("batchingWindow", json!("1h")), ("pods", json!({"labels": {"not a label": "x"}}))] {
        let mut world = World::running(&json!({"batchSize": 2}));
        world.refuses_deployments = true;
        for suspend in [false, true, false] {
            world.set("orders", &json!({"batchSize": 3, "suspend": suspend, field: value}));
            world.settle();
            assert_eq!(world.assigned(), [("orders", Some(2), suspend)], "{field}");
        }
    }
}

#[test]
fn a_pod_that_has_not_got_an_edit_is_annotated_a_few_times() {
    let mut world = World::running(&json!({}));
    let refreshes =
        |world: &mut World| world.step().writes.iter().filter(|write| matches!(write, Write::Refresh(..))).count();
    assert_eq!(refreshes(&mut world), 0);
    world.set("orders", &json!({"batchSize": 3}));
    let mut seconds = Vec::new();
    for second in 0..60 {
        world.now.wall = Timestamp::from_second(second).unwrap();
        seconds.extend((refreshes(&mut world) + refreshes(&mut world) == 1).then_some(second));
    }
    assert_eq!((seconds, world.step().again_after), (vec![0, 1, 3, 6, 10], Some(RESYNC)));
}

#[test]
fn newcomers_cannot_change_a_pools_pod_and_its_members_together_can() {
    let mut world = World::new("shop-sqs-pool");
    let other = member(&json!({"batchSize": 3, "auth": {"serviceAccountName": "other"}}));
    world.set("a", &member(&json!({})));
    world.set("b", &member(&json!({})));
    world.settle();
    let template = world.pod_template.clone();
    ["b", "c", "d"].into_iter().for_each(|name| world.set(name, &other));
    assert_eq!(stalls(&world.settle()), ["spec.auth.serviceAccountName"; 3]);
    assert_eq!((world.assigned(), &world.pod_template), (vec![("a", None, false), ("b", None, false)], &template));

    world.set("a", &other);
    assert_eq!(stalls(&world.settle()), [""; 0]);
    assert_eq!((world.assigned().len(), &world.pod_template["spec"]["serviceAccountName"]), (4, &json!("other")));
}

#[test]
fn a_member_that_takes_its_secret_away_does_not_replace_the_pod() {
    let mut world = World::new("shop-sqs-pool");
    world.set("a", &member(&json!({})));
    world.set("b", &member(&json!({"auth": {"secretRef": {"name": "keys"}}})));
    world.settle();
    let template = world.pod_template.clone();
    world.observed.bindings.pop();
    world.settle();
    assert_eq!((world.assigned().len(), &world.pod_template), (1, &template));
}

#[test]
fn a_pool_admits_no_more_than_fits_in_its_config_map() {
    let mut world = World::new("shop-sqs-pool");
    let filter = json!({"pattern": json!({"body": ["x".repeat(4000)]}).to_string()});
    (0..25).for_each(|number| world.set(&format!("b{number}"), &member(&json!({"filters": vec![&filter; 10]}))));
    assert_eq!(stalls(&world.settle()), ["spec.pods.pool"; 5]);
    assert!(json!(world.stored()).to_string().len() < 1 << 20);
}

#[test]
fn a_binding_that_moves_runs_on_until_it_has_arrived() {
    let mut world = World::running(&json!({}));
    world.set("orders", &member(&json!({"suspend": true})));
    let watched = world.observed.bindings.remove(0).watched;
    world.observed.departing.push(Departing { watched, has_arrived: false });
    world.settle();
    assert_eq!(world.assigned(), [("orders", None, true)]);
    world.observed.departing[0].has_arrived = true;
    assert_eq!(shown(&world.step()), "# Delete(Budget)\n# Delete(ConfigMap)\n# Delete(Deployment)\n");
}

#[test]
fn the_grant_to_read_endpoints_outlives_the_pods_that_need_it() {
    let mut world = World::running(
        &json!({"target": {"service": {"name": "f"}, "routing": "Pods"}, "auth": {"serviceAccountName": "old"}}),
    );
    let subjects = |plan: Plan| {
        plan.writes.into_iter().find_map(|write| match write {
            Write::Apply(Kind::RoleBinding, mut object) => Some(object["subjects"].take()),
            _ => None,
        })
    };
    world.set("orders", &json!({}));
    assert_eq!(subjects(world.settle()).unwrap()[0]["name"], "old");
    world.observed.pods.clear();
    assert_eq!(subjects(world.settle()), Some(json!([])));
}

#[test]
fn the_node_role_is_out_of_reach_unless_the_chart_allows_it() {
    for allow_node_role in [false, true] {
        let mut world = World::running(&json!({}));
        world.defaults.allow_node_role = allow_node_role;
        assert_eq!(shown(&world.step()).contains("AWS_EC2_METADATA_DISABLED"), !allow_node_role);
    }
}
