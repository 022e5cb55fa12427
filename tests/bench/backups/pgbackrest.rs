//! A plain PostgreSQL that Debian's pgBackRest archives and backs up to the same server.

use pgkeel_tests::{bucket::Bucket, prelude::*};

use super::{IMAGE, PROCESSES, System, Taken, pod::Pod};

pub struct PgBackRest<'a> {
    pod: Pod,
    bucket: &'a Bucket,
    /// The repository's, in the bucket.
    dir: &'static str,
}

impl<'a> PgBackRest<'a> {
    pub async fn create(t: &Namespace, bucket: &'a Bucket, volume: &str, fill: &str) -> Result<Self> {
        let server = &bucket.server;
        let manifest = include_str!("pgbackrest.yaml")
            .replace("$IMAGE", IMAGE)
            .replace("$VOLUME", volume)
            .replace("$PROCESSES", &PROCESSES.to_string())
            .replace("$ADDRESS", &server.https.ip().to_string())
            .replace("$PORT", &server.https.port().to_string())
            .replace("$HOST", &server.name);
        t.apply(manifest).await?;
        let pod = Pod { namespace: t.clone(), name: "pgbackrest", copy: "/work/copy" };
        eventually("its pod runs", async || pod.sh("true").await).await?;
        // As for pgkeel, the WAL of the first rows is not archived.
        let script = r#"mkdir /work/conf.d
            initdb --data-checksums --username postgres /work/data
            echo "archive_mode = on
              archive_command = true
              autovacuum = off
              unix_socket_directories = '/work'" >>/work/data/postgresql.conf
            pg_ctl start --pgdata /work/data --log /work/log
            createdb app"#;
        pod.sh(script).await?;
        pod.sql(fill).await?;
        let theirs = Self { pod, bucket, dir: "pgbackrest" };
        theirs.create_repository("").await?;
        Ok(theirs)
    }

    async fn create_repository(&self, settings: &str) -> Result<()> {
        let (prefix, dir) = (&self.bucket.prefix, self.dir);
        let script = format!(
            r#"printf '[global]\nrepo1-path=/{prefix}/{dir}\n{settings}' >/work/conf.d/repository.conf
            pgbackrest stanza-create
            psql -c "ALTER SYSTEM SET archive_command = 'pgbackrest archive-push %p'" -c 'SELECT pg_reload_conf()'"#
        );
        self.pod.sh(&script).await.map(drop)
    }

    /// Frees the disk for the rows that follow.
    pub async fn remove(self) -> Result<()> {
        self.pod.namespace.kubectl(&["delete", "pod", self.pod.name]).await?;
        self.bucket.clear(self.dir).await
    }
}

impl System for PgBackRest<'_> {
    fn pod(&self) -> &Pod {
        &self.pod
    }

    async fn settle(&self) -> Result<()> {
        self.pod.sh("psql --command CHECKPOINT; pgbackrest check --archive-timeout 600").await.map(drop)
    }

    /// Its differential backup builds on the last full one, as pgkeel's increment does.
    async fn back_up(&mut self, incremental: bool) -> Result<Taken> {
        let kind = if incremental { "diff" } else { "full" };
        let time = self.pod.time(&format!("pgbackrest backup --type {kind}")).await?;
        let info: Value = serde_json::from_str(&self.pod.sh("pgbackrest info --output json").await?)?;
        let last = items(&info[0]["backup"]).last().filter(|last| last["type"] == kind);
        let label =
            text(&last.with_context(|| format!("the last backup is no {kind} one: {info}"))?["label"]);
        Ok(Taken { time, bytes: self.bucket.bytes(&format!("{}/backup/main/{label}", self.dir)).await? })
    }

    /// PostgreSQL gets the quickest safe way to start, and is run without `pg_ctl`, which waits in steps of 0.1 s.
    async fn restore(&self, onto_copy: bool) -> Result<Duration> {
        let (copy, delta) = (self.pod.copy, if onto_copy { "--delta" } else { "" });
        let script = format!(
            "pgbackrest restore --pg1-path {copy} --archive-mode off {delta}
            postgres -D {copy} -p 5433 -c hot_standby=off -c recovery_init_sync_method=syncfs &
            until pg_isready --quiet --port 5433; do kill -0 $!; sleep 0.02; done
            kill -INT $!
            wait $!
            sync --file-system {copy}"
        );
        self.pod.time(&script).await
    }

    async fn encrypt(&mut self) -> Result<()> {
        self.settle().await?;
        let old = std::mem::replace(&mut self.dir, "pgbackrest-encrypted");
        self.create_repository(r"repo1-cipher-type=aes-256-cbc\nrepo1-cipher-pass=benchmark\n").await?;
        self.bucket.clear(old).await
    }
}
