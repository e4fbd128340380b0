//! Starts a consumer as a process of its own, and reads what it uses.

use std::path::Path;
use std::process::Stdio;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::plain_loop::{self, Job};
use crate::rig::Rig;

const BINARY: &str = env!("CARGO_BIN_EXE_sqs-bridge");

pub struct Consumer(Child);

impl Consumer {
    pub async fn bridge(rig: &Rig, mut spec: Value) -> anyhow::Result<Self> {
        spec["queue"] = json!({"url": rig.queue_url()});
        spec["target"]["url"] = json!(rig.function_url());
        let manifest = json!({"apiVersion": "sqsbridge.io/v1alpha1", "kind": "QueueBinding", "metadata": {"name": "bench"}, "spec": spec});
        let arguments = ["run", "-f", "-", "--admin-addr", "127.0.0.1:0", "--log-level", "warn"];
        let Self(mut child) = Self::command(rig, &arguments)?;
        child.stdin.take().context("no stdin")?.write_all(manifest.to_string().as_bytes()).await?;
        Ok(Self(child))
    }

    pub fn command(rig: &Rig, arguments: &[&str]) -> anyhow::Result<Self> {
        Ok(Self(
            command(BINARY.as_ref())
                .env("AWS_ENDPOINT_URL", rig.endpoint())
                .args(arguments)
                .stdout(Stdio::null())
                .spawn()?,
        ))
    }

    pub fn controller(arguments: &str) -> anyhow::Result<Self> {
        let mut command = Command::new(BINARY);
        Ok(Self(
            command.args(["controller", "--log-level=warn"]).args(arguments.split(' ')).kill_on_drop(true).spawn()?,
        ))
    }

    /// This program as a handler: by itself, or in a host with these arguments.
    pub fn handler(role: &str, host_arguments: Option<String>) -> anyhow::Result<Self> {
        let own = std::env::current_exe()?;
        let mut command = command(if host_arguments.is_some() { BINARY.as_ref() } else { &own });
        if let Some(arguments) = host_arguments {
            command.args(["host", "--log-level=warn"]).args(arguments.split_whitespace()).arg("--").arg(own);
        }
        Ok(Self(command.env(crate::host::VARIABLE, role).spawn()?))
    }

    pub async fn kill(mut self) -> std::io::Result<()> {
        self.0.kill().await
    }

    pub fn plain_loop(rig: &Rig, batch_size: usize, concurrency: usize) -> anyhow::Result<Self> {
        let job = Job { queue_url: rig.queue_url(), function_url: rig.function_url(), batch_size, concurrency };
        Ok(Self(
            command(&std::env::current_exe()?)
                .env("AWS_ENDPOINT_URL", rig.endpoint())
                .env(plain_loop::VARIABLE, serde_json::to_string(&job)?)
                .spawn()?,
        ))
    }

    /// Both consumers work on one thread, whose time the scheduler counts in nanoseconds.
    pub fn cpu_seconds(&self) -> anyhow::Result<f64> {
        Ok(self.read("schedstat")?.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9)
    }

    pub fn peak_mib(&self) -> anyhow::Result<f64> {
        let status = self.read("status")?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(kib.context("the consumer has exited")?.trim().parse::<f64>()? / 1024.0)
    }

    fn read(&self, file: &str) -> anyhow::Result<String> {
        Ok(std::fs::read_to_string(format!("/proc/{}/{file}", self.0.id().context("the consumer has exited")?))?)
    }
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
