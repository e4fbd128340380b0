//! A lower bound on the age of the queue's oldest message, which SQS tells only to CloudWatch.

use std::time::SystemTime;

use tokio::time::Instant;

pub struct Ages {
    /// One moment on both clocks.
    epoch: (Instant, SystemTime),
    /// When the oldest failed message was sent, and until when no other reader can delete it.
    failed: Option<(SystemTime, Instant)>,
    /// The time since which the queue has had a backlog, and nothing was deleted.
    standing_since: Option<Instant>,
    backlog: u64,
}

impl Ages {
    pub fn new(epoch: (Instant, SystemTime)) -> Self {
        Self { epoch, failed: None, standing_since: None, backlog: 0 }
    }

    pub fn seconds_since(&self, sent: SystemTime, now: Instant) -> f64 {
        (self.epoch.1 + (now - self.epoch.0)).duration_since(sent).unwrap_or_default().as_secs_f64()
    }

    pub fn given_back(&mut self, sent: SystemTime, returns: Instant, now: Instant) {
        if self.failed.is_none_or(|(oldest, until)| sent <= oldest || until < now) {
            self.failed = Some((sent, returns));
        }
    }

    /// Messages in flight that are not ours, or a backlog that has shrunk, may be another consumer's doing.
    pub fn backlog_read(&mut self, backlog: u64, others_are_in_flight: bool, now: Instant) {
        let has_shrunk = backlog < std::mem::replace(&mut self.backlog, backlog);
        let is_standing = backlog > 0 && !others_are_in_flight && !has_shrunk;
        self.standing_since = is_standing.then(|| self.standing_since.unwrap_or(now));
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
