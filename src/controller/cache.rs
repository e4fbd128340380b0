//! One kind of object, watched and indexed, so that no reconcile has to look through all of them.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tracing::warn;

pub trait Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {
    /// Whether a cluster may lack this kind, which then has no objects.
    const IS_OPTIONAL: bool = false;

    /// Drops what no reconcile reads, which is most of an object's memory.
    fn trim(&mut self) {}

    /// What [`Cache::find`] finds it by.
    fn keys(&self) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Clone)]
pub struct Cache<K: Object> {
    pub store: Store<K>,
    /// Key, namespace and name.
    index: Arc<Mutex<BTreeSet<[String; 3]>>>,
}

impl<K: Object> Cache<K> {
    /// The cache is fed for as long as the stream is polled. It gives what changed, before and after.
    pub fn watch(api: Api<K>, config: watcher::Config) -> (Self, BoxStream<'static, Arc<K>>) {
        let (store, mut writer) = reflector::store();
        let cache = Self { store, index: Arc::default() };
        let fed = cache.clone();
        let events = watcher(api, config.page_size(100))
            .default_backoff()
            .map(|event| match event {
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                    if K::IS_OPTIONAL && status.code == 404 =>
                {
                    Ok(Event::InitDone)
                }
                other => other,
            })
            .inspect_err(|error| warn!(kind = &*K::kind(&()), %error, "a watch failed and will be retried"))
            .modify(|object: &mut K| {
                object.meta_mut().managed_fields = None;
                object.trim();
            });
        (
            cache,
            events.flat_map(stream::iter).flat_map(move |event| stream::iter(fed.apply(&event, &mut writer))).boxed(),
        )
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.store.get(&ObjectRef::new(name).within(namespace))
    }

    /// Finds up to `most` objects with this key, in the order of their names.
    pub fn find(&self, key: &str, most: usize) -> Vec<Arc<K>> {
        let index = self.index.lock();
        let entries = index.range([key, "", ""].map(String::from)..).take_while(|[found, ..]| found == key);
        entries.take(most).filter_map(|[_, namespace, name]| self.get(namespace, name)).collect()
    }

    fn apply(&self, event: &Event<K>, writer: &mut Writer<K>) -> Vec<Arc<K>> {
        let concerned = || match event {
            Event::Apply(object) | Event::Delete(object) => {
                Vec::from_iter(self.store.get(&ObjectRef::from_obj(object)))
            }
            // A fresh list replaces everything at once.
            Event::InitDone => self.store.state(),
            Event::Init | Event::InitApply(_) => Vec::new(),
        };
        let entries = |object: &Arc<K>| {
            let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
            object.keys().into_iter().map(move |key| [key, namespace.clone(), name.clone()])
        };
        let before = concerned();
        writer.apply_watcher_event(event);
        let after = concerned();

        let mut index = self.index.lock();
        for entry in before.iter().flat_map(entries) {
            index.remove(&entry);
        }
        index.extend(after.iter().flat_map(entries));
        [before, after].concat()
    }
}
