//! The pod's AWS credentials, found as every AWS SDK finds them.

use std::sync::Arc;
use std::time::Duration;

use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_credential_types::provider::ProvideCredentials;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::host::environment;

/// AWS renews temporary credentials at least five minutes before they expire.
const REREAD_AFTER: Duration = Duration::from_mins(2);
const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Chain {
    providers: DefaultCredentialsChain,
    last: Mutex<Option<(Instant, Arc<AwsCredential>)>>,
}

impl Chain {
    pub async fn new() -> Self {
        let providers = DefaultCredentialsChain::builder().region(Region::new(environment::region())).build().await;
        Self { providers, last: Mutex::default() }
    }

    /// Whether the pod has no identity at all, as opposed to one that fails for now.
    pub async fn is_empty(&self) -> bool {
        use aws_credential_types::provider::error::CredentialsError::CredentialsNotLoaded;
        matches!(timeout(DEADLINE, self.providers.provide_credentials()).await, Ok(Err(CredentialsNotLoaded(_))))
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Chain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut last = self.last.lock().await;
        if let Some((_, credential)) = last.as_ref().filter(|(read, _)| read.elapsed() < REREAD_AFTER) {
            return Ok(credential.clone());
        }
        let found = async { Ok(timeout(DEADLINE, self.providers.provide_credentials()).await??) };
        let found = found.await.map_err(|source| object_store::Error::Generic { store: "S3", source })?;
        let credential = AwsCredential {
            key_id: found.access_key_id().into(),
            secret_key: found.secret_access_key().into(),
            token: found.session_token().map(Into::into),
        };
        Ok(last.insert((Instant::now(), Arc::new(credential))).1.clone())
    }
}
