//! A cluster that loses every volume.

use super::*;

async fn lose_volumes(shop: &Cluster) -> Result<()> {
    shop.namespace.kubectl(&["delete", "pvc,pod", "--selector", "pgkeel.dev/cluster=shop"]).await.map(drop)
}

async fn stalls(shop: &Cluster) -> Result<()> {
    fails(shop, "Available", "DataLost", &["spec.bootstrap.restore", "delete ConfigMap shop-leader"]).await?;
    assert_eq!(shop.becomes("Stalled", true).await?.reason, "DataLost");
    let made = shop.exec("shop-0", &["ls", "/pgdata"]).await?;
    assert!(made.lines().all(|name| name.parse::<u32>().is_err()), "{made}");
    Ok(())
}

#[test]
fn nothing_serves_in_place_of_lost_data_until_a_restore_is_asked_for_or_the_record_is_deleted() {
    Test::new("lost").elections(4).run(async |t| {
        let repository = Bucket::plain(t).await?.repository();
        let shop = archiving(t, "shop", repository.clone()).ready().await?;
        note(&shop, 1).await?;
        shop.back_up("nightly").await?;
        lose_volumes(&shop).await?;
        stalls(&shop).await?;

        shop.edit(json!({"backup": null, "bootstrap": {"restore": {"repository": repository}}})).await?;
        holds(&shop, "1").await?;
        note(&shop, 2).await?;

        // The same manifest would go back to that old point.
        let spec = shop.get().await?["spec"].take();
        t.kubectl(&["delete", "pgcluster", "shop"]).await?;
        lose_volumes(&shop).await?;
        t.cluster("shop").spec(spec).create().await?;
        stalls(&shop).await?;
        t.delete(Kind::CONFIG_MAP, "shop-leader").await?;
        holds(&shop, "1").await
    });
}
