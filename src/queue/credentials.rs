//! Turns a binding's `auth` into the AWS SDK's configuration.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};

use crate::api::spec::Auth;
use crate::mounts::MountedKey;

/// The SDK asks again shortly before credentials expire, which is how rotated keys are noticed.
const REREAD_AFTER: Duration = Duration::from_secs(20);

/// Under the deadline of the SQS call that is waiting for the credentials.
const STS_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum Identity {
    /// What the binding says, on top of the SDK's usual search. Secrets are files under `mounts`.
    Binding { auth: Auth, mounts: PathBuf },
    /// Dummy keys, for the embedded queue.
    Dummy,
}

pub async fn sdk_config(identity: &Identity, region: &str) -> SdkConfig {
    let loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
        .region(Region::new(region.to_owned()))
        // The poller owns backoff; the SDK's retries would stack with it and hide failures.
        .retry_config(RetryConfig::disabled())
        // Every call has a deadline of its own, so this would only cost time.
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
    let Identity::Binding { auth, mounts } = identity else {
        return loader.credentials_provider(Credentials::new("dummy", "dummy", None, None, "dev")).load().await;
    };
    let config = match &auth.secret_ref {
        Some(secret) => loader.credentials_provider(SecretKeys { secret: secret.name.clone(), mounts: mounts.clone() }),
        None => loader,
    };
    let config = config.load().await;
    let Some(role) = &auth.assume_role else { return config };

    let sts =
        config.to_builder().timeout_config(TimeoutConfig::builder().operation_timeout(STS_DEADLINE).build()).build();
    let mut provider = AssumeRoleProvider::builder(&role.arn).session_name("sqs-bridge").configure(&sts);
    if let Some(external_id) = &role.external_id {
        provider = provider.external_id(external_id);
    }
    config.into_builder().credentials_provider(SharedCredentialsProvider::new(provider.build().await)).build()
}

#[derive(Debug)]
struct SecretKeys {
    secret: String,
    mounts: PathBuf,
}

impl ProvideCredentials for SecretKeys {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let [id, key, token] = MountedKey::credentials(&self.secret);
            Ok(Credentials::new(
                id.read(&self.mounts).await.map_err(CredentialsError::provider_error)?,
                key.read(&self.mounts).await.map_err(CredentialsError::provider_error)?,
                token.read(&self.mounts).await.ok().filter(|token| !token.is_empty()),
                Some(SystemTime::now() + REREAD_AFTER),
                "auth.secretRef",
            ))
        })
    }
}
