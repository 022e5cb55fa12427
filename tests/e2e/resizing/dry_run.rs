use super::*;

const QUOTA: Kind = Kind::new("", "ResourceQuota", "resourcequotas");

fn cpu(request: &str) -> Value {
    json!({"requests": {"cpu": request}})
}

#[test]
#[ignore = "takes over a minute: make soak-repeats"]
fn the_only_pod_stays_until_the_api_server_would_accept_its_successor() {
    Test::new("dry-run").run(async |t| {
        let spec = json!({"resources": cpu("20m"), "pod": {"labels": {"team": "a"}}});
        let shop = t.cluster("shop").spec(spec).ready().await?;
        let before = shop.lives().await?;
        let stopped_by = async |edit: Value, reason: &str, words: &str| {
            shop.edit(edit).await?;
            let cause = shop.not_ready_because(reason).await?;
            ensure!(cause.contains(words), "{cause}");
            ensure!(shop.lives().await? == before && shop.condition("Available").await?.holds);
            shop.edit_and_wait(json!({"pod": {"priorityClassName": null}, "resources": cpu("20m")})).await
        };
        let unknown = json!({"pod": {"priorityClassName": "no-such-class"}});
        stopped_by(unknown, "PodRefused", "no PriorityClass with name no-such-class").await?;
        stopped_by(json!({"resources": cpu("1k")}), "NoRoomToResize", "cpu").await?;

        t.kubectl(&["create", "quota", "tight", "--hard=pods=1,requests.cpu=30m"]).await?;
        eventually("the quota counts the pod", async || {
            let used = t.get(QUOTA, "tight").await?["status"]["used"].take();
            ensure!(used == json!({"pods": "1", "requests.cpu": "20m"}), "{used}");
            Ok(())
        })
        .await?;
        let words = "quota tight even without the old pod: requests.cpu is limited to 30m";
        stopped_by(json!({"resources": cpu("40m")}), "PodRefused", words).await?;
        assert_eq!(shop.lives().await?, before);

        // Another manager owns the label too, as after a restore. It must go all the same.
        let shared = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "shop"},
            "spec": {"template": {"metadata": {"labels": {"team": "a"}}}}});
        t.try_kubectl(&["apply", "--server-side", "--filename=-"], &shared.to_string()).await?.ok()?;

        // The quota has no room for two pods, but it has for the new one alone.
        shop.edit_and_wait(json!({"resources": cpu("30m"), "pod": null})).await?;
        assert_eq!(t.get(Kind::POD, "shop-0").await?["metadata"]["labels"].get("team"), None);
        Ok(())
    });
}
