//! Compares what Prometheus has with what Kubernetes and PostgreSQL say.

use k8s_openapi::jiff::Timestamp;
use pgkeel_pki::Certificate;
use pgkeel_platform::metrics::timestamp;
use pgkeel_tests::failover::Roles;

use super::*;

/// A cluster of two, after one switchover.
pub struct Watched<'a> {
    pub prometheus: &'a Prometheus,
    pub cluster: &'a Cluster,
    pub roles: &'a Roles,
}

impl Watched<'_> {
    pub fn series(&self, metric: &str, labels: &str) -> String {
        let (namespace, name) = (self.cluster.namespace.name(), &self.cluster.name);
        format!(r#"pgkeel_{metric}{{namespace="{namespace}",pgcluster="{name}",{labels}}}"#)
    }

    pub fn on_primary(&self, metric: &str, labels: &str) -> String {
        self.series(metric, &format!(r#"pod="{}",{labels}"#, self.roles.primary))
    }

    fn on_standby(&self, metric: &str) -> String {
        self.series(metric, &format!(r#"pod="{}""#, self.roles.standbys[0]))
    }

    async fn all_agree<const N: usize>(&self, truths: [(String, f64); N]) -> Result<()> {
        for (query, truth) in truths {
            self.prometheus.agrees(&query, truth).await?;
        }
        Ok(())
    }

    pub async fn roles_and_elections(&self) -> Result<()> {
        let (election, _) = self.cluster.election(&self.roles.primary, self.roles.term).await?;
        self.all_agree([
            (format!("sum({})", self.series("up", "")), 2.0),
            (self.on_primary("in_recovery", ""), 0.0),
            (self.on_standby("in_recovery"), 1.0),
            (self.on_primary("instance_state", r#"state="Primary""#), 1.0),
            (self.on_primary("elections_won_total", r#"cause="Switchover""#), 1.0),
            (self.on_primary("last_election_seconds", ""), election.total_millis() as f64 / 1000.0),
            (self.series("cluster_term", ""), self.roles.term.0 as f64),
            (self.series("cluster_voters", ""), 1.0),
            (self.series("cluster_ready_instances", ""), 2.0),
            (self.series("cluster_phase", r#"phase="Ready""#), 1.0),
            (self.series("cluster_condition", r#"condition="Durable""#), 1.0),
            ("sum(pgkeel_operator_leader)".to_owned(), 1.0),
            ("min(pgkeel_webhook_trusted)".to_owned(), 1.0),
        ])
        .await
    }

    pub async fn backups(&self) -> Result<()> {
        let verified: Timestamp = eventually("status names the verified backup", async || {
            Ok(text(&self.cluster.status().await?["backup"]["lastVerifiedBackup"]["time"]).parse()?)
        })
        .await?;
        self.all_agree([
            (self.series("cluster_last_verified_backup_timestamp_seconds", ""), verified.as_second() as f64),
            (format!("day_of_month({})", self.series("cluster_backup_due_timestamp_seconds", "")), 29.0),
            (self.series("cluster_condition", r#"condition="Archiving""#), 1.0),
            (self.on_primary("archive_working", ""), 1.0),
        ])
        .await
    }

    pub async fn certificates_and_disk(&self) -> Result<()> {
        let server = Certificate::from_pem(&self.cluster.secret("agent", "server.crt").await?)?;
        let (expires, named) = (timestamp(server.not_after), r#"certificate="server""#);
        let df = self.cluster.exec(&self.roles.primary, &["df", "-B1", "--output=size", "/pgdata"]).await?;
        self.all_agree([
            (self.on_primary("certificate_expiry_timestamp_seconds", named), expires),
            (self.series("cluster_certificate_expiry_timestamp_seconds", named), expires),
            (
                self.on_primary("disk_size_bytes", ""),
                df.split_whitespace().last().context("no size")?.parse()?,
            ),
        ])
        .await?;
        let [size, used, wal] =
            ["disk_size_bytes", "disk_used_bytes", "wal_disk_bytes"].map(|it| self.on_primary(it, ""));
        self.prometheus.sees(&format!("{wal} < {used} < {size}")).await.map(drop)
    }

    pub async fn sessions_and_slots(&self) -> Result<()> {
        let admin = self.cluster.superuser().await?.connect().await?;
        admin.query("select pg_create_physical_replication_slot('idle', true)").await?;
        let app = self.cluster.app().await?;
        let failing = app.connect().await?;
        for _ in 0..5 {
            ensure!(failing.query("select 1 / 0").await.is_err(), "the division has an answer");
        }
        // A session's statistics are published at the latest when it ends.
        drop(failing);
        let rollbacks = self.on_primary("rollbacks_total", r#"database="app""#);
        let counted = "select xact_rollback from pg_stat_database where datname = 'app'";
        self.prometheus.sees(&format!("{rollbacks} >= 5")).await?;
        let open = app.connect().await?;
        open.query("begin; select 1").await?;
        self.all_agree([
            (rollbacks, admin.value(counted).await?.parse()?),
            (self.on_primary("connections", r#"state="idle_in_transaction""#), 1.0),
            (self.on_primary("connection_limit", ""), 97.0),
            (self.on_primary("slot_active", r#"slot="idle""#), 0.0),
            (format!("sum({})", self.on_primary("slot_active", "")), 1.0),
        ])
        .await?;
        self.prometheus.sees(&format!("{} > 1", self.on_primary("longest_transaction_seconds", ""))).await?;
        let age = admin.value("select max(age(datfrozenxid)) from pg_database").await?;
        self.prometheus
            .sees(&format!("{age} <= {} < 2000", self.on_primary("transaction_id_age", "")))
            .await?;

        admin.query("select pg_drop_replication_slot('idle')").await?;
        self.prometheus
            .sees(&format!("absent({})", self.on_primary("slot_active", r#"slot="idle""#)))
            .await
            .map(drop)
    }

    pub async fn sizes(&self) -> Result<()> {
        let size = self.cluster.psql(&self.roles.primary, "select pg_database_size('app')").await?;
        let ratio =
            format!("{} / {}", self.on_primary("database_size_bytes", r#"database="app""#), size.trim());
        self.prometheus.sees(&format!("0.95 < {ratio} < 1.05")).await.map(drop)
    }

    /// Returns a client, without which its pool would have no series.
    pub async fn pooler(&self) -> Result<Session> {
        let (pooler, pool) = (self.cluster.pooler().await?, r#"database="app",role="app",state="active""#);
        let open = pooler.connect().await?;
        open.query("begin; select 1").await?;
        let busy = pooler.connect().await?;
        for _ in 0..100 {
            busy.value("select 1").await?;
        }
        drop(busy);
        self.all_agree([
            (self.series("pooler_up", r#"job="pgkeel-poolers""#), 1.0),
            (self.series("pooler_serving", ""), 1.0),
            (self.series("pooler_clients", pool), 1.0),
            (self.series("pooler_servers", pool), 1.0),
        ])
        .await?;
        // PgBouncer counts its own statements too, such as those that apply a client's settings.
        self.prometheus
            .sees(&format!("100 <= {} < 105", self.series("pooler_transactions_total", "")))
            .await?;
        self.prometheus.sees(&format!("{} > 0", self.series("pooler_hold_seconds_total", ""))).await?;
        Ok(open)
    }

    pub async fn lag(&self) -> Result<()> {
        let standby = &self.roles.standbys[0];
        let named = format!(r#"standby="{standby}""#);
        let lags = [
            (self.on_primary("replication_lag_bytes", &named), 1_000_000),
            (self.on_standby("receiver_lag_bytes"), 1_000_000),
            (self.on_primary("replication_lag_seconds", &named), 1),
            (self.on_standby("receiver_lag_seconds"), 1),
        ];
        self.cluster.psql(standby, "select pg_wal_replay_pause()").await?;
        let megabyte = "select pg_logical_emit_message(true, 'test', repeat('x', 1000000))";
        self.cluster.psql(&self.roles.primary, megabyte).await?;
        for (lag, least) in &lags {
            self.prometheus.sees(&format!("{lag} > {least}")).await?;
        }
        self.prometheus.agrees(&self.on_standby("receiver_streaming"), 1.0).await?;
        self.cluster.psql(standby, "select pg_wal_replay_resume()").await?;
        self.all_agree(lags.map(|(lag, _)| (lag, 0.0))).await
    }
}
