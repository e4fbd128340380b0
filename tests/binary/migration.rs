//! `import`, `check` and `iam-policy`: from Lambda's mappings to manifests that are ready to apply.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sqs_bridge::documents;

use crate::harness::{binding, output};

const MAPPINGS: &str = include_str!("../data/mappings.json");

async fn run(arguments: &[&str], input: &str) -> (bool, String, String) {
    let output = output(arguments, input.as_bytes()).await;
    (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn mappings() -> Vec<Value> {
    MAPPINGS.parse::<Value>().unwrap()["EventSourceMappings"].as_array().unwrap().clone()
}

#[tokio::test]
async fn each_parameter_carries_over_or_gets_a_line() {
    let functions = tempfile::NamedTempFile::new().unwrap();
    let listed = json!({"Functions": [{"FunctionArn": "arn:aws:lambda:eu-west-1:111122223333:function:Process_Orders", "Timeout": 120}]});
    std::fs::write(&functions, listed.to_string()).unwrap();
    let (succeeded, manifests, lines) =
        run(&["import", "--functions", functions.path().to_str().unwrap()], MAPPINGS).await;
    assert!(succeeded, "{lines}");
    let bindings = documents::parse(&manifests).unwrap();
    let spec = |name: &str| &bindings.iter().find(|binding| binding["metadata"]["name"] == name).unwrap()["spec"];
    let expected = json!({
        "queue": {"arn": "arn:aws:sqs:eu-west-1:111122223333:orders"},
        "target": {"service": {"name": "process-orders-live"}, "timeout": "120s"},
        "suspend": true, "batchSize": 500, "batchingWindow": "20s", "reportBatchItemFailures": true,
        "scaling": {"minimumPollers": 1, "maximumPollers": 125}, "limits": {"concurrency": 40},
        "filters": [{"pattern": r#"{"body": {"kind": ["café: #1"]}}"#}],
    });
    assert_eq!(spec("orders-process-orders-live"), &expected);
    let payments = spec("payments-fifo-payments");
    assert_eq!(
        json!([payments["scaling"], payments["reportBatchItemFailures"]]),
        json!([{"minimumPollers": 5, "maximumPollers": 200}, false])
    );
    for pointer in ["/metadata/name", "/spec/target/service/name"] {
        let names: BTreeSet<_> = bindings.iter().map(|binding| binding.pointer(pointer).unwrap().as_str()).collect();
        assert_eq!(names.len(), 5);
    }
    for line in
        ["KMSKeyArn is left out", "MetricsConfig is left out", "not enabled", "6 of clicks: skipped", "not among those"]
    {
        assert!(lines.contains(line), "{line} is not in {lines}");
    }
}

#[tokio::test]
async fn the_form_and_order_of_the_input_change_nothing() {
    let (_, expected, _) = run(&["import"], MAPPINGS).await;
    let reversed: Value = mappings().into_iter().rev().collect();
    let as_yaml = |mapping: &Value| format!("---\n# exported\n{}", serde_saphyr::to_string(mapping).unwrap());
    let one_by_one: String = mappings().iter().map(as_yaml).collect();
    let page = |mappings: &[Value]| format!("{:#}\n", json!({"EventSourceMappings": mappings}));
    let pages: String = mappings().chunks(2).map(page).collect();
    for input in [reversed.to_string(), one_by_one, pages, format!("\u{feff}{MAPPINGS}").replace('\n', "\r\n")] {
        assert_eq!(run(&["import"], &input).await.1, expected);
    }
}

#[tokio::test]
async fn a_mapping_whose_filters_are_hidden_is_not_imported_without_them() {
    let mut mapping = mappings().remove(0);
    mapping["FilterCriteria"] = Value::Null;
    let (succeeded, manifests, lines) = run(&["import"], &mapping.to_string()).await;
    assert!(!succeeded && manifests.is_empty() && lines.contains("get-event-source-mapping"), "{lines}");
}

#[tokio::test]
async fn a_failed_or_partial_export_is_refused() {
    for (input, cause) in
        [("", "is empty"), (r#"{"EventSourceMappings": [], "NextToken": "a"}"#, "one page of several")]
    {
        let (succeeded, _, error) = run(&["import"], input).await;
        assert!(!succeeded && error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn two_thousand_imports_pass_check_which_warns_of_the_shared_queue() {
    let numbered = |n| {
        let mut mapping = mappings().remove(0);
        mapping["FunctionArn"] = json!(format!("f{n}"));
        mapping
    };
    let (_, manifests, _) = run(&["import"], &(0..2000).map(numbered).collect::<Value>().to_string()).await;
    let (succeeded, valid, warnings) = run(&["check", "-f", "-"], &manifests).await;
    assert_eq!(
        (succeeded, valid.lines().count(), warnings.matches("reads this queue too").count()),
        (true, 2000, 2000)
    );
}

#[tokio::test]
async fn the_policy_names_each_queue_in_its_partition() {
    let url = |name| format!("https://sqs.cn-north-1.amazonaws.com.cn/111122223333/{name}");
    let spec = json!({"queue": {"url": url("q")}, "target": {"url": "http://f/"}, "deadLetter": {"queue": {"url": url("dead")}}});
    let (_, policy, _) = run(&["iam-policy", "-f", "-"], &binding("b", &spec).to_string()).await;
    let consume = ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes"];
    let expected = json!([
        {"Sid": "Consume", "Effect": "Allow", "Action": consume, "Resource": ["arn:aws-cn:sqs:cn-north-1:111122223333:q"]},
        {"Sid": "DeadLetter", "Effect": "Allow", "Action": ["sqs:SendMessage", "sqs:GetQueueAttributes"], "Resource": ["arn:aws-cn:sqs:cn-north-1:111122223333:dead"]},
    ]);
    assert_eq!(policy.parse::<Value>().unwrap()["Statement"], expected);
}

#[tokio::test]
async fn the_policy_for_an_assumed_role_tells_what_pod_identity_needs() {
    let auth = json!({"assumeRole": {"arn": "arn:aws:iam::111122223333:role/orders"}});
    let spec =
        json!({"queue": {"arn": "arn:aws:sqs:eu-west-1:111122223333:q"}, "target": {"url": "http://f/"}, "auth": auth});
    let (_, _, notes) = run(&["iam-policy", "-f", "-"], &binding("b", &spec).to_string()).await;
    assert!(notes.contains("sts:TagSession") && include_str!("../../docs/aws-identity.md").contains("sts:TagSession"));
}

#[tokio::test]
async fn the_manuals_manifests_pass_check_and_completions_know_the_commands() {
    let pages = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path()).chain(["README.md".into()]);
    let text: String = pages.map(|page| std::fs::read_to_string(page).unwrap()).collect();
    assert!(text.contains("```yaml\n"));
    for block in text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
        let (succeeded, _, error) = run(&["check", "-f", "-"], block).await;
        assert!(succeeded, "{error} in\n{block}");
    }
    assert!(run(&["completions", "bash"], "").await.1.contains("iam-policy"));
}

#[tokio::test]
async fn import_fills_a_pool_whose_policy_has_its_queues_and_its_members_roles() {
    let (_, manifests, _) = run(&["import", "--pool", "shop"], MAPPINGS).await;
    let mut bindings = documents::parse(&manifests).unwrap();
    assert!(bindings.len() == 5 && bindings.iter().all(|binding| binding["spec"]["pods"]["pool"] == "shop"));
    let role = "arn:aws:iam::111122223333:role/own";
    let own = json!({"queue": {"arn": "arn:aws:sqs:eu-west-1:1:own"}, "target": {"url": "http://f/"}, "auth": {"assumeRole": {"arn": role}}, "pods": {"pool": "shop"}});
    bindings.push(binding("own", &own));
    let list = |bindings: &[Value]| json!({"items": bindings}).to_string();
    for choice in [&["--pool", "shop"][..], &["shop"], &[]] {
        let (_, policy, notes) = run(&[&["iam-policy", "-f", "-"], choice].concat(), &list(&bindings)).await;
        assert_eq!(policy.parse::<Value>().unwrap()["Statement"][1]["Resource"], json!([role]));
        assert!(policy.contains(":orders") && !policy.contains(":own") && notes.contains("own has an identity"));
    }

    bindings[5]["spec"]["pods"]["priorityClassName"] = json!("high");
    let (succeeded, _, error) = run(&["check", "-f", "-"], &list(&bindings)).await;
    assert!(!succeeded && error.contains("spec.pods.priorityClassName: differs"), "{error}");
    assert!(run(&["import", "--pool", "Not A Name"], "").await.2.contains("not a pool's name"));
}
