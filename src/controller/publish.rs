//! Tells of a binding's state: in its status, in Events and in metrics.

use std::time::Duration;

use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::API_DEADLINE;
use super::apply::Error;
use super::cache::Cache;
use super::caches::Watched;
use super::reconcile::Context;
use crate::api::QueueBinding;
use crate::api::names::{self, MANAGER};
use crate::api::status::QueueBindingStatus;
use crate::report::Reason;
use crate::telemetry::ControllerMetrics;

const EXPORT_EVERY: Duration = Duration::from_secs(2);
const MAX_NOTE_BYTES: usize = 1024;

impl Context {
    pub async fn write_status(&self, watched: &Watched, status: &QueueBindingStatus) -> Result<(), Error> {
        let api = Api::<Watched>::namespaced(self.client.clone(), &watched.namespace().unwrap_or_default());
        let patch = json!({
            "apiVersion": QueueBinding::api_version(&()),
            "kind": QueueBinding::kind(&()),
            "metadata": {"uid": watched.uid()},
            "status": status,
        });
        let (name, parameters) = (watched.name_any(), PatchParams::apply(MANAGER).force());
        self.metrics.writes.with_label_values(&[QueueBinding::kind(&())]).inc();
        match timeout(API_DEADLINE, api.patch_status(&name, &parameters, &Patch::Apply(patch))).await? {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            written => Ok(written.map(drop)?),
        }
    }

    /// A log line and an Event. Status has the same news, so a lost Event is not sent again.
    pub async fn announce(&self, watched: &Watched, reason: &str, message: &str, is_warning: bool) {
        let (namespace, binding) = (watched.namespace().unwrap_or_default(), watched.name_any());
        info!(namespace, binding, reason, "{message}");
        let event = Event {
            metadata: ObjectMeta { generate_name: Some(names::child_name(&binding) + "-"), ..ObjectMeta::default() },
            regarding: Some(watched.object_ref(&())),
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.into()),
            note: Some(message[..message.floor_char_boundary(MAX_NOTE_BYTES)].into()),
            action: Some("Reconcile".into()),
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some(MANAGER.into()),
            reporting_instance: Some("controller".into()),
            ..Event::default()
        };
        self.metrics.writes.with_label_values(&["Event"]).inc();
        let api = Api::namespaced(self.client.clone(), &namespace);
        if let Ok(Err(error)) = timeout(API_DEADLINE, api.create(&PostParams::default(), &event)).await {
            warn!(namespace, binding, %error, "cannot create an Event");
        }
    }
}

/// Runs for ever. The series are made afresh each time, so those of a deleted binding go away.
pub async fn export_conditions(caches: &[Cache<Watched>], metrics: &ControllerMetrics) {
    loop {
        metrics.forget_bindings();
        for watched in caches.iter().flat_map(|cache| cache.store.state()) {
            let status = watched.0.as_ref().ok().and_then(|binding| binding.status.as_ref());
            let unseen = if watched.0.is_ok() { Reason::Starting } else { Reason::InvalidSpec };
            for (kind, gauges) in [("Ready", &metrics.ready), ("Degraded", &metrics.degraded)] {
                let condition = status.and_then(|status| status.condition(kind));
                let reason = condition.map_or_else(|| unseen.to_string(), |condition| condition.reason.clone());
                let labels = [watched.namespace().unwrap_or_default(), watched.name_any(), reason];
                gauges.with_label_values(&labels).set(condition.is_some_and(|each| each.status == "True").into());
            }
            if let Some(function) = status.and_then(|status| status.function.as_ref()) {
                let (namespace, binding) = (watched.namespace().unwrap_or_default(), watched.name_any());
                let labels = [namespace, binding, function.deployment.clone(), format!("{:?}", function.sized_by)];
                metrics.function_replicas.with_label_values(&labels).set(function.replicas.into());
                metrics.function_ready_replicas.with_label_values(&labels[..3]).set(function.ready_replicas.into());
            }
        }
        sleep(EXPORT_EVERY).await;
    }
}
