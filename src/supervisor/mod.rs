//! Starts, edits and drains the pollers of one process. `poller`, `run` and `dev` all work through it.
//!
//! An edit that keeps a binding's queue is passed to its running poller, which keeps what it holds. One that
//! names another queue starts a successor, and the two share the binding's limits while the first drains.

mod board;
mod member;
mod peers;
pub mod pod;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tracing::info;

use self::board::Board;
use self::member::Member;
use self::peers::Asker;
use crate::poller::{CallWatcher, MemoryBudget, Setup};
use crate::queue::{Identity, SqsClients};
use crate::report::Claim;
use crate::s3::Buckets;
use crate::scaling::Share;
use crate::settings::manifest::Binding;
use crate::target::{HttpTarget, ReplyMemory, Route};
use crate::telemetry::admin::Server;
use crate::telemetry::{BindingMetrics, Metrics, Traces};

/// The allocator keeps freed memory for a moment, which is faster. After large messages that can be 30 MiB,
/// for which a limit below this has no room.
const SMALL_MEMORY_LIMIT: usize = 192 << 20;

/// A binding, and all that it takes to run it here.
pub struct Job {
    pub binding: Binding,
    /// The way to the function. Without one, the poller reports on the queue but receives nothing.
    pub route: Option<Route>,
    pub identity: Identity,
    pub mounts: PathBuf,
    pub share: Share,
    pub version: String,
}

pub struct Supervisor {
    metrics: Metrics,
    traces: Traces,
    memory: MemoryBudget,
    reply_memory: ReplyMemory,
    clients: SqsClients,
    board: Board,
    on_call_end: Option<CallWatcher>,
    /// The pollers, oldest first.
    members: Vec<Member>,
}

impl Supervisor {
    /// All pollers together stay within `memory_limit` bytes.
    pub fn new(memory_limit: usize) -> anyhow::Result<Self> {
        #[cfg(unix)]
        raise_open_file_limit();
        if memory_limit < SMALL_MEMORY_LIMIT {
            mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
        }
        Ok(Self {
            metrics: Metrics::new()?,
            traces: Traces::from_env(),
            memory: MemoryBudget::new(memory_limit),
            reply_memory: ReplyMemory::new(memory_limit),
            clients: SqsClients::default(),
            board: Board::default(),
            on_call_end: None,
            members: Vec::new(),
        })
    }

    /// Applies to the bindings that are assigned after this.
    pub fn watch_calls(&mut self, watcher: CallWatcher) {
        self.on_call_end = Some(watcher);
    }

    /// Adds a binding, or edits the one of that name. A new poller makes no call until the supervisor runs.
    pub async fn assign(&mut self, job: Job) -> anyhow::Result<BindingMetrics> {
        let Job { binding, route, identity, mounts, share, version } = job;
        let queue = self.clients.queue(&binding.settings.queue, &identity).await;
        let target = HttpTarget::new(route, &binding.settings, mounts, self.reply_memory.clone());
        let buckets = binding.settings.s3_payloads.as_ref().map_or(&[][..], |payloads| &payloads.buckets);
        let payloads = Arc::new(Buckets::new(buckets, &binding.settings.queue, identity));
        let setup = Setup { queue, target, payloads, binding, share, version, on_call_end: self.on_call_end.clone() };
        let Binding { namespace, name, settings } = &setup.binding;
        let mut namesakes = self.members.iter().filter(|member| member.is_named(namespace, name));
        if let Some(member) = namesakes.clone().find(|member| !member.is_leaving() && member.reads(&settings.queue)) {
            member.edit(setup);
            return Ok(member.metrics());
        }
        // A poller that is still draining may have series with the same labels.
        let metrics = match namesakes.find(|member| member.queue_name() == settings.queue.name) {
            Some(member) => member.metrics(),
            None => BindingMetrics::new(&self.metrics, &setup.binding)?,
        };
        self.remove(namespace, name);
        self.members.push(Member::new(setup, self.memory.clone(), metrics.clone(), self.traces.tracer()));
        Ok(metrics)
    }

    /// Drains a binding's poller, and then forgets it.
    fn remove(&mut self, namespace: &str, name: &str) {
        self.members.iter_mut().filter(|member| member.is_named(namespace, name)).for_each(Member::leave);
    }

    /// Whether a binding of this name has a poller, even one that is draining.
    fn has(&self, name: &str) -> bool {
        self.members.iter().any(|member| member.setup().binding.name == name)
    }

    /// Starts the new pollers and forgets those that have ended. `taken_elsewhere` gives what other processes
    /// may be using of a binding's limits.
    fn tend(&mut self, stop: &CancellationToken, taken_elsewhere: impl Fn(Asker<'_>) -> Claim) {
        self.members.retain(|member| !member.has_ended());
        for (position, member) in self.members.iter().enumerate() {
            let setup = member.setup();
            let Binding { namespace, name, settings } = &setup.binding;
            if settings.capacity.limits.any() {
                let predecessors = self.members[..position].iter().filter(|other| other.is_named(namespace, name));
                let is_draining = member.is_leaving() || stop.is_cancelled();
                let elsewhere =
                    taken_elsewhere(Asker { binding: name, is_draining, longest_drain: settings.grace_period() });
                member.set_taken(predecessors.map(Member::claim_as_predecessor).fold(elsewhere, Claim::plus));
            }
        }
        self.members.iter_mut().for_each(|member| member.start(stop));
        self.board.show(&self.members);
    }

    async fn serve(&self, address: SocketAddr) -> anyhow::Result<Server> {
        self.board.show(&self.members);
        let server = Server::start(address, self.board.router(self.metrics.clone())).await?;
        info!("metrics and status at http://{}", server.address);
        Ok(server)
    }

    /// Runs the bindings that it has until `stop` is cancelled and every poller has drained.
    pub async fn run(mut self, admin_address: Option<SocketAddr>, stop: &CancellationToken) -> anyhow::Result<()> {
        let _admin = match admin_address {
            Some(address) => Some(self.serve(address).await?),
            None => None,
        };
        self.tend(stop, |_| Claim::NONE);
        for member in &mut self.members {
            member.ended().await;
        }
        self.traces.flush().await;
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
