//! [`Target`] over HTTP/1.1. Redirects and proxy variables are not followed.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use bytes_utils::SegmentedBuf;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT};
use http::uri::{Builder, Scheme};
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::time::Instant;

use super::body::{ReplyMemory, SMALL_REPLY_BYTES, read_explanation};
use super::host_protocol::{self, DEAD_LETTER_QUEUE, INVOCATION_TYPE, PROGRESS};
use super::reply::{failing, is_unsuccessful, judge_body, judge_unsuccessful, unreachable};
use super::tls::Trust;
use super::{Call, Endpoints, Outcome, Target, event, headers, progress};
use crate::api::spec::Format;
use crate::report::{Claim, PodUse, Problem, Reason, with_causes};
use crate::settings::{Destination, HeaderText, Settings, TargetSettings};

/// Under the shortest keep-alive of common servers (gunicorn's 2 s): a call that meets a closing
/// connection cannot be told from a crash, and would cost its messages a try.
const IDLE_CONNECTION: Duration = Duration::from_secs(1);

const CONNECT_DEADLINE: Duration = Duration::from_secs(3);

/// The deadline for the lookup of the name, the connection and the TLS handshake together.
const SETUP_DEADLINE: Duration = Duration::from_secs(10);

type Chunks = SegmentedBuf<Bytes>;
type RequestBody = Either<Full<Chunks>, StreamBody<BoxStream<'static, Result<Frame<Chunks>, Problem>>>>;

/// Where calls go.
pub struct Route {
    pub url: Uri,
    /// The pods to call in place of the URL's host, with `routing: Pods`.
    pub endpoints: Option<Endpoints>,
}

impl From<Uri> for Route {
    fn from(url: Uri) -> Self {
        Self { url, endpoints: None }
    }
}

pub struct HttpTarget {
    /// The way to the function, once the binding's Service has been found.
    route: Option<Route>,
    settings: TargetSettings,
    queue_name: String,
    mounts: PathBuf,
    session: Mutex<Option<Arc<Session>>>,
    reply_memory: ReplyMemory,
}

/// What calls use between one refresh and the next. Its connections end with it, so that a Service
/// gets to spread new ones over its pods as they are now.
struct Session {
    client: Client<TimeoutConnector<HttpsConnector<HttpConnector>>, RequestBody>,
    headers: HeaderMap,
    trust: Trust,
    tls: ClientConfig,
}

impl HttpTarget {
    pub fn new(route: Option<Route>, settings: &Settings, mounts: PathBuf, reply_memory: ReplyMemory) -> Self {
        let (queue_name, settings) = (settings.queue.name.clone(), settings.target.clone());
        Self { route, settings, queue_name, mounts, session: Mutex::default(), reply_memory }
    }

    fn pods(&self) -> Option<&Endpoints> {
        self.route.as_ref()?.endpoints.as_ref()
    }

    async fn read_headers(&self, url: &Uri) -> Result<HeaderMap, Problem> {
        let unusable = |message: String| Problem::new(Reason::SecretUnusable, message);
        let mut headers = HeaderMap::new();
        for (name, text) in &self.settings.headers {
            let mut value = match text {
                HeaderText::Literal(value) => value.clone(),
                HeaderText::Secret(key) => {
                    let text = key.read(&self.mounts).await.map_err(|error| unusable(error.to_string()))?;
                    HeaderValue::from_bytes(text.as_bytes())
                        .map_err(|_| unusable(format!("{key} cannot be a header; make it one line of text")))?
                }
            };
            value.set_sensitive(true);
            headers.append(name, value);
        }
        headers
            .entry(USER_AGENT)
            .or_insert(HeaderValue::from_static(concat!("sqs-bridge/", env!("CARGO_PKG_VERSION"))));
        if let Some(host) = url.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
            headers.entry(HOST).or_insert(host);
        }
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        if self.settings.format == Format::Lambda {
            host_protocol::add_reports_failures(&mut headers, self.settings.report_batch_item_failures);
        }
        if self.settings.is_async {
            headers.insert(INVOCATION_TYPE, HeaderValue::from_static("Event"));
        }
        Ok(headers)
    }

    async fn read_trust(&self, url: &Uri) -> Result<Trust, Problem> {
        match &self.settings.ca {
            Some(key) => match key.read(&self.mounts).await {
                Ok(pem) => Ok(Trust::Pem(pem)),
                Err(error) => Err(Problem::new(Reason::CaUnusable, error.to_string())),
            },
            None if url.scheme() == Some(&Scheme::HTTPS) => Ok(Trust::System),
            None => Ok(Trust::Nothing),
        }
    }

    fn request(&self, url: Uri, mut headers: HeaderMap, call: &Call) -> Request<RequestBody> {
        let body = match (self.settings.format, &call.records[..]) {
            (Format::Message, [only]) => {
                headers::add_sqsd(&mut headers, &only.message, &self.queue_name);
                let chunks = |bytes| Chunks::from_iter([bytes]);
                match call.stream.lock().take() {
                    Some(object) => {
                        headers.insert(CONTENT_LENGTH, object.size.into());
                        Either::Right(StreamBody::new(object.chunks.map_ok(chunks).map_ok(Frame::data).boxed()))
                    }
                    None => Either::Left(Full::new(chunks(only.message.body.text().into_owned().into()))),
                }
            }
            (_, records) => Either::Left(Full::new(event(records))),
        };
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (Method::POST, url, headers);
        request
    }

    fn call_headers(&self, session: &Session, call: &Call) -> HeaderMap {
        let mut headers = session.headers.clone();
        headers::add_call(&mut headers, call.request_id, SystemTime::now() + self.settings.timeout);
        match (&call.trace, &call.records[..]) {
            (Some(span), _) => headers::add_span(&mut headers, span),
            (None, [only]) => headers::add_trace(&mut headers, &only.message),
            (None, _) => {}
        }
        if call.draining.is_some() {
            headers.insert(PROGRESS, HeaderValue::from_static("1"));
        }
        let queue = call.dead_letter_queue.as_ref().map(|queue| serde_json::json!(queue.reference()).to_string());
        queue.and_then(|json| json.parse().ok()).map(|value| headers.insert(DEAD_LETTER_QUEUE, value));
        headers
    }

    /// Whether, as far as can be known, the next call would reach the same server.
    fn has_one_server(&self) -> bool {
        self.pods().map_or(matches!(self.settings.destination, Destination::Url(_)), |pods| pods.usable() == 1)
    }

    async fn post(&self, session: &Session, url: Uri, call: &Call) -> Outcome {
        let records = &call.records;
        let request = self.request(url, self.call_headers(session, call), call);
        let (mut head, mut incoming) = match session.client.request(request).await {
            Ok(response) => response.into_parts(),
            Err(error) if error.is_connect() => return unreachable(&with_causes(&error)),
            Err(error) => return failing(&format!("gave no reply ({}); see its logs", with_causes(&error))),
        };
        let mut start = Bytes::new();
        if let Some(draining) = call.draining.as_ref().filter(|_| head.headers.contains_key(PROGRESS)) {
            start = match progress::follow(&mut head, &mut incoming, draining, self.has_one_server()).await {
                Ok(start) => start,
                Err(outcome) => return outcome,
            };
        }
        if is_unsuccessful(&head) {
            let body = read_explanation(&start, incoming).await;
            return judge_unsuccessful(&head, &body, SystemTime::now()).quoting(&body);
        }
        let ids = records.iter().map(|record| &*record.message.message_id);
        match self.reply_memory.read(&start, incoming).await {
            Ok(_) if self.settings.format == Format::Message => Outcome::done(),
            Ok((body, _room)) => judge_body(&head, &body, ids, self.settings.report_batch_item_failures).quoting(&body),
            Err(outcome) => outcome,
        }
    }
}

