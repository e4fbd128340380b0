//! `sqs-bridge controller`

use std::net::SocketAddr;

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use super::{poller, signals};
use crate::controller::{self, PollerDefaults};
use crate::telemetry::Metrics;
use crate::telemetry::admin::{self, Server};

#[derive(clap::Args)]
pub struct Args {
    /// The image of poller pods
    #[arg(long, value_name = "IMAGE")]
    poller_image: String,
    /// When nodes pull that image
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"], value_name = "POLICY")]
    poller_image_pull_policy: String,
    /// Environment variables for every poller, as a JSON list in the form that a container takes
    #[arg(long, default_value = "[]", value_name = "JSON")]
    poller_env: String,
    /// The ClusterRole that lets the pollers of `routing: Pods` read EndpointSlices
    #[arg(long, default_value = "sqs-bridge-endpoints", value_name = "NAME")]
    endpoints_role: String,
    /// Let a poller with no identity of its own use its node's IAM role
    #[arg(long)]
    allow_node_role: bool,
    /// Where to serve /metrics and /healthz [default: port 9090 on every address]
    #[arg(long, value_name = "ADDR")]
    admin_addr: Option<SocketAddr>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let defaults = PollerDefaults {
        image: args.poller_image,
        image_pull_policy: args.poller_image_pull_policy,
        allow_node_role: args.allow_node_role,
        endpoints_role: args.endpoints_role,
        env: serde_json::from_str(&args.poller_env)
            .context(r#"--poller-env must look like [{"name": "A", "value": "b"}]"#)?,
    };
    let address = args.admin_addr.unwrap_or_else(poller::pod_admin_address);
    let _admin = Server::start(address, admin::router(Metrics::new()?, Vec::new())).await?;
    let stop = CancellationToken::new();
    signals::supervise(&stop, controller::run(defaults, stop.clone())).await
}
