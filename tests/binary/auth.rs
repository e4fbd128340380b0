//! Each form of identity, told by the key that signs the calls to SQS.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sqs_bridge::emulator::MemoryQueue;
use sqs_bridge::queue::Outgoing;
use sqs_bridge::telemetry::admin::Server;
use tokio::process::Command;

use crate::harness::{Bridge, Function, Sqs, eventually, serve, write_file};

fn signer(headers: &HeaderMap) -> String {
    let key = || headers.get("authorization")?.to_str().ok()?.split("Credential=").nth(1)?.split('/').next();
    key().unwrap_or_default().into()
}

struct World {
    sqs: Sqs,
    queue: MemoryQueue,
    function: Function,
    signers: Arc<Mutex<Vec<String>>>,
    folder: tempfile::TempDir,
}

impl World {
    async fn start() -> Self {
        let signers = Arc::new(Mutex::new(Vec::new()));
        let seen = signers.clone();
        let note = from_fn(move |request: Request, next: Next| {
            seen.lock().push(signer(request.headers()));
            next.run(request)
        });
        let sqs = Sqs::behind(|router| router.layer(note)).await;
        Self {
            queue: sqs.queue("q", &[]),
            sqs,
            function: Function::start().await,
            signers,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    async fn run(&self, auth: Value, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Bridge {
        let binding = self.sqs.binding("q", json!({"auth": auth, "target": {"url": self.function.url}}));
        Bridge::run_with(&[binding], |command| adjust(command.arg("--mounts").arg(self.folder.path()))).await
    }

    async fn run_with_web_identity(&self, sts: &Sts) -> Bridge {
        self.write_token("OLD");
        self.run(json!({"serviceAccountName": "orders"}), |command| {
            command
                .env_remove("AWS_ACCESS_KEY_ID")
                .env_remove("AWS_SECRET_ACCESS_KEY")
                .env("AWS_ENDPOINT_URL_STS", &sts.url)
                .env("AWS_ROLE_ARN", "arn:aws:iam::111122223333:role/orders")
                .env("AWS_WEB_IDENTITY_TOKEN_FILE", self.folder.path().join("token"))
        })
        .await
    }

    fn write_token(&self, token: &str) {
        write_file(&self.folder.path().join("token"), token);
    }

    fn write_keys(&self, id: &str) {
        write_file(&self.folder.path().join("secrets/keys/AWS_SECRET_ACCESS_KEY"), "dummy\n");
        write_file(&self.folder.path().join("secrets/keys/AWS_ACCESS_KEY_ID"), &format!("{id}\n"));
    }

    async fn delivers_as(&self, key: &str) {
        eventually(&format!("SQS is called as {key}"), async || {
            self.queue.send(Outgoing::new("a")).unwrap();
            self.signers.lock().iter().any(|signer| signer.starts_with(key))
        })
        .await;
        eventually("all is delivered", async || self.queue.counts() == [0; 3]).await;
    }
}

/// Its keys are numbered, and name what was shown for them: `TOKEN-2`.
struct Sts {
    url: String,
    calls: Arc<Mutex<Vec<HashMap<String, String>>>>,
    is_silent: Arc<AtomicBool>,
    _server: Server,
}

/// The SDK renews keys five minutes before they expire, so these are due after about three seconds.
const SOON_RENEWED: Duration = Duration::from_secs(303);

impl Sts {
    async fn start(lifetime: Duration) -> Self {
        let calls = Arc::new(Mutex::new(Vec::new()));
        let is_silent = Arc::new(AtomicBool::new(false));
        let (seen, must_hang) = (calls.clone(), is_silent.clone());
        let handler = async move |headers: HeaderMap, body: String| {
            let form: HashMap<String, String> = url::form_urlencoded::parse(body.as_bytes()).into_owned().collect();
            seen.lock().push(form.clone());
            let number = seen.lock().len();
            if must_hang.load(Ordering::SeqCst) {
                std::future::pending::<()>().await;
            }
            let (action, proof) =
                (&form["Action"], form.get("WebIdentityToken").cloned().unwrap_or_else(|| signer(&headers)));
            format!(
                "<{action}Response><{action}Result><Credentials><AccessKeyId>{proof}-{number}</AccessKeyId>\
                 <SecretAccessKey>dummy</SecretAccessKey><SessionToken>dummy</SessionToken>\
                 <Expiration>{}</Expiration></Credentials></{action}Result></{action}Response>",
                humantime::format_rfc3339_seconds(SystemTime::now() + lifetime)
            )
        };
        let server = serve(Router::new().fallback(handler)).await;
        Self { url: format!("http://{}", server.address), calls, is_silent, _server: server }
    }
}

#[tokio::test]
async fn a_secrets_keys_win_over_the_environment_and_rotate_with_no_restart() {
    let world = World::start().await;
    let bridge = world.run(json!({"secretRef": {"name": "keys"}}), |command| command).await;
    let message = bridge.shows("q", "NoCredentials").await;
    assert!(message.starts_with("key AWS_ACCESS_KEY_ID of Secret keys does not exist"), "{message}");
    for key in ["FIRST", "SECOND"] {
        world.write_keys(key);
        world.delivers_as(key).await;
    }
    assert!(!world.signers.lock().contains(&"FROM-ENVIRONMENT".into()));
}

#[tokio::test]
async fn a_role_is_assumed_once_at_sts_and_not_at_the_queues_endpoint() {
    let (world, sts) = (World::start().await, Sts::start(Duration::from_hours(1)).await);
    world.write_keys("BASE");
    let role = json!({"arn": "arn:aws:iam::111122223333:role/orders", "externalId": "shop"});
    let auth = json!({"secretRef": {"name": "keys"}, "assumeRole": role});
    let _bridge = world.run(auth, |command| command.env("AWS_ENDPOINT_URL_STS", &sts.url)).await;
    world.delivers_as("BASE-1").await;
    let calls = sts.calls.lock();
    assert_eq!(calls.len(), 1);
    assert_eq!(
        (calls[0]["RoleArn"].as_str(), calls[0]["ExternalId"].as_str()),
        (role["arn"].as_str().unwrap(), "shop")
    );
    assert!(world.signers.lock().iter().all(|signer| signer == "BASE-1"));
}

#[tokio::test]
async fn web_identity_asks_sts_once_for_keys_that_last() {
    let (world, sts) = (World::start().await, Sts::start(Duration::from_hours(1)).await);
    let _bridge = world.run_with_web_identity(&sts).await;
    world.delivers_as("OLD-1").await;
    assert_eq!(sts.calls.lock().len(), 1);
}

#[tokio::test]
async fn web_identity_outlasts_three_renewals_a_new_token_and_a_silent_sts() {
    let (world, sts) = (World::start().await, Sts::start(SOON_RENEWED).await);
    let _bridge = world.run_with_web_identity(&sts).await;
    world.delivers_as("OLD-3").await;
    world.write_token("NEW");
    world.delivers_as("NEW-").await;

    sts.is_silent.store(true, Ordering::SeqCst);
    let answered = sts.calls.lock().len();
    eventually("the silent STS is asked for keys", async || {
        world.queue.send(Outgoing::new("a")).unwrap();
        sts.calls.lock().len() > answered
    })
    .await;
    world.signers.lock().clear();
    world.delivers_as("NEW-").await;
}

#[tokio::test]
async fn pod_identity_is_asked_for_keys() {
    let world = World::start().await;
    let expiration = humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_hours(6)).to_string();
    let keys = json!({"AccessKeyId": "POD", "SecretAccessKey": "dummy", "Token": "dummy", "Expiration": expiration});
    let agent = serve(Router::new().fallback(async move || keys.to_string())).await;
    let _bridge = world
        .run(json!({}), |command| {
            command
                .env_remove("AWS_ACCESS_KEY_ID")
                .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("http://{}/", agent.address))
        })
        .await;
    world.delivers_as("POD").await;
}

#[tokio::test]
async fn no_identity_at_all_is_reported_with_its_remedy() {
    let world = World::start().await;
    let bridge = world.run(json!({}), |command| command.env_remove("AWS_ACCESS_KEY_ID")).await;
    assert!(bridge.shows("q", "NoCredentials").await.contains("auth.secretRef"));
    assert!(world.signers.lock().is_empty());
}

#[tokio::test]
async fn the_keys_of_aws_login_are_used() {
    let (world, session) = (World::start().await, "arn:aws:iam::111122223333:user/operator");
    let home = world.folder.path();
    write_file(&home.join("config"), &format!("[default]\nlogin_session = {session}\nregion = us-east-1\n"));
    let expiry = humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_hours(1)).to_string();
    let token = json!({
        "accessToken": {"accessKeyId": "LOGIN", "secretAccessKey": "dummy", "sessionToken": "dummy", "accountId": "111122223333", "expiresAt": expiry},
        "tokenType": "aws_sigv4", "refreshToken": "dummy", "clientId": "dummy", "dpopKey": "dummy",
    });
    write_file(
        &home.join(format!(".aws/login/cache/{}.json", hex::encode(Sha256::digest(session)))),
        &token.to_string(),
    );
    let _bridge = world
        .run(json!({}), |command| {
            command.env_remove("AWS_ACCESS_KEY_ID").env("HOME", home).env("AWS_CONFIG_FILE", home.join("config"))
        })
        .await;
    world.delivers_as("LOGIN").await;
}

