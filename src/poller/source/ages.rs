//! A lower bound on the age of the queue's oldest message, which SQS tells only to CloudWatch.

use std::time::SystemTime;

use tokio::time::Instant;

pub struct Ages {
    /// One moment on both clocks.
    epoch: (Instant, SystemTime),
    /// When the oldest failed message was sent, and until when no other reader can delete it.
    failed: Option<(SystemTime, Instant)>,
    /// Since when the queue has had a backlog, and nothing was deleted.
    standing_since: Option<Instant>,
}

impl Ages {
    pub fn new(epoch: (Instant, SystemTime)) -> Self {
        Self { epoch, failed: None, standing_since: None }
    }

    pub fn seconds_since(&self, sent: SystemTime, now: Instant) -> f64 {
        (self.epoch.1 + (now - self.epoch.0)).duration_since(sent).unwrap_or_default().as_secs_f64()
    }

    pub fn given_back(&mut self, sent: SystemTime, returns: Instant, now: Instant) {
        if self.failed.is_none_or(|(oldest, until)| sent <= oldest || until < now) {
            self.failed = Some((sent, returns));
        }
    }

    pub fn backlog_read(&mut self, backlog: u64, now: Instant) {
        self.standing_since = (backlog > 0).then(|| self.standing_since.unwrap_or(now));
    }

    pub fn deleted(&mut self) {
        self.standing_since = None;
    }

    pub fn oldest_seconds(&self, oldest_held: Option<SystemTime>, now: Instant) -> f64 {
        let failed = self.failed.filter(|(_, until)| now <= *until).map(|(sent, _)| sent);
        let seen = oldest_held.into_iter().chain(failed).min().map_or(0.0, |sent| self.seconds_since(sent, now));
        seen.max(self.standing_since.map_or(0.0, |since| (now - since).as_secs_f64()))
    }
}
