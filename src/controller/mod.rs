//! Turns QueueBindings into Deployments of pollers, and the pollers' reports into their status.
//!
//! ```text
//! lease ─▶ watches ──▶ caches ──▶ reconcile: observe ─▶ plan (pure) ─▶ apply, publish
//!          pod_reader ──▶ ┘  └───▶ functions: the same for each Deployment that bindings scale
//! ```
//!
//! The unit of work is a *workload*: one Deployment, with the one binding or the pool that it runs.
//! The controller holds no AWS credentials and reads no Secret, and a reconcile never calls a pod.

mod apply;
mod cache;
mod caches;
mod functions;
mod lease;
mod observe;
mod plan;
mod pod_reader;
mod publish;
mod reconcile;
mod rivals;
mod work_queue;

use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use kube::Client;
use kube::api::ListParams;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::info;

use self::caches::{Caches, Changes, Concerned, Scope, Watched};
use self::lease::Candidate;
pub use self::plan::PollerDefaults;
use self::pod_reader::{PodReader, Readings};
use self::reconcile::Context;
use self::work_queue::WorkQueue;
use crate::telemetry::ControllerMetrics;

/// The deadline of every call to the API server, retries included.
pub const API_DEADLINE: Duration = Duration::from_secs(15);

const CONCURRENT_RECONCILES: usize = 16;

pub struct Options {
    pub defaults: PollerDefaults,
    /// The namespaces to watch. If there are none, the controller watches the whole cluster.
    pub namespaces: Vec<String>,
    pub lease_name: String,
}

pub async fn run(options: Options, metrics: ControllerMetrics, stop: CancellationToken) -> anyhow::Result<()> {
    let client = Client::try_default().await.context("no cluster is configured; run in a pod, or set KUBECONFIG")?;
    let scope = |namespace| Scope { client: client.clone(), namespace };
    let scopes = match &options.namespaces[..] {
        [] => vec![scope(None)],
        namespaces => namespaces.iter().cloned().map(Some).map(scope).collect(),
    };
    require_crd(&scopes[0]).await?;

    let mut candidate = Candidate::new(client.clone(), options.lease_name);
    while let Some(since) = stop.run_until_cancelled(candidate.acquire()).await {
        metrics.is_leader.set(1.0);
        // No write is worth waiting for: the next leader makes the same ones.
        tokio::select! {
            ended = lead(&scopes, &options.defaults, &metrics) => return ended,
            () = candidate.keep(since) => {}
            () = stop.cancelled() => candidate.release().await,
        }
        metrics.is_leader.set(0.0);
        metrics.forget_bindings();
    }
    Ok(())
}

/// Each scope runs by itself, so that one that cannot be watched holds up no other.
async fn lead(scopes: &[Scope], defaults: &PollerDefaults, metrics: &ControllerMetrics) -> anyhow::Result<()> {
    let watches: Vec<_> = scopes.iter().map(Caches::watch).collect();
    let all_bindings: Vec<_> = watches.iter().map(|(caches, _)| caches.bindings.clone()).collect();
    let runs = scopes.iter().zip(watches).map(|(scope, (caches, changes))| {
        let context = Context {
            client: scope.client.clone(),
            caches,
            all_bindings: all_bindings.clone(),
            readings: Readings::default(),
            defaults: defaults.clone(),
            metrics: metrics.clone(),
            memos: Default::default(),
            workloads: Default::default(),
            functions: Default::default(),
        };
        reconcile_scope(context, changes)
    });
    tokio::select! {
        ended = try_join_all(runs) => ended.map(drop),
        () = publish::export_conditions(&all_bindings, metrics) => Ok(()),
    }
}

async fn reconcile_scope(context: Context, mut changes: Changes) -> anyhow::Result<()> {
    // Every binding is reconciled at the start, so what changes until then needs no trigger.
    tokio::select! {
        ready = context.caches.ready() => ready?,
        () = changes.by_ref().for_each(async |_| ()) => bail!("the watches ended"),
    }
    let reports = PodReader::new(context.caches.pods.store.clone(), context.readings.clone()).start().await;
    info!(bindings = context.caches.bindings.store.len(), "leading");
    let functions = WorkQueue::default();
    let concerned = stream::select(stream::iter(context.caches.everything()).chain(changes), reports);
    let requests = concerned.for_each(async |concerned| match concerned {
        Concerned::Workload(workload) => context.workloads.request(workload),
        Concerned::Function(function) => functions.request(function),
    });
    // Functions have a queue of their own, so that no wake waits behind a thousand workloads.
    tokio::select! {
        () = requests => {}
        () = context.workloads.run(CONCURRENT_RECONCILES, async |workload| context.reconcile(workload).await) => {}
        () = functions.run(CONCURRENT_RECONCILES, async |function| context.scale(function).await) => {}
    }
    bail!("the watches ended")
}

async fn require_crd(scope: &Scope) -> anyhow::Result<()> {
    let bindings = scope.api::<Watched>();
    let listed = timeout(API_DEADLINE, bindings.list_metadata(&ListParams::default().limit(1))).await;
    match listed.context("the API server does not answer; check the network path to it")? {
        Err(kube::Error::Api(status)) if status.code == 404 => bail!(
            "the QueueBinding CRD is not installed; install the Helm chart, or run `sqs-bridge crd | kubectl apply -f -`"
        ),
        listed => listed.map(drop).context("cannot list QueueBindings; check the API server and the controller's RBAC"),
    }
}
