//! The whole state, and what happens to it while nothing goes wrong.

use std::sync::Arc;

use pgkeel_protocol::{
    Durability, Heartbeat, InstanceId, Member, Ordinal, Policy, Pvc, PvcId, Record, Seen, Stored, SystemId,
    Term,
    ha::{Machine, Rewind, Step, Wait},
};

use crate::{
    clock::Clocks,
    faults::Trouble,
    postgres::{Entry, Files, Postgres, Primary},
    promises::Breach,
    restores::Restores,
    rules::Rule,
};

/// More steps than any recovery takes with no time passing.
const MOST_STEPS: usize = 600;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub nodes: Vec<Node>,
    pub policy: Policy,
    pub rebuild: Option<Member>,
    pub restore: Restores,
    pub record: Seen,
    /// The record's resourceVersion.
    pub version: u16,
    /// Writes without a reply that can still land.
    pub late: Vec<Record>,
    pub troubles: Vec<Trouble>,
    pub promotions: u8,
    /// The term of the last record that named a primary.
    pub last_victory: Term,
    /// The log up to the last acknowledged commit.
    pub acknowledged: Vec<Entry>,
    pub past: Past,
    pub breach: Option<Breach>,
    pub without: Option<Rule>,
    /// Faults still to come.
    pub budget: u8,
    pub next_turn: usize,
    /// No agent can do anything until time passes.
    pub idle: bool,
    /// Since the last fault or repair.
    pub ticks: u8,
}

/// What the promises need to know of earlier faults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Past {
    pub began_at_rest: bool,
    /// Counted up to two.
    pub faults: u8,
    /// There was more than requests and slow standbys.
    pub unplanned: bool,
    /// Some agent was late, or misjudged the time.
    pub bad_timing: bool,
    pub forced: bool,
    pub wiped: bool,
    pub record_deleted: bool,
    /// Something has happened that no rewind can undo.
    pub may_clone: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// Its zone and its Kubernetes node.
    pub place: (u8, u8),
    /// The volume's claim, and what is on it.
    pub pvc: PvcId,
    pub stored: Stored,
    pub files: Files,
    /// The database of the copy that a restore has built here.
    pub restored: Option<SystemId>,
    pub rewind: Rewind,
    pub replay_lag: u8,
    pub lacks_slots: bool,
    pub postgres: Postgres,
    /// For how long PostgreSQL has been frozen.
    pub hung: Option<u8>,
    /// Its image sorts text differently than the indexes were built.
    pub collation_changed: bool,
    pub agent: Agent,
}

/// What a crash erases.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Agent {
    pub machine: Machine,
    pub running: Option<Running>,
    pub wait: Option<Wait>,
    pub seen: Seen,
    pub version: u16,
    pub api_failed: bool,
    pub pvcs: Option<Vec<Pvc>>,
    pub beat: Option<Arc<Heartbeat>>,
    pub heard: Vec<Option<Arc<Heartbeat>>>,
    pub clocks: Clocks,
    pub restart: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Running {
    pub step: Step,
    /// A write's resourceVersion, or a barrier's LSN.
    pub mark: usize,
}

impl Agent {
    pub fn new(i: usize, size: usize, stored: Stored) -> Self {
        Self {
            machine: Machine::new(ordinal(i), stored),
            running: None,
            wait: None,
            seen: Seen::Unknown,
            version: 0,
            api_failed: false,
            pvcs: None,
            beat: None,
            heard: vec![None; size],
            clocks: Clocks::default(),
            restart: false,
        }
    }
}

impl Node {
    pub fn primary(&mut self) -> &mut Primary {
        match &mut self.postgres {
            Postgres::Primary(primary) => primary,
            other => panic!("a step for a primary was asked of {other:?}"),
        }
    }
}

pub fn ordinal(i: usize) -> Ordinal {
    Ordinal(i as u16)
}

impl World {
    /// Empty volumes and an empty record.
    pub fn new(size: usize, durability: Durability) -> Self {
        let node = |i| {
            let pvc = PvcId(i as u32);
            let stored = Stored { id: InstanceId { nonce: 0, pvc }, ..Stored::default() };
            let agent = Agent::new(i, size, stored.clone());
            Node {
                place: (i as u8, i as u8),
                pvc,
                stored,
                files: Files::default(),
                restored: None,
                rewind: Rewind::Possible,
                replay_lag: 0,
                lacks_slots: false,
                postgres: Postgres::Stopped,
                hung: None,
                collation_changed: false,
                agent,
            }
        };
        Self {
            nodes: (0..size).map(node).collect(),
            policy: Policy {
                instances: size as u16,
                durability,
                failover_enabled: true,
                ..Policy::default()
            },
            rebuild: None,
            restore: Restores::default(),
            record: Seen::Empty,
            version: 0,
            late: Vec::new(),
            troubles: Vec::new(),
            promotions: 0,
            last_victory: Term(0),
            acknowledged: Vec::new(),
            past: Past::default(),
            breach: None,
            without: None,
            budget: 0,
            next_turn: 0,
            idle: false,
            ticks: 0,
        }
    }

    pub fn current(&self) -> Option<&Record> {
        match &self.record {
            Seen::Holds(record) => Some(record),
            Seen::Empty | Seen::Unknown => None,
        }
    }

    pub fn set_record(&mut self, record: Seen) {
        if let Seen::Holds(record) = &record {
            self.forgive(record);
            self.note_switch(record);
            if record.primary().is_some() {
                self.last_victory = record.term;
            }
        }
        self.record = record;
        self.version += 1;
        self.late.clear();
    }

    /// Lets the next agent that has something to do take one turn.
    pub fn advance(&mut self) {
        let size = self.nodes.len();
        let first = self.next_turn;
        let acted = (first..first + size).map(|i| i % size).find(|&i| self.turn(i, None));
        self.next_turn = acted.map_or(0, |i| (i + 1) % size);
        self.idle = acted.is_none();
    }

    pub fn run_until_idle(&mut self) {
        for _ in 0..MOST_STEPS {
            if self.idle || self.breach.is_some() {
                return;
            }
            self.advance();
        }
        self.breach(Breach::Livelock);
    }

    pub fn run_until_rest(&mut self) {
        self.run_until_idle();
        while self.breach.is_none() && !self.is_at_rest() {
            self.tick();
            self.run_until_idle();
        }
    }

    /// Nothing more happens, however long one waits.
    pub fn is_at_rest(&self) -> bool {
        self.idle && self.next_alarm().is_none()
    }

    /// Call after every change.
    pub fn changed(&mut self) {
        self.idle = false;
        self.flow();
        self.check_promises();
    }

    /// One line for each instance, for the report of a failure.
    pub fn describe(&self) -> String {
        let mut text = format!("  {:?}\n  {:?}, late {:?}\n", self.record, self.troubles, self.late);
        for (i, Node { stored, files, postgres, agent, .. }) in self.nodes.iter().enumerate() {
            let stance = agent.beat.as_ref().map(|beat| beat.stance);
            text += &format!(
                "  {i}: {} {:?} at {}, {postgres:?}, {stance:?}, {:?}, {:?}\n",
                stored.id,
                stored.data,
                files.end(),
                agent.running,
                agent.wait
            );
        }
        text
    }
}
