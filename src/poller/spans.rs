//! One consumer span for each call, by OpenTelemetry's messaging conventions.
//!
//! A span ends when its call does, but is exported only once the fate of each of its messages is known.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use opentelemetry::trace::{Link, Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{SdkTracer, Span};
use tokio::time::Instant;
use uuid::Uuid;

use super::fate::{Fate, Fates};
use super::protocol::CallId;
use crate::queue::pointer::Pointer;
use crate::queue::trace;
use crate::s3::payloads::PayloadError;
use crate::settings::manifest::Binding;
use crate::target::{Outcome, Record};
use crate::telemetry::MOST_MESSAGES_IN_SPAN;

const MESSAGE_ID: &str = "messaging.message.id";

/// A message with no fate after this long is shown as held.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct CallSpans {
    tracer: SdkTracer,
    name: String,
    /// What is the same for every call.
    attributes: Vec<KeyValue>,
    open: HashMap<CallId, Call>,
    /// Calls that have ended, and wait for fates.
    ended: BTreeMap<CallId, (Call, Instant)>,
    /// For each message id that is waited for, its call and its position in that.
    undecided: HashMap<Arc<str>, (CallId, usize)>,
}

/// The span is exported when this is dropped.
struct Call {
    span: Span,
    messages: Vec<Message>,
    ended: Option<SystemTime>,
    undecided: usize,
}

struct Message {
    id: Arc<str>,
    attempt: u32,
    pointer: Option<Pointer>,
    fate: Option<Fate>,
}

impl CallSpans {
    pub fn new(tracer: SdkTracer, Binding { namespace, name, settings }: &Binding) -> Self {
        let shared = |text: &str| Arc::<str>::from(text);
        let attributes = vec![
            KeyValue::new("messaging.system", "aws_sqs"),
            KeyValue::new("messaging.operation.name", "process"),
            KeyValue::new("messaging.operation.type", "process"),
            KeyValue::new("messaging.destination.name", shared(&settings.queue.name)),
            KeyValue::new("aws.sqs.queue.url", shared(&settings.queue.url)),
            KeyValue::new("sqs_bridge.binding", shared(&format!("{namespace}/{name}"))),
        ];
        let (name, open, ended, undecided) =
            (format!("process {}", settings.queue.name), Default::default(), Default::default(), Default::default());
        Self { tracer, name, attributes, open, ended, undecided }
    }

    /// Gives the context that the function is to have as its parent.
    pub fn start(&mut self, id: CallId, request_id: Uuid, records: &[Arc<Record>]) -> SpanContext {
        let link = |record: &Arc<Record>| {
            let id = KeyValue::new(MESSAGE_ID, record.message.message_id.clone());
            Some(Link::new(trace::context_of(&record.message)?, vec![id], 0))
        };
        let mut links: Vec<_> = records.iter().filter_map(link).collect();
        if links.len() > MOST_MESSAGES_IN_SPAN {
            links.sort_by_key(|link| !link.span_context.is_sampled());
        }
        let parent = match (records, &links[..]) {
            ([_], [link]) => Context::new().with_remote_span_context(link.span_context.clone()),
            _ => Context::new(),
        };
        let size = match records {
            [only] => KeyValue::new(MESSAGE_ID, only.message.message_id.clone()),
            _ => KeyValue::new("messaging.batch.message_count", records.len() as i64),
        };
        let own = [size, KeyValue::new("sqs_bridge.request_id", request_id.to_string())];
        let builder = SpanBuilder::from_name(self.name.clone())
            .with_kind(SpanKind::Consumer)
            .with_attributes(self.attributes.iter().cloned().chain(own))
            .with_links(links);
        let span = self.tracer.build_with_context(builder, &parent);
        let context = span.span_context().clone();
        if span.is_recording() {
            let message = |record: &Arc<Record>| Message {
                id: record.message.message_id.clone(),
                attempt: record.message.receive_count(),
                pointer: record.payload.as_ref().map(|payload| payload.pointer.clone()),
                fate: None,
            };
            self.open
                .insert(id, Call { span, messages: records.iter().map(message).collect(), ended: None, undecided: 0 });
        }
        context
    }