#[tokio::test]
async fn an_sts_that_is_down_is_named_in_one_line() {
    let world = World::start().await;
    let silent = serve(Router::new().fallback(std::future::pending::<()>)).await;
    let broken = serve(Router::new().fallback(async || http::StatusCode::SERVICE_UNAVAILABLE)).await;
    let (token, role) = (world.folder.path().join("token"), "arn:aws:iam::111122223333:role/orders");
    write_file(&token, "TOKEN");
    for url in ["http://127.0.0.1:1", &format!("http://{}", broken.address), &format!("http://{}", silent.address)] {
        for has_web_identity in [false, true] {
            let auth = if has_web_identity { json!({}) } else { json!({"assumeRole": {"arn": role}}) };
            let bridge = world
                .run(auth, |command| {
                    if has_web_identity {
                        command
                            .env_remove("AWS_ACCESS_KEY_ID")
                            .env("AWS_ROLE_ARN", role)
                            .env("AWS_WEB_IDENTITY_TOKEN_FILE", &token);
                    }
                    command.env("AWS_ENDPOINT_URL_STS", url)
                })
                .await;
            let message = bridge.shows("q", "NoCredentials").await;
            assert!(message.starts_with("STS ") && message.len() < 200, "{url} {has_web_identity}: {message}");
        }
    }
}
