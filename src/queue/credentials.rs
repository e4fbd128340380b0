//! Turns a binding's `auth` into the AWS SDK's configuration.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use tokio::time::timeout;

use crate::api::spec::{AssumeRole, Auth};
use crate::mounts::{MountedKey, Unreadable};
use crate::report::with_causes;

/// The SDK asks again shortly before credentials expire, which is how rotated keys are noticed.
const REREAD_AFTER: Duration = Duration::from_secs(20);

/// Shorter than the SDK's own wait for credentials, so that the error can name STS.
const STS_DEADLINE: Duration = Duration::from_millis(4800);

const MARK: &str = "<explained>";

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Identity {
    /// What the binding says, on top of the SDK's usual search. Secrets are files under `mounts`.
    Binding { auth: Auth, mounts: PathBuf },
    /// Dummy keys, for the embedded queue.
    Dummy,
}

impl Identity {
    /// What the SDK's usual search finds.
    pub fn own() -> Self {
        Self::Binding { auth: Auth::default(), mounts: PathBuf::new() }
    }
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
    let has_web_identity = auth.secret_ref.is_none() && std::env::var_os("AWS_WEB_IDENTITY_TOKEN_FILE").is_some();
    let provider = match &auth.assume_role {
        Some(role) => Some(SharedCredentialsProvider::new(assume(role, &config).await)),
        None => config.credentials_provider(),
    };
    let uses_sts = has_web_identity || auth.assume_role.is_some();
    let mut builder = config.into_builder();
    builder.set_credentials_provider(
        provider.map(|provider| SharedCredentialsProvider::new(Explained { provider, uses_sts })),
    );
    builder.build()
}

async fn assume(role: &AssumeRole, config: &SdkConfig) -> AssumeRoleProvider {
    let mut provider = AssumeRoleProvider::builder(&role.arn).session_name("sqs-bridge").configure(config);
    if let Some(external_id) = &role.external_id {
        provider = provider.external_id(external_id);
    }
    provider.build().await
}

/// Puts one sentence in place of the SDK's long chain of causes, where it is known what went wrong.
#[derive(Debug)]
struct Explained {
    provider: SharedCredentialsProvider,
    uses_sts: bool,
}

impl Explained {
    fn explain(&self, error: &CredentialsError) -> Option<String> {
        if let Some(unreadable) = anyhow::Chain::new(error).find_map(|cause| cause.downcast_ref::<Unreadable>()) {
            return Some(unreadable.to_string());
        }
        let (all, last) = (with_causes(error), anyhow::Chain::new(error).last()?.to_string());
        if !self.uses_sts {
            None
        } else if all.contains("dispatch failure") && !all.contains("no providers in chain") {
            Some(format!("STS cannot be reached; check the network path to it. Cause: {last}"))
        } else if all.contains("service error") || all.contains("response error") {
            Some(format!("STS gave no credentials; if it refuses them, check the role's trust policy. Cause: {last}"))
        } else {
            None
        }
    }
}

impl ProvideCredentials for Explained {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        let marked = |sentence: String| CredentialsError::provider_error(format!("{MARK}{sentence}{MARK}"));
        future::ProvideCredentials::new(async move {
            let credentials = self.provider.provide_credentials();
            let result = if self.uses_sts { timeout(STS_DEADLINE, credentials).await } else { Ok(credentials.await) };
            let result = result.map_err(|_| marked("STS does not answer; check the network path to it".into()))?;
            result.map_err(|error| self.explain(&error).map_or(error, marked))
        })
    }
}

/// The sentence that [`Explained`] has put in an error's text, which is all that the SDK passes on.
pub fn explanation(text: &str) -> Option<&str> {
    text.split(MARK).nth(1)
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
