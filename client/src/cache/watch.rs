//! The watches themselves. None ever ends, and none holds more than a small page of parsed objects.

use std::fmt::{Debug, Display};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, future};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::{ListParams, PartialObjectMeta, WatchEvent, WatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use pgkeel_planner::render::pod::ZONE_LABEL;
use serde::de::DeserializeOwned;

use super::Key;

/// The API server ends each watch after this long, so one that died in silence is noticed soon after.
const WATCH_SECONDS: u32 = 60;
const WATCH_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// A parsed object takes many times the memory of its text, so the size of a page sets the peak.
const PAGE: u32 = 50;

pub fn events<K>(api: Api<K>, config: Config) -> impl Stream<Item = Event<K>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let path = api.resource_url().to_owned();
    watcher(api, config.timeout(WATCH_SECONDS).page_size(PAGE))
        .default_backoff()
        .modify(|object| object.meta_mut().managed_fields = None)
        .filter_map(move |event| future::ready(unless_failed(&path, event)))
}

fn unless_failed<T>(path: &str, event: Result<T, impl Display>) -> Option<T> {
    event.inspect_err(|error| tracing::warn!(path, %error, "a watch failed")).ok()
}

/// The zone of every node.
#[derive(Clone)]
pub struct Nodes(Store<PartialObjectMeta<Node>>);

impl Nodes {
    /// The store fills as the future is polled.
    pub fn watch(client: &Client) -> (Self, impl Future<Output = ()> + use<>) {
        let mut writer = Writer::default();
        let nodes = Self(writer.as_reader());
        let events = events(Api::all(client.clone()), Config::default());
        let fill = events.for_each(move |event| {
            writer.apply_watcher_event(&event.modify(|node: &mut PartialObjectMeta<Node>| {
                node.metadata.annotations = None;
                node.labels_mut().retain(|key, _| key == ZONE_LABEL);
            }));
            future::ready(())
        });
        (nodes, fill)
    }

    /// Waits for the first list. Before it, no node would seem to have a zone.
    pub async fn filled(&self) {
        let _watch_ended = self.0.wait_until_ready().await;
    }

    pub fn zone(&self, node: &str) -> Option<String> {
        self.0.get(&ObjectRef::new(node))?.labels().get(ZONE_LABEL).cloned()
    }
}

pub enum SecretEvent {
    /// This Secret was created, changed or deleted.
    Secret(Key),
    /// The watch began again, so any may have been.
    Gap,
}

/// Users' Secrets carry no label of ours, so the metadata of all is watched, and none is kept.
///
/// They are never listed, as [`events`] would do: `kubectl apply` puts a copy of a Secret into its metadata.
pub fn secrets(client: &Client, namespace: Option<&str>) -> BoxStream<'static, SecretEvent> {
    let api: Api<Name> =
        namespace.map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name));
    let path = api.resource_url().to_owned();
    let steps = stream::unfold(Secrets { api, version: None, events: None }, |mut secrets| async move {
        let step = tokio::time::timeout(WATCH_TIMEOUT, secrets.step()).await;
        match &step {
            Ok(Ok(_)) => {}
            Ok(Err(_)) => (secrets.version, secrets.events) = (None, None),
            Err(_silent) => secrets.events = None,
        }
        Some((step.unwrap_or(Ok(None)), secrets))
    });
    let steps = steps.boxed().default_backoff();
    steps.filter_map(move |step| future::ready(unless_failed(&path, step).flatten())).boxed()
}

type Name = PartialObjectMeta<Secret>;

struct Secrets {
    api: Api<Name>,
    /// Every change up to this resourceVersion has been told.
    version: Option<String>,
    events: Option<BoxStream<'static, kube::Result<WatchEvent<Name>>>>,
}

impl Secrets {
    async fn step(&mut self) -> kube::Result<Option<SecretEvent>> {
        let Some(version) = self.version.clone() else {
            let page = self.api.list(&ListParams::default().limit(1)).await?;
            self.version = Some(page.metadata.resource_version.unwrap_or_default());
            return Ok(Some(SecretEvent::Gap));
        };
        let Some(events) = &mut self.events else {
            let params = WatchParams::default().timeout(WATCH_SECONDS);
            self.events = Some(self.api.watch(&params, &version).await?.boxed());
            return Ok(None);
        };
        match events.next().await.transpose()? {
            Some(WatchEvent::Added(secret) | WatchEvent::Modified(secret) | WatchEvent::Deleted(secret)) => {
                self.version = secret.resource_version();
                return Ok(Some(SecretEvent::Secret(Key::of(&secret))));
            }
            Some(WatchEvent::Bookmark(bookmark)) => self.version = Some(bookmark.metadata.resource_version),
            Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status.boxed())),
            None => self.events = None,
        }
        Ok(None)
    }
}
