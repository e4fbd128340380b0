//! Parses the command line, and runs the command.

use std::process::ExitCode;

use clap::Parser;
use sqs_bridge::cli::Cli;

// The AWS SDK makes hundreds of small allocations for each call.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// One thread is far more than a poller's work needs, and costs the least for each message.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    Cli::parse().run().await
}
