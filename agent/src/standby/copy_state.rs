//! What an instance remembers of its copy of the source. Heartbeats carry it, so it outlasts a change of leader.

use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::decide::View;
use crate::{
    postgres::lineage::Relation,
    volume::{self, Volume},
};

const FILE: &str = "standby.json";
const VERSION: u32 = 1;

/// Why streaming cannot bring a copy any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    WalGone,
    Forked,
    #[serde(other)]
    RolledBack,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
pub struct Evidence<'a> {
    pub source: &'a str,
    pub relation: Option<Relation>,
    pub wal_is_gone: bool,
    /// The source sends WAL that does not continue the copy's.
    pub wal_is_invalid: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    state: CopyState,
}

impl CopyState {
    /// The copy holds commits that the source lacks.
    pub fn has_diverged(&self) -> bool {
        matches!(self.fault, Some(Fault::Forked | Fault::RolledBack))
    }

    /// The state after this turn. Pure.
    pub fn next(&self, view: &View, evidence: Evidence) -> Self {
        if !view.leads() {
            return self.of_follower(view).clone();
        }
        let known = self.fault.filter(|_| self.source.as_ref().is_none_or(|it| it == evidence.source));
        let fault = match (known, evidence.relation) {
            _ if !view.own.beat.data.is_whole() => None,
            (Some(Fault::RolledBack), _) | (_, Some(Relation::RolledBack)) => Some(Fault::RolledBack),
            (_, Some(Relation::Forked)) | (Some(Fault::Forked), None) => Some(Fault::Forked),
            (Some(Fault::Forked), Some(Relation::Includes | Relation::Lags)) => None,
            (_, Some(Relation::Includes)) if evidence.wal_is_invalid => Some(Fault::RolledBack),
            _ if view.own.note.streams => None,
            _ if evidence.wal_is_gone => Some(Fault::WalGone),
            _ => known,
        };
        Self { rebuilds: self.rebuilds, fault, source: fault.map(|_| evidence.source.to_owned()) }
    }

    fn of_follower<'a>(&'a self, view: &'a View) -> &'a Self {
        let Some(leader) = view.leading_peer().filter(|leader| leader.beat.answers) else { return self };
        let theirs = &leader.note.copy;
        let is_news = theirs.fault.is_some() && self.fault != Some(Fault::RolledBack);
        let is_cured = view.own.note.streams && leader.note.streams;
        let shares = theirs.rebuilds == self.rebuilds && (is_news || is_cured);
        if shares || !view.own.beat.data.is_whole() { theirs } else { self }
    }

    /// A file that cannot be read may have told of a divergence, so it counts as one.
    pub fn load(volume: &Volume) -> Self {
        let stored = match fs::read(volume.own_file(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Self::default(),
            text => text.ok().and_then(|text| serde_json::from_slice::<Stored>(&text).ok()),
        };
        stored.filter(|stored| stored.version <= VERSION).map(|stored| stored.state).unwrap_or_else(|| {
            tracing::error!("cannot read {FILE}, so the copy counts as diverged");
            Self { fault: Some(Fault::RolledBack), ..Self::default() }
        })
    }

    pub fn store(&self, volume: &Volume) -> io::Result<()> {
        let stored = Stored { version: VERSION, state: self.clone() };
        volume::replace_durably(&volume.own_file(FILE), &serde_json::to_vec(&stored)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_state_opens_and_an_unreadable_one_is_not_taken_for_none() {
        let root = tempfile::tempdir().unwrap();
        let volume = Volume::open(root.path()).unwrap();
        assert_eq!(CopyState::load(&volume), CopyState::default());
        let state = CopyState { rebuilds: 2, fault: Some(Fault::WalGone), source: Some("old:5432".into()) };
        state.store(&volume).unwrap();
        let sample = r#"{"version":1,"rebuilds":2,"fault":"WalGone","source":"old:5432"}"#;
        assert_eq!(fs::read_to_string(volume.own_file(FILE)).unwrap(), sample);
        assert_eq!(CopyState::load(&volume), state);
        for text in ["{", r#"{"version":2}"#] {
            fs::write(volume.own_file(FILE), text).unwrap();
            assert!(CopyState::load(&volume).has_diverged(), "{text}");
        }
    }
}
