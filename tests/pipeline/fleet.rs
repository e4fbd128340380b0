//! A function made of pods that take time to start, and a controller that scales it with the real scaler.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use sqs_bridge::report::{Problem, Reason, SizedBy};
use sqs_bridge::scaling::function::{FunctionScaler, Pods, Reading};
use sqs_bridge::target::{Outcome, Target};
use tokio::time::{Instant, sleep};

use crate::function::{Function, busy, refusal};
use crate::world::{Pod, World, millis};

const STEP: Duration = millis(500);

struct Replica {
    id: u64,
    ready_at: Instant,
    open_calls: usize,
    is_retiring: bool,
}

impl Replica {
    fn takes_calls(&self) -> bool {
        self.ready_at <= Instant::now() && !self.is_retiring
    }
}

/// Its calls are those of the world's function. A pod refuses more of them than it has workers.
#[derive(Clone)]
struct Fleet {
    function: Function,
    workers: usize,
    replicas: Arc<Mutex<Vec<Replica>>>,
}

struct Seat<'a>(&'a Fleet, u64);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.replicas.lock().iter_mut().find(|replica| replica.id == self.1).unwrap().open_calls -= 1;
    }
}

impl Fleet {
    fn seat(&self) -> Result<Seat<'_>, Outcome> {
        let mut replicas = self.replicas.lock();
        match replicas.iter_mut().filter(|replica| replica.takes_calls()).min_by_key(|replica| replica.open_calls) {
            None => Err(refusal(Reason::TargetUnreachable, None)),
            Some(replica) if replica.open_calls >= self.workers => Err(busy()),
            Some(replica) => {
                replica.open_calls += 1;
                Ok(Seat(self, replica.id))
            }
        }
    }
}

impl Target for Fleet {
    async fn refresh(&self) -> Result<(), Problem> {
        Ok(())
    }

    fn endpoints(&self) -> usize {
        self.replicas.lock().iter().filter(|replica| replica.takes_calls()).count()
    }

    fn has_pods(&self) -> bool {
        self.endpoints() > 0
    }

    async fn call(&self, call: &sqs_bridge::target::Call) -> Outcome {
        match self.seat() {
            Ok(_seat) => self.function.call(call).await,
            Err(refusal) => {
                sleep(millis(1)).await;
                refusal
            }
        }
    }
}

pub struct Cluster {
    fleet: Fleet,
    poller: Pod<Fleet>,
    scaler: FunctionScaler,
    bounds: sqs_bridge::scaling::function::Bounds,
    start_time: Duration,
    created: u64,
    /// The replicas after each step.
    pub history: Vec<u32>,
    pub sized_by: SizedBy,
}

impl Cluster {
    /// `spec` needs no target but for the fields of `scale` that are not the defaults.
    pub fn new(world: &World, mut spec: Value, workers: usize, start_time: Duration) -> Self {
        spec["target"]["service"] = json!({"name": "f"});
        spec["target"]["scale"]["deployment"] = json!("f");
        let most = &mut spec["target"]["scale"]["maxReplicas"];
        *most = json!(most.as_u64().unwrap_or(100));
        let fleet = Fleet { function: world.function.clone(), workers, replicas: Arc::default() };
        Self {
            bounds: world.settings(spec.clone()).target.scale.unwrap().bounds,
            poller: world.start_calling(fleet.clone(), spec),
            fleet,
            scaler: FunctionScaler::new(Instant::now()),
            start_time,
            created: 0,
            history: Vec::new(),
            sized_by: SizedBy::Idle,
        }
    }

    pub async fn run_for(&mut self, time: Duration) {
        for _ in 0..steps(time) {
            sleep(STEP).await;
            self.step(Instant::now());
        }
    }

    fn step(&mut self, now: Instant) {
        let (report, mut replicas) = (self.poller.report(), self.fleet.replicas.lock());
        let (asked_for, ready) =
            (replicas.len() as u32, replicas.iter().filter(|each| each.ready_at <= now).count() as u32);
        let reading = Reading {
            loads: Vec::from_iter(report.load),
            events_per_second: report.events_per_second,
            ..Reading::default()
        };
        let pods = Pods { asked_for, ready, are_starting: ready < asked_for };
        let decision = self.scaler.decide(self.bounds, pods, &[reading], now);
        for _ in asked_for..decision.replicas {
            self.created += 1;
            replicas.push(Replica {
                id: self.created,
                ready_at: now + self.start_time,
                open_calls: 0,
                is_retiring: false,
            });
        }
        replicas.sort_by_key(|replica| {
            (std::cmp::Reverse(replica.ready_at <= now), replica.is_retiring, std::cmp::Reverse(replica.open_calls))
        });
        for (position, replica) in (0..).zip(replicas.iter_mut()) {
            replica.is_retiring = position >= decision.replicas;
        }
        replicas.retain(|replica| !replica.is_retiring || replica.open_calls > 0);
        if replicas.len() as u32 != asked_for {
            self.scaler.scaled_to(replicas.len() as u32, now);
        }
        self.history.push(replicas.len() as u32);
        self.sized_by = decision.sized_by;
    }

    pub fn most_replicas(&self) -> u32 {
        self.history.iter().copied().max().unwrap_or_default()
    }

    pub fn last(&self, time: Duration) -> &[u32] {
        &self.history[self.history.len() - steps(time)..]
    }
}

pub fn steps(time: Duration) -> usize {
    time.div_duration_f64(STEP) as usize
}
