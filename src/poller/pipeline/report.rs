//! What the pipeline shows of itself, in `/status` and in gauges.

use tokio::time::Instant;

use super::Pipeline;
use crate::api::report::Report;
use crate::api::{Problem, Reason};
use crate::poller::health::Part;
use crate::scaling::{BACKLOG_SECONDS, Terms};

impl Pipeline {
    /// Called a few times a second.
    pub fn report(&mut self, now: Instant) -> Report {
        self.health.forget_old_failures(now);
        self.log_ration.renew(now);
        self.rescale(now);
        let report = Report {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            not_ready: self.not_ready(),
            degraded: self
                .health
                .first(&[Part::DeadLetters, Part::Calls, Part::Visibility, Part::Describe, Part::DeadLetterSetup])
                .filter(|_| self.upkeep.queue.is_some()),
            pollers: if self.settings.suspend { 0 } else { self.capacity.autoscaler.pollers() },
            demand: self.capacity.autoscaler.demand(),
            limited_by: self.limited_by(now),
            backlog: self.upkeep.backlog(),
            events_per_second: self.traffic.events_per_second(now),
            open_calls: self.open_calls,
            held_messages: self.ledger.len(),
            held_bytes: self.ledger.bytes(),
        };
        self.set_gauges(&report, now);
        report
    }

    fn not_ready(&self) -> Option<Problem> {
        let blocking: &[Part] = match self.upkeep.queue {
            Some(_) if self.settings.suspend => &[Part::Describe],
            Some(_) => &[Part::TargetSetup, Part::Receive, Part::Delete],
            None => &[Part::Describe, Part::TargetSetup],
        };
        let has_answered = if self.settings.suspend { self.upkeep.queue.is_some() } else { self.intake.has_answered() };
        let starting = || Problem::new(Reason::Starting, "waiting for the queue's first answer");
        self.health.first(blocking).or_else(|| (!has_answered).then(starting))
    }

    fn set_gauges(&self, report: &Report, now: Instant) {
        let (metrics, shares) = (&self.metrics, self.settings.capacity.shares);
        let depth = self.upkeep.depth();
        let dead_letters = self.upkeep.dead_letter_queue.as_ref().and_then(|queue| queue.info.as_ref());
        metrics.dead_letters.set(dead_letters.map(|info| (info.visible + info.not_visible) as f64));
        metrics.oldest_seconds.set(self.ages.oldest_seconds(self.ledger.oldest_sent(), now));
        metrics.retention_seconds.set(self.upkeep.queue.as_ref().map(|queue| queue.info.retention.as_secs_f64()));
        metrics.held_messages.set(report.held_messages as f64);
        metrics.visible.set(depth.map(|depth| depth.visible as f64));
        metrics.not_visible.set(depth.map(|depth| depth.not_visible as f64));
        metrics.delayed.set(depth.map(|depth| depth.delayed as f64));

        metrics.pollers.set(report.pollers.into());
        metrics.minimum_pollers.set(self.settings.capacity.pollers.floor.into());
        metrics.maximum_pollers.set((shares.each.cap * shares.most_pods).into());
        metrics.eps_per_poller.set(self.traffic.terms(self.settings.batch_size).map(Terms::eps_per_poller));
        metrics.set_limited_by(report.limited_by);

        metrics.open_calls.set(self.open_calls as f64);
        metrics.slots.set(self.slots(now).0 as f64);
        let waiting_calls = self.refusals.len() + self.line.ready().div_ceil(self.settings.batch_size);
        metrics.wanted_calls.set((self.open_calls + waiting_calls) as f64);
        let backlog = report.backlog.filter(|_| !self.settings.suspend).unwrap_or_default();
        let call_seconds = self.traffic.call_seconds.get().unwrap_or(1.0);
        let calls = backlog as f64 / self.settings.batch_size as f64;
        metrics.backlog_calls.set(calls * (call_seconds / BACKLOG_SECONDS).min(1.0));
    }
}
