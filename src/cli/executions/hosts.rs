//! Reaches the admin listeners of a function's hosts: by an address, or through the cluster's port forwarding.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::{Method, Request};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::cli::cluster::{Cluster, in_time};
use crate::settings::Destination;

/// A search may have to read thousands of executions.
const DEADLINE: Duration = Duration::from_mins(5);
const MAX_REPLY_BYTES: usize = 64 << 20;

pub enum Host {
    Address(Url),
    Pod { pods: Box<Api<Pod>>, name: String, port: u16 },
}

/// The running pods behind a binding's Service, and the name of the binding's queue.
pub async fn of_binding(name: &str, namespace: Option<&str>, port: u16) -> Result<(Vec<Host>, String)> {
    let cluster = Cluster::connect(namespace, "or give the URL of the host's admin listener").await?;
    let settings = cluster.binding(name).await?;
    let Destination::Service(service) = &settings.target.destination else {
        bail!("the binding's target is a URL; give the URL of the host's admin listener in place of the binding");
    };
    let services = Api::<Service>::namespaced(cluster.client.clone(), &cluster.namespace);
    let selector = in_time(services.get(&service.name)).await?.spec.and_then(|spec| spec.selector).unwrap_or_default();
    ensure!(
        !selector.is_empty(),
        "Service {} selects no pods; give the URL of the host's admin listener",
        service.name
    );
    let pods = Api::<Pod>::namespaced(cluster.client, &cluster.namespace);
    let parameters = ListParams::default().labels_from(&selector.into_iter().collect()).fields("status.phase=Running");
    let running =
        in_time(pods.list(&parameters)).await?.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let hosts: Vec<_> =
        running.map(|pod| Host::Pod { pods: pods.clone().into(), name: pod.name_any(), port }).collect();
    ensure!(!hosts.is_empty(), "Service {} has no running pod to ask; scale its Deployment up", service.name);
    Ok((hosts, settings.queue.name))
}

impl Host {
    pub async fn ask<T: DeserializeOwned>(&self, method: Method, path: &str, body: &Value) -> Result<T> {
        let request = Request::builder().method(method).uri(path).header("host", "localhost");
        let request =
            request.body(Full::new(Bytes::from(if body.is_null() { String::new() } else { body.to_string() })))?;
        let (place, exchange) = match self {
            Self::Address(url) => (url.to_string(), timeout(DEADLINE, by_address(url, request)).await),
            Self::Pod { pods, name, port } => (
                format!("port {port} of pod {name}"),
                timeout(DEADLINE, by_port_forward(pods, name, *port, request)).await,
            ),
        };
        let remedy = || format!("cannot ask {place}; check that it is the admin listener of `host --durable`");
        let (status, body) = exchange.with_context(remedy)?.with_context(remedy)?;
        if let Some(message) = serde_json::from_slice::<Value>(&body).unwrap_or_default()["message"].as_str() {
            bail!("{message}");
        }
        serde_json::from_slice(&body).with_context(|| format!("it answers {status}")).with_context(remedy)
    }
}

type Exchange = Result<(http::StatusCode, Bytes)>;

async fn by_address(url: &Url, request: Request<Full<Bytes>>) -> Exchange {
    exchange(TcpStream::connect(&*url.socket_addrs(|| None)?).await?, request).await
}

async fn by_port_forward(pods: &Api<Pod>, name: &str, port: u16, request: Request<Full<Bytes>>) -> Exchange {
    let mut forwarder = in_time(pods.portforward(name, &[port])).await?;
    let result = exchange(forwarder.take_stream(port).context("the port is not forwarded")?, request).await;
    forwarder.abort();
    result
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
) -> Exchange {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let (head, body) = sender.send_request(request).await?.into_parts();
    Ok((
        head.status,
        Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes(),
    ))
}
