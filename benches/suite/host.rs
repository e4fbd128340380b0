//! What `host` adds to a call, and what waiting executions cost. The handler is this program.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::connect::HttpConnector;
use lambda_runtime::{LambdaEvent, service_fn};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sqs_bridge::telemetry::admin::Server;
use tokio::time::{Instant, sleep};

use crate::process::{self, Consumer, http_client};
use crate::rig::json_body;
use crate::s3::Bucket;

/// Names the role when the benchmark starts itself as a handler.
pub const VARIABLE: &str = "BENCH_HANDLER";

const WAIT_VARIABLE: &str = "BENCH_WAIT_SECONDS";
const ADDRESS: &str = "127.0.0.1:18080";
const EXECUTIONS: usize = 1000;
const WAIT_SECONDS: u64 = 30;

type Client = hyper_util::client::legacy::Client<HttpConnector, Full<Bytes>>;

pub async fn run() -> anyhow::Result<()> {
    let client = http_client();
    for (bytes, calls) in [(10 << 10, 5000), (1 << 20, 300)] {
        let mut medians = Vec::new();
        for arguments in [None, Some("")] {
            let server = start(&client, if arguments.is_some() { "lambda" } else { "server" }, arguments, &[]).await?;
            let (event, mut times) = (Bytes::from(json_body(bytes)), Vec::new());
            for _ in 0..calls {
                let start = Instant::now();
                ensure!(call(&client, &format!("http://{ADDRESS}/"), event.clone()).await?.0 == StatusCode::OK);
                times.push(start.elapsed());
            }
            times.sort();
            medians.push((times[calls / 2], server.peak_mib()?));
            server.kill().await?;
        }
        let [(direct, _), (hosted, mib)] = medians[..] else { unreachable!() };
        println!("host, {} KB event: median {hosted:.2?}, {direct:.2?} as a plain server; {mib:.1} MiB", bytes >> 10);
    }
    waiting_executions(&client).await?;
    asynchronous_executions(&client).await
}

async fn waiting_executions(client: &Client) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let host =
        start(client, "durable", Some(&format!("--durable --state=file://{}", folder.path().display())), &[]).await?;
    let (start, url) = (Instant::now(), format!("http://{ADDRESS}/"));
    let execute = async |_| {
        loop {
            match call(client, &url, json_body(1024).into()).await? {
                (StatusCode::TOO_MANY_REQUESTS, _) => sleep(Duration::from_millis(fastrand::u64(..500))).await,
                (_, body) => return (body == "true").then_some(()).with_context(|| format!("it gave {body:?}")),
            }
        }
    };
    let watch = async {
        sleep(Duration::from_secs(WAIT_SECONDS - 1)).await;
        process::metric(ADDRESS, "sqs_bridge_host_open_executions").await
    };
    let (_, waiting) = tokio::try_join!(try_join_all((0..EXECUTIONS).map(execute)), watch)?;
    println!(
        "host, one worker: {waiting} executions in a {WAIT_SECONDS} s wait at once, all done after {:.1?}; {:.1} MiB",
        start.elapsed(),
        host.peak_mib()?
    );
    Ok(())
}

