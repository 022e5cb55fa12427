use pgkeel_tests::prelude::*;

use super::{claim, claim_is_guarded, dry_run, operation, paused, refused, scale};

#[test]
fn every_fault_is_reported_at_once_whether_or_not_the_schema_sees_one() {
    Test::new("all-at-once").run(async |t| {
        let faulty = || {
            paused(t, "shop").spec(json!({
                "storage": {"size": "1GB"}, "resources": {"limits": {"memory": "512m"}},
                "parameters": {"max_conections": 1, "fsync": false}, "hba": ["host all all all scram"],
                "pod": {"env": [{"name": "PGDATA"}]},
            }))
        };
        let mut causes = vec![
            ("spec.storage.size", "Did you mean 1Gi?"),
            ("spec.resources.limits.memory", "Did you mean 512Mi?"),
            ("spec.parameters.max_conections", "Did you mean max_connections?"),
            ("spec.parameters.fsync", "off is unsafe"),
            ("spec.hba[0]", "not an authentication method"),
            ("spec.pod.env[0].name", "set by pgkeel"),
        ];
        refused(dry_run(t, &faulty().manifest()?).await, &causes)?;
        causes.push(("spec.replicas", "99 is out of range"));
        refused(dry_run(t, &faulty().replicas(99).manifest()?).await, &causes)
    });
}

#[test]
fn a_spec_that_uses_every_field_is_accepted() {
    Test::new("ordinary").run(async |t| {
        let ordinary: Value =
            serde_saphyr::from_str(include_str!("../../../admission/tests/admission/ordinary.yaml"))?;
        let manifest = t.cluster("shop").spec(ordinary["spec"].clone()).manifest()?;
        let flags = ["create", "--filename", "-", "--dry-run=server", "--validate=strict"];
        t.try_kubectl(&flags, &manifest.to_string()).await?.ok().map(drop)
    });
}

#[test]
fn the_largest_object_that_could_be_stored_is_judged_and_refused_for_its_length() {
    Test::new("large").run(async |t| {
        let env = |length| json!({"pod": {"env": [{"name": "LARGE", "value": "a".repeat(length)}]}});
        let shop = paused(t, "shop").spec(env(190_000)).create().await?;
        refused(shop.edit(env(1_400_000)).await, &[("spec.pod", "The limit is 192 KiB")])
    });
}

/// Storage classes of the test's own, so that it needs nothing of the cluster. Nothing provisions them.
async fn class(t: &Namespace, suffix: &str, grows: bool) -> Result<String> {
    let name = format!("{}-{suffix}", t.name());
    let uid = t.kubectl(&["get", "namespace", t.name(), "--output", "jsonpath={.metadata.uid}"]).await?;
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": t.name(), "uid": uid});
    t.apply(
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "example.com/none",
        "metadata": {"name": name, "ownerReferences": [owner]}, "allowVolumeExpansion": grows}),
    )
    .await?;
    Ok(name)
}

#[test]
fn storage_cannot_shrink_or_change_its_class() {
    Test::new("shrink").run(async |t| {
        let (first, second) = (class(t, "first", true).await?, class(t, "second", true).await?);
        claim(t, "shop", &first, "2Gi").await?;
        let shop = paused(t, "shop")
            .spec(json!({"storage": {"size": "2Gi", "storageClassName": first}}))
            .create()
            .await?;
        let moved = shop.edit(json!({"storage": {"storageClassName": second}})).await;
        refused(
            moved,
            &[(
                "spec.storage.storageClassName",
                "PVC data-shop-0 cannot move to another class. Keep the class",
            )],
        )?;
        for size in ["1Gi", "2G"] {
            let message = format!(
                "cannot shrink from 2Gi to {size}: PVC data-shop-0 already holds 2Gi. Keep 2Gi or more"
            );
            refused(shop.edit(json!({"storage": {"size": size}})).await, &[("spec.storage.size", &message)])?;
        }
        Ok(())
    });
}

#[test]
fn growth_needs_a_class_that_can_expand_and_can_be_taken_back_until_it_happens() {
    Test::new("grow").run(async |t| {
        let size = |size| json!({"storage": {"size": size}});
        claim(t, "fixed", &class(t, "fixed", false).await?, "1Gi").await?;
        let fixed = paused(t, "fixed").create().await?;
        refused(
            fixed.edit(size("2Gi")).await,
            &[("spec.storage.size", "of PVC data-fixed-0 does not allow expansion")],
        )?;

        claim(t, "shop", &class(t, "grows", true).await?, "1Gi").await?;
        let shop = paused(t, "shop").create().await?;
        shop.edit(size("5Gi")).await?;
        assert_eq!(shop.edit(size("1Gi")).await?["spec"]["storage"]["size"], "1Gi");
        Ok(())
    });
}

