//! Keeps the report and the role label on the agent's own pod.

use std::time::{Duration, Instant};

use k8s_openapi::{api::core::v1, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Resource, ResourceExt};
use pgkeel_common::{
    agent::{Problem, REPORT_ANNOTATION, Report, State, pod::GRACE_SECONDS},
    names::{ROLE_LABEL, ROLE_REPLICA},
};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use super::{Cluster, ObjectWatch, RETRY, call};

/// States that pass quicker than this are not worth a write, least of all during an election.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// A standby's label changes the replica Service's endpoints, and kube-proxy then holds the next change
/// back for a second. So the winner of an election lets its write to the primary Service go first.
const SELECTOR_FIRST: Duration = Duration::from_millis(400);
/// A pod that is not ready leaves the replica Service, so a short outage of the API server is waited out.
const STALE_AFTER: Duration = Duration::from_secs(15);

/// A pod, reduced to what an agent reads. The code that parses a whole one would be in every instance's memory.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = "v1::Pod")]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub status: Option<PodStatus>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PodStatus {
    #[serde(rename = "podIP")]
    pub pod_ip: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodReport {
    pub report: Report,
    pub role: Option<&'static str>,
}

/// What the kubelet's probes are answered from.
#[derive(Clone, Copy, Default)]
pub struct ProbeState {
    /// When the manager last ticked. Before its first tick the agent waits for things that a restart
    /// would not bring.
    pub at: Option<Instant>,
    pub ready: bool,
    /// The report on the pod is out of date. The operator believes a report only while its pod is ready.
    pub report_is_stale: bool,
}

impl PodReport {
    /// Adds why PostgreSQL admits no clients, if it does not, and says whether the pod is ready.
    ///
    /// Such a standby still holds commits, so it stays ready. Without its role, no Service leads to it.
    pub fn restrict(&mut self, why: Option<Problem>, is_writable: bool) -> bool {
        let Some(problem) = why else { return self.role.is_some() };
        self.report.problems.insert(0, problem);
        if is_writable && self.report.state == State::Primary {
            self.report.state = State::Starting;
        }
        self.role.take().is_some() && !is_writable
    }
}

pub async fn publish(
    cluster: Cluster,
    mut pod_reports: watch::Receiver<PodReport>,
    probe_state: watch::Sender<ProbeState>,
) {
    let pod = ObjectWatch::<Pod>::new(cluster.api(), cluster.me.pod());
    let keep = async {
        let (mut pods, mut own_uid, mut failing_since) = (pod.subscribe(), None, None);
        loop {
            tokio::select! {
                Ok(()) = pod_reports.changed() => {}
                Ok(()) = pods.changed() => {}
                else => return,
            }
            tokio::time::sleep(DEBOUNCE).await;
            let is_replica = pod.get().is_some_and(|live| role(&live) == Some(ROLE_REPLICA));
            if is_replica && pod_reports.borrow().role != Some(ROLE_REPLICA) {
                tokio::time::sleep(SELECTOR_FIRST).await;
            }
            let pod_report = pod_reports.borrow_and_update().clone();
            let Some(live) = pods.borrow_and_update().clone() else { continue };
            // After a forced deletion, the pod of this name is another agent's.
            if *own_uid.get_or_insert_with(|| live.uid()) != live.uid() {
                continue;
            }
            let written = write(&pod, &live, pod_report).await;
            failing_since = written.is_err().then(|| failing_since.unwrap_or_else(Instant::now));
            let is_stale = failing_since.is_some_and(|since| since.elapsed() >= STALE_AFTER);
            let was_stale = probe_state.borrow().report_is_stale;
            probe_state.send_modify(|state| state.report_is_stale = is_stale);
            if let Err(error) = written {
                if is_stale && !was_stale {
                    tracing::error!(
                        error = format!("{error:#}"),
                        "cannot report on the pod, so it is not ready"
                    );
                }
                tokio::time::sleep(RETRY).await;
                pod_reports.mark_changed();
            }
        }
    };
    tokio::select! {
        () = pod.follow() => {}
        () = keep => {}
    }
}

/// How long the kubelet lets this pod stop.
pub async fn grace_period(cluster: &Cluster) -> Duration {
    let pod = call(cluster.api::<Pod>().get(&cluster.me.pod())).await.ok();
    let seconds = pod.and_then(|pod| u32::try_from(pod.metadata.deletion_grace_period_seconds?).ok());
    Duration::from_secs(seconds.unwrap_or(GRACE_SECONDS).into())
}

fn role(pod: &Pod) -> Option<&str> {
    pod.labels().get(ROLE_LABEL).map(String::as_str)
}

async fn write(pod: &ObjectWatch<Pod>, live: &Pod, pod_report: PodReport) -> anyhow::Result<()> {
    let report = serde_json::to_string(&pod_report.report.bounded())?;
    if live.annotations().get(REPORT_ANNOTATION) == Some(&report) && role(live) == pod_report.role {
        return Ok(());
    }
    let (labels, annotations) = (json!({ROLE_LABEL: pod_report.role}), json!({REPORT_ANNOTATION: report}));
    pod.patch(json!({"metadata": {"uid": live.uid(), "labels": labels, "annotations": annotations}})).await
}
