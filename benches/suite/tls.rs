//! HTTPS in front of the function.

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tempfile::NamedTempFile;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

pub struct TlsFront {
    pub url: String,
    pub certificate: NamedTempFile,
    _task: AbortOnDropHandle<()>,
}

impl TlsFront {
    pub async fn start(function: SocketAddr) -> anyhow::Result<Self> {
        let (identity, certificate) =
            (rcgen::generate_simple_self_signed(["127.0.0.1".into()])?, NamedTempFile::new()?);
        std::fs::write(&certificate, identity.cert.pem())?;
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.into()], key)?;
        let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await?);
        let url = format!("https://{}/", listener.local_addr()?);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((outer, _)) = listener.accept().await {
                connections.spawn(relay(acceptor.clone(), outer, function));
            }
        });
        Ok(Self { url, certificate, _task: AbortOnDropHandle::new(task) })
    }
}

async fn relay(acceptor: TlsAcceptor, outer: TcpStream, function: SocketAddr) -> std::io::Result<(u64, u64)> {
    let mut inner = TcpStream::connect(function).await?;
    outer.set_nodelay(true).and(inner.set_nodelay(true))?;
    tokio::io::copy_bidirectional(&mut acceptor.accept(outer).await?, &mut inner).await
}
