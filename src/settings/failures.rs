//! Validation of `spec.retry` and `spec.deadLetter`.

use std::time::Duration;

use crate::api::field::{Invalid, duration, number};
use crate::api::spec::{Backoff, Jitter, QueueBindingSpec, QueueRef, Retry};
use crate::queue::{MAX_HIDDEN, QueueAddress};

#[derive(Clone, Debug)]
pub struct Failures {
    pub retry: Option<RetryPolicy>,
    pub maximum_attempts: Option<u32>,
    pub dead_letter_queue: Option<QueueAddress>,
    pub permanent_statuses: Vec<u16>,
}

#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    pub backoff: Backoff,
    pub initial_delay: Duration,
    pub maximum_delay: Duration,
    pub jitter: Jitter,
}

impl Failures {
    pub fn needs_dead_letter_queue(&self) -> bool {
        self.maximum_attempts.is_some() || !self.permanent_statuses.is_empty()
    }
}

pub fn check(spec: &QueueBindingSpec, source: &QueueAddress) -> Result<Failures, Invalid> {
    let dead_letter = spec.dead_letter.clone().unwrap_or_default();
    let attempts = spec.retry.as_ref().and_then(|retry| retry.maximum_attempts);
    let status = |status: &i32| match status {
        429 | 503 => {
            Err(Invalid::new("deadLetter.onStatus", format!("{status} is a refusal and is always retried; remove it")))
        }
        _ => Ok(number("deadLetter.onStatus", *status, 400..=599)? as u16),
    };
    Ok(Failures {
        retry: spec.retry.as_ref().map(retry).transpose()?.flatten(),
        maximum_attempts: attempts.map(|count| number("retry.maximumAttempts", count, 1..=i32::MAX)).transpose()?,
        dead_letter_queue: dead_letter.queue.map(|queue| dead_letter_queue(&queue, source)).transpose()?,
        permanent_statuses: dead_letter.on_status.iter().map(status).collect::<Result<_, _>>()?,
    })
}

fn retry(retry: &Retry) -> Result<Option<RetryPolicy>, Invalid> {
    let backoff = match retry.backoff {
        Some(backoff) => backoff,
        None if retry.sets_delays() => {
            let problem = "delays and jitter apply only with a backoff; set it to Exponential, Linear or Fixed";
            return Err(Invalid::new("retry.backoff", problem));
        }
        None => return Ok(None),
    };
    let initial_delay = duration("retry.initialDelay", &retry.initial_delay, MAX_HIDDEN)?;
    let maximum_delay = duration("retry.maximumDelay", &retry.maximum_delay, MAX_HIDDEN)?;
    if initial_delay < Duration::from_secs(1) {
        return Err(Invalid::new("retry.initialDelay", "must be 1s or more, as SQS counts in seconds"));
    }
    if maximum_delay < initial_delay {
        return Err(Invalid::new(
            "retry.maximumDelay",
            format!("is {}; raise it to initialDelay or more", retry.maximum_delay),
        ));
    }
    Ok(Some(RetryPolicy { backoff, initial_delay, maximum_delay, jitter: retry.jitter }))
}

fn dead_letter_queue(queue: &QueueRef, source: &QueueAddress) -> Result<QueueAddress, Invalid> {
    let address =
        source.neighbour(queue).map_err(|error| Invalid::new(format!("deadLetter.{}", error.field), error.problem))?;
    if address.is_same_queue(source) {
        return Err(Invalid::new("deadLetter.queue", "is the source queue itself; name another"));
    }
    if address.is_fifo() != source.is_fifo() {
        return Err(Invalid::new(
            "deadLetter.queue",
            "must be FIFO if the source is, and standard if not; name another",
        ));
    }
    Ok(address)
}
