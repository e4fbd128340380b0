//! `sqs-bridge poller`

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use crate::assignment::{self, DEFAULT_MEMORY_LIMIT};
use crate::mounts;
use crate::report::ADMIN_PORT;
use crate::supervisor::pod::{self, Options};
use crate::telemetry::admin;

#[derive(clap::Args)]
pub struct Args {
    /// The bindings to run, as the controller writes them. Changes to the file are followed
    #[arg(long, default_value_os_t = Path::new(assignment::FOLDER).join(assignment::FILE), value_name = "FILE")]
    assignments: PathBuf,
    /// The pod's name
    #[arg(long, env = assignment::POD_NAME_VARIABLE, value_name = "NAME")]
    pod_name: String,
    /// The ServiceAccount and volumes that the pod has, as the controller writes them
    #[arg(long, env = assignment::PROVIDED_VARIABLE, default_value = "[]", value_name = "JSON")]
    provided: String,
    /// The pod's memory limit
    #[arg(long, env = assignment::MEMORY_LIMIT_VARIABLE, default_value_t = DEFAULT_MEMORY_LIMIT, value_parser = assignment::memory_limit, value_name = "BYTES")]
    memory_limit: usize,
    /// Where to serve /metrics, /status, /healthz and /readyz [default: port 9090 on every address]
    #[arg(long, value_name = "ADDR")]
    admin_addr: Option<SocketAddr>,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    let options = Options {
        file: args.assignments,
        mounts: mounts::POD_ROOT.into(),
        name: args.pod_name,
        provided: serde_json::from_str(&args.provided).context("--provided is not the controller's; leave it out")?,
        memory_limit: args.memory_limit,
        admin_address: args.admin_addr.unwrap_or_else(|| admin::everywhere(ADMIN_PORT)),
    };
    pod::run(options, &stop).await
}
