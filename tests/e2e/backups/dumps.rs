//! Restores of dumps: pgkeel's own, and those that Kubegres leaves on a claim.

use super::*;

/// Its script is `pg_dumpall -c | gzip`, so a dump that fails halfway is still a sound gzip file.
const KUBEGRES: &str = r#"
export PGHOST=/tmp PGUSER=postgres
initdb --no-sync --username postgres /work/data
pg_ctl start --pgdata /work/data --log /work/log --options '-k /tmp'
psql --set ON_ERROR_STOP=1 --command 'CREATE ROLE replication REPLICATION LOGIN' --command 'CREATE DATABASE sales'
psql --set ON_ERROR_STOP=1 --command 'CREATE TABLE notes AS SELECT generate_series(1, 3) number' sales
pg_dumpall -c >/work/dump.sql
pg_ctl stop --pgdata /work/data --mode immediate
gzip </work/dump.sql >/backups/whole.gz
sed '/^COPY public.notes/,$d' /work/dump.sql | gzip >/backups/cut.gz
"#;

async fn in_sales(cluster: &Cluster, query: &str) -> Result<String> {
    Endpoint { database: "sales".into(), ..cluster.superuser().await? }.value(query).await
}

#[test]
fn a_dump_restores_the_roles_and_every_database() {
    Test::new("dump").run(async |t| {
        let bucket = Bucket::plain(t).await?;
        let contents =
            json!({"roles": [{"name": "report"}], "databases": [{"name": "sales", "owner": "report"}]});
        let shop = archiving(t, "shop", bucket.repository()).spec(contents).ready().await?;
        note(&shop, 1).await?;
        in_sales(&shop, &format!("SET ROLE report; {TABLE}; INSERT INTO notes VALUES (7) RETURNING 1"))
            .await?;
        let admin = shop.superuser().await?;
        admin.query("ALTER DATABASE sales ALLOW_CONNECTIONS false").await?;
        let end = shop.request_backup("partial", "Dump").await?.outcome().await?;
        assert!(!end.holds && end.message.contains("sales, which allow no connections"), "{end:?}");
        admin.query("ALTER DATABASE sales ALLOW_CONNECTIONS true").await?;
        let stored = shop.request_backup("dump", "Dump").await?.completes().await?;
        assert_eq!(bucket.get(&stored.file("dump.sql.zst")).await?.len() as u64, stored.bytes);
        note(&shop, 2).await?;

        let copy = restoring(t, "copy", json!({"backupRef": {"name": "dump"}})).create().await?;
        holds(&copy, "1").await?;
        assert_eq!(in_sales(&copy, NOTES).await?, "7");
        assert_eq!(
            in_sales(&copy, "SELECT tableowner FROM pg_tables WHERE tablename = 'notes'").await?,
            "report"
        );
        Ok(())
    });
}

#[test]
#[ignore = "repeats the restore of a dump: make soak-repeats"]
fn a_kubegres_dump_restores_from_its_claim_and_a_truncated_one_is_refused() {
    Test::new("kubegres").run(async |t| {
        let toolbox = Toolbox::start(t).await?;
        toolbox.sh(KUBEGRES).await?;
        let restore = json!({"repository": toolbox.repository(), "dumpFile": "cut.gz"});
        let shop = restoring(t, "shop", restore).create().await?;
        fails(&shop, "Ready", "RestoreFailed", &["cut.gz", "is truncated"]).await?;
        assert!(!shop.condition("Available").await?.holds);

        shop.edit(json!({"bootstrap": {"restore": {"dumpFile": "whole.gz"}}})).await?;
        // The pod is replaced once more, to let go of the claim.
        eventually("the cluster is ready without the claim", async || {
            let pod = t.get(Kind::POD, "shop-0").await?;
            let claims = |volume: &Value| volume["persistentVolumeClaim"]["claimName"] == "backups";
            ensure!(
                !items(&pod["spec"]["volumes"]).iter().any(claims),
                "{:?}",
                shop.condition("Ready").await
            );
            Ok(())
        })
        .await?;
        shop.healthy().await?;
        assert_eq!(in_sales(&shop, NOTES).await?, "1 2 3");
        assert_eq!(
            in_sales(&shop, "SELECT count(*) FROM pg_roles WHERE rolname = 'replication'").await?,
            "1"
        );
        note(&shop, 1).await
    });
}
