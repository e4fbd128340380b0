//! The controller with many bindings, on a control plane that runs no pods.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client};
use serde_json::{from_value, json};
use sqs_bridge::api::{QueueBinding, crd};
use tokio::time::{Instant, sleep};

use crate::process::{self, Consumer};

const ADMIN: &str = "127.0.0.1:19090";
const REST: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_mins(15);

pub async fn run() -> anyhow::Result<()> {
    ensure!(
        std::env::var("KUBECONFIG").is_ok_and(|path| path.ends_with("/state/pki/admin.conf")),
        "this fills a cluster with bindings; run it under `scripts/cluster.sh exec`"
    );
    let client = Client::try_default().await?;
    Api::all(client.clone()).create(&PostParams::default(), &crd()).await.context("start from a fresh cluster")?;
    sleep(Duration::from_secs(3)).await;
    for count in [100, 1000] {
        measure(&client, count).await?;
    }
    Ok(())
}

async fn measure(client: &Client, count: usize) -> anyhow::Result<()> {
    let (namespace, create) = (format!("bench-{count}"), PostParams::default());
    Api::<Namespace>::all(client.clone())
        .create(&create, &from_value(json!({"metadata": {"name": namespace}}))?)
        .await?;
    let bindings = Api::<QueueBinding>::namespaced(client.clone(), &namespace);
    let apply = async |n| {
        let spec = json!({"queue": {"url": format!("http://sqs/1/q{n}")}, "target": {"url": "http://function/"}});
        anyhow::Ok(bindings.create(&create, &QueueBinding::new(&format!("b{n}"), from_value(spec)?)).await.map(drop)?)
    };
    stream::iter(0..count).map(apply).buffer_unordered(16).try_collect::<()>().await?;

    let start = Instant::now();
    let arguments =
        format!("--poller-image=none --admin-addr={ADMIN} --watch-namespaces={namespace} --lease={namespace}");
    let controller = Consumer::controller(&arguments)?;
    let (deployments, first) =
        (Api::<Deployment>::namespaced(client.clone(), &namespace), ListParams::default().limit(1));
    while deployments.list_metadata(&first).await?.metadata.remaining_item_count != Some(count as i64 - 1) {
        ensure!(start.elapsed() < PATIENCE, "the Deployments did not appear");
        sleep(Duration::from_millis(250)).await;
    }
    let (took, cpu_seconds) = (start.elapsed(), controller.cpu_seconds()?);

    // Kubernetes takes minutes to make the pods, and to find that there is no node for them.
    let is_settled = |binding: &QueueBinding| {
        binding
            .status
            .as_ref()
            .and_then(|status| status.condition("Ready"))
            .is_some_and(|ready| ready.status == "False")
    };
    while !bindings.list(&ListParams::default()).await?.iter().all(is_settled) {
        ensure!(start.elapsed() < PATIENCE, "the bindings did not settle");
        sleep(Duration::from_secs(5)).await;
    }
    sleep(Duration::from_secs(2)).await;
    let writes = process::metric(ADMIN, "sqs_bridge_controller_writes_total").await?;
    sleep(REST).await;
    println!(
        "{count} bindings: objects after {took:.1?} and {cpu_seconds:.1} CPU-s, peak {:.1} MiB, {writes} writes, then {} in {REST:?} at rest",
        controller.peak_mib()?,
        process::metric(ADMIN, "sqs_bridge_controller_writes_total").await? - writes,
    );
    Ok(())
}
