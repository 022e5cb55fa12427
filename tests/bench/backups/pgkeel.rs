//! A PgCluster of one instance that archives to the bucket.

use pgkeel_common::agent::pod::BINARY;
use pgkeel_tests::{
    bucket::{BUCKET, Bucket, SECRET},
    prelude::*,
    process::Container,
};
use tokio::time::sleep;

use super::{IMAGE, MAJOR, Options, PATIENCE, sh, table::Backlog};
use crate::instances::pgbench::rate_in;

const POD: &str = "pgkeel-0";
pub const ON_THE_CLAIM: &str = "/pgdata/copy";
/// Claims are in memory, which has no room for a second copy of the grown data.
pub const ON_DISK: &str = "/tmp/copy";
const GLANCE: Duration = Duration::from_millis(100);

pub struct Pgkeel<'a> {
    cluster: Cluster,
    bucket: &'a Bucket,
}

impl<'a> Pgkeel<'a> {
    pub async fn create(t: &Namespace, bucket: &'a Bucket, options: &Options) -> Result<Self> {
        let megabytes = 4096 + 20 * options.scale * options.growth;
        let spec = json!({"image": IMAGE, "postgresVersion": MAJOR, "storage": {"size": format!("{megabytes}Mi")},
            "parameters": {"max_wal_size": "1GB"},
            "backup": {"repository": bucket.repository(), "verify": false, "archiveTimeoutSeconds": 10},
            "pod": {"volumes": [{"name": "s3", "secret": {"secretName": SECRET}}],
                "volumeMounts": [{"name": "s3", "mountPath": "/s3"}]}});
        let cluster = t.cluster("pgkeel").spec(spec).ready().await?;
        // The first base backup must not run beside what is measured.
        cluster.becomes("Archiving", true).await?;
        sh(t, POD, &format!("pgbench --initialize --quiet --scale {} app", options.scale)).await?;
        sh(t, POD, "psql --command CHECKPOINT").await?;
        cluster.archives_all().await?;
        Ok(Self { cluster, bucket })
    }

    async fn sh(&self, script: &str) -> Result<String> {
        sh(&self.cluster.namespace, POD, script).await
    }

    /// From the creation of a PgBackup until it is `Complete`.
    pub async fn back_up(&self, name: &str) -> Result<()> {
        self.cluster.request_backup(name, "Physical").await?;
        let (backup, limit) = (format!("pgbackup/{name}"), format!("--timeout={}s", PATIENCE.as_secs()));
        let args = [
            "--namespace",
            self.cluster.namespace.name(),
            "wait",
            &backup,
            "--for=condition=Complete",
            &limit,
        ];
        let output = pgkeel_tests::command::command("kubectl", &args)?.output().await?;
        ensure!(output.status.success(), "{name} did not complete");
        Ok(())
    }

    /// Until the copy is recovered, promoted and shut down. Returns the most memory that the program held.
    pub async fn restore(&self, name: &str, to: &str) -> Result<u64> {
        let Bucket { endpoint, prefix, .. } = self.bucket;
        let script = format!(
            "export AWS_ACCESS_KEY_ID=$(cat /s3/AWS_ACCESS_KEY_ID) AWS_SECRET_ACCESS_KEY=$(cat /s3/AWS_SECRET_ACCESS_KEY)
             exec {BINARY} restore --endpoint {endpoint} --bucket {BUCKET} --prefix {prefix} --ca-file /s3/ca.crt \
               --backup {name} --to {to}"
        );
        let (container, mut peak) = (self.container().await?, 0);
        let watch = async {
            let program = eventually("the restore runs", async || {
                let mut all = container.processes()?.into_iter();
                all.find(|it| it.title.starts_with(&format!("{BINARY} restore"))).context("it does not")
            })
            .await?;
            while let Ok(so_far) = program.peak_memory() {
                peak = so_far;
                sleep(GLANCE).await;
            }
            anyhow::Ok(())
        };
        tokio::try_join!(self.sh(&script), watch)?;
        Ok(peak)
    }

    /// Fails unless the copy has the last table that was made.
    pub async fn check_and_remove(&self, copy: &str) -> Result<()> {
        let last = "SELECT pg_relation_filepath(max(oid)) FROM pg_class WHERE relkind = 'r'";
        self.sh(&format!(r#"test -f "{copy}/$(psql -Atc "{last}" app)"; rm -r {copy}"#)).await.map(drop)
    }

    async fn container(&self) -> Result<Container> {
        self.cluster.container(POD).await
    }

    /// The most that the agent has held since it started.
    pub async fn peak_memory(&self) -> Result<u64> {
        self.container().await?.first()?.peak_memory()
    }

    pub async fn size(&self) -> Result<u64> {
        Ok(self.cluster.superuser().await?.value("SELECT pg_database_size('app')").await?.parse()?)
    }

    /// Copies the largest table until the database is `times` as large.
    pub async fn grow(&self, times: u32) -> Result<()> {
        let wanted = self.size().await? * u64::from(times);
        let mut copies = 0;
        while self.size().await? < wanted {
            copies += 1;
            self.sh(&format!("psql --command 'CREATE TABLE copy_{copies} AS TABLE pgbench_accounts' app"))
                .await?;
            self.cluster.archives_all().await?;
        }
        Ok(())
    }

    /// Looks at the archive's slot while pgbench runs as fast as it can.
    pub async fn archive_under_load(&self, seconds: u64) -> Result<Backlog> {
        let ask = "SELECT pg_current_wal_lsn() - '0/0', pg_current_wal_lsn() - restart_lsn \
                   FROM pg_replication_slots WHERE slot_name = 'pgkeel_archive'";
        let session = self.cluster.superuser().await?.connect().await?;
        let mut looks: Vec<[u64; 2]> = Vec::new();
        let watch = async {
            loop {
                let row = session.query(ask).await?.concat();
                let [written, waiting] = row.as_slice() else { bail!("the slot is gone") };
                looks.push([written.parse()?, waiting.parse()?]);
                sleep(GLANCE * 5).await;
            }
        };
        let load = format!("pgbench --client 8 --jobs 2 --protocol prepared --time {seconds} app");
        let report = tokio::select! {
            report = self.sh(&load) => report?,
            failure = watch => return failure,
        };
        let (first, last) = looks.first().zip(looks.last()).context("the slot was never seen")?;
        Ok(Backlog {
            seconds,
            transactions_a_second: rate_in(&report)?,
            written: last[0] - first[0],
            most_waiting: looks.iter().map(|look| look[1]).max().unwrap_or(last[1]),
        })
    }
}
