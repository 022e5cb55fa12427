//! How a quantity is spelled changes nothing, and never holds up the next real change.

use pgkeel_tests::{admission::dry_run, images, operator::LocalOperator};

use super::*;

fn cpu(amount: Value) -> Value {
    json!({"resources": {"requests": {"cpu": amount}}})
}

async fn cpu_of_pods(shop: &Cluster) -> Result<Vec<Value>> {
    let request = |pod: &Value| pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].clone();
    Ok(shop.pods().await?.iter().map(request).collect())
}

/// Creates `shop` with the CPU "0.5", edits that to "0.4", "400m" and 0.4, and then upgrades it to a newer
/// minor under a ledger. `stored` is what the four spellings read back as.
async fn respell_and_upgrade(t: &Namespace, replicas: u32, stored: [Value; 4]) -> Result<Cluster> {
    let (minors, count) = (images::minors()?, replicas as usize);
    let stored_cpu = |object: Value| object["spec"]["resources"]["requests"]["cpu"].clone();
    let old =
        t.cluster("shop").replicas(replicas).spec(json!({"image": minors.older})).spec(cpu(json!("0.5")));
    let (shop, _, ledger) = old.under_slow_ledger().await?;
    assert_eq!(
        (&stored_cpu(shop.get().await?), cpu_of_pods(&shop).await?),
        (&stored[0], vec![json!("500m"); count])
    );

    assert_eq!(stored_cpu(shop.edit(cpu(json!("0.4"))).await?), stored[1]);
    let before = shop.healthy().await?;
    assert_eq!(cpu_of_pods(&shop).await?, vec![json!("400m"); count]);

    t.rest().await?;
    let (audit, pods, generation) =
        (Audit::from_now()?, shop.uids().await?, shop.status().await?["observedGeneration"].take());
    for (spelling, stored) in [json!("400m"), json!(0.4)].into_iter().zip(&stored[2..]) {
        assert_eq!(&stored_cpu(shop.edit(cpu(spelling)).await?), stored);
        shop.ready().await?;
    }
    t.rest().await?;
    // Where nothing rewrites a spelling it makes a new generation, which status must acknowledge.
    let mut writes = audit.writes(t.name())?;
    if shop.status().await?["observedGeneration"] != generation {
        writes.retain(|write| write.resource != "pgclusters/status");
    }
    assert!(writes.is_empty(), "{writes:#?}");
    assert_eq!(shop.uids().await?, pods);

    let version = "SHOW server_version_num";
    let old: u32 = shop.app().await?.value(version).await?.parse()?;
    let ((), deleted) = shop.witness(shop.edit_and_wait(json!({"image": minors.newer}))).await?;
    let versions = everywhere(&shop, version).await?;
    let new: u32 = versions[0].parse()?;
    assert!(new > old && new / 10_000 == old / 10_000, "from {old} to {new}");
    assert_eq!(versions, vec![new.to_string(); count]);
    rolled_in_order(&before, &deleted, &shop.recovers(ledger).await?)?;
    t.kubectl(&["rollout", "status", "statefulset/shop", "--timeout=60s"]).await?;
    Ok(shop)
}

#[test]
fn respelling_is_quiet_and_a_minor_upgrade_takes_the_standbys_in_turn_then_the_primary_and_loses_nothing() {
    Test::new("minor").elections(1).run(async |t| {
        let canonical = ["500m", "400m", "400m", "400m"].map(Value::from);
        respell_and_upgrade(t, 3, canonical).await.map(drop)
    });
}

#[test]
#[ignore = "repeats the test above: make soak-repeats"]
fn own_operator_with_no_webhook_takes_spellings_and_upgrades_the_same() {
    Test::new("unhooked").elections(1).own_operator().run(async |t| {
        let operator = LocalOperator::new(t).await?;
        bypass_the_webhook(t).await?;
        let as_sent = [json!("0.5"), json!("0.4"), json!("400m"), json!(0.4)];
        operator.until(respell_and_upgrade(t, 2, as_sent)).await?;
        operator.until(t.rest()).await?;
        // Each of these is a new process.
        operator.until(t.stays_quiet(QUIET)).await
    });
}

/// Keeps the API server from calling any of our webhooks for this namespace. Other namespaces notice nothing.
async fn bypass_the_webhook(t: &Namespace) -> Result<()> {
    const LABEL: &str = "pgkeel.dev/test-without-webhook";
    kubectl(&["label", "namespace", t.name(), &format!("{LABEL}=true")]).await?;
    let selector = json!({"matchExpressions": [{"key": LABEL, "operator": "DoesNotExist"}]});
    for kind in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
        let names = kubectl(&["get", kind, "pgkeel", "--output=jsonpath={.webhooks[*].name}"]).await?;
        let hooks: Vec<_> =
            names.split(' ').map(|name| json!({"name": name, "namespaceSelector": selector})).collect();
        kubectl(&["patch", kind, "pgkeel", "--patch", &json!({"webhooks": hooks}).to_string()]).await?;
    }
    let probe =
        t.cluster("probe").spec(cpu(json!(0.5))).spec(json!({"parameters": {"fsync": false}})).manifest()?;
    eventually("the webhook is out of the way", async || {
        let stored = dry_run(t, &probe).await?;
        ensure!(stored["spec"]["resources"] == probe["spec"]["resources"], "it still rewrites quantities");
        Ok(())
    })
    .await
}

#[test]
fn with_no_webhook_an_unsafe_spec_stalls_in_the_webhooks_words() {
    Test::new("unsafe").run(async |t| {
        let shop = t.cluster("shop").ready().await?;
        let edit = json!({"parameters": {"fsync": "off"}, "storage": {"size": "512Mi"}, "replicas": 2});
        let pods = shop.uids().await?;
        let Err(Ok(kube::Error::Api(refusal))) =
            shop.edit(edit.clone()).await.map_err(anyhow::Error::downcast)
        else {
            bail!("the webhook did not refuse it");
        };
        bypass_the_webhook(t).await?;
        shop.edit(edit).await?;
        let stalled = shop.becomes("Stalled", true).await?;

        let causes = refusal.details.context("the refusal has no causes")?.causes;
        assert_eq!((stalled.reason.as_str(), causes.len()), ("InvalidSpec", 2));
        for cause in causes {
            assert!(stalled.message.contains(&format!("{}: {}", cause.field, cause.message)), "{stalled:?}");
        }
        assert_eq!(shop.events("InvalidSpec").await?, [stalled.message]);
        assert!(shop.condition("Available").await?.holds);
        assert_eq!(shop.app().await?.value("SHOW fsync").await?, "on");

        shop.edit(json!({"replicas": 1, "parameters": null, "storage": {"size": "1024Mi"}})).await?;
        shop.ready().await?;
        assert_eq!(shop.uids().await?, pods);
        Ok(())
    });
}
