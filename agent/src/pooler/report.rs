//! What a pooler tells Kubernetes of itself: its readiness, its report, and the label that its Service selects.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use pgkeel_common::{
    agent::{FORMAT, Problem, REPORT_ANNOTATION, for_report, pooler::Report},
    names::{ROLE_LABEL, ROLE_POOLER},
    reason::Reason,
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{Pooler, hold::Route};
use crate::{
    kube::{ObjectWatch, RETRY, pod::ProbeState},
    pooler_link::INTERVAL,
};

/// Longer than a restart of every instance takes as a rule.
const CUT_OFF_AFTER: Duration = Duration::from_secs(15);

/// It stays ready while there is no primary, so that new clients wait too.
pub async fn answer_probes(pooler: Arc<Pooler>, state: watch::Sender<ProbeState>) {
    loop {
        let ready = pooler.is_healthy() && pooler.applied.borrow().revision.is_some();
        state.send_replace(ProbeState { at: Some(std::time::Instant::now()), ready, report_is_stale: false });
        sleep(INTERVAL).await;
    }
}

/// It only ever sets the label. A primary that does not hear this pooler removes it.
pub async fn publish(pooler: Arc<Pooler>) {
    let (pod, started) =
        (ObjectWatch::new(pooler.pods.clone(), pooler.names().pooler_pod(pooler.ordinal)), Instant::now());
    let keep = async {
        let mut own_uid = None;
        loop {
            sleep(INTERVAL).await;
            // After a forced deletion, the pod of this name is another agent's.
            let Some(live) =
                pod.get().filter(|live| *own_uid.get_or_insert_with(|| live.uid()) == live.uid())
            else {
                continue;
            };
            let report = json!(report(&pooler, started)).to_string();
            let adds_role =
                serves(&pooler) && live.labels().get(ROLE_LABEL).is_none_or(|role| role != ROLE_POOLER);
            if !adds_role && live.annotations().get(REPORT_ANNOTATION) == Some(&report) {
                continue;
            }
            let mut metadata = json!({"uid": live.uid(), "annotations": {REPORT_ANNOTATION: report}});
            if adds_role {
                metadata["labels"] = json!({ROLE_LABEL: ROLE_POOLER});
            }
            if let Err(error) = pod.patch(json!({"metadata": metadata})).await {
                tracing::warn!(error = format!("{error:#}"), "cannot report on the pod");
                sleep(4 * RETRY).await;
            }
        }
    };
    tokio::join!(pod.follow(), keep);
}

fn serves(pooler: &Pooler) -> bool {
    let Some(Route::To(primary)) = pooler.applied.borrow().route else { return false };
    let is_heard =
        pooler.instances.borrow().values().any(|it| it.address == primary.address && it.is_heard());
    is_heard && pooler.is_healthy()
}

fn report(pooler: &Pooler, started: Instant) -> Report {
    let (sample, instances) = (pooler.sample.borrow(), pooler.instances.borrow());
    let failing = sample.failure.as_ref().map(|failure| (Reason::PoolerFailing, for_report(failure)));
    let unreachable = instances.iter().find(|(_, it)| it.is_unreachable()).map(|(&ordinal, _)| {
        let pod = pooler.names().pod(ordinal);
        (
            Reason::PoolerCutOff,
            format!("it cannot connect to port 5432 of {pod}. Check the network and its policies"),
        )
    });
    let silence = instances.values().map(|it| it.at).max().unwrap_or(started).elapsed();
    let alone = (silence >= CUT_OFF_AFTER).then(|| {
        (
            Reason::PoolerCutOff,
            "it reaches no instance on port 8009. Check them, the network and its policies".to_owned(),
        )
    });
    Report {
        version: FORMAT,
        agent_version: env!("CARGO_PKG_VERSION").into(),
        pgbouncer_version: sample.version.clone(),
        applied: pooler.applied.borrow().revision.clone(),
        corrections: pooler.events.lock().clone(),
        problem: failing.or(unreachable).or(alone).map(|(reason, message)| Problem { reason, message }),
    }
}
