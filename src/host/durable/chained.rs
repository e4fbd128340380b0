//! Makes the call of a chained invoke.
//!
//! The call names its execution. So a durable function that is called again, after either host has died, resumes
//! or gives its stored result. A plain function may run twice.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tracing::warn;
use url::Url;

use super::core::{Ending, MAX_OPERATION_BYTES, Operation, Status, error_object};
use super::names;
use crate::api::names::service_for_function;
use crate::backoff::Curve;
use crate::host::LONGEST_CALL;
use crate::host::invocation::{EXECUTION_NAME, EXECUTION_STATUS};
use crate::report::with_causes;

const PAUSES: Curve = Curve { first: Duration::from_millis(100), factor: 2, most: Duration::from_secs(10) };

/// A function that cannot be reached for this long fails the invoke. One that is merely busy is waited for.
const LONGEST_OUTAGE: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub struct Callees {
    /// The URLs of functions, by name. Any other function is the Service of its name.
    urls: BTreeMap<String, Url>,
    client: Client,
}

enum Attempt {
    Ended(Ending),
    Busy,
    Unreachable(String),
}

impl Callees {
    pub fn new(urls: BTreeMap<String, Url>) -> Result<Self> {
        let mut client = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        // An image with no root certificates must still be able to call plain HTTP.
        if urls.values().all(|url| url.scheme() == "http") {
            client = client.tls_certs_only([]);
        }
        let client = client.connect_timeout(Duration::from_secs(3)).timeout(LONGEST_CALL + Duration::from_mins(1));
        Ok(Self { urls, client: client.pool_idle_timeout(Duration::from_secs(1)).build()? })
    }

    pub async fn call(self, invoke: Operation, execution_name: String) -> Ending {
        let function = names::of_function(invoke.function.as_deref().unwrap_or_default());
        let url = self
            .urls
            .get(function)
            .map_or_else(|| format!("http://{}/", service_for_function(function)), Url::to_string);
        let (mut outage_since, mut pauses, mut rng) = (None, 0, fastrand::Rng::new());
        loop {
            let mut request = self.client.post(&url).header(EXECUTION_NAME, &execution_name);
            let optional = [
                ("x-amz-tenant-id", &invoke.tenant_id),
                ("x-amz-client-context", &invoke.client_context),
                ("x-amzn-trace-id", &invoke.trace),
            ];
            for (name, value) in optional.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
                request = request.header(name, value);
            }
            request = request.header("content-type", "application/json").body(invoke.input.clone().unwrap_or_default());
            match attempt(request).await {
                Attempt::Ended(ending) => return ending,
                Attempt::Busy => outage_since = None,
                Attempt::Unreachable(cause) => {
                    let message = format!(
                        "cannot call {function} at {url}; check its Service, or pass --function {function}=URL. Cause: {cause}"
                    );
                    let since = *outage_since.get_or_insert_with(|| {
                        warn!("{message}");
                        Instant::now()
                    });
                    if since.elapsed() >= LONGEST_OUTAGE {
                        return Ending::failed("ResourceNotFoundException", &message);
                    }
                }
            }
            sleep(PAUSES.pause(pauses, &mut rng)).await;
            pauses = pauses.saturating_add(1);
        }
    }
}

async fn attempt(request: RequestBuilder) -> Attempt {
    let mut response = match request.send().await {
        Ok(response) => response,
        Err(error) if error.is_builder() => {
            return Attempt::Ended(Ending::failed("InvalidParameterValueException", &with_causes(&error)));
        }
        Err(error) => return Attempt::Unreachable(with_causes(&error)),
    };
    let named =
        response.headers().get(EXECUTION_STATUS).and_then(|status| Status::parse_of_execution(status.to_str().ok()?));
    let (status, has_raised) = (response.status(), response.headers().contains_key("x-amz-function-error"));
    if status == StatusCode::TOO_MANY_REQUESTS || named == Some(Status::Started) {
        return Attempt::Busy;
    }
    if status == StatusCode::SERVICE_UNAVAILABLE {
        return Attempt::Unreachable(format!("it answers {status}"));
    }
    let mut body = Vec::new();
    loop {
        match response.chunk().await {
            Ok(Some(chunk)) if body.len() + chunk.len() > MAX_OPERATION_BYTES => {
                return Attempt::Ended(Ending::failed(
                    "Function.ResponseSizeTooLarge",
                    "the result is over 1 MiB; return less",
                ));
            }
            Ok(Some(chunk)) => body.extend(chunk),
            Ok(None) => break,
            Err(error) => return Attempt::Unreachable(with_causes(&error)),
        }
    }
    if status.is_success() && !has_raised {
        return Attempt::Ended(Ending::succeeded(Some(String::from_utf8_lossy(&body).into())));
    }
    let error = error_in(&body, &format!("the function answered {status}"));
    Attempt::Ended(Ending::unsuccessful(named.unwrap_or(Status::Failed), Some(error)))
}

/// The error object for a reply in the form of Lambda's Invoke.
pub fn error_in(reply: &[u8], otherwise: &str) -> Value {
    let error: Value = serde_json::from_slice(reply).unwrap_or_default();
    error_object(
        error["errorType"].as_str().unwrap_or("Unhandled"),
        error["errorMessage"].as_str().unwrap_or(otherwise),
    )
}
