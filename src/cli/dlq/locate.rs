//! Finds the dead-letter queue that the user means: by its address, or through a binding.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::api::spec::QueueRef;
use crate::cli::cluster::Cluster;
use crate::dlq::with_retries;
use crate::queue::{Identity, Operation, Queue, QueueAddress, QueueInfo, SqsQueue};
use crate::report::Reason;
use crate::settings::{Settings, manifest};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A binding's name, or a dead-letter queue's URL or ARN
    #[arg(required_unless_present = "file", value_name = "BINDING|QUEUE")]
    subject: Option<String>,
    /// Find the binding in this manifest, not in the cluster
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// The binding's namespace [default: that of the current kubectl context]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The Region of a queue URL that shows none
    #[arg(long)]
    region: Option<String>,
    /// Where to send SQS calls instead
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// Read a queue that has a redrive policy of its own, though each reading spends one of a message's tries
    #[arg(long)]
    spend_tries: bool,
}

pub struct Located {
    pub queue: SqsQueue,
    pub address: QueueAddress,
    pub info: QueueInfo,
    /// The time by SQS's clock.
    pub now: SystemTime,
    /// The binding's queue, and its ARN.
    pub source: Option<(QueueAddress, String)>,
}

impl Args {
    pub async fn locate(&self) -> Result<Located> {
        if let Some(text) = self.subject.as_ref().filter(|subject| subject.contains(':')) {
            let queue = QueueRef { region: self.region.clone(), endpoint: self.endpoint.clone(), ..QueueRef::of(text) };
            let address =
                QueueAddress::parse(&queue).map_err(|invalid| anyhow!("the queue's address {}", invalid.problem))?;
            return self.open_letters(address, None).await;
        }
        let mut settings = self.binding().await?;
        if self.endpoint.is_some() {
            for queue in [&mut settings.queue].into_iter().chain(&mut settings.failures.dead_letter_queue) {
                queue.endpoint.clone_from(&self.endpoint);
            }
        }
        let (_, source) = open(&settings.queue).await?;
        let address = match (settings.failures.dead_letter_queue, source.redrive) {
            (Some(address), _) => address,
            (None, Some(redrive)) => settings.queue.neighbour_by_arn(&redrive.dead_letter_arn)?,
            (None, None) => {
                bail!("the binding has no dead-letter queue; set deadLetter.queue, or give its queue a redrive policy")
            }
        };
        self.open_letters(address, Some((settings.queue, source.arn))).await
    }

    async fn open_letters(&self, address: QueueAddress, source: Option<(QueueAddress, String)>) -> Result<Located> {
        let (queue, info) = open(&address).await?;
        if let Some(redrive) = info.redrive.as_ref().filter(|_| !self.spend_tries) {
            bail!(
                "{} looks like a live queue, and reading spends its messages' tries; name its dead-letter queue \
                 {}, or pass --spend-tries",
                address.name,
                redrive.dead_letter_arn
            );
        }
        let now = with_retries(Operation::Describe, || queue.now()).await?;
        Ok(Located { queue, address, info, now, source })
    }

    async fn binding(&self) -> Result<Settings> {
        let Some(file) = &self.file else {
            let cluster = Cluster::connect(self.namespace.as_deref(), "pass -f FILE, or give the queue's URL").await?;
            return cluster.binding(self.subject.as_deref().unwrap_or_default()).await;
        };
        let mut bindings = manifest::read(file)?;
        bindings.retain(|binding| binding.is_chosen_by(self.namespace.as_deref(), self.subject.as_deref()));
        ensure!(bindings.len() <= 1, "{} holds several bindings; name one", file.display());
        let binding =
            bindings.pop().with_context(|| format!("{} holds no such binding; check its name", file.display()))?;
        Ok(binding.settings)
    }
}

/// Opens a queue with the caller's own credentials, never the binding's.
async fn open(address: &QueueAddress) -> Result<(SqsQueue, QueueInfo)> {
    let queue = SqsQueue::new(address, &Identity::own()).await;
    let info =
        with_retries(Operation::Describe, || queue.describe()).await.map_err(|problem| match problem.reason {
            Reason::NoCredentials => {
                anyhow!("no AWS credentials were found; log in as for the AWS CLI, or set AWS_PROFILE")
            }
            _ => anyhow!("queue {}: {problem}", address.name),
        })?;
    Ok((queue, info))
}
