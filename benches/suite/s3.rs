//! As much of S3 as the benchmarks need, in memory. It counts its calls, and answers after a set time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use sqs_bridge::telemetry::admin::Server;

const PAGE: usize = 1000;

/// Whatever its name.
#[derive(Default)]
pub struct Bucket {
    objects: Mutex<BTreeMap<String, (Bytes, SystemTime)>>,
    pub calls: AtomicU64,
}

impl Bucket {
    pub fn put(&self, key: &str, bytes: Bytes) {
        self.objects.lock().insert(key.into(), (bytes, SystemTime::now()));
    }

    pub async fn serve(self: &Arc<Self>, round_trip: Duration) -> anyhow::Result<Server> {
        let network = move |State(bucket): State<Arc<Self>>, request, next: Next| async move {
            bucket.calls.fetch_add(1, Relaxed);
            tokio::time::sleep(round_trip).await;
            next.run(request).await
        };
        let routes = Router::new()
            .route("/{bucket}", get(list).post(delete_many))
            .route("/{bucket}/{*key}", get(read).put(write).delete(delete))
            .layer((DefaultBodyLimit::disable(), from_fn_with_state(self.clone(), network)));
        Server::start(([127, 0, 0, 1], 0).into(), routes.with_state(self.clone())).await
    }
}

type Key = Path<(String, String)>;

async fn read(State(bucket): State<Arc<Bucket>>, Path((_, key)): Key) -> Result<Response, StatusCode> {
    let (bytes, time) = bucket.objects.lock().get(&key).cloned().ok_or(StatusCode::NOT_FOUND)?;
    Ok(([("etag", "1".into()), ("last-modified", httpdate::fmt_http_date(time))], bytes).into_response())
}

async fn write(State(bucket): State<Arc<Bucket>>, Path((_, key)): Key, headers: HeaderMap, bytes: Bytes) -> Response {
    if headers.contains_key("if-none-match") && bucket.objects.lock().contains_key(&key) {
        return StatusCode::PRECONDITION_FAILED.into_response();
    }
    bucket.put(&key, bytes);
    [("etag", "1")].into_response()
}

async fn delete(State(bucket): State<Arc<Bucket>>, Path((_, key)): Key) {
    bucket.objects.lock().remove(&key);
}

async fn delete_many(State(bucket): State<Arc<Bucket>>, request: String) -> String {
    let keys = request.split("<Key>").skip(1).filter_map(|rest| rest.split('<').next());
    let deleted = keys.inspect(|key| drop(bucket.objects.lock().remove(*key)));
    let results: String = deleted.map(|key| format!("<Deleted><Key>{key}</Key></Deleted>")).collect();
    format!("<DeleteResult>{results}</DeleteResult>")
}

async fn list(State(bucket): State<Arc<Bucket>>, Query(query): Query<HashMap<String, String>>) -> String {
    let prefix = query.get("prefix").cloned().unwrap_or_default();
    let (objects, mut folders, mut entries) = (bucket.objects.lock(), BTreeSet::new(), Vec::new());
    let from = query.get("continuation-token").unwrap_or(&prefix).clone();
    for (key, (bytes, time)) in objects.range(from..).take_while(|(key, _)| key.starts_with(&prefix)) {
        if entries.len() == PAGE {
            entries.push(format!("<NextContinuationToken>{key}</NextContinuationToken>"));
            break;
        }
        match key[prefix.len()..].split_once('/').filter(|_| query.contains_key("delimiter")) {
            Some((folder, _)) if folders.insert(folder) => {
                entries.push(format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"));
            }
            Some(_) => {}
            None => {
                let (size, time) = (bytes.len(), Timestamp::try_from(*time).unwrap_or_default());
                entries.push(format!(
                    "<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>{time}</LastModified></Contents>"
                ));
            }
        }
    }
    format!("<ListBucketResult>{}</ListBucketResult>", entries.concat())
}
