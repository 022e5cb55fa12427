//! What the machine asks of the agent.

use derive_more::From;

use crate::{Cause, History, Lsn, Member, Ordinal, Position, Record, Stored, SyncList, SystemId, Timeline};

#[derive(Clone, Debug, PartialEq, Eq, Hash, From)]
pub enum Decision {
    Do(Step),
    Wait(Wait),
}

/// One step runs at a time. The agent keeps deciding meanwhile, and abandons the step when
/// [`Step::yields_to`] says so. An abandoned step has failed, and may have had any part of its effect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Replace what is stored on the volume, durably.
    Store(Stored),
    /// Compare-and-swap the view's record for this one. After a failure it may still land, at any time
    /// until another write succeeds.
    Write(Record),

    /// Erase PGDATA and run `initdb`. Ends in [`StepResult::Built`].
    Initialise,
    /// Replace PGDATA with a copy of the primary's. Ends in [`StepResult::Built`].
    Clone(Member),
    /// Run `pg_rewind` against the primary. The view tells what came of it.
    Rewind(Member),

    /// Store all the WAL of the stopped primary in the repository.
    ArchiveWal,
    /// A `Write` of the record that names the restored copy's database. It also notes which one that replaces.
    Switch(Record),
    /// Put the restored copy in PGDATA's place. Ends in [`StepResult::Built`]. An agent that starts after a part of
    /// it does the rest, and stores the outcome.
    Install,

    /// Cut off any source of WAL, and read where the WAL ends. Ends in [`StepResult::Measured`].
    Fence,
    /// Start PostgreSQL as a standby with no source.
    StartFenced,
    /// Stream from a fenced peer until `goal`, under a name that confirms no commit.
    Fetch { from: Ordinal, goal: Position },
    /// Stream from the primary under this instance's id. Starts PostgreSQL if need be.
    Follow(Member),

    /// Promote the running standby to this timeline, with this list. Ends in [`StepResult::Leads`].
    Promote { timeline: Timeline, list: SyncList },
    /// Start PostgreSQL as the primary that it was. Ends in [`StepResult::Leads`].
    Resume(SyncList),
    /// Ask PostgreSQL to load this list. Its processes take it up in their own time.
    Reload(SyncList),
    /// See a commit wait, which proves that no commit passes without a standby any more.
    CloseGate,
    /// See that no other standby can release a commit. Then read the flushed LSN, and wait until this
    /// one has flushed it.
    Barrier(Member),

    /// Stop the primary cleanly, while its standbys still stream.
    StepDown(Intent),
    /// Stop PostgreSQL: a primary at once, with its sessions, and a standby cleanly if it can.
    Stop,
    /// End the agent. PostgreSQL has stopped.
    Exit,
}

impl Step {
    /// Whether this running step is abandoned for `next`.
    pub fn yields_to(&self, next: &Decision) -> bool {
        match (self, next) {
            (_, Decision::Do(step)) if step == self => false,
            // Fencing a primary waits for no slow API server.
            (Self::Write(_), Decision::Do(Self::Stop)) => true,
            // These are short, and the machine must learn their outcome.
            (Self::Store(_) | Self::Write(_) | Self::Stop | Self::Fence | Self::Reload(_), _) => false,
            (Self::StartFenced | Self::Follow(_) | Self::Resume(_), _) => false,
            (Self::Switch(_) | Self::Install, _) => false,
            // A restore may take hours. It only makes data that can be erased, so a wait is no reason to give it up.
            (Self::Initialise, Decision::Wait(_)) => false,
            // A copy may take hours too, and a primary that is silent for a while may well go on.
            (Self::Clone(_) | Self::Rewind(_), Decision::Wait(_)) => false,
            // A write by the primary does not disturb them, so it is stored afterwards.
            (Self::Clone(_) | Self::Rewind(_), Decision::Do(Self::Store(next))) => {
                !next.record.as_ref().is_some_and(|record| self.copies_from(record))
            }
            _ => true,
        }
    }

    /// Whether it fills PGDATA from the primary's.
    pub fn copies(&self) -> bool {
        matches!(self, Self::Clone(_) | Self::Rewind(_))
    }

    fn copies_from(&self, record: &Record) -> bool {
        matches!(self, Self::Clone(from) | Self::Rewind(from) if record.primary() == Some(*from))
    }
}

/// What a primary does once it has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Intent {
    HandOver {
        cause: Cause,
        target: Option<Ordinal>,
    },
    Resume,
    /// It archives its last WAL, and switches to the restored copy.
    Restore {
        archived: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StepResult {
    Done,
    Failed,
    Built(SystemId),
    Measured { history: History, end: Lsn },
    Leads(History),
}

/// Why there is nothing to do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Wait {
    /// All is as it should be.
    Settled,
    /// For PostgreSQL, or for peers that are heard, to do their part.
    Progress,
    /// The record cannot be read.
    Record,
    /// The PVCs must be read.
    Pvcs,
    /// No primary can be chosen without these instances.
    Awaited(Vec<Ordinal>),
    /// The record is lost. The primary goes on until these instances are heard.
    RecordLost(Vec<Ordinal>),
    /// The primary is gone, and the spec forbids a failover.
    FailoverDisabled,
    /// This primary stopped itself: it does not reach the API server, and its voters do or are not heard.
    Isolated,
    /// The volume holds another database than the record's.
    ForeignData,
    /// The record is lost, and the volumes hold different databases.
    MixedData,
    /// The record says that there was data, and every volume is empty.
    DataLost,
}

impl Wait {
    /// Whether the view's PVCs should be kept fresh.
    pub fn needs_pvcs(&self) -> bool {
        !matches!(self, Self::Settled | Self::Progress | Self::Isolated)
    }
}
