//! `sqs-bridge dev`: the real poller on the embedded queue.

mod call_log;
mod demo;
#[cfg(unix)]
mod handler;
mod sandbox;
mod suggestion;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use http::Uri;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::call_log::CallLog;
use self::sandbox::Sandbox;
use super::{print, signals};
use crate::api::field::http_url;
use crate::api::spec::Routing;
use crate::emulator::{ACCOUNT, Broker};
use crate::settings::manifest::{self, Binding};
use crate::settings::{Destination, HeaderText, Settings};

const QUEUE: &str = "dev";
const DEFAULT_LISTEN: ([u8; 4], u16) = ([127, 0, 0, 1], 9324);
const ANY_PORT: ([u8; 4], u16) = ([127, 0, 0, 1], 0);

#[derive(clap::Args)]
#[command(after_help = "With no option: a short run of sample traffic through a sample function.")]
pub struct Args {
    /// Run this manifest's bindings, each on an embedded queue of the same name as its own. Without it, the queue is `dev`
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Deliver to the server at this URL, in place of the manifest's target. A URL with no path keeps the manifest's
    #[arg(long, value_parser = url, conflicts_with = "command", value_name = "URL")]
    target: Option<Uri>,
    /// The handler is a durable function
    #[arg(long, requires = "command")]
    durable: bool,
    /// Serve the embedded queue, and run no poller
    #[arg(long, conflicts_with_all = ["file", "target", "command"])]
    queue_only: bool,
    /// Make that queue as imperfect as SQS: short and slow receives, loose order, and counts that lag
    #[arg(long, requires = "queue_only")]
    realistic: bool,
    /// Where the embedded queue listens. Port 0 picks a free one [default: 127.0.0.1:9324]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where to serve /metrics, /status, /healthz and /readyz
    #[arg(long, default_value = "127.0.0.1:0", value_name = "ADDR")]
    admin_addr: SocketAddr,
    /// A folder that stands in for Secrets and ConfigMaps, as for `run`
    #[arg(long, requires = "file", value_name = "DIR")]
    mounts: Option<PathBuf>,
    /// Deliver to this Lambda runtime client and handler, such as `python -m awslambdaric app.handler`
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn url(text: &str) -> Result<Uri, String> {
    let url = http_url("", text).map_err(|invalid| invalid.problem)?;
    url.as_str().parse().map_err(|error| format!("{error}"))
}

impl Args {
    pub fn is_demo(&self) -> bool {
        self.file.is_none() && self.target.is_none() && self.command.is_empty() && !self.queue_only
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if args.is_demo() {
        return demo::run(args.listen).await;
    }
    let bindings = match &args.file {
        Some(file) => manifest::read(file)?,
        None if args.queue_only => Vec::new(),
        None => vec![default_binding()?],
    };
    signals::supervise(async |stop| match args.command.is_empty() {
        true => serve(&args, bindings, args.target.as_ref(), &stop).await,
        #[cfg(unix)]
        false => handler::serve(&args, bindings, &stop).await,
        #[cfg(not(unix))]
        false => anyhow::bail!("a handler can only be run on Linux or macOS; serve it over HTTP and pass --target"),
    })
    .await
}

async fn serve(
    args: &Args,
    bindings: Vec<Binding>,
    target: Option<&Uri>,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let broker = if args.realistic { Broker::realistic() } else { Broker::default() };
    let mut sandbox = Sandbox::start(args.listen.unwrap_or(DEFAULT_LISTEN.into()), broker).await?;
    let call_log = CallLog::start();
    sandbox.supervisor.watch_calls(call_log.watcher());
    let (mut queue_urls, mut advice) = (String::new(), String::new());
    for mut binding in bindings {
        if let Some(url) = target {
            redirect(&mut binding, url, args.mounts.is_some())?;
        }
        sandbox.embed_queues(&mut binding.settings)?;
        queue_urls += &format!("{}\n", binding.settings.queue.url);
        advice += &suggestion::how_to_use(&binding.settings);
        sandbox.add(binding, &args.file.clone().unwrap_or_default(), args.mounts.as_deref()).await?;
    }
    if args.queue_only {
        let mut settings = default_binding()?.settings;
        sandbox.embed(&mut settings.queue)?;
        queue_urls = format!("{}\n", settings.queue.url);
        advice = suggestion::how_to_use(&settings);
    }
    print(&queue_urls)?;
    eprint!("The queues are in memory, and take any credentials.\n\n{advice}");
    sandbox.run((!args.queue_only).then_some(args.admin_addr), stop).await
}

/// It has every default and reads the queue `dev`. Its target is there to be replaced.
fn default_binding() -> anyhow::Result<Binding> {
    let spec =
        json!({"queue": {"url": format!("http://embedded/{ACCOUNT}/{QUEUE}")}, "target": {"url": "http://none/"}});
    let settings = Settings::check(&serde_json::from_value(spec)?)?;
    Ok(Binding { namespace: "default".into(), name: QUEUE.into(), settings })
}

/// Points a binding at a function on this machine, and takes out what only a cluster could give it.
fn redirect(binding: &mut Binding, url: &Uri, has_mounts: bool) -> anyhow::Result<()> {
    let target = &mut binding.settings.target;
    let mut parts = url.clone().into_parts();
    if url.path() == "/" && url.query().is_none() {
        parts.path_and_query = match &target.destination {
            Destination::Url(own) => own.path_and_query().cloned(),
            Destination::Service(service) => service.path.parse().ok(),
        };
    }
    target.destination = Destination::Url(Uri::from_parts(parts).context("--target")?);
    (target.routing, target.scale) = (Routing::Service, None);
    target.ca.take_if(|_| !has_mounts || url.scheme_str() != Some("https"));
    if !has_mounts {
        for (name, _) in target.headers.extract_if(.., |(_, text)| matches!(text, HeaderText::Secret(_))) {
            eprintln!("The header {name} is left out, as its value is in a Secret; pass --mounts to send it.");
        }
    }
    binding.settings.suspend = false;
    Ok(())
}
