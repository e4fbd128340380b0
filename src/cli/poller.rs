//! `sqs-bridge poller`

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::Path;

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use super::fleet::Fleet;
use super::signals;
use crate::api::assignment::{self, Assignment, DEFAULT_MEMORY_LIMIT};
use crate::api::manifest::Binding;
use crate::api::report::ADMIN_PORT;
use crate::api::settings::Destination;
use crate::api::spec::Scheme;
use crate::api::{Settings, mounts};
use crate::queue::Identity;

#[derive(clap::Args)]
pub struct Args {
    /// The binding, as the controller renders it
    #[arg(long, env = assignment::VARIABLE, hide_env_values = true, value_name = "JSON")]
    assignment: String,
    /// The pod's memory limit
    #[arg(long, env = assignment::MEMORY_LIMIT_VARIABLE, default_value_t = DEFAULT_MEMORY_LIMIT, value_name = "BYTES")]
    memory_limit: usize,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Assignment { namespace, name, spec, service_port } = serde_json::from_str(&args.assignment)
        .context("the assignment is not the controller's; use `run` for a manifest")?;
    let settings = Settings::check(&spec)?;
    let url = match (&settings.target.destination, service_port) {
        (Destination::Url(url), _) => Some(url.clone()),
        (Destination::Service(service), Some(port)) => {
            let scheme = if service.scheme == Scheme::Https { "https" } else { "http" };
            Some(format!("{scheme}://{}.{namespace}.svc:{port}{}", service.name, service.path).parse()?)
        }
        (Destination::Service(_), None) => None,
    };
    let mounts = Path::new(mounts::POD_ROOT);
    let identity = Identity::Binding { auth: settings.auth.clone(), mounts: mounts.into() };
    let mut fleet = Fleet::new()?;
    fleet.add(Binding { namespace, name, settings }, url, &identity, mounts, args.memory_limit).await;
    let stop = CancellationToken::new();
    signals::supervise(&stop, fleet.run(Some(pod_admin_address()), &stop)).await
}

/// Every address of the pod. An IPv6 socket takes IPv4 too, but some nodes have IPv6 turned off.
pub fn pod_admin_address() -> SocketAddr {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)) {
        Ok(_) => (Ipv6Addr::UNSPECIFIED, ADMIN_PORT).into(),
        Err(_) => (Ipv4Addr::UNSPECIFIED, ADMIN_PORT).into(),
    }
}
