//! Decides when each awaited payload is read from S3.
//!
//! Reads start in order of arrival, and each is first given the memory that its payload is expected to take. One that S3
//! fails is tried again while its message stays hidden, so that the message spends no try.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use foldhash::HashMap;
use tokio::time::Instant;

use crate::backoff::Curve;
use crate::poller::in_flight::{InFlight, Key};
use crate::poller::meter::Mean;
use crate::poller::problem::{BLIP_FAILURES, CurrentProblem, RecentProblem};
use crate::queue::Body;
use crate::queue::pointer::Pointer;
use crate::report::{Problem, Reason};
use crate::s3::payloads::Fault;
use crate::target::{MAX_EVENT_BYTES, STREAM_BYTES};

const MAX_OPEN: usize = 256;
const PAUSES: Curve = Curve { first: Duration::from_millis(25), factor: 3, most: Duration::from_secs(15) };

/// Other messages pass those that wait for S3 to recover, until this many wait.
const MOST_STALLED: usize = 500;

/// An object that is denied for this long, while others in its bucket are not, fails its message.
const LONGEST_DENIAL: Duration = Duration::from_mins(15);

pub type FetchId = u64;

pub struct Fetch {
    pub id: FetchId,
    pub pointer: Pointer,
    /// The most memory that the payload may take.
    pub room: usize,
}

pub enum Fetched {
    Text {
        body: Body,
        digest: String,
        size: usize,
    },
    /// It is not what its sender said, and takes this much.
    NeedsRoom(usize),
    /// It exists, but cannot be part of an event.
    Unfit {
        fault: Fault,
        size: usize,
    },
}

/// The bytes that new reads may take.
#[derive(Clone, Copy)]
pub struct Room {
    pub free: usize,
    /// The room for a single read when nothing else is under way that would free any.
    pub last_resort: usize,
}

struct Job {
    pointer: Pointer,
    room: usize,
    /// The only read whose result still counts.
    latest: Option<FetchId>,
    failures: u32,
    first_denial: Option<Instant>,
}

pub struct Fetches {
    /// A job lasts for as long as its message is held, so that failures add up over its calls.
    jobs: HashMap<Key, Job>,
    due: BTreeSet<Key>,
    stalled: BTreeSet<(Instant, Key)>,
    /// Each read's message and room.
    open: HashMap<FetchId, (Key, usize)>,
    reserved_bytes: usize,
    latest: FetchId,
    is_short_of_memory: bool,
    seconds: Mean,
    /// For each bucket, when the latest read began that found its object.
    last_success: HashMap<String, Instant>,
    outage: CurrentProblem,
    fault: RecentProblem,
    rng: Rng,
}

impl Fetches {
    pub fn new(rng: &mut Rng) -> Self {
        let (jobs, due, stalled, open, seconds, last_success, outage, fault) = Default::default();
        let (reserved_bytes, latest, is_short_of_memory, rng) = (0, 0, false, rng.fork());
        Self {
            jobs,
            due,
            stalled,
            open,
            reserved_bytes,
            latest,
            is_short_of_memory,
            seconds,
            last_success,
            outage,
            fault,
            rng,
        }
    }

    pub fn want(&mut self, key: Key, pointer: &Pointer) {
        let room = room_for(pointer.size);
        let new = || Job { pointer: pointer.clone(), room, latest: None, failures: 0, first_denial: None };
        self.jobs.entry(key).or_insert_with(new).latest = None;
        self.due.insert(key);
    }

    /// Forgets what was wanted and what went wrong, since the settings have changed.
    pub fn start_over(&mut self) {
        (self.jobs, self.due, self.stalled) = Default::default();
        self.fault.clear();
    }

    /// `is_next` says whether a message could go in a call as soon as it has its payload.
    pub fn next(&mut self, table: &InFlight, room: Room, is_next: impl Fn(Key) -> bool, now: Instant) -> Option<Fetch> {
        while let Some(&(time, key)) = self.stalled.first().filter(|(time, _)| *time <= now) {
            self.stalled.remove(&(time, key));
            self.due.insert(key);
        }
        while self.due.first().is_some_and(|key| !table.is_waiting(*key)) {
            self.due.pop_first();
        }
        self.is_short_of_memory = self.due.first().is_some_and(|key| self.jobs[key].room > room.free);
        let key = if self.open.len() >= MAX_OPEN {
            return None;
        } else if !self.is_short_of_memory {
            *self.due.first()?
        } else if self.open.is_empty() && room.last_resort > 0 {
            let first = self.due.iter().find(|key| table.is_waiting(**key) && is_next(**key));
            *first.filter(|key| self.jobs[key].room <= room.last_resort)?
        } else {
            return None;
        };
        self.due.remove(&key);
        self.latest += 1;
        let job = self.jobs.get_mut(&key)?;
        job.latest = Some(self.latest);
        self.reserved_bytes += job.room;
        self.open.insert(self.latest, (key, job.room));
        Some(Fetch { id: self.latest, pointer: job.pointer.clone(), room: job.room })
    }

