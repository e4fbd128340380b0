//! The few operations that are needed on a folder or a bucket, and whether they work.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use tokio::sync::watch;
use tracing::{info, warn};
use url::Url;

use crate::host::environment;
use crate::queue::{Identity, is_host_label};
use crate::s3;

/// All that is ever written or deleted is in here.
const FOLDER: &str = "sqs-bridge-executions";
const CALL_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the checkpoint store: {0}")]
    Store(#[from] object_store::Error),
    #[error("{0} is not a checkpoint that this release can read; upgrade the host, or delete that folder")]
    Unreadable(Path),
}

#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    /// Whether another pod can go on with an execution.
    pub is_shared: bool,
    /// Whether the user has chosen the place, and so may count on it to outlast the container.
    pub is_chosen: bool,
    failed_write: watch::Sender<Option<FailedWrite>>,
}

#[derive(Clone)]
struct FailedWrite {
    cause: String,
    bytes: usize,
}

impl Store {
    pub async fn open(url: Option<&Url>) -> anyhow::Result<Self> {
        let objects = match url {
            None => default_folder(),
            Some(url) if url.scheme() == "s3" => bucket(url).await,
            Some(url) => match url.to_file_path() {
                Ok(path) if url.scheme() == "file" => folder(&path),
                _ => bail!("--state must look like file:///FOLDER or s3://BUCKET/PREFIX"),
            },
        };
        let checked = async {
            let is_shared = url.is_some_and(|url| url.scheme() == "s3");
            let store =
                Self { objects: objects?, is_shared, is_chosen: url.is_some(), failed_write: Default::default() };
            store.check().await.map(|()| store)
        };
        checked.await.context("cannot keep checkpoints; give --state a folder or a bucket that the host may write to")
    }

    /// Some stores that speak S3 overwrite all the same, and so could not fence.
    async fn check(&self) -> anyhow::Result<()> {
        let probe = Path::from(format!("probe-{}", uuid::Uuid::new_v4()));
        let fences = self.create(&probe, Bytes::new()).await? && !self.create(&probe, Bytes::new()).await?;
        self.objects.delete(&probe).await?;
        ensure!(fences, "it ignores If-None-Match");
        Ok(())
    }

    /// Gives false if the object exists.
    pub(super) async fn create(&self, path: &Path, bytes: Bytes) -> Result<bool, Error> {
        match self.write(path, bytes, PutMode::Create).await {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            created => Ok(created.map(|()| true)?),
        }
    }

    pub(super) async fn put(&self, path: &Path, bytes: impl Into<Bytes>) -> Result<(), Error> {
        Ok(self.write(path, bytes.into(), PutMode::Overwrite).await?)
    }

    async fn write(&self, path: &Path, bytes: Bytes, mode: PutMode) -> object_store::Result<()> {
        let size = bytes.len();
        let result = self.objects.put_opts(path, bytes.into(), mode.into()).await.map(drop);
        if let Err(error) = &result
            && !matches!(error, object_store::Error::AlreadyExists { .. })
        {
            let bytes = self.failed_write.borrow().as_ref().map_or(size, |earlier| earlier.bytes.max(size));
            let cause = format!("checkpoints cannot be stored; free some space, or check the bucket. Cause: {error}");
            if self.failed_write.send_replace(Some(FailedWrite { cause: cause.clone(), bytes })).is_none() {
                warn!("{cause}");
            }
        }
        result
    }

    /// Writes as much as the largest write that has failed, to see whether the store works again.
    pub(super) async fn probe(&self, path: &Path) -> Result<(), Error> {
        let bytes = self.failed_write.borrow().as_ref().map_or(0, |failed| failed.bytes);
        self.put(path, vec![b' '; bytes]).await?;
        if self.failed_write.send_replace(None).is_some() {
            info!("checkpoints can be stored again");
            self.put(path, "").await?;
        }
        Ok(())
    }

    /// Why the store cannot be written, from a failed write until a probe succeeds.
    pub fn problem(&self) -> Option<String> {
        self.failed_write.borrow().as_ref().map(|failed| failed.cause.clone())
    }

    pub(super) async fn get(&self, path: &Path) -> Result<Option<Bytes>, Error> {
        match self.objects.get(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.bytes().await?)),
        }
    }

    /// All that is under the prefix, in no order.
    pub(super) fn list(&self, prefix: &Path) -> BoxStream<'static, Result<ObjectMeta, Error>> {
        self.objects.list(Some(prefix)).map_err(Error::from).boxed()
    }

    /// The names of the folders right under the prefix.
    pub(super) async fn folders(&self, prefix: Option<&Path>) -> Result<Vec<String>, Error> {
        let folders = self.objects.list_with_delimiter(prefix).await?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| folder.filename().map(str::to_owned)).collect())
    }

    pub(super) async fn delete(&self, paths: Vec<Path>) -> Result<(), Error> {
        let deletions = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
        let is_failure = |error: &object_store::Error| !matches!(error, object_store::Error::NotFound { .. });
        let mut failures = deletions.filter_map(|result| ready(result.err().filter(is_failure)));
        failures.next().await.map_or(Ok(()), |error| Err(error.into()))
    }
}

/// Handlers empty /tmp, as they may on Lambda. In a container with a read-only root, /dev/shm can still be written.
fn default_folder() -> anyhow::Result<Arc<dyn ObjectStore>> {
    // Checkpoints that are already stored must be found again.
    let temporary = std::env::temp_dir();
    if temporary.join(FOLDER).read_dir().is_ok_and(|mut executions| executions.next().is_some()) {
        return folder(&temporary);
    }
    folder("/var/tmp".as_ref()).or_else(|_| folder("/dev/shm".as_ref()))
}

fn folder(parent: &std::path::Path) -> anyhow::Result<Arc<dyn ObjectStore>> {
    use std::os::unix::fs::DirBuilderExt;
    let path = parent.join(FOLDER);
    // Checkpoints hold message bodies.
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path).with_context(|| path.display().to_string())?;
    Ok(Arc::new(LocalFileSystem::new_with_prefix(path)?.with_fsync(true).with_automatic_cleanup(true)))
}

async fn bucket(url: &Url) -> anyhow::Result<Arc<dyn ObjectStore>> {
    let given = url.query_pairs().find(|(name, _)| name == "region").map(|(_, region)| region.into_owned());
    let region = given.unwrap_or_else(environment::region);
    ensure!(is_host_label(&region), "its region must be a Region's code, such as eu-west-1");
    let credentials = s3::Credentials::new(&Identity::own(), &region).await;
    let client = ClientOptions::new().with_timeout(CALL_DEADLINE);
    let retry = RetryConfig { max_retries: 3, retry_timeout: CALL_DEADLINE, ..RetryConfig::default() };
    let place = s3::Place { region, emulator: None };
    let bucket = s3::open_bucket(url.host_str().unwrap_or_default(), &place, credentials, client, retry).await?;
    Ok(Arc::new(PrefixStore::new(bucket, Path::from_url_path(url.path())?.join(FOLDER))))
}
