//! Rollouts, scaling and storage on a live cluster, and the tools that drive them.

mod ansible;
mod collations;
mod crashes;
mod helm;
mod maintenance;
mod offline_growth;
mod requirements;
mod restart_requests;
mod rollouts;
mod scaling;
mod spelling;
mod volumes;

use pgkeel_tests::{failover::Roles, prelude::*};

/// How long a cluster must stay quiet to count as quiet.
const QUIET: Duration = Duration::from_secs(30);

/// Asks every instance once, with no waiting.
async fn everywhere(cluster: &Cluster, sql: &str) -> Result<Vec<String>> {
    let mut answers = Vec::new();
    for pod in cluster.uids().await?.keys() {
        // One that has just started streams before it admits clients.
        let session = async || cluster.direct("superuser", pod).await?.connect().await;
        answers.push(eventually(&format!("{pod} admits clients"), session).await?.value(sql).await?);
    }
    Ok(answers)
}

/// Fails unless a rollout replaced each standby once and then the primary, with one change of primary.
fn rolled_in_order(before: &Roles, deleted: &[String], after: &Roles) -> Result<()> {
    let (last, first) = deleted.split_last().context("no pod was replaced")?;
    let mut first = first.to_vec();
    first.sort();
    ensure!(first == before.standbys && *last == before.primary, "the order was {deleted:?} from {before:?}");
    ensure!(
        after.term == before.term.plus(1) && after.primary != before.primary,
        "{before:?} became {after:?}"
    );
    Ok(())
}

/// Waits until the primary keeps a slot for each standby, and for nobody else.
async fn slots_match(cluster: &Cluster, roles: &Roles) -> Result<()> {
    let wanted: Vec<_> =
        roles.standbys.iter().map(|pod| pod.replace(&format!("{}-", cluster.name), "pgkeel_")).collect();
    eventually(&format!("the slots are {wanted:?}"), async || {
        let sql = "SELECT slot_name FROM pg_replication_slots ORDER BY 1";
        let slots = cluster.superuser().await?.query(sql).await?.concat();
        ensure!(slots == wanted, "they are {slots:?}");
        Ok(())
    })
    .await
}

/// Waits until the cluster is ready at zero, and checks that it has no pod.
async fn hibernated(cluster: &Cluster) -> Result<()> {
    eventually("it has hibernated", async || {
        let ready = cluster.condition("Ready").await?;
        ensure!(ready.holds && ready.reason == "Hibernated", "{ready:?}");
        Ok(())
    })
    .await?;
    let pods = cluster.uids().await?;
    ensure!(pods.is_empty(), "it has hibernated, and still has {pods:?}");
    Ok(())
}

/// Waits until the PgCluster and its StatefulSet both ask for this many instances.
async fn counts_become(cluster: &Cluster, count: u32) -> Result<()> {
    eventually(&format!("both counts are {count}"), async || {
        for kind in [Kind::CLUSTER, Kind::STATEFUL_SET] {
            let found = cluster.namespace.get(kind, &cluster.name).await?["spec"]["replicas"].take();
            ensure!(found == count, "that of {kind:?} is {found}");
        }
        Ok(())
    })
    .await
}

/// Waits for an Event of this type about the cluster, with these words in its message.
async fn announced(cluster: &Cluster, kind: &str, words: &str) -> Result<()> {
    eventually(&format!("a {kind} Event says {words:?}"), async || {
        let events = cluster.namespace.events(&cluster.name).await?;
        let ours = |event: &&Value| event["involvedObject"]["kind"] == "PgCluster" && event["type"] == kind;
        let messages: Vec<_> = events.iter().filter(ours).map(|event| text(&event["message"])).collect();
        ensure!(messages.iter().any(|message| message.contains(words)), "they say {messages:#?}");
        Ok(())
    })
    .await
}
