//! `sqs-bridge run`

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use http::Uri;
use tokio_util::sync::CancellationToken;

use super::signals;
use crate::assignment::{DEFAULT_MEMORY_LIMIT, memory_limit};
use crate::queue::Identity;
use crate::settings::Destination;
use crate::settings::manifest::{self, Binding};
use crate::supervisor::{Job, Supervisor};

#[derive(clap::Args)]
pub struct Args {
    /// A manifest with one or more QueueBindings, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    /// Where to serve /metrics, /status, /healthz and /readyz. Port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:9090", value_name = "ADDR")]
    admin_addr: SocketAddr,
    /// A folder that stands in for Secrets and ConfigMaps, with files at secrets/NAME/KEY and configmaps/NAME/KEY
    #[arg(long, value_name = "DIR")]
    mounts: Option<PathBuf>,
    /// The memory that the whole process stays within, in bytes or with a unit such as 256Mi or 1G
    #[arg(long, default_value_t = DEFAULT_MEMORY_LIMIT, value_parser = memory_limit, value_name = "BYTES")]
    memory_limit: usize,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // Read first, so that Ctrl-C still ends a wait for standard input.
    let bindings = manifest::read(&args.file)?;
    signals::supervise(async |stop| deliver(&args, bindings, &stop).await).await
}

async fn deliver(args: &Args, bindings: Vec<Binding>, stop: &CancellationToken) -> anyhow::Result<()> {
    let mut supervisor = Supervisor::new(args.memory_limit)?;
    let mounts = args.mounts.clone().unwrap_or_default();
    for binding in bindings {
        let url = local_url(&args.file, &binding, args.mounts.is_some())?;
        let identity = Identity::Binding { auth: binding.settings.auth.clone(), mounts: mounts.clone() };
        let share = binding.settings.capacity.pollers;
        supervisor
            .assign(Job {
                binding,
                route: Some(url.into()),
                identity,
                mounts: mounts.clone(),
                share,
                version: String::new(),
            })
            .await?;
    }
    supervisor.run(Some(args.admin_addr), stop).await
}

/// The target's URL, if the binding can do without a cluster.
pub fn local_url(file: &Path, binding: &Binding, has_mounts: bool) -> anyhow::Result<Uri> {
    let check = || match (&binding.settings.target.destination, binding.settings.mounted_keys().first()) {
        (Destination::Service(_), _) => bail!("spec.target.service: needs a cluster; use spec.target.url here"),
        (_, Some(key)) if !has_mounts => {
            let path = key.folder(Path::new("DIR")).join(&key.key);
            bail!("needs {key}; put it in {} and pass --mounts DIR", path.display())
        }
        (Destination::Url(url), _) => Ok(url.clone()),
    };
    check().with_context(|| format!("{}: QueueBinding {}", file.display(), binding.name))
}
