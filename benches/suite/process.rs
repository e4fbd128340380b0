//! Starts a consumer as a process of its own, and reads what it uses.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustix::thread::{CpuSet, sched_setaffinity};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::loops::{self, Job};
use crate::rig::Rig;

pub const BINARY: &str = env!("CARGO_BIN_EXE_sqs-bridge");

pub struct Consumer(Child);

#[derive(Clone, Copy)]
pub enum Peer {
    Bridge,
    PrefetchingLoop,
    Squiss,
    PlainLoop,
    SqsConsumer,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub batch_size: usize,
    pub concurrency: usize,
    /// For the peers that overlap their work.
    pub receivers: usize,
    pub timeout: Option<Duration>,
}

impl Peer {
    pub fn name(self) -> &'static str {
        ["sqs-bridge", "prefetching loop", "squiss-ts", "plain loop", "sqs-consumer"][self as usize]
    }

    pub async fn start(self, rig: &Rig, settings: Settings) -> anyhow::Result<Consumer> {
        let Settings { batch_size, concurrency, receivers, timeout } = settings;
        let from_npm = |script| {
            let folder =
                std::env::var_os("NODE_PEERS").context("the peers from npm are not installed; run scripts/bench")?;
            anyhow::Ok(command(&Path::new(&folder).join(script)))
        };
        let mut command = match self {
            Self::Bridge => {
                let mut spec = json!({"batchSize": batch_size, "limits": {"concurrency": concurrency}});
                if let Some(timeout) = timeout {
                    spec["target"] = json!({"timeout": humantime::format_duration(timeout).to_string()});
                }
                return Consumer::bridge(rig, spec).await;
            }
            Self::PrefetchingLoop | Self::PlainLoop => command(&std::env::current_exe()?),
            Self::Squiss => from_npm("squiss.mjs")?,
            Self::SqsConsumer => from_npm("sqs-consumer.mjs")?,
        };
        let timeout_ms = timeout.map(|timeout| timeout.as_millis() as u64);
        let (queue_url, function_url) = (rig.queue_url(), rig.function_url());
        let job = Job { queue_url, function_url, batch_size, concurrency, receivers, timeout_ms };
        command.env("PATH", std::env::var("PATH")?).env(loops::VARIABLE, serde_json::to_string(&job)?);
        on_its_own_core(command.env("AWS_ENDPOINT_URL", rig.endpoint())).map(Consumer)
    }
}

impl Consumer {
    pub async fn bridge(rig: &Rig, spec: Value) -> anyhow::Result<Self> {
        Self::bridge_within(rig, spec, "512Mi").await
    }

    pub async fn bridge_within(rig: &Rig, spec: Value, memory_limit: &str) -> anyhow::Result<Self> {
        Self::bridge_with(rig, spec, &["--admin-addr", "127.0.0.1:0", "--memory-limit", memory_limit], &[]).await
    }

    pub async fn bridge_with(
        rig: &Rig,
        mut spec: Value,
        options: &[&str],
        variables: &[(&str, &str)],
    ) -> anyhow::Result<Self> {
        spec["queue"] = json!({"url": rig.queue_url()});
        spec["target"]["url"] = json!(rig.function_url());
        let manifest = json!({"apiVersion": "sqsbridge.io/v1alpha1", "kind": "QueueBinding", "metadata": {"name": "bench"}, "spec": spec});
        let mut command = bridge_command(rig);
        command.args(["run", "-f", "-", "--log-level", "error"]).args(options).envs(variables.iter().copied());
        let mut child = on_its_own_core(&mut command)?;
        child.stdin.take().context("no stdin")?.write_all(manifest.to_string().as_bytes()).await?;
        Ok(Self(child))
    }

    pub fn command(rig: &Rig, arguments: &[&str]) -> anyhow::Result<Self> {
        on_its_own_core(bridge_command(rig).args(arguments)).map(Self)
    }

    pub fn controller(arguments: &str) -> anyhow::Result<Self> {
        let mut command = Command::new(BINARY);
        Ok(Self(
            command.args(["controller", "--log-level=warn"]).args(arguments.split(' ')).kill_on_drop(true).spawn()?,
        ))
    }

    /// This program as a handler: by itself, or in a host with these arguments.
    pub fn handler(role: &str, host_arguments: Option<String>, variables: &[(&str, &str)]) -> anyhow::Result<Self> {
        let own = std::env::current_exe()?;
        let mut command = command(if host_arguments.is_some() { BINARY.as_ref() } else { &own });
        if let Some(arguments) = host_arguments {
            command.args(["host", "--log-level=warn"]).args(arguments.split_whitespace()).arg("--").arg(own);
        }
        on_its_own_core(command.env(crate::host::VARIABLE, role).envs(variables.iter().copied())).map(Self)
    }

    pub async fn kill(mut self) -> std::io::Result<()> {
        self.0.kill().await
    }

    /// Over all its threads, as the scheduler counts it.
    pub fn cpu_seconds(&self) -> anyhow::Result<f64> {
        let mut nanoseconds = 0.0;
        for thread in std::fs::read_dir(self.folder()?.join("task"))? {
            let counts = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            nanoseconds += counts.split(' ').next().unwrap_or_default().parse::<f64>()?;
        }
        Ok(nanoseconds / 1e9)
    }

    pub fn peak_mib(&self) -> anyhow::Result<f64> {
        let status = std::fs::read_to_string(self.folder()?.join("status"))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(kib.context("the consumer has exited")?.trim().parse::<f64>()? / 1024.0)
    }

    fn folder(&self) -> anyhow::Result<PathBuf> {
        Ok(format!("/proc/{}", self.0.id().context("the consumer has exited")?).into())
    }
}

/// Gives the process one core, and this one another.
fn on_its_own_core(command: &mut Command) -> anyhow::Result<Child> {
    let pin = |core| {
        let mut cores = CpuSet::new();
        cores.set(core);
        sched_setaffinity(None, &cores).context("the benchmark needs the cores 0 and 1")
    };
    pin(1)?;
    let child = command
        .spawn()
        .with_context(|| format!("cannot start {:?}; run scripts/bench", command.as_std().get_program()));
    pin(0).and(child)
}

fn bridge_command(rig: &Rig) -> Command {
    let mut command = command(BINARY.as_ref());
    command.envs(rig.tls.as_ref().map(|tls| ("SSL_CERT_FILE", tls.certificate.path())));
    command.env("AWS_ENDPOINT_URL", rig.endpoint()).stdout(Stdio::null());
    command
}

fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().kill_on_drop(true).stdin(Stdio::piped()).envs([
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_REGION", "us-east-1"),
    ]);
    command
}

pub fn http_client() -> Client<HttpConnector, Full<Bytes>> {
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    Client::builder(TokioExecutor::new()).build(tcp)
}

/// Summed over its series.
pub async fn metric(admin_address: &str, name: &str) -> anyhow::Result<f64> {
    let body = http_client().get(format!("http://{admin_address}/metrics").parse()?).await?.collect().await?.to_bytes();
    let series = str::from_utf8(&body)?.lines().filter(|line| line.starts_with(name));
    series.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
}
