//! Which certificates an HTTPS target is checked against.

use std::sync::{Arc, LazyLock};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::report::{Problem, Reason};

/// Read once, and shared by all the bindings of a process.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> =
    LazyLock::new(|| store_of(rustls_native_certs::load_native_certs().certs));

#[derive(Clone, PartialEq)]
pub enum Trust {
    /// No certificate is trusted. With plain HTTP, loading any would only cost memory.
    Nothing,
    System,
    Pem(String),
}

impl Trust {
    pub fn client_config(&self) -> Result<ClientConfig, Problem> {
        let (roots, remedy) = match self {
            Self::Nothing => (RootCertStore::empty().into(), None),
            Self::System => (SYSTEM_ROOTS.clone(), Some("this system has no root certificates; set target.caRef")),
            Self::Pem(pem) => (
                store_of(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()),
                Some("target.caRef holds no certificate; put PEM text (BEGIN CERTIFICATE) under its key"),
            ),
        };
        if let Some(remedy) = remedy.filter(|_| roots.is_empty()) {
            return Err(Problem::new(Reason::CaUnusable, remedy));
        }
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        Ok(builder
            .expect("the default provider has the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth())
    }
}

fn store_of<'a>(certificates: impl IntoIterator<Item = CertificateDer<'a>>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots.into()
}
