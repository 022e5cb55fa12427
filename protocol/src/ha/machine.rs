//! An instance's memory, and how steps change it.

use super::decide;
use crate::{
    Data, Heartbeat, History, Member, Ordinal, Position, Record, Serial, Stance, Stored, SyncList, Term,
    ha::{Age, Decision, Health, Intent, Step, StepResult, View},
};

/// Only `stored` outlives a crash.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    pub(crate) ordinal: Ordinal,
    pub(crate) stored: Stored,
    pub(crate) server: Server,
    pub(crate) wal: Wal,
    pub(crate) history: History,
    /// What a step has put in PGDATA, until that is stored. A crash forgets it, and the step runs again.
    pub(crate) built: Option<Data>,
    pub(crate) sync: Sync,
    /// The serial of this instance's last write, if it returned success. No earlier write can land.
    pub(crate) settled: Option<Serial>,
    /// Why the primary was stopped, if on purpose.
    pub(crate) intent: Option<Intent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Server {
    Stopped,
    Standby,
    Promoting,
    Primary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wal {
    Unmeasured,
    Fenced(Position),
    /// These two hold the position from before the fetch.
    Fetching(Position),
    Fetched(Position),
    Following(Term),
}

/// What is known of the running PostgreSQL's synchronous replication.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Sync {
    /// `None` after a failed reload.
    pub loaded: Option<SyncList>,
    /// No commit passes without a standby.
    pub gated: bool,
    /// This standby holds every acknowledged commit, and no other can release one.
    pub proven: Option<Member>,
}

impl Sync {
    fn starting_with(list: &SyncList) -> Self {
        Self { loaded: Some(list.clone()), gated: *list != SyncList::Off, proven: None }
    }
}

impl Machine {
    /// An instance whose PostgreSQL is not running.
    pub fn new(ordinal: Ordinal, stored: Stored) -> Self {
        Self {
            ordinal,
            stored,
            server: Server::Stopped,
            wal: Wal::Unmeasured,
            history: History::default(),
            built: None,
            sync: Sync::default(),
            settled: None,
            intent: None,
        }
    }

    pub fn member(&self) -> Member {
        Member { ordinal: self.ordinal, id: self.stored.id }
    }

    pub fn stored(&self) -> &Stored {
        &self.stored
    }

    pub fn record(&self) -> Option<&Record> {
        self.stored.record.as_ref()
    }

    pub fn server(&self) -> Server {
        self.server
    }

    /// Whether a switch to the restored copy has begun, and may have landed or may still land. The copy must stay.
    pub fn may_have_switched(&self) -> bool {
        let leads = |record: &Record| record.primary() == Some(self.member());
        matches!(self.intent, Some(Intent::Restore { .. }))
            || self
                .record()
                .is_some_and(|record| leads(record) && self.stored.primary_term != Some(record.term))
    }

    pub fn decide(&self, view: &View) -> Decision {
        decide::decide(self, view)
    }

    pub fn heartbeat(&self, view: &View) -> Heartbeat {
        let record = self.record();
        let stance = match (self.server, self.wal) {
            (Server::Primary, _) => Stance::Primary,
            _ if decide::must_rebuild(self, view) => Stance::Diverged,
            (_, Wal::Fenced(position)) => Stance::Fenced(position),
            (_, Wal::Fetching(position) | Wal::Fetched(position)) => Stance::Fetching(position),
            (_, Wal::Following(term)) if record.is_some_and(|record| record.term == term) => {
                Stance::Following
            }
            _ => Stance::Other,
        };
        let resigned = decide::has_resigned(self, view);
        Heartbeat {
            member: self.member(),
            data: self.stored.data,
            system: record.and_then(|record| record.system),
            term: record.map(|record| record.term).unwrap_or_default(),
            serial: record.map(|record| record.serial).unwrap_or_default(),
            timeline: record.map(|record| record.timeline).unwrap_or_default(),
            stance,
            history: self.history.clone(),
            healthy: view.postgres != Health::Hung && !resigned,
            answers: view.postgres == Health::Answers && self.server != Server::Stopped,
            leaving: view.leaving.is_some(),
            lost_primary: decide::has_lost_primary(self, view),
            collation_changed: view.collation_changed,
            resigned,
            hears_no_voter: stance == Stance::Primary && view.silence >= Age::Brief,
            replay_lag: view.replay_lag,
            lacks_slots: view.lacks_slots,
        }
    }

