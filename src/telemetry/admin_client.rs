//! Reads JSON from another pod's admin server.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

/// This is enough for the report of the largest pool, with two problems for each member.
const MAX_REPLY_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct AdminClient(Client<HttpConnector, Empty<Bytes>>);

impl Default for AdminClient {
    fn default() -> Self {
        Self(Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http())
    }
}

impl AdminClient {
    pub async fn get<T: DeserializeOwned>(
        &self,
        address: SocketAddr,
        path: &str,
        deadline: Duration,
    ) -> anyhow::Result<T> {
        let fetch = async {
            let response = self.0.get(format!("http://{address}{path}").parse()?).await?;
            let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await;
            Ok(serde_json::from_slice(&body.map_err(anyhow::Error::from_boxed)?.to_bytes())?)
        };
        timeout(deadline, fetch).await?
    }
}

/// Whether the error shows that no process listens at the address, and not just that none could be reached.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
}
