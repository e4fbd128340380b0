//! The peer: what a user would write by hand on the AWS SDK. Each task receives, calls and deletes.

use aws_config::BehaviorVersion;
use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, MessageSystemAttributeName};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

/// Holds a peer's job. With it set, the benchmark is this consumer.
pub const VARIABLE: &str = "BENCH_JOB";

#[derive(Clone, Deserialize, Serialize)]
pub struct Job {
    pub queue_url: String,
    pub function_url: String,
    pub batch_size: usize,
    pub concurrency: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a> {
    message_id: Option<&'a str>,
    receipt_handle: Option<&'a str>,
    body: Option<&'a str>,
    md5_of_body: Option<&'a str>,
    attributes: std::collections::BTreeMap<&'a str, &'a str>,
}

pub async fn run(job: Job) -> anyhow::Result<()> {
    let sqs = aws_sdk_sqs::Client::new(&aws_config::load_defaults(BehaviorVersion::v2026_12_14()).await);
    let http = crate::process::http_client();
    let mut tasks: JoinSet<_> = (0..job.concurrency).map(|_| consume(job.clone(), sqs.clone(), http.clone())).collect();
    tasks.join_next().await.transpose()?.unwrap_or(Ok(()))
}

async fn consume(job: Job, sqs: aws_sdk_sqs::Client, http: Client<HttpConnector, Full<Bytes>>) -> anyhow::Result<()> {
    loop {
        let receive = sqs.receive_message().queue_url(&job.queue_url).max_number_of_messages(job.batch_size as i32);
        let receive =
            receive.message_system_attribute_names(MessageSystemAttributeName::All).message_attribute_names("All");
        let received = receive.wait_time_seconds(20).send().await?;
        let records = received.messages().iter().map(|message| Record {
            message_id: message.message_id(),
            receipt_handle: message.receipt_handle(),
            body: message.body(),
            md5_of_body: message.md5_of_body(),
            attributes: message
                .attributes()
                .into_iter()
                .flatten()
                .map(|(name, value)| (name.as_str(), value.as_str()))
                .collect(),
        });
        let event = serde_json::to_vec(&std::collections::BTreeMap::from([("Records", records.collect::<Vec<_>>())]))?;
        let (head, body) = http.request(http::Request::post(&job.function_url).body(event.into())?).await?.into_parts();
        body.collect().await?;
        if head.status.is_success() && !received.messages().is_empty() {
            let entries = received.messages().iter().enumerate().map(|(position, message)| {
                DeleteMessageBatchRequestEntry::builder()
                    .id(position.to_string())
                    .set_receipt_handle(message.receipt_handle.clone())
                    .build()
            });
            let entries = entries.collect::<Result<_, _>>()?;
            sqs.delete_message_batch().queue_url(&job.queue_url).set_entries(Some(entries)).send().await?;
        }
    }
}
