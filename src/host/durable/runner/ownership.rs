//! Keeps the rule that an asynchronous execution is always on the shelf of some host.
//!
//! A host shelves an execution before it takes it on, and unshelves it only after seeing it on its owner's shelf.

use super::Runner;
use crate::host::durable::core::{Change, Terms};
use crate::host::durable::mail::Rejection;
use crate::host::durable::store::{Listed, Shelf};

impl Runner {
    pub(super) async fn shelve(&mut self) -> Result<(), Rejection> {
        let execution = self.log.execution.as_ref().ok_or(Rejection::NotFound)?;
        self.shelve_as(Listed::of(&self.mailbox.name, execution).before_its_end()).await
    }

    pub(super) async fn shelve_as(&mut self, listed: Listed) -> Result<(), Rejection> {
        if self.shelved.as_ref().is_some_and(|earlier| *earlier != listed) {
            self.unshelve().await?;
        }
        self.backend.catalog.add(Shelf::Open(&self.backend.id), &listed).await?;
        self.backend.schedule.set(&self.mailbox.name, None);
        self.shelved = Some(listed);
        Ok(())
    }

    pub(super) async fn unshelve(&mut self) -> Result<(), Rejection> {
        if let Some(listed) = self.shelved.clone() {
            // While it owes dead letters, it is listed with its ending.
            let ended = self.log.execution.as_ref().map(|execution| Listed::of(&self.mailbox.name, execution));
            let entries: Vec<_> = ended.filter(|ended| *ended != listed).into_iter().chain([listed]).collect();
            self.backend.catalog.remove(Shelf::Open(&self.backend.id), &entries).await?;
        }
        self.backend.schedule.remove(&self.mailbox.name);
        self.shelved = None;
        Ok(())
    }

    /// Gives false if another host has written first. With `terms`, the execution becomes asynchronous.
    pub(super) async fn take_over(&mut self, terms: Option<Terms>) -> Result<bool, Rejection> {
        let execution = self.log.execution.as_ref().ok_or(Rejection::NotFound)?;
        let before = execution.owner.clone();
        if execution.is_async() || terms.is_some() {
            self.shelve().await?;
        }
        let is_stored = self.append(vec![Change::TakeOver { host: self.backend.id.clone(), terms }]).await?;
        if is_stored {
            self.invocation = None;
            self.host_to_wake = Some(before);
        }
        Ok(is_stored)
    }

    /// Takes over an asynchronous execution whose owner is `gone`, or does not have it on its shelf. Gives whether
    /// its state has changed.
    pub(super) async fn adopt_if_orphaned(&mut self, gone: Option<&str>) -> Result<bool, Rejection> {
        let mut has_changed = false;
        while let Some(execution) =
            self.log.execution.as_ref().filter(|execution| execution.is_async() && !self.owns(execution))
        {
            let is_gone = gone == Some(&execution.owner);
            let (shelf, listed) = (Shelf::Open(&execution.owner), Listed::of(&self.mailbox.name, execution));
            if !is_gone && (execution.ending.is_some() || self.backend.catalog.has(shelf, &listed).await?) {
                break;
            }
            has_changed = true;
            if self.take_over(None).await? && is_gone {
                self.host_to_wake = None;
            }
        }
        Ok(has_changed)
    }

    pub(super) async fn wake_other_host(&mut self) -> Result<(), Rejection> {
        if let Some(host) = self.host_to_wake.as_ref().filter(|host| !host.is_empty() && **host != self.backend.id) {
            self.backend.leases.wake(host, &self.mailbox.name).await?;
        }
        self.host_to_wake = None;
        Ok(())
    }
}
