//! Benchmarks of the real binary against the embedded queue. `scripts/bench --help` lists them.
//! Linux only: CPU and memory come from /proc.

mod controller;
mod grid;
mod host;
mod import;
mod loops;
mod payloads;
mod process;
mod redrive;
mod rig;
mod s3;
mod scaling;
mod throughput;
mod tls;
mod traces;

use clap::{Parser, Subcommand};

#[derive(Parser)]
struct Args {
    /// With none, all of them run
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    /// Cargo passes this
    #[arg(long, hide = true, global = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Messages a second and SQS calls a message, beside four peers, in fourteen cases
    Grid(throughput::Args),
    /// What filters, FIFO, SNS, HTTPS and other paths cost, with the bridge alone
    Paths(throughput::Args),
    /// What tracing costs, with a collector that works and one that hangs
    Traces,
    /// Payloads from S3, read side by side or streamed
    Payloads,
    /// How soon a lone message reaches the function
    Latency,
    /// `import` and `check` of 200 and 2,000 mappings
    Import,
    /// The ramp from idle, the top end of one process, a function with four workers, and an idle binding
    Scaling,
    /// `dlq redrive` of 10,000 and 100,000 letters
    Redrive,
    /// What `host` adds to a call, and what waiting executions cost
    Host,
    /// The controller with 100 and 1,000 bindings. It needs the test cluster, and runs only by name
    Controller,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    if let Ok(job) = std::env::var(loops::VARIABLE) {
        return loops::run(serde_json::from_str(&job)?).await;
    }
    if let Ok(role) = std::env::var(host::VARIABLE) {
        return host::handle(&role).await;
    }
    use Benchmark::*;
    let all = || {
        vec![
            Grid(Default::default()),
            Paths(Default::default()),
            Traces,
            Payloads,
            Latency,
            Import,
            Scaling,
            Redrive,
            Host,
        ]
    };
    for benchmark in Args::parse().benchmark.map_or_else(all, |one| vec![one]) {
        match benchmark {
            Grid(args) => grid::run(&args).await?,
            Paths(args) => throughput::other_paths(&args).await?,
            Traces => traces::run().await?,
            Payloads => payloads::run().await?,
            Latency => throughput::lone_message().await?,
            Import => import::run()?,
            Scaling => scaling::run().await?,
            Redrive => redrive::run().await?,
            Host => host::run().await?,
            Controller => controller::run().await?,
        }
    }
    Ok(())
}
