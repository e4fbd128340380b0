//! Lists one function's executions, as empty objects whose names say all that a list needs.
//!
//! | Under `index/FUNCTION/` | Executions |
//! |---|---|
//! | `calls/` | That have not ended, and that a caller drives |
//! | `open/HOST/` | Asynchronous ones that this host must see through. An entry is made before the host takes one on |
//! | `ended/HOUR/` | That ended in this hour, so that finding those to delete takes no look at the others |
//! | `messages/` | For each message that has started an asynchronous one, its ARN |

use std::collections::BTreeMap;
use std::future::ready;

use futures::{Stream, TryStreamExt};
use object_store::path::Path;

use super::objects::{Error, Store};
use crate::host::durable::core::{Execution, Status, Time};

const HOUR: Time = 3_600_000;

/// A folder on a disk is removed with its last file, which can fail a write beside it. This object keeps it there.
const PLACEHOLDER: &str = "placeholder";

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub started: Time,
    pub name: String,
    pub id: String,
    pub ending: Option<(Time, Status)>,
}

impl Listed {
    pub fn of(name: &str, execution: &Execution) -> Self {
        let ending = execution.ending.as_ref().map(|(at, ending)| (*at, ending.status));
        Self { started: execution.own().started, name: name.into(), id: execution.start.id.clone(), ending }
    }

    pub fn status(&self) -> Status {
        self.ending.map_or(Status::Started, |(_, status)| status)
    }

    pub fn before_its_end(&self) -> Self {
        Self { ending: None, ..self.clone() }
    }

    /// It sorts by the start, and stays the same when the execution ends.
    pub fn position(&self) -> String {
        format!("{:013}.{}.{}", self.started, self.name, self.id)
    }

    fn file_name(&self) -> String {
        let ending = self.ending.map(|(at, status)| format!(".{at}.{}", status.of_execution()));
        self.position() + &ending.unwrap_or_default()
    }

    fn parse(file_name: &str) -> Option<Self> {
        let [started, name, id, ref rest @ ..] = file_name.split('.').collect::<Vec<_>>()[..] else { return None };
        let ending = match rest {
            [at, status] => Some((at.parse().ok()?, Status::parse_of_execution(status)?)),
            _ => None,
        };
        Some(Self { started: started.parse().ok()?, name: name.into(), id: id.into(), ending })
    }
}

#[derive(Clone, Copy)]
pub enum Shelf<'a> {
    Calls,
    /// The open executions of one host, or of all hosts if the name is empty.
    Open(&'a str),
    /// The executions that ended in one hour, which is given by its start.
    Ended(Time),
}

impl Shelf<'_> {
    pub fn for_end_at(time: Time) -> Self {
        Self::Ended(time / HOUR * HOUR)
    }
}

#[derive(Clone)]
pub struct Catalog {
    store: Store,
    root: String,
}

impl Catalog {
    pub fn new(store: &Store, function: &str) -> Self {
        Self { store: store.clone(), root: format!("index/{function}") }
    }

    fn folder(&self, shelf: Shelf<'_>) -> Path {
        Path::from(match shelf {
            Shelf::Calls => format!("{}/calls", self.root),
            Shelf::Open(host) => format!("{}/open/{host}", self.root),
            Shelf::Ended(hour) => format!("{}/ended/{hour}", self.root),
        })
    }

    pub async fn add(&self, shelf: Shelf<'_>, listed: &Listed) -> Result<(), Error> {
        self.store.put(&self.folder(shelf).join(listed.file_name()), "").await
    }

    pub async fn has(&self, shelf: Shelf<'_>, listed: &Listed) -> Result<bool, Error> {
        Ok(self.store.get(&self.folder(shelf).join(listed.file_name())).await?.is_some())
    }

    pub async fn remove(&self, shelf: Shelf<'_>, entries: &[Listed]) -> Result<(), Error> {
        self.store.delete(entries.iter().map(|listed| self.folder(shelf).join(listed.file_name())).collect()).await
    }

