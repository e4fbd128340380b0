//! Which certificates an HTTPS target is checked against.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::report::{Problem, Reason};

#[derive(Clone, PartialEq)]
pub enum Trust {
    /// For plain HTTP, where loading certificates would only cost memory.
    Nothing,
    System,
    Pem(String),
}

impl Trust {
    pub fn client_config(&self) -> Result<ClientConfig, Problem> {
        let unusable = |message| Err(Problem::new(Reason::CaUnusable, message));
        let mut roots = RootCertStore::empty();
        match self {
            Self::Nothing => {}
            Self::System => {
                if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0 {
                    return unusable("this system has no root certificates; set target.caRef");
                }
            }
            Self::Pem(pem) => {
                if roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()).0 == 0 {
                    return unusable(
                        "target.caRef holds no certificate; put PEM text (BEGIN CERTIFICATE) under its key",
                    );
                }
            }
        }
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        Ok(builder
            .expect("the default provider has the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth())
    }
}
