//! An execution's stored form: numbered objects, each created once and never overwritten.
//!
//! That is also the only lock. Of two hosts that write the same number, one fails, reads what the other wrote, and
//! decides again.
//!
//! Logs outlive releases, so every later release must read each version.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::objects::{Error, Store};
use crate::host::durable::core::{Change, Execution, LONGEST_DELAY_SECONDS, Operation, Start, Terms, Time};

const VERSION: u32 = 2;
const READS_AT_ONCE: usize = 16;

#[derive(Deserialize, Serialize)]
struct Entry {
    version: u32,
    at: Time,
    changes: Vec<Change>,
}

#[derive(Deserialize)]
struct EntryOfVersion1 {
    event: String,
    operations: Vec<Operation>,
}

impl Entry {
    fn parse(bytes: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        match serde_json::from_slice::<Head>(bytes).ok()?.version {
            1 => Self::migrate(serde_json::from_slice(bytes).ok()?),
            VERSION => serde_json::from_slice(bytes).ok(),
            _ => None,
        }
    }

    /// Version 1 names no host, and has no invocations, so such an execution is always due for one.
    fn migrate(EntryOfVersion1 { event, mut operations }: EntryOfVersion1) -> Option<Self> {
        let at = operations.iter().map(|each| each.ended.unwrap_or(each.started)).max().unwrap_or_default();
        let change = match event.as_str() {
            "start" => {
                let Operation { id, input, .. } = operations.pop()?;
                let terms = Terms { reports_failures: Some(false), ..Terms::default() };
                let input = input.unwrap_or_default();
                let start = Start { id, at, input, timeout_seconds: LONGEST_DELAY_SECONDS, terms, ..Start::default() };
                Change::Start { host: String::new(), start }
            }
            "takeOver" => Change::TakeOver { host: String::new(), terms: None },
            "checkpoint" => Change::Checkpoint { operations },
            "end" => Change::Forget,
            _ => return None,
        };
        Some(Self { version: VERSION, at, changes: vec![change] })
    }
}

/// It can hold several executions of one name, each after the end of the one before.
pub struct Log {
    store: Store,
    folder: String,
    next: u64,
    /// The latest.
    pub execution: Option<Execution>,
}

impl Log {
    pub async fn read(store: &Store, folder: &str) -> Result<Self, Error> {
        let mut execution = None;
        let next = Self::replay(store, folder, |at, change| Execution::apply(&mut execution, at, change)).await?;
        Ok(Self { store: store.clone(), folder: folder.into(), next, execution })
    }

    /// Visits every change in order, and gives the next number.
    pub async fn replay(store: &Store, folder: &str, mut visit: impl FnMut(Time, Change)) -> Result<u64, Error> {
        let (numbers, mut next) = (numbers(store, folder).await?, 0);
        let read = |number| async move { Ok::<_, Error>((number, read_entry(store, &path(folder, number)).await?)) };
        let mut entries = stream::iter(numbers).map(read).buffered(READS_AT_ONCE);
        while let Some((number, entry)) = entries.try_next().await? {
            // Gaps, and objects that vanish, are a cleanup's doing.
            if number != next || entry.is_none() {
                visit(0, Change::Forget);
            }
            if let Some((Entry { at, changes, .. }, _)) = entry {
                changes.into_iter().for_each(|change| visit(at, change));
            }
            next = number.saturating_add(1);
        }
        Ok(next)
    }

    /// Gives false if another host has written first. The execution then has that host's changes instead.
    pub async fn append(&mut self, at: Time, changes: Vec<Change>) -> Result<bool, Error> {
        let (entry, path) = (Entry { version: VERSION, at, changes }, path(&self.folder, self.next));
        let bytes = Bytes::from(serde_json::to_vec(&entry).expect("changes have a JSON form"));
        if self.store.create(&path, bytes.clone()).await? {
            self.take_in(entry);
            return Ok(true);
        }
        // It may be this very write, whose first reply was lost.
        let Some((found, found_bytes)) = read_entry(&self.store, &path).await? else { return Ok(false) };
        self.take_in(found);
        Ok(found_bytes == bytes)
    }

    /// Takes in what other hosts have written.
    pub async fn catch_up(&mut self) -> Result<(), Error> {
        while let Some((entry, _)) = read_entry(&self.store, &path(&self.folder, self.next)).await? {
            self.take_in(entry);
        }
        Ok(())
    }

    fn take_in(&mut self, Entry { at, changes, .. }: Entry) {
        changes.into_iter().for_each(|change| Execution::apply(&mut self.execution, at, change));
        self.next += 1;
    }

    /// Deletes what has been read. The last entry goes last, so that what a crash leaves is never taken for work under way.
    pub async fn delete(self) -> Result<(), Error> {
        let read = numbers(&self.store, &self.folder).await?.into_iter().filter(|number| *number < self.next);
        let mut paths: Vec<_> = read.map(|number| path(&self.folder, number)).collect();
        let last = Vec::from_iter(paths.pop());
        self.store.delete(paths).await?;
        self.store.delete(last).await
    }
}

fn path(folder: &str, number: u64) -> Path {
    format!("{folder}/{number:010}.json").into()
}

async fn numbers(store: &Store, folder: &str) -> Result<Vec<u64>, Error> {
    let number_of = |path: Path| {
        path.filename().and_then(|name| name.strip_suffix(".json")?.parse::<u64>().ok()).ok_or(Error::Unreadable(path))
    };
    let listed = store.list(&folder.into()).and_then(|object| std::future::ready(number_of(object.location)));
    let mut numbers: Vec<u64> = listed.try_collect().await?;
    numbers.sort_unstable();
    Ok(numbers)
}

