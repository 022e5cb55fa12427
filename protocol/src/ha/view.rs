//! Everything that an instance observes, with time reduced to a few ages.

use serde::{Deserialize, Serialize};

use crate::{Heartbeat, Member, Ordinal, Policy, Position, Pvc, Seen, SystemId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    pub policy: Policy,
    /// The record as last read, watched or written.
    pub record: Seen,
    pub api: Api,
    /// This primary has long failed to reach the API server, while each of its voters does.
    pub cut_off: bool,
    /// The other instances that were heard within the timeout.
    pub peers: Vec<Peer>,
    /// Every PVC that may hold data. It is read only after a [`Wait`](crate::ha::Wait) that asks for it.
    pub pvcs: Option<Vec<Pvc>>,
    /// On a primary, since any voter was heard. Elsewhere, since the primary was heard and healthy.
    pub silence: Age,
    /// Since the stored record's term or lead last changed, or the agent started.
    pub lead_age: Age,
    /// Since the agent was asked to stop.
    pub leaving: Option<Age>,
    pub postgres: Health,
    /// This standby cannot go on by streaming, although it has not diverged.
    pub cannot_stream: bool,
    /// How far the rewind of this copy has come, if it has diverged.
    pub rewind: Rewind,
    /// Rises with the time that this standby would need to replay the WAL that it holds.
    pub replay_lag: u8,
    /// This standby has no copy of some logical slot yet.
    pub lacks_slots: bool,
    /// Someone wants this copy of the data replaced by a clone. Only a standby complies.
    pub rebuild: Option<Member>,
    /// This primary must restart in place, to lower a setting that its standbys may not lower first.
    /// Or this standby must, to load logical slots.
    pub restart: bool,
    /// This instance's image sorts text differently than its indexes were built.
    pub collation_changed: bool,
    /// A complete copy from a restore in place, beside this instance's data.
    pub restored: Option<RestoredCopy>,
    /// The databases that restores have replaced, on the way to the one that `record` names.
    pub replaced: Vec<SystemId>,
    /// Random, for a new id.
    pub nonce: u32,
}

impl View {
    pub(crate) fn peer(&self, member: Member) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.beat.member == member)
    }

    pub(crate) fn peer_at(&self, ordinal: Ordinal) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.beat.member.ordinal == ordinal)
    }
}

/// It has a system id of its own, so the old data is another database to every instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RestoredCopy {
    pub system: SystemId,
    pub replaces: SystemId,
    /// The restore is still asked for, and the primary may stop for it.
    pub wanted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Api {
    /// It answered a call that began within the timeout, so the record is at least that fresh.
    Confirmed,
    /// Nothing was asked lately.
    #[default]
    Unasked,
    /// The last call failed.
    Unreachable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Age {
    #[default]
    Fresh,
    /// Long enough for any healthy instance to have reacted.
    Brief,
    /// The failover timeout.
    Overdue,
    Twice,
    Thrice,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Health {
    /// Stopped, starting, stopping, or late with an answer.
    #[default]
    Busy,
    Answers,
    /// It has neither answered nor made progress for a limit well above the timeout.
    Hung,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Rewind {
    /// No attempt has finished. The next undoes what the last one changed.
    #[default]
    Possible,
    /// The copy is complete once it has replayed WAL up to here.
    Done(Position),
    /// It keeps failing, or cannot be repeated against the present primary.
    Impossible,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub beat: Heartbeat,
    pub distance: Distance,
    /// How it streams from this instance, if this one is the primary.
    pub progress: Streaming,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Distance {
    SameNode,
    SameZone,
    OtherZone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Streaming {
    /// It streams, and is close enough behind that commits can wait for it.
    InSync,
    /// It is connecting or catching up.
    Behind,
    /// It has not streamed, or not advanced, for too long.
    Stalled,
}
