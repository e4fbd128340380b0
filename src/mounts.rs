//! Where a poller finds the Secret and ConfigMap keys that its binding names.
//!
//! The controller mounts them as files, so that it never reads a Secret and keys can rotate.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

/// The root of the mounts in a poller pod.
pub const POD_ROOT: &str = "/etc/sqs-bridge";

/// The keys of `auth.secretRef`: the key id, the secret key and the optional session token.
pub const CREDENTIAL_KEYS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

/// Kubernetes's own limit on a Secret or ConfigMap.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Kind {
    Secret,
    ConfigMap,
}

/// One key of a Secret or ConfigMap.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct MountedKey {
    pub kind: Kind,
    pub name: String,
    pub key: String,
}

impl MountedKey {
    pub fn credentials(secret: &str) -> [Self; 3] {
        CREDENTIAL_KEYS.map(|key| Self { kind: Kind::Secret, name: secret.into(), key: key.into() })
    }

    /// The folder that holds all the keys of this key's object.
    pub fn folder(&self, root: &Path) -> PathBuf {
        let kind = match self.kind {
            Kind::Secret => "secrets",
            Kind::ConfigMap => "configmaps",
        };
        root.join(kind).join(&self.name)
    }

    /// The key's text, without the byte-order mark and final newline that editors and `echo` leave.
    pub async fn read(&self, root: &Path) -> Result<String, Unreadable> {
        let mut bytes = Vec::new();
        let path = self.folder(root).join(&self.key);
        let read = async { tokio::fs::File::open(path).await?.take(MAX_BYTES).read_to_end(&mut bytes).await };
        read.await.map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Unreadable::Missing(self.clone()),
            _ => Unreadable::Failed(self.clone(), cause),
        })?;
        Ok(encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned())
    }
}

impl fmt::Display for MountedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {} of {:?} {}", self.key, self.kind, self.name)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("{0} does not exist; create it in the binding's namespace, or correct the name")]
    Missing(MountedKey),
    #[error("{0} cannot be read: {1}")]
    Failed(MountedKey, std::io::Error),
}
