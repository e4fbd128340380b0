//! Prints a line for each call. It quotes the function's errors, which the log of a poller never does.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

use crate::cli::terminal::printable;
use crate::poller::CallWatcher;
use crate::target::{Outcome, Record};

const BUFFERED_LINES: usize = 4096;
const LINE_WIDTH: usize = 500;

/// A thread of its own writes the lines, so that a terminal that is paused holds up no call.
pub struct CallLog {
    lines: NonBlocking,
    _flush: WorkerGuard,
}

impl CallLog {
    pub fn start() -> Self {
        let (lines, flush) =
            NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).finish(std::io::stderr());
        Self { lines, _flush: flush }
    }

    pub fn watcher(&self) -> CallWatcher {
        let lines = self.lines.clone();
        Arc::new(move |binding, records, duration, outcome| {
            let line = printable(&format!("{}: {}", binding.name, describe(records, duration, outcome)), LINE_WIDTH);
            drop(lines.clone().write_all(format!("{line}\n").as_bytes()));
        })
    }
}

fn describe(records: &[Arc<Record>], duration: Duration, outcome: &Outcome) -> String {
    let name =
        |record: &Record| format!("message {} (try {})", record.message.message_id, record.message.receive_count());
    let subject = match records {
        [only] => name(only),
        _ => format!("{} messages", records.len()),
    };
    let time = format!("{} ms", duration.as_millis());
    match outcome {
        Outcome::Answered { failed } => {
            let Some(first) = failed.first() else { return format!("done in {time}: {subject}") };
            let error = if first.message.is_empty() { "it is listed in batchItemFailures" } else { &first.message };
            match records.get(first.position).filter(|_| records.len() > 1) {
                Some(record) => {
                    format!("failed in {time}: {} of {subject}, first {}: {error}", failed.len(), name(record))
                }
                None => format!("failed in {time}: {subject}: {error}"),
            }
        }
        Outcome::Failed { problem, error_text, .. } if error_text.is_empty() => {
            format!("failed in {time}: {subject}: {}", problem.message)
        }
        Outcome::Failed { problem, error_text, .. } => {
            format!("failed in {time}: {subject}: {error_text} ({})", problem.message)
        }
        Outcome::NoPayload(error) => format!("not delivered: {subject}: {}", error.problem()),
        Outcome::LetGo => format!("left waiting after {time}: {subject}"),
        Outcome::Refused(refusal) => format!("refused: {subject}: {}", refusal.problem.message),
    }
}
