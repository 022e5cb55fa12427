//! PgBouncer's admin console.

use std::{net::IpAddr, str::FromStr, time::Duration};

use pgkeel_common::agent::{pod::POSTGRES_PORT, pooler::RUN_DIR};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage, SimpleQueryRow};

use super::config::CONSOLE;
use crate::postgres::session::explain;

/// Between looks at something that clients are waiting for.
pub const POLL: Duration = Duration::from_millis(2);
/// A pool that cannot open a connection keeps the others waiting no longer.
const FIRST_LOGINS: Duration = Duration::from_secs(1);

pub struct Console {
    client: Client,
    /// Dropping it closes the connection, also with a command unanswered.
    _connection: JoinSet<()>,
}

/// The clients of one role in one database, and their server connections.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub database: String,
    pub role: String,
    pub active_clients: u32,
    pub waiting_clients: u32,
    pub active_servers: u32,
    pub idle_servers: u32,
    pub longest_wait: Duration,
}

impl Pool {
    pub fn servers(&self) -> u32 {
        self.active_servers + self.idle_servers
    }

    /// PgBouncer does not time the wait of a login.
    pub fn is_starved(&self) -> bool {
        self.longest_wait.as_secs() > 0 || self.waiting_clients > 0 && self.servers() == 0
    }
}

/// Over all databases, since PgBouncer started.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Totals {
    pub transactions: u64,
    pub queries: u64,
    pub waited: Duration,
}

pub struct Server {
    database: String,
    role: String,
    pub address: Option<IpAddr>,
    /// Its client's handle, while it has one.
    pub client: Option<String>,
    /// It has logged in, since the last `RECONNECT`.
    is_fresh: bool,
}

pub struct PooledClient {
    pub id: u64,
    pub handle: String,
    pub role: String,
}

pub struct Row(SimpleQueryRow);

impl Row {
    fn text(&self, column: &str) -> String {
        self.0.try_get(column).ok().flatten().unwrap_or_default().to_owned()
    }

    fn number<T: FromStr + Default>(&self, column: &str) -> T {
        self.text(column).parse().unwrap_or_default()
    }
}

fn login(database: &str, user: &str) -> tokio_postgres::Config {
    let mut config = tokio_postgres::Config::new();
    config.host_path(RUN_DIR).port(POSTGRES_PORT).dbname(database).user(user);
    config
}

impl Console {
    pub async fn open() -> anyhow::Result<Self> {
        let (client, connection) = login(CONSOLE, CONSOLE).connect(NoTls).await?;
        let mut task = JoinSet::new();
        task.spawn(async move { drop(connection.await) });
        Ok(Self { client, _connection: task })
    }

