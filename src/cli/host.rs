//! `sqs-bridge host`

use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::api::field::http_url;
use crate::api::spec::QueueRef;
use crate::host::{self, DurableOptions, Options, Store};
use crate::queue::QueueAddress;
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
    state: Option<Url>,
    /// The longest that an execution may take, its waits included [default: 366d]
    #[arg(long, requires = "durable", value_parser = seconds_or_more, value_name = "DURATION")]
    execution_timeout: Option<Duration>,
    /// How long an execution is kept after its end [default: 14d, or 1h with no --state]
    #[arg(long, requires = "durable", value_parser = seconds_or_more, value_name = "DURATION")]
    retention: Option<Duration>,
    /// How long an execution is kept after its caller has gone [default: 14d]
    #[arg(long, requires = "durable", value_parser = seconds_or_more, value_name = "DURATION")]
    keep_state: Option<Duration>,
    /// The URL or ARN of the queue for the messages of asynchronous executions that fail [default: the binding's]
    #[arg(long, requires = "state", value_parser = standard_queue, value_name = "QUEUE")]
    dead_letter_queue: Option<QueueAddress>,
    /// Where chained invokes reach a function. May be repeated [default: port 80 of the Service of that name]
    #[arg(long = "function", requires = "durable", value_parser = function_url, value_name = "NAME=URL")]
    functions: Vec<(String, Url)>,
    /// Where to serve Lambda's calls that read and stop executions, beside all that --listen serves. They show message
    /// bodies and have no authentication [default: 127.0.0.1:9091, with --durable]
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<SocketAddr>,
    /// The runtime client and its handler, such as `python -m awslambdaric app.handler`
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    ensure!(
        (Duration::from_millis(1)..=host::LONGEST_CALL).contains(&args.timeout),
        "--timeout must be from 1ms to 12h"
    );
    ensure!(
        args.execution_timeout <= Some(DurableOptions::LONGEST_EXECUTION),
        "--execution-timeout must be 366d or less"
    );
    let durable = match args.durable {
        true => {
            let defaults = DurableOptions::with_defaults(Store::open(args.state.as_ref()).await?);
            Some(DurableOptions {
                execution_timeout: args.execution_timeout.unwrap_or(defaults.execution_timeout),
                retention: args.retention.unwrap_or(defaults.retention),
                keep_abandoned: args.keep_state.unwrap_or(defaults.keep_abandoned),
                dead_letter_queue: args.dead_letter_queue,
                functions: args.functions.into_iter().collect(),
                store: defaults.store,
            })
        }
        false => None,
    };
    let listener = admin::listen(args.listen.unwrap_or_else(|| admin::everywhere(PORT))).await?;
    let admin_address = args.admin_listen;
    let options =
        Options { workers: args.workers.into(), timeout: args.timeout, command: args.command, durable, admin_address };
    host::run(listener, options, stop).await
}

fn seconds_or_more(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if duration >= Duration::from_secs(1) { Ok(duration) } else { Err("must be 1s or more".into()) }
}

fn standard_queue(text: &str) -> Result<QueueAddress, String> {
    let address = QueueAddress::parse(&QueueRef::of(text)).map_err(|invalid| invalid.problem)?;
    if address.is_fifo() { Err("must be a standard queue".into()) } else { Ok(address) }
}

fn function_url(text: &str) -> Result<(String, Url), String> {
    let (name, url) = text.split_once('=').ok_or("must look like payments=http://payments.shop/")?;
    Ok((name.into(), http_url("", url).map_err(|invalid| invalid.problem)?))
}
