//! The memory that the pollers of one process share.
//!
//! | Part of the limit | Used for |
//! |---|---|
//! | A quarter | Messages: those that are held, and replies from SQS and payloads from S3 that are being read. Failed ones may take half of it |
//! | A half, or what the program leaves of it | Open calls, to SQS and to functions |
//! | The rest | The program, functions' replies, and what the allocator has not yet returned |
//!
//! A reply's length is reserved before its body is read, so the bound holds for what really arrives.
//! So that none is starved, a binding with no work in hand may make one call, and may take one reply or payload out of a second quarter.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

/// What an open HTTP call takes in buffers, tasks and timers. `scripts/bench scaling` measures it.
const CALL_BYTES: usize = 48 << 10;

/// What the program needs for itself, with room for what the allocator keeps.
const PROGRAM_BYTES: usize = 36 << 20;

/// Where bindings share the budget, none uses more than this many times what it leaves free. So there is
/// always room for one that wakes up, and busy ones settle at equal parts.
const FAIR_FACTOR: usize = 3;

/// Even the smallest limit has room for this many.
const FEWEST_CALLS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub message_bytes: usize,
    /// The part of that which is failed messages.
    pub failed_bytes: usize,
    pub calls: usize,
}

#[derive(Clone)]
pub struct MemoryBudget(Arc<Shared>);

struct Shared {
    most: Usage,
    books: Mutex<Books>,
    freed: Notify,
    encoding: Semaphore,
}

#[derive(Default)]
struct Books {
    total: Usage,
    /// What each account has recorded, and what it has reserved.
    accounts: HashMap<u64, (Usage, usize)>,
    accounts_opened: u64,
    waiting_replies: usize,
}

impl MemoryBudget {
    pub fn new(limit_bytes: usize) -> Self {
        let for_calls = (limit_bytes / 2).min((limit_bytes / 4 * 3).saturating_sub(PROGRAM_BYTES));
        let most = Usage {
            message_bytes: limit_bytes / 4,
            failed_bytes: limit_bytes / 8,
            calls: (for_calls / CALL_BYTES).max(FEWEST_CALLS),
        };
        Self(Arc::new(Shared { most, books: Mutex::default(), freed: Notify::new(), encoding: Semaphore::new(1) }))
    }

    pub(super) fn open_account(&self) -> Account {
        let books = &mut *self.0.books.lock();
        books.accounts_opened += 1;
        books.accounts.insert(books.accounts_opened, Default::default());
        Account { shared: self.0.clone(), index: books.accounts_opened }
    }
}

/// One poller's part of the budget.
pub struct Account {
    shared: Arc<Shared>,
    index: u64,
}

impl Account {
    /// Records what the poller uses now, and gives how much more it may use.
    pub fn record(&self, usage: Usage) -> Usage {
        let books = &mut *self.shared.books.lock();
        let before = std::mem::replace(&mut books.accounts.entry(self.index).or_default().0, usage);
        books.total.message_bytes = books.total.message_bytes + usage.message_bytes - before.message_bytes;
        books.total.calls = books.total.calls + usage.calls - before.calls;
        books.total.failed_bytes = books.total.failed_bytes + usage.failed_bytes - before.failed_bytes;
        let is_shared = books.accounts.len() > 1;
        let room = |most: usize, total: usize, own: usize| {
            let free = most.saturating_sub(total);
            if is_shared { (free * FAIR_FACTOR).saturating_sub(own) / (FAIR_FACTOR + 1) } else { free }
        };
        let calls = room(self.shared.most.calls, books.total.calls, usage.calls);
        let failed_bytes = self.shared.most.failed_bytes.saturating_sub(books.total.failed_bytes);
        if books.waiting_replies == 0 {
            return Usage {
                message_bytes: room(self.shared.most.message_bytes, books.total.message_bytes, usage.message_bytes),
                failed_bytes,
                calls,
            };
        }
        if usage.message_bytes < before.message_bytes || usage.failed_bytes > before.failed_bytes {
            self.shared.freed.notify_waiters();
        }
        // Whatever is freed goes to the replies that wait for it.
        Usage { message_bytes: 0, failed_bytes, calls }
    }

    /// What is left of the second quarter, for a payload without which its binding could not go on.
    pub fn last_resort(&self) -> usize {
        (2 * self.shared.most.message_bytes).saturating_sub(self.shared.books.lock().total.message_bytes)
    }

    /// Encoding briefly doubles a payload's memory, so a process does it for one large payload at a time.
    pub async fn turn_to_encode(&self) -> Option<SemaphorePermit<'_>> {
        self.shared.encoding.acquire().await.ok()
    }

    /// Whether the process has other pollers.
    pub fn is_shared(&self) -> bool {
        self.shared.books.lock().accounts.len() > 1
    }

    /// The most to reserve for a reply of unknown length. Two such never fit at once, and one still fits
    /// beside some held messages, so that a small process need not finish each batch before it reads the next.
    pub fn largest_guess(&self) -> usize {
        self.shared.most.message_bytes / 4 * 3
    }

    /// Waits until there is room for this many bytes.
    pub async fn reserve(self: &Arc<Self>, bytes: usize) -> Reservation {
        loop {
            let freed = self.shared.freed.notified();
            let _waiting = {
                let books = &mut *self.shared.books.lock();
                let (recorded, reserved) = books.accounts.entry(self.index).or_default();
                let uses_nothing = recorded.message_bytes <= recorded.failed_bytes && *reserved == 0;
                let most = self.shared.most.message_bytes * if uses_nothing { 2 } else { 1 };
                if books.total.message_bytes <= books.total.failed_bytes || books.total.message_bytes + bytes <= most {
                    *reserved += bytes;
                    books.total.message_bytes += bytes;
                    return Reservation { account: self.clone(), bytes };
                }
                books.waiting_replies += 1;
                Waiting(&self.shared)
            };
            freed.await;
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.record(Usage::default());
        self.shared.books.lock().accounts.remove(&self.index);
    }
}

struct Waiting<'a>(&'a Shared);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.books.lock().waiting_replies -= 1;
    }
}

/// Room for one reply. It is kept until the reply's messages are recorded as held.
pub struct Reservation {
    account: Arc<Account>,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Account { shared, index } = &*self.account;
        let books = &mut *shared.books.lock();
        books.accounts.entry(*index).or_default().1 -= self.bytes;
        books.total.message_bytes -= self.bytes;
        if books.waiting_replies > 0 {
            shared.freed.notify_waiters();
        }
    }
}
