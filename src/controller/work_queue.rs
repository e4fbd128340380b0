//! Runs a job for each key that is asked for: never two at once for one key, and once for many requests.
//!
//! kube's `Controller` keys its work by an object, and a pool has none of its own.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// A job that is asked for while it runs starts this long after, so that its own writes come back as one request.
const GATHER_FOR: Duration = Duration::from_millis(100);

struct Schedule<K> {
    due: HashMap<K, Instant>,
    order: BTreeSet<(Instant, K)>,
    /// The keys whose job is running, and whether each has been asked for again.
    running: HashMap<K, bool>,
}

impl<K: Clone + Eq + Hash + Ord> Schedule<K> {
    fn request(&mut self, key: K, at: Instant) {
        if let Some(is_wanted_again) = self.running.get_mut(&key) {
            *is_wanted_again = true;
            return;
        }
        let due = self.due.entry(key.clone()).or_insert(at);
        self.order.remove(&(*due, key.clone()));
        *due = at.min(*due);
        self.order.insert((*due, key));
    }

    fn start_next(&mut self) -> Option<K> {
        let (_, key) = self.order.pop_first()?;
        self.due.remove(&key);
        self.running.insert(key.clone(), false);
        Some(key)
    }

    fn finish(&mut self, key: K, again_after: Option<Duration>, now: Instant) {
        let asked_for = self.running.remove(&key).filter(|is_wanted_again| *is_wanted_again).map(|_| GATHER_FOR);
        if let Some(pause) = asked_for.into_iter().chain(again_after).min() {
            self.request(key, now + pause);
        }
    }
}

pub struct WorkQueue<K> {
    schedule: Mutex<Schedule<K>>,
    requested: Notify,
}

impl<K> Default for WorkQueue<K> {
    fn default() -> Self {
        let schedule = Schedule { due: HashMap::new(), order: BTreeSet::new(), running: HashMap::new() };
        Self { schedule: schedule.into(), requested: Notify::new() }
    }
}

impl<K: Clone + Eq + Hash + Ord> WorkQueue<K> {
    pub fn request(&self, key: K) {
        self.schedule.lock().request(key, Instant::now());
        self.requested.notify_one();
    }

    /// Runs for ever. A job gives the time after which it wants to run again, if any.
    pub async fn run(&self, most_at_once: usize, job: impl AsyncFn(&K) -> Option<Duration>) {
        let (mut jobs, job) = (FuturesUnordered::new(), &job);
        loop {
            let next_due =
                self.schedule.lock().order.first().map(|(due, _)| *due).filter(|_| jobs.len() < most_at_once);
            tokio::select! {
                () = self.requested.notified() => {}
                Some((again_after, key)) = jobs.next() => self.schedule.lock().finish(key, again_after, Instant::now()),
                () = sleep_until(next_due.unwrap_or_else(Instant::now)), if next_due.is_some() => {
                    jobs.extend(self.schedule.lock().start_next().map(|key| async move { (job(&key).await, key) }));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures::future::join;
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_during_a_job_make_one_more_run_and_a_job_can_ask_for_another() {
        let (start, runs) = (Instant::now(), RefCell::new(Vec::new()));
        let queue = WorkQueue::default();
        let requests = async {
            for key in "aaab".chars() {
                sleep(Duration::from_millis(100)).await;
                queue.request(key);
            }
        };
        let job = async |key: &char| {
            runs.borrow_mut().push((*key, start.elapsed().as_millis() / 100));
            sleep(Duration::from_secs(1)).await;
            (*key == 'b').then_some(Duration::from_secs(3))
        };
        timeout(Duration::from_secs(6), join(requests, queue.run(2, job))).await.unwrap_err();
        assert_eq!(runs.into_inner(), [('a', 1), ('b', 4), ('a', 12), ('b', 44)]);
    }
}
