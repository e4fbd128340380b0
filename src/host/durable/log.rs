//! An execution's stored form: numbered objects, each created once and never overwritten.
//!
//! That is also the fence. A host that takes an execution over writes the next number, and the one
//! that had it then finds its own next number taken.
//!
//! Logs outlive releases, so every later release must read this form.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::history::History;
use super::operation::Operation;
use super::store::Store;

const VERSION: u32 = 1;
const READS_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    Start,
    TakeOver,
    Checkpoint,
    End,
}

#[derive(Deserialize, Serialize)]
struct Entry<O> {
    version: u32,
    event: Event,
    /// Each as it is after the event.
    operations: O,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another host has taken the execution over")]
    Fenced,
    #[error("cannot use the checkpoint store: {0:#}")]
    Store(#[from] anyhow::Error),
}

pub struct Log {
    store: Store,
    name: String,
    next: u64,
    /// What to delete at the end. Take-overs stay, since the host that they fence may yet wake up.
    disposable: Vec<u64>,
}

impl Log {
    /// The history is empty unless an execution of this name is under way.
    pub async fn read(store: Store, name: String) -> Result<(Self, History)> {
        let (mut log, mut history) =
            (Self { store: store.clone(), name, next: 0, disposable: Vec::new() }, History::default());
        let listed = store.objects.list(Some(&Path::from(&*log.name)));
        let mut objects: Vec<_> = listed.map_ok(|object| object.location).try_collect().await?;
        objects.sort();
        let mut entries = stream::iter(objects).map(|path| read_entry(store.clone(), path)).buffered(READS_AT_ONCE);
        while let Some((number, Entry { event, operations, .. })) = entries.try_next().await? {
            // A gap is what a half-done cleanup leaves.
            if matches!(event, Event::Start | Event::End) || number != log.next {
                history = History::default();
            }
            if event == Event::Start || history.execution().is_some() {
                history.commit(operations);
            }
            log.note(number, event);
        }
        Ok((log, history))
    }

    pub async fn append(&mut self, event: Event, operations: &[Operation]) -> Result<(), Error> {
        let entry = serde_json::to_vec(&Entry { version: VERSION, event, operations }).map_err(anyhow::Error::from)?;
        if !self.store.create(&self.path(self.next), entry).await? {
            return Err(Error::Fenced);
        }
        self.note(self.next, event);
        Ok(())
    }

    /// After this, the same messages start afresh.
    pub async fn end(&mut self) -> Result<(), Error> {
        self.append(Event::End, &[]).await?;
        // The end goes last, so that what a crash leaves here is never taken for work under way.
        let mut paths: Vec<_> = self.disposable.iter().map(|number| self.path(*number)).collect();
        let end = Vec::from_iter(paths.pop());
        self.store.delete(paths).await?;
        Ok(self.store.delete(end).await?)
    }

    fn note(&mut self, number: u64, event: Event) {
        self.next = number.saturating_add(1);
        self.disposable.extend((event != Event::TakeOver).then_some(number));
    }

    fn path(&self, number: u64) -> Path {
        format!("{}/{number:010}.json", self.name).into()
    }
}

async fn read_entry(store: Store, path: Path) -> Result<(u64, Entry<Vec<Operation>>)> {
    let number = path.filename().and_then(|name| name.strip_suffix(".json")?.parse().ok());
    let bytes = store.objects.get(&path).await?.bytes().await?;
    let foreign = || format!("{path} is not a checkpoint; delete its folder");
    let version = serde_json::from_slice::<serde_json::Value>(&bytes).with_context(foreign)?["version"].as_u64();
    ensure!(version <= Some(VERSION.into()), "{path} was written by a later release; upgrade this host");
    Ok((number.with_context(foreign)?, serde_json::from_slice(&bytes).ok().with_context(foreign)?))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::super::operation::TimeUnit;
    use super::*;

    #[tokio::test]
    async fn version_1_stays_readable_and_a_later_one_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(url::Url::from_file_path(folder.path()).ok().as_ref(), Duration::MAX).await.unwrap();
        let stored = [
            r#"{"version":1,"event":"start","operations":[{"id":"e","kind":"EXECUTION","status":"STARTED","started":1,"attempts":0,"input":"{}"}]}"#,
            r#"{"version":1,"event":"takeOver","operations":[]}"#,
            r#"{"version":1,"event":"checkpoint","operations":[{"id":"c","kind":"CONTEXT","status":"SUCCEEDED","started":2,"ended":3,"attempts":1,"replayChildren":true},{"id":"s","kind":"STEP","status":"PENDING","started":2,"parentId":"c","name":"n","subType":"Step","attempts":1,"due":9,"result":"r","error":{"ErrorType":"E"}}]}"#,
        ];
        for (number, entry) in stored.into_iter().enumerate() {
            store.create(&format!("x/{number:010}.json").into(), entry.into()).await.unwrap();
        }
        let (_, history) = Log::read(store.clone(), "x".into()).await.unwrap();
        let expected = json!([
            {"Id": "e", "Type": "EXECUTION", "Status": "STARTED", "StartTimestamp": 1, "ExecutionDetails": {"InputPayload": "{}"}},
            {"Id": "c", "Type": "CONTEXT", "Status": "SUCCEEDED", "StartTimestamp": 2, "EndTimestamp": 3, "ContextDetails": {"ReplayChildren": true}},
            {"Id": "s", "Type": "STEP", "Status": "PENDING", "StartTimestamp": 2, "ParentId": "c", "Name": "n", "SubType": "Step",
             "StepDetails": {"Attempt": 1, "NextAttemptTimestamp": 9, "Result": "r", "Error": {"ErrorType": "E"}}},
        ]);
        assert_eq!(history.page(0, 9, TimeUnit::Milliseconds)["Operations"], expected);

        store.create(&"x/0000000003.json".into(), r#"{"version":2}"#.into()).await.unwrap();
        assert!(Log::read(store, "x".into()).await.err().unwrap().to_string().contains("upgrade"));
    }
}
