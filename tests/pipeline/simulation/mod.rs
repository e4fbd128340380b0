//! Random settings, traffic and faults from a seed, and what must hold in every case.
//!
//! `SEED=7` runs one seed again, and `SEEDS=10000` runs more of them.

mod incidents;

use std::collections::{HashMap, HashSet};
use std::panic::catch_unwind;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sqs_bridge::emulator::Behaviour;
use sqs_bridge::queue::failure::Failure;
use sqs_bridge::queue::{MAX_BATCH, Operation};
use sqs_bridge::report::Reason;
use sqs_bridge::target::MAX_EVENT_BYTES;
use tokio::time::sleep;

use crate::bucket::{BUCKET, S3Fault};
use crate::function::{Call, busy, error, permanent, refusal, status};
use crate::network::Fault;
use crate::world::{Pod, QueueSettings, World, millis, name_of, names, on_paused_time, pick, seconds, seeds};

const LARGEST_BODY: usize = 2000;
const SMALL_MEMORY: usize = 256 << 10;

#[test]
fn every_seed_keeps_the_guarantees() {
    let fails = |seed: &u64| catch_unwind(|| on_paused_time(async { Simulation::new(*seed).run().await })).is_err();
    let failed: Vec<_> = seeds(120).filter(fails).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed; run one alone with SEED=NUMBER");
}

