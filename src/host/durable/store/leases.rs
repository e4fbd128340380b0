//! How the hosts of one function know of each other. One listing shows all of this.
//!
//! | Under `index/FUNCTION/hosts/HOST/` | Meaning |
//! |---|---|
//! | `lease` | The host was alive when this was last written |
//! | `left` | It has ended, and its executions are free to take |
//! | `wake.NAME` | Another host has changed this execution |

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use object_store::path::Path;

use super::objects::{Error, Store};

/// A lease is stale when it is this old. Its age is taken by the store's clock, so the hosts' clocks do not matter.
const STALE_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Survey {
    pub alive: BTreeSet<String>,
    pub gone: BTreeSet<String>,
    /// The names of the executions that this host is asked to look at.
    pub wakes: Vec<String>,
}

pub struct Leases {
    store: Store,
    root: String,
    own: String,
}

impl Leases {
    pub fn new(store: &Store, function: &str, host: &str) -> Self {
        Self { store: store.clone(), root: format!("index/{function}/hosts"), own: host.into() }
    }

    fn path(&self, host: &str, file_name: &str) -> Path {
        format!("{}/{host}/{file_name}", self.root).into()
    }

    pub async fn renew(&self) -> Result<(), Error> {
        self.store.probe(&self.path(&self.own, "lease")).await
    }

    pub async fn leave(&self) -> Result<(), Error> {
        self.store.put(&self.path(&self.own, "left"), "").await
    }

    pub async fn wake(&self, host: &str, name: &str) -> Result<(), Error> {
        self.store.put(&self.path(host, &format!("wake.{name}")), "").await
    }

    /// Comes before the look, so that a wake during it is not lost.
    pub async fn clear_wakes(&self, names: &[String]) -> Result<(), Error> {
        self.store.delete(names.iter().map(|name| self.path(&self.own, &format!("wake.{name}"))).collect()).await
    }

    pub async fn forget(&self, host: &str) -> Result<(), Error> {
        let paths = self.store.list(&self.path(host, "")).map_ok(|object| object.location);
        self.store.delete(paths.try_collect().await?).await
    }

    pub async fn survey(&self) -> Result<Survey, Error> {
        let (mut survey, mut renewals) = (Survey::default(), BTreeMap::<String, SystemTime>::new());
        let mut objects = self.store.list(&self.root.as_str().into());
        while let Some(object) = objects.try_next().await? {
            let mut parts = object.location.as_ref().rsplit('/');
            let (Some(file_name), Some(host)) = (parts.next(), parts.next()) else { continue };
            let renewed = renewals.entry(host.into()).or_insert(SystemTime::UNIX_EPOCH);
            match file_name.split_once('.') {
                Some(("wake", name)) if host == self.own => survey.wakes.push(name.into()),
                None if file_name == "lease" => *renewed = object.last_modified.into(),
                None if file_name == "left" => drop(survey.gone.insert(host.into())),
                _ => {}
            }
        }
        let now = renewals.remove(&self.own).unwrap_or(SystemTime::UNIX_EPOCH);
        for (host, renewed) in renewals {
            if renewed + STALE_AFTER < now {
                survey.gone.insert(host);
            } else if !survey.gone.contains(&host) {
                survey.alive.insert(host);
            }
        }
        Ok(survey)
    }
}
