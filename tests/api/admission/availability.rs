//! Admission while the webhook is down, absent, or just installed.

use kube::api::{Patch, PatchParams};
use pgkeel_tests::{installation::WEBHOOK, prelude::*};

use super::{claim, claim_is_guarded, dry_run, paused, refused, scale};

fn failed_closed<T: std::fmt::Debug>(outcome: Result<T>) -> Result<()> {
    ensure!(
        outcome.as_ref().is_err_and(|error| error.to_string().contains("failed calling webhook")),
        "{outcome:?}"
    );
    Ok(())
}

#[test]
fn with_the_webhook_down_only_spec_changes_and_protected_deletions_wait() {
    Test::new("webhook-down").run_on_own_plane(async |t, plane| {
        plane.start_controllers("namespace-controller,persistentvolumeclaim-protection-controller")?;
        plane.install(&[]).await?;
        let doomed = Namespace::create("doomed").await?;
        for (namespace, name) in [(t, "bank"), (&doomed, "shop")] {
            paused(namespace, name).create().await?;
            claim(namespace, name, "", "1Gi").await?;
        }
        let shop = paused(t, "shop").spec(json!({"deletionProtection": true})).create().await?;
        claim(t, "shop", "", "1Gi").await?;
        plane.scale(WEBHOOK, 0).await?;

        failed_closed(shop.edit(json!({"replicas": 2})).await)?;
        // Tuning has no quantity to rewrite, so only validation is asked.
        let tuned = format!("{:?}", shop.edit(json!({"parameters": {"work_mem": "8MB"}})).await);
        ensure!(tuned.contains("failed calling webhook") && tuned.contains("validate.pgkeel.dev"), "{tuned}");
        failed_closed(paused(t, "new").create().await.map(drop))?;
        failed_closed(t.delete(Kind::CLUSTER, "shop").await)?;
        eventually("the policy guards the claim", async || claim_is_guarded(t).await).await?;

        let metadata = json!({"metadata": {"labels": {"team": "data"}, "finalizers": ["example.com/hold"]}});
        t.patch(Kind::CLUSTER, "bank", metadata).await?;
        let status = Patch::Merge(json!({"status": {"phase": "Forged"}}));
        t.api(Kind::CLUSTER).patch_status("bank", &PatchParams::default(), &status).await?;
        t.delete(Kind::CLAIM, "data-bank-0").await?;
        t.delete(Kind::CLUSTER, "bank").await?;
        t.patch(Kind::CLUSTER, "bank", json!({"metadata": {"finalizers": null}})).await?;
        assert_eq!(t.find(Kind::CLUSTER, "bank").await?, None);
        kubectl(&["delete", "namespace", doomed.name(), "--timeout=3m"]).await?;

        plane.scale(WEBHOOK, 1).await?;
        eventually("protection is off", async || shop.edit(json!({"deletionProtection": false})).await)
            .await
            .map(drop)
    });
}

#[test]
fn the_schema_guards_alone_and_a_new_install_guards_at_once_and_forgives_what_is_stored() {
    Test::new("no-webhook").run_on_own_plane(async |t, plane| {
        plane.apply_chart(&[])?;
        plane.uninstall()?;
        let unsafe_spec = json!({"replicas": 3, "durability": "Required", "parameters": {"fsync": false},
            "resources": {"requests": {"cpu": 0.4}}});
        let old = eventually("the webhook is unregistered", async || {
            paused(t, "old").spec(unsafe_spec.clone()).create().await
        })
        .await?;
        assert_eq!(old.get().await?["spec"]["resources"]["requests"]["cpu"], 0.4);

        refused(scale(t, "old", 16).await, &[("spec.replicas", "less than or equal to 15")])?;
        refused(old.edit(json!({"replicas": 1})).await, &[("spec.durability", "needs a standby")])?;
        refused(old.edit(json!({"roles": [{"name": "pg_x"}]})).await, &[("spec.roles[0].name", "reserved")])?;
        for (name, words) in [("1shop", "at most 40"), ("shop-agent", "must end in none of")] {
            let complaint = format!("{:?}", dry_run(t, &paused(t, name).manifest()?).await);
            ensure!(complaint.contains("metadata.name") && complaint.contains(words), "{complaint}");
        }

        plane.install(&[]).await?;
        paused(t, "valid").create().await?;
        let invalid = paused(t, "invalid").spec(json!({"parameters": {"fsync": false}})).create().await;
        refused(invalid.map(drop), &[("spec.parameters.fsync", "off is unsafe")])?;

        let labelled =
            t.patch(Kind::CLUSTER, "old", json!({"metadata": {"labels": {"team": "data"}}})).await?;
        assert_eq!(labelled["metadata"]["generation"], 1);
        assert_eq!(
            old.edit(json!({"parameters": {"jit": false}})).await?["spec"]["resources"]["requests"]["cpu"],
            "400m"
        );
        old.edit(json!({"replicas": 0})).await?;
        let worse = old.edit(json!({"parameters": {"full_page_writes": false}})).await;
        refused(worse, &[("spec.parameters.full_page_writes", "off is unsafe")])
    });
}
