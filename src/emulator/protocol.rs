//! SQS's JSON protocol over HTTP. Signatures are not checked.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::in_range;
use super::{ACCOUNT, Broker, MemoryQueue, SqsError};
use crate::queue::{
    MAX_BATCH, MAX_HIDDEN, MAX_MESSAGE_BYTES, MAX_WAIT, Message, Operation, Outgoing, ReceiveRequest, attributes_digest,
};

/// A largest message with every character escaped, and room for the rest.
const MAX_REQUEST_BYTES: usize = 8 * MAX_MESSAGE_BYTES;

/// The parameters of every operation, apart from messages and batch entries.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Parameters {
    queue_url: String,
    queue_name: String,
    queue_name_prefix: String,
    attributes: BTreeMap<String, String>,
    attribute_names: Vec<String>,
    message_system_attribute_names: Vec<String>,
    message_attribute_names: Vec<String>,
    max_number_of_messages: Option<i64>,
    wait_time_seconds: Option<i64>,
    visibility_timeout: Option<i64>,
    receipt_handle: String,
    receive_request_attempt_id: Option<String>,
}

impl Parameters {
    /// The name of the queue in `queue_url`.
    fn queue(&self) -> &str {
        self.queue_url.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry<T> {
    id: String,
    #[serde(flatten)]
    rest: T,
}

impl Broker {
    pub fn router(&self) -> Router {
        Router::new().fallback(serve).layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES)).with_state(self.clone())
    }
}

async fn serve(State(broker): State<Broker>, headers: HeaderMap, body: Bytes) -> Response {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let content_type = (CONTENT_TYPE, "application/x-amz-json-1.0");
    match operate(&broker, header("x-amz-target"), header(HOST.as_str()), &body).await {
        Ok(reply) => ([content_type], reply).into_response(),
        Err(error) => {
            let reply = json!({"__type": format!("com.amazonaws.sqs#{}", error.kind), "message": error.message});
            let code = [("x-amzn-query-error", format!("{};Sender", error.code()))];
            (StatusCode::BAD_REQUEST, [content_type], code, reply.to_string()).into_response()
        }
    }
}

async fn operate(broker: &Broker, target: &str, host: &str, body: &[u8]) -> Result<Vec<u8>, SqsError> {
    let old_client = "Only SQS's JSON protocol is served. Use an AWS CLI or SDK from November 2023 or later.";
    let operation = target.strip_prefix("AmazonSQS.").ok_or_else(|| unsupported(old_client))?;
    let parameters: Parameters = parse(body)?;
    let action = perform(broker, operation, host, &parameters, body);
    let on_messages = Operation::ALL.into_iter().find(|known| operation.starts_with(known.action()));
    match (on_messages, broker.queue(parameters.queue())) {
        (Some(operation), Ok(queue)) => queue.call(operation, action).await,
        _ => action.await,
    }
}

async fn perform(
    broker: &Broker,
    operation: &str,
    host: &str,
    parameters: &Parameters,
    body: &[u8],
) -> Result<Vec<u8>, SqsError> {
    let url = |name: &str| format!("http://{host}/{ACCOUNT}/{name}");
    let name = parameters.queue();
    let queue = || broker.queue(name);
    match operation {
        "CreateQueue" => {
            create(broker, parameters).and_then(|()| reply(json!({"QueueUrl": url(&parameters.queue_name)})))
        }
        "GetQueueUrl" => {
            broker.queue(&parameters.queue_name).and_then(|_| reply(json!({"QueueUrl": url(&parameters.queue_name)})))
        }
        "ListQueues" => {
            let names = broker.names().into_iter().filter(|name| name.starts_with(&parameters.queue_name_prefix));
            reply(json!({"QueueUrls": names.map(|name| url(&name)).collect::<Vec<_>>()}))
        }
        "DeleteQueue" => queue().map(|_| broker.delete(name)).and_then(empty),
        "PurgeQueue" => queue().map(|queue| queue.purge()).and_then(empty),
        "SetQueueAttributes" => broker.configure(&queue()?, &parameters.attributes).and_then(empty),
        "GetQueueAttributes" => {
            let mut attributes = queue()?.all_attributes();
            attributes.retain(|name, _| is_asked_for(name, &parameters.attribute_names));
            reply(json!({"Attributes": attributes}))
        }
        "SendMessage" => reply(queue()?.send(parse(body)?)?),
        "SendMessageBatch" => send_batch(&queue()?, entries(body)?),
        "ReceiveMessage" => receive(queue()?, parameters).await,
        "DeleteMessage" => queue()?.delete_one(&parameters.receipt_handle).and_then(empty),
        "DeleteMessageBatch" => {
            let queue = queue()?;
            each(entries(body)?, |entry: Parameters| queue.delete_one(&entry.receipt_handle))
        }
        "ChangeMessageVisibility" => change_visibility(&queue()?, parameters).and_then(empty),
        "ChangeMessageVisibilityBatch" => {
            let queue = queue()?;
            each(entries(body)?, |entry| change_visibility(&queue, &entry))
        }
        other => Err(unsupported(&format!("The embedded queue does not implement {other}."))),
    }
}

fn unsupported(message: &str) -> SqsError {
    SqsError::new("UnsupportedOperation", message)
}

fn create(broker: &Broker, parameters: &Parameters) -> Result<(), SqsError> {
    let is_fifo = parameters.attributes.get("FifoQueue").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if is_fifo != parameters.queue_name.ends_with(".fifo") {
        let reason = "A FIFO queue needs both a name that ends in .fifo and the attribute FifoQueue=true";
        return Err(SqsError::invalid("QueueName", &parameters.queue_name, reason));
    }
    let attributes = parameters.attributes.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    broker
        .create(&parameters.queue_name, &attributes.filter(|(name, _)| *name != "FifoQueue").collect::<Vec<_>>())
        .map(drop)
}

