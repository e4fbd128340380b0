//! Opens an S3 bucket, in whichever Region it is, with the credentials that the AWS SDK finds.

mod buckets;
pub mod payloads;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsCredential};
use object_store::{ClientOptions, CredentialProvider, RetryConfig};
use tokio::sync::Mutex;
use tokio::time::timeout;

pub use self::buckets::Buckets;
use crate::queue::{Identity, dns_suffix_of, is_host_label, sdk_config};

const DEADLINE: Duration = Duration::from_secs(10);

/// Keys are read again after this long, or this long before they expire.
const REREAD_AFTER: Duration = Duration::from_mins(2);
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Credentials {
    provider: Option<SharedCredentialsProvider>,
    /// With the time until which they may be used.
    cached: Mutex<Option<(SystemTime, Arc<AwsCredential>)>>,
}

impl Credentials {
    pub async fn new(identity: &Identity, region: &str) -> Arc<Self> {
        Arc::new(Self { provider: sdk_config(identity, region).await.credentials_provider(), cached: Mutex::default() })
    }

    /// Whether there is no identity at all, as opposed to one that fails for now.
    pub async fn is_empty(&self) -> bool {
        matches!(self.read().await, Err(CredentialsError::CredentialsNotLoaded(_)))
    }

    async fn read(&self) -> Result<aws_credential_types::Credentials, CredentialsError> {
        let provider = self.provider.as_ref().ok_or_else(CredentialsError::not_loaded_no_source)?;
        timeout(DEADLINE, provider.provide_credentials())
            .await
            .map_err(|_| CredentialsError::provider_timed_out(DEADLINE))?
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Credentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        if let Some((_, credential)) = cached.as_ref().filter(|(until, _)| SystemTime::now() < *until) {
            return Ok(credential.clone());
        }
        let found =
            self.read().await.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        let expiry = found.expiry().and_then(|expiry| expiry.checked_sub(EXPIRY_MARGIN));
        let until = expiry.into_iter().fold(SystemTime::now() + REREAD_AFTER, SystemTime::min);
        let credential = AwsCredential {
            key_id: found.access_key_id().into(),
            secret_key: found.secret_access_key().into(),
            token: found.session_token().map(Into::into),
        };
        Ok(cached.insert((until, Arc::new(credential))).1.clone())
    }
}

/// Where to ask for a bucket.
pub struct Place {
    pub region: String,
    /// The endpoint of an emulator that stands in for all of AWS, unless a variable names one for S3.
    pub emulator: Option<String>,
}

/// Asks S3 for the bucket's Region, which may be any other of the same partition.
pub async fn open_bucket(
    name: &str,
    place: &Place,
    credentials: Arc<Credentials>,
    client: ClientOptions,
    retry: RetryConfig,
) -> anyhow::Result<AmazonS3> {
    let endpoint = |region: &str| endpoint(region, place.emulator.clone());
    let http = reqwest::Client::builder().timeout(DEADLINE).redirect(reqwest::redirect::Policy::none()).build()?;
    // The header is there even when the request is refused, so it needs no signature.
    let reply = http.head(format!("{}/{name}", endpoint(&place.region))).send().await?;
    let region = reply.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
    let region = region.filter(|region| is_host_label(region)).unwrap_or(&place.region);
    let bucket = AmazonS3Builder::from_env()
        .with_bucket_name(name)
        .with_region(region)
        .with_endpoint(endpoint(region))
        .with_credentials(credentials)
        // Plain HTTP is used only with an endpoint that asks for it.
        .with_client_options(client.with_allow_http(true))
        .with_retry(retry);
    Ok(bucket.build()?)
}

fn endpoint(region: &str, emulator: Option<String>) -> String {
    let variables = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
    let given = variables.into_iter().find_map(|name| std::env::var(name).ok().filter(|url| !url.is_empty()));
    given.or(emulator).map_or_else(
        || format!("https://s3.{region}.{}", dns_suffix_of(region)),
        |url| url.trim_end_matches('/').into(),
    )
}
