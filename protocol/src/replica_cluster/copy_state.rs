//! What an instance remembers of its copy of the source. Heartbeats carry it, so it outlasts a change of leader.

use serde::{Deserialize, Serialize};

use super::View;
use crate::Relation;

/// Why streaming cannot bring a copy any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fault {
    WalGone,
    Forked,
    #[serde(other)]
    RolledBack,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CopyState {
    /// How often a `rebuild` has replaced the leader's copy. A copy with a lower count has been given up.
    pub rebuilds: u32,
    /// It stays while the source is away, since the commits are no less missing then.
    pub fault: Option<Fault>,
    /// The address of the source that the fault is about. None means any.
    pub source: Option<String>,
}

/// What the leader has just seen.
#[derive(Clone, Copy, Default)]
pub struct SourceCheck<'a> {
    pub source: &'a str,
    pub relation: Option<Relation>,
    pub wal_is_gone: bool,
    /// The source sends WAL that does not continue the copy's.
    pub wal_is_invalid: bool,
}

impl CopyState {
    /// The copy holds commits that the source lacks.
    pub fn has_diverged(&self) -> bool {
        matches!(self.fault, Some(Fault::Forked | Fault::RolledBack))
    }

    /// The state after this observation.
    pub fn next(&self, view: &View, check: SourceCheck) -> Self {
        if !view.leads() {
            return self.of_follower(view).clone();
        }
        let known = self.fault.filter(|_| self.source.as_ref().is_none_or(|it| it == check.source));
        let fault = match (known, check.relation) {
            _ if !view.own.beat.data.is_complete() => None,
            (Some(Fault::RolledBack), _) | (_, Some(Relation::RolledBack)) => Some(Fault::RolledBack),
            (_, Some(Relation::Forked)) | (Some(Fault::Forked), None) => Some(Fault::Forked),
            (Some(Fault::Forked), Some(Relation::Includes | Relation::Lags)) => None,
            (_, Some(Relation::Includes)) if check.wal_is_invalid => Some(Fault::RolledBack),
            _ if view.own.status.streams => None,
            _ if check.wal_is_gone => Some(Fault::WalGone),
            _ => known,
        };
        Self { rebuilds: self.rebuilds, fault, source: fault.map(|_| check.source.to_owned()) }
    }

    fn of_follower<'a>(&'a self, view: &'a View) -> &'a Self {
        let Some(leader) = view.leading_peer().filter(|leader| leader.beat.answers) else { return self };
        let theirs = &leader.status.copy;
        let is_news = theirs.fault.is_some() && self.fault != Some(Fault::RolledBack);
        let is_cured = view.own.status.streams && leader.status.streams;
        let shares = theirs.rebuilds == self.rebuilds && (is_news || is_cured);
        if shares || !view.own.beat.data.is_complete() { theirs } else { self }
    }
}
