//! A queue, its dead-letter queue, a function, and the pods between them.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use sqs_bridge::assignment::DEFAULT_MEMORY_LIMIT;
use sqs_bridge::emulator::{Behaviour, Broker, MemoryQueue};
use sqs_bridge::poller::{MemoryBudget, Poller, Setup};
use sqs_bridge::queue::pointer::Pointer;
use sqs_bridge::queue::{Message, Outgoing};
use sqs_bridge::report::Reason;
use sqs_bridge::report::{Claim, Report};
use sqs_bridge::settings::Settings;
use sqs_bridge::settings::manifest::Binding;
use sqs_bridge::target::Target;
use sqs_bridge::telemetry::{BindingMetrics, Metrics};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::bucket::Bucket;
use crate::function::Function;
use crate::network::Network;

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Runs `test` on paused time, in a runtime of its own.
pub fn on_paused_time<T>(test: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(test)
}

/// `SEED=7` asks for one seed, `SEEDS=1000` for that many, and `FIRST_SEED` says where they start.
pub fn seeds(default_count: u64) -> Range<u64> {
    let variable = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = variable("FIRST_SEED").unwrap_or(0);
    variable("SEED").map_or(first..first + variable("SEEDS").unwrap_or(default_count), |seed| seed..seed + 1)
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    rng.choice(choices).unwrap().clone()
}

/// Fails unless the condition comes to hold within the limit. Gives the time that it took.
pub async fn within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < limit, "not within {limit:?}: {what}");
        sleep((limit / 500).clamp(millis(5), seconds(1))).await;
    }
    start.elapsed()
}

#[derive(Clone, Copy)]
pub struct QueueSettings {
    pub fifo: bool,
    pub visibility: u64,
    pub max_receives: Option<u32>,
}

pub const STANDARD: QueueSettings = QueueSettings { fifo: false, visibility: 30, max_receives: None };
pub const FIFO: QueueSettings = QueueSettings { fifo: true, ..STANDARD };

pub struct World {
    pub broker: Broker,
    pub queue: MemoryQueue,
    pub dead_letters: MemoryQueue,
    pub network: Network,
    pub function: Function,
    pub bucket: Bucket,
    /// The share of bodies that are sent as pointers to the bucket.
    pub offloaded: f64,
    /// What each pod has, unless they all share `shared_memory`.
    pub memory_limit: usize,
    pub shared_memory: Option<MemoryBudget>,
    /// Gives each pod its seed.
    pub rng: RefCell<Rng>,
    /// Whether pods check their invariants at every step, which is slow when they hold many messages.
    pub checks_invariants: bool,
    fifo: bool,
}

impl World {
    pub fn new(settings: &QueueSettings) -> Self {
        // Ids come from this thread's generator. They change the size of events, and so how batches are cut.
        fastrand::seed(0);
        let (broker, suffix) = (Broker::default(), if settings.fifo { ".fifo" } else { "" });
        let dead_letters = broker.create(&format!("dead{suffix}"), &[]).unwrap();
        let visibility = settings.visibility.to_string();
        let policy = |count| json!({"deadLetterTargetArn": dead_letters.arn(), "maxReceiveCount": count}).to_string();
        let policy = settings.max_receives.map(policy);
        let mut attributes = vec![("VisibilityTimeout", visibility.as_str())];
        attributes.extend(policy.as_deref().map(|policy| ("RedrivePolicy", policy)));
        let queue = broker.create(&format!("q{suffix}"), &attributes).unwrap();
        for queue in [&queue, &dead_letters] {
            queue.set_behaviour(Behaviour::REALISTIC);
        }
        Self {
            broker,
            network: Network::new(queue.clone()),
            queue,
            dead_letters,
            function: Function::new(),
            bucket: Bucket::default(),
            offloaded: 0.0,
            shared_memory: None,
            memory_limit: DEFAULT_MEMORY_LIMIT,
            rng: Rng::with_seed(1).into(),
            checks_invariants: false,
            fifo: settings.fifo,
        }
    }

    /// For tests of exact batches and times: receives are full and in order, and every call to SQS takes 20 ms.
    pub fn ideal(settings: &QueueSettings) -> Self {
        Self::new(settings).behaving(Behaviour { round_trip: millis(20), ..Behaviour::IDEAL })
    }

    pub fn behaving(self, behaviour: Behaviour) -> Self {
        self.dead_letters.set_behaviour(behaviour.clone());
        self.queue.set_behaviour(behaviour);
        self
    }

    /// On a FIFO queue, a body's first character is its group.
    pub fn send(&self, bodies: impl IntoIterator<Item = impl Display>) {
        for body in bodies {
            let body = body.to_string();
            self.send_in_group(&body[..1], &body);
        }
    }

