//! `import --out-dir`: from Lambda's exports to a folder that runs the functions too.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sqs_bridge::documents;
use tempfile::TempDir;

use crate::harness::{output, write_file};

const ROLE: &str = "arn:aws:iam::111122223333:role/orders";

fn arn(name: &str) -> String {
    format!("arn:aws:lambda:eu-west-1:111122223333:function:{name}")
}

/// As `list-functions` shows it.
fn function(name: &str, more: &Value) -> Value {
    let mut function = json!({
        "FunctionArn": arn(name), "Role": ROLE, "Runtime": "python3.13", "Handler": "app.handler",
        "Timeout": 45, "MemorySize": 512,
    });
    function.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    function
}

struct Estate(TempDir);

impl Estate {
    /// Each of `mapped` gets a queue of its own.
    fn new(functions: &[Value], mapped: &[&str]) -> Self {
        let mapping = |(number, name): (usize, &&str)| {
            let queue = format!("arn:aws:sqs:eu-west-1:111122223333:q{number}");
            json!({"UUID": format!("id-{number}"), "EventSourceArn": queue, "FunctionArn": arn(name)})
        };
        let folder = TempDir::new().unwrap();
        let mappings: Value = mapped.iter().enumerate().map(mapping).collect();
        write_file(&folder.path().join("mappings.json"), &mappings.to_string());
        write_file(&folder.path().join("functions.json"), &functions.iter().map(Value::to_string).collect::<String>());
        Self(folder)
    }

    fn out(&self, path: &str) -> PathBuf {
        self.0.path().join("out").join(path)
    }

    async fn import(&self, options: &[&str]) -> (bool, String) {
        let [mappings, functions, out] =
            ["mappings.json", "functions.json", "out"].map(|name| self.0.path().join(name).display().to_string());
        let arguments =
            ["import", &mappings, "--functions", &functions, "--out-dir", &out, "--image=r.test/{function}:1"];
        let output = output(&[&arguments, options].concat(), b"").await;
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    }

    fn text(&self, path: &str) -> String {
        std::fs::read_to_string(self.out(path)).unwrap()
    }

    fn object(&self, function: &str, kind: &str) -> Value {
        let files = ["function.yaml", "bindings.yaml"].map(|file| self.text(&format!("functions/{function}/{file}")));
        documents::parse(&files.concat()).unwrap().into_iter().find(|object| object["kind"] == kind).unwrap()
    }

    fn pod(&self, function: &str) -> Value {
        self.object(function, "Deployment")["spec"]["template"]["spec"].take()
    }
}

fn files_under(path: &Path) -> BTreeMap<PathBuf, String> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => [(path.into(), std::fs::read_to_string(path).unwrap())].into(),
    }
}

#[tokio::test]
async fn a_zip_function_keeps_its_settings_and_the_summary_has_the_rest() {
    let settings = json!({
        "Architectures": ["arm64"], "EphemeralStorage": {"Size": 2048}, "Layers": [{"Arn": "arn:layer:1"}],
        "VpcConfig": {"SubnetIds": ["subnet-1"], "SecurityGroupIds": ["sg-1"]},
    });
    let estate = Estate::new(&[function("Ship_Orders", &settings)], &["Ship_Orders:live"]);
    let (succeeded, lines) = estate.import(&["-n", "shop"]).await;
    assert!(succeeded && lines.contains("reserved concurrency, which the export cannot show"), "{lines}");

    let name = "ship-orders-live";
    let (pod, deployment) = (estate.pod(name), estate.object(name, "Deployment"));
    let container = &pod["containers"][0];
    assert_eq!(json!([deployment["metadata"]["namespace"], deployment["spec"]["replicas"]]), json!(["shop", null]));
    assert_eq!(container["image"], "r.test/ship-orders-live:1");
    assert_eq!(container["command"], json!(["/mnt/sqs-bridge/sqs-bridge", "host", "--timeout=45s", "--"]));
    assert_eq!(container["args"], json!(["/lambda-entrypoint.sh", "app.handler"]));
    assert_eq!(container["resources"]["limits"]["memory"], "512Mi");
    assert_eq!(pod["nodeSelector"]["kubernetes.io/arch"], "arm64");
    assert_eq!(pod["volumes"][1], json!({"name": "tmp", "emptyDir": {"sizeLimit": "2048Mi"}}));
    assert_eq!(estate.object(name, "ServiceAccount")["metadata"]["annotations"]["eks.amazonaws.com/role-arn"], ROLE);
    let spec = &estate.object(name, "QueueBinding")["spec"];
    assert_eq!(spec["target"]["scale"], json!({"deployment": name, "maxReplicas": 100}));
    assert_eq!(json!([spec["suspend"], spec["auth"]["serviceAccountName"]]), json!([true, name]));
    assert!(estate.text(&format!("functions/{name}/Dockerfile")).contains("/lambda/python:3.13\n"));
    for left in ["arn:layer:1", "subnet-1, sg-1", ROLE, "$LATEST", "mapping id-0"] {
        assert!(estate.text("SUMMARY.md").contains(left), "{left}");
    }
}

