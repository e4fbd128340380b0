//! What the tasks of all executions share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;
use uuid::Uuid;

use super::chained::Callees;
use super::core::LONGEST_DELAY_SECONDS;
use super::dead_letters::DeadLetters;
use super::directory::Directory;
use super::names;
use super::schedule::Schedule;
use super::store::{Catalog, Error, Leases, Log, Store};
use crate::host::environment::Environment;
use crate::host::pool::Pool;
use crate::queue::QueueAddress;
use crate::telemetry::HostMetrics;

/// So many asynchronous executions may be read and waiting for a worker, for each worker and besides.
const TURNS_PER_WORKER: usize = 4;
const SPARE_TURNS: usize = 16;

pub struct Options {
    pub store: Store,
    pub execution_timeout: Duration,
    /// How long an execution is kept after its end.
    pub retention: Duration,
    /// How long one is kept after its caller has gone.
    pub keep_abandoned: Duration,
    pub dead_letter_queue: Option<QueueAddress>,
    /// The URLs of the functions that chained invokes call, by name.
    pub functions: BTreeMap<String, Url>,
}

impl Options {
    pub const LONGEST_EXECUTION: Duration = Duration::from_secs(LONGEST_DELAY_SECONDS);

    /// The default place is the container's own disk, which a long retention could fill.
    pub fn with_defaults(store: Store) -> Self {
        let two_weeks = Duration::from_hours(14 * 24);
        Self {
            execution_timeout: Self::LONGEST_EXECUTION,
            retention: if store.is_chosen { two_weeks } else { Duration::from_hours(1) },
            keep_abandoned: two_weeks,
            dead_letter_queue: None,
            functions: BTreeMap::new(),
            store,
        }
    }
}

/// The parts of the host that durable executions use.
pub struct Surroundings {
    pub pool: Arc<Pool>,
    pub workers: usize,
    pub metrics: HostMetrics,
    pub tasks: TaskTracker,
    pub stop: CancellationToken,
}

pub struct Backend {
    pub options: Options,
    pub host: Surroundings,
    /// The id of this process.
    pub id: String,
    pub function_name: String,
    pub function_arn: String,
    pub catalog: Catalog,
    pub leases: Leases,
    pub directory: Directory,
    pub schedule: Schedule,
    pub turns: Arc<Semaphore>,
    pub callees: Callees,
    pub dead_letters: DeadLetters,
    /// Each caller whose execution waits for a callback holds a clone, as another host may get that callback.
    pub callback_waiters: Arc<()>,
}

impl Backend {
    pub fn new(options: Options, host: Surroundings, environment: &Environment) -> anyhow::Result<Self> {
        let (id, function_name) = (Uuid::new_v4().simple().to_string(), environment.function_name.clone());
        Ok(Self {
            catalog: Catalog::new(&options.store, &function_name),
            leases: Leases::new(&options.store, &function_name, &id),
            directory: Directory::default(),
            schedule: Schedule::new(host.metrics.open_executions.clone()),
            turns: Semaphore::new(SPARE_TURNS + TURNS_PER_WORKER * host.workers).into(),
            callees: Callees::new(options.functions.clone())?,
            dead_letters: DeadLetters::new(options.dead_letter_queue.clone()),
            callback_waiters: Arc::default(),
            function_arn: environment.function_arn.clone(),
            function_name,
            id,
            options,
            host,
        })
    }

    pub fn folder(&self, name: &str) -> String {
        names::folder(&self.function_name, name)
    }

    pub async fn read_log(&self, name: &str) -> Result<Log, Error> {
        Log::read(&self.options.store, &self.folder(name)).await
    }

    pub fn arn(&self, name: &str, id: &str) -> String {
        names::arn(&self.function_arn, name, id)
    }
}
