//! What follows the end of an execution: its entry in the catalog, its callers' answer, and its dead letters.

use tracing::{info, warn};

use super::{Next, Runner};
use crate::host::durable::core::{Change, Status, Time};
use crate::host::durable::mail::Rejection;
use crate::host::durable::schedule::now;
use crate::host::durable::store::{Listed, Shelf};
use crate::host::invocation::Answer;

/// In milliseconds. Dead letters are sent again after a quarter of the time for which they have been owed, within these.
const SHORTEST_PAUSE: Time = 1000;
const LONGEST_PAUSE: Time = 600_000;

impl Runner {
    pub(super) fn note_end(&mut self) {
        let Some(execution) = &self.log.execution else { return };
        let status = execution.status().of_execution();
        info!(execution = self.mailbox.name, request_id = execution.request_id, status, "the execution ends");
        self.count(&status.to_lowercase());
        self.must_file = true;
    }

    pub(super) async fn conclude(&mut self) -> Result<Next, Rejection> {
        self.let_go_of_work();
        // So that a caller who lists executions next finds this one ended. The answer does not depend on it.
        let filed = self.file().await;
        let execution = self.log.execution.as_ref().ok_or(Rejection::NotFound)?;
        if let Some((_, ending)) = &execution.ending {
            let (kind, message) = ending.error_type_and_message();
            let answer = match ending.status {
                Status::Succeeded => Answer::Result(ending.result.clone().unwrap_or("null".into()).into()),
                _ => Answer::error(kind, message),
            };
            self.tell_callers(&answer, Some(execution.status()));
        }
        filed?;
        if self.is_answerable()
            && let Some(again) = self.send_dead_letters().await?
        {
            return Ok(Next::Rest(Some(again)));
        }
        self.unshelve().await?;
        Ok(Next::Rest(None))
    }

    fn is_answerable(&self) -> bool {
        self.shelved.is_some() && self.log.execution.as_ref().is_some_and(|execution| self.owns(execution))
    }

    async fn file(&mut self) -> Result<(), Rejection> {
        let Some(execution) = self.log.execution.as_ref().filter(|_| self.must_file || self.is_answerable()) else {
            return Ok(());
        };
        let (listed, catalog) = (Listed::of(&self.mailbox.name, execution), &self.backend.catalog);
        catalog.add(Shelf::for_end_at(listed.ending.map_or(0, |(at, _)| at)), &listed).await?;
        if !execution.is_async() {
            catalog.remove(Shelf::Calls, &[listed.before_its_end()]).await?;
        }
        self.must_file = false;
        Ok(())
    }

    /// Gives the time to try again, if some are still owed.
    async fn send_dead_letters(&mut self) -> Result<Option<Time>, Rejection> {
        let execution = self.log.execution.as_ref().ok_or(Rejection::NotFound)?;
        let (letters, listed) =
            (self.backend.dead_letters.owed_by(execution), Listed::of(&self.mailbox.name, execution));
        let count = letters.len();
        if count == 0 {
            return Ok(None);
        }
        if let Err(error) = self.backend.dead_letters.send(execution, letters).await {
            warn!(execution = self.mailbox.name, "its messages are kept until they can be dead-lettered: {error:#}");
            self.backend.host.metrics.dead_letters.with_label_values(&["unsent"]).inc_by(count as u64);
            let shelf = Shelf::Open(&self.backend.id);
            self.backend.catalog.add(shelf, &listed).await?;
            self.backend.catalog.remove(shelf, &[listed.before_its_end()]).await?;
            let owed_for = now().saturating_sub(listed.ending.map_or(0, |(at, _)| at));
            return Ok(Some(now() + (owed_for / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)));
        }
        info!(execution = self.mailbox.name, messages = count, "dead-lettered");
        self.backend.host.metrics.dead_letters.with_label_values(&["sent"]).inc_by(count as u64);
        self.commit(|_| Ok(vec![Change::Settle])).await?;
        Ok(None)
    }
}
