//! Reaches the cluster that kubectl would.

use anyhow::{Context, Result, anyhow};
use kube::{Api, Client};
use tokio::time::timeout;

use crate::api::QueueBinding;
use crate::controller::API_DEADLINE;
use crate::settings::Settings;

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
}

impl Cluster {
    /// `otherwise` says how to do without a cluster.
    pub async fn connect(namespace: Option<&str>, otherwise: &str) -> Result<Self> {
        let client = Client::try_default().await.map_err(|error| match error {
            kube::Error::InferConfig(_) => anyhow!("no cluster is configured; set KUBECONFIG, {otherwise}"),
            other => anyhow!(other).context("the cluster's settings cannot be used; check them with kubectl"),
        })?;
        Ok(Self { namespace: namespace.unwrap_or(client.default_namespace()).into(), client })
    }

    pub async fn binding(&self, name: &str) -> Result<Settings> {
        let found =
            in_time(Api::<QueueBinding>::namespaced(self.client.clone(), &self.namespace).get_opt(name)).await?;
        let binding = found
            .with_context(|| format!("there is no QueueBinding {name} in {}; check the name and -n", self.namespace))?;
        Ok(Settings::check(&binding.spec)?)
    }
}

pub async fn in_time<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    Ok(timeout(API_DEADLINE, call).await.context("the API server does not answer; check the network path to it")??)
}
