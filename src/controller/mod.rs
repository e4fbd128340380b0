//! Turns each QueueBinding into a Deployment of pollers, and the pollers' reports into its status.
//!
//! ```text
//! watches ──▶ caches ──▶ reconcile: observe ─▶ children, status (pure) ─▶ apply
//! pod_reader ──▶ ┘
//! ```
//!
//! The controller holds no AWS credentials and reads no Secret, and a reconcile never calls a pod.

mod apply;
mod caches;
mod children;
mod names;
mod pod_reader;
mod reconcile;
mod service;
mod status;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::StreamExt;
use kube::api::ListParams;
use kube::runtime::{Controller, controller, reflector};
use kube::{Api, Client};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{debug, info};

use self::caches::Caches;
use self::pod_reader::PodReader;
use self::reconcile::Context;
use crate::api::QueueBinding;
pub use children::PollerDefaults;

/// The deadline of every call to the API server, retries included.
const API_DEADLINE: Duration = Duration::from_secs(15);

const CONCURRENT_RECONCILES: u16 = 16;

pub async fn run(defaults: PollerDefaults, stop: CancellationToken) -> anyhow::Result<()> {
    let client = Client::try_default().await.context("no cluster is configured; run in a pod, or set KUBECONFIG")?;
    require_crd(&client).await?;

    let (bindings, writer) = reflector::store();
    let (caches, mut changes) = Caches::watch(&client, bindings.clone());
    // Every binding is reconciled at the start, so what changes until then needs no trigger.
    tokio::select! {
        ready = caches.ready() => ready?,
        () = changes.by_ref().for_each(async |_| ()) => bail!("the watches ended"),
        () = stop.cancelled() => return Ok(()),
    }
    let reader = PodReader::new(caches.pods.clone());
    let readings = reader.readings();
    let reports = reader.start().await;
    let context = Arc::new(Context::new(client.clone(), caches, readings, defaults));
    info!("watching QueueBindings");

    let reconciles = Controller::for_stream(caches::watch_bindings(&client, writer), bindings.clone())
        .with_config(controller::Config::default().concurrency(CONCURRENT_RECONCILES))
        .reconcile_on(changes)
        .reconcile_on(reports)
        .graceful_shutdown_on(stop.cancelled_owned())
        .run(reconcile::reconcile, reconcile::retry, context.clone())
        .for_each(async |result| drop(result.inspect_err(|error| debug!(%error, "not reconciled"))));
    tokio::select! {
        () = reconciles => {}
        () = context.forget_deleted(&bindings) => {}
    }
    Ok(())
}

async fn require_crd(client: &Client) -> anyhow::Result<()> {
    let bindings = Api::<QueueBinding>::all(client.clone());
    let listed = timeout(API_DEADLINE, bindings.list_metadata(&ListParams::default().limit(1))).await;
    match listed.context("the API server does not answer; check the network path to it")? {
        Err(kube::Error::Api(status)) if status.code == 404 => bail!(
            "the QueueBinding CRD is not installed; install the Helm chart, or run `sqs-bridge crd | kubectl apply -f -`"
        ),
        listed => listed.map(drop).context("cannot list QueueBindings; check the API server and the controller's RBAC"),
    }
}
