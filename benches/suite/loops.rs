//! Two peers that a user would write by hand on the AWS SDK: a plain loop, and one that overlaps its work.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use aws_config::BehaviorVersion;
use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, Message, MessageSystemAttributeName};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use serde::{Deserialize, Serialize};
use sqs_bridge::queue::MAX_BATCH;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

/// Holds a peer's job. With it set, the benchmark is that consumer.
pub const VARIABLE: &str = "BENCH_JOB";

const DELETE_LINGER: Duration = Duration::from_millis(100);

#[derive(Clone, Deserialize, Serialize)]
pub struct Job {
    pub queue_url: String,
    pub function_url: String,
    pub batch_size: usize,
    pub concurrency: usize,
    /// How many receives are open at once. With none, each call's task receives for itself.
    pub receivers: usize,
    pub timeout_ms: Option<u64>,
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

struct Consumer {
    job: Job,
    sqs: aws_sdk_sqs::Client,
    http: Client<HttpConnector, Full<Bytes>>,
}

pub async fn run(job: Job) -> Result<()> {
    let sqs = aws_sdk_sqs::Client::new(&aws_config::load_defaults(BehaviorVersion::v2026_12_14()).await);
    let consumer = Arc::new(Consumer { job: job.clone(), sqs, http: crate::process::http_client() });
    let mut tasks = JoinSet::new();
    if job.receivers == 0 {
        (0..job.concurrency).for_each(|_| drop(tasks.spawn(consumer.clone().plain_loop())));
    } else {
        let (received, to_call) = mpsc::channel(job.receivers * MAX_BATCH);
        let (done, to_delete) = mpsc::unbounded_channel();
        (0..job.receivers).for_each(|_| drop(tasks.spawn(consumer.clone().keep_receiving(received.clone()))));
        tasks.spawn(consumer.clone().keep_calling(to_call, done));
        tasks.spawn(consumer.keep_deleting(to_delete));
    }
    tasks.join_next().await.transpose()?.unwrap_or(Ok(()))
}

impl Consumer {
    async fn plain_loop(self: Arc<Self>) -> Result<()> {
        loop {
            let messages = self.receive(self.job.batch_size).await?;
            if !messages.is_empty() && self.call(&messages).await {
                self.delete(messages).await?;
            }
        }
    }

    async fn keep_receiving(self: Arc<Self>, received: mpsc::Sender<Message>) -> Result<()> {
        loop {
            for message in self.receive(MAX_BATCH).await? {
                received.send(message).await?;
            }
        }
    }

    async fn keep_calling(
        self: Arc<Self>,
        mut received: mpsc::Receiver<Message>,
        done: mpsc::UnboundedSender<Message>,
    ) -> Result<()> {
        let slots = Arc::new(Semaphore::new(self.job.concurrency));
        loop {
            let (slot, mut batch) = (slots.clone().acquire_owned().await?, Vec::new());
            received.recv_many(&mut batch, self.job.batch_size).await;
            let (consumer, done) = (self.clone(), done.clone());
            tokio::spawn(async move {
                if consumer.call(&batch).await {
                    batch.into_iter().for_each(|message| drop(done.send(message)));
                }
                drop(slot);
            });
        }
    }

    async fn keep_deleting(self: Arc<Self>, mut done: mpsc::UnboundedReceiver<Message>) -> Result<()> {
        while let Some(first) = done.recv().await {
            let (mut batch, deadline) = (vec![first], Instant::now() + DELETE_LINGER);
            while batch.len() < MAX_BATCH
                && let Ok(Some(next)) = timeout_at(deadline, done.recv()).await
            {
                batch.push(next);
            }
            let consumer = self.clone();
            tokio::spawn(async move { consumer.delete(batch).await });
        }
        Ok(())
    }

    async fn receive(&self, most: usize) -> Result<Vec<Message>> {
        let receive = self.sqs.receive_message().queue_url(&self.job.queue_url).max_number_of_messages(most as i32);
        let receive =
            receive.message_system_attribute_names(MessageSystemAttributeName::All).message_attribute_names("All");
        Ok(receive.wait_time_seconds(20).send().await?.messages.unwrap_or_default())
    }

    /// Gives whether the function accepted the messages.
    async fn call(&self, messages: &[Message]) -> bool {
        let post = async {
            let request = http::Request::post(&self.job.function_url).body(event(messages)?.into())?;
            let (head, body) = self.http.request(request).await?.into_parts();
            body.collect().await?;
            anyhow::Ok(head.status.is_success())
        };
        matches!(timeout(Duration::from_millis(self.job.timeout_ms.unwrap_or(30_000)), post).await, Ok(Ok(true)))
    }

    async fn delete(&self, messages: Vec<Message>) -> Result<()> {
        let entry = |(position, message): (usize, Message)| {
            DeleteMessageBatchRequestEntry::builder()
                .id(position.to_string())
                .set_receipt_handle(message.receipt_handle)
                .build()
        };
        let entries = messages.into_iter().enumerate().map(entry).collect::<Result<_, _>>()?;
        self.sqs.delete_message_batch().queue_url(&self.job.queue_url).set_entries(Some(entries)).send().await?;
        Ok(())
    }
}

fn event(messages: &[Message]) -> serde_json::Result<Vec<u8>> {
    let records = messages.iter().map(|message| Record {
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
    serde_json::to_vec(&std::collections::BTreeMap::from([("Records", records.collect::<Vec<_>>())]))
}
