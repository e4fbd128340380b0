//! `sqs-bridge controller`

use std::net::SocketAddr;

use anyhow::{Context, anyhow};
use tokio_util::sync::CancellationToken;

use crate::controller::{self, Options, PollerDefaults};
use crate::report::ADMIN_PORT;
use crate::settings::check_resources;
use crate::telemetry::admin::{self, Server};
use crate::telemetry::{ControllerMetrics, Metrics};

#[derive(clap::Args)]
pub struct Args {
    /// The image of poller pods
    #[arg(long, value_name = "IMAGE")]
    poller_image: String,
    /// When nodes pull that image
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"], value_name = "POLICY")]
    poller_image_pull_policy: String,
    /// A Secret, in each binding's namespace, to pull it with; may be repeated
    #[arg(long = "poller-image-pull-secret", value_name = "NAME")]
    poller_image_pull_secrets: Vec<String>,
    /// Watch only these namespaces [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    watch_namespaces: Vec<String>,
    /// The Lease, in the controller's own namespace, whose holder leads
    #[arg(long, default_value = "sqs-bridge", value_name = "NAME")]
    lease: String,
    /// Environment variables for every poller, as a JSON list in the form that a container takes
    #[arg(long, default_value = "[]", value_name = "JSON")]
    poller_env: String,
    /// Resources, scheduling, labels and annotations for every poller pod, as JSON in the form of a binding's `pods`
    #[arg(long, default_value = "{}", value_name = "JSON")]
    poller_defaults: String,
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

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    let pods =
        serde_json::from_str(&args.poller_defaults).context("--poller-defaults must be like a binding's pods")?;
    check_resources(&pods).map_err(|invalid| anyhow!("--poller-defaults: the memory limit {}", invalid.problem))?;
    let defaults = PollerDefaults {
        pods,
        image: args.poller_image,
        image_pull_policy: args.poller_image_pull_policy,
        image_pull_secrets: args.poller_image_pull_secrets,
        allow_node_role: args.allow_node_role,
        endpoints_role: args.endpoints_role,
        env: serde_json::from_str(&args.poller_env)
            .context(r#"--poller-env must look like [{"name": "A", "value": "b"}]"#)?,
    };
    let address = args.admin_addr.unwrap_or_else(|| admin::everywhere(ADMIN_PORT));
    let options = Options { defaults, namespaces: args.watch_namespaces, lease_name: args.lease };
    let registry = Metrics::new()?;
    let metrics = ControllerMetrics::new(&registry)?;
    let _admin = Server::start(address, admin::process_router(registry)).await?;
    controller::run(options, metrics, stop).await
}
