//! The admin server: what every process serves, and the listener for it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::serve::{Listener, ListenerExt};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::Metrics;

/// What every process serves.
pub fn process_router(metrics: Metrics) -> Router {
    Router::new().route("/metrics", get(render_metrics)).route("/healthz", get(async || "ok\n")).with_state(metrics)
}

async fn render_metrics(State(metrics): State<Metrics>) -> impl IntoResponse {
    let text = metrics.render().map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
    text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

/// An HTTP server that stops accepting when it is dropped.
pub struct Server {
    pub address: SocketAddr,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Server {
    pub async fn start(address: SocketAddr, router: Router) -> anyhow::Result<Self> {
        let listener = listen(address).await?;
        let address = listener.local_addr()?;
        Ok(Self { address, _task: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())) })
    }
}

pub async fn listen(address: SocketAddr) -> anyhow::Result<impl Listener<Addr = SocketAddr>> {
    let listener = TcpListener::bind(address).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {address}; choose another port, or 0 for any"))?;
    // Failing to set the option only costs latency.
    Ok(listener.tap_io(|stream| drop(stream.set_nodelay(true))))
}

/// A port on every address. An IPv6 socket takes IPv4 too, but some nodes have IPv6 turned off.
pub fn everywhere(port: u16) -> SocketAddr {
    match std::net::TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)) {
        Ok(_) => (Ipv6Addr::UNSPECIFIED, port).into(),
        Err(_) => (Ipv4Addr::UNSPECIFIED, port).into(),
    }
}
