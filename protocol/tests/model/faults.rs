//! Everything that can go wrong, and what users can ask for. Each costs one from the budget.

use pgkeel_protocol::{
    Durability, InstanceId, PvcId, Request, Seen, Stored,
    ha::{Step, StepResult},
};

use crate::{
    postgres::{Files, Postgres},
    rules::Rule,
    world::{Agent, World, ordinal},
};

/// A fault that lasts until it is repaired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Trouble {
    Down(usize),
    /// It reaches neither its peers nor the API server.
    Cut(usize),
    /// It reaches only the API server.
    Apart(usize),
    Split(usize, usize),
    /// The first cannot connect to the second: it is not heard there, and gets no WAL from there.
    OneWay(usize, usize),
    /// Nobody can connect to it.
    NoIngress(usize),
    NoApi(usize),
    /// The same, for so long that a primary gives way.
    CutOff(usize),
    ApiDown,
    /// The agent stands still, while its PostgreSQL runs.
    Frozen(usize),
    /// The agent sends heartbeats, but takes no step.
    Slow(usize),
    StaleWatch(usize),
    /// Others keep hearing what it said last.
    StaleBeats(usize),
    /// It stays connected, but receives no WAL.
    Lag(usize),
    /// For a moment, it takes every timeout for long past.
    Hasty(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The step has its effect, and reports a failure. For a write, that is a lost reply.
    Fails,
    /// The write reports a failure, and may land later.
    LateWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Begin(Trouble),
    Step(usize, Mishap),
    Crash(usize),
    CrashAll,
    PostgresCrash(usize),
    PostgresHang(usize),
    Strand(usize),
    Wipe {
        node: usize,
        new_pvc: bool,
    },
    DeleteRecord,
    /// Time passes although agents have work to do.
    Rush,
    Leave(usize),
    Restart(usize),
    Switchover(Option<usize>),
    Force(usize),
    Rebuild(usize),
    /// Asks for a restore in place.
    Restore,
    WithdrawRestore,
    Change(Durability),
}

pub const MODES: [Durability; 3] = [Durability::Preferred, Durability::Required, Durability::Asynchronous];

impl World {
    pub fn has(&self, trouble: Trouble) -> bool {
        self.troubles.contains(&trouble)
    }

    pub fn add(&mut self, trouble: Trouble) {
        self.troubles.push(trouble);
        self.troubles.sort();
    }

    /// Whether `i` can connect to `j`.
    pub fn linked(&self, i: usize, j: usize) -> bool {
        !self.troubles.iter().any(|&trouble| match trouble {
            Trouble::Cut(k) | Trouble::Apart(k) => k == i || k == j,
            Trouble::Split(a, b) => (a, b) == (i.min(j), i.max(j)),
            Trouble::OneWay(a, b) => (a, b) == (i, j),
            Trouble::NoIngress(k) => k == j,
            _ => false,
        })
    }

    pub fn reaches_api(&self, i: usize) -> bool {
        use Trouble::*;
        ![Cut(i), NoApi(i), CutOff(i), ApiDown].into_iter().any(|trouble| self.has(trouble))
    }

    pub fn possible_faults(&self) -> Vec<Fault> {
        use Trouble::*;
        let size = self.nodes.len();
        let mut faults = vec![Fault::CrashAll, Fault::Begin(ApiDown)];
        faults.extend(MODES.into_iter().filter(|&mode| mode != self.policy.durability).map(Fault::Change));
        faults.extend(self.current().map(|_| Fault::DeleteRecord));
        faults.extend((!self.idle).then_some(Fault::Rush));
        let primary = self.current().and_then(|record| record.primary());
        faults.extend(primary.map(|_| Fault::Switchover(None)));
        faults.extend(self.restore.request.map(|_| Fault::WithdrawRestore));
        for (i, node) in self.nodes.iter().enumerate() {
            faults.extend([false, true].map(|new_pvc| Fault::Wipe { node: i, new_pvc }));
            if self.has(Down(i)) {
                continue;
            }
            let lasting = [Down, Cut, Apart, NoApi, Frozen, Slow, StaleWatch, StaleBeats, Lag, Hasty];
            faults.extend(lasting.map(|trouble| Fault::Begin(trouble(i))));
            faults.extend((i + 1..size).filter(|_| size > 2).map(|j| Fault::Begin(Split(i, j))));
            faults.extend((0..size).filter(|&j| j != i).map(|j| Fault::Begin(OneWay(i, j))));
            faults.extend((size > 2).then_some(Fault::Begin(NoIngress(i))));
            faults.extend(primary.filter(|it| it.ordinal == ordinal(i)).map(|_| Fault::Begin(CutOff(i))));
            faults.extend([Fault::Crash(i), Fault::Force(i)]);
            faults.extend(node.agent.clocks.leaving.is_none().then_some(Fault::Leave(i)));
            faults.extend(primary.filter(|it| it.ordinal != ordinal(i)).map(|_| Fault::Switchover(Some(i))));
            faults.extend(primary.filter(|it| it.ordinal != ordinal(i)).map(|_| Fault::Rebuild(i)));
            if self.runs(i) {
                faults.extend([Fault::PostgresCrash(i), Fault::PostgresHang(i)]);
                let leads = matches!(node.postgres, Postgres::Primary(_));
                faults.push(if leads { Fault::Restart(i) } else { Fault::Strand(i) });
            }
            if matches!(
                node.agent.running.as_ref().map(|it| &it.step),
                Some(Step::Write(_) | Step::Switch(_))
            ) {
                faults.push(Fault::Step(i, Mishap::LateWrite));
            }
            faults.extend((!self.idle).then_some(Fault::Step(i, Mishap::Fails)));
        }
        faults.retain(|fault| !matches!(fault, Fault::Begin(trouble) if self.has(*trouble)));
        faults
    }

