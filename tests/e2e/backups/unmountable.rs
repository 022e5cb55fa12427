//! A repository's volume that the kubelet cannot mount, as when its NFS server is down.

use super::*;

#[test]
#[ignore = "waits for two minutes: make soak-repeats"]
fn the_database_starts_without_a_volume_that_cannot_be_mounted_and_archives_once_it_can() {
    Test::new("unmountable").elections(2).run(async |t| {
        let toolbox = Toolbox::start(t).await?;
        t.static_volume("nfs", "backups", "export").await?;
        let shop = archiving(t, "shop", json!({"volume": {"claimName": "nfs"}})).replicas(2).create().await?;
        shop.healthy().await?;
        note(&shop, 1).await?;
        fails(&shop, "Archiving", "MountFailed", &["PVC nfs cannot be mounted", "does not exist"]).await?;

        toolbox.sh("mkdir -m 777 /backups/export").await?;
        shop.becomes("Archiving", true).await?;
        holds(&shop, "1").await?;
        shop.archives_all().await?;
        toolbox.sh("ls /backups/export/*/backups/*/backup.json").await?;
        ensure!(t.find(Kind::POD, "shop-mount-check").await?.is_none(), "the check's pod remains");
        Ok(())
    });
}
