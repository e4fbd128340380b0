//! What a process shows of its pollers: `/status`, `/readyz`, and for the pod that replaces it, `/claims`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::member::Member;
use crate::report::{Claims, Report, Reports};
use crate::telemetry::{Metrics, admin};

const CHECK_EVERY: Duration = Duration::from_millis(50);

/// With these, `/status` is a long poll. It answers when either has changed, or after `wait_ms`.
#[derive(Deserialize)]
struct Known {
    assignments: Option<String>,
    wakes: Option<u64>,
    #[serde(default)]
    wait_ms: u16,
}

#[derive(Clone, Default)]
pub struct Board(Arc<Mutex<Shown>>);

#[derive(Default)]
struct Shown {
    pod: String,
    assignments: Option<String>,
    /// Each poller's reports, and whether it is leaving.
    pollers: Vec<(watch::Receiver<Report>, bool)>,
}

impl Board {
    pub fn show(&self, members: &[Member]) {
        self.0.lock().pollers = members.iter().map(|member| (member.reports(), member.is_leaving())).collect();
    }

    pub fn set_pod(&self, name: &str) {
        self.0.lock().pod = name.into();
    }

    pub fn set_assignments(&self, digest: String) {
        self.0.lock().assignments = Some(digest);
    }

    pub fn router(&self, metrics: Metrics) -> Router {
        Router::new()
            .route(
                "/status",
                get(async |State(board): State<Self>, Query(known)| Json(board.next_reports(known).await)),
            )
            .route("/claims", get(async |State(board): State<Self>| Json(board.claims())))
            .route("/readyz", get(async |State(board): State<Self>| board.readiness()))
            .with_state(self.clone())
            .merge(admin::process_router(metrics))
    }

    async fn next_reports(&self, known: Known) -> Reports {
        let deadline = Instant::now() + Duration::from_millis(known.wait_ms.into());
        while Instant::now() < deadline && self.is_still(&known) {
            sleep(CHECK_EVERY).await;
        }
        self.reports()
    }

    fn is_still(&self, known: &Known) -> bool {
        let shown = self.0.lock();
        let wakes = shown.pollers.iter().filter_map(|(report, _)| Some(report.borrow().load.as_ref()?.wakes));
        known.wakes == Some(wakes.sum()) && known.assignments == shown.assignments
    }

    fn reports(&self) -> Reports {
        let shown = self.0.lock();
        let bindings = shown
            .pollers
            .iter()
            .map(|(report, is_leaving)| Report { is_leaving: *is_leaving, ..report.borrow().clone() });
        Reports { bindings: bindings.collect(), assignments: shown.assignments.clone() }
    }

    fn claims(&self) -> Claims {
        let mut claims = Claims { pod: self.0.lock().pod.clone(), ..Claims::default() };
        for Report { name, claim, .. } in self.reports().bindings {
            let sum = claims.bindings.remove(&name).unwrap_or_default().plus(claim);
            claims.bindings.insert(name, sum);
        }
        claims
    }

    fn readiness(&self) -> (StatusCode, String) {
        let staying = self.reports().bindings.into_iter().filter(|report| !report.is_leaving);
        let line = |report: Report| report.not_ready.map(|problem| format!("{}: {problem}\n", report.name));
        match staying.filter_map(line).collect::<String>() {
            problems if problems.is_empty() => (StatusCode::OK, "ok\n".into()),
            problems => (StatusCode::SERVICE_UNAVAILABLE, problems),
        }
    }
}
