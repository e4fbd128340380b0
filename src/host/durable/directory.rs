//! The executions that have a task on this host, and the way to each one's mailbox.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::mail::Mail;

/// No further task starts while the open ones take this much.
const MAX_BYTES: usize = 256 << 20;
const OVERHEAD_BYTES: usize = 24 << 10;

/// While they take less than this, an execution that waits keeps its task, and need not be read again.
const LINGER_BYTES: usize = 8 << 20;

const MAILBOX_SIZE: usize = 256;

#[derive(Clone, Default)]
pub struct Directory(Arc<Mutex<Open>>);

#[derive(Default)]
struct Open {
    by_name: HashMap<String, mpsc::Sender<Box<Mail>>>,
    bytes: usize,
}

impl Open {
    fn memory(&self) -> usize {
        self.bytes + self.by_name.len() * OVERHEAD_BYTES
    }
}

/// There is no room for the mail, which is dropped.
pub struct Full;

impl Directory {
    /// Gives a new mailbox if the execution has no task, which the caller must then start.
    pub fn post(&self, name: &str, mail: Mail) -> Result<Option<Mailbox>, Full> {
        let mut open = self.0.lock();
        if let Some(sender) = open.by_name.get(name) {
            return sender.try_send(mail.into()).map(|()| None).map_err(|_| Full);
        }
        if open.memory() > MAX_BYTES {
            return Err(Full);
        }
        let (sender, receiver) = mpsc::channel(MAILBOX_SIZE);
        sender.try_send(mail.into()).map_err(|_| Full)?;
        open.by_name.insert(name.into(), sender);
        Ok(Some(Mailbox { directory: self.clone(), name: name.into(), receiver, bytes: 0 }))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.lock().by_name.contains_key(name)
    }

    pub fn has_room_to_linger(&self) -> bool {
        self.0.lock().memory() < LINGER_BYTES
    }
}

pub struct Mailbox {
    directory: Directory,
    pub name: String,
    receiver: mpsc::Receiver<Box<Mail>>,
    bytes: usize,
}

impl Mailbox {
    pub async fn next(&mut self) -> Option<Mail> {
        self.receiver.recv().await.map(|mail| *mail)
    }

    /// Gives the next mail, or else closes the mailbox, so that later mail starts another task.
    pub fn next_or_close(&mut self) -> Option<Mail> {
        let mut open = self.directory.0.lock();
        let mail = self.receiver.try_recv().ok().map(|mail| *mail);
        if mail.is_none() {
            open.by_name.remove(&self.name);
        }
        mail
    }

    pub fn set_bytes(&mut self, bytes: usize) {
        let mut open = self.directory.0.lock();
        open.bytes = open.bytes + bytes - std::mem::replace(&mut self.bytes, bytes);
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.set_bytes(0);
        if !self.receiver.is_closed() {
            self.directory.0.lock().by_name.remove(&self.name);
        }
    }
}
