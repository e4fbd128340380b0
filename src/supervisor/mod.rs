//! The pollers of one process and their admin server: what `poller`, `run` and `dev` share.

use std::net::SocketAddr;
use std::path::Path;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, info_span};

use crate::poller::{MemoryBudget, Poller};
use crate::queue::{Identity, SqsQueue};
use crate::report::Report;
use crate::report::{Problem, Reason};
use crate::scaling::Share;
use crate::settings::manifest::Binding;
use crate::target::{HttpTarget, ReplyMemory, Route};
use crate::telemetry::admin::{self, Server};
use crate::telemetry::{BindingMetrics, Metrics};

pub struct Supervisor {
    metrics: Metrics,
    memory: MemoryBudget,
    reply_memory: ReplyMemory,
    pollers: Vec<Poller<SqsQueue, HttpTarget>>,
}

impl Supervisor {
    /// All pollers together stay within `memory_limit` bytes.
    pub fn new(memory_limit: usize) -> anyhow::Result<Self> {
        #[cfg(unix)]
        raise_open_file_limit();
        let (memory, reply_memory) = (MemoryBudget::new(memory_limit), ReplyMemory::new(memory_limit));
        Ok(Self { metrics: Metrics::new()?, memory, reply_memory, pollers: Vec::new() })
    }

    /// Makes no call yet. With no `route`, the poller reports on the queue but receives nothing.
    pub async fn add(
        &mut self,
        binding: Binding,
        route: Option<Route>,
        identity: &Identity,
        mounts: &Path,
        share: Share,
    ) -> anyhow::Result<BindingMetrics> {
        let metrics = BindingMetrics::new(&self.metrics, &binding)?;
        let not_ready = Some(Problem::new(Reason::Starting, "the poller is starting"));
        let report =
            Report { namespace: binding.namespace.clone(), name: binding.name.clone(), not_ready, ..Report::default() };
        self.pollers.push(Poller {
            queue: SqsQueue::new(&binding.settings.queue, identity).await,
            target: HttpTarget::new(route, &binding.settings, mounts.into(), self.reply_memory.clone()),
            binding,
            share,
            memory: self.memory.clone(),
            metrics: metrics.clone(),
            reports: watch::Sender::new(report),
            seed: fastrand::u64(..),
        });
        Ok(metrics)
    }

    /// Runs until `stop` is cancelled and every poller has drained.
    pub async fn run(self, admin_address: Option<SocketAddr>, stop: &CancellationToken) -> anyhow::Result<()> {
        let router =
            admin::router(self.metrics, self.pollers.iter().map(|poller| poller.reports.subscribe()).collect());
        let _admin = match admin_address {
            Some(address) => Some(Server::start(address, router).await?),
            None => None,
        }
        .inspect(|admin| info!("metrics and status at http://{}", admin.address));

        let mut tasks = JoinSet::new();
        for poller in self.pollers {
            let Binding { namespace, name, settings } = &poller.binding;
            let span = info_span!("binding", namespace, name);
            span.in_scope(|| info!(queue = settings.queue.url, "starting"));
            tasks.spawn(poller.run(stop.clone()).instrument(span));
        }
        while let Some(finished) = tasks.join_next().await {
            finished?;
        }
        Ok(())
    }
}

/// Every open call is a socket, and the usual soft limit of 1,024 would be met long before any limit of ours.
#[cfg(unix)]
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
}