    /// Gives the read's message and room, if the message still waits for it.
    pub fn end(&mut self, id: FetchId, table: &InFlight) -> Option<(Key, usize)> {
        let (key, room) = self.open.remove(&id)?;
        self.reserved_bytes -= room;
        (table.is_waiting(key) && self.jobs.get(&key)?.latest == Some(id)).then_some((key, room))
    }

    pub fn found(&mut self, key: Key, started: Instant, now: Instant) {
        self.seconds.add((now - started).as_secs_f64());
        if let Some(job) = self.jobs.get_mut(&key) {
            job.first_denial = None;
            self.last_success.insert(job.pointer.bucket.clone(), started);
        }
    }

    pub fn needs_room(&mut self, key: Key, room: usize) {
        if let Some(job) = self.jobs.get_mut(&key) {
            job.room = room;
            self.due.insert(key);
        }
    }

    /// Plans another read, or gives the fault if it has become clear that this one object is to blame.
    pub fn failed(&mut self, key: Key, problem: Problem, now: Instant) -> Option<Fault> {
        let job = self.jobs.get_mut(&key)?;
        self.due.remove(&key);
        if problem.reason == Reason::S3AccessDenied {
            let since = *job.first_denial.get_or_insert(now);
            let others_work = self.last_success.get(&job.pointer.bucket).is_some_and(|success| *success > since);
            if others_work && now >= since + LONGEST_DENIAL {
                return Some(Fault::PayloadDenied);
            }
        }
        self.stalled.insert((now + PAUSES.pause(job.failures, &mut self.rng), key));
        job.failures += 1;
        if job.failures > BLIP_FAILURES {
            self.outage.set(problem);
        }
        None
    }

    pub fn note_fault(&mut self, fault: Fault, now: Instant) {
        self.fault.set(fault.problem(), now);
    }

    /// Forgets the messages that are gone. It is called a few times a second.
    pub fn tick(&mut self, table: &InFlight) {
        self.jobs.retain(|key, _| table.state(*key).is_some());
        self.due.retain(|key| table.is_waiting(*key));
        self.stalled.retain(|(_, key)| table.is_waiting(*key));
        if !self.keys().any(|key| self.jobs.get(&key).is_some_and(|job| job.failures > BLIP_FAILURES)) {
            self.outage.clear();
        }
    }

    /// The messages whose payloads are due, being read, or stalled.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        let counts = |id: &FetchId, key: &Key| self.jobs.get(key).is_some_and(|job| job.latest == Some(*id));
        let open = self.open.iter().filter(move |(id, (key, _))| counts(id, key)).map(|(_, (key, _))| *key);
        self.due.iter().copied().chain(open).chain(self.stalled.iter().map(|(_, key)| *key))
    }

    /// How many messages will soon have their payloads.
    pub fn coming(&self) -> usize {
        self.due.len() + self.open.len()
    }

    pub fn open_calls(&self) -> usize {
        self.open.len()
    }

    pub fn reserved_bytes(&self) -> usize {
        self.reserved_bytes
    }

    pub fn usual_time(&self) -> Duration {
        Duration::from_secs_f64(self.seconds.get().unwrap_or_default())
    }

    pub fn is_short_of_memory(&self) -> bool {
        self.is_short_of_memory
    }

    /// Whether more messages would only pile up.
    pub fn is_backed_up(&self) -> bool {
        self.stalled.len() >= MOST_STALLED
    }

    pub fn is_failing(&self) -> bool {
        self.outage.get().is_some()
    }

    pub fn problem(&mut self, now: Instant) -> Option<Problem> {
        self.outage.get().or(self.fault.get(now)).cloned()
    }

    pub fn wakeup(&self) -> Option<Instant> {
        self.stalled.first().map(|(time, _)| *time)
    }
}

/// As a JSON string, text takes up to twice its size, unless it is full of control characters.
pub(super) fn room_for(size: usize) -> usize {
    if size > MAX_EVENT_BYTES { STREAM_BYTES } else { (2 * size + 2).min(MAX_EVENT_BYTES) }
}