#[tokio::test]
async fn get_function_adds_the_image_and_the_reserved_concurrency_in_either_order() {
    let config = json!({"EntryPoint": ["/run", "$(HOME)"], "Command": ["main"], "WorkingDirectory": "/app"});
    let listed = function("f", &json!({"PackageType": "Image", "ImageConfigResponse": {"ImageConfig": config}}));
    let whole = json!({
        "Configuration": listed, "Code": {"ImageUri": "own.test/f:7"},
        "Concurrency": {"ReservedConcurrentExecutions": 12},
    });
    for functions in [[listed.clone(), whole.clone()], [whole, listed]] {
        let estate = Estate::new(&functions, &["f"]);
        let (succeeded, lines) = estate.import(&[]).await;
        assert!(succeeded && !lines.contains("reserved"), "{lines}");
        let (container, spec) = (&estate.pod("f")["containers"][0], &estate.object("f", "QueueBinding")["spec"]);
        assert_eq!(
            json!([container["image"], container["args"], container["workingDir"]]),
            json!(["own.test/f:7", ["/run", "$$(HOME)", "main"], "/app"])
        );
        assert_eq!(json!([spec["target"]["scale"]["maxReplicas"], spec["limits"]["concurrency"]]), json!([12, 12]));
        assert!(!estate.out("functions/f/Dockerfile").exists());
    }
}

#[tokio::test]
async fn a_durable_function_gets_single_messages_and_a_pool_assumes_its_role() {
    let durable = json!({"DurableConfig": {"ExecutionTimeout": 86_400, "RetentionPeriodInDays": 3}});
    let estate = Estate::new(&[function("f", &durable)], &["f"]);
    let (succeeded, lines) = estate.import(&["--pool=shop"]).await;
    assert!(succeeded && lines.contains("over 11 hours"), "{lines}");
    let spec = &estate.object("f", "QueueBinding")["spec"];
    assert_eq!(
        json!([spec["batchSize"], spec["target"]["timeout"], spec["limits"], spec["auth"]]),
        json!([1, "39600s", null, {"assumeRole": {"arn": ROLE}}])
    );
    assert!(
        estate.pod("f")["containers"][0]["command"]
            .to_string()
            .contains(r#""--durable","--execution-timeout=86400s","--retention=3d""#)
    );
}

#[tokio::test]
async fn variables_are_only_in_a_private_file_that_git_ignores() {
    let variables = json!({"PASSWORD": "hunter2", "KEY": "line one\n  line two\n"});
    let estate = Estate::new(&[function("f", &json!({"Environment": {"Variables": variables}}))], &["f"]);
    let (succeeded, lines) = estate.import(&[]).await;
    assert!(succeeded && !lines.contains("hunter2"), "{lines}");
    let secret = estate.out("functions/f/environment.secret.yaml");
    let holders = files_under(&estate.out("")).into_iter().filter(|(_, text)| text.contains("hunter2"));
    assert_eq!(holders.map(|(path, _)| path).collect::<Vec<_>>(), std::slice::from_ref(&secret));
    assert_eq!(documents::read(&secret).unwrap()[0]["stringData"], variables);
    assert_eq!(secret.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let git = |arguments: &[&str]| Command::new("git").args(arguments).current_dir(estate.out("")).output().unwrap();
    assert!(git(&["init"]).status.success() && git(&["check-ignore", secret.to_str().unwrap()]).status.success());
}

#[tokio::test]
async fn a_function_that_cannot_be_written_is_named_and_the_others_are() {
    let hidden = json!({"Environment": {"Error": {"ErrorCode": "AccessDeniedException"}}});
    let estate = Estate::new(&[function("good", &json!({})), function("hidden", &hidden)], &["good", "hidden", "gone"]);
    let (succeeded, lines) = estate.import(&[]).await;
    assert!(!succeeded && lines.contains("kms:Decrypt") && lines.contains("not in --functions"), "{lines}");
    assert_eq!(documents::read(&estate.out("kustomization.yaml")).unwrap()[0]["resources"], json!(["functions/good"]));
}

#[tokio::test]
async fn a_second_run_changes_nothing_and_an_edit_is_only_overwritten_by_force() {
    let estate = Estate::new(&[function("a", &json!({})), function("b", &json!({}))], &["a", "b", "a"]);
    assert!(estate.import(&[]).await.0);
    let first = files_under(&estate.out(""));
    assert!(estate.import(&[]).await.0);
    assert_eq!(files_under(&estate.out("")), first);

    write_file(&estate.out("functions/b/bindings.yaml"), "edited");
    let (succeeded, lines) = estate.import(&[]).await;
    assert!(!succeeded && lines.contains("functions/b/bindings.yaml differs"), "{lines}");
    assert_eq!(estate.text("functions/b/bindings.yaml"), "edited");
    assert!(estate.import(&["--force"]).await.0);
    assert_eq!(files_under(&estate.out("")), first);
}
