//! Benchmarks of the real binary against the embedded queue. `cargo bench -- --help` lists them.
//! Linux only: CPU and memory come from /proc.

mod controller;
mod host;
mod plain_loop;
mod process;
mod redrive;
mod rig;
mod scaling;
mod throughput;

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
    /// Messages a second, and what each costs, beside the peers
    Throughput(throughput::Args),
    /// The ramp from idle, a function with four workers, and an idle binding
    Scaling,
    /// `dlq redrive` of 10,000 and 100,000 letters
    Redrive,
    /// What `host` adds to a call, and 1,000 waiting executions
    Host,
    /// The controller with 100 and 1,000 bindings. It needs the test cluster, and runs only by name
    Controller,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    if let Ok(job) = std::env::var(plain_loop::VARIABLE) {
        return plain_loop::run(serde_json::from_str(&job)?).await;
    }
    if let Ok(role) = std::env::var(host::VARIABLE) {
        return host::handle(&role).await;
    }
    let all = || {
        vec![Benchmark::Throughput(Parser::parse_from([""])), Benchmark::Scaling, Benchmark::Redrive, Benchmark::Host]
    };
    for benchmark in Args::parse().benchmark.map_or_else(all, |one| vec![one]) {
        match benchmark {
            Benchmark::Throughput(args) => throughput::run(&args).await?,
            Benchmark::Scaling => scaling::run().await?,
            Benchmark::Host => host::run().await?,
            Benchmark::Controller => controller::run().await?,
            Benchmark::Redrive => redrive::run().await?,
        }
    }
    Ok(())
}
