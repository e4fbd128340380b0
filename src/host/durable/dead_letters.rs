//! Sends the messages that an asynchronous execution has left undone to a dead-letter queue.
//!
//! They were deleted when it started, so its log has the only copy until SQS has confirmed each letter.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::sync::Mutex;

use super::core::{Execution, Status};
use super::event::{self, Undone};
use crate::queue::failure::{self, Failure};
use crate::queue::{
    CALL_DEADLINE, EntryResult, Identity, MAX_MESSAGE_BYTES, Operation, Outgoing, Queue, QueueAddress, SqsClients,
    SqsQueue, within,
};

pub struct DeadLetters {
    /// The function's own, which comes before a binding's.
    own_queue: Option<QueueAddress>,
    /// The SQS clients, and the queue that was used last, which keeps its client alive.
    clients: Mutex<(SqsClients, Option<SqsQueue>)>,
}

impl DeadLetters {
    pub fn new(own_queue: Option<QueueAddress>) -> Self {
        Self { own_queue, clients: Mutex::default() }
    }

    /// The dead letters that an ended execution has yet to send.
    pub fn owed_by(&self, execution: &Execution) -> Vec<Outgoing> {
        let Some((_, ending)) = execution.ending.as_ref().filter(|_| execution.is_async() && !execution.is_settled)
        else {
            return Vec::new();
        };
        let with_failure = |mut letter: Outgoing, failure: Failure| {
            let message = failure.message[..failure.message.floor_char_boundary(failure::MAX_TEXT_BYTES)].into();
            let failure =
                Failure { version: failure::VERSION, request_id: execution.request_id.clone(), message, ..failure };
            failure.attach(&mut letter, MAX_MESSAGE_BYTES);
            letter
        };
        let records = event::records(execution.input());
        if records.is_empty() {
            // As on Lambda, the input of any other failed call is the letter, if the function has a queue for that.
            let failure = Failure {
                code: ending.code().into(),
                message: ending.error_type_and_message().1.into(),
                ..Failure::default()
            };
            let is_owed = ending.status != Status::Succeeded && self.own_queue.is_some();
            return Vec::from_iter(is_owed.then(|| with_failure(Outgoing::new(execution.input()), failure)));
        }
        let undone = event::undone(execution, &records);
        let whole: Value = if undone.is_empty() { Value::Null } else { execution.input().parse().unwrap_or_default() };
        let letter = |Undone { position, code, message }| {
            let (message_id, source_arn) = (records[position].message_id.clone(), records[position].queue.clone());
            let failure =
                Failure { code, message, message_id, source_arn: source_arn.unwrap_or_default(), ..Failure::default() };
            with_failure(event::outgoing(&whole["Records"][position]), failure)
        };
        undone.into_iter().map(letter).collect()
    }

    pub async fn send(&self, execution: &Execution, letters: Vec<Outgoing>) -> Result<()> {
        let (queue, mut letters) = (self.queue_for(execution).await?, letters.into_iter().peekable());
        while letters.peek().is_some() {
            let mut batch = Vec::new();
            while let Some(letter) = letters.next_if(|letter| letter.fits_after(&batch)) {
                batch.push(letter);
            }
            let results =
                within(CALL_DEADLINE, queue.send_batch(batch)).await.map_err(|error| error.problem(Operation::Send))?;
            ensure!(
                results.iter().all(|result| *result == EntryResult::Done),
                "the queue refused a letter; check its maximum message size and its KMS key"
            );
        }
        Ok(())
    }

    async fn queue_for(&self, execution: &Execution) -> Result<SqsQueue> {
        let (address, identity) = match &self.own_queue {
            Some(own) => (own.clone(), Identity::own()),
            None => {
                let named = execution.start.terms.dead_letter_queue.as_ref();
                let address =
                    QueueAddress::parse(named.context("there is no dead-letter queue; pass --dead-letter-queue")?)?;
                // Any caller can name an endpoint, so nothing that is sent to one is signed with the pod's keys.
                let identity = if address.endpoint.is_some() { Identity::Dummy } else { Identity::own() };
                (address, identity)
            }
        };
        let (clients, latest) = &mut *self.clients.lock().await;
        Ok(latest
            .insert(clients.queue(&address, &identity).await)
            .sibling(&address)
            .map_err(|error| error.problem(Operation::Send))?)
    }
}
