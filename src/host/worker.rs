//! One process of the handler, from its start to its replacement.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::net::Ipv4Addr;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use axum::response::Response;
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::environment::Environment;
use super::invocation::Answer;
use super::keeper::{self, Keeper};
use super::pool::{Job, Pool};
use super::processes::Processes;
use super::runtime_api::{self, Request};
use crate::telemetry::admin::Server;
use crate::telemetry::{GaugeGuard, HostMetrics};

const TIME_TO_START: Duration = Duration::from_mins(2);
const FIRST_PAUSE: Duration = Duration::from_millis(50);

/// A handler that starts, and then dies of a message, must soon be back for the others.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_TO_START: Duration = Duration::from_secs(10);

pub struct Worker {
    pub command: Vec<OsString>,
    pub timeout: Duration,
    /// Whether each worker gets a temporary folder of its own.
    pub has_own_folder: bool,
    pub environment: Environment,
    pub processes: Processes,
    pub pool: Arc<Pool>,
    pub metrics: HostMetrics,
}

#[derive(Debug, thiserror::Error)]
enum Death {
    #[error("the handler ended with {0}; see its log")]
    Exited(ExitStatus),
    #[error("the handler ran out of time; raise --timeout, or the caller's deadline")]
    TimedOut,
    #[error("the handler did not ask for an event within 2 min; check that the command runs a Lambda runtime client")]
    NeverStarted,
}

struct Process {
    keeper: Keeper,
    requests: mpsc::Receiver<Request>,
    /// The process's open request for the next event.
    next: Option<oneshot::Sender<Response>>,
    has_started: bool,
    has_answered: bool,
    _api: Server,
}

impl Worker {
    /// Fails only if the command cannot be run at all.
    pub async fn keep_running(&self, drained: &CancellationToken) -> anyhow::Result<()> {
        // Where this fails nothing can be written, so the workers have no files to share.
        let own_folder = self.has_own_folder.then(|| TempDir::with_prefix("sqs-bridge-worker-").ok()).flatten();
        let folder = own_folder.as_ref().map(TempDir::path);
        let (mut process, mut pause, mut is_first) = (self.spawn(folder).await?, FIRST_PAUSE, true);
        loop {
            let Some(Err(death)) = drained.run_until_cancelled(self.serve(&mut process, folder)).await else {
                process.keeper.terminate().await;
                return Ok(());
            };
            let cannot_run = matches!(death, Death::Exited(status) if status.code() == Some(keeper::CANNOT_RUN.into()));
            if cannot_run && is_first && !process.has_started {
                bail!("cannot run {}; check the command after --", self.command[0].display());
            }
            is_first = false;
            let (cause, longest) = match death {
                _ if !process.has_started => ("start", LONGEST_PAUSE_TO_START),
                Death::TimedOut => ("timeout", LONGEST_PAUSE),
                _ => ("exit", LONGEST_PAUSE),
            };
            warn!(cause, "replacing a worker: {death}");
            self.metrics.restarts.with_label_values(&[cause]).inc();
            pause = if process.has_answered { FIRST_PAUSE } else { (pause * 2).min(longest) };
            drop(process);
            let Some(next) = drained.run_until_cancelled(self.spawn_after(pause, folder)).await else { return Ok(()) };
            process = next;
        }
    }

    async fn spawn_after(&self, mut pause: Duration, folder: Option<&Path>) -> Process {
        loop {
            sleep(pause).await;
            match self.spawn(folder).await {
                Ok(process) => return process,
                Err(error) => warn!("cannot replace a worker yet: {error:#}"),
            }
            pause = LONGEST_PAUSE_TO_START;
        }
    }

    async fn spawn(&self, folder: Option<&Path>) -> anyhow::Result<Process> {
        let (sender, requests) = mpsc::channel(1);
        let api = Server::start((Ipv4Addr::LOCALHOST, 0).into(), runtime_api::router(sender)).await?;
        let mut command = Keeper::command(&self.command);
        command.envs(&self.environment.variables).envs(folder.map(|folder| ("TMPDIR", folder)));
        restore(folder);
        // With the second variable, a runtime client would take several calls at once.
        command.env("AWS_LAMBDA_RUNTIME_API", api.address.to_string()).env_remove("AWS_LAMBDA_MAX_CONCURRENCY");
        let keeper = Keeper::spawn(command, &self.processes).context("cannot start a process for the handler")?;
        Ok(Process { keeper, requests, next: None, has_started: false, has_answered: false, _api: api })
    }

