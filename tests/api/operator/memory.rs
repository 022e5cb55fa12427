//! What the operator remembers on its objects: it is never taken for absent, and outlasts a new StatefulSet.

use pgkeel_tests::prelude::*;

use crate::hibernates;

const ACCEPTED: &str = "pgkeel.dev/accepted-spec";

fn annotating(key: &str, value: Value) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

#[test]
fn an_unreadable_accepted_spec_stalls_the_cluster_and_is_not_overwritten() {
    Test::new("unreadable").run(async |t| {
        let shop = t.cluster("shop").replicas(0).create().await?;
        hibernates(&shop).await?;
        t.patch(Kind::STATEFUL_SET, "shop", annotating(ACCEPTED, json!("{"))).await?;
        shop.edit(json!({"replicas": 1})).await?;
        let stalled = shop.becomes("Stalled", true).await?;
        assert!(stalled.reason == "StateUnreadable" && stalled.message.contains(ACCEPTED), "{stalled:?}");
        let set = t.get(Kind::STATEFUL_SET, "shop").await?;
        assert_eq!(
            (&set["metadata"]["annotations"][ACCEPTED], &set["spec"]["replicas"]),
            (&json!("{"), &json!(0))
        );

        shop.edit(json!({"replicas": 0})).await?;
        t.kubectl(&["annotate", "statefulset", "shop", &format!("{ACCEPTED}-")]).await?;
        hibernates(&shop).await
    });
}

#[test]
fn a_task_whose_journal_cannot_be_read_is_stalled_and_goes_on_from_the_copy() {
    Test::new("journals").run(async |t| {
        for (kind, name, spec) in [
            (Kind::OPERATION, "PgOperation", json!({"cluster": "absent", "restart": {}})),
            (Kind::BACKUP, "PgBackup", json!({"cluster": "absent"})),
        ] {
            let task =
                json!({"apiVersion": "pgkeel.dev/v1", "kind": name, "metadata": {"name": "a"}, "spec": spec});
            let uid = t.post(kind, &task).await?["metadata"]["uid"].take();
            let key = format!("journal.pgkeel.dev/{}", text(&uid));
            let settles = async |stalled: bool| {
                eventually(&format!("{name} is stalled: {stalled}"), async || {
                    let task = t.get(kind, "a").await?;
                    ensure!(task["status"]["journal"].is_string(), "{task}");
                    ensure!((task["status"]["phase"] == "Stalled") == stalled, "{task}");
                    Ok(task)
                })
                .await
            };
            let journal = settles(false).await?["status"]["journal"].take();
            for (damage, fault) in [
                ("{".to_owned(), "cannot be read"),
                (json!({"version": 2, "uid": uid}).to_string(), "has format 2"),
            ] {
                // Only the operator may write a backup's journal.
                let operator = "--as=system:serviceaccount:pgkeel-system:pgkeel-operator";
                let patch = annotating(&key, json!(damage)).to_string();
                t.kubectl(&["patch", name, "a", "--type=merge", "--patch", &patch, operator]).await?;
                let task = settles(true).await?;
                let stalled = Condition::of(&task, "Stalled")?;
                assert!(stalled.holds && stalled.message.contains(fault), "{stalled:?}");
                assert_eq!(task["metadata"]["annotations"][&key], damage);
                assert_eq!(task["status"]["journal"], journal);

                t.kubectl(&["annotate", name, "a", &format!("{key}-")]).await?;
                assert_eq!(settles(false).await?["metadata"]["annotations"][&key], journal);
            }
        }
        Ok(())
    });
}

#[test]
fn the_operator_may_delete_only_a_pvc_that_never_had_a_volume() {
    Test::new("unbound").run(async |t| {
        let storage = json!({"storage": {"storageClassName": "standrad"}, "deletionProtection": true});
        let shop = t.cluster("shop").replicas(0).spec(storage).create().await?;
        hibernates(&shop).await?;
        let claim = |name: &str, volume: &str| {
            json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim",
                "metadata": {"name": name, "labels": {"pgkeel.dev/cluster": "shop"}},
                "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": "standrad", "volumeName": volume,
                    "resources": {"requests": {"storage": "1Gi"}}}})
        };
        t.post(Kind::CLAIM, &claim("data-shop-0", "")).await?;
        shop.edit(json!({"storage": {"storageClassName": "standard"}})).await?;
        eventually("the PVC is deleted", async || {
            let found = t.find(Kind::CLAIM, "data-shop-0").await?;
            ensure!(found.is_none_or(|claim| claim["metadata"]["deletionTimestamp"].is_string()));
            Ok(())
        })
        .await?;
        let set = t.get(Kind::STATEFUL_SET, "shop").await?;
        assert_eq!(set["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"], "standard");
        hibernates(&shop).await?;

        t.post(Kind::CLAIM, &claim("bound", "volume")).await?;
        let operator = "--as=system:serviceaccount:pgkeel-system:pgkeel-operator";
        let complaint = t.try_kubectl(&["delete", "pvc", "bound", "--dry-run=server", operator], "").await?.refused()?;
        ensure!(complaint.contains("has never had a volume"), "{complaint}");
        shop.edit(json!({"deletionProtection": false})).await.map(drop)
    });
}
