//! The way from a poller to the embedded queue: it notes every call, and fails as it is told to.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqs_bridge::emulator::MemoryQueue;
use sqs_bridge::queue::{
    EntryResult, MAX_BATCH, MAX_MESSAGE_BYTES, Operation, Outgoing, Queue, QueueAddress, QueueError, QueueInfo,
    Receipt, ReceiveRequest, Reply,
};
use sqs_bridge::report::Reason;
use tokio::time::{Instant, sleep};

const ERROR_TAKES: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Error(Reason),
    /// The request never arrives.
    Silent,
    /// The request takes effect, but its reply never arrives.
    LostReply,
    /// The request is this late.
    Slow(Duration),
    /// The request takes effect at once, and its reply is this late, as for a process that is paused.
    LateReply(Duration),
    /// The first entries of a batch call fail.
    FailEntries(usize),
    /// A receive holds its first message twice.
    Duplicate,
    /// A reading gives this backlog.
    Depth(u64),
}

type Faults = Box<dyn FnMut(Operation) -> Option<Fault> + Send>;

#[derive(Default)]
struct Shared {
    faults: Option<Faults>,
    calls: Vec<(Instant, Operation)>,
    /// Each timeout asked for in a change of visibility, and SQS's answer.
    changes: Vec<(Duration, EntryResult)>,
}

#[derive(Clone)]
pub struct Network {
    queue: MemoryQueue,
    shared: Arc<Mutex<Shared>>,
}

impl Network {
    pub fn new(queue: MemoryQueue) -> Self {
        Self { queue, shared: Arc::default() }
    }

    pub fn set_faults(&self, faults: impl FnMut(Operation) -> Option<Fault> + Send + 'static) {
        self.shared.lock().faults = Some(Box::new(faults));
    }

    /// The next `times` calls of one operation have the fault.
    pub fn fail(&self, operation: Operation, fault: Fault, mut times: usize) {
        self.set_faults(move |called| {
            (called == operation && times > 0).then(|| {
                times -= 1;
                fault
            })
        });
    }

    pub fn calls_since(&self, time: Instant) -> Vec<Operation> {
        self.shared.lock().calls.iter().filter(|(at, _)| *at >= time).map(|(_, operation)| *operation).collect()
    }

    pub fn changes(&self) -> Vec<(Duration, EntryResult)> {
        self.shared.lock().changes.clone()
    }

    async fn carry<T, F>(&self, operation: Operation, perform: impl FnOnce(Option<Fault>) -> F) -> Result<T, QueueError>
    where
        F: Future<Output = Result<T, QueueError>>,
    {
        self.shared.lock().calls.push((Instant::now(), operation));
        let fault = self.shared.lock().faults.as_mut().and_then(|faults| faults(operation));
        match fault {
            Some(Fault::Error(reason)) => {
                sleep(ERROR_TAKES).await;
                return Err(QueueError::new(reason, "scripted"));
            }
            Some(Fault::Silent) => std::future::pending().await,
            Some(Fault::Slow(delay)) => sleep(delay).await,
            _ => {}
        }
        let result = perform(fault).await;
        match fault {
            Some(Fault::LostReply) => std::future::pending().await,
            Some(Fault::LateReply(delay)) => sleep(delay).await,
            _ => {}
        }
        result
    }
}

/// Takes the entries that are to fail off a batch, and gives their results.
fn fail_entries<T>(entries: &mut Vec<T>, fault: Option<Fault>) -> Vec<EntryResult> {
    let count = if let Some(Fault::FailEntries(count)) = fault { count.min(entries.len()) } else { 0 };
    entries.drain(..count).map(|_| EntryResult::Failed).collect()
}

impl Queue for Network {
    fn sibling(&self, address: &QueueAddress) -> Result<Self, QueueError> {
        Ok(Self { queue: self.queue.sibling(address)?, shared: self.shared.clone() })
    }

    async fn send_batch(&self, mut messages: Vec<Outgoing>) -> Result<Vec<EntryResult>, QueueError> {
        assert!(messages.iter().map(Outgoing::size).sum::<usize>() <= MAX_MESSAGE_BYTES && messages.len() <= MAX_BATCH);
        self.carry(Operation::Send, |fault| async move {
            Ok([fail_entries(&mut messages, fault), self.queue.send_batch(messages).await?].concat())
        })
        .await
    }

    async fn describe(&self) -> Result<QueueInfo, QueueError> {
        self.carry(Operation::Describe, |fault| async move {
            let info = self.queue.describe().await?;
            Ok(if let Some(Fault::Depth(visible)) = fault { QueueInfo { visible, ..info } } else { info })
        })
        .await
    }

    async fn receive(&self, request: ReceiveRequest) -> Result<Reply, QueueError> {
        self.carry(Operation::Receive, |fault| async move {
            let mut messages = self.queue.receive(request.clone()).await?.read().await?;
            if let Some(first) = messages.first().filter(|_| fault == Some(Fault::Duplicate)) {
                self.queue.change_one(&first.receipt_handle, Duration::ZERO)?;
                let again = ReceiveRequest { max_messages: 1, wait: Duration::ZERO, ..request };
                messages.extend(self.queue.poll(again).await?);
            }
            Ok(messages.into())
        })
        .await
    }

    async fn delete(&self, mut receipts: Vec<Receipt>) -> Result<Vec<EntryResult>, QueueError> {
        self.carry(Operation::Delete, |fault| async move {
            Ok([fail_entries(&mut receipts, fault), self.queue.delete(receipts).await?].concat())
        })
        .await
    }

    async fn change_visibility(&self, mut changes: Vec<(Receipt, Duration)>) -> Result<Vec<EntryResult>, QueueError> {
        self.carry(Operation::ChangeVisibility, |fault| async move {
            let failed = fail_entries(&mut changes, fault);
            let results = self.queue.change_visibility(changes.clone()).await?;
            let answered = changes.iter().zip(&results).filter(|((receipt, _), _)| !receipt.contains("probe"));
            self.shared.lock().changes.extend(answered.map(|((_, timeout), result)| (*timeout, *result)));
            Ok([failed, results].concat())
        })
        .await
    }
}