struct Simulation {
    rng: Rng,
    world: World,
    spec: Value,
    is_fifo: bool,
    max_receives: Option<u32>,
    /// Whether a kill, a drain, a fault of SQS or a lost object may have spent a try with no call.
    has_spent_tries: bool,
    /// With no faults, only routine shutdowns happen, and so no duplicate may.
    has_faults: bool,
    pods: Vec<Pod>,
    draining: Vec<Pod>,
    /// A name is its group's letter and a rising number, with an `x` if the filter rejects it.
    sent: Vec<String>,
    /// For each dead letter, the position of the first call that began after it had arrived.
    dead_before_call: Arc<Mutex<HashMap<String, usize>>>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (is_fifo, has_faults) = (rng.bool(), rng.u8(..4) > 0);
        let visibility = pick(&mut rng, &[0, 2, 10, 30, 120]);
        let max_receives = pick(&mut rng, &[None, None, Some(2), Some(5)]);
        let mut world = World::new(&QueueSettings { fifo: is_fifo, visibility, max_receives })
            .behaving(Behaviour { seed, ..Behaviour::REALISTIC });
        (world.rng, world.memory_limit) = (rng.fork().into(), pick(&mut rng, &[SMALL_MEMORY, 512 << 20]));
        world.checks_invariants = true;
        let (batch_size, window) = pick(&mut rng, &[(1, "0s"), (3, "0s"), (10, "0s"), (10, "2s"), (40, "8s")]);
        let dead_letter = json!({"queue": {"arn": world.dead_letters.arn()}, "onStatus": [422]});
        let retry =
            |attempts| Some(json!({"backoff": "Exponential", "maximumDelay": "1m", "maximumAttempts": attempts}));
        world.offloaded = pick(&mut rng, &[0.0, 0.0, 0.3, 1.0]);
        // A duplicate whose object is gone fails for ever, unless the queue moves it.
        let deletes_payloads = rng.bool() && (max_receives.is_some() || !has_faults);
        let spec = json!({
            "s3Payloads": {"buckets": [BUCKET], "delete": deletes_payloads},
            "deadLetter": pick(&mut rng, &[None, Some(dead_letter)]),
            "retry": pick(&mut rng, &[None, retry(None), retry(Some(1)), retry(Some(3))]),
            "batchSize": batch_size,
            "batchingWindow": window,
            "target": {"timeout": "20s"},
            "limits": {
                "concurrency": pick(&mut rng, &[None, Some(1), Some(4)]),
                "messagesPerSecond": pick(&mut rng, &[None, None, Some(25)]),
            },
            "filters": [{"pattern": r#"{"body": [{"anything-but": {"wildcard": "*x *"}}]}"#}],
        });
        let (pods, draining, sent) = Default::default();
        let dead_before_call = Arc::new(Mutex::new(HashMap::new()));
        let (dead, dead_letters) = (dead_before_call.clone(), world.dead_letters.clone());
        let mut known = 0;
        world.function.before_each_call(move |position| {
            let count = dead_letters.counts()[0];
            if count > std::mem::replace(&mut known, count) {
                for name in names(&dead_letters) {
                    dead.lock().entry(name).or_insert(position);
                }
            }
        });
        Self {
            rng,
            world,
            spec,
            is_fifo,
            max_receives,
            has_spent_tries: false,
            has_faults,
            pods,
            draining,
            sent,
            dead_before_call,
        }
    }

    async fn run(mut self) {
        for _ in 0..self.rng.usize(1..=3) {
            self.pods.push(self.world.start(self.spec.clone()));
        }
        for _ in 0..30 {
            self.disturb();
            sleep(millis(self.rng.u64(..4000))).await;
            self.check_bounds();
            self.check_nothing_is_lost();
        }
        self.world.network.set_faults(|_| None);
        self.world.bucket.set_faults(|_| None);
        self.world.function.takes(millis(50));
        self.world.empties_within(seconds(3600)).await;
        for pod in self.pods.drain(..).chain(self.draining.drain(..)) {
            pod.terminate().await;
        }
        self.check_nothing_is_lost();
        self.check_calls();
        self.check_dead_letters_had_their_attempts();
        self.go_through_an_incident().await;
        self.check_nothing_is_lost();
        self.check_order();
    }

    fn disturb(&mut self) {
        let pod = self.rng.usize(..self.pods.len());
        let disturbance = self.rng.u8(..11);
        self.has_spent_tries |= disturbance <= 2;
        match disturbance {
            0 => {
                let old = std::mem::replace(&mut self.pods[pod], self.world.start(self.spec.clone()));
                old.sigterm();
                self.draining.push(old);
            }
            1 if self.has_faults => self.pods[pod] = self.world.start(self.spec.clone()),
            2 if self.has_faults => self.change_sqs_faults(),
            3 | 4 => self.change_function(),
            5 => self.edit(pod),
            6 if self.has_faults => self.change_s3_faults(),
            _ => self.send(),
        }
    }

    /// The edit stays within the world's spec, so that the checks still know the most that a call may hold.
    fn edit(&mut self, pod: usize) {
        let mut spec = self.spec.clone();
        spec["batchSize"] = json!(self.rng.u64(1..=spec["batchSize"].as_u64().unwrap()));
        spec["unwrapSns"] = json!(self.rng.bool());
        spec["target"]["url"] = json!(pick(&mut self.rng, &["http://function/", "http://other/"]));
        self.world.edit(&self.pods[pod], spec);
    }

    fn send(&mut self) {
        for _ in 0..pick(&mut self.rng, &[1, 3, 12, 25, 80]) {
            let filtered = if self.rng.u8(..10) == 0 { "x" } else { "" };
            let name = format!("{}{:04}{filtered}", self.rng.char('A'..='E'), self.sent.len());
            let padding = if self.rng.u8(..10) == 0 { self.rng.usize(..LARGEST_BODY) } else { 1 };
            self.world.send([format!("{name} {}", "-".repeat(padding))]);
            self.sent.push(name);
        }
    }

    fn change_sqs_faults(&mut self) {
        let (mut rng, share, is_fifo) = (self.rng.fork(), pick(&mut self.rng, &[0.0, 0.1, 0.4, 1.0]), self.is_fifo);
        self.world.network.set_faults(move |operation| {
            let reason = pick(&mut rng, &[Reason::Throttled, Reason::QueueUnreachable, Reason::AccessDenied]);
            let (delay, entries) = (millis(rng.u64(..8000)), rng.usize(1..=MAX_BATCH));
            let own = if operation == Operation::Receive && !is_fifo {
                Fault::Duplicate
            } else {
                Fault::FailEntries(entries)
            };
            let fault = pick(
                &mut rng,
                &[
                    Fault::Error(reason),
                    Fault::Silent,
                    Fault::LostReply,
                    Fault::Slow(delay),
                    Fault::LateReply(delay),
                    own,
                ],
            );
            (rng.f64() < share).then_some(fault)
        });
    }

    fn change_s3_faults(&mut self) {
        let (mut rng, share) = (self.rng.fork(), pick(&mut self.rng, &[0.0, 0.1, 0.4, 1.0]));
        let loses_objects = rng.u8(..4) == 0;
        self.has_spent_tries |= loses_objects;
        self.world.bucket.set_faults(move |_| {
            use S3Fault::*;
            let faults = [Missing, Error, Denied, Silent, CutShort, Stalls, Slow(millis(rng.u64(..8000)))];
            let fault = pick(&mut rng, &faults[usize::from(!loses_objects)..]);
            (rng.f64() < share).then_some(fault)
        });
    }

    fn change_function(&mut self) {
        let (mut rng, longest) = (self.rng.fork(), pick(&mut self.rng, &[5, 200, 6000]));
        let share = if self.has_faults { pick(&mut rng, &[0.0, 0.1, 0.5, 1.0]) } else { 0.0 };
        self.world.function.script(move |call| {
            let duration = millis(rng.u64(..longest));
            match (rng.f64() < share).then(|| rng.u8(..8)) {
                None => (duration, call.failing(|_| false)),
                Some(0) => (duration, error()),
                Some(1) => (seconds(60), call.failing(|_| false)),
                Some(2) => (millis(1), busy()),
                Some(3) => (millis(1), refusal(Reason::TargetUnreachable, Some(duration))),
                Some(4) => (duration, status(422)),
                Some(5) => (duration, call.failing_as(&permanent("no"), |_| rng.u8(..3) == 0)),
                Some(_) => (duration, call.failing(|_| rng.u8(..3) == 0)),
            }
        });
    }

    fn check_bounds(&mut self) {
        self.draining.retain(Pod::is_running);
        assert!(self.pods.iter().all(Pod::is_running), "a poller died");
        for report in self.pods.iter().chain(&self.draining).map(Pod::report) {
            // A poller that holds nothing but failed messages takes one reply, however large.
            assert!(report.held_bytes <= self.world.memory_limit / 4 + 2 * MAX_BATCH * (LARGEST_BODY + 3000));
            assert!(report.open_calls as u64 <= self.spec["limits"]["concurrency"].as_u64().unwrap_or(u64::MAX));
        }
    }

    fn check_nothing_is_lost(&self) {
        let safe = [names(&self.world.queue), names(&self.world.dead_letters), self.world.function.accepted()];
        let safe: HashSet<_> = safe.iter().flatten().collect();
        for name in self.sent.iter().filter(|name| !name.ends_with('x')) {
            assert!(safe.contains(name), "{name} was deleted but not done");
        }
        let accepted: HashSet<_> = self.world.function.accepted().into_iter().collect();
        assert!(self.world.bucket.deleted().is_subset(&accepted), "a payload was deleted but not done");
    }

    fn check_calls(&self) {
        let (calls, dead) = (self.world.function.calls().clone(), names(&self.world.dead_letters));
        for call in &calls {
            assert!(call.names.len() as u64 <= self.spec["batchSize"].as_u64().unwrap());
            assert!(call.event_bytes <= MAX_EVENT_BYTES);
            assert!(call.names.iter().all(|name| !name.starts_with('[')), "a pointer was delivered");
            assert!(call.names.iter().all(|name| !name.ends_with('x')), "a filtered message was delivered");
        }
        let blames_function = |letter| Failure::of(letter).is_some_and(|failure| failure.code != "PayloadMissing");
        for (letter, _) in self.world.dead_letters.contents().iter().filter(|(letter, _)| blames_function(letter)) {
            let name = name_of(letter);
            assert!(
                calls.iter().any(|call| call.singles_out(&name)),
                "{name} was dead-lettered, but never failed by itself"
            );
        }
        if !self.has_faults {
            let mut seen = self.world.function.seen();
            seen.sort_by_key(|name| name[1..].to_owned());
            let wanted: Vec<_> = self.sent.iter().filter(|name| !name.ends_with('x')).cloned().collect();
            assert_eq!((seen, dead.len()), (wanted, 0), "routine work repeated a message");
        }
        self.check_order();
    }

    fn check_order(&self) {
        if self.is_fifo {
            check_order(&self.sent, &self.world.function.calls(), &self.dead_before_call.lock());
        }
    }

    fn attempts(&self) -> Option<u32> {
        self.spec["retry"]["maximumAttempts"]
            .as_u64()
            .map(|count| count as u32)
            .into_iter()
            .chain(self.max_receives)
            .min()
    }

    fn check_dead_letters_had_their_attempts(&self) {
        let calls = self.world.function.calls();
        for (letter, _) in self.world.dead_letters.contents().iter().filter(|_| !self.has_spent_tries) {
            let name = name_of(letter);
            let is_hopeless =
                Failure::of(letter).is_some_and(|failure| ["NotRetryable", "Http422"].contains(&&*failure.code));
            let attempts = calls.iter().filter(|call| call.has(&name)).count() as u32;
            assert!(is_hopeless || Some(attempts) >= self.attempts(), "{name} was given up after {attempts} attempts");
        }
    }
}

/// A message is sent only behind all that precede it in its group: each is done by then, earlier in
/// the same call, or already in the dead-letter queue.
fn check_order(sent: &[String], calls: &[Call], dead_before_call: &HashMap<String, usize>) {
    let mut done_at = HashMap::new();
    for (call, name) in calls.iter().flat_map(|call| call.accepted().into_iter().map(move |name| (call, name))) {
        done_at.entry(name).and_modify(|time| *time = call.ended.min(*time)).or_insert(call.ended);
    }
    for (call_number, call) in calls.iter().enumerate() {
        for (position, name) in call.names.iter().enumerate() {
            let precedes = |other: &&String| other[..1] == name[..1] && *other < name && !other.ends_with('x');
            for earlier in sent.iter().filter(precedes) {
                let is_done = done_at.get(earlier).is_some_and(|time| *time <= call.at);
                let is_dead = dead_before_call.get(earlier).is_some_and(|first| *first <= call_number);
                let may_pass = is_done || is_dead || call.names[..position].contains(earlier);
                let history = || calls.iter().filter(|call| call.has(name) || call.has(earlier)).collect::<Vec<_>>();
                assert!(may_pass, "{name} overtook {earlier}: {:?}", history());
            }
        }
    }
}