fn send_batch(queue: &MemoryQueue, entries: Vec<Entry<Outgoing>>) -> Result<Vec<u8>, SqsError> {
    let bytes: usize = entries.iter().map(|entry| entry.rest.size()).sum();
    if bytes > MAX_MESSAGE_BYTES {
        let message =
            format!("Batch requests cannot be longer than {MAX_MESSAGE_BYTES} bytes. You have sent {bytes} bytes.");
        return Err(SqsError::new("BatchRequestTooLong", message));
    }
    each(entries, |outgoing| queue.send(outgoing))
}

async fn receive(queue: MemoryQueue, parameters: &Parameters) -> Result<Vec<u8>, SqsError> {
    #[derive(Serialize)]
    struct Received {
        #[serde(rename = "Messages", skip_serializing_if = "Vec::is_empty")]
        messages: Vec<Message>,
    }
    let or_queues = |name, value: Option<i64>, most, attribute| match value {
        Some(value) => seconds(name, value, most),
        None => Ok(queue.attributes().seconds(attribute)),
    };
    let most = parameters.max_number_of_messages.unwrap_or(1);
    let request = ReceiveRequest {
        max_messages: in_range("MaxNumberOfMessages", most, 1, MAX_BATCH as u64)? as usize,
        wait: or_queues("WaitTimeSeconds", parameters.wait_time_seconds, MAX_WAIT, "ReceiveMessageWaitTimeSeconds")?,
        visibility: or_queues("VisibilityTimeout", parameters.visibility_timeout, MAX_HIDDEN, "VisibilityTimeout")?,
        attempt_id: parameters.receive_request_attempt_id.as_deref().map(Into::into),
    };
    // In a task of its own, the poll outlives a client that hangs up, by 20 s at most.
    let mut messages = tokio::spawn(async move { queue.poll(request).await }).await.unwrap_or(Ok(Vec::new()))?;
    let system_names = [&parameters.attribute_names[..], &parameters.message_system_attribute_names].concat();
    for message in &mut messages {
        message.attributes.retain(|name, _| is_asked_for(name, &system_names));
        message.message_attributes.retain(|name, _| is_asked_for(name, &parameters.message_attribute_names));
        message.md5_of_message_attributes = attributes_digest(&message.message_attributes);
    }
    reply(Received { messages })
}

fn change_visibility(queue: &MemoryQueue, parameters: &Parameters) -> Result<(), SqsError> {
    let timeout = parameters.visibility_timeout.ok_or_else(|| SqsError::missing("VisibilityTimeout"))?;
    queue.change_one(&parameters.receipt_handle, seconds("VisibilityTimeout", timeout, MAX_HIDDEN)?)
}

fn entries<T: DeserializeOwned>(body: &[u8]) -> Result<Vec<Entry<T>>, SqsError> {
    #[derive(Deserialize)]
    struct Batch<T> {
        #[serde(rename = "Entries", default = "Vec::new")]
        entries: Vec<Entry<T>>,
    }
    let Batch { entries } = parse(body)?;
    let is_legal =
        |id: &str| (1..=80).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let (kind, message) = if entries.is_empty() {
        ("EmptyBatchRequest", "There should be at least one entry in the request.".into())
    } else if entries.len() > MAX_BATCH {
        let count = entries.len();
        (
            "TooManyEntriesInBatchRequest",
            format!("Maximum number of entries per request are 10. You have sent {count}."),
        )
    } else if !entries.iter().all(|entry| is_legal(&entry.id)) {
        ("InvalidBatchEntryId", "A batch entry id can only be 1 to 80 letters, digits, hyphens and underscores.".into())
    } else if entries.iter().map(|entry| &entry.id).collect::<HashSet<_>>().len() < entries.len() {
        ("BatchEntryIdsNotDistinct", "Two or more batch entries in the request have the same Id.".into())
    } else {
        return Ok(entries);
    };
    Err(SqsError::new(kind, message))
}

/// Entries succeed and fail one by one, inside a successful reply.
fn each<T, R: Serialize>(
    entries: Vec<Entry<T>>,
    perform: impl Fn(T) -> Result<R, SqsError>,
) -> Result<Vec<u8>, SqsError> {
    let (mut successful, mut failed) = (Vec::new(), Vec::new());
    for Entry { id, rest } in entries {
        match perform(rest) {
            Ok(result) => {
                let mut result = json!(result);
                result["Id"] = Value::String(id);
                successful.push(result);
            }
            Err(error) => {
                failed.push(json!({"Id": id, "SenderFault": true, "Code": error.code(), "Message": error.message}));
            }
        }
    }
    reply(json!({"Successful": successful, "Failed": failed}))
}

fn is_asked_for(name: &str, patterns: &[String]) -> bool {
    let matches =
        |pattern: &String| pattern.strip_suffix(".*").map_or(pattern == name, |prefix| name.starts_with(prefix));
    patterns.iter().any(|pattern| pattern == "All" || matches(pattern))
}

fn seconds(parameter: &str, value: i64, most: Duration) -> Result<Duration, SqsError> {
    in_range(parameter, value, 0, most.as_secs()).map(Duration::from_secs)
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, SqsError> {
    serde_json::from_slice(body).map_err(|error| SqsError::new("SerializationException", error.to_string()))
}

fn reply(reply: impl Serialize) -> Result<Vec<u8>, SqsError> {
    serde_json::to_vec(&reply).map_err(|error| SqsError::new("InternalError", error.to_string()))
}

fn empty((): ()) -> Result<Vec<u8>, SqsError> {
    reply(json!({}))
}
