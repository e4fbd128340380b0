//! What is a valid manifest, and what is said of one that is not.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use sqs_bridge::settings::manifest;

use crate::harness::{binding, output};

#[derive(Deserialize)]
struct Case {
    spec: Map<String, Value>,
    invalid: Option<String>,
}

#[test]
fn each_spec_of_the_corpus_passes_or_has_its_field_named() {
    let cases: Vec<Case> = serde_saphyr::from_str(include_str!("../data/manifests.yaml")).unwrap();
    for case in cases {
        let mut spec = json!({"queue": {"url": "http://sqs/1/q"}, "target": {"url": "http://f/"}});
        spec.as_object_mut().unwrap().extend(case.spec);
        let error = manifest::bindings(&[binding("case", &spec)]).err().map(|error| format!("{error:#}"));
        let field = error.as_deref().map(|error| error.split(": ").nth(1).unwrap());
        assert_eq!(field, case.invalid.map(|field| format!("spec.{field}")).as_deref(), "{spec}: {error:?}");
    }
}

#[test]
fn a_file_as_editors_and_kubectl_save_it_reads_the_same() {
    let clean = std::fs::read_to_string("examples/sandbox.yaml").unwrap();
    let exported = "\
apiVersion: v1
kind: List
items:
- apiVersion: sqsbridge.io/v1alpha1
  kind: QueueBinding
  metadata: {name: sandbox, namespace: default, creationTimestamp: '2027-01-02T12:00:00Z', generation: 2}
  spec:
    auth: {secretRef: {name: sandbox-keys}}
    batchingWindow: 0s
    queue: {url: 'http://sandbox-queue:9324/000000000000/dev'}
    target: {service: {name: sandbox-function, path: /cgi-bin/handler, scheme: HTTP}, timeout: 30s}
  status: {observedGeneration: 2, fromALaterVersion: 1}
";
    let read = |bytes: &[u8]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        format!("{:?}", manifest::read(file.path()).unwrap())
    };
    let windows = format!("\u{feff}---\n{clean}---\n").replace('\n', "\r\n");
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in [windows.as_bytes(), &utf16, exported.as_bytes()] {
        assert_eq!(read(variant), read(clean.as_bytes()));
    }
}

#[tokio::test]
async fn run_names_the_file_the_field_and_the_remedy() {
    let output = output(&["run", "-f", "examples/sandbox.yaml"], b"").await;
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(
        String::from_utf8(output.stderr).unwrap(),
        "error: examples/sandbox.yaml: QueueBinding sandbox: spec.target.service: needs a cluster; use spec.target.url here\n"
    );
}