impl Target for HttpTarget {
    async fn refresh(&self) -> Result<(), Problem> {
        let not_found = || Problem::new(Reason::ServiceNotFound, "the target's Service has not been found; create it");
        let Route { url, endpoints } = self.route.as_ref().ok_or_else(not_found)?;
        if let Some(endpoints) = endpoints {
            endpoints.listed().await?;
        }
        let trust = self.read_trust(url).await?;
        let headers = self.read_headers(url).await?;
        let previous = self.session.lock().clone().filter(|session| session.trust == trust);
        let tls = previous.map_or_else(|| trust.client_config(), |session| Ok(session.tls.clone()))?;

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        tcp.set_connect_timeout(Some(CONNECT_DEADLINE));
        let mut connector = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        // A pod is called by its address, but its certificate names the Service.
        if let Some(Ok(name)) = url.host().filter(|_| endpoints.is_some()).map(|host| host.to_owned().try_into()) {
            connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let mut connector = TimeoutConnector::new(connector.enable_http1().wrap_connector(tcp));
        // Before the call's own deadline, so that "no connection" stays a refusal.
        connector.set_connect_timeout(Some(SETUP_DEADLINE.min(self.settings.timeout / 2)));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_CONNECTION)
            .http1_max_buf_size(SMALL_REPLY_BYTES)
            .build(connector);
        *self.session.lock() = Some(Arc::new(Session { client, headers, trust, tls }));
        Ok(())
    }

    fn endpoints(&self) -> usize {
        self.pods().map_or(1, Endpoints::usable)
    }

    fn has_pods(&self) -> bool {
        self.pods().is_none_or(|pods| pods.balancer().lock().has_pods(Instant::now()))
    }

    fn pod_use(&self) -> Option<PodUse> {
        Some(self.pods()?.balancer().lock().pod_use(Instant::now()))
    }

    fn set_taken(&self, taken: &Claim) {
        self.pods().inspect(|pods| pods.balancer().lock().set_taken(taken.clone()));
    }

    fn keep_only(&self, only_calls: Option<usize>) -> Option<BTreeMap<SocketAddr, usize>> {
        self.pods()?.balancer().lock().keep_only(only_calls)
    }

    async fn call(&self, call: &Call) -> Outcome {
        let (Some(Route { url, endpoints }), Some(session)) = (&self.route, self.session.lock().clone()) else {
            return unreachable("it is not set up yet");
        };
        let Some(endpoints) = endpoints else { return self.post(&session, url.clone(), call).await };
        let Some(mut pod) = endpoints.choose() else { return unreachable("its Service has no ready pod with room") };
        let outcome = match Builder::from(url.clone()).authority(pod.address.to_string()).build() {
            Ok(url) => self.post(&session, url, call).await,
            Err(error) => unreachable(&error.to_string()),
        };
        pod.succeeded = match &outcome {
            Outcome::Answered { failed } => {
                failed.iter().filter(|item| !item.is_permanent).count() < call.records.len()
            }
            _ => false,
        };
        outcome
    }
}
