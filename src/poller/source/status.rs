//! What the source shows of itself, in status and in gauges. Nothing here changes what it does.

use std::time::Duration;

use tokio::time::Instant;

use super::Source;
use crate::poller::in_flight::InFlight;
use crate::queue::MAX_IN_FLIGHT;
use crate::report::{Problem, Reason};

/// This many messages in flight count as the limit, since both the limit and SQS's count are approximate.
const NEAR_IN_FLIGHT_LIMIT: u64 = MAX_IN_FLIGHT as u64 * 95 / 100;

impl Source {
    /// The messages that wait in the queue, unless the last reading failed.
    pub fn backlog(&self) -> Option<u64> {
        self.refresh.current_depth().map(|depth| depth.visible)
    }

    /// How long the latest messages had been in the queue.
    pub fn time_in_queue(&self) -> Duration {
        self.receiver.time_in_queue()
    }

    /// Whether receives or deletes keep failing.
    pub fn is_failing(&self) -> bool {
        self.receiver.gate().is_failing() || self.deletes.gate().is_failing()
    }

    /// Whether SQS's errors or quotas hold throughput back.
    pub fn is_the_limit(&self, now: Instant) -> bool {
        let is_at_quota = self.receiver.gate().is_at_quota(now) || self.deletes.gate().is_at_quota(now);
        self.is_failing() || self.deletes.is_backed_up() || is_at_quota || self.in_flight_problem().is_some()
    }

    /// Why the queue has never been described, or cannot be now.
    pub fn describe_problem(&self) -> Option<&Problem> {
        self.refresh.describe_problem()
    }

    /// Why messages cannot be received or deleted.
    pub fn flow_problem(&self) -> Option<&Problem> {
        self.receiver.gate().problem().or(self.deletes.gate().problem())
    }

    /// Whether the queue has yet to be read with the current settings.
    pub fn is_outdated(&self) -> bool {
        self.refresh.is_outdated()
    }

    pub fn has_answered_a_receive(&self) -> bool {
        self.receiver.has_answered()
    }

    /// Why some messages have lately been stuck in the queue, while others may flow.
    pub fn message_problem(&mut self, now: Instant) -> Option<Problem> {
        self.outbox.problem(now).or(self.unreadable_reply.get(now)).cloned()
    }

    /// What else is wrong with the queue, although messages may flow.
    pub fn lesser_problem(&self) -> Option<Problem> {
        self.in_flight_problem().or_else(|| self.refresh.setup_problem().cloned())
    }

    fn in_flight_problem(&self) -> Option<Problem> {
        let depth = self.refresh.current_depth()?;
        if depth.not_visible < NEAR_IN_FLIGHT_LIMIT || depth.visible == 0 {
            return None;
        }
        let message = "the queue is at SQS's limit of about 120,000 messages in flight, so it gives out no more; lower \
                       batchSize or the retry delays, or spread the load over several queues";
        Some(Problem::new(Reason::InFlightLimit, message))
    }

    pub fn set_gauges(&self, table: &InFlight, now: Instant) {
        let (metrics, depth) = (&self.metrics, self.refresh.current_depth());
        let dead_letters = self.refresh.dead_letter_queue().and_then(|queue| queue.info.as_ref());
        metrics.dead_letters.set(dead_letters.map(|info| (info.visible + info.not_visible) as f64));
        metrics.oldest_seconds.set(self.ages.oldest_seconds(table.oldest_sent(), now));
        metrics.retention_seconds.set(self.queue().map(|queue| queue.retention.as_secs_f64()));
        metrics.visible.set(depth.map(|depth| depth.visible as f64));
        metrics.not_visible.set(depth.map(|depth| depth.not_visible as f64));
        metrics.delayed.set(depth.map(|depth| depth.delayed as f64));
    }
}
