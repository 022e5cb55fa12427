//! A real consumer of a logical slot: `pg_recvlogical`, which reconnects by itself and goes on from the last LSN that
//! it has received.

use std::{collections::HashSet, process::Stdio};

use anyhow::{Context, Result, bail, ensure};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    sync::watch,
};

use crate::{
    cluster::Cluster,
    command::command,
    lab::lab,
    namespace::items,
    process::{Process, Signal},
    settings::settings,
    sql::{Endpoint, Route},
    wait::eventually,
};

pub struct Consumer {
    endpoint: Endpoint,
    /// The ledger's rows that it has received, as `writer number`.
    received: watch::Receiver<HashSet<String>>,
    process: Child,
}

impl Cluster {
    /// The role `consumer`, in the ledger's database. It may replicate and read, and is created if it is missing.
    pub async fn consumer(&self) -> Result<Endpoint> {
        let (admin, user) = (self.superuser().await?, "consumer".to_owned());
        if admin.query("select 1 from pg_roles where rolname = 'consumer'").await?.is_empty() {
            admin
                .query("create role consumer login replication password 'consumer' in role pg_read_all_data")
                .await?;
        }
        Ok(Endpoint { password: user.clone(), user, database: "app".into(), ..admin })
    }

    pub async fn create_slot(&self, name: &str) -> Result<()> {
        let create = format!("select pg_create_logical_replication_slot('{name}', 'test_decoding')");
        self.consumer().await?.query(&create).await.map(drop)
    }

    /// Waits until status lists exactly these slots, and says that each would survive a failover.
    pub async fn protects(&self, names: &[&str]) -> Result<()> {
        eventually(&format!("the slots {names:?} would survive a failover"), async || {
            let status = self.status().await?;
            let due = names
                .iter()
                .map(|name| serde_json::json!({"name": name, "database": "app", "survivesFailover": true}));
            let protected = self.condition("SlotsProtected").await?;
            ensure!(items(&status["slots"]).iter().cloned().eq(due), "{} {protected:?}", status["slots"]);
            ensure!(protected.holds, "{protected:?}");
            Ok(())
        })
        .await
    }
}

impl Consumer {
    /// Streams from a slot of `test_decoding`, through the primary Service.
    pub async fn start(cluster: &Cluster, slot: &str) -> Result<Self> {
        let endpoint = cluster.consumer().await?;
        let Route::Direct(address) = endpoint.route else { bail!("a consumer needs the lab's network") };
        let program = format!("{}/pg_recvlogical", lab(&["pgbin", &settings()?.major.to_string()]).await?);
        let target = format!(
            "host={} port={} user={} dbname={} sslmode=require connect_timeout=2 tcp_user_timeout=3000",
            address.ip(),
            address.port(),
            endpoint.user,
            endpoint.database
        );
        let arguments = [
            "--start",
            "--slot",
            slot,
            "--file=-",
            "--status-interval=1",
            "--fsync-interval=1",
            "-wd",
            &target,
        ];
        let mut process = command(program, &arguments)?
            .env("PGPASSWORD", &endpoint.password)
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(process.stdout.take().context("the consumer has no output")?).lines();
        let (sender, received) = watch::channel(HashSet::new());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                if let Some(row) = line.strip_prefix("table public.ledger: INSERT: writer[integer]:") {
                    sender.send_if_modified(|rows| rows.insert(row.replace("number[bigint]:", "")));
                }
            }
        });
        Ok(Self { endpoint, received, process })
    }

    pub fn is_running(&self) -> bool {
        self.received.has_changed().is_ok()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Process::with_id(self.process.id().context("the consumer has ended")?)?.signal(signal)
    }

    /// Waits until it has received every row that the ledger's table has now. The slot must be older than those.
    pub async fn has_every_row(&self) -> Result<()> {
        let select = "select writer || ' ' || number from ledger";
        let rows = eventually("the ledger's rows can be read", async || self.endpoint.query(select).await)
            .await?
            .concat();
        ensure!(!rows.is_empty(), "the ledger has no rows");
        eventually("the consumer has every row", async || {
            let received = self.received.borrow();
            let missing: Vec<_> = rows.iter().filter(|row| !received.contains(*row)).collect();
            ensure!(
                missing.is_empty(),
                "it lacks {} of {}, such as {:?}",
                missing.len(),
                rows.len(),
                missing.first()
            );
            Ok(())
        })
        .await
    }
}