    /// Call before a step has any effect. It forgets whatever the step may make untrue.
    pub fn begin(&mut self, step: &Step) {
        match step {
            Step::Write(_) | Step::Switch(_) => self.settled = None,
            Step::Initialise | Step::Clone(_) | Step::Rewind(_) | Step::Install => self.wal = Wal::Unmeasured,
            Step::StartFenced => self.server = Server::Standby,
            Step::Fetch { .. } => {
                if let Wal::Fenced(position) = self.wal {
                    self.wal = Wal::Fetching(position);
                }
            }
            Step::Follow(_) => {
                self.server = Server::Standby;
                self.wal = self.record().map_or(Wal::Unmeasured, |record| Wal::Following(record.term));
            }
            Step::Promote { list, .. } | Step::Resume(list) => {
                self.server =
                    if matches!(step, Step::Resume(_)) { Server::Primary } else { Server::Promoting };
                self.wal = Wal::Unmeasured;
                self.sync = Sync::starting_with(list);
                self.intent = None;
            }
            Step::Reload(list) => {
                self.sync =
                    Sync { loaded: None, gated: self.sync.gated && *list != SyncList::Off, proven: None };
            }
            Step::StepDown(intent) => self.intent = Some(*intent),
            Step::Store(_) | Step::Fence | Step::CloseGate | Step::Barrier(_) | Step::Stop | Step::Exit => {}
            Step::ArchiveWal => {}
        }
    }

    /// Call when a step has ended or was abandoned.
    pub fn finish(&mut self, step: &Step, outcome: StepResult) {
        match (step, outcome) {
            (Step::Store(stored), StepResult::Done) => self.note_stored(stored),
            (Step::Write(record), StepResult::Done) => self.settled = Some(record.serial),
            (Step::Initialise, StepResult::Built(system)) => self.built = Some(Data::Fresh(system)),
            (Step::Clone(_) | Step::Install, StepResult::Built(system)) => {
                self.built = Some(Data::Complete(system))
            }
            (Step::ArchiveWal, StepResult::Done) => self.intent = Some(Intent::Restore { archived: true }),
            (Step::ArchiveWal, _) => self.intent = Some(Intent::Resume),
            (Step::Fence, StepResult::Measured { history, end }) => {
                self.wal = Wal::Fenced(Position { timeline: history.current, lsn: end });
                self.history = history;
            }
            (Step::Fetch { .. }, _) => self.end_fetch(),
            (Step::Follow(_), StepResult::Failed) => self.wal = Wal::Unmeasured,
            (Step::Promote { .. } | Step::Resume(_), StepResult::Leads(history)) => {
                if self.server != Server::Stopped {
                    self.server = Server::Primary;
                }
                self.history = history;
            }
            // It may be half promoted, so it must win again.
            (Step::Promote { .. }, _) => self.settled = None,
            (Step::Reload(list), StepResult::Done) => self.sync.loaded = Some(list.clone()),
            (Step::CloseGate, StepResult::Done) => self.sync.gated = true,
            (Step::Barrier(member), StepResult::Done) => self.sync.proven = Some(*member),
            _ => {}
        }
    }

    /// Call when every PostgreSQL process is gone, or a step failed to start one. Finish a running
    /// `Promote`, `Resume`, `Follow` or `StartFenced` first.
    pub fn exited(&mut self) {
        self.server = Server::Stopped;
        self.sync = Sync::default();
        self.settled = None;
        self.end_fetch();
        if matches!(self.wal, Wal::Following(_)) {
            self.wal = Wal::Unmeasured;
        }
    }

    fn end_fetch(&mut self) {
        if let Wal::Fetching(position) = self.wal {
            self.wal = Wal::Fetched(position);
        }
    }

    fn note_stored(&mut self, stored: &Stored) {
        if self.stored.data != stored.data {
            self.built = None;
        }
        // A rewound copy may have streamed from an earlier primary, so it is measured like any other.
        if self.stored.data.is_complete() != stored.data.is_complete() {
            self.wal = Wal::Unmeasured;
        }
        if self.record().map(|record| record.term) != stored.record.as_ref().map(|record| record.term) {
            self.intent = None;
        }
        self.stored = stored.clone();
    }
}
