//! Makes one running PgBouncer follow the route, the setup and the logins.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use pgkeel_common::{agent::pooler::RUN_DIR, api::PoolMode};
use pgkeel_protocol::Ordinal;
use rustix::process::{Pid, Signal};
use tokio::time::{Instant, sleep};

use super::{
    Applied, Pooler, config,
    console::{Console, POLL, Pool},
    hold::{Lease, Primary, Route},
    instances::Instance,
    pool_size::{Limits, PoolSize},
    setup::Setup,
};
use crate::{channel::send_if_changed, files::write_private, pooler_link::Logins, process};

const TICK: Duration = Duration::from_millis(50);
/// How long a former primary that is still heard may finish what it has begun.
const DRAIN: Duration = Duration::from_secs(3);

/// What PgBouncer's files say.
#[derive(Clone)]
struct Files {
    setup: Arc<Setup>,
    primary: Option<Primary>,
    peers: BTreeMap<Ordinal, IpAddr>,
    logins: Option<Arc<Logins>>,
    pool_size: Option<u32>,
}

pub struct Control<'a> {
    pooler: &'a Pooler,
    lease: Lease,
    pool_size: PoolSize,
    started: Instant,
    files: Files,
    /// Every role that has lost its login since PgBouncer started.
    revoked: BTreeSet<String>,
    paused: bool,
    /// When the primary changed, while clients may be left on the former.
    moved_at: Option<Instant>,
}

impl<'a> Control<'a> {
    /// Writes the files that PgBouncer starts with.
    pub fn new(pooler: &'a Pooler) -> anyhow::Result<Self> {
        let files = Files {
            setup: pooler.setup.borrow().clone(),
            primary: None,
            peers: BTreeMap::new(),
            logins: None,
            pool_size: None,
        };
        let (lease, started, revoked) = (Lease::default(), Instant::now(), BTreeSet::new());
        let mut control = Self {
            pooler,
            lease,
            pool_size: PoolSize::default(),
            started,
            files,
            revoked,
            paused: false,
            moved_at: None,
        };
        control.files = control.decide().1;
        control.write()?;
        Ok(control)
    }

    pub async fn run(&mut self, console: &Console, pid: Pid) -> anyhow::Result<()> {
        let (mut instances, mut setups) = (self.pooler.instances.subscribe(), self.pooler.setup.clone());
        loop {
            let route = self.apply(console, pid).await?;
            let is_draining = self.answer_holds(console).await?;
            let applied = Applied {
                route: Some(route),
                revision: self.files.logins.as_ref().map(|_| self.files.setup.revision.clone()),
            };
            self.pooler.note_applied(applied);
            tokio::select! {
                Ok(()) = instances.changed() => {}
                Ok(()) = setups.changed() => {}
                () = sleep(if is_draining { POLL } else { TICK }) => {}
            }
        }
    }

    fn decide(&mut self) -> (Route, Files) {
        let (instances, setup) = (self.pooler.instances.borrow(), self.pooler.setup.borrow().clone());
        let heard: Vec<_> = instances.values().map(Instance::heard).collect();
        let longest = Duration::from_secs(setup.config.hold_seconds.into());
        let route = self.lease.decide(self.started.elapsed(), &heard, longest);
        let pool_size = setup.pool_size().zip(setup.config.connections).and_then(|(size, total)| {
            let limits = Limits { mode: self.pooler.mode, size, total };
            self.pool_size.decide(self.started.elapsed(), &self.pooler.sample.borrow().pools, limits)
        });
        let mut files = Files { setup, pool_size, ..self.files.clone() };
        match route {
            Route::To(primary) => {
                files.primary = Some(primary);
                if let Some(it) =
                    instances.values().find(|it| it.address == primary.address && it.message.serves)
                {
                    files.peers.clone_from(&it.message.poolers);
                    files.logins = it.logins.clone().or(files.logins);
                }
            }
            Route::Hold => {}
            Route::Refuse => files.primary = None,
        }
        (route, files)
    }

    async fn apply(&mut self, console: &Console, pid: Pid) -> anyhow::Result<Route> {
        let (route, files) = self.decide();
        let old = std::mem::replace(&mut self.files, files);
        let new = &self.files;
        let (has_moved, has_new_logins) = (old.primary != new.primary, old.logins != new.logins);
        let has_new_setup = !Arc::ptr_eq(&old.setup, &new.setup);
        let logins = old.logins.as_deref().zip(new.logins.as_deref()).filter(|_| has_new_logins);
        let ended = logins.map(|(old, new)| ended_logins(old, new)).unwrap_or_default();
        // A busy pool gives no connection back by itself.
        let is_over = new.pool_size.is_some_and(|size| {
            let (pools, total) =
                (&self.pooler.sample.borrow().pools, new.setup.config.connections.unwrap_or(u32::MAX));
            self.pooler.mode == PoolMode::Transaction
                && old.pool_size.is_none_or(|old| size < old)
                && (pools.iter().map(Pool::servers).sum::<u32>() > total
                    || pools.iter().any(|it| it.active_servers > size))
        });
        if old.pool_size != new.pool_size {
            tracing::info!(
                lowered_to = new.pool_size,
                "sizing the pools to fit this pod's share of max_connections"
            );
        }
        let reloads = has_moved || has_new_logins || has_new_setup || old.peers != new.peers;
        let resized =
            (old.pool_size != new.pool_size).then(|| new.pool_size.or(new.setup.pool_size())).flatten();

        // A pause ends the pools' connections. PostgreSQL judges one only at its login, and PgBouncer crashes if
        // it reloads while one is in its TLS handshake.
        if (route == Route::Hold || reloads || is_over) && !self.paused {
            // The command `PAUSE` can wait for good.
            process::send(pid, Signal::USR1);
            while !console.is_in_state("paused").await? {}
            self.paused = true;
        }
        if reloads {
            self.revoked.extend(ended.iter().cloned());
            self.write()?;
            self.reload(console, &ended).await?;
        } else if let Some(size) = resized {
            console.run(&format!("SET {} = {size}", config::POOL_SIZE)).await?;
        }
        if has_moved {
            self.moved_at = Some(Instant::now());
        }
        self.end_clients_of_former_primary(console).await?;
        if route != Route::Hold && self.paused {
            console.resume().await?;
            self.paused = false;
        }
        Ok(route)
    }

