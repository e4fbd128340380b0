//! What a FIFO queue remembers for five minutes: sends by deduplication id, and receives by attempt id.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

const REMEMBERED_FOR: Duration = Duration::from_mins(5);

pub struct Recent<T> {
    values: HashMap<Arc<str>, T>,
    expiries: VecDeque<(Instant, Arc<str>)>,
}

impl<T> Recent<T> {
    pub fn new() -> Self {
        Self { values: HashMap::new(), expiries: VecDeque::new() }
    }

    /// An id that is already known keeps its first expiry.
    pub fn remember(&mut self, id: Arc<str>, value: T, now: Instant) {
        if self.values.insert(id.clone(), value).is_none() {
            self.expiries.push_back((now + REMEMBERED_FOR, id));
        }
    }

    pub fn recall(&mut self, id: &str, now: Instant) -> Option<&T> {
        while let Some((_, old)) = self.expiries.pop_front_if(|(expiry, _)| *expiry <= now) {
            self.values.remove(&old);
        }
        self.values.get(id)
    }
}