    pub async fn run(&self, command: &str) -> anyhow::Result<Vec<Row>> {
        let messages = self.client.simple_query(command).await.map_err(explain)?;
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(Row(row)) } else { None };
        Ok(messages.into_iter().filter_map(row).collect())
    }

    /// Without the console's own.
    async fn show(&self, what: &str) -> anyhow::Result<impl Iterator<Item = Row>> {
        Ok(self.run(&format!("SHOW {what}")).await?.into_iter().filter(|row| row.text("database") != CONSOLE))
    }

    pub async fn pools(&self) -> anyhow::Result<Vec<Pool>> {
        let pools = self.show("POOLS").await?.map(|row| Pool {
            database: row.text("database"),
            role: row.text("user"),
            active_clients: row.number("cl_active"),
            waiting_clients: row.number("cl_waiting"),
            active_servers: row.number("sv_active"),
            idle_servers: ["sv_idle", "sv_used", "sv_tested"]
                .into_iter()
                .map(|it| row.number::<u32>(it))
                .sum(),
            longest_wait: Duration::from_secs(row.number("maxwait"))
                + Duration::from_micros(row.number("maxwait_us")),
        });
        // Anyone can leave an empty one behind, with a login that fails.
        Ok(pools.filter(|it| it.active_clients + it.waiting_clients + it.servers() > 0).collect())
    }

    pub async fn servers(&self) -> anyhow::Result<Vec<Server>> {
        let server = |row: Row| Server {
            database: row.text("database"),
            role: row.text("user"),
            address: row.text("addr").parse().ok(),
            client: Some(row.text("link")).filter(|link| !link.is_empty()),
            is_fresh: row.text("state") != "new" && row.text("close_needed") == "0",
        };
        Ok(self.show("SERVERS").await?.map(server).collect())
    }

    pub async fn clients(&self) -> anyhow::Result<Vec<PooledClient>> {
        let client =
            |row: Row| PooledClient { id: row.number("id"), handle: row.text("ptr"), role: row.text("user") };
        Ok(self.show("CLIENTS").await?.map(client).collect())
    }

    pub async fn totals(&self) -> anyhow::Result<Totals> {
        Ok(self.show("STATS").await?.fold(Totals::default(), |sum, row| Totals {
            transactions: sum.transactions + row.number::<u64>("total_xact_count"),
            queries: sum.queries + row.number::<u64>("total_query_count"),
            waited: sum.waited + Duration::from_micros(row.number("total_wait_time")),
        }))
    }

    /// `active`, `paused` or `suspended`.
    pub async fn is_in_state(&self, state: &str) -> anyhow::Result<bool> {
        Ok(self.show("STATE").await?.any(|row| row.text("key") == state && row.text("value") == "yes"))
    }

    /// Closes their connections, and their servers'. It cancels nothing: a cancelled wait for a standby reports success.
    pub async fn end_clients(&self, clients: impl Iterator<Item = &PooledClient>) -> usize {
        let ends = clients.map(async |client| self.run(&format!("KILL_CLIENT {}", client.id)).await);
        futures::future::join_all(ends).await.iter().flatten().count()
    }

    /// Ends a pause, with new server connections.
    ///
    /// PgBouncer takes a login that a pause cut short for a failed one. It then refuses each statement that arrives before
    /// the pool's next login has ended. So clients are not read until every pool has logged in again.
    pub async fn resume(&self) -> anyhow::Result<()> {
        self.run("RECONNECT").await?;
        let mut own_clients = JoinSet::new();
        let _the_rest_follow_by_themselves = timeout(FIRST_LOGINS, self.log_in_again(&mut own_clients)).await;
        while !self.is_in_state("active").await? {
            self.run("RESUME").await?;
        }
        // Each leaves once it is in. Until then it keeps its pool trying.
        own_clients.detach_all();
        Ok(())
    }

    async fn log_in_again(&self, own_clients: &mut JoinSet<()>) -> anyhow::Result<()> {
        // A pool logs in only for a client that waits.
        let mut pools = self.pools().await?;
        let unattended = |pool: &&Pool| pool.active_clients > 0 && pool.waiting_clients == 0;
        let idle: Vec<_> = pools.iter().filter(unattended).cloned().collect();
        for pool in &idle {
            let login = login(&pool.database, &pool.role);
            own_clients.spawn(async move { drop(login.connect(NoTls).await) });
        }
        let same = |a: &Pool, b: &Pool| a.database == b.database && a.role == b.role;
        let second = Self::open().await?;
        // One that was turned away has ended.
        while own_clients.try_join_next().is_none()
            && pools.iter().filter(unattended).any(|pool| idle.iter().any(|it| same(it, pool)))
        {
            pools = self.pools().await?;
        }

        // Both go out in one write, so nothing is read in between. `SUSPEND` may never answer.
        let suspend = async {
            second.run("SUSPEND").await?;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            resumed = second.run("RESUME") => resumed,
            failed = suspend => failed,
        }?;
        loop {
            let (pools, servers) = tokio::try_join!(self.pools(), self.servers())?;
            let has_logged_in = |pool: &Pool| {
                servers.iter().any(|it| it.is_fresh && it.database == pool.database && it.role == pool.role)
            };
            if pools.iter().all(|pool| pool.waiting_clients == 0 || has_logged_in(pool)) {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }
}
