//! Logs go to stderr, as text for people or as JSON lines for a cluster.

use std::io::IsTerminal;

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