    async fn serve(&self, process: &mut Process, folder: Option<&Path>) -> Result<Infallible, Death> {
        let ready = process.ready(Instant::now() + TIME_TO_START).await;
        process.next =
            Some(ready.map_err(|death| if matches!(death, Death::TimedOut) { Death::NeverStarted } else { death })?);
        process.has_started = true;
        let _started = GaugeGuard::new(&self.metrics.workers);
        loop {
            // Offered before the process asks again, so that a caller who has just had a reply finds room.
            let mut offer = self.pool.offer();
            let job = loop {
                tokio::select! {
                    job = &mut offer => break job,
                    heard = process.hear() => drop(heard?),
                }
            };
            if let Ok(job) = job {
                restore(folder);
                self.invoke(process, job).await?;
            }
        }
    }

    async fn invoke(&self, process: &mut Process, (mut invocation, reply): Job) -> Result<(), Death> {
        let (started, _busy) = (Instant::now(), GaugeGuard::new(&self.metrics.busy_workers));
        invocation.deadline = invocation.deadline.min(started + self.timeout);
        let (request_id, deadline) = (invocation.request_id.to_string(), invocation.deadline);
        let next = process.ready(deadline).await?;
        if next.send(runtime_api::event(invocation, &self.environment.function_arn)).is_err() {
            return Ok(());
        }
        let (answer, result) = match process.answer(&request_id, deadline).await {
            Ok(answer) => (answer, Ok(())),
            Err(Death::TimedOut) => {
                let seconds = started.elapsed().as_secs_f64();
                (
                    Answer::error("Sandbox.Timedout", &format!("Task timed out after {seconds:.2} seconds")),
                    Err(Death::TimedOut),
                )
            }
            Err(death) => (Answer::error("Runtime.ExitError", &death.to_string()), Err(death)),
        };
        self.metrics.invocation_seconds.observe(started.elapsed().as_secs_f64());
        let outcome = if matches!(answer, Answer::Result(_)) { "returned" } else { "failed" };
        drop(reply.send(answer));
        info!(request_id, milliseconds = started.elapsed().as_millis() as u64, "the handler {outcome}");
        result
    }
}

/// A handler that empties /tmp removes the workers' folders too.
fn restore(folder: Option<&Path>) {
    if let Some(folder) = folder {
        DirBuilder::new().mode(0o700).create(folder).ok();
    }
}

impl Process {
    /// Takes in one request. Gives it back if it is an answer.
    async fn hear(&mut self) -> Result<Option<(String, Answer)>, Death> {
        tokio::select! {
            biased;
            Some(request) = self.requests.recv() => match request {
                Request::Next(reply) => self.next = Some(reply),
                Request::Answer { request_id, answer } => return Ok(Some((request_id, answer))),
            },
            status = self.keeper.exited() => return Err(Death::Exited(status)),
        }
        Ok(None)
    }

    async fn hear_by(&mut self, deadline: Instant) -> Result<Option<(String, Answer)>, Death> {
        timeout_at(deadline, self.hear()).await.map_err(|_| Death::TimedOut)?
    }

    async fn ready(&mut self, deadline: Instant) -> Result<oneshot::Sender<Response>, Death> {
        loop {
            match self.next.take() {
                Some(next) => return Ok(next),
                None => drop(self.hear_by(deadline).await?),
            }
        }
    }

    async fn answer(&mut self, request_id: &str, deadline: Instant) -> Result<Answer, Death> {
        loop {
            if let Some((_, answer)) = self.hear_by(deadline).await?.filter(|(answered, _)| answered == request_id) {
                self.has_answered = true;
                return Ok(answer);
            }
        }
    }
}
