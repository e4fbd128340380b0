//! Starts a consumer as a process of its own, and reads what it uses.

use std::path::Path;
use std::process::Stdio;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::plain_loop::{self, Job};
use crate::rig::Rig;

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
        Ok(Self(command(env!("CARGO_BIN_EXE_sqs-bridge").as_ref(), rig).args(arguments).stdout(Stdio::null()).spawn()?))
    }

    pub fn controller(arguments: &str) -> anyhow::Result<Self> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sqs-bridge"));
        Ok(Self(
            command.args(["controller", "--log-level=warn"]).args(arguments.split(' ')).kill_on_drop(true).spawn()?,
        ))
    }

    pub fn plain_loop(rig: &Rig, batch_size: usize, concurrency: usize) -> anyhow::Result<Self> {
        let job = Job { queue_url: rig.queue_url(), function_url: rig.function_url(), batch_size, concurrency };
        Ok(Self(
            command(&std::env::current_exe()?, rig).env(plain_loop::VARIABLE, serde_json::to_string(&job)?).spawn()?,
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

fn command(program: &Path, rig: &Rig) -> Command {
    let mut command = Command::new(program);
    command.env_clear().kill_on_drop(true).stdin(Stdio::piped()).envs([
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ENDPOINT_URL", &rig.endpoint()),
    ]);
    command
}

/// Summed over its series.
pub async fn metric(admin_address: &str, name: &str) -> anyhow::Result<f64> {
    let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    let body = client.get(format!("http://{admin_address}/metrics").parse()?).await?.collect().await?.to_bytes();
    let series = str::from_utf8(&body)?.lines().filter(|line| line.starts_with(name));
    series.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
}
