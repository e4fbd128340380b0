//! Deletes the executions whose retention is over, and those that their callers have abandoned.

use futures::TryStreamExt;
use tracing::warn;

use super::backend::Backend;
use super::core::Time;
use super::event::{self, Record};
use super::schedule::now;
use super::store::{Error, Listed, Log, Shelf};

const AT_ONCE: usize = 16;

pub async fn run(backend: &Backend) -> Result<(), Error> {
    let before = |age: std::time::Duration| now().saturating_sub(age.as_millis().try_into().unwrap_or(Time::MAX));
    let (ended_before, idle_since) = (before(backend.options.retention), before(backend.options.keep_abandoned));
    let catalog = &backend.catalog;
    // This comes first because it only deletes, and so works on a full disk.
    for hour in catalog.hours().await?.into_iter().take_while(|hour| *hour <= ended_before) {
        let expire = async |listed| skip_unreadable(expire(backend, Shelf::Ended(hour), listed, ended_before).await);
        catalog.entries(Shelf::Ended(hour)).try_for_each_concurrent(AT_ONCE, expire).await?;
    }
    if !catalog.is_set_up(Shelf::Calls).await? {
        for folder in catalog.all_logs().await? {
            skip_unreadable(list_if_of_version_1(backend, &folder).await)?;
        }
        catalog.set_up(Shelf::Calls).await?;
    }
    let abandon = async |listed| skip_unreadable(abandon(backend, listed, idle_since).await);
    catalog.entries(Shelf::Calls).try_for_each_concurrent(AT_ONCE, abandon).await
}

fn skip_unreadable(result: Result<(), Error>) -> Result<(), Error> {
    match result {
        Err(error @ Error::Unreadable(_)) => {
            warn!("{error}");
            Ok(())
        }
        result => result,
    }
}

async fn expire(backend: &Backend, shelf: Shelf<'_>, listed: Listed, ended_before: Time) -> Result<(), Error> {
    if listed.ending.is_some_and(|(at, _)| at > ended_before) || backend.directory.has(&listed.name) {
        return Ok(());
    }
    let log = backend.read_log(&listed.name).await?;
    match &log.execution {
        // A later execution of the same name keeps the log.
        Some(execution) if Listed::of(&listed.name, execution) != listed => {}
        Some(execution) if !backend.dead_letters.owed_by(execution).is_empty() => return Ok(()),
        Some(execution) if execution.is_async() => {
            let digests: Vec<_> = event::records(execution.input()).iter().map(Record::digest).collect();
            backend.catalog.forget_messages(digests.into_iter()).await?;
            log.delete().await?;
        }
        _ => log.delete().await?,
    }
    backend.catalog.remove(shelf, &[listed]).await
}

async fn abandon(backend: &Backend, listed: Listed, idle_since: Time) -> Result<(), Error> {
    if listed.started > idle_since || backend.directory.has(&listed.name) {
        return Ok(());
    }
    let log = backend.read_log(&listed.name).await?;
    if let Some(execution) = log.execution.as_ref().filter(|each| each.start.id == listed.id && !each.is_async()) {
        match execution.ending {
            // Its host died before it had filed the end.
            Some((at, _)) => backend.catalog.add(Shelf::for_end_at(at), &Listed::of(&listed.name, execution)).await?,
            None if execution.last_change > idle_since => return Ok(()),
            None => log.delete().await?,
        }
    }
    backend.catalog.remove(Shelf::Calls, &[listed]).await
}

/// Version 1 had no catalog. Its executions are listed once, so that they are swept like any other.
async fn list_if_of_version_1(backend: &Backend, folder: &str) -> Result<(), Error> {
    let log = Log::read(&backend.options.store, folder).await?;
    match &log.execution {
        Some(execution) if !execution.owner.is_empty() => Ok(()),
        Some(execution) if backend.folder(folder) == folder => {
            backend.catalog.add(Shelf::Calls, &Listed::of(folder, execution)).await
        }
        // One with no messages could never be resumed, once its call was over.
        Some(execution) if execution.last_change + crate::host::LONGEST_CALL.as_millis() as Time > now() => Ok(()),
        _ => log.delete().await,
    }
}
