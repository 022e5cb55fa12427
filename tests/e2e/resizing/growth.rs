use super::*;

/// Writes a file beside the data, until 85% of the volume is in use.
async fn nearly_fill(cluster: &Cluster, pod: &str) -> Result<()> {
    let fill = "set -- $(stat -f -c '%b %a %S' /pgdata) && \
                head -c $((($2 - $1 * 15 / 100) * $3)) /dev/zero >>/pgdata/ballast";
    cluster.exec(pod, &["sh", "-c", fill]).await.map(drop)
}

async fn all_hold(cluster: &Cluster, size: &str) -> Result<()> {
    eventually(&format!("every volume holds {size}"), async || {
        let object = cluster.get().await?;
        let instances = &object["status"]["instances"];
        ensure!(Condition::of(&object, "Ready")?.holds, "{}", object["status"]);
        ensure!(items(instances).iter().all(|instance| instance["storage"] == size), "{instances}");
        Ok(())
    })
    .await
}

#[test]
fn volumes_grow_before_they_fill_and_up_to_their_limit() {
    Test::new("auto-grow").run(async |t| {
        let storage = json!({"size": "256Mi", "autoGrow": {"limit": "400Mi"}});
        let shop = t.cluster("shop").spec(json!({"storage": storage})).ready().await?;
        let before = shop.lives().await?;
        nearly_fill(&shop, "shop-0").await?;
        all_hold(&shop, "384Mi").await?;
        assert_eq!(shop.get().await?["spec"]["storage"], storage);

        let template = &t.get(Kind::STATEFUL_SET, "shop").await?["spec"]["volumeClaimTemplates"][0];
        assert_eq!(template["spec"]["resources"]["requests"]["storage"], "384Mi");
        shop.edit_and_wait(json!({"replicas": 2})).await?;
        all_hold(&shop, "384Mi").await?;

        nearly_fill(&shop, "shop-0").await?;
        all_hold(&shop, "400Mi").await?;
        let low = eventually("status says that the limit is reached", async || {
            let low = shop.condition("StorageSufficient").await?;
            ensure!(!low.holds && low.reason == "LimitReached", "{low:?}");
            Ok(low.message)
        })
        .await?;
        assert!(low.contains("data-shop-0") && low.contains("spec.storage.autoGrow.limit"), "{low}");
        assert_eq!(shop.lives().await?[0], before[0]);
        t.rest().await
    });
}
