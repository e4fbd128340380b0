//! Where checkpoints are kept: a folder or an S3 bucket, behind one interface.

pub(super) mod log;

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use tokio::time::sleep;
use tracing::{info, warn};
use url::Url;

use super::credentials::Chain;
use super::directory::Directory;
use crate::host::environment;

/// All that is ever written or deleted is in here.
const FOLDER: &str = "sqs-bridge-executions";
const CALL_DEADLINE: Duration = Duration::from_secs(15);
const SWEEP_EVERY: Duration = Duration::from_hours(1);

#[derive(Clone)]
pub struct Store {
    pub(super) objects: Arc<dyn ObjectStore>,
    /// Whether another pod can go on with an execution.
    pub(super) is_shared: bool,
    keep: Duration,
}

impl Store {
    pub async fn open(url: Option<&Url>, keep: Duration) -> Result<Self> {
        let objects = match url {
            None => default_folder(),
            Some(url) if url.scheme() == "s3" => bucket(url).await,
            Some(url) => match url.to_file_path() {
                Ok(path) if url.scheme() == "file" => folder(&path),
                _ => bail!("--state must look like file:///FOLDER or s3://BUCKET/PREFIX"),
            },
        };
        let checked = async {
            let store = Self { objects: objects?, is_shared: url.is_some_and(|url| url.scheme() == "s3"), keep };
            store.check().await.map(|()| store)
        };
        checked.await.context("cannot keep checkpoints; give --state a folder or a bucket that the host may write to")
    }

    /// Gives false if the object exists.
    pub(super) async fn create(&self, path: &Path, bytes: Bytes) -> object_store::Result<bool> {
        match self.objects.put_opts(path, bytes.into(), PutMode::Create.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            created => created.map(|_| true),
        }
    }

    pub(super) async fn delete(&self, paths: Vec<Path>) -> object_store::Result<()> {
        let deletions = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
        let is_failure = |error: &object_store::Error| !matches!(error, object_store::Error::NotFound { .. });
        let mut failures = deletions.filter_map(|result| ready(result.err().filter(is_failure)));
        failures.next().await.map_or(Ok(()), Err)
    }

    /// Some stores that speak S3 overwrite all the same, and so could not fence.
    async fn check(&self) -> Result<()> {
        let probe = Path::from(format!("probe-{}/0", uuid::Uuid::new_v4()));
        let fences = self.create(&probe, Bytes::new()).await? && !self.create(&probe, Bytes::new()).await?;
        self.objects.delete(&probe).await?;
        ensure!(fences, "it ignores If-None-Match");
        Ok(())
    }

    /// Runs for ever, and deletes the executions that have not been written to for long enough.
    pub(super) async fn sweep(self, open: Directory) {
        loop {
            match self.sweep_once(&open).await {
                Ok(0) => {}
                Ok(executions) => info!(executions, "deleted abandoned checkpoints"),
                Err(error) => warn!("cannot delete abandoned checkpoints; allow listing and deleting: {error}"),
            }
            sleep(SWEEP_EVERY.min(self.keep)).await;
        }
    }

    async fn sweep_once(&self, open: &Directory) -> Result<usize> {
        let (mut last_writes, mut objects) = (HashMap::<Path, SystemTime>::new(), self.objects.list(None));
        while let Some(object) = objects.try_next().await? {
            let last = last_writes.entry(object.location.parts().take(1).collect()).or_insert(SystemTime::UNIX_EPOCH);
            *last = (*last).max(object.last_modified.into());
        }
        last_writes.retain(|name, last| !open.has(name.as_ref()) && last.elapsed().is_ok_and(|age| age > self.keep));
        for execution in last_writes.keys() {
            self.delete(self.objects.list(Some(execution)).map_ok(|object| object.location).try_collect().await?)
                .await?;
        }
        Ok(last_writes.len())
    }
}

/// Handlers empty /tmp, as they may on Lambda. In a container with a read-only root, /dev/shm can still be written.
fn default_folder() -> Result<Arc<dyn ObjectStore>> {
    // Checkpoints that are already stored must be found again.
    let temporary = std::env::temp_dir();
    if temporary.join(FOLDER).read_dir().is_ok_and(|mut executions| executions.next().is_some()) {
        return folder(&temporary);
    }
    folder("/var/tmp".as_ref()).or_else(|_| folder("/dev/shm".as_ref()))
}

fn folder(parent: &std::path::Path) -> Result<Arc<dyn ObjectStore>> {
    use std::os::unix::fs::DirBuilderExt;
    let path = parent.join(FOLDER);
    // Checkpoints hold message bodies.
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path).with_context(|| path.display().to_string())?;
    Ok(Arc::new(LocalFileSystem::new_with_prefix(path)?.with_fsync(true).with_automatic_cleanup(true)))
}

async fn bucket(url: &Url) -> Result<Arc<dyn ObjectStore>> {
    // Plain HTTP is used only with an endpoint that asks for it.
    let client = ClientOptions::new().with_allow_http(true).with_timeout(CALL_DEADLINE);
    let bucket = AmazonS3Builder::from_env()
        .with_bucket_name(url.host_str().unwrap_or_default())
        .with_region(environment::region())
        .with_credentials(Arc::new(Chain::new().await))
        .with_client_options(client)
        .with_retry(RetryConfig { max_retries: 3, retry_timeout: CALL_DEADLINE, ..RetryConfig::default() });
    Ok(Arc::new(PrefixStore::new(bucket.build()?, Path::from_url_path(url.path())?.join(FOLDER))))
}
