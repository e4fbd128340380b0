//! The `QueueBinding` resource as users write and read it. It imports nothing of the program that runs it.

pub mod field;
pub mod names;
pub mod spec;
pub mod status;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSON};
use kube::CustomResourceExt;
use serde_json::json;

pub use spec::{QueueBinding, QueueBindingSpec};

/// The CustomResourceDefinition, as `crds/` and the chart hold it.
pub fn crd() -> CustomResourceDefinition {
    let mut crd = QueueBinding::crd();
    let schemas =
        crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut());
    for status in schemas.filter_map(|schema| schema.properties.as_mut()?.get_mut("status")) {
        // Without it, kstatus tools take a binding that the controller has not seen for settled.
        status.default = Some(JSON(json!({"observedGeneration": -1})));
    }
    crd
}