#[test]
fn a_tag_may_change_but_not_its_major_or_its_distribution() {
    Test::new("major").run(async |t| {
        let shop = paused(t, "shop").spec(json!({"image": "postgres:17"})).create().await?;
        for (image, words) in [
            ("postgres:18", "cannot change the major version from 17 to 18"),
            ("pgvector/pgvector:pg16", "cannot downgrade the major version from 17 to 16"),
            ("postgres:17-alpine", "cannot move from Debian"),
            ("postgres:latest", "set spec.postgresVersion"),
        ] {
            refused(shop.edit(json!({"image": image})).await, &[("spec.image", words)])?;
        }
        shop.edit(json!({"image": "postgres:17.2-bookworm"})).await?;
        shop.edit(json!({"image": "postgres:latest", "postgresVersion": 17})).await?;
        refused(shop.edit(json!({"postgresVersion": 18})).await, &[("spec.postgresVersion", "from 17 to 18")])
    });
}

#[test]
fn scaling_is_held_to_the_same_rules() {
    Test::new("scale-rules").run(async |t| {
        let spec = json!({"replicas": 3, "durability": "Required", "parameters": {"max_wal_senders": 4}});
        let shop = paused(t, "shop").spec(spec).create().await?;
        refused(scale(t, "shop", 16).await, &[("spec.replicas", "15")])?;
        refused(scale(t, "shop", 1).await, &[("spec.durability", "Required needs a standby")])?;
        refused(scale(t, "shop", 4).await, &[("spec.parameters.max_wal_senders", "Use at least 6")])?;
        scale(t, "shop", 0).await?;
        assert_eq!(shop.get().await?["spec"]["replicas"], 0);
        Ok(())
    });
}

#[test]
fn names_that_would_fail_later_are_refused_with_the_limit() {
    Test::new("names").run(async |t| {
        for name in ["a".repeat(41).as_str(), "1shop", "shop.prod"] {
            refused(dry_run(t, &paused(t, name).manifest()?).await, &[("metadata.name", "at most 40")])?;
        }
        refused(
            dry_run(t, &paused(t, "shop-pods").manifest()?).await,
            &[("metadata.name", "ends in -pods")],
        )?;

        let mut generated = paused(t, "").manifest()?;
        generated["metadata"] = json!({"generateName": "shop-"});
        assert!(text(&dry_run(t, &generated).await?["metadata"]["name"]).starts_with("shop-"));
        Ok(())
    });
}

#[test]
fn an_operation_does_one_thing_and_cannot_change() {
    Test::new("operation-rules").run(async |t| {
        let both =
            json!({"cluster": "shop", "switchover": {}, "failover": {"instance": "bank-1", "term": 1}});
        let causes = [
            ("spec", "exactly one of"),
            ("spec.failover.instance", "not an instance of shop"),
            ("spec.failover.acceptDataLoss", "must be true"),
        ];
        refused(dry_run(t, &operation("both", both)).await, &causes)?;

        t.post(Kind::OPERATION, &operation("one", json!({"cluster": "shop", "switchover": {}}))).await?;
        refused(
            t.patch(Kind::OPERATION, "one", json!({"spec": {"cluster": "bank"}})).await,
            &[("spec", "cannot change")],
        )?;
        t.patch(Kind::OPERATION, "one", json!({"metadata": {"labels": {"team": "data"}}})).await.map(drop)
    });
}

#[test]
fn a_protected_cluster_and_its_claims_cannot_be_deleted_until_the_flag_is_off() {
    Test::new("protect").run(async |t| {
        let shop = paused(t, "shop").spec(json!({"deletionProtection": true})).create().await?;
        claim(t, "shop", "", "1Gi").await?;
        claim(t, "shop-b", "", "1Gi").await?;
        let cause = [("spec.deletionProtection", "cluster shop cannot be deleted. Set it to false first.")];
        refused(t.delete(Kind::CLUSTER, "shop").await, &cause)?;
        let all = t.api(Kind::CLUSTER).delete_collection(&Default::default(), &Default::default()).await;
        refused(all.map_err(Into::into), &cause)?;
        claim_is_guarded(t).await?;
        t.delete(Kind::CLAIM, "data-shop-b-0").await?;

        shop.edit(json!({"deletionProtection": false})).await?;
        // The policy reads the flag from the API server's cache.
        eventually("the claim can be deleted", async || t.delete(Kind::CLAIM, "data-shop-0").await).await?;
        t.delete(Kind::CLUSTER, "shop").await
    });
}

#[test]
fn a_bad_cron_line_and_a_time_without_a_zone_are_refused() {
    Test::new("backup-rules").run(async |t| {
        let repository = json!({"volume": {"claimName": "backups"}});
        let lines = json!({"backup": {"schedule": "0 24 * * *", "dumpSchedule": "0 4 * *"}});
        let causes = [
            ("spec.backup.schedule", r#""0 24 * * *" has a bad hour"#),
            ("spec.backup.dumpSchedule", "does not have five fields"),
        ];
        refused(
            dry_run(
                t,
                &paused(t, "shop")
                    .spec(json!({"backup": {"repository": repository}}))
                    .spec(lines)
                    .manifest()?,
            )
            .await,
            &causes,
        )?;
        let restore = json!({"repository": repository, "targetTime": "2026-01-02 03:04:05"});
        let causes = [("spec.bootstrap.restore.targetTime", "ambiguous")];
        refused(
            dry_run(t, &paused(t, "shop").spec(json!({"bootstrap": {"restore": restore}})).manifest()?).await,
            &causes,
        )
    });
}
