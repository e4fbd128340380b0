//! The set of emulated queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::attributes::Attributes;
use super::{Behaviour, MemoryQueue, SqsError};
use crate::queue::is_queue_name;

const MAX_QUEUES: usize = 10_000;

pub(super) type Queues = Mutex<BTreeMap<String, MemoryQueue>>;

#[derive(Clone, Default)]
pub struct Broker {
    queues: Arc<Queues>,
    closing: CancellationToken,
    /// That of each new queue, if it is not ideal.
    behaviour: Option<Behaviour>,
}

impl Broker {
    pub fn realistic() -> Self {
        Self { behaviour: Some(Behaviour::REALISTIC), ..Self::default() }
    }

    /// Creates a queue, or finds one with the same attributes. A name ending in `.fifo` makes it FIFO.
    pub fn create(&self, name: &str, attributes: &[(&str, &str)]) -> Result<MemoryQueue, SqsError> {
        if !is_queue_name(name) {
            return Err(SqsError::invalid(
                "QueueName",
                name,
                "Must be 1 to 80 letters, digits, hyphens and underscores",
            ));
        }
        let changes = attributes.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        if let Ok(existing) = self.queue(name) {
            let same = existing.attributes().with(&changes)? == existing.attributes();
            let message = "A queue already exists with the same name and different attributes.";
            return same.then_some(existing).ok_or_else(|| SqsError::new("QueueNameExists", message));
        }
        let queue = MemoryQueue::new(
            name,
            Attributes::new(name.ends_with(".fifo")),
            Arc::downgrade(&self.queues),
            self.closing.clone(),
        );
        self.configure(&queue, &changes)?;
        if let Some(behaviour) = &self.behaviour {
            queue.set_behaviour(behaviour.clone());
        }
        let mut queues = self.queues.lock();
        if queues.len() >= MAX_QUEUES {
            return Err(SqsError::new("OverLimit", format!("There are {MAX_QUEUES} queues. Delete some.")));
        }
        Ok(queues.entry(name.into()).or_insert(queue).clone())
    }

    pub fn queue(&self, name: &str) -> Result<MemoryQueue, SqsError> {
        let missing = || SqsError::new("QueueDoesNotExist", "The specified queue does not exist.");
        self.queues.lock().get(name).cloned().ok_or_else(missing)
    }

    pub fn delete(&self, name: &str) {
        self.queues.lock().remove(name);
    }

    /// Ends every long poll, open or future, at once.
    pub fn close(&self) {
        self.closing.cancel();
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.queues.lock().keys().cloned().collect()
    }

    pub fn configure(&self, queue: &MemoryQueue, changes: &BTreeMap<String, String>) -> Result<(), SqsError> {
        let attributes = queue.attributes().with(changes)?;
        let dead_letters = attributes.redrive.as_ref().map(|redrive| {
            let target = self.queue(redrive.dead_letter_arn.rsplit(':').next().unwrap_or_default()).ok();
            let reason = "The dead-letter queue must exist and be of the same type as the source";
            let unusable = || SqsError::invalid("RedrivePolicy", &redrive.dead_letter_arn, reason);
            target.filter(|target| target.attributes().is_fifo == attributes.is_fifo).ok_or_else(unusable)
        });
        let dead_letters = dead_letters.transpose()?;
        queue.configure(attributes, dead_letters);
        Ok(())
    }
}
