//! A function that answers as a script says, and remembers every call.

use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use futures::TryStreamExt;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use sqs_bridge::queue::Receipt;
use sqs_bridge::report::{Problem, Reason};
use sqs_bridge::target::{ItemFailure, Outcome, Payload, PayloadState, Record, Refusal, Target, event};
use tokio::time::{Instant, sleep};

#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    /// When the script had it end.
    pub ended: Instant,
    /// Each body up to its first space; the rest is padding.
    pub names: Vec<String>,
    pub receipts: Vec<Receipt>,
    /// Each record's `ApproximateReceiveCount`.
    pub counts: Vec<u32>,
    pub event_bytes: usize,
    /// The calls open at its start, itself included.
    pub open: usize,
    /// Absent while it is open, and if the poller hung up.
    pub outcome: Option<Outcome>,
}

impl Call {
    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|each| each == name)
    }

    /// The messages that the function called done.
    pub fn accepted(&self) -> Vec<&String> {
        let Some(Outcome::Answered { failed }) = &self.outcome else { return Vec::new() };
        self.names
            .iter()
            .enumerate()
            .filter(|(position, _)| failed.iter().all(|item| item.position != *position))
            .map(|(_, name)| name)
            .collect()
    }

    /// Whether the call shows that this very message failed.
    pub fn singles_out(&self, name: &str) -> bool {
        let is_answer = matches!(self.outcome, Some(Outcome::Answered { .. }));
        self.has(name) && !self.accepted().iter().any(|each| *each == name) && (is_answer || self.names.len() == 1)
    }

    /// A reply that lists some messages as failed.
    pub fn failing(&self, mut fails: impl FnMut(&str) -> bool) -> Outcome {
        self.failing_as(&ItemFailure::default(), &mut fails)
    }

    pub fn failing_as(&self, item: &ItemFailure, mut fails: impl FnMut(&str) -> bool) -> Outcome {
        let positions = (0..self.names.len()).filter(|position| fails(&self.names[*position]));
        Outcome::Answered { failed: positions.map(|position| ItemFailure { position, ..item.clone() }).collect() }
    }
}

pub fn done() -> Outcome {
    Outcome::Answered { failed: Vec::new() }
}

pub fn error() -> Outcome {
    status(500)
}

pub fn status(status: u16) -> Outcome {
    Outcome::Failed {
        problem: Problem::new(Reason::TargetFailing, "bad status"),
        status: Some(status),
        error_text: String::new(),
    }
}

pub fn permanent(message: &str) -> ItemFailure {
    ItemFailure { is_permanent: true, message: message.into(), ..ItemFailure::default() }
}

pub fn refusal(reason: Reason, retry_after: Option<Duration>) -> Outcome {
    Outcome::Refused(Refusal { problem: Problem::new(reason, "refused"), retry_after })
}

pub fn busy() -> Outcome {
    refusal(Reason::TargetRefusing, None)
}

type Script = Box<dyn FnMut(&Call) -> (Duration, Outcome) + Send>;

struct Shared {
    script: Script,
    observer: Box<dyn FnMut(usize) + Send>,
    calls: Vec<Call>,
    open: usize,
}

#[derive(Clone)]
pub struct Function(Arc<Mutex<Shared>>);

impl Function {
    pub fn new() -> Self {
        let script = Box::new(|_: &Call| (Duration::from_millis(20), done()));
        Self(Arc::new(Mutex::new(Shared { script, observer: Box::new(drop), calls: Vec::new(), open: 0 })))
    }

    /// The script gives how long a call takes, and its outcome.
    pub fn script(&self, script: impl FnMut(&Call) -> (Duration, Outcome) + Send + 'static) {
        self.0.lock().script = Box::new(script);
    }

    /// The observer is told each call's position among all calls, just before it starts.
    pub fn before_each_call(&self, observer: impl FnMut(usize) + Send + 'static) {
        self.0.lock().observer = Box::new(observer);
    }

