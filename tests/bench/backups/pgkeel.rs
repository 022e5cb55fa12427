//! A PgCluster of one instance that archives to the bucket.

use std::time::Instant;

use pgkeel_common::agent::pod::BINARY;
use pgkeel_tests::{
    bucket::{BUCKET, Bucket, SECRET},
    link::Link,
    prelude::*,
    wait::eventually_within,
};
use tokio::time::sleep;

use super::{IMAGE, MAJOR, PATIENCE, PROCESSES, System, Taken, pod::Pod};

const KEY_SECRET: &str = "backup-key";
const KEY_FILE: &str = "/tmp/identity";
const GLANCE: Duration = Duration::from_millis(50);

pub struct Pgkeel<'a> {
    pub cluster: Cluster,
    pod: Pod,
    bucket: &'a Bucket,
    endpoint: String,
    /// How many repositories it has left, and how many backups it has taken.
    moves: u32,
    backups: u32,
    is_encrypted: bool,
    workers: u32,
}

impl<'a> Pgkeel<'a> {
    pub async fn create(t: &Namespace, bucket: &'a Bucket, volume: &str, fill: &str) -> Result<Self> {
        let ours = Self {
            cluster: Cluster::named(t, "pgkeel"),
            pod: Pod { namespace: t.clone(), name: "pgkeel-0", copy: "/pgdata/copy" },
            bucket,
            endpoint: bucket.endpoint.clone(),
            moves: 0,
            backups: 0,
            is_encrypted: false,
            workers: PROCESSES,
        };
        let spec = json!({"image": IMAGE, "postgresVersion": MAJOR, "storage": {"size": volume},
            "parameters": {"max_wal_size": "1GB", "autovacuum": "off"},
            "pod": {"volumes": [{"name": "s3", "secret": {"secretName": SECRET}}],
                "volumeMounts": [{"name": "s3", "mountPath": "/s3"}]}});
        t.cluster("pgkeel").on_disk().spec(spec).ready().await?;
        // Archiving the WAL of this would only take time.
        ours.pod.sql(fill).await?;
        ours.apply().await?;
        Ok(ours)
    }

    fn dir(&self) -> String {
        format!("pgkeel-{}", self.moves)
    }

    /// Returns once the backup that a new repository gets has ended. It must not run beside what is measured.
    async fn apply(&self) -> Result<()> {
        let mut repository = self.bucket.repository();
        repository["s3"]["endpoint"] = json!(self.endpoint);
        repository["s3"]["prefix"] = json!(format!("{}/{}", self.bucket.prefix, self.dir()));
        if self.is_encrypted {
            repository["encryption"] = json!({"keySecretRef": {"name": KEY_SECRET}});
        }
        let backup = json!({"repository": repository, "verify": false, "archiveTimeoutSeconds": 2,
            "parallelism": self.workers});
        let generation = self.cluster.edit(json!({"backup": backup})).await?["metadata"]["generation"].take();
        eventually_within(PATIENCE, "the repository has a base backup, and none runs", async || {
            let cluster = self.cluster.get().await?;
            ensure!(
                cluster["status"]["observedGeneration"] == generation,
                "the operator has not seen the edit"
            );
            let archiving = Condition::of(&cluster, "Archiving")?;
            ensure!(archiving.holds, "{archiving:?}");
            let backups = self.cluster.namespace.list(Kind::BACKUP, "").await?;
            ensure!(backups.iter().all(|it| it["status"]["completionTime"].is_string()), "a backup runs");
            Ok(())
        })
        .await
    }

    async fn move_repository(&mut self) -> Result<()> {
        let old = self.dir();
        self.moves += 1;
        // After a few extra backups, the operator would pause before the next.
        self.cluster.namespace.kubectl(&["delete", "pgbackups", "--all"]).await?;
        self.apply().await?;
        self.bucket.clear(&old).await
    }

    /// From now on it reaches a new repository over the link.
    pub async fn use_link(&mut self) -> Result<Link> {
        let link = Link::to(self.bucket.server.https).await?;
        self.endpoint = format!("https://{}:{}", self.bucket.server.name, link.address.port());
        self.move_repository().await.map(|()| link)
    }

    pub async fn leave_link(&mut self) -> Result<()> {
        self.endpoint.clone_from(&self.bucket.endpoint);
        self.apply().await
    }

    pub async fn use_workers(&mut self, workers: u32) -> Result<()> {
        self.workers = workers;
        self.apply().await
    }

    /// Restores the last backup, and returns the most memory that the program held.
    pub async fn peak_of_restore(&self) -> Result<u64> {
        let (container, mut peak) = (self.cluster.container(self.pod.name).await?, 0);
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
        tokio::try_join!(self.restore(false), watch)?;
        Ok(peak)
    }

    /// The most that the agent has held since it started.
    pub async fn peak_memory(&self) -> Result<u64> {
        self.cluster.container(self.pod.name).await?.first()?.peak_memory()
    }
}

impl System for Pgkeel<'_> {
    fn pod(&self) -> &Pod {
        &self.pod
    }

    async fn settle(&self) -> Result<()> {
        self.pod.sql("CHECKPOINT").await?;
        self.cluster.archives_all().await
    }

    /// From the creation of a PgBackup until it is `Complete`.
    async fn back_up(&mut self, incremental: bool) -> Result<Taken> {
        self.backups += 1;
        let (method, began) = (if incremental { "Incremental" } else { "Physical" }, Instant::now());
        let backup = self.cluster.request_backup(&format!("run-{}", self.backups), method).await?;
        while backup.get().await?["status"]["completionTime"].is_null() {
            ensure!(began.elapsed() < PATIENCE, "{} does not end", backup.name);
            sleep(GLANCE).await;
        }
        let (time, stored) = (began.elapsed(), backup.completes().await?);
        ensure!(backup.get().await?["status"]["method"] == method, "{} is not {method}", backup.name);
        Ok(Taken { time, bytes: self.bucket.bytes(&format!("{}/{}", self.dir(), stored.file(""))).await? })
    }

    async fn restore(&self, onto_copy: bool) -> Result<Duration> {
        let Self { endpoint, workers, backups, pod, .. } = self;
        let (prefix, copy) = (format!("{}/{}", self.bucket.prefix, self.dir()), pod.copy);
        let delta = if onto_copy { "--delta" } else { "" };
        let key = if self.is_encrypted { format!("--identity {KEY_FILE}") } else { String::new() };
        pod.time(&format!(
            "AWS_ACCESS_KEY_ID=$(cat /s3/AWS_ACCESS_KEY_ID) AWS_SECRET_ACCESS_KEY=$(cat /s3/AWS_SECRET_ACCESS_KEY) \
             {BINARY} restore --endpoint {endpoint} --bucket {BUCKET} --prefix {prefix} --ca-file /s3/ca.crt \
               --backup run-{backups} --to {copy} --parallelism {workers} {delta} {key}
             sync --file-system {copy}"
        ))
        .await
    }

    async fn encrypt(&mut self) -> Result<()> {
        let identity = self.pod.sh(&format!("age-keygen --output {KEY_FILE} && cat {KEY_FILE}")).await?;
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": KEY_SECRET},
            "stringData": {"identity": identity}});
        self.cluster.namespace.apply(secret).await?;
        self.is_encrypted = true;
        self.move_repository().await
    }
}
