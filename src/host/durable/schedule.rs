//! The asynchronous executions that this host must see through, and when each next needs a task.
//!
//! This is all that a waiting execution takes in memory.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use prometheus::Gauge;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::core::Time;

pub fn now() -> Time {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// It is never longer than a minute, since the wall clock can jump.
pub fn time_until(time: Time) -> Duration {
    Duration::from_millis(time.saturating_sub(now())).min(Duration::from_mins(1))
}

pub struct Schedule {
    entries: Mutex<Entries>,
    changed: Notify,
    count: Gauge,
}

#[derive(Default)]
struct Entries {
    /// When each execution is due. One with no time has a task that is looking after it.
    by_name: HashMap<Arc<str>, Option<Time>>,
    by_time: BTreeSet<(Time, Arc<str>)>,
}

impl Schedule {
    pub fn new(count: Gauge) -> Self {
        Self { entries: Mutex::default(), changed: Notify::new(), count }
    }

    pub fn set(&self, name: &str, due: Option<Time>) {
        self.remove(name);
        let (mut entries, name) = (self.entries.lock(), Arc::<str>::from(name));
        entries.by_time.extend(due.map(|due| (due, name.clone())));
        entries.by_name.insert(name, due);
        self.count.inc();
        self.changed.notify_one();
    }

    pub fn remove(&self, name: &str) {
        let mut entries = self.entries.lock();
        if let Some((name, due)) = entries.by_name.remove_entry(name) {
            due.map(|due| entries.by_time.remove(&(due, name)));
            self.count.dec();
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.lock().by_name.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.lock().by_name.is_empty()
    }

    /// How long the most overdue execution has been waiting for a task.
    pub fn lateness(&self) -> Duration {
        Duration::from_millis(self.entries.lock().by_time.first().map_or(0, |(due, _)| now().saturating_sub(*due)))
    }

    /// Waits for an execution to be due, and takes its time away.
    pub async fn next_due(&self) -> Arc<str> {
        loop {
            let first = self.entries.lock().by_time.first().cloned();
            match first {
                Some((due, name)) if due <= now() => {
                    self.set(&name, None);
                    return name;
                }
                Some((due, _)) => drop(timeout(time_until(due), self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }
}
