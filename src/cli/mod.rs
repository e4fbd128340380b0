//! The command line, with one file for each verb. Data goes to stdout, and progress to stderr.

mod check;
mod cluster;
mod controller;
mod copy_to;
mod crd;
mod dev;
mod dlq;
mod executions;
#[cfg(unix)]
mod host;
mod iam_policy;
mod import;
mod plan;
mod poller;
mod run;
mod signals;
mod terminal;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};

#[cfg(unix)]
use crate::host::keeper;
use crate::telemetry::logs;

/// AWS Lambda's SQS trigger, for Kubernetes.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to write logs, on stderr
    #[arg(long, global = true, value_enum, default_value = "text", help_heading = "Logging")]
    log_format: logs::Format,
    /// What to log, such as `warn` or `sqs_bridge=debug` [default: info]
    #[arg(long, global = true, env = "RUST_LOG", value_name = "FILTER", help_heading = "Logging")]
    log_level: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Try it on an embedded queue, with no AWS account or cluster
    Dev(dev::Args),
    /// Run the bindings of a manifest in this process, with no cluster
    Run(run::Args),
    /// Serve an unchanged Lambda handler over HTTP
    #[cfg(unix)]
    Host(host::Args),
    /// Read dead letters, and send chosen ones back
    #[command(subcommand)]
    Dlq(dlq::Command),
    /// See what durable executions are waiting for, and stop them
    #[command(subcommand)]
    Executions(executions::Command),
    /// Work out how many pollers a load needs
    Plan(plan::Args),
    /// Turn Lambda's event source mappings into QueueBindings, and its functions into Deployments
    Import(import::Args),
    /// Validate manifests, with no cluster and no call to AWS
    Check(check::Args),
    /// Print the least IAM policy that a manifest's pollers need
    IamPolicy(iam_policy::Args),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the QueueBinding CustomResourceDefinition
    Crd,
    /// Copy this program into a folder, as an init container does to put `host` in a pod
    CopyTo(copy_to::Args),
    /// Run the controller, as the Helm chart does
    Controller(controller::Args),
    /// Run a pod's pollers, as the controller's Deployments do
    Poller(poller::Args),
    #[cfg(unix)]
    #[command(name = keeper::COMMAND, hide = true)]
    Keeper {
        #[arg(last = true)]
        handler: Vec<std::ffi::OsString>,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

impl Cli {
    pub async fn run(self) -> ExitCode {
        let default_level = match &self.command {
            // Its table would drown in the lines about the failures that it causes on purpose.
            Command::Dev(args) if args.is_demo() => "error",
            // It has a line of its own for each call.
            Command::Dev(_) => "info,sqs_bridge::host::worker=warn",
            _ => "info",
        };
        let log = match logs::init(self.log_format, self.log_level.as_deref().unwrap_or(default_level)) {
            Ok(log) => log,
            Err(error) => {
                eprint!("{}", error_line(&error.context("--log-level is not a filter; try `info` or `debug`")));
                return ExitCode::FAILURE;
            }
        };
        let result = self.run_command().await;
        log.close(result.as_ref().err().map(error_line).unwrap_or_default());
        result.unwrap_or(ExitCode::FAILURE)
    }

    async fn run_command(self) -> anyhow::Result<ExitCode> {
        let result = match self.command {
            Command::Dev(args) => dev::run(args).await,
            Command::Run(args) => run::run(args).await,
            #[cfg(unix)]
            Command::Host(args) => signals::supervise(|stop| host::run(args, stop)).await,
            Command::Plan(args) => plan::run(&args),
            Command::Dlq(command) => dlq::run(command).await,
            Command::Executions(command) => executions::run(command).await,
            Command::Import(args) => import::run(&args),
            Command::Check(args) => check::run(&args),
            Command::IamPolicy(args) => iam_policy::run(args),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "sqs-bridge", &mut script);
                print(&String::from_utf8(script)?)
            }
            Command::Crd => crd::run(),
            Command::CopyTo(args) => copy_to::run(&args),
            Command::Controller(args) => signals::supervise(|stop| controller::run(args, stop)).await,
            Command::Poller(args) => signals::supervise(|stop| poller::run(args, stop)).await,
            #[cfg(unix)]
            Command::Keeper { handler } => return keeper::run(&handler).await,
        };
        result.map(|()| ExitCode::SUCCESS)
    }
}

/// Errors can quote a file, whose text must not drive the terminal.
fn error_line(error: &anyhow::Error) -> String {
    format!("error: {}\n", format!("{error:#}").replace(char::is_control, " "))
}

/// Writes to stdout. A reader that has had enough, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write to stdout"),
        _ => Ok(()),
    }
}