    /// Lists a shelf's entries, in no order.
    pub fn entries(&self, shelf: Shelf<'_>) -> impl Stream<Item = Result<Listed, Error>> + Unpin + use<> {
        self.store
            .list(&self.folder(shelf))
            .try_filter_map(|object| ready(Ok(object.location.filename().and_then(Listed::parse))))
    }

    pub async fn is_set_up(&self, shelf: Shelf<'_>) -> Result<bool, Error> {
        Ok(self.store.get(&self.folder(shelf).join(PLACEHOLDER)).await?.is_some())
    }

    pub async fn set_up(&self, shelf: Shelf<'_>) -> Result<(), Error> {
        self.store.put(&self.folder(shelf).join(PLACEHOLDER), "").await
    }

    /// Removes a shelf that is empty.
    pub async fn take_down(&self, shelf: Shelf<'_>) -> Result<(), Error> {
        self.store.delete(vec![self.folder(shelf).join(PLACEHOLDER)]).await
    }

    /// The hosts that have a shelf.
    pub async fn hosts(&self) -> Result<Vec<String>, Error> {
        self.store.folders(Some(&self.folder(Shelf::Open("")))).await
    }

    /// The starts of the hours in which executions have ended, earliest first.
    pub async fn hours(&self) -> Result<Vec<Time>, Error> {
        let folders = self.store.folders(Some(&format!("{}/ended", self.root).into())).await?;
        let mut hours: Vec<Time> = folders.iter().filter_map(|name| name.parse().ok()).collect();
        hours.sort_unstable();
        Ok(hours)
    }

    /// The folders of all logs in the store, whatever their function.
    pub async fn all_logs(&self) -> Result<Vec<String>, Error> {
        Ok(self.store.folders(None).await?.into_iter().filter(|folder| folder != "index").collect())
    }

    /// The `most` latest to start, or earliest, of those that `is_wanted` takes. That is asked of each as it is listed,
    /// which for a moment can be both as running and as ended.
    pub async fn find(
        &self,
        most: usize,
        is_earliest_first: bool,
        only_running: bool,
        is_wanted: impl Fn(&Listed) -> bool,
    ) -> Result<Vec<Listed>, Error> {
        let hours = if only_running { Vec::new() } else { self.hours().await? };
        let mut found = BTreeMap::<String, Listed>::new();
        for shelf in [Shelf::Calls, Shelf::Open("")].into_iter().chain(hours.into_iter().rev().map(Shelf::Ended)) {
            // Nothing starts after its end, so this hour and the earlier ones have nothing later than what is found.
            let oldest = found.values().next().filter(|_| found.len() >= most && !is_earliest_first);
            if matches!((shelf, oldest), (Shelf::Ended(hour), Some(oldest)) if oldest.started >= hour + HOUR) {
                break;
            }
            let mut entries = self.entries(shelf).try_filter(|listed| ready(is_wanted(listed)));
            while let Some(listed) = entries.try_next().await? {
                found.insert(listed.position(), listed);
                if found.len() > most {
                    if is_earliest_first {
                        found.pop_last()
                    } else {
                        found.pop_first()
                    };
                }
            }
        }
        Ok(if is_earliest_first { found.into_values().collect() } else { found.into_values().rev().collect() })
    }

    fn message_path(&self, digest: &str) -> Path {
        format!("{}/messages/{digest}", self.root).into()
    }

    /// The ARN of the execution that a message has started.
    pub async fn execution_of_message(&self, digest: &str) -> Result<Option<String>, Error> {
        Ok(self.store.get(&self.message_path(digest)).await?.map(|arn| String::from_utf8_lossy(&arn).into()))
    }

    pub async fn note_message(&self, digest: &str, arn: &str) -> Result<(), Error> {
        self.store.put(&self.message_path(digest), arn.to_owned()).await
    }

    pub async fn forget_messages(&self, digests: impl Iterator<Item = String>) -> Result<(), Error> {
        self.store.delete(digests.map(|digest| self.message_path(&digest)).collect()).await
    }
}
