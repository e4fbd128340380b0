//! Follows a durable host's reply that tells whether its execution is only waiting.

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderValue, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;

use super::Outcome;
use super::host_protocol::{HANDLER_RETURNED, Sign};
use super::reply::failing;

/// Reads up to the last sign, and makes `head` what it would have been without progress. Gives the start of the body.
///
/// Once `draining` is cancelled, it lets go of an execution that a redelivery would resume.
pub async fn follow(
    head: &mut Parts,
    incoming: &mut Incoming,
    draining: &CancellationToken,
    is_only_server: bool,
) -> Result<Bytes, Outcome> {
    let mut latest = Sign::Running;
    loop {
        let can_resume = latest == Sign::Waiting || (latest == Sign::WaitingHere && is_only_server);
        let frame = if can_resume {
            draining.run_until_cancelled(incoming.frame()).await.ok_or(Outcome::LetGo)?
        } else {
            incoming.frame().await
        };
        let cut_short = || failing("cut its reply short while its execution was open; see its logs");
        let Ok(data) = frame.and_then(Result::ok).ok_or_else(cut_short)?.into_data() else { continue };
        for (position, byte) in data.iter().enumerate() {
            latest = Sign::of(*byte).ok_or_else(cut_short)?;
            let mut mark = |(name, value)| drop(head.headers.insert(name, HeaderValue::from_static(value)));
            match latest {
                Sign::Returned => mark(HANDLER_RETURNED),
                Sign::Raised => mark(("x-amz-function-error", "Unhandled")),
                Sign::Refused => head.status = StatusCode::SERVICE_UNAVAILABLE,
                Sign::Running | Sign::Waiting | Sign::WaitingHere => continue,
            }
            return Ok(data.slice(position + 1..));
        }
    }
}
