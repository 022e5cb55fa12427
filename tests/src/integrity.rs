//! Checks that the instances of a cluster hold the same, sound data.

use anyhow::{Context, Result, ensure};

use crate::{
    cluster::Cluster,
    failover::Roles,
    ledger::Ledger,
    sql::{Endpoint, Session},
    wait::eventually,
};

const DIGEST: &str =
    "select count(*), md5(string_agg(writer || ':' || number, ',' order by writer, number)) from ledger";

impl Cluster {
    /// Fails unless each standby streams from the session's server, and has replayed all but the last 16 MiB.
    pub async fn replayed_by(&self, primary: &Session, standbys: &[impl AsRef<str>]) -> Result<()> {
        let sql = "select split_part(application_name, ':', 1) from pg_stat_replication
                   where state = 'streaming' and pg_current_wal_lsn() - replay_lsn <= 16 * 1024 * 1024";
        let streaming = primary.query(sql).await?.concat();
        for standby in standbys.iter().map(AsRef::as_ref) {
            ensure!(streaming.iter().any(|name| name == standby), "{standby} is not among {streaming:?}");
        }
        Ok(())
    }

    /// The end of every failover test: the cluster heals unaided, the ledger lost nothing, and all instances agree.
    pub async fn recovers(&self, ledger: Ledger) -> Result<Roles> {
        self.healthy().await?;
        ledger.verify().await?;
        drop(ledger);
        self.agrees().await
    }

    /// Waits until the cluster is healthy, and every instance has the same rows in its ledger. Stop the writers first.
    pub async fn agrees(&self) -> Result<Roles> {
        let roles = self.healthy().await?;
        eventually("all instances have the same rows", async || {
            let digest = async |pod| self.direct("app", pod).await?.query(DIGEST).await;
            let expected = digest(&roles.primary).await?;
            for standby in &roles.standbys {
                let found = digest(standby).await?;
                ensure!(found == expected, "{standby} has {found:?}, and {} has {expected:?}", roles.primary);
            }
            Ok(())
        })
        .await?;
        Ok(roles)
    }

    /// Runs `pg_amcheck` over the tables and indexes of the database `app`, on every instance.
    pub async fn amcheck(&self, roles: &Roles) -> Result<()> {
        let admin = self.admin().await?;
        admin.query("create extension if not exists amcheck").await?;
        for pod in roles.standbys.iter().chain([&roles.primary]) {
            let instance = Endpoint { database: "app".into(), ..self.direct("superuser", pod).await? };
            let installed = "select extname from pg_extension where extname = 'amcheck'";
            eventually("amcheck is installed", async || instance.value(installed).await).await?;
            self.exec(pod, &["pg_amcheck", "--heapallindexed", "app"])
                .await
                .context("the data is corrupt")?;
        }
        Ok(())
    }

    /// Makes the primary write whole WAL segments of 16 MiB, no faster than these standbys replay them.
    pub async fn write_wal(&self, segments: u32, standbys: &[impl AsRef<str>]) -> Result<()> {
        let session = self.superuser().await?.connect().await?;
        for _ in 0..segments {
            session.query("select pg_logical_emit_message(true, 'test', 'filler')").await?;
            session.query("select pg_switch_wal()").await?;
            eventually("the standbys keep up", async || self.replayed_by(&session, standbys).await).await?;
        }
        Ok(())
    }
}
