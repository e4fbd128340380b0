//! Hands the credentials that the AWS SDK finds to the S3 client, which has no cache for them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::DEADLINE;
use crate::queue::{Identity, sdk_config};

/// Keys are read again after this long, or this long before they expire.
const REREAD_AFTER: Duration = Duration::from_mins(2);
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);

/// After a read that failed, the keys in hand are used for this long before the next try.
const RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Credentials {
    provider: Option<SharedCredentialsProvider>,
    cached: Mutex<Option<Keys>>,
}

#[derive(Debug)]
struct Keys {
    credential: Arc<AwsCredential>,
    reread_at: SystemTime,
    usable_until: Option<SystemTime>,
}

impl Keys {
    fn new(found: &aws_credential_types::Credentials, now: SystemTime) -> Self {
        let credential = AwsCredential {
            key_id: found.access_key_id().into(),
            secret_key: found.secret_access_key().into(),
            token: found.session_token().map(Into::into),
        };
        let usable_until = found.expiry().and_then(|expiry| expiry.checked_sub(EXPIRY_MARGIN));
        Self { credential: credential.into(), reread_at: now + REREAD_AFTER, usable_until }
    }

    fn is_usable(&self, now: SystemTime) -> bool {
        self.usable_until.is_none_or(|until| now < until)
    }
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

    /// An outage of STS must not stop the work with S3 while the last keys are still good.
    async fn keys_at(&self, now: SystemTime) -> Result<Arc<AwsCredential>, CredentialsError> {
        let mut cached = self.cached.lock().await;
        let usable = cached.as_mut().filter(|keys| keys.is_usable(now));
        if let Some(keys) = usable.as_ref().filter(|keys| now < keys.reread_at) {
            return Ok(keys.credential.clone());
        }
        match (self.read().await, usable) {
            (Ok(found), _) => Ok(cached.insert(Keys::new(&found, now)).credential.clone()),
            (Err(_), Some(keys)) => {
                keys.reread_at = now + RETRY_AFTER;
                Ok(keys.credential.clone())
            }
            (Err(error), None) => Err(error),
        }
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Credentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let keys = self.keys_at(SystemTime::now()).await;
        keys.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use aws_credential_types::credential_fn::provide_credentials_fn;

    use super::*;

    #[tokio::test]
    async fn keys_outlast_an_outage_of_their_source_until_they_expire() {
        let (start, reads) = (SystemTime::UNIX_EPOCH, Arc::new(AtomicUsize::new(0)));
        let counted = reads.clone();
        let provider = provide_credentials_fn(move || {
            let expiry = Some(start + Duration::from_hours(1));
            std::future::ready(match counted.fetch_add(1, Ordering::SeqCst) {
                0 => Ok(aws_credential_types::Credentials::new("FIRST", "dummy", None, expiry, "test")),
                _ => Err(CredentialsError::provider_error("STS is down")),
            })
        });
        let credentials =
            Credentials { provider: Some(SharedCredentialsProvider::new(provider)), cached: Mutex::default() };
        for (seconds, expected_reads) in [(0, 1), (119, 1), (120, 2), (149, 2), (150, 3), (3589, 4)] {
            let keys = credentials.keys_at(start + Duration::from_secs(seconds)).await.unwrap();
            assert_eq!((keys.key_id.as_str(), reads.load(Ordering::SeqCst)), ("FIRST", expected_reads), "{seconds} s");
        }
        assert!(credentials.keys_at(start + Duration::from_secs(3590)).await.is_err());
    }
}
