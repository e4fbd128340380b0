//! The calls that read, list and stop executions. They show message bodies, so only the admin listener has them.

use axum::extract::{Path, Query, RawQuery, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error_in;
use crate::host::durable::backend::Backend;
use crate::host::durable::core::{
    Change, Execution, History, Operation, Status, Time, TimeUnit, page_size, without_nulls,
};
use crate::host::durable::mail::{Rejection, Request};
use crate::host::durable::service::Durable;
use crate::host::durable::store::{Listed, Log};
use crate::host::durable::{names, summary};
use crate::report::execution::{self, Search, Summary};

/// A search reads at most this many of the latest executions.
const MOST_SEARCHED: usize = 20_000;
const READS_AT_ONCE: usize = 16;

type Answer = Result<Json<Value>, Rejection>;

pub fn router(durable: Durable) -> Router {
    Router::new()
        .route("/2025-12-01/durable-executions/{arn}", get(describe))
        .route("/2025-12-01/durable-executions/{arn}/history", get(history))
        .route("/2025-12-01/durable-executions/{arn}/stop", post(stop))
        .route("/2025-12-01/functions/{name}/durable-executions", get(list))
        .route(execution::PATH, get(search))
        .with_state(durable)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Parameters {
    include_execution_data: Option<bool>,
    marker: Option<String>,
    max_items: Option<usize>,
    reverse_order: Option<bool>,
    durable_execution_name: Option<String>,
    started_after: Option<String>,
    started_before: Option<String>,
}

impl Parameters {
    fn shows_data(&self) -> bool {
        self.include_execution_data != Some(false)
    }

    fn page_size(&self) -> usize {
        page_size(self.max_items)
    }
}

/// The execution with this id, which may have been followed by another of the same name.
async fn read(backend: &Backend, name: &str, id: &str) -> Result<Option<Execution>, Rejection> {
    let (mut execution, mut is_wanted) = (None, false);
    Log::replay(&backend.options.store, &backend.folder(name), |at, change| {
        if let Change::Start { start, .. } = &change {
            is_wanted = start.id == id;
        }
        if is_wanted {
            Execution::apply(&mut execution, at, change);
        }
    })
    .await?;
    Ok(execution)
}

fn describe_listed(backend: &Backend, listed: &Listed) -> Value {
    without_nulls(json!({
        "DurableExecutionArn": backend.arn(&listed.name, &listed.id), "DurableExecutionName": listed.name,
        "FunctionArn": format!("{}:$LATEST", backend.function_arn), "Status": listed.status().of_execution(),
        "StartTimestamp": TimeUnit::Seconds.show(listed.started),
        "EndTimestamp": listed.ending.map(|(at, _)| TimeUnit::Seconds.show(at)),
    }))
}

async fn describe(
    State(durable): State<Durable>,
    Path(arn): Path<String>,
    Query(parameters): Query<Parameters>,
) -> Answer {
    let (name, id) = names::parse_arn(&arn).ok_or(Rejection::NotFound)?;
    let execution = read(&durable.0, name, id).await?.ok_or(Rejection::NotFound)?;
    let mut answer = describe_listed(&durable.0, &Listed::of(name, &execution));
    answer["Version"] = "$LATEST".into();
    answer["ExecutionDataIncluded"] = parameters.shows_data().into();
    answer["DurableConfig"] = json!({
        "ExecutionTimeout": execution.start.timeout_seconds,
        "RetentionPeriodInDays": durable.0.options.retention.as_secs().div_ceil(86_400),
    });
    if parameters.shows_data() {
        let ending = execution.ending.as_ref().map(|(_, ending)| ending);
        answer["InputPayload"] = execution.input().into();
        answer["Result"] = json!(ending.and_then(|ending| ending.result.as_ref()));
        answer["Error"] = json!(ending.and_then(|ending| ending.error.as_ref()));
    }
    Ok(Json(without_nulls(answer)))
}

async fn history(
    State(durable): State<Durable>,
    Path(arn): Path<String>,
    Query(parameters): Query<Parameters>,
) -> Answer {
    let (backend, (name, id)) = (&durable.0, names::parse_arn(&arn).ok_or(Rejection::NotFound)?);
    let callee_arn = |execution: &Execution, invoke: &Operation| {
        let functions = backend.function_arn.rsplit_once(':').map_or("", |(start, _)| start);
        let function = names::of_function(invoke.function.as_deref().unwrap_or_default());
        let name = names::of_callee(&backend.function_arn, execution, invoke);
        names::arn(&format!("{functions}:{function}"), &name, &names::id_for_chosen(&name))
    };
    let mut history = History::new(id, parameters.shows_data(), &callee_arn);
    Log::replay(&backend.options.store, &backend.folder(name), |at, change| history.take_in(at, change)).await?;
    let mut events = Some(history.into_events()).filter(|events| !events.is_empty()).ok_or(Rejection::NotFound)?;
    if parameters.reverse_order == Some(true) {
        events.reverse();
    }
    // The marker is an event's id, which stays right while the history grows.
    let is_before_marker =
        |event: &Value| parameters.marker.as_ref().is_some_and(|id| event["EventId"].as_u64() != id.parse().ok());
    let mut events = events.into_iter().skip_while(is_before_marker);
    let page: Vec<_> = events.by_ref().take(parameters.page_size()).collect();
    Ok(Json(without_nulls(
        json!({"Events": page, "NextMarker": events.next().map(|next| next["EventId"].to_string())}),
    )))
}

async fn stop(State(durable): State<Durable>, Path(arn): Path<String>, body: Bytes) -> Answer {
    let (name, id) = names::parse_arn(&arn).ok_or(Rejection::NotFound)?;
    durable.ask(name, Request::Stop { id: id.into(), error: error_in(&body)? }).await.map(Json)
}

/// A host has one function, so the name in the path is not checked.
async fn list(
    State(durable): State<Durable>,
    Query(parameters): Query<Parameters>,
    RawQuery(query): RawQuery,
) -> Answer {
    let query = query.unwrap_or_default();
    let pairs = url::form_urlencoded::parse(query.as_bytes());
    let statuses: Vec<_> = pairs.filter(|(name, _)| name == "Statuses").map(|(_, status)| status).collect();
    let [after, before] =
        [&parameters.started_after, &parameters.started_before].map(|text| text.as_deref().map(time).transpose());
    let (after, before) = (after?.unwrap_or(0), before?.unwrap_or(Time::MAX));
    let is_earliest_first = parameters.reverse_order == Some(true);
    let is_wanted = |listed: &Listed| {
        let is_past =
            |marker: &String| if is_earliest_first { listed.position() > *marker } else { listed.position() < *marker };
        (statuses.is_empty() || statuses.iter().any(|status| status == listed.status().of_execution()))
            && (after..=before).contains(&listed.started)
            && parameters.durable_execution_name.as_ref().is_none_or(|name| *name == listed.name)
            && parameters.marker.as_ref().is_none_or(is_past)
    };
    let (size, only_running) = (parameters.page_size(), statuses == [Status::Started.of_execution()]);
    let mut found = durable.0.catalog.find(size + 1, is_earliest_first, only_running, is_wanted).await?;
    let has_more = found.len() > size;
    found.truncate(size);
    let executions: Value = found.iter().map(|listed| describe_listed(&durable.0, listed)).collect();
    let marker = found.last().filter(|_| has_more).map(Listed::position);
    Ok(Json(without_nulls(json!({"DurableExecutions": executions, "NextMarker": marker}))))
}

/// The SDKs write a time in a query as a date, or as seconds since 1970.
fn time(text: &str) -> Result<Time, Rejection> {
    let date = || Some(text.parse::<Timestamp>().ok()?.as_millisecond().max(0) as Time);
    let time = text.parse::<f64>().ok().map(|seconds| (seconds * 1000.0) as Time).or_else(date);
    time.ok_or_else(|| Rejection::Invalid("a time must look like 2027-01-06T12:00:00Z".into()))
}

async fn search(State(durable): State<Durable>, Query(search): Query<Search>) -> Result<Json<Vec<Summary>>, Rejection> {
    let (backend, limit) = (&durable.0, search.limit.min(MOST_SEARCHED));
    let only_running = search.status.as_deref() == Some(Status::Started.of_execution());
    let has_status =
        |listed: &Listed| search.status.as_ref().is_none_or(|status| status == listed.status().of_execution());
    let mut entries = backend.catalog.find(MOST_SEARCHED, false, only_running, has_status).await?;
    let has_name = |name: &str| search.text.as_ref().is_none_or(|text| name.starts_with(text));
    // A name is found in the catalog, and only a message's id needs every log to be read.
    if entries.iter().any(|listed| has_name(&listed.name)) {
        entries.retain(|listed| has_name(&listed.name));
    }
    let summarise = async |listed: Listed| {
        let execution = read(backend, &listed.name, &listed.id).await?;
        Ok(execution.map(|execution| summary::of(&listed.name, backend.arn(&listed.name, &listed.id), &execution)))
    };
    let is_wanted = |summary: &Summary| {
        let queue = summary.queue.as_ref().and_then(|arn| arn.rsplit(':').next());
        (has_name(&summary.name) || search.text.as_ref().is_some_and(|id| summary.message_ids.contains(id)))
            && queue.zip(search.queue.as_ref()).is_none_or(|(own, wanted)| own == wanted)
    };
    let summaries = stream::iter(entries).map(summarise).buffered(READS_AT_ONCE);
    let wanted = summaries.try_filter_map(|summary| std::future::ready(Ok(summary.filter(is_wanted))));
    wanted.take(limit).try_collect().await.map(Json)
}
