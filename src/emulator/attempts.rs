//! Remembers what each FIFO receive returned, so that one repeated with its `ReceiveRequestAttemptId` gets the same.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::queue::{Message, Receipt};

const REMEMBERED_FOR: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Attempts {
    receipts: HashMap<Arc<str>, Vec<Receipt>>,
    expiries: VecDeque<(Instant, Arc<str>)>,
}

impl Attempts {
    pub fn remember(&mut self, id: Arc<str>, messages: &[Message], now: Instant) {
        let receipts = messages.iter().map(|message| message.receipt_handle.clone()).collect();
        if self.receipts.insert(id.clone(), receipts).is_none() {
            self.expiries.push_back((now + REMEMBERED_FOR, id));
        }
    }

    pub fn recall(&mut self, id: &str, now: Instant) -> Option<&[Receipt]> {
        while let Some((_, old)) = self.expiries.pop_front_if(|(expiry, _)| *expiry <= now) {
            self.receipts.remove(&old);
        }
        self.receipts.get(id).map(Vec::as_slice)
    }
}
