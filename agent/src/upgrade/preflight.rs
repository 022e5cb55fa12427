//! The check: the whole upgrade, on a copy of the schema, while the cluster serves.

use std::{collections::BTreeSet, fs, process::Command, time::Duration};

use anyhow::{Context, ensure};
use pgkeel_common::agent::{
    SUPERUSER,
    upgrade::{InitdbOptions, PASSWORD_VARIABLE},
};
use pgkeel_protocol::Lsn;
use tokio::time::{Instant, sleep};

use super::{
    downtime, replication,
    toolchain::{Toolchain, printed},
};
use crate::postgres::session::Options;

/// With `spec.hba`, the operator must first let this pod in.
const HBA_TIMEOUT: Duration = Duration::from_secs(60);
/// Consumers confirm every ten seconds or so.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(30);

const SHAPE: &str = "select json_build_object('encoding', pg_encoding_to_char(encoding), 'collate', datcollate, \
    'ctype', datctype, 'checksums', current_setting('data_checksums')::bool, \
    'segmentMegabytes', pg_size_bytes(current_setting('wal_segment_size')) >> 20) \
    from pg_database where datname = 'template0'";

/// What would stop `pg_upgrade`, and is in no dump.
const OBSTACLES: &str = "\
    select 'The server is a standby. A standby cluster must be promoted first.' where pg_is_in_recovery() \
    union all select format('The first superuser is %I, and not postgres. Dump the data into a new cluster.', \
        rolname) from pg_roles where oid = 10 and rolname <> 'postgres' \
    union all select format('Tablespace %I is outside the data directory. Move its contents and drop it.', \
        spcname) from pg_tablespace where spcname !~ '^pg_' \
    union all select format('Database %I takes no connections. Allow them, or drop it.', datname) \
        from pg_database where datname <> 'template0' and (not datallowconn or datconnlimit = -2) \
    union all select format('Transaction %L is still prepared. Commit it or roll it back.', gid) \
        from pg_prepared_xacts where prepared < now() - interval '10s'";

/// The providers that this database's default and its indexes sort by, unless that is byte by byte.
const PROVIDERS: &str = "select distinct provider from (\
    select coalesce(to_jsonb(d) ->> 'datlocprovider', 'c'), datcollate::text from pg_database d \
        where datname = current_database() \
    union select collprovider::text, collcollate::text from pg_collation c \
        where exists (select from pg_index where c.oid = any (indcollation::oid[]))\
    ) as used (provider, locale) where provider = 'i' or provider = 'c' and locale !~* '^(c|posix)([.]|$)'";

/// Each provider, its name, and the collations whose version is its own.
const LIBRARIES: [(&str, &str, &str); 2] =
    [("c", "the C library", "collprovider = 'c'"), ("i", "ICU", "collname = 'und-x-icu'")];

/// The running primary, which is only read.
struct LivePrimary<'a> {
    toolchain: &'a Toolchain,
    source: &'a str,
    admitted_by: Instant,
}

pub async fn run(toolchain: &Toolchain, source: &str) -> anyhow::Result<InitdbOptions> {
    let live = LivePrimary { toolchain, source, admitted_by: Instant::now() + HBA_TIMEOUT };
    let shape: InitdbOptions =
        serde_json::from_str(&live.ask_once_admitted("postgres", SHAPE).await?.concat())?;
    let obstacles = live.ask("postgres", OBSTACLES).await?;
    ensure!(obstacles.is_empty(), "{}", obstacles.join(" "));
    live.can_keep_replication().await?;
    let (mark, marked) =
        (live.ask("postgres", "select pg_current_wal_flush_lsn()").await?.concat().parse()?, Instant::now());

    // Larger segments would only fill the scratch space.
    let scratch = InitdbOptions { segment_megabytes: shape.segment_megabytes.min(16), ..shape.clone() };
    toolchain.configure(&scratch)?;
    let began = Instant::now();
    toolchain.new.initdb(&scratch).await?;
    let initdb_took = began.elapsed();
    toolchain.new.start().await.context("correct spec.parameters or spec.image")?;
    live.sorts_alike().await?;
    live.has_room_for_subscriptions().await?;
    toolchain.new.stop().await?;

    toolchain.old.initdb(&scratch).await?;
    toolchain.old.start().await?;
    live.copy_schema().await?;
    live.copy_slots().await?;
    toolchain.old.stop().await?;
    let began = Instant::now();
    toolchain.pg_upgrade().await?;
    let rehearsed = initdb_took + began.elapsed();
    let [relations, large_objects] = live.count().await?;

    live.consumers_reach(mark, marked + CONFIRM_TIMEOUT).await?;
    // A consumer may have left meanwhile.
    live.can_keep_replication().await?;
    Ok(InitdbOptions { downtime: Some(downtime::estimate(rehearsed, relations, large_objects)), ..shape })
}

