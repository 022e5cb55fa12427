//! An edit is in force when status says so, and one that cannot work costs one standby until it is reverted.

use pgkeel_tests::images;

use super::*;

#[test]
fn an_edit_that_cannot_run_stops_at_one_standby_names_its_cause_and_heals_when_reverted() {
    Test::new("bad-edits").run(async |t| {
        let good = images::minors()?.newer;
        let shop = t.cluster("shop").replicas(3).spec(json!({"image": good, "postgresVersion": 17}));
        let (shop, roles, ledger) = shop.under_slow_ledger().await?;
        let named = json!({"spec": {"image": settings()?.image(18), "postgresVersion": null}}).to_string();
        let refusal = t.try_kubectl(&["patch", "pgc/shop", "--type=merge", "--patch", &named], "").await?;
        let refusal = refusal.refused()?;
        assert!(refusal.contains("spec.image: cannot change the major version from 17 to 18"), "{refusal}");

        let missing = images::missing()?;
        for (edit, reason, words) in [
            (json!({"image": missing}), "ImagePullFailed", missing.as_str()),
            (json!({"resources": {"requests": {"cpu": 900}}}), "Unschedulable", "Insufficient cpu"),
            (json!({"image": images::hidden_major()?}), "WrongMajor", "Go back to an image of 17"),
        ] {
            let try_and_revert = async {
                shop.edit(edit).await?;
                let cause = shop.not_ready_because(reason).await?;
                assert!(cause.contains(words), "{cause}");
                consistently(Duration::from_secs(4), "two instances serve", async || {
                    let status = shop.status().await?;
                    ensure!(status["readyReplicas"] == 2 && status["primary"] == roles.primary, "{status}");
                    ledger.advances().await
                })
                .await?;
                shop.edit(json!({"image": good, "resources": null})).await?;
                shop.healthy().await
            };
            let (healed, deleted) = shop.witness(try_and_revert).await.context(reason)?;
            assert_eq!(healed.term, roles.term, "after {reason}");
            assert!(
                matches!(&deleted[..], [first, again] if first == again && roles.standbys.contains(first)),
                "{reason} cost {deleted:?}"
            );
        }
        shop.recovers(ledger).await.map(drop)
    });
}

#[test]
fn a_generation_is_ready_only_once_it_is_in_force_and_a_sidecar_rolls_out_once() {
    Test::new("in-force").elections(3).run(async |t| {
            let (shop, _, ledger) = t.cluster("shop").replicas(2).under_slow_ledger().await?;
            // A reload, and restarts for a limit that is raised, and then lowered with another setting.
            let settings_now = "SELECT concat_ws(' ', current_setting('work_mem'),
                                       current_setting('max_connections'), current_setting('shared_buffers'))";
            for (parameters, expected) in [
                (json!({"work_mem": "9MB"}), "9MB 100 128MB"),
                (json!({"max_connections": 120}), "9MB 120 128MB"),
                (json!({"max_connections": 60, "shared_buffers": "48MB"}), "9MB 60 48MB"),
            ] {
                shop.edit_and_wait(json!({"parameters": parameters})).await?;
                assert_eq!(everywhere(&shop, settings_now).await?, [expected; 2]);
            }

            // Kubernetes fills in the port's protocol, which must not look like another change.
            let sidecar = json!({"name": "side", "image": shop.get().await?["spec"]["image"],
                "ports": [{"containerPort": 9187}], "command": ["sh", "-c", "trap exit INT TERM; sleep infinity & wait"]});
            let before = shop.healthy().await?;
            let ((), deleted) = shop.witness(shop.edit_and_wait(json!({"pod": {"sidecars": [sidecar]}}))).await?;
            for pod in shop.pods().await? {
                let running = |it: &Value| it["name"] == "side" && it["ready"] == true;
                assert!(items(&pod["status"]["containerStatuses"]).iter().any(running), "{}", pod["status"]);
            }
            let pods = shop.uids().await?;
            rolled_in_order(&before, &deleted, &shop.recovers(ledger).await?)?;
            t.rest().await?;
            t.stays_quiet(QUIET).await?;
            assert_eq!(shop.uids().await?, pods);
            Ok(())
    });
}
