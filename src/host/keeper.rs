//! The process between the host and a handler. It makes sure that all that the handler started ends with it.
//!
//! A child can leave its process group, and lose its parent. On Linux such orphans become the children
//! of the nearest *subreaper*. Each worker has one of its own, so it is known whose orphans they are.

use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::Context;
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tracing::error;

use super::processes::{self, Group, Processes};

/// The hidden command that runs [`run`].
pub const COMMAND: &str = "host-keeper";

/// The exit code for a command that cannot be run, as in a shell.
pub const CANNOT_RUN: u8 = 127;

/// What Lambda gives a runtime between SIGTERM and SIGKILL.
const TIME_TO_EXIT: Duration = Duration::from_millis(500);

/// The host's hold on a keeper. Dropping it ends the handler, and so does the host's own death.
pub struct Keeper {
    group: Group,
    _lifeline: PipeWriter,
}

impl Keeper {
    /// The command that runs `handler` under a keeper. The handler inherits its environment.
    pub fn command(handler: &[OsString]) -> Command {
        // Where there is a /proc, this path stays good when the program's file is replaced.
        let own_file = Some(OsString::from("/proc/self/exe")).filter(|path| Path::new(path).exists());
        let mut command = Command::new(own_file.or_else(|| std::env::args_os().next()).unwrap_or_default());
        command.arg0("sqs-bridge").args([COMMAND, "--log-level=error", "--"]).args(handler);
        command
    }

    pub fn spawn(mut command: Command, processes: &Processes) -> io::Result<Self> {
        let (reader, lifeline) = io::pipe()?;
        Ok(Self { group: processes.spawn(command.stdin(reader))?, _lifeline: lifeline })
    }

    pub async fn exited(&mut self) -> ExitStatus {
        self.group.exited().await
    }

    pub async fn terminate(mut self) {
        self.group.signal(Signal::TERM);
        drop(timeout(TIME_TO_EXIT, self.exited()).await);
    }
}

/// Runs the handler until it exits or standard input closes, and gives its exit code.
pub async fn run(handler: &[OsString]) -> anyhow::Result<ExitCode> {
    let (program, arguments) = handler.split_first().context("there is no command; give one after --")?;
    let mut lifeline = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let (processes, mut terminations) = (Processes::adopt()?, signal(SignalKind::terminate())?);
    let mut group = match processes.spawn(Command::new(program).args(arguments).stdin(Stdio::null())) {
        Ok(group) => group,
        Err(cause) => {
            error!("cannot run {}: {cause}", program.display());
            return Ok(CANNOT_RUN.into());
        }
    };
    let status = loop {
        tokio::select! {
            status = group.exited() => break status,
            _ = terminations.recv() => group.signal(Signal::TERM),
            _ = lifeline.read_u8() => break ExitStatus::default(),
        }
    };
    group.signal(Signal::KILL);
    #[cfg(target_os = "linux")]
    processes::kill_descendants().await?;
    // A shell reports death by a signal in the same way.
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.unwrap_or_default() as u8))
}
