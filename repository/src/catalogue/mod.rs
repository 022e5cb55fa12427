//! What an archive holds. `read` fetches it, and the rest is pure.

#[cfg(test)]
mod example;
mod plan;
mod reach;
mod read;
mod readable;
#[cfg(test)]
mod released;
mod retention;

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{agent::backup::VerifyOutcome, api::Method};
use pgkeel_protocol::{History, Timeline};
pub use plan::{Plan, Replay};
pub use retention::Pruning;

use crate::{ArchiveInfo, ArchiveName, BackupId, BackupInfo, Error, Segment, Verified, Watermark};

#[derive(Clone, Debug, PartialEq)]
pub struct Catalogue {
    pub name: ArchiveName,
    pub info: ArchiveInfo,
    /// The one that ended first comes first.
    pub backups: Vec<Backup>,
    pub partial: Vec<Partial>,
    /// Backups whose `backup.json` is damaged. They are neither offered nor removed.
    pub unreadable: BTreeMap<BackupId, Error>,
    /// Those that can be read. Timeline 1 has none.
    pub histories: BTreeMap<Timeline, History>,
    /// With the time at which each was stored.
    pub segments: BTreeMap<Segment, Timestamp>,
    /// The last of `segments`, if the archive has only the part that was written before the primary stopped.
    pub partial_segment: Option<Segment>,
    pub watermark: Option<Watermark>,
    pub leftovers: Vec<Leftover>,
}

impl Catalogue {
    pub fn empty(name: ArchiveName, info: ArchiveInfo) -> Self {
        Self {
            name,
            info,
            backups: Vec::new(),
            partial: Vec::new(),
            unreadable: BTreeMap::new(),
            histories: BTreeMap::new(),
            segments: BTreeMap::new(),
            partial_segment: None,
            watermark: None,
            leftovers: Vec::new(),
        }
    }

    /// The full backup that an increment builds on. There is none after the keys have changed, so that no new
    /// backup needs an old key, or keeps plain data alive.
    pub fn parent(&self, recipients: &[String]) -> Option<&BackupInfo> {
        let last = self.of_method(Method::Physical).rfind(|backup| self.is_good(backup))?;
        Some(&last.info).filter(|info| info.packs.as_ref().is_some_and(|it| it.recipients == recipients))
    }

    /// An increment is as damaged as its parent, unless it has been restored since that was found.
    pub fn is_damaged(&self, backup: &Backup) -> bool {
        let Some(parent) = backup.info.parent().filter(|_| !backup.was_found(VerifyOutcome::Damaged)) else {
            return backup.was_found(VerifyOutcome::Damaged);
        };
        let time = |backup: &Backup| backup.verified.as_ref().map(|verified| verified.time);
        match self.backups.iter().find(|it| it.info.id == *parent) {
            Some(parent) => parent.was_found(VerifyOutcome::Damaged) && time(backup) <= time(parent),
            None => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backup {
    pub info: BackupInfo,
    pub verified: Option<Verified>,
}

impl Backup {
    fn was_found(&self, outcome: VerifyOutcome) -> bool {
        self.verified.as_ref().is_some_and(|verified| verified.outcome == outcome)
    }
}

/// A backup's directory with no `backup.json`: it is being written, or was given up.
#[derive(Clone, Debug, PartialEq)]
pub struct Partial {
    pub id: BackupId,
    pub modified: Timestamp,
}

/// An unfinished file in the WAL directory of a volume, or a partial segment that later WAL has replaced.
#[derive(Clone, Debug, PartialEq)]
pub struct Leftover {
    pub name: String,
    pub modified: Timestamp,
}
