//! The admin server: `/metrics`, `/status`, `/healthz` and `/readyz`.

use std::net::SocketAddr;

use anyhow::Context;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Metrics;
use crate::api::report::{Report, Reports};

#[derive(Clone)]
struct Admin {
    metrics: Metrics,
    reports: Vec<watch::Receiver<Report>>,
}

impl Admin {
    fn reports(&self) -> Vec<Report> {
        self.reports.iter().map(|report| report.borrow().clone()).collect()
    }
}

pub fn router(metrics: Metrics, reports: Vec<watch::Receiver<Report>>) -> Router {
    Router::new()
        .route("/metrics", get(render_metrics))
        .route("/status", get(async |State(admin): State<Admin>| Json(Reports { bindings: admin.reports() })))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(Admin { metrics, reports })
}

async fn render_metrics(State(admin): State<Admin>) -> impl IntoResponse {
    let text = admin.metrics.render().map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
    text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

async fn readiness(State(admin): State<Admin>) -> (StatusCode, String) {
    let line = |report: Report| report.not_ready.map(|problem| format!("{}: {problem}\n", report.name));
    match admin.reports().into_iter().filter_map(line).collect::<String>() {
        problems if problems.is_empty() => (StatusCode::OK, "ok\n".into()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems),
    }
}

/// An HTTP server that stops accepting when it is dropped.
pub struct Server {
    pub address: SocketAddr,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Server {
    pub async fn start(address: SocketAddr, router: Router) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener =
            listener.with_context(|| format!("cannot listen on {address}; choose another port, or 0 for any"))?;
        let address = listener.local_addr()?;
        // Failing to set the option only costs latency.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        Ok(Self { address, _task: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())) })
    }
}
