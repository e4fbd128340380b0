//! What the poller shows of itself in `/status` and in gauges, and the number of pollers that follows from it.

use std::sync::Arc;

use tokio::time::Instant;

use super::Parts;
use crate::poller::dispatcher::Outside;
use crate::queue::MAX_BATCH;
use crate::report::{LimitedBy, Load, Problem, Reason, Report};
use crate::scaling::{Autoscaler, Measurements, Share};
use crate::settings::Settings;
use crate::telemetry::BindingMetrics;

/// On FIFO, idle slots beside this many seconds of backlog mean that groups are too few.
const GROUP_BACKLOG_SECONDS: f64 = 5.0;

pub struct Reporter {
    namespace: String,
    name: String,
    settings: Arc<Settings>,
    metrics: BindingMetrics,
    autoscaler: Autoscaler,
    share: Share,
}

impl Reporter {
    pub fn new(
        namespace: String,
        name: String,
        settings: Arc<Settings>,
        share: Share,
        metrics: BindingMetrics,
    ) -> Self {
        let mut reporter =
            Self { namespace, name, settings: settings.clone(), metrics, autoscaler: Autoscaler::new(share), share };
        reporter.reconfigure(settings, share);
        reporter
    }

    pub fn reconfigure(&mut self, settings: Arc<Settings>, share: Share) {
        let shares = settings.capacity.shares;
        self.metrics.minimum_pollers.set(settings.capacity.pollers.floor.into());
        self.metrics.maximum_pollers.set((shares.each.cap * shares.most_pods).into());
        self.autoscaler.set_share(share);
        (self.settings, self.share) = (settings, share);
    }

    pub fn pollers(&self) -> u32 {
        self.autoscaler.pollers()
    }

    pub fn can_add_pollers(&self) -> bool {
        self.pollers() < self.share.cap
    }

    pub fn rescale(&mut self, parts: &Parts, is_short_of_memory: bool, now: Instant) {
        let Parts { source, dispatcher, .. } = parts;
        let measurements = Measurements {
            terms: dispatcher.terms(),
            events_per_second: dispatcher.events_per_second(now),
            open_calls: dispatcher.open_calls(),
            concurrency_limit: dispatcher.concurrency_limit(),
            backlog: source.backlog(),
            limited_by: self.limited_by(parts, is_short_of_memory, now),
            is_outage: dispatcher.is_held_back() || source.is_failing() || parts.fetches.is_failing(),
        };
        self.autoscaler.update(&measurements, now);
    }

    fn limited_by(&self, parts: &Parts, is_short_of_memory: bool, now: Instant) -> Option<LimitedBy> {
        let Parts { source, dispatcher, .. } = parts;
        if self.settings.suspend {
            return None;
        }
        if source.is_failing() {
            return Some(LimitedBy::Sqs);
        }
        if parts.fetches.is_failing() {
            return Some(LimitedBy::S3);
        }
        if let Some(cause) = dispatcher.limited_by(now) {
            return Some(cause);
        }
        let small_backlog = dispatcher.events_per_second(now) * GROUP_BACKLOG_SECONDS + MAX_BATCH as f64;
        let has_backlog = source.backlog().is_some_and(|backlog| backlog as f64 > small_backlog);
        if source.is_the_limit(now) {
            Some(LimitedBy::Sqs)
        } else if is_short_of_memory {
            Some(LimitedBy::Memory)
        } else if has_backlog && self.settings.queue.is_fifo() {
            Some(LimitedBy::FifoGroups)
        } else {
            None
        }
    }

    pub fn report(&self, parts: &mut Parts, is_short_of_memory: bool, now: Instant) -> Report {
        let (message_problem, load) = (parts.source.message_problem(now), self.load(parts, now));
        let (payload_problem, left_payloads) = (parts.fetches.problem(now), parts.payload_deletes.problem(now));
        let Parts { source, table, dispatcher, hold, .. } = &*parts;
        let degraded = message_problem
            .or_else(|| call_problem(parts, now).filter(|_| !self.settings.suspend))
            .or(payload_problem)
            .or(left_payloads)
            .or_else(|| source.lesser_problem());
        let report = Report {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            not_ready: self.not_ready(parts),
            degraded: degraded.filter(|_| source.queue().is_some()),
            pollers: if self.settings.suspend { 0 } else { self.pollers() },
            demand: self.autoscaler.demand(),
            limited_by: self.limited_by(parts, is_short_of_memory, now),
            backlog: source.backlog(),
            events_per_second: dispatcher.successes_per_second(now),
            open_calls: dispatcher.open_calls(),
            open_receives: source.open_receives(),
            held_messages: table.len(),
            held_bytes: table.bytes(),
            load,
            ..Report::default()
        };
        self.metrics.held_messages.set(report.held_messages as f64);
        self.metrics.held_failures.set(hold.len() as f64);
        self.metrics.pollers.set(report.pollers.into());
        self.metrics.set_limited_by(report.limited_by);
        source.set_gauges(table, now);
        dispatcher.set_gauges(report.backlog.filter(|_| !self.settings.suspend).unwrap_or_default());
        report
    }

    fn load(&self, parts: &mut Parts, now: Instant) -> Option<Load> {
        let scale = self.settings.target.scale.as_ref()?;
        let is_doubtful = !self.settings.suspend && self.not_ready(parts).is_some();
        let Parts { source, dispatcher, hold, fetches, .. } = parts;
        if dispatcher.is_behind(now) && dispatcher.open_calls() > 0 {
            source.follow_backlog();
        }
        let outside = Outside {
            backlog: source.backlog().unwrap_or_default(),
            time_in_queue: source.time_in_queue(),
            has_failed_messages: hold.len() > 0,
            is_sqs_the_limit: source.is_the_limit(now),
            is_s3_failing: fetches.is_failing(),
            most_pollers: self.share.cap,
        };
        Some(Load { is_doubtful, ..dispatcher.measure_load(scale, &outside, now) })
    }

    fn not_ready(&self, Parts { source, dispatcher, .. }: &Parts) -> Option<Problem> {
        let (problem, has_answered) = match source.queue() {
            None => (source.describe_problem().or(dispatcher.setup_problem()), false),
            Some(_) if self.settings.suspend => (source.describe_problem(), true),
            // While an outgoing pod uses all of the limits, there is nothing to receive for.
            Some(_) => {
                let has_answered = source.has_answered_a_receive() || !dispatcher.has_slots();
                (dispatcher.setup_problem().or(source.flow_problem()), has_answered && dispatcher.is_set_up())
            }
        };
        if problem.is_none() && (!has_answered || source.is_outdated()) {
            return Some(Problem::new(Reason::Starting, "waiting for the queue's first answer"));
        }
        problem.cloned()
    }
}

fn call_problem(Parts { dispatcher, hold, .. }: &Parts, now: Instant) -> Option<Problem> {
    let problem = dispatcher.call_problem()?;
    if hold.len() > 0 && dispatcher.failures().is_failing() && dispatcher.failures().is_outage(now) {
        let note = "Failed messages are held until a call succeeds, for up to an hour";
        return Some(Problem::new(problem.reason, format!("{}. {note}", problem.message)));
    }
    Some(problem.clone())
}