    pub fn takes(&self, duration: Duration) {
        self.script(move |_| (duration, done()));
    }

    pub fn calls(&self) -> MappedMutexGuard<'_, Vec<Call>> {
        MutexGuard::map(self.0.lock(), |shared| &mut shared.calls)
    }

    /// Every message of every call, in order.
    pub fn seen(&self) -> Vec<String> {
        self.calls().iter().flat_map(|call| call.names.clone()).collect()
    }

    /// The receive counts that one message was shown with.
    pub fn counts_of(&self, name: &str) -> Vec<u32> {
        let count_in = |call: &Call| Some(call.counts[call.names.iter().position(|each| each == name)?]);
        self.calls().iter().filter_map(count_in).collect()
    }

    pub fn accepted(&self) -> Vec<String> {
        self.calls().iter().flat_map(Call::accepted).cloned().collect()
    }

    pub fn open(&self) -> usize {
        self.0.lock().open
    }

    pub fn most_open(&self) -> usize {
        self.calls().iter().map(|call| call.open).max().unwrap_or_default()
    }
}

struct Open<'a>(&'a Function);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.0.lock().open -= 1;
    }
}

impl Target for Function {
    async fn refresh(&self) -> Result<(), Problem> {
        Ok(())
    }

    async fn call(&self, call: &sqs_bridge::target::Call) -> Outcome {
        let records = &call.records;
        let stream = call.stream.lock().take();
        if let Some(object) = stream
            && object.chunks.try_collect::<Vec<_>>().await.is_err()
        {
            return error();
        }
        let name = |record: &Arc<Record>| match record.payload.as_deref() {
            Some(Payload { pointer, state: PayloadState::Streamed }) => pointer.key.clone(),
            _ => record.message.body.text().split(' ').next().unwrap().to_owned(),
        };
        let (index, (duration, outcome)) = {
            let shared = &mut *self.0.lock();
            (shared.observer)(shared.calls.len());
            shared.open += 1;
            let call = Call {
                at: Instant::now(),
                ended: Instant::now(),
                names: records.iter().map(name).collect(),
                receipts: records.iter().map(|record| record.message.receipt_handle.clone()).collect(),
                counts: records.iter().map(|record| record.message.receive_count()).collect(),
                event_bytes: event(records).remaining(),
                open: shared.open,
                outcome: None,
            };
            let reply = (shared.script)(&call);
            shared.calls.push(Call { ended: call.at + reply.0, ..call });
            (shared.calls.len() - 1, reply)
        };
        let _open = Open(self);
        sleep(duration).await;
        self.calls()[index].outcome = Some(outcome.clone());
        outcome
    }
}

/// A server with a fixed number of workers behind an endless accept queue. Like a real one, it
/// works off a call whose caller has gone.
pub struct Workers {
    free_at: Vec<Instant>,
}

impl Workers {
    pub fn new(count: usize) -> Self {
        Self { free_at: vec![Instant::now(); count] }
    }

    /// How long a call that needs this much work takes, waiting included.
    pub fn serve(&mut self, work: Duration) -> (Duration, Outcome) {
        let worker = self.free_at.iter_mut().min().unwrap();
        *worker = Instant::now().max(*worker) + work;
        (*worker - Instant::now(), done())
    }
}

/// A rate limit that saves up to `burst` calls.
pub struct TokenBucket {
    per_second: f64,
    burst: f64,
    tokens: f64,
    filled: Instant,
}

impl TokenBucket {
    pub fn new(per_second: f64, burst: f64) -> Self {
        Self { per_second, burst, tokens: burst, filled: Instant::now() }
    }

    pub fn take(&mut self) -> bool {
        self.tokens = self.burst.min(self.tokens + self.per_second * self.filled.elapsed().as_secs_f64());
        self.filled = Instant::now();
        if self.tokens < 1.0 {
            return false;
        }
        self.tokens -= 1.0;
        true
    }
}
