//! Finds a pod that can reach a cluster's repository, or starts one.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use pgkeel_common::agent::pod::CONTAINER;
use pgkeel_common::api::PgCluster;
use pgkeel_common::names::{CLUSTER_LABEL, Names};
use pgkeel_planner::backup::pod::for_listing;
use pgkeel_planner::render::pod::Release;
use pgkeel_planner::render::task_pod::{ends_the_search, forms};
use pgkeel_planner::snapshot::pod_status::pod_problem;

use crate::connection::{Connection, post_params};
use crate::wait::{Step, Wait};
use crate::{failure, terminal};

/// Enough to pull an image.
const START_TIMEOUT: Duration = Duration::from_secs(300);

pub async fn with_any<T>(
    connection: &Connection,
    cluster: &PgCluster,
    work: impl AsyncFnOnce(&str) -> Result<T>,
) -> Result<T> {
    let (name, pods) = (cluster.name_any(), connection.api::<Pod>());
    let all = pods.list(&ListParams::default().labels(&format!("{CLUSTER_LABEL}={name}"))).await?.items;
    if let Some(instance) = best_instance(&name, &all) {
        return work(&instance.name_any()).await;
    }
    let pod = create(connection, cluster).await.context("no instance runs, and another pod cannot start")?;
    let outcome = async {
        let wait = Wait { wait: true, timeout: START_TIMEOUT };
        wait.until(&format!("pod {pod} runs"), async || start(&pods.get(&pod).await?)).await?;
        work(&pod).await
    };
    let outcome = outcome.await;
    if let Err(error) = pods.delete(&pod, &DeleteParams::default()).await {
        terminal::warn(format_args!("cannot delete pod {pod}: {}", failure::describe(&error.into())));
    }
    outcome
}

/// The agent is all that it takes. A ready pod is better, since one on a dead node still seems to run.
fn best_instance<'a>(cluster: &str, pods: &'a [Pod]) -> Option<&'a Pod> {
    let is_ready = |pod: &&Pod| {
        let mut all = pod.status.iter().flat_map(|status| &status.conditions).flatten();
        all.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    };
    let instances = pods.iter().filter(|pod| Names(cluster).ordinal(&pod.name_any()).is_some());
    instances.filter(|pod| runs(pod)).max_by_key(is_ready)
}

fn runs(pod: &Pod) -> bool {
    let mut containers = pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
    pod.metadata.deletion_timestamp.is_none()
        && containers
            .any(|it| it.name == CONTAINER && it.state.as_ref().is_some_and(|it| it.running.is_some()))
}

async fn create(connection: &Connection, cluster: &PgCluster) -> Result<String> {
    let set = connection.api::<StatefulSet>().get_opt(&cluster.name_any()).await?;
    let pod = set.and_then(|set| for_listing(cluster, &Release::recorded_on(&set.metadata)?));
    let pod = pod.context("the operator has yet to set the cluster up")?;
    let mut forms = forms(&pod, &cluster.spec).into_iter().peekable();
    loop {
        let form = serde_json::from_value(forms.next().context("the pod has no form")?)?;
        match connection.api::<Pod>().create(&post_params(), &form).await {
            Err(kube::Error::Api(refusal))
                if (400..500).contains(&refusal.code)
                    && !ends_the_search(&refusal.message)
                    && forms.peek().is_some() => {}
            created => return Ok(created?.name_any()),
        }
    }
}

fn start(pod: &Pod) -> Result<Step<()>> {
    let (name, problem) = (pod.name_any(), pod_problem(pod).map(|problem| problem.message));
    match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
        _ if runs(pod) => Ok(Step::Done(())),
        Some("Failed" | "Succeeded") => bail!("pod {name} has ended. {}", problem.unwrap_or_default()),
        _ => Ok(Step::Waiting(
            problem.unwrap_or(format!("No instance runs, so pod {name} reads the repository.")),
        )),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, state: &str, ready: &str) -> Pod {
        let container = json!({"name": CONTAINER, "state": {state: {}}, "image": "", "imageID": "", "ready": false,
            "restartCount": 0});
        let status =
            json!({"containerStatuses": [container], "conditions": [{"type": "Ready", "status": ready}]});
        serde_json::from_value(json!({"metadata": {"name": name}, "status": status})).unwrap()
    }

    #[test]
    fn a_ready_instance_is_best_one_whose_agent_runs_will_do_and_a_pooler_will_not() {
        let pods = [
            pod("shop-0", "running", "True"),
            pod("shop-1", "running", "False"),
            pod("shop-2", "waiting", "False"),
            pod("shop-pooler-0", "running", "True"),
        ];
        let chosen = [0, 1, 2].map(|from| best_instance("shop", &pods[from..]).map(ResourceExt::name_any));
        assert_eq!(chosen, [Some("shop-0".into()), Some("shop-1".into()), None]);
    }
}
