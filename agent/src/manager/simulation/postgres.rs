//! PostgreSQL: WAL that forks, is synced late and streams, and the samples that the agent takes of it.

use std::time::Duration;

use pgkeel_protocol::{History, Lsn, Member, Position, SyncList, SystemId, Timeline};
use rustix::process::Pid;

use super::{faults::Fault, world::World};
use crate::postgres::{
    health::{
        disk_health::DiskHealth,
        monitor::{State, WalSender},
        readers::Replay,
    },
    maintenance::MaintenanceRole,
    replication::topology::UpstreamInfo,
};

/// Commits that wait for a standby. Further clients queue behind them.
const CLIENTS: u64 = 10;
const STALL_NOTICED_AFTER: Duration = Duration::from_secs(4);
/// A WAL receiver whose connection attempt hangs tries again after this long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// An LSN is the number of a commit.
#[derive(Clone, Debug, PartialEq)]
pub struct Wal {
    pub system: SystemId,
    pub history: History,
    pub end: u64,
}

impl Wal {
    pub fn position(&self) -> Position {
        Position { timeline: self.history.current, lsn: Lsn(self.end) }
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.system == other.system && self.history.includes(other.position()) && other.end <= self.end
    }

    pub fn up_to(&self, end: u64) -> Self {
        let mut wal = Self { end, ..self.clone() };
        while let Some(fork) = wal.history.forks.pop_if(|fork| fork.lsn.0 >= end) {
            wal.history.current = fork.timeline;
        }
        wal
    }

