//! An agent that cannot write its report.

use super::*;

#[test]
fn a_report_that_cannot_be_written_does_not_read_as_healthy() {
    Test::new("stale").run(async |t| {
        let shop = t.cluster("shop").ready().await?;
        // The annotations of one object may hold 256 KiB, and these leave its report no room to grow.
        let used: usize = (t.get(Kind::POD, "shop-0").await?["metadata"]["annotations"].as_object())
            .context("the pod has no report")?
            .iter()
            .map(|(key, value)| key.len() + text(value).len())
            .sum();
        let fill = async |value: Value| {
            t.patch(Kind::POD, "shop-0", json!({"metadata": {"annotations": {"fill": value}}})).await
        };
        fill("x".repeat((256 << 10) - used - 16).into()).await?;
        let groups: Vec<_> = (0..10).map(|number| format!("missing_{number}")).collect();
        let roles: Vec<_> = (0..300)
            .map(|number| json!({"name": format!("r{number}"), "login": false, "memberOf": groups}))
            .collect();
        shop.edit(json!({"roles": roles})).await?;
        assert_eq!(shop.becomes("Available", false).await?.reason, "PrimaryNotReady");
        let log = t.kubectl(&["logs", "shop-0", "--container", "postgres"]).await?;
        assert!(log.contains("cannot report on the pod, so it is not ready") && log.contains("Too long"));

        fill(Value::Null).await?;
        let message = shop.not_ready_because("RoleFailed").await?;
        assert!(
            message.contains("missing_0") && message.contains("more problems with the reason RoleFailed"),
            "{message}"
        );
        shop.becomes("Available", true).await.map(drop)
    });
}