async fn read_entry(store: &Store, path: &Path) -> Result<Option<(Entry, Bytes)>, Error> {
    let Some(bytes) = store.get(path).await? else { return Ok(None) };
    Ok(Some((Entry::parse(&bytes).ok_or_else(|| Error::Unreadable(path.clone()))?, bytes)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::host::durable::core::{Status, TimeUnit};

    async fn store_with(folder: &tempfile::TempDir, entries: &[&'static str]) -> Store {
        let store = Store::open(url::Url::from_file_path(folder.path()).ok().as_ref()).await.unwrap();
        for (number, entry) in (0..).zip(entries) {
            store.create(&path("x", number), (*entry).into()).await.unwrap();
        }
        store
    }

    #[tokio::test]
    async fn the_loser_of_a_race_gets_the_winners_change_and_a_repeated_write_is_no_race() {
        let folder = tempfile::tempdir().unwrap();
        let store = store_with(&folder, &[]).await;
        let start = |host: &str| vec![Change::Start { host: host.into(), start: Start::default() }];
        let mut logs = [
            Log::read(&store, "x").await.unwrap(),
            Log::read(&store, "x").await.unwrap(),
            Log::read(&store, "x").await.unwrap(),
        ];
        for (log, (host, is_stored)) in logs.iter_mut().zip([("a", true), ("b", false), ("a", true)]) {
            assert_eq!(log.append(1, start(host)).await.unwrap(), is_stored);
            assert_eq!(log.execution.as_ref().unwrap().owner, "a");
        }
    }

    #[tokio::test]
    async fn version_1_stays_readable_and_a_later_one_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let stored = [
            r#"{"version":1,"event":"start","operations":[{"id":"e","kind":"EXECUTION","status":"STARTED","started":1,"attempts":0,"input":"{}"}]}"#,
            r#"{"version":1,"event":"takeOver","writer":7,"operations":[]}"#,
            r#"{"version":1,"event":"checkpoint","operations":[{"id":"c","kind":"CONTEXT","status":"SUCCEEDED","started":2,"ended":3,"attempts":1,"replayChildren":true},{"id":"s","kind":"STEP","status":"PENDING","started":2,"parentId":"c","name":"n","subType":"Step","attempts":1,"due":9,"result":"r","error":{"ErrorType":"E"}}]}"#,
        ];
        let store = store_with(&folder, &stored).await;
        let execution = Log::read(&store, "x").await.unwrap().execution.unwrap();
        let expected = json!([
            {"Id": "e", "Type": "EXECUTION", "Status": "STARTED", "StartTimestamp": 1, "ExecutionDetails": {"InputPayload": "{}"}},
            {"Id": "c", "Type": "CONTEXT", "Status": "SUCCEEDED", "StartTimestamp": 2, "EndTimestamp": 3, "ContextDetails": {"ReplayChildren": true}},
            {"Id": "s", "Type": "STEP", "Status": "PENDING", "StartTimestamp": 2, "ParentId": "c", "Name": "n", "SubType": "Step",
             "StepDetails": {"Attempt": 1, "NextAttemptTimestamp": 9, "Result": "r", "Error": {"ErrorType": "E"}}},
        ]);
        assert_eq!(execution.page(0, 9, TimeUnit::Milliseconds)["Operations"], expected);

        store.create(&path("x", 3), r#"{"version":3,"at":1,"changes":[]}"#.into()).await.unwrap();
        assert!(Log::read(&store, "x").await.err().unwrap().to_string().contains("upgrade"));
    }

    #[tokio::test]
    async fn version_2_stays_readable() {
        let folder = tempfile::tempdir().unwrap();
        let stored = [
            r#"{"version":2,"at":1,"changes":[{"change":"start","host":"a","start":{"id":"e","at":1,"input":"{}","timeoutSeconds":9,"terms":{"isAsync":false}}},{"change":"invoke","requestId":"r"}]}"#,
            r#"{"version":2,"at":2,"changes":[{"change":"checkpoint","operations":[{"id":"c","kind":"CALLBACK","status":"STARTED","started":2,"callbackId":"ab","timeoutSeconds":1,"due":1002}]},{"change":"return"}]}"#,
            r#"{"version":2,"at":3,"changes":[{"change":"takeOver","host":"b","terms":{"isAsync":true,"deadLetterQueue":{"arn":"d"},"reportsFailures":true}},{"change":"outside","operations":[{"id":"c","kind":"CALLBACK","status":"TIMED_OUT","started":2}]}]}"#,
            r#"{"version":2,"at":4,"changes":[{"change":"end","host":"c","ending":{"status":"STOPPED","error":{"ErrorType":"E"}}},{"change":"settle"}]}"#,
        ];
        let execution = Log::read(&store_with(&folder, &stored).await, "x").await.unwrap().execution.unwrap();
        assert_eq!(
            json!(execution.start.terms),
            json!({"isAsync": true, "deadLetterQueue": {"arn": "d"}, "reportsFailures": true})
        );
        assert_eq!((execution.status(), execution.operations()[0].status), (Status::Stopped, Status::TimedOut));
        assert_eq!(
            (&*execution.owner, &*execution.request_id, execution.deadline(), execution.is_settled),
            ("c", "r", 9001, true)
        );
    }
}
