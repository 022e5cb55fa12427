//! Real Ansible, with its kubernetes.core collection.

use pgkeel_tests::command::run;

use super::*;

const PLAYBOOK: &str = include_str!("../../../gitops/ansible/change.yaml");

/// Runs one of Ansible's programs, apart from the user's own settings and collections.
async fn ansible(command: &[&str]) -> Result<String> {
    let home = tempfile::tempdir()?;
    let place = format!("ANSIBLE_HOME={}", home.path().display());
    run("env", &[&[&place, "LC_ALL=C.UTF-8", "ANSIBLE_NOCOLOR=1"], command].concat(), "").await?.ok()
}

async fn k8s_scale(cluster: &Cluster, replicas: u32) -> Result<()> {
    let task = json!({"api_version": "apps/v1", "kind": "StatefulSet", "namespace": cluster.namespace.name(),
        "name": cluster.name, "replicas": replicas, "wait_timeout": 60, "wait_sleep": 1});
    let said = ansible(&["ansible", "localhost", "-m", "kubernetes.core.k8s_scale", "-a", &task.to_string()])
        .await?;
    let (_, result) =
        said.split_once("localhost | CHANGED => ").with_context(|| format!("it said {said}"))?;
    older_waiter_accepts(&serde_json::from_str::<Value>(result)?["result"]).context("as the wait ended")?;

    counts_become(cluster, replicas).await?;
    match replicas {
        0 => hibernated(cluster).await?,
        _ => drop(cluster.healthy().await?),
    }
    eventually("the StatefulSet is at rest", async || {
        older_waiter_accepts(&cluster.namespace.get(Kind::STATEFUL_SET, &cluster.name).await?)
    })
    .await
}

/// What kubernetes.core 2 waits for. Unlike later versions, it never accepts `OnDelete`.
fn older_waiter_accepts(set: &Value) -> Result<()> {
    let (spec, status) = (&set["spec"], &set["status"]);
    ensure!(spec["updateStrategy"]["type"] == "RollingUpdate", "the strategy is {}", spec["updateStrategy"]);
    ensure!(status["observedGeneration"] == set["metadata"]["generation"], "{status} is out of date");
    ensure!(status["currentRevision"] == status["updateRevision"], "the revisions differ in {status}");
    for count in ["replicas", "readyReplicas", "updatedReplicas"] {
        ensure!(
            spec["replicas"] == status[count].as_u64().unwrap_or(0),
            "{status} is not {}",
            spec["replicas"]
        );
    }
    Ok(())
}

#[test]
#[ignore = "another test drives Ansible: make soak-repeats"]
fn ansible_scales_the_stateful_set_to_zero_and_back_also_after_a_rolling_update() {
    Test::new("ansible").elections(5).run(async |t| {
        let (shop, _, ledger) = t.cluster("shop").replicas(2).under_slow_ledger().await?;
        let sleep_and_wake = async || {
            k8s_scale(&shop, 0).await?;
            k8s_scale(&shop, 2).await?;
            ledger.verify().await
        };
        sleep_and_wake().await?;

        let playbook = tempfile::NamedTempFile::new()?;
        std::fs::write(&playbook, PLAYBOOK)?;
        let change = json!({"ns": t.name(), "cluster": "shop", "spec": {"pod": {"env": [{"name": "A", "value": "b"}]}}});
        let (path, change) = (playbook.path().to_string_lossy(), change.to_string());
        let (_, deleted) = shop.witness(ansible(&["ansible-playbook", &path, "--extra-vars", &change])).await?;
        assert!(deleted.len() == 2 && shop.condition("Ready").await?.holds, "it ended after {deleted:?}");

        sleep_and_wake().await.context("after the rolling update")?;
        shop.recovers(ledger).await.map(drop)
    });
}

#[test]
fn ansible_scales_from_three_to_zero_to_one_with_the_primary_on_the_highest_ordinal() {
    Test::new("ansible-one").elections(4).run(async |t| {
        let (shop, _, ledger) = t.cluster("shop").replicas(3).under_slow_ledger().await?;
        shop.switch_to("shop-2").await?;
        ledger.advances().await?;
        k8s_scale(&shop, 0).await?;
        k8s_scale(&shop, 1).await?;
        assert_eq!(shop.recovers(ledger).await?.primary, "shop-0");
        Ok(())
    });
}
