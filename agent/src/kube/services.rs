//! What a primary does so that clients find it, and find no instance that is gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::ensure;
use k8s_openapi::api::core::v1::Service;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use pgkeel_common::{
    agent::{TERM_ANNOTATION, pod::POD_NAME_LABEL},
    names::{CLUSTER_LABEL, Names, ROLE_LABEL},
};
use pgkeel_protocol::{Ordinal, Seen, Term};
use serde_json::json;
use tokio::sync::watch;

use super::{Cluster, ObjectWatch, Pod, RETRY, call, record::RecordStore};

/// Keeps the primary Service pointed at this pod for as long as `primary_term` holds a term.
pub async fn select(
    cluster: Cluster,
    records: Arc<RecordStore>,
    mut primary_term: watch::Receiver<Option<Term>>,
) {
    loop {
        let term = *primary_term.borrow_and_update();
        let service = ObjectWatch::<Service>::new(cluster.api(), cluster.me.cluster.clone());
        let keep = async {
            let Some(term) = term else { return std::future::pending().await };
            let mut changes = service.subscribe();
            while let Err(error) = point(&cluster, &records, &service, term).await {
                tracing::warn!(error = format!("{error:#}"), "cannot point the Service at this pod");
                tokio::time::sleep(RETRY).await;
            }
            let repair = async {
                while changes.changed().await.is_ok() {
                    if point(&cluster, &records, &service, term).await.is_err() {
                        tokio::time::sleep(RETRY).await;
                        changes.mark_changed();
                    }
                }
            };
            tokio::join!(service.follow(), repair);
        };
        tokio::select! {
            () = keep => {}
            changed = primary_term.changed() => if changed.is_err() { return },
        }
    }
}

async fn point(
    cluster: &Cluster,
    records: &RecordStore,
    service: &ObjectWatch<Service>,
    term: Term,
) -> anyhow::Result<()> {
    let Some(live) = service.read().await? else { return Ok(()) };
    let selector = [(CLUSTER_LABEL, cluster.me.cluster.clone()), (POD_NAME_LABEL, cluster.me.pod())];
    let selector: BTreeMap<_, _> = selector.map(|(label, value)| (label.to_owned(), value)).into();
    let written = live.annotations().get(TERM_ANNOTATION).and_then(|text| text.parse().ok()).map(Term);
    if written == Some(term) && live.spec.as_ref().and_then(|spec| spec.selector.as_ref()) == Some(&selector)
    {
        return Ok(());
    }
    // A later term is a later primary's, or is left over from an earlier database. The record tells which.
    if written.is_none_or(|written| written > term) {
        let read = records.read().await?;
        let confirms = |seen: &Seen| matches!(seen, Seen::Holds(record) if record.term == term);
        let current = confirms(&read.seen) || confirms(&read.lead);
        ensure!(current, "the record does not confirm term {term}");
    }
    let metadata = json!({"resourceVersion": live.resource_version(), "annotations": {TERM_ANNOTATION: term.to_string()}});
    // A merge keeps every label that it does not name.
    let stale =
        live.spec.iter().flat_map(|spec| spec.selector.iter().flatten()).map(|(label, _)| (label, None));
    let selector: BTreeMap<_, _> =
        stale.chain(selector.iter().map(|(label, value)| (label, Some(value)))).collect();
    service.patch(json!({"metadata": metadata, "spec": {"selector": selector}})).await
}

/// Takes the role label off each instance or pooler that the primary loses. Kubernetes needs most of a minute to
/// notice a dead node. An agent that still lives puts its own label back.
pub async fn unlabel(
    cluster: Cluster,
    mut lost: watch::Receiver<BTreeSet<Ordinal>>,
    pod: fn(Names, Ordinal) -> String,
) {
    let mut done = BTreeSet::new();
    while lost.changed().await.is_ok() {
        let ordinals = lost.borrow_and_update().clone();
        done.retain(|ordinal| ordinals.contains(ordinal));
        for ordinal in &ordinals - &done {
            if remove_role(&cluster, &pod(cluster.me.names(), ordinal)).await.is_ok() {
                done.insert(ordinal);
            } else {
                tokio::time::sleep(RETRY).await;
                lost.mark_changed();
            }
        }
    }
}

async fn remove_role(cluster: &Cluster, name: &str) -> anyhow::Result<()> {
    let pods = cluster.api::<Pod>();
    if call(pods.get_opt(name)).await?.is_some_and(|pod| pod.labels().contains_key(ROLE_LABEL)) {
        let patch = Patch::Merge(json!({"metadata": {"labels": {ROLE_LABEL: null}}}));
        call(pods.patch(name, &PatchParams::default(), &patch)).await?;
    }
    Ok(())
}
