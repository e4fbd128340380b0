//! `sqs-bridge poller`

use std::path::Path;

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use crate::api::spec::{Routing, Scheme};
use crate::assignment::{self, Assignment, DEFAULT_MEMORY_LIMIT, ServicePort};
use crate::mounts;
use crate::queue::Identity;
use crate::report::ADMIN_PORT;
use crate::settings::Destination;
use crate::settings::Settings;
use crate::settings::manifest::Binding;
use crate::supervisor::Supervisor;
use crate::target::{Endpoints, Route};
use crate::telemetry::admin;

#[derive(clap::Args)]
pub struct Args {
    /// The binding, as the controller renders it
    #[arg(long, env = assignment::VARIABLE, hide_env_values = true, value_name = "JSON")]
    assignment: String,
    /// The pod's memory limit
    #[arg(long, env = assignment::MEMORY_LIMIT_VARIABLE, default_value_t = DEFAULT_MEMORY_LIMIT, value_parser = assignment::memory_limit, value_name = "BYTES")]
    memory_limit: usize,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    let Assignment { namespace, name, spec, service_port } = serde_json::from_str(&args.assignment)
        .context("the assignment is not the controller's; use `run` for a manifest")?;
    let settings = Settings::check(&spec)?;
    let route = route(&namespace, &settings, service_port)?;
    let share = settings.capacity.shares.each;
    let mounts = Path::new(mounts::POD_ROOT);
    let identity = Identity::Binding { auth: settings.auth.clone(), mounts: mounts.into() };
    let mut supervisor = Supervisor::new(args.memory_limit)?;
    supervisor.add(Binding { namespace, name, settings }, route, &identity, mounts, share).await?;
    supervisor.run(Some(admin::everywhere(ADMIN_PORT)), &stop).await
}

fn route(namespace: &str, settings: &Settings, port: Option<ServicePort>) -> anyhow::Result<Option<Route>> {
    let (service, port) = match (&settings.target.destination, port) {
        (Destination::Url(url), _) => return Ok(Some(url.clone().into())),
        (Destination::Service(_), None) => return Ok(None),
        (Destination::Service(service), Some(port)) => (service, port),
    };
    let scheme = if service.scheme == Scheme::Https { "https" } else { "http" };
    let url = format!("{scheme}://{}.{namespace}.svc:{}{}", service.name, port.number, service.path).parse()?;
    if settings.target.routing == Routing::Service {
        return Ok(Some(Route { url, endpoints: None }));
    }
    let config = kube::Config::incluster().context("routing: Pods needs the pod's ServiceAccount token")?;
    let calls_each = settings.capacity.limits.concurrency_per_endpoint;
    let endpoints = Endpoints::watch(config.try_into()?, namespace, &service.name, port.name, calls_each);
    Ok(Some(Route { url, endpoints: Some(endpoints) }))
}
