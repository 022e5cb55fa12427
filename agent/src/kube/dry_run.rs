//! Tries the writes of a failover as dry runs, so that a policy which refuses them shows before one is needed.

use std::{fmt::Debug, time::Duration};

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Service},
};
use kube::{
    Resource,
    api::{Patch, PatchParams},
};
use pgkeel_common::{
    agent::{Problem, TERM_ANNOTATION, pod::POD_NAME_LABEL, record},
    names::CLUSTER_LABEL,
    reason::Reason,
};
use pgkeel_protocol::Term;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::{Cluster, call};
use crate::channel::send_if_changed;

const INTERVAL: Duration = Duration::from_secs(120);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(5);

/// All agents of a cluster have the same rights. So after its start only the primary's asks, and one that was refused.
pub async fn run(
    cluster: Cluster,
    primary_term: watch::Receiver<Option<Term>>,
    problem: watch::Sender<Option<Problem>>,
) {
    let mut was_refused = false;
    loop {
        let refusal = try_writes(&cluster).await;
        // One alone may be a webhook that restarts, or an object that is still being made.
        let is_lasting = std::mem::replace(&mut was_refused, refusal.is_some());
        let describe = |refusal| Problem {
            reason: Reason::FailoverRefused,
            message: format!(
                "no failover could end, because the API server refuses to change {refusal}. Exempt the \
                 ServiceAccount {} from what refuses it",
                cluster.me.names().agent()
            ),
        };
        send_if_changed(&problem, refusal.filter(|_| is_lasting).map(describe));
        sleep(if was_refused { AFTER_A_REFUSAL } else { INTERVAL }).await;
        while !was_refused && primary_term.borrow().is_none() {
            sleep(INTERVAL).await;
        }
    }
}

async fn try_writes(cluster: &Cluster) -> Option<String> {
    let me = &cluster.me;
    let selector = json!({CLUSTER_LABEL: me.cluster, POD_NAME_LABEL: me.pod()});
    let service =
        json!({"metadata": {"annotations": {TERM_ANNOTATION: "0"}}, "spec": {"selector": selector}});
    match refusal::<ConfigMap>(cluster, &me.names().leader_record(), json!({"data": {record::KEY: "{}"}}))
        .await
    {
        None => refusal::<Service>(cluster, &me.cluster, service).await,
        refused => refused,
    }
}

async fn refusal<K>(cluster: &Cluster, name: &str, patch: Value) -> Option<String>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let params = PatchParams::default().dry_run();
    let error = call(cluster.api::<K>().patch(name, &params, &Patch::Merge(patch))).await.err()?;
    let Some(kube::Error::Api(status)) = error.downcast_ref() else { return None };
    // A webhook that cannot be called refuses with a 500. One with side effects refuses only dry runs.
    let is_refusal = matches!(status.code, 400 | 403 | 422)
        && !status.message.contains("does not support dry run")
        || status.message.contains("failed calling webhook");
    is_refusal.then(|| format!("{} {name}: {}", K::kind(&()), status.message))
}