impl LivePrimary<'_> {
    fn command(&self, binary: &str) -> anyhow::Result<Command> {
        let mut command = self.toolchain.old.command(binary)?;
        command.args(["-w", "-d", self.source]).env("PGAPPNAME", "pgkeel");
        command.envs(std::env::var_os(PASSWORD_VARIABLE).map(|password| ("PGPASSWORD", password)));
        Ok(command)
    }

    /// One text for each row.
    async fn ask(&self, database: &str, sql: &str) -> anyhow::Result<Vec<String>> {
        let mut command = self.command("psql")?;
        // As an argument, a name with `=` in it would be taken for a connection string.
        command.args(["-XAtq0", "-c", sql]).env("PGDATABASE", database);
        Ok(printed(command).await?.split_terminator('\0').map(str::to_owned).collect())
    }

    /// The user's rules may admit this pod to some databases, so each is tried until the operator's rule is applied.
    async fn ask_once_admitted(&self, database: &str, sql: &str) -> anyhow::Result<Vec<String>> {
        loop {
            match self.ask(database, sql).await {
                Err(_) if Instant::now() < self.admitted_by => sleep(Duration::from_secs(1)).await,
                answer => return answer.context("cannot reach the primary"),
            }
        }
    }

    /// `pg_upgrade` keeps indexes as they are, and would not notice. The new server must be running.
    async fn sorts_alike(&self) -> anyhow::Result<()> {
        let mut used = BTreeSet::new();
        for database in self.ask("postgres", "select datname from pg_database where datallowconn").await? {
            used.extend(self.ask_once_admitted(&database, PROVIDERS).await?);
        }
        for (_, library, collations) in
            LIBRARIES.into_iter().filter(|(provider, ..)| used.contains(*provider))
        {
            let sql =
                format!("select max(pg_collation_actual_version(oid)) from pg_collation where {collations}");
            let old = self.ask("postgres", &sql).await?.concat();
            let new = self.toolchain.new.query(&sql).await?;
            ensure!(
                old == new.trim(),
                "the data is sorted by collation version {old:?} of {library}, and spec.image has {:?}, which \
                 could corrupt indexes. Use an image of the same distribution and release",
                new.trim()
            );
        }
        Ok(())
    }

    /// The relations and the large objects of all databases.
    async fn count(&self) -> anyhow::Result<[u64; 2]> {
        let mut sums = [0; 2];
        for database in self.ask("postgres", "select datname from pg_database where datallowconn").await? {
            for (sum, count) in sums.iter_mut().zip(self.ask(&database, downtime::COUNTS).await?) {
                *sum += count.parse::<u64>()?;
            }
        }
        Ok(sums)
    }

    async fn can_keep_replication(&self) -> anyhow::Result<()> {
        let mut obstacles = self.ask("postgres", replication::OBSTACLES).await?;
        let subscribers =
            "select datname from pg_database where oid in (select subdbid from pg_subscription)";
        for database in self.ask("postgres", subscribers).await? {
            obstacles.extend(self.ask_once_admitted(&database, replication::UNSYNCED_TABLES).await?);
        }
        ensure!(obstacles.is_empty(), "{}", obstacles.join(" "));
        Ok(())
    }

    /// The new server must be running.
    async fn has_room_for_subscriptions(&self) -> anyhow::Result<()> {
        let count: u32 = self.ask("postgres", replication::SUBSCRIPTIONS).await?.concat().parse()?;
        let limit = self.toolchain.new.query(replication::SUBSCRIPTION_LIMIT).await?;
        let (name, value) =
            limit.trim().split_once(' ').context("the new server does not tell its limits")?;
        ensure!(
            count <= value.parse()?,
            "there are {count} subscriptions. Raise spec.parameters.{name} to that"
        );
        Ok(())
    }

    /// The scratch cluster's old server must be running, and get no more changes.
    async fn copy_slots(&self) -> anyhow::Result<()> {
        for statement in self.ask("postgres", replication::SLOT_DEFINITIONS).await? {
            let created = self.toolchain.old.query(&statement).await;
            created.context("cannot create a logical slot in an empty cluster")?;
        }
        Ok(())
    }

    /// One that keeps up under load is drained in a moment once the writers have stopped.
    async fn consumers_reach(&self, mark: Lsn, deadline: Instant) -> anyhow::Result<()> {
        loop {
            let behind = self.ask("postgres", &replication::behind(mark)).await?;
            if behind.is_empty() {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "{}", behind.join(" "));
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn copy_schema(&self) -> anyhow::Result<()> {
        let (file, mut dump) = (self.toolchain.root.join("schema.sql"), self.command("pg_dumpall")?);
        dump.args(["--schema-only", "--no-role-passwords", "--no-subscriptions", "--no-sync"]);
        dump.args(["--lock-wait-timeout=30000", "--file"]).arg(&file);
        printed(dump).await.context("cannot dump the schema")?;

        // The one statement that must fail: `initdb` has made that role.
        let (mut script, made) = (fs::read(&file)?, format!("\nCREATE ROLE {SUPERUSER};"));
        if let Some(at) = script.windows(made.len()).position(|window| window == made.as_bytes()) {
            script.drain(at + 1..at + made.len());
        }
        fs::write(&file, script)?;
        let mut load = self.toolchain.old.psql()?;
        let options = Options::fixed(self.toolchain.old.major).with("synchronous_commit", "off");
        load.arg("--file").arg(&file).env("PGOPTIONS", options.to_string());
        printed(load).await.map(drop).context("the schema does not load into an empty cluster")
    }
}
