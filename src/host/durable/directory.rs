//! The executions that are open on this host.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::api::Letter;

/// New executions are refused while the open ones take this much.
const MAX_BYTES: usize = 256 << 20;
const OVERHEAD_BYTES: usize = 24 << 10;

#[derive(Clone, Default)]
pub struct Directory(Arc<Mutex<Open>>);

#[derive(Default)]
struct Open {
    by_name: HashMap<String, (CancellationToken, mpsc::Sender<Letter>)>,
    bytes: usize,
}

impl Directory {
    /// If the execution is already open, its caller has probably died. It is told to stop, and the
    /// new caller's next attempt resumes it.
    pub fn list(&self, name: &str, abandoned: CancellationToken) -> Option<Listing> {
        let mut open = self.0.lock();
        let earlier = open.by_name.get(name).inspect(|(abandoned, _)| abandoned.cancel());
        if earlier.is_some() || open.bytes + open.by_name.len() * OVERHEAD_BYTES > MAX_BYTES {
            return None;
        }
        open.by_name.insert(name.into(), (abandoned, mpsc::channel(1).0));
        Some(Listing { directory: self.clone(), name: name.into(), bytes: 0 })
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.lock().by_name.contains_key(name)
    }

    pub fn mailbox(&self, name: &str) -> Option<mpsc::Sender<Letter>> {
        Some(self.0.lock().by_name.get(name)?.1.clone())
    }
}

/// An execution is listed for as long as this lives.
pub struct Listing {
    directory: Directory,
    pub name: String,
    bytes: usize,
}

impl Listing {
    /// Each invocation has a new one, so that an earlier one's requests go nowhere.
    pub fn open_mailbox(&self) -> mpsc::Receiver<Letter> {
        let (mailbox, letters) = mpsc::channel(1);
        self.directory.0.lock().by_name.entry(self.name.clone()).and_modify(|entry| entry.1 = mailbox);
        letters
    }

    pub fn set_bytes(&mut self, bytes: usize) {
        let mut open = self.directory.0.lock();
        open.bytes = open.bytes + bytes - std::mem::replace(&mut self.bytes, bytes);
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.set_bytes(0);
        self.directory.0.lock().by_name.remove(&self.name);
    }
}