/// Each waits for a day, with its state in S3.
async fn asynchronous_executions(client: &Client) -> anyhow::Result<()> {
    const STARTS_AT_ONCE: usize = 32;
    let bucket = Arc::new(Bucket::default());
    let s3 = bucket.serve(Duration::ZERO).await?;
    let variables = [("AWS_ENDPOINT_URL_S3", &*format!("http://{}", s3.address)), (WAIT_VARIABLE, "86400")];
    let host = start(client, "durable", Some("--durable --state=s3://bench/f"), &variables).await?;
    let start_one = async |number: usize| {
        let event =
            Bytes::from(json!({"Records": [{"messageId": number.to_string(), "body": json_body(1024)}]}).to_string());
        loop {
            let request = Request::post(format!("http://{ADDRESS}/")).header("x-amz-invocation-type", "Event");
            match client.request(request.body(event.clone().into())?).await?.status() {
                StatusCode::ACCEPTED => return Ok(()),
                status => ensure!(status == StatusCode::TOO_MANY_REQUESTS, "it answered {status}"),
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    for numbers in [0..100, 100..10_000] {
        let (start, count) = (Instant::now(), numbers.end);
        stream::iter(numbers).map(Ok).try_for_each_concurrent(STARTS_AT_ONCE, start_one).await?;
        while process::metric(ADDRESS, "sqs_bridge_host_invocation_duration_seconds_count").await? < count as f64 {
            ensure!(start.elapsed() < Duration::from_mins(10), "the executions were not all invoked");
            sleep(Duration::from_millis(200)).await;
        }
        let (took, waiting) = (start.elapsed(), process::metric(ADDRESS, "sqs_bridge_host_open_executions").await?);
        sleep(Duration::from_secs(1)).await;
        let before = bucket.calls.load(Relaxed);
        sleep(Duration::from_mins(1)).await;
        let (calls, mib) = (bucket.calls.load(Relaxed) - before, host.peak_mib()?);
        println!(
            "host: {waiting} asynchronous executions wait after {took:.1?}; {mib:.1} MiB; {calls} S3 calls in an idle minute"
        );
    }
    Ok(())
}

async fn start(
    client: &Client,
    role: &str,
    host_arguments: Option<&str>,
    variables: &[(&str, &str)],
) -> anyhow::Result<Consumer> {
    let server = Consumer::handler(
        role,
        host_arguments.map(|more| format!("--listen={ADDRESS} --workers=1 {more}")),
        variables,
    )?;
    for _ in 0..500 {
        if client.get(format!("http://{ADDRESS}/readyz").parse()?).await.is_ok_and(|reply| reply.status() == 200) {
            return Ok(server);
        }
        sleep(Duration::from_millis(20)).await;
    }
    anyhow::bail!("the handler did not start")
}

async fn call(client: &Client, url: &str, body: Bytes) -> anyhow::Result<(StatusCode, Bytes)> {
    let (head, body) = client
        .request(Request::post(url).header("content-type", "application/json").body(body.into())?)
        .await?
        .into_parts();
    Ok((head.status, body.collect().await?.to_bytes()))
}

pub async fn handle(role: &str) -> anyhow::Result<()> {
    let client = &http_client();
    let ended = match role {
        "lambda" => {
            lambda_runtime::run(service_fn(async |_: LambdaEvent<Box<RawValue>>| Ok::<_, String>(json!({})))).await
        }
        "durable" => {
            lambda_runtime::run(service_fn(|event: LambdaEvent<Value>| async move {
                wait_once(client, &event.payload).await.map_err(|error| error.to_string())
            }))
            .await
        }
        _ => {
            let handler = post(async |_: axum::Json<Box<RawValue>>| "{}");
            let routes = Router::new().route("/", handler).route("/readyz", axum::routing::get(async || ""));
            let _server = Server::start(ADDRESS.parse()?, routes).await?;
            std::future::pending().await
        }
    };
    // It ends when its host is killed.
    drop(ended);
    Ok(())
}

/// What a durable SDK does for a handler that only waits.
async fn wait_once(client: &Client, event: &Value) -> anyhow::Result<Value> {
    if event["InitialExecutionState"]["Operations"][1]["Status"] == "SUCCEEDED" {
        return Ok(json!({"Status": "SUCCEEDED", "Result": "true"}));
    }
    let arn = event["DurableExecutionArn"].as_str().context("no ARN")?.replace('/', "%2F");
    let url = format!("{}/2025-12-01/durable-executions/{arn}/checkpoint", std::env::var("AWS_ENDPOINT_URL_LAMBDA")?);
    let seconds = std::env::var(WAIT_VARIABLE).map_or(Ok(WAIT_SECONDS), |seconds| seconds.parse())?;
    let wait = json!({"Id": "w", "Type": "WAIT", "Action": "START", "WaitOptions": {"WaitSeconds": seconds}});
    let checkpoint = json!({"CheckpointToken": event["CheckpointToken"], "Updates": [wait]});
    ensure!(call(client, &url, checkpoint.to_string().into()).await?.0 == StatusCode::OK);
    Ok(json!({"Status": "PENDING"}))
}
