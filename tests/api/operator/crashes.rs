//! The operator dies after any one of the writes that create a cluster.

use k8s_openapi::api::core::v1::Secret;
use pgkeel_tests::{
    installation::WEBHOOK,
    objects::{OBJECTS, outcome},
    operator::LocalOperator,
    prelude::*,
};

/// Waits until the operator has done all that it can without a pod.
async fn awaits_its_pod(cluster: &Cluster) -> Result<String> {
    eventually("it has a StatefulSet", async || {
        cluster.namespace.get(Kind::STATEFUL_SET, &cluster.name).await
    })
    .await?;
    cluster.not_ready_because("NoPrimary").await
}

/// The Secrets that exist. None may be made a second time.
async fn made_once(cluster: &Cluster) -> Result<Vec<Secret>> {
    let secrets =
        cluster.namespace.list(Kind::SECRET, &format!("pgkeel.dev/cluster={}", cluster.name)).await?;
    Ok(secrets.into_iter().map(serde_json::from_value).collect::<Result<_, _>>()?)
}

#[test]
fn a_creation_ends_the_same_whichever_write_was_the_operators_last() {
    Test::new("crash-nth").run_on_own_plane(async |t, plane| {
        plane.apply_chart(&[])?;
        plane.scale(WEBHOOK, 1).await?;
        let operator = LocalOperator::new(t).await?;
        let create_killing_after = async |name: &str, writes| {
            let cluster = t.cluster(name).create().await?;
            let crashed = operator.run(writes, awaits_its_pod(&cluster)).await?.is_none();
            let secrets = made_once(&cluster).await?;
            operator.until(awaits_its_pod(&cluster)).await?;
            let after = made_once(&cluster).await?;
            ensure!(secrets.iter().all(|secret| after.contains(secret)), "a Secret was made again");
            let outcome = outcome(&cluster).await?;
            t.delete(Kind::CLUSTER, name).await?;
            Ok::<_, anyhow::Error>((crashed, outcome))
        };
        let (_, undisturbed) = create_killing_after("whole", None).await?;
        for writes in 1.. {
            let (crashed, outcome) = create_killing_after(&format!("after{writes}x"), Some(writes)).await?;
            assert_eq!(outcome, undisturbed, "after write {writes}");
            if !crashed {
                assert!(
                    writes > OBJECTS + 1,
                    "it did not crash at write {writes}. Is it built with crash-test?"
                );
                break;
            }
        }
        Ok(())
    });
}