    fn write(&self) -> anyhow::Result<()> {
        let Files { setup, primary, peers, logins, pool_size } = &self.files;
        let settings = config::settings(
            &setup.config,
            (self.pooler.ordinal, self.pooler.mode),
            *pool_size,
            primary.map(|it| it.address),
            peers,
        );
        let users = logins.as_ref().map(|it| config::users(&it.verifiers, &self.revoked)).unwrap_or_default();
        let rendered = [
            (config::SETTINGS_FILE, &settings),
            (config::HBA_FILE, &config::hba(&setup.config)),
            (config::USERS_FILE, &users),
        ];
        for (name, content) in setup.pem.iter().map(|(name, pem)| (*name, pem)).chain(rendered) {
            write_private(&Path::new(RUN_DIR).join(name), content.as_bytes())
                .with_context(|| format!("cannot write {name}"))?;
        }
        Ok(())
    }

    /// A client outlives its server connections, so it would never be asked for the new password.
    async fn reload(&self, console: &Console, ended: &BTreeSet<String>) -> anyhow::Result<()> {
        if ended.is_empty() {
            return console.run("RELOAD").await.map(drop);
        }
        // In one write, so that the list holds every client of the old passwords, and none of the new.
        let (_, clients) = tokio::try_join!(biased; console.run("RELOAD"), console.clients())?;
        let sessions =
            console.end_clients(clients.iter().filter(|client| ended.contains(&client.role))).await;
        tracing::info!(roles = ?ended, sessions, "ended the sessions of roles that are locked or have a new password");
        Ok(())
    }

    /// They would wait on a dead node for minutes, and keep their places in the pools.
    async fn end_clients_of_former_primary(&mut self, console: &Console) -> anyhow::Result<()> {
        let Some(moved_at) = self.moved_at else { return Ok(()) };
        let primary = self.files.primary.map(|primary| primary.address);
        let mut left = console.servers().await?;
        left.retain(|server| server.client.is_some() && server.address != primary);
        let is_heard = |address| {
            self.pooler.instances.borrow().values().any(|it| Some(it.address) == address && it.is_heard())
        };
        if left.is_empty() {
            self.moved_at = None;
        }
        left.retain(|server| moved_at.elapsed() >= DRAIN || !is_heard(server.address));
        if !left.is_empty() {
            let (handles, clients) =
                (BTreeSet::from_iter(left.iter().flat_map(|it| &it.client)), console.clients().await?);
            let sessions =
                console.end_clients(clients.iter().filter(|client| handles.contains(&client.handle))).await;
            tracing::warn!(sessions, "ended the sessions that were busy on the former primary");
        }
        Ok(())
    }

    /// Tells each instance that is about to stop once no transaction is open on it. Says whether one still waits.
    async fn answer_holds(&self, console: &Console) -> anyhow::Result<bool> {
        let asking = |(&ordinal, it): (&Ordinal, &Instance)| {
            Some((ordinal, it.message.hold.filter(|_| it.is_heard())?, it.address))
        };
        let asking: Vec<_> = self.pooler.instances.borrow().iter().filter_map(asking).collect();
        let mut drained = self.pooler.drained.borrow().clone();
        let is_open =
            |drained: &BTreeMap<_, _>| asking.iter().any(|(it, hold, _)| drained.get(it) != Some(hold));
        if !is_open(&drained) {
            return Ok(false);
        }
        let servers = console.servers().await?;
        for &(ordinal, hold, address) in &asking {
            let gets_work =
                !self.paused && self.files.primary.is_some_and(|primary| primary.address == address);
            // A session keeps its connection between transactions, so there is nothing to wait for.
            let is_busy = self.pooler.mode == PoolMode::Transaction
                && servers.iter().any(|server| server.address == Some(address) && server.client.is_some());
            if !gets_work && !is_busy {
                drained.insert(ordinal, hold);
            }
        }
        let is_open = is_open(&drained);
        send_if_changed(&self.pooler.drained, drained);
        Ok(is_open)
    }
}

/// The roles that were locked or dropped, or whose password has changed or expired.
fn ended_logins(old: &Logins, new: &Logins) -> BTreeSet<String> {
    let ended = old.verifiers.iter().filter(|(role, verifier)| new.verifiers.get(*role) != Some(verifier));
    ended.map(|(role, _)| role.clone()).collect()
}
