//! An execution's stored form: numbered objects, each created once and never overwritten.
//!
//! That is also the fence. A host that takes an execution over writes the next number, and the one
//! that had it then finds its own next number taken.
//!
//! Logs outlive releases, so every later release must read this form.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::Store;
use crate::host::durable::core::execution::History;
use crate::host::durable::core::operation::Operation;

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
    /// Tells our own write, whose reply was lost, from another host's.
    #[serde(default)]
    writer: u64,
    /// Each as it is after the event.
    operations: O,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another host has taken the execution over")]
    Fenced,
    #[error("cannot use the checkpoint store: {0}")]
    Store(#[from] object_store::Error),
    #[error("{0} is not a checkpoint that this release can read; upgrade the host, or delete that folder")]
    Unreadable(Path),
}

pub struct Log {
    store: Store,
    name: String,
    next: u64,
    writer: u64,
    /// What to delete at the end. Take-overs stay, since the host that they fence may yet wake up.
    disposable: Vec<u64>,
}

impl Log {
    /// The history is empty unless an execution of this name is under way.
    pub async fn read(store: Store, name: String) -> Result<(Self, History), Error> {
        let mut log = Self { store: store.clone(), name, next: 0, writer: fastrand::u64(1..), disposable: Vec::new() };
        let listed = store.objects.list(Some(&Path::from(&*log.name)));
        let mut numbers: Vec<_> = listed
            .map_err(Error::from)
            .and_then(|object| std::future::ready(number_of(object.location)))
            .try_collect()
            .await?;
        numbers.sort_unstable();
        let paths: Vec<_> = numbers.iter().map(|number| log.path(*number)).collect();
        let mut entries = stream::iter(paths).map(|path| read_entry(store.clone(), path)).buffered(READS_AT_ONCE);
        let mut history = History::default();
        for number in numbers {
            // Gaps, and objects that vanish, are a cleanup's doing.
            let (event, operations) = entries
                .try_next()
                .await?
                .flatten()
                .map_or((Event::End, Vec::new()), |entry| (entry.event, entry.operations));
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
        let entry = Entry { version: VERSION, event, writer: self.writer, operations };
        let entry = Bytes::from(serde_json::json!(entry).to_string());
        while !self.store.create(&self.path(self.next), entry.clone()).await? {
            let found = read_entry(self.store.clone(), self.path(self.next)).await?;
            // Writing an entry twice is harmless, as it holds states and not changes.
            let own = found.filter(|found| found.writer == self.writer).ok_or(Error::Fenced)?;
            self.note(self.next, own.event);
        }
        self.note(self.next, event);
        Ok(())
    }

    /// For after the end. That entry goes last, so that what a crash leaves is never taken for work under way.
    pub async fn delete(self) -> Result<(), Error> {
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

fn number_of(path: Path) -> Result<u64, Error> {
    path.filename().and_then(|name| name.strip_suffix(".json")?.parse().ok()).ok_or(Error::Unreadable(path))
}

async fn read_entry(store: Store, path: Path) -> Result<Option<Entry<Vec<Operation>>>, Error> {
    let bytes = match store.objects.get(&path).await {
        Err(object_store::Error::NotFound { .. }) => return Ok(None),
        found => found?.bytes().await?,
    };
    let entry = serde_json::from_slice::<Entry<_>>(&bytes).ok().filter(|entry| entry.version <= VERSION);
    entry.map(Some).ok_or(Error::Unreadable(path))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::host::durable::core::operation::TimeUnit;

    async fn store(folder: &tempfile::TempDir) -> Store {
        Store::open(url::Url::from_file_path(folder.path()).ok().as_ref(), Duration::MAX).await.unwrap()
    }

    #[tokio::test]
    async fn a_write_whose_reply_was_lost_is_no_take_over() {
        let folder = tempfile::tempdir().unwrap();
        let store = store(&folder).await;
        let (mut log, _) = Log::read(store.clone(), "x".into()).await.unwrap();
        log.append(Event::Start, &[Operation::default()]).await.unwrap();
        log.next -= 1;
        log.append(Event::Checkpoint, &[]).await.unwrap();

        Log::read(store, "x".into()).await.unwrap().0.append(Event::TakeOver, &[]).await.unwrap();
        assert!(matches!(log.append(Event::Checkpoint, &[]).await, Err(Error::Fenced)));
    }

    #[tokio::test]
    async fn version_1_stays_readable_and_a_later_one_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let store = store(&folder).await;
        let stored = [
            r#"{"version":1,"event":"start","operations":[{"id":"e","kind":"EXECUTION","status":"STARTED","started":1,"attempts":0,"input":"{}"}]}"#,
            r#"{"version":1,"event":"takeOver","writer":7,"operations":[]}"#,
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

        store
            .create(&"x/0000000003.json".into(), r#"{"version":2,"event":"end","operations":[]}"#.into())
            .await
            .unwrap();
        assert!(Log::read(store, "x".into()).await.err().unwrap().to_string().contains("upgrade"));
    }
}
