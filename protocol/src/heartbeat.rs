//! What instances tell each other several times a second.

use serde::{Deserialize, Serialize};

use crate::{Data, History, Member, Position, Record, Serial, SystemId, Term, Timeline};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    pub member: Member,
    pub data: Data,
    /// These four are from the record on the sender's volume.
    pub system: Option<SystemId>,
    pub term: Term,
    pub serial: Serial,
    pub timeline: Timeline,
    pub stance: Stance,
    /// Of the sender's WAL, when it is fenced or primary.
    pub history: History,
    /// Its PostgreSQL is not hung.
    pub healthy: bool,
    /// Its PostgreSQL takes connections.
    pub answers: bool,
    pub leaving: bool,
    /// It has not heard a healthy primary for the timeout.
    pub lost_primary: bool,
    /// It would have to rebuild indexes before it could serve.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub collation_changed: bool,
    /// It is the primary, has stopped, and cannot open the election itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resigned: bool,
    /// It is the primary, and has heard none of its voters for a moment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hears_no_voter: bool,
    #[serde(default)]
    pub replay_lag: u8,
    /// A logical slot would be lost if it won.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_slots: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stance {
    /// It receives no WAL, and its WAL ends here.
    Fenced(Position),
    /// It was fenced here. Since then it has taken WAL only from fenced peers, and confirmed none.
    Fetching(Position),
    Following,
    /// It must be rewound or cloned, and waits until it is no voter.
    Diverged,
    Primary,
    #[default]
    #[serde(other)]
    Other,
}

impl Heartbeat {
    /// Whether the sender has stored this record's term.
    pub fn is_in(&self, record: &Record) -> bool {
        self.term == record.term && self.system == record.system
    }

    /// Whether this heartbeat of the primary ends its silence for `listener`.
    ///
    /// A primary that nobody can connect to is still heard. Its voters can tell, because it does not hear them.
    pub fn reassures(&self, listener: Member, record: &Record) -> bool {
        self.healthy && !(self.hears_no_voter && record.voters.contains(&listener))
    }

    /// A position at or beyond every commit that the sender confirmed or acknowledged before its term.
    pub fn fenced_at(&self) -> Option<Position> {
        match self.stance {
            Stance::Fenced(position) | Stance::Fetching(position) => Some(position),
            _ => None,
        }
    }
}
