//! Logs go to stderr, as text for people or as JSON lines for a cluster.

use std::io::IsTerminal;
use std::time::Duration;

use tokio::time::Instant;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// `filter` is in `RUST_LOG` syntax.
pub fn init(format: Format, filter: &str) -> anyhow::Result<()> {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).parse(filter)?;
    // The AWS SDK traces whole requests and replies, and warns of each provider that it passes over.
    let without_sdk = filter_fn(|metadata| !metadata.target().starts_with("aws_"));
    let logs = tracing_subscriber::registry().with(filter).with(without_sdk);
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    match format {
        Format::Text => logs.with(layer.with_ansi(std::io::stderr().is_terminal())).try_init()?,
        Format::Json => logs.with(layer.json().flatten_event(true).with_span_list(false)).try_init()?,
    }
    Ok(())
}

/// Limits the lines that are written for each message, so that an outage cannot flood the log.
pub struct LogRateLimiter {
    left: u32,
    left_out: u64,
    renews: Instant,
}

impl LogRateLimiter {
    const LINES_A_MINUTE: u32 = 100;

    pub fn new(now: Instant) -> Self {
        Self { left: 0, left_out: 0, renews: now }
    }

    pub fn allows(&mut self, now: Instant) -> bool {
        self.renew(now);
        let is_allowed = self.left > 0 || tracing::enabled!(tracing::Level::DEBUG);
        (self.left, self.left_out) = (self.left.saturating_sub(1), self.left_out + u64::from(!is_allowed));
        is_allowed
    }

    pub fn renew(&mut self, now: Instant) {
        if now < self.renews {
            return;
        }
        if self.left_out > 0 {
            tracing::info!(lines = self.left_out, "lines about single messages were left out; the debug level has all");
        }
        *self = Self { left: Self::LINES_A_MINUTE, left_out: 0, renews: now + Duration::from_mins(1) };
    }
}