    pub fn end(&mut self, id: CallId, outcome: &Outcome, now: Instant) {
        let Some(mut call) = self.open.remove(&id) else { return };
        call.ended = Some(SystemTime::now());
        let (code, description) = match outcome {
            Outcome::Answered { failed } if failed.is_empty() => {
                return call.messages.iter_mut().for_each(|message| message.fate = Some(Fate::Done));
            }
            Outcome::LetGo => return call.messages.iter_mut().for_each(|message| message.fate = Some(Fate::Resent)),
            Outcome::Answered { failed } => {
                ("ItemFailed".into(), format!("the function lists {} of the messages as failed", failed.len()))
            }
            Outcome::NoPayload(PayloadError::Unavailable(problem)) | Outcome::Failed { problem, .. } => {
                (problem.reason.to_string(), problem.message.clone())
            }
            Outcome::NoPayload(PayloadError::Undeliverable(fault)) => (fault.to_string(), fault.problem().message),
            Outcome::Refused(refusal) => (refusal.problem.reason.to_string(), refusal.problem.message.clone()),
        };
        call.span.set_attribute(KeyValue::new("error.type", code));
        call.span.set_status(Status::error(description));
        call.undecided = call.messages.len();
        for (position, message) in call.messages.iter().enumerate() {
            self.undecided.insert(message.id.clone(), (id, position));
        }
        self.ended.insert(id, (call, now));
    }

    /// Only the first fate after a call counts for that call.
    pub fn take_in(&mut self, fates: Fates) {
        for (message_id, fate) in fates {
            let Some((id, position)) = self.undecided.remove(&message_id) else { continue };
            let Some((call, _)) = self.ended.get_mut(&id) else { continue };
            call.messages[position].fate = Some(fate);
            call.undecided -= 1;
            if call.undecided == 0 {
                self.ended.remove(&id);
            }
        }
    }

    /// Exports the spans that have waited long enough.
    pub fn tick(&mut self, now: Instant) {
        let before = self.ended.len();
        self.ended.retain(|_, (_, ended)| now < *ended + LONGEST_WAIT);
        if self.ended.len() < before {
            self.undecided.retain(|_, (id, _)| self.ended.contains_key(id));
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let ended = self.ended.unwrap_or_else(SystemTime::now);
        if self.messages.len() > MOST_MESSAGES_IN_SPAN {
            self.messages.sort_by_key(|message| matches!(message.fate, Some(Fate::Done)));
        }
        for Message { id, attempt, pointer, fate } in self.messages.drain(..) {
            let mut attributes = vec![
                KeyValue::new(MESSAGE_ID, id),
                KeyValue::new("sqs_bridge.try", i64::from(attempt)),
                KeyValue::new("sqs_bridge.fate", fate.as_ref().map_or("held", Fate::name)),
            ];
            if let Some(Pointer { bucket, key, size }) = pointer {
                attributes.extend([KeyValue::new("aws.s3.bucket", bucket), KeyValue::new("aws.s3.key", key)]);
                attributes.push(KeyValue::new("sqs_bridge.payload.bytes", size as i64));
            }
            if let Some(fate) = fate {
                attributes.extend(fate.code().map(|code| KeyValue::new("sqs_bridge.failure.code", code.to_owned())));
                let delay = fate.delay_seconds().map(|seconds| seconds as i64);
                attributes.extend(delay.map(|seconds| KeyValue::new("sqs_bridge.retry.delay_seconds", seconds)));
            }
            self.span.add_event_with_timestamp("message", ended, attributes);
        }
        self.span.end_with_timestamp(ended);
    }
}
