//! Logs go to stderr, as text for people or as JSON lines for a cluster.
//!
//! A thread of their own writes them. If nobody reads stderr, lines are dropped and work goes on.

use std::io::{IsTerminal, Write};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use prometheus::IntCounter;
use tokio::time::Instant;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use super::log_level::BindingFilter;

const BUFFERED_LINES: usize = 4096;

/// How long the last lines may delay the end of the process.
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);

/// The log is one for the whole process, and so is its count.
pub(super) static DROPPED_LINES: LazyLock<IntCounter> = LazyLock::new(|| {
    IntCounter::new("sqs_bridge_log_lines_dropped_total", "Log lines that stderr had no room for.")
        .expect("the name is valid")
});

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// `filter` is in `RUST_LOG` syntax.
pub fn init(format: Format, filter: &str) -> anyhow::Result<Log> {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).parse(filter)?;
    // The AWS SDK traces whole requests and replies, and warns of each provider that it passes over.
    let without_sdk = filter_fn(|metadata| !metadata.target().starts_with("aws_"));
    let logs = tracing_subscriber::registry().with(BindingFilter(filter)).with(without_sdk);
    let (lines, flush) = NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).finish(std::io::stderr());
    let writer = move || CountingWriter(lines.clone());
    match format {
        Format::Text => {
            let text = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
            logs.with(text.with_ansi(std::io::stderr().is_terminal())).try_init()?;
        }
        Format::Json => {
            let json = json_subscriber::layer().with_writer(writer).with_target(false).with_current_span(false);
            logs.with(json.flatten_event(true).flatten_span_list_on_top_level(true)).try_init()?;
        }
    }
    Ok(Log(flush))
}

/// Lines are written for as long as this lives.
pub struct Log(WorkerGuard);

impl Log {
    /// Writes the lines that still wait, and then `last_words`, unless stderr is blocked.
    pub fn close(self, last_words: String) {
        let (done, is_done) = mpsc::channel();
        std::thread::spawn(move || {
            drop(self.0);
            done.send(std::io::stderr().write_all(last_words.as_bytes()))
        });
        drop(is_done.recv_timeout(FLUSH_DEADLINE));
    }
}

struct CountingWriter(NonBlocking);

impl Write for CountingWriter {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let written = self.0.write(line);
        let dropped = self.0.error_counter().dropped_lines() as u64;
        DROPPED_LINES.inc_by(dropped.saturating_sub(DROPPED_LINES.get()));
        written
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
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
