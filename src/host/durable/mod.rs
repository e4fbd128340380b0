//! The backend of Lambda's durable functions, for AWS's unchanged SDKs.
//!
//! One call spans a whole execution. A checkpoint is stored before it is acknowledged, and an
//! execution is named for its messages, so that their redelivery resumes it.

mod api;
mod credentials;
mod execution;
mod history;
mod log;
mod operation;
mod store;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio::time::timeout_at;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use self::api::Directory;
use self::credentials::Chain;
use self::execution::Execution;
use self::log::Error;
pub use self::store::Store;
use super::environment::Environment;
use super::invocation::{Answer, Invocation};
use super::pool::{Pool, Seat};
use crate::telemetry::admin::Server;
use crate::telemetry::{HostMetrics, Raised};

/// New executions are refused while the events of the open ones take this much.
const MAX_OPEN_BYTES: usize = 256 << 20;
const OVERHEAD_BYTES: usize = 24 << 10;

pub struct Durable {
    store: Store,
    pool: Arc<Pool>,
    directory: Directory,
    room: Semaphore,
    function_name: String,
    function_arn: String,
    metrics: HostMetrics,
    stop: CancellationToken,
    _api: Server,
    _sweeper: AbortOnDropHandle<()>,
}

impl Durable {
    /// Points the handler's SDK at this backend.
    pub async fn start(
        store: Store,
        environment: &mut Environment,
        pool: Arc<Pool>,
        metrics: HostMetrics,
        stop: CancellationToken,
    ) -> anyhow::Result<Self> {
        let directory = Directory::default();
        let api = Server::start((Ipv4Addr::LOCALHOST, 0).into(), api::router(directory.clone())).await?;
        environment.variables.insert("AWS_ENDPOINT_URL_LAMBDA", format!("http://{}", api.address));
        // The SDK signs its checkpoints, and any keys will do.
        if Chain::new().await.is_empty().await {
            environment
                .variables
                .extend(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, "none".into())));
        }
        Ok(Self {
            _sweeper: AbortOnDropHandle::new(tokio::spawn(store.clone().sweep())),
            _api: api,
            room: Semaphore::new(MAX_OPEN_BYTES),
            function_name: environment.function_name.clone(),
            function_arn: environment.function_arn.clone(),
            store,
            pool,
            directory,
            metrics,
            stop,
        })
    }

    /// If the caller goes away or its deadline passes, the checkpoints stay for a redelivery.
    pub async fn execute(&self, call: Invocation, seat: Seat) -> Answer {
        let (name, deadline) = (self.name(&call.payload), call.deadline);
        let room = self.room.try_acquire_many((call.payload.len() + OVERHEAD_BYTES) as u32);
        let (Ok(_room), Some(_listed)) = (room, Listed::new(&self.directory, &name)) else { return Answer::Busy };
        let _open = Raised::new(&self.metrics.open_executions);
        let run = async { Execution::open(self, &name, call).await?.run(seat).await };
        let (result, answer) = match timeout_at(deadline, run).await {
            Ok(Ok(Some(answer @ Answer::Result(_)))) => ("succeeded", answer),
            Ok(Ok(Some(answer))) => ("failed", answer),
            Ok(Ok(None)) => {
                ("moved", Answer::Unavailable("the host is shutting down; another can resume the execution"))
            }
            // Not a refusal, or the two callers would take it from each other by turns.
            Ok(Err(error @ Error::Fenced)) => ("moved", Answer::error("ExecutionMoved", &error.to_string())),
            Ok(Err(error @ Error::Store(_))) => {
                warn!(execution = name, "{error}");
                return Answer::Unavailable("the checkpoint store fails; see the host's log");
            }
            Err(_) => ("timed_out", Answer::error("Sandbox.Timedout", "the execution outlasted the call's deadline")),
        };
        self.metrics.executions.with_label_values(&[result]).inc();
        answer
    }

    /// The same for the same SQS messages in any order, and new each time for any other event.
    fn name(&self, event: &[u8]) -> String {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Event {
            records: Vec<Record>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Record {
            message_id: String,
        }
        match serde_json::from_slice::<Event>(event) {
            Ok(Event { records }) if !records.is_empty() => {
                let ids: BTreeSet<_> = records.into_iter().map(|record| record.message_id).collect();
                hex::encode(Sha256::digest(serde_json::json!([self.function_name, ids]).to_string()))
            }
            _ => uuid::Uuid::new_v4().to_string(),
        }
    }
}

/// An entry in the directory, for as long as this lives.
struct Listed<'a>(&'a Directory, &'a str);

impl<'a> Listed<'a> {
    /// Absent if the execution is already open here.
    fn new(directory: &'a Directory, name: &'a str) -> Option<Self> {
        let mut open = directory.lock();
        (!open.contains_key(name)).then(|| {
            open.insert(name.into(), None);
            Self(directory, name)
        })
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(self.1);
    }
}
