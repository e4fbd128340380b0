//! A queue, its dead-letter queue, a function, and the pods between them.

use std::fmt::Display;
use std::time::Duration;

use serde_json::{Value, json};
use sqs_bridge::api::assignment::DEFAULT_MEMORY_LIMIT;
use sqs_bridge::api::manifest::Binding;
use sqs_bridge::api::report::Report;
use sqs_bridge::api::{Reason, Settings};
use sqs_bridge::emulator::{Broker, MemoryQueue};
use sqs_bridge::poller::Poller;
use sqs_bridge::queue::Outgoing;
use sqs_bridge::telemetry::{BindingMetrics, Metrics};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::function::Function;
use crate::network::Network;

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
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
    pub memory_limit: usize,
    pub seed: u64,
    fifo: bool,
}

impl World {
    pub fn new(settings: &QueueSettings) -> Self {
        let (broker, suffix) = (Broker::default(), if settings.fifo { ".fifo" } else { "" });
        let dead_letters = broker.create(&format!("dead{suffix}"), &[]).unwrap();
        let visibility = settings.visibility.to_string();
        let policy = |count| json!({"deadLetterTargetArn": dead_letters.arn(), "maxReceiveCount": count}).to_string();
        let policy = settings.max_receives.map(policy);
        let mut attributes = vec![("VisibilityTimeout", visibility.as_str())];
        attributes.extend(policy.as_deref().map(|policy| ("RedrivePolicy", policy)));
        let queue = broker.create(&format!("q{suffix}"), &attributes).unwrap();
        Self {
            broker,
            network: Network::new(queue.clone()),
            queue,
            dead_letters,
            function: Function::new(),
            memory_limit: DEFAULT_MEMORY_LIMIT,
            seed: 1,
            fifo: settings.fifo,
        }
    }

    /// On a FIFO queue, a body's first character is its group.
    pub fn send(&self, bodies: impl IntoIterator<Item = impl Display>) {
        for body in bodies {
            let mut message = Outgoing::new(body.to_string());
            if self.fifo {
                message.message_group_id = Some(message.message_body[..1].into());
                message.message_deduplication_id = Some(fastrand::u128(..).to_string());
            }
            self.queue.send(message).unwrap();
        }
    }

    pub fn settings(&self, mut spec: Value) -> Settings {
        spec["queue"] = json!({"arn": self.queue.arn()});
        spec["target"]["url"] = json!("http://function/");
        Settings::check(&serde_json::from_value(spec).unwrap()).unwrap()
    }

    pub fn start(&self, spec: Value) -> Pod {
        let binding = Binding { namespace: "test".into(), name: "test".into(), settings: self.settings(spec) };
        let (metrics, stop) =
            (BindingMetrics::new(&Metrics::new().unwrap(), &binding).unwrap(), CancellationToken::new());
        let (sender, reports) = watch::channel(Report::default());
        let poller = Poller {
            queue: self.network.clone(),
            target: self.function.clone(),
            share: binding.settings.capacity.shares.each,
            binding,
            memory_limit: self.memory_limit,
            metrics: metrics.clone(),
            reports: sender,
            seed: self.seed,
        };
        Pod { task: AbortOnDropHandle::new(tokio::spawn(poller.run(stop.clone()))), stop, reports, metrics }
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

/// The bodies in a queue, up to their first space.
pub fn names(queue: &MemoryQueue) -> Vec<String> {
    queue.contents().iter().map(|(message, _)| message.body.text().split(' ').next().unwrap().into()).collect()
}

/// Dropping it is SIGKILL.
pub struct Pod {
    task: AbortOnDropHandle<()>,
    stop: CancellationToken,
    reports: watch::Receiver<Report>,
    pub metrics: BindingMetrics,
}

impl Pod {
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
