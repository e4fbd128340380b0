//! Messages on their way to the dead-letter queue, and what is wrong with the way there.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::api::failure::Failure;
use crate::api::settings::Failures;
use crate::api::{Problem, Reason};
use crate::poller::Key;
use crate::poller::source::heartbeats::Return;
use crate::queue::{Outgoing, QueueInfo};

const MAX_OPEN_CALLS: usize = 16;
const MAX_TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(1);

pub struct Letter {
    pub key: Key,
    pub failure: Failure,
    /// What becomes of the message should its copy not arrive.
    pub otherwise: Return,
    pub tries: u32,
}

#[derive(Default)]
pub struct Outbox {
    /// By the time from which each may be sent.
    letters: BTreeMap<(Instant, Key), Letter>,
    open_calls: usize,
}

impl Outbox {
    pub fn push(&mut self, letter: Letter, now: Instant) {
        self.letters.insert((now, letter.key), letter);
    }

    /// The letters of the next call, and their copies as `write` makes them.
    pub fn next(
        &mut self,
        write: impl Fn(&Letter) -> Option<Outgoing>,
        now: Instant,
    ) -> Option<(Vec<Letter>, Vec<Outgoing>)> {
        let (mut letters, mut copies) = (Vec::new(), Vec::new());
        while self.open_calls < MAX_OPEN_CALLS
            && let Some(due) = self.letters.first_entry().filter(|entry| entry.key().0 <= now)
        {
            match write(due.get()) {
                Some(copy) if copy.fits_after(&copies) => {
                    letters.push(due.remove());
                    copies.push(copy);
                }
                Some(_) => break,
                None => drop(due.remove()),
            }
        }
        self.open_calls += usize::from(!letters.is_empty());
        (!letters.is_empty()).then_some((letters, copies))
    }

    pub fn call_ended(&mut self) {
        self.open_calls -= 1;
    }

    /// Queues the letter again, or hands it back if it has failed too often.
    pub fn retry(&mut self, mut letter: Letter, now: Instant) -> Option<Letter> {
        letter.tries += 1;
        if letter.tries >= MAX_TRIES {
            return Some(letter);
        }
        self.push(letter, now + PAUSE);
        None
    }

    pub fn wakeup(&self) -> Option<Instant> {
        self.letters.first_key_value().map(|((time, _), _)| *time)
    }
}

pub fn no_queue() -> Problem {
    let message = "messages that should be dead-lettered stay in the queue, as there is no dead-letter queue; set \
                   deadLetter.queue, or give the queue a redrive policy";
    Problem::new(Reason::NoDeadLetterQueue, message)
}

/// What would keep dead letters from arriving, or from staying.
pub fn flaw(failures: &Failures, source: &QueueInfo, destination: Option<&QueueInfo>) -> Option<Problem> {
    if failures.needs_dead_letter_queue() && failures.dead_letter_queue.is_none() && source.redrive.is_none() {
        return Some(no_queue());
    }
    if let (Some(attempts), Some(redrive)) = (failures.maximum_attempts, &source.redrive)
        && attempts > redrive.max_receives
    {
        let message = format!(
            "the queue's redrive policy moves a message after {} tries, before retry.maximumAttempts ({attempts}); \
             raise maxReceiveCount, or lower maximumAttempts",
            redrive.max_receives
        );
        return Some(Problem::new(Reason::RedriveActsFirst, message));
    }
    let shorter = destination.filter(|destination| destination.retention < source.retention)?;
    let [letters, messages] = [shorter, source].map(|queue| humantime::format_duration(queue.retention));
    let message = format!(
        "the dead-letter queue keeps messages for {letters}, less than the source's {messages}, so a letter can expire \
         on arrival; set its retention to 14 days"
    );
    Some(Problem::new(Reason::ShortDeadLetterRetention, message))
}