    pub fn inflict(&mut self, fault: Fault) {
        use Trouble::*;
        self.past.faults = (self.past.faults + 1).min(2);
        self.past.unplanned |= !matches!(
            fault,
            Fault::Switchover(_) | Fault::Change(_) | Fault::Restart(_) | Fault::Begin(Lag(_))
        );
        self.past.bad_timing |= matches!(
            fault,
            Fault::Rush | Fault::Begin(Frozen(_) | Slow(_) | StaleWatch(_) | StaleBeats(_) | Hasty(_))
        );
        self.past.may_clone |=
            matches!(fault, Fault::Wipe { .. } | Fault::Strand(_) | Fault::Rebuild(_) | Fault::Restore);
        self.ticks = 0;
        match fault {
            Fault::Begin(trouble) => {
                if let Down(i) = trouble {
                    self.crash(i);
                }
                self.add(trouble);
            }
            Fault::Step(i, mishap) => _ = self.turn(i, Some(mishap)),
            Fault::Crash(i) => self.crash(i),
            Fault::CrashAll => (0..self.nodes.len()).for_each(|i| self.crash(i)),
            Fault::PostgresCrash(i) => {
                let running = &mut self.nodes[i].agent.running;
                if let Some(running) =
                    running.take_if(|running| !matches!(running.step, Step::Write(_) | Step::Switch(_)))
                {
                    self.finish(i, &running.step, StepResult::Failed);
                }
                self.postgres_exits(i);
            }
            Fault::PostgresHang(i) => self.nodes[i].hung = Some(0),
            Fault::Strand(i) => self.nodes[i].files.cannot_stream = true,
            Fault::Wipe { node, new_pvc } => self.wipe(node, new_pvc),
            Fault::DeleteRecord => {
                self.past.record_deleted = true;
                self.restore.replaced.clear();
                self.set_record(Seen::Empty);
            }
            Fault::Rush => self.tick(),
            Fault::Leave(i) => self.nodes[i].agent.clocks.leaving = Some(0),
            Fault::Restart(i) => self.nodes[i].agent.restart = true,
            Fault::Switchover(target) => {
                let request = |term| Request { term, target: target.map(ordinal) };
                self.policy.switchover = self.current().map(|record| request(record.term));
            }
            Fault::Force(i) => {
                self.past.forced = true;
                let term = self.nodes[i].stored.record.as_ref().map(|record| record.term);
                self.policy.forced_failover = term.map(|term| Request { term, target: Some(ordinal(i)) });
            }
            Fault::Rebuild(i) => self.rebuild = Some(self.nodes[i].agent.machine.member()),
            Fault::Restore => self.restore.request = self.current().and_then(|record| record.system),
            Fault::WithdrawRestore => self.restore.request = None,
            Fault::Change(durability) => self.policy.durability = durability,
        }
        self.changed();
    }

    pub fn repair(&mut self) {
        self.troubles.clear();
        self.ticks = 0;
        self.changed();
    }

    pub fn land(&mut self, write: usize) {
        self.set_record(Seen::Holds(self.late[write].clone()));
        self.changed();
    }

    /// The agent dies with its PostgreSQL, and starts again from its volume.
    pub fn crash(&mut self, i: usize) {
        if let Some(running) = self.nodes[i].agent.running.take() {
            self.abandon(i, running);
        }
        self.postgres_exits(i);
        self.settle_install(i);
        self.nodes[i].agent = Agent::new(i, self.nodes.len(), self.nodes[i].stored.clone());
    }

    fn wipe(&mut self, i: usize, new_pvc: bool) {
        self.past.wiped = true;
        let node = &mut self.nodes[i];
        if new_pvc {
            node.pvc = PvcId(node.pvc.0 + 0x10);
        }
        let nonce = node.stored.id.nonce + u32::from(self.without != Some(Rule::NewId));
        node.stored = Stored { id: InstanceId { nonce, pvc: node.pvc }, ..Stored::default() };
        (node.files, node.restored) = (Files::default(), None);
        self.crash(i);
    }
}
