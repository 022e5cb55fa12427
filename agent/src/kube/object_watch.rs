//! The latest known version of one object.

use std::{fmt::Debug, pin::pin, sync::Arc};

use futures::StreamExt;
use kube::{
    Api, Resource,
    api::{Patch, PatchParams},
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;

use super::{RETRY, call};

/// A watch that died silently is noticed after this long.
const WATCH_SECONDS: u32 = 60;

pub struct ObjectWatch<K> {
    api: Api<K>,
    name: String,
    latest: watch::Sender<Option<Arc<K>>>,
}

/// Whether `version` is known to be the later resourceVersion.
pub fn is_newer(version: &str, than: &str) -> bool {
    matches!((version.parse::<u128>(), than.parse::<u128>()), (Ok(version), Ok(than)) if version > than)
}

fn version<K: Resource>(object: &K) -> &str {
    object.meta().resource_version.as_deref().unwrap_or_default()
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static> ObjectWatch<K> {
    pub fn new(api: Api<K>, name: String) -> Self {
        Self { api, name, latest: watch::Sender::new(None) }
    }

    pub fn get(&self) -> Option<Arc<K>> {
        self.latest.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<Arc<K>>> {
        self.latest.subscribe()
    }

    /// Never ends.
    pub async fn follow(&self) {
        let by_name = format!("metadata.name={}", self.name);
        let config = watcher::Config::default().fields(&by_name).timeout(WATCH_SECONDS);
        let mut events = pin!(watcher::watcher(self.api.clone(), config));
        let mut listed = false;
        while let Some(event) = events.next().await {
            let in_doubt = match event {
                Ok(Event::Init) => {
                    listed = false;
                    false
                }
                Ok(Event::InitApply(object) | Event::Apply(object)) => {
                    listed = true;
                    !self.offer(object)
                }
                Ok(Event::InitDone) => !listed,
                Ok(Event::Delete(_)) => true,
                Err(error) => {
                    tracing::debug!(name = self.name, %error, "the watch failed");
                    tokio::time::sleep(2 * RETRY).await;
                    false
                }
            };
            // An older version is either a late event or a restored store. Only a read can tell.
            while in_doubt && self.read().await.is_err() {
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    pub async fn read(&self) -> anyhow::Result<Option<Arc<K>>> {
        let before = self.subscribe();
        let read = call(self.api.get_opt(&self.name)).await?;
        if before.has_changed()? {
            read.map(|object| self.offer(object));
        } else if read.as_ref().map(version) != self.get().as_deref().map(version) {
            self.set(read);
        }
        Ok(self.get())
    }

    /// A merge patch. With a resourceVersion in it, it is a compare-and-swap.
    pub async fn patch(&self, patch: Value) -> anyhow::Result<()> {
        let patched = call(self.api.patch(&self.name, &PatchParams::default(), &Patch::Merge(patch))).await?;
        self.offer(patched);
        Ok(())
    }

    /// Takes the object unless it is older than the one that is held.
    fn offer(&self, object: K) -> bool {
        let held = self.get();
        let held = held.as_deref().map(version);
        let older = held.is_some_and(|held| is_newer(held, version(&object)));
        if !older && held != Some(version(&object)) {
            self.set(Some(object));
        }
        !older
    }

    fn set(&self, mut object: Option<K>) {
        if let Some(object) = &mut object {
            object.meta_mut().managed_fields = None;
        }
        self.latest.send_replace(object.map(Arc::new));
    }
}
