//! `sqs-bridge host`

use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use tokio_util::sync::CancellationToken;

use crate::host::{self, Options, Store};
use crate::telemetry::admin;

const PORT: u16 = 8080;

#[derive(clap::Args)]
pub struct Args {
    /// Where to take calls, and serve /metrics, /healthz and /readyz [default: port 8080 on every address]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// How many processes of the handler to run. Each takes one call at a time. They share the file system, /tmp included
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000), value_name = "N")]
    workers: u16,
    /// The longest that one invocation may take. The caller's deadline also applies
    #[arg(long, default_value = "15m", value_parser = humantime::parse_duration, value_name = "DURATION")]
    timeout: Duration,
    /// The handler is a durable function
    #[arg(long)]
    durable: bool,
    /// Where to keep checkpoints: file:///FOLDER, or s3://BUCKET/PREFIX to share them among pods [default: a folder in /var/tmp]
    #[arg(long, requires = "durable", value_name = "URL")]
    state: Option<url::Url>,
    /// How long the checkpoints of an abandoned execution are kept
    #[arg(long, requires = "durable", default_value = "14d", value_parser = humantime::parse_duration, value_name = "DURATION")]
    keep_state: Duration,
    /// The runtime client and its handler, such as `python -m awslambdaric app.handler`
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    ensure!(
        (Duration::from_millis(1)..=host::LONGEST_CALL).contains(&args.timeout),
        "--timeout must be from 1ms to 12h"
    );
    ensure!(args.keep_state >= Duration::from_secs(1), "--keep-state must be 1s or more");
    let store = match args.durable {
        true => Some(Store::open(args.state.as_ref(), args.keep_state).await?),
        false => None,
    };
    let listener = admin::listen(args.listen.unwrap_or_else(|| admin::everywhere(PORT))).await?;
    let options = Options { workers: args.workers.into(), timeout: args.timeout, command: args.command, store };
    host::run(listener, options, stop).await
}
