//! What can go wrong, and what users can ask for.

use std::{sync::Arc, time::Duration};

use pgkeel_protocol::{InstanceId, Request, Stored};

use super::{postgres::Role, world::World};
use crate::setup::example_setup;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    // These last.
    /// The node is down, and its unsynced WAL is lost.
    PowerCut(usize),
    PowerCutOfAll,
    /// It reaches neither its peers nor the API server.
    Isolated(usize),
    /// The first cannot connect to the second: it is not heard there, and gets no WAL from there.
    OneWay(usize, usize),
    NoApi(usize),
    ApiDown,
    AgentFrozen(usize),
    PostgresHangs(usize),
    /// PostgreSQL works, and has no time for the agent's queries.
    Overload(usize),
    DiskStalls(usize),
    DiskFails(usize),
    /// One record takes this long to replay.
    SlowReplay(usize),
    SlowClones,
    ClonesFail,

    // These take a moment.
    AgentCrash(usize),
    PostgresCrash(usize),
    StreamBreaks(usize),
    PodDeleted(usize),
    Switchover,
    WalGone(usize),
    Wipe(usize),
}

pub struct Scheduled {
    pub fault: Fault,
    pub after: Duration,
    pub lasts: Duration,
}

impl World {
    pub fn has(&self, fault: Fault) -> bool {
        self.lasted(fault).is_some()
    }

    pub fn lasted(&self, fault: Fault) -> Option<Duration> {
        self.faults.iter().find(|(it, _)| *it == fault).map(|(_, began)| self.now - *began)
    }

    pub fn can_connect(&self, from: usize, to: usize) -> bool {
        self.faults.iter().all(|(fault, _)| match *fault {
            Fault::Isolated(i) => i != from && i != to,
            fault => fault != Fault::OneWay(from, to),
        })
    }

    pub fn reaches_api(&self, i: usize) -> bool {
        self.faults
            .iter()
            .all(|(fault, _)| ![Fault::Isolated(i), Fault::NoApi(i), Fault::ApiDown].contains(fault))
    }

    pub fn plan_round(&mut self) -> Vec<Scheduled> {
        use Fault::*;
        let (size, primary) = (self.nodes.len(), self.primary().unwrap());
        let standby = (primary + 1 + self.random.below(size - 1)) % size;
        // Beside a lost volume, another fault may rightly leave the cluster waiting for a person.
        let planned = match self.random.below(20) {
            0 => vec![
                Wipe(standby),
                [SlowClones, ClonesFail, StreamBreaks(standby), ApiDown][self.random.below(4)],
            ],
            1 => vec![WalGone(standby)],
            _ => (0..=self.random.below(3)).map(|_| self.any_fault(primary)).collect(),
        };
        let schedule = |fault| Scheduled {
            fault,
            after: self.random.between(Duration::from_millis(50), Duration::from_secs(8)),
            lasts: self.random.heavy_tailed(Duration::from_secs(80), self.longest),
        };
        planned.into_iter().map(schedule).collect()
    }

    fn any_fault(&mut self, primary: usize) -> Fault {
        use Fault::*;
        let size = self.nodes.len();
        let i = if self.random.below(2) == 0 { primary } else { self.random.below(size) };
        let other = (i + 1 + self.random.below(size - 1)) % size;
        let of_one = [
            PowerCut,
            Isolated,
            NoApi,
            AgentFrozen,
            PostgresHangs,
            Overload,
            DiskStalls,
            DiskFails,
            SlowReplay,
        ];
        let of_one = of_one.into_iter().chain([AgentCrash, PostgresCrash, StreamBreaks, PodDeleted]);
        let others = [PowerCutOfAll, OneWay(i, other), OneWay(other, i), ApiDown, Switchover];
        let all: Vec<_> = of_one.map(|fault| fault(i)).chain(others).collect();
        all[self.random.below(all.len())]
    }

    pub fn begin_fault(&mut self, fault: Fault) {
        self.log(format!("{fault:?} begins"));
        self.counts.faults += 1;
        self.faults.push((fault, self.now));
        match fault {
            Fault::PowerCut(i) => self.cut_power(i),
            Fault::PowerCutOfAll => (0..self.nodes.len()).for_each(|i| self.cut_power(i)),
            Fault::AgentCrash(i) => self.kill_agent(i),
            Fault::PostgresCrash(i) => self.postgres_exits(i, true),
            Fault::PostgresHangs(i) if self.nodes[i].server.role == Role::Stopped => drop(self.faults.pop()),
            Fault::StreamBreaks(i) => self.nodes[i].server.streams = false,
            Fault::PodDeleted(i) => self.nodes[i].asked_to_stop = true,
            Fault::Switchover => {
                let mut setup = example_setup();
                setup.config = self.setup.config.clone();
                setup.config.switchover = Some(Request { term: self.term(), target: None });
                self.setup = Arc::new(setup);
            }
            Fault::WalGone(i) => self.nodes[i].wal_is_gone = true,
            Fault::Wipe(i) => {
                self.kill_agent(i);
                let node = &mut self.nodes[i];
                let id = InstanceId { nonce: node.stored.id.nonce + 1, ..node.stored.id };
                (node.stored, node.wal, node.synced) = (Stored { id, ..Stored::default() }, None, 0);
            }
            _ => {}
        }
    }

    pub fn end_fault(&mut self, fault: Fault) {
        self.log(format!("{fault:?} ends"));
        self.faults.retain(|(it, _)| *it != fault);
    }

    fn cut_power(&mut self, i: usize) {
        self.kill_agent(i);
        let node = &mut self.nodes[i];
        node.wal = node.wal.as_ref().map(|wal| wal.up_to(node.synced));
    }
}
