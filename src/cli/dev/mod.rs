//! `sqs-bridge dev`: the real poller on the embedded queue.

mod demo;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{print, run, signals};
use crate::api::field::http_url;
use crate::assignment::DEFAULT_MEMORY_LIMIT;
use crate::emulator::{ACCOUNT, Broker, REGION};
use crate::queue::Identity;
use crate::settings::Settings;
use crate::settings::manifest::{self, Binding};
use crate::supervisor::{Job, Supervisor};
use crate::telemetry::BindingMetrics;
use crate::telemetry::admin::Server;

const QUEUE: &str = "dev";
const DEFAULT_LISTEN: ([u8; 4], u16) = ([127, 0, 0, 1], 9324);

#[derive(clap::Args)]
#[command(after_help = "With no option: a short run of sample traffic through a sample function.")]
pub struct Args {
    /// Deliver the queue `dev` to the function at this URL
    #[arg(long, group = "mode", value_name = "URL")]
    target: Option<String>,
    /// Run this manifest's bindings, each on an embedded queue of the same name as its own
    #[arg(short, long, group = "mode")]
    file: Option<PathBuf>,
    /// Serve the embedded queue, and run no poller
    #[arg(long, group = "mode")]
    queue_only: bool,
    /// Where the embedded queue listens. Port 0 picks a free one [default: 127.0.0.1:9324]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where to serve /metrics, /status, /healthz and /readyz
    #[arg(long, default_value = "127.0.0.1:0", value_name = "ADDR")]
    admin_addr: SocketAddr,
    /// A folder that stands in for Secrets and ConfigMaps, as for `run`
    #[arg(long, requires = "file", value_name = "DIR")]
    mounts: Option<PathBuf>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let bindings = match (&args.target, &args.file) {
        (Some(url), _) => vec![binding_for(url)?],
        (_, Some(file)) => manifest::read(file)?,
        _ if args.queue_only => Vec::new(),
        _ => return demo::run(args.listen).await,
    };
    signals::supervise(async |stop| serve(&args, bindings, &stop).await).await
}

async fn serve(args: &Args, bindings: Vec<Binding>, stop: &CancellationToken) -> anyhow::Result<()> {
    let mut sandbox = Sandbox::start(args.listen.unwrap_or(DEFAULT_LISTEN.into())).await?;
    let mut queues: Vec<_> = bindings.iter().map(|binding| binding.settings.queue.name.clone()).collect();
    for binding in bindings {
        sandbox.add(binding, &args.file.clone().unwrap_or_default(), args.mounts.as_deref()).await?;
    }
    if args.queue_only {
        sandbox.broker.create(QUEUE, &[])?;
        queues.push(QUEUE.into());
    }
    let endpoint = sandbox.endpoint();
    print(&queues.iter().map(|name| format!("{endpoint}/{ACCOUNT}/{name}\n")).collect::<String>())?;
    if let Some(name) = queues.first() {
        let fifo =
            if name.ends_with(".fifo") { " --message-group-id 1 --message-deduplication-id $RANDOM" } else { "" };
        eprintln!(
            "The queue is in memory and takes any credentials. To send to it:\n\n  \
             AWS_ACCESS_KEY_ID=dev AWS_SECRET_ACCESS_KEY=dev aws sqs send-message --region {REGION} \\\n    \
             --endpoint-url {endpoint} --queue-url {endpoint}/{ACCOUNT}/{name} --message-body hello{fifo}\n"
        );
    }
    sandbox.run((!args.queue_only).then_some(args.admin_addr), stop).await
}

/// A binding with every default, from the queue `dev` to `url`.
pub fn binding_for(url: &str) -> anyhow::Result<Binding> {
    http_url("", url).map_err(|invalid| anyhow::anyhow!("--target {}", invalid.problem))?;
    let spec = json!({"queue": {"url": format!("http://embedded/{ACCOUNT}/{QUEUE}")}, "target": {"url": url}});
    Ok(Binding {
        namespace: "default".into(),
        name: QUEUE.into(),
        settings: Settings::check(&serde_json::from_value(spec)?)?,
    })
}

/// The embedded queue, and pollers that reach it over HTTP as they would reach SQS.
pub struct Sandbox {
    pub broker: Broker,
    server: Server,
    supervisor: Supervisor,
}

impl Sandbox {
    pub async fn start(address: SocketAddr) -> anyhow::Result<Self> {
        let broker = Broker::default();
        let server = Server::start(address, broker.router()).await.context("--listen")?;
        Ok(Self { broker, server, supervisor: Supervisor::new(DEFAULT_MEMORY_LIMIT)? })
    }

    fn endpoint(&self) -> String {
        format!("http://{}", self.server.address)
    }

    /// Whatever queue and identity the binding names, it gets the embedded queue and dummy keys.
    pub async fn add(
        &mut self,
        mut binding: Binding,
        file: &Path,
        mounts: Option<&Path>,
    ) -> anyhow::Result<BindingMetrics> {
        let settings = &mut binding.settings;
        for queue in [&mut settings.queue].into_iter().chain(&mut settings.failures.dead_letter_queue) {
            self.broker.create(&queue.name, &[])?;
            queue.url = format!("{}/{ACCOUNT}/{}", self.endpoint(), queue.name);
            (queue.endpoint, queue.region) = (Some(self.endpoint()), REGION.into());
        }
        settings.auth = Default::default();
        let url = run::local_url(file, &binding, mounts.is_some())?;
        let (share, mounts) = (binding.settings.capacity.pollers, mounts.unwrap_or(file));
        let (route, identity) = (Some(url.into()), Identity::Dummy);
        self.supervisor
            .assign(Job { binding, route, identity, mounts: mounts.into(), share, version: String::new() })
            .await
    }

    pub async fn run(self, admin_address: Option<SocketAddr>, stop: &CancellationToken) -> anyhow::Result<()> {
        let end_long_polls = async {
            stop.cancelled().await;
            self.broker.close();
            Ok(())
        };
        tokio::try_join!(self.supervisor.run(admin_address, stop), end_long_polls).map(drop)
    }
}