    pub fn fork(&mut self, timeline: Timeline) {
        self.history.forks.push(self.position());
        (self.history.current, self.end) = (timeline, self.end + 1);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Server {
    pub role: Role,
    /// It refuses sessions until its recovery ends.
    pub recovers_until: Duration,
    pub replayed: u64,
    pub streams: bool,
    pub connects_at: Duration,
    pub acknowledged: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Stopped,
    Standby(Option<Upstream>),
    Primary(SyncList),
    /// It takes no more commits, and still sends its WAL.
    ShuttingDown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Upstream {
    pub node: usize,
    pub confirms_as: Option<Member>,
}

impl World {
    pub fn wal_end(&self, i: usize) -> u64 {
        self.nodes[i].wal.as_ref().map_or(0, |wal| wal.end)
    }

    pub fn is_up(&self, i: usize) -> bool {
        let server = &self.nodes[i].server;
        server.role != Role::Stopped
            && self.now >= server.recovers_until
            && !self.has(Fault::PostgresHangs(i))
    }

    pub fn disk_works(&self, i: usize) -> bool {
        !self.has(Fault::DiskStalls(i)) && !self.has(Fault::DiskFails(i))
    }

    pub fn start_postgres(&mut self, i: usize, role: Role) {
        let recovers_until = self.now + self.random.heavy_tailed(Duration::from_secs(3), self.longest);
        self.nodes[i].server = Server { recovers_until, replayed: self.wal_end(i), ..Server::default() };
        let postmaster = &mut self.nodes[i].database.postmaster;
        (postmaster.pid, postmaster.crashed) = (Pid::from_raw(1), false);
        self.set_role(i, role);
    }

    pub fn set_role(&mut self, i: usize, role: Role) {
        let node = &mut self.nodes[i];
        (node.server.role, node.server.streams, node.server.connects_at) = (role, false, self.now);
        node.database.postmaster.epoch += 1;
        (node.database_version, node.next_sample) = (node.database_version + 1, self.now);
    }

    pub fn postgres_exits(&mut self, i: usize, crashed: bool) {
        self.faults.retain(|(fault, _)| *fault != Fault::PostgresHangs(i));
        let postmaster = &mut self.nodes[i].database.postmaster;
        if postmaster.pid.take().is_some() {
            postmaster.crashed = crashed;
            self.set_role(i, Role::Stopped);
        }
    }

    /// The standbys that stream from `i` under their own name, each with the WAL that it has synced.
    pub fn senders(&self, i: usize) -> impl Iterator<Item = (Member, u64)> {
        self.nodes.iter().filter(|node| node.server.streams).filter_map(move |node| match node.server.role {
            Role::Standby(Some(Upstream { node: from, confirms_as })) if from == i => {
                Some((confirms_as?, node.synced))
            }
            _ => None,
        })
    }

    pub fn run_postgres(&mut self, i: usize) {
        if !self.is_up(i) {
            return self.nodes[i].server.streams = false;
        }
        if self.disk_works(i) {
            self.nodes[i].synced = self.wal_end(i);
        }
        match self.nodes[i].server.role.clone() {
            Role::Primary(list) => self.commit(i, &list),
            Role::Standby(upstream) => self.receive(i, upstream),
            Role::ShuttingDown | Role::Stopped => {}
        }
    }

    fn commit(&mut self, i: usize, list: &SyncList) {
        let confirmed = match list {
            SyncList::Off => self.nodes[i].synced,
            SyncList::Nobody => 0,
            SyncList::Of(names) => self
                .senders(i)
                .filter(|(name, _)| names.contains(name))
                .map(|(_, lsn)| lsn)
                .max()
                .unwrap_or(0),
        };
        if confirmed > self.nodes[i].server.acknowledged {
            self.nodes[i].server.acknowledged = confirmed;
            self.acknowledge(i, confirmed);
        }
        let node = &mut self.nodes[i];
        if let Some(wal) = node.wal.as_mut().filter(|wal| wal.end < node.server.acknowledged + CLIENTS) {
            wal.end += 1;
        }
    }

    fn receive(&mut self, i: usize, upstream: Option<Upstream>) {
        if !self.has(Fault::SlowReplay(i)) {
            self.nodes[i].server.replayed = self.nodes[i].synced;
        }
        let Some(from) = upstream.map(|upstream| upstream.node) else { return };
        let (node, now) = (&self.nodes[i], self.now);
        // A WAL receiver starts only when replay has run out of WAL.
        let tries =
            node.server.streams || node.server.replayed == self.wal_end(i) && now >= node.server.connects_at;
        let sent = self.nodes[from].wal.as_ref().filter(|_| tries && self.is_up(from) && !node.wal_is_gone);
        let sent = sent.filter(|sent| node.wal.as_ref().is_some_and(|own| sent.contains(own)));
        let received = sent.map(|sent| sent.up_to(self.nodes[from].synced.max(self.wal_end(i))));
        let (is_linked, can_write) = (self.can_connect(i, from), self.disk_works(i));
        let node = &mut self.nodes[i];
        if tries && !is_linked {
            node.server.connects_at = now + CONNECT_TIMEOUT;
        }
        node.server.streams = received.is_some() && is_linked;
        if node.server.streams && can_write {
            node.wal = received;
        }
    }

    pub fn sample(&mut self, i: usize) {
        if self.now < self.nodes[i].next_sample {
            return;
        }
        let (state, disk) = (self.state_of(i), self.disk_health(i));
        let is_overloaded = self.has(Fault::Overload(i)) && self.is_up(i) && self.disk_works(i);
        // The slots keep what the standbys have not synced yet.
        let kept = self.nodes.iter().filter(|node| node.wal.is_some());
        let oldest_wal =
            kept.map(|node| if node.wal_is_gone { self.wal_end(i) } else { node.synced }).min().map(Lsn);
        let probe = match self.nodes[i].database_requests.role {
            MaintenanceRole::Standby { primary, stuck: true, .. } => {
                let is_reached = self.can_connect(i, primary.0.into()) && self.is_up(primary.0.into());
                Some(if is_reached { Ok(()) } else { Err("timeout expired".to_owned()) })
            }
            _ => None,
        };
        let node = &mut self.nodes[i];
        let database = &mut node.database;
        (database.disk, database.maintenance.probe_primary) = (disk, probe);
        database.maintenance.upstream_info = Some(UpstreamInfo { oldest_wal, ..UpstreamInfo::default() });
        if is_overloaded {
            database.sample.overloaded += 1;
        } else {
            database.sample.count += u64::from(state != State::Silent);
            (database.sample.state, database.sample.epoch) = (state, database.postmaster.epoch);
        }
        let interval = if node.database_requests.fast_samples { 100 } else { 1000 };
        (node.next_sample, node.database_version) =
            (self.now + Duration::from_millis(interval), node.database_version + 1);
    }

    fn disk_health(&self, i: usize) -> DiskHealth {
        match self.lasted(Fault::DiskStalls(i)) {
            _ if self.has(Fault::DiskFails(i)) => DiskHealth::Failed("Read-only file system".into()),
            Some(lasted) if lasted >= STALL_NOTICED_AFTER => DiskHealth::Stalled,
            _ => DiskHealth::Working,
        }
    }

    fn state_of(&self, i: usize) -> State {
        let (node, server) = (&self.nodes[i], &self.nodes[i].server);
        match server.role {
            Role::Stopped => State::Silent,
            _ if self.has(Fault::PostgresHangs(i)) => State::Silent,
            _ if !self.is_up(i) => State::Refusing { starved_at: None },
            Role::ShuttingDown => State::Refusing { starved_at: None },
            Role::Primary(_) if self.disk_health(i).is_faulty() => State::Silent,
            Role::Primary(_) => State::Primary {
                flushed: Lsn(node.synced),
                senders: self
                    .senders(i)
                    .map(|(to, lsn)| WalSender { to, streaming: true, flushed: Lsn(lsn) })
                    .collect(),
            },
            Role::Standby(_) => State::Standby {
                streaming: server.streams,
                replay: if server.replayed < node.synced { Replay::Busy } else { Replay::WaitsForWal },
                replayed: Lsn(server.replayed),
                received: Lsn(node.synced),
            },
        }
    }
}
