//! Decides which letters a command is about, and where each goes back to.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::Letter;
use crate::filter::Filters;
use crate::queue::QueueAddress;
use crate::target::{Record, Source};

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Stay(Stay),
    /// It is chosen, but only to be looked at.
    Read,
    Move(QueueAddress),
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Stay {
    NotSelected,
    OtherQueue,
    /// It came after the start, perhaps as a redriven message that failed again.
    TooNew,
    NoDestination,
    /// An earlier letter of its FIFO group stays.
    BehindAnother,
    SendFailed,
}

pub struct Selection {
    pub started: SystemTime,
    /// The binding's queue. Letters that name another are not its own.
    pub source_arn: Option<String>,
    pub message_ids: Vec<String>,
    pub codes: Vec<String>,
    pub older_than: Option<Duration>,
    pub newer_than: Option<Duration>,
    pub filters: Filters,
}

impl Selection {
    /// Whether it can pass over a letter, and choose a later one.
    pub fn has_gaps(&self) -> bool {
        !self.codes.is_empty() || !self.filters.is_empty() || self.newer_than.is_some()
    }

    pub fn check(&self, letter: &Letter, queue: &Source) -> Result<(), Stay> {
        if letter.source_arn().zip(self.source_arn.as_deref()).is_some_and(|(named, wanted)| named != wanted) {
            return Err(Stay::OtherQueue);
        }
        let message = &letter.message;
        let age = self.started.duration_since(message.sent_at().unwrap_or(self.started)).map_err(|_| Stay::TooNew)?;
        let is_chosen = (self.message_ids.is_empty()
            || self.message_ids.iter().any(|id| letter.ids().contains(&id.as_str())))
            && (self.codes.is_empty() || self.codes.contains(&letter.failure.code))
            && self.older_than.is_none_or(|least| age >= least)
            && self.newer_than.is_none_or(|most| age <= most)
            && self.filters.pass(|| message.body.text(), || Record::new(message.clone(), queue).metadata());
        is_chosen.then_some(()).ok_or(Stay::NotSelected)
    }
}

pub struct Route {
    pub dead_letters: QueueAddress,
    /// The binding's queue.
    pub source: Option<QueueAddress>,
    /// The destination of letters that name no usable source.
    pub fallback: Option<QueueAddress>,
}

impl Route {
    pub fn destination(&self, letter: &Letter) -> Result<QueueAddress, Stay> {
        // Whoever can send to the queue can write an attribute, so it may not lead out of the account.
        let is_usable = |queue: &QueueAddress| {
            let own = &self.dead_letters;
            queue.account() == own.account() && queue.is_fifo() == own.is_fifo() && queue.name != own.name
        };
        let named =
            |arn| self.source.clone().or_else(|| self.dead_letters.neighbour_by_arn(arn).ok().filter(is_usable));
        letter.source_arn().and_then(named).or_else(|| self.fallback.clone()).ok_or(Stay::NoDestination)
    }
}
