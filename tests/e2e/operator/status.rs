//! Status tells the truth, and a cluster at rest is left alone.

use pgkeel_tests::operator::LocalOperator;

use super::*;

#[test]
fn a_cluster_whose_pods_cannot_run_at_first_turns_ready_amid_a_storm_of_edits() {
    Test::new("storm").run(async |t| {
        let env = json!([{"name": "LATE", "valueFrom": {"secretKeyRef": {"name": "late", "key": "value"}}}]);
        let shop = t.cluster("shop").replicas(2).spec(json!({"pod": {"env": env}})).create().await?;
        let storm = async {
            let mut ticks = tokio::time::interval(Duration::from_millis(50));
            for count in 0.. {
                ticks.tick().await;
                t.patch(
                    Kind::CLUSTER,
                    "shop",
                    json!({"metadata": {"annotations": {"n": format!("{count}")}}}),
                )
                .await?;
            }
            bail!("the storm ended")
        };
        let recover = async {
            let cause = shop.not_ready_because("CreateContainerConfigError").await?;
            assert!(cause.contains(r#"secret "late" not found"#), "{cause}");
            t.kubectl(&["create", "secret", "generic", "late", "--from-literal", "value=1"]).await?;
            shop.ready().await?;
            shop.status().await
        };
        let status = tokio::select! {
            status = recover => status?,
            failed = storm => return failed,
        };
        let conditions =
            items(&status["conditions"]).iter().map(|it| (text(&it["type"]), text(&it["status"])));
        let expected = [
            ("Ready", "True"),
            ("Available", "True"),
            ("Durable", "True"),
            ("Reconciling", "False"),
            ("Stalled", "False"),
            ("Provisioned", "True"),
            ("StorageSufficient", "True"),
            ("AgentCurrent", "True"),
        ];
        assert_eq!(conditions.collect::<Vec<_>>(), expected);
        assert!(
            !status.to_string().contains("not found") && !status.to_string().contains("Error"),
            "{status}"
        );
        Ok(())
    });
}

#[test]
fn a_pod_that_kubernetes_refuses_to_create_is_reported_with_the_cause() {
    Test::new("refused").run(async |t| {
        let shop = t.cluster("shop").spec(json!({"pod": {"priorityClassName": "no-such"}})).create().await?;
        let cause = shop.not_ready_because("PodRefused").await?;
        assert!(cause.contains("no PriorityClass with name no-such"), "{cause}");
        Ok(())
    });
}

#[test]
fn own_operator_and_agents_write_nothing_idle_under_load_or_across_a_restart() {
    Test::new("quiet").own_operator().run(async |t| {
        let (operator, start) = (LocalOperator::new(t).await?, Audit::from_now()?);
        let shop = t.cluster("shop").replicas(3).create().await?;
        let primary = operator.until(shop.healthy()).await?.primary;
        shop.exec(&primary, &["pgbench", "--initialize", "--quiet"]).await?;
        operator.until(t.rest()).await?;
        let seen = |user: &str| {
            Ok::<_, anyhow::Error>(start.writes(t.name())?.iter().any(|write| write.user.ends_with(user)))
        };
        assert!(seen(":pgkeel-operator")? && seen(":shop-agent")?, "the audit log does not show our writes");

        let quiet = Quiet::from_now(t).await?;
        let restarted = async {
            consistently(Duration::from_secs(15), "nothing is written while idle", async || {
                quiet.check().await
            })
            .await?;
            let load = shop.exec(&primary, &["pgbench", "--client=2", "--time=15"]).await?;
            assert!(load.contains("number of transactions actually processed"), "{load}");
            quiet.check().await?;

            // The silence was that of an operator at work.
            shop.edit(json!({"parameters": {"work_mem": "8MB"}})).await?;
            shop.ready().await
        };
        operator.until(restarted).await?;
        assert_eq!(shop.psql(&primary, "SHOW work_mem").await?, "8MB");
        Ok(())
    });
}
