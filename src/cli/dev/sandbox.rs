//! The embedded queue, and pollers that reach it over HTTP as they would reach SQS.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Context;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::assignment::DEFAULT_MEMORY_LIMIT;
use crate::cli::run;
use crate::emulator::{ACCOUNT, Broker, MemoryQueue, REGION};
use crate::queue::{Identity, QueueAddress};
use crate::settings::Settings;
use crate::settings::manifest::Binding;
use crate::supervisor::{Job, Supervisor};
use crate::telemetry::BindingMetrics;
use crate::telemetry::admin::Server;

/// Few and soon, as somebody is watching. The manifest's own `retry` comes first.
const DEFAULT_ATTEMPTS: u32 = 3;
const RETRY_SECONDS: &str = "2";

const MOST_RECEIVES: u32 = 1000;

/// Of the 80 characters of a queue's name, this many leave room for the ending of its dead-letter queue's.
const LONGEST_STEM: usize = 60;

pub struct Sandbox {
    pub supervisor: Supervisor,
    broker: Broker,
    server: Server,
}

impl Sandbox {
    pub async fn start(address: SocketAddr, broker: Broker) -> anyhow::Result<Self> {
        let server = Server::start(address, broker.router()).await.context("--listen")?;
        Ok(Self { broker, server, supervisor: Supervisor::new(DEFAULT_MEMORY_LIMIT)? })
    }

    /// Points an address at the embedded queue of the same name.
    pub fn embed(&self, address: &mut QueueAddress) -> anyhow::Result<MemoryQueue> {
        let endpoint = format!("http://{}", self.server.address);
        address.url = format!("{endpoint}/{ACCOUNT}/{}", address.name);
        (address.endpoint, address.region) = (Some(endpoint), REGION.into());
        Ok(self.broker.create(&address.name, &[])?)
    }

    /// Gives the embedded source and dead-letter queues. A binding that names no dead-letter queue gets one.
    pub fn embed_queues(&self, settings: &mut Settings) -> anyhow::Result<[MemoryQueue; 2]> {
        let source = self.embed(&mut settings.queue)?;
        let failures = &mut settings.failures;
        let dead_letters =
            self.embed(failures.dead_letter_queue.get_or_insert_with(|| dead_letters_of(&settings.queue)))?;
        // The poller's own limit comes first, so that a dead letter has its reason.
        let receives = failures.maximum_attempts.get_or_insert(DEFAULT_ATTEMPTS).saturating_add(1).min(MOST_RECEIVES);
        let redrive = json!({"deadLetterTargetArn": dead_letters.arn(), "maxReceiveCount": receives}).to_string();
        let attributes = [("VisibilityTimeout".into(), RETRY_SECONDS.into()), ("RedrivePolicy".into(), redrive)];
        self.broker.configure(&source, &attributes.into())?;
        Ok([source, dead_letters])
    }

    /// Whatever identity the binding names, it gets dummy keys.
    pub async fn add(
        &mut self,
        mut binding: Binding,
        file: &Path,
        mounts: Option<&Path>,
    ) -> anyhow::Result<BindingMetrics> {
        binding.settings.auth = Default::default();
        let url = run::local_url(file, &binding, mounts.is_some())?;
        let (share, mounts) = (binding.settings.capacity.pollers, mounts.unwrap_or(file));
        let (route, identity) = (Some(url.into()), Identity::Dummy);
        self.supervisor
            .assign(Job { binding, route, identity, mounts: mounts.into(), share, version: String::new() })
            .await
    }

    pub async fn run(self, admin_address: Option<SocketAddr>, stop: &CancellationToken) -> anyhow::Result<()> {
        let end_long_polls = async {
            stop.cancelled().await;
            self.broker.close();
            Ok(())
        };
        tokio::try_join!(self.supervisor.run(admin_address, stop), end_long_polls).map(drop)
    }
}

fn dead_letters_of(source: &QueueAddress) -> QueueAddress {
    let stem: String = source.name.trim_end_matches(".fifo").chars().take(LONGEST_STEM).collect();
    let name = format!("{stem}-dead-letters{}", if source.is_fifo() { ".fifo" } else { "" });
    QueueAddress { name, ..source.clone() }
}
