//! The backend of Lambda's durable functions, for AWS's unchanged SDKs.
//!
//! One call spans a whole execution. A checkpoint is stored before it is acknowledged, and an
//! execution is named for its messages, so that their redelivery resumes it.

mod api;
mod core;
mod credentials;
mod directory;
mod runner;
mod store;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::{info, warn};

use self::credentials::Chain;
use self::directory::Directory;
use self::runner::{Ending, Execution};
pub use self::store::Store;
use self::store::log::{Error, Log};
use super::environment::Environment;
use super::invocation::{Answer, Invocation};
use super::pool::{Pool, Seat};
use crate::telemetry::admin::Server;
use crate::telemetry::{HostMetrics, Raised};

pub struct Durable {
    store: Store,
    pool: Arc<Pool>,
    directory: Directory,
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
        if !store.is_shared && Chain::new().await.is_empty().await {
            info!("the pod has no AWS identity, so the handler gets placeholder keys");
            environment
                .variables
                .extend(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, "none".into())));
        }
        Ok(Self {
            _sweeper: AbortOnDropHandle::new(tokio::spawn(store.clone().sweep(directory.clone()))),
            _api: api,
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
    pub async fn execute(self: &Arc<Self>, call: Invocation, seat: Seat, tasks: &TaskTracker) -> Answer {
        let (abandoned, (reply, answer)) = (CancellationToken::new(), oneshot::channel());
        let Some(listing) = self.directory.list(&self.name(&call.payload), abandoned.clone()) else {
            return Answer::Busy;
        };
        let (_caller, durable) = (abandoned.clone().drop_guard(), self.clone());
        tasks.spawn(async move {
            let (name, open) = (listing.name.clone(), Raised::new(&durable.metrics.open_executions));
            let ending = async { Execution::open(&durable, listing, call).await?.run(seat, &abandoned).await }.await;
            let (answer, log) = durable.account_for(&name, ending);
            drop((open, reply.send(answer)));
            if let Some(log) = log
                && let Err(error) = log.delete().await
            {
                warn!(execution = name, "{error}");
            }
        });
        answer.await.unwrap_or(Answer::Busy)
    }

    fn account_for(&self, name: &str, ending: Result<Ending, Error>) -> (Answer, Option<Log>) {
        let (result, answer, log) = match ending {
            Ok(Ending::Concluded(answer @ Answer::Result(_), log)) => ("succeeded", answer, log),
            Ok(Ending::Concluded(answer, log)) => ("failed", answer, log),
            Ok(Ending::TimedOut(error)) => {
                let last = error.map(|error| format!("; its last error was {}", String::from_utf8_lossy(&error)));
                let message = format!("the execution outlasted the call's deadline{}", last.unwrap_or_default());
                ("timed_out", Answer::error("Sandbox.Timedout", &message), None)
            }
            Ok(Ending::HandedOver) => {
                ("moved", Answer::Unavailable("the host is shutting down; another can resume the execution"), None)
            }
            // Not a refusal, or two callers would take it from each other by turns.
            Ok(Ending::Abandoned) | Err(Error::Fenced) => {
                ("moved", Answer::error("ExecutionMoved", "another call has taken the execution over"), None)
            }
            Err(error @ Error::Unreadable(_)) => {
                ("failed", Answer::error("UnreadableCheckpoint", &error.to_string()), None)
            }
            Err(error @ Error::Store(_)) => {
                warn!(execution = name, "{error}");
                return (Answer::Unavailable("the checkpoint store fails; see the host's log"), None);
            }
        };
        self.metrics.executions.with_label_values(&[result]).inc();
        (answer, log)
    }

    /// The same for the same SQS messages in any order, and new each time for any other event.
    fn name(&self, event: &[u8]) -> String {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Event {
            records: BTreeSet<Record>,
        }
        // A dead letter keeps its id, but is other work.
        #[derive(Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Record {
            message_id: String,
            #[serde(rename = "eventSourceARN")]
            queue: Option<String>,
            body: Option<String>,
        }
        match serde_json::from_slice::<Event>(event) {
            Ok(Event { records }) if !records.is_empty() => {
                hex::encode(Sha256::digest(serde_json::json!([self.function_name, records]).to_string()))
            }
            _ => uuid::Uuid::new_v4().to_string(),
        }
    }
}