    /// A standard queue is not told the group.
    pub fn send_in_group(&self, group: impl Display, body: &str) {
        let is_offloaded = self.offloaded > 0.0 && fastrand::f64() < self.offloaded;
        self.send_message(group, if is_offloaded { self.bucket.offload(body) } else { Outgoing::new(body) });
    }

    pub fn send_message(&self, group: impl Display, mut message: Outgoing) {
        if self.fifo {
            message.message_group_id = Some(group.to_string());
            message.message_deduplication_id = Some(format!("{:032x}", fastrand::u128(..)));
        }
        self.queue.send(message).unwrap();
    }

    pub fn settings(&self, mut spec: Value) -> Settings {
        spec["queue"] = json!({"arn": self.queue.arn()});
        if spec["target"]["service"].is_null() {
            spec["target"]["url"] = json!(spec["target"]["url"].as_str().unwrap_or("http://function/"));
        }
        Settings::check(&serde_json::from_value(spec).unwrap()).unwrap()
    }

    pub fn start(&self, spec: Value) -> Pod {
        self.start_calling(self.function.clone(), spec)
    }

    pub fn start_calling<T: Target>(&self, target: T, spec: Value) -> Pod<T> {
        let binding = self.binding(spec);
        let (metrics, stop) =
            (BindingMetrics::new(&Metrics::new().unwrap(), &binding).unwrap(), CancellationToken::new());
        let (sender, reports) = watch::channel(Report::default());
        let (setup, taken) = (watch::Sender::new(self.setup(target, binding)), watch::Sender::new(Claim::NONE));
        let poller = Poller {
            setup: setup.subscribe(),
            taken: taken.subscribe(),
            memory: self.shared_memory.clone().unwrap_or_else(|| MemoryBudget::new(self.memory_limit)),
            metrics: metrics.clone(),
            reports: sender,
            tracer: None,
            seed: self.rng.borrow_mut().u64(..),
        };
        let (checks_invariants, its_stop) = (self.checks_invariants, stop.clone());
        let task = tokio::spawn(async move {
            if checks_invariants { poller.run_checked(its_stop).await } else { poller.run(its_stop).await }
        });
        Pod { task: AbortOnDropHandle::new(task), stop, reports, metrics, setup, taken }
    }

    /// Gives a running pod a new spec.
    pub fn edit(&self, pod: &Pod, spec: Value) {
        self.edit_calling(pod, self.function.clone(), spec);
    }

    pub fn edit_calling(&self, pod: &Pod, function: Function, spec: Value) {
        pod.setup.send_replace(self.setup(function, self.binding(spec)));
    }

    fn binding(&self, spec: Value) -> Binding {
        Binding { namespace: "test".into(), name: "test".into(), settings: self.settings(spec) }
    }

    fn setup<T>(&self, target: T, binding: Binding) -> Arc<Setup<Network, T>> {
        let share = binding.settings.capacity.shares.each;
        let payloads = Arc::new(self.bucket.clone());
        Setup {
            queue: self.network.clone(),
            target,
            payloads,
            binding,
            share,
            version: String::new(),
            on_call_end: None,
        }
        .into()
    }

    /// How many messages are in the queue, hidden or not.
    pub fn depth(&self) -> u64 {
        self.queue.counts().iter().sum()
    }

    pub async fn empties_within(&self, limit: Duration) -> Duration {
        within(limit, "the queue empties", || self.depth() == 0).await
    }

    /// The receives spent on the messages that are still queued.
    pub fn tries_spent(&self) -> u32 {
        self.queue.contents().iter().map(|(_, receives)| receives).sum()
    }
}

/// The message's body up to its first space, which is also the key of an offloaded one.
pub fn name_of(message: &Message) -> String {
    Pointer::of(message).map_or_else(|| message.body.text().split(' ').next().unwrap().into(), |pointer| pointer.key)
}

pub fn names(queue: &MemoryQueue) -> Vec<String> {
    queue.contents().iter().map(|(message, _)| name_of(message)).collect()
}

/// Dropping it is SIGKILL.
pub struct Pod<T = Function> {
    setup: watch::Sender<Arc<Setup<Network, T>>>,
    pub taken: watch::Sender<Claim>,
    task: AbortOnDropHandle<()>,
    stop: CancellationToken,
    reports: watch::Receiver<Report>,
    pub metrics: BindingMetrics,
}

impl<T> Pod<T> {
    pub fn report(&self) -> Report {
        self.reports.borrow().clone()
    }

    /// Why it is not ready, or else why it is degraded.
    pub fn reason(&self) -> Option<Reason> {
        let report = self.report();
        report.not_ready.or(report.degraded).map(|problem| problem.reason)
    }

    pub fn is_running(&self) -> bool {
        !self.task.is_finished()
    }

    pub fn sigterm(&self) {
        self.stop.cancel();
    }

    /// Gives the time that draining took.
    pub async fn terminate(self) -> Duration {
        let start = Instant::now();
        self.sigterm();
        self.task.await.unwrap();
        start.elapsed()
    }
}
