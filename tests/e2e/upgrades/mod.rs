//! Major upgrades, from the major under test to the newest. They need the lab, and its S3 server.

mod checked;
mod crashes;
mod interrupted;
mod repelled;

use pgkeel_common::api::Major;
use pgkeel_tests::{cluster::Builder, prelude::*};

const CHECK: &str = "shop-upgrade-check";
const CONVERSION: &str = "shop-upgrade";

fn new_major() -> u32 {
    Major::NEWEST.get()
}

fn old_major() -> Result<u32> {
    Ok(settings()?.major.min(new_major() - 1))
}

fn old_cluster(t: &Namespace) -> Result<Builder> {
    Ok(t.cluster("shop").spec(json!({"image": settings()?.image(old_major()?)})))
}

fn forward() -> Result<Value> {
    Ok(json!({"image": settings()?.image(new_major()), "upgrade": {"toVersion": new_major()}}))
}

fn back() -> Result<Value> {
    Ok(json!({"image": settings()?.image(old_major()?), "upgrade": null, "resources": null}))
}

/// Each step of an upgrade runs `initdb` or copies data, so each gets a wait of its own.
async fn announces(shop: &Cluster, reason: &str) -> Result<()> {
    eventually(&format!("the upgrade announces {reason}"), async || {
        ensure!(!shop.events(reason).await?.is_empty(), "{:?}", shop.condition("Ready").await);
        Ok(())
    })
    .await
}

async fn converts(shop: &Cluster) -> Result<()> {
    announces(shop, "Upgrading").await?;
    announces(shop, "UpgradeConverted").await
}

/// Waits until the cluster is healthy on this major, and no volume holds data of another.
async fn runs(shop: &Cluster, major: u32) -> Result<()> {
    let roles = shop.healthy().await?;
    let found = shop.app().await?.value("select current_setting('server_version_num')::int / 10000").await?;
    ensure!(found == major.to_string(), "it runs PostgreSQL {found}, and not {major}");
    for pod in roles.standbys.iter().chain([&roles.primary]) {
        eventually(&format!("{pod} holds only data of {major}"), async || {
            let listed = shop.exec(pod, &["sh", "-c", "ls -d /pgdata/[0-9]*"]).await?;
            ensure!(listed == format!("/pgdata/{major}"), "it holds {listed}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}
