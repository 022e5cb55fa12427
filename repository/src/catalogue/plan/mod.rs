//! Chooses the archive, the backup, the timeline and the WAL for a restore.

#[cfg(test)]
mod tests;

use itertools::Itertools;
use pgkeel_common::agent::backup::Target;
use pgkeel_protocol::History;

use super::{Backup, Catalogue};
use crate::{ArchiveInfo, ArchiveName, BackupInfo, Error, Result, Segment, Span, error::listed};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub archive: ArchiveName,
    pub info: ArchiveInfo,
    pub backup: BackupInfo,
    /// A dump has none.
    pub replay: Option<Replay>,
    /// What can be reached, in words, for when recovery ends short of its target.
    pub range: String,
    /// The WAL holds every commit up to the target time, so recovery need not meet a later one.
    pub covers_target: bool,
    /// The archive's partial segment, within which recovery is meant to end.
    pub partial_segment: Option<Segment>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replay {
    /// `current` is the timeline to recover to.
    pub history: History,
    /// In order, from the backup's start to the end or the first gap. Recovery must be given no others:
    /// PostgreSQL would go on with what a deposed primary stored.
    pub segments: Vec<Segment>,
    /// The first segment that is missing, if WAL is known to lie beyond it.
    pub gap: Option<Segment>,
}

impl Plan {
    /// `backup` is an id or a PgBackup's name.
    pub fn choose(catalogues: &[Catalogue], backup: Option<&str>, target: &Target) -> Result<Self> {
        let mut fitting: Vec<_> = catalogues
            .iter()
            .filter(|catalogue| backup.is_none_or(|wanted| catalogue.holds(wanted)))
            .collect();
        if fitting.is_empty() {
            let wanted = backup.map_or_else(
                || "archive".to_owned(),
                |wanted| format!("backup {wanted}, which retention may have removed"),
            );
            return Err(Error::not_held(wanted, catalogues.iter().flat_map(Catalogue::contents)));
        }
        // A time tells the lives of one cluster apart. It must not choose between different clusters.
        let is_one_cluster = fitting.iter().map(|it| (&it.info.namespace, &it.info.cluster)).all_equal();
        if fitting.len() > 1 && is_one_cluster && matches!(target, Target::Time(_)) {
            let range = listed(fitting.iter().map(|catalogue| catalogue.range()));
            fitting.retain(|catalogue| {
                !matches!(
                    catalogue.plan(backup, target),
                    Err(Error::OutOfRange { .. } | Error::NotHeld { .. })
                )
            });
            if fitting.is_empty() {
                return Err(Error::OutOfRange { target: describe(target), range });
            }
        }
        match fitting.as_slice() {
            [only] => only.plan(backup, target),
            several => Err(Error::Ambiguous {
                wanted: backup.map_or_else(|| describe(target), |wanted| format!("the backup {wanted}")),
                // System ids rise with time, and the list may be cut short.
                choices: listed(several.iter().rev().map(|catalogue| catalogue.range())),
            }),
        }
    }
}

impl Catalogue {
    fn plan(&self, named: Option<&str>, target: &Target) -> Result<Plan> {
        let backup = match named {
            Some(wanted) => self.named(wanted)?,
            None => self.best(target)?,
        };
        let plan = |replay, range| Plan {
            archive: self.name.clone(),
            info: self.info.clone(),
            backup: backup.info.clone(),
            replay,
            range,
            covers_target: false,
            partial_segment: self.partial_segment,
        };
        let Some(span) = &backup.info.wal else {
            return match target {
                Target::Latest => Ok(plan(None, self.range())),
                _ => Err(Error::DumpWithTarget { backup: backup.info.id.to_string() }),
            };
        };
        let replay = self.replay(self.newest_history_of(span)?, span);
        let range = match named {
            Some(_) => format!("backup {} reaches {}", backup.info.id, self.stretch(backup, span, &replay)),
            None => self.range(),
        };
        let is_consistent = self.end_lsn(&replay) >= span.end_lsn;
        let watermark = self.watermark_within(&replay);
        let covers_target =
            matches!(target, Target::Time(time) if watermark.is_some_and(|it| *time <= it.time));
        let (is_early, is_late) = match target {
            Target::Latest => (false, replay.gap.is_some()),
            Target::Time(time) => {
                (*time < backup.info.end_time, !covers_target && *time > self.end_time(backup, &replay))
            }
            Target::Lsn(lsn) => (*lsn < span.end_lsn, *lsn >= self.end_lsn(&replay)),
            // Only recovery can find it.
            Target::Name(_) => (false, false),
        };
        let target = describe(target);
        match replay.gap {
            Some(segment) if !is_consistent => {
                let way_out =
                    format!("name another backup than {}, which needs it: {}", backup.info.id, self.range());
                Err(Error::WalGap { segment, target, way_out })
            }
            Some(segment) if is_late => {
                // Recovery stops at a record, so the target must have one after it.
                let last = replay.segments.last().map(|last| last.start(self.info.wal_segment_size));
                let lsn = last.unwrap_or_default().max(span.end_lsn);
                let way_out = format!("choose a target before it, such as the LSN {lsn}: {range}");
                Err(Error::WalGap { segment, target, way_out })
            }
            _ if is_early || is_late => Err(Error::OutOfRange { target, range }),
            _ => Ok(Plan { covers_target, ..plan(Some(replay), range) }),
        }
    }

    fn best(&self, target: &Target) -> Result<&Backup> {
        let offered = self.offered(&self.newest_history()?);
        let Some(&oldest) = offered.first() else {
            let wanted = format!("sound physical backup that leads to the newest timeline of {}", self.name);
            return Err(Error::not_held(format!("{wanted}, so name one as `backup`"), self.contents()));
        };
        let mut newest_first = offered.into_iter().rev();
        let chosen = match target {
            Target::Latest => newest_first.next(),
            Target::Time(time) => newest_first.find(|(backup, _)| backup.info.end_time <= *time),
            Target::Lsn(lsn) => newest_first.find(|(_, span)| span.end_lsn <= *lsn),
            // Where it lies is not known, so begin as early as the WAL allows.
            Target::Name(_) => self.earliest(),
        };
        Ok(chosen.unwrap_or(oldest).0)
    }

    /// A PgBackup's name can be used again, and then means the newest.
    fn named(&self, wanted: &str) -> Result<&Backup> {
        if let Some((_, error)) = self.unreadable.iter().find(|(id, _)| id.as_str() == wanted) {
            return Err(error.clone());
        }
        let by_id = self.backups.iter().find(|backup| backup.info.id.as_str() == wanted);
        by_id
            .or_else(|| self.backups.iter().rfind(|backup| backup.info.name == wanted))
            .ok_or_else(|| Error::not_held(format!("backup {wanted}"), self.contents()))
    }

    fn holds(&self, wanted: &str) -> bool {
        !matches!(self.named(wanted), Err(Error::NotHeld { .. }))
    }

    /// A backup from a branch that a failover left behind can only go on along that branch.
    fn newest_history_of(&self, span: &Span) -> Result<History> {
        let newest = self.newest_history()?;
        if span.lies_on(&newest) {
            return Ok(newest);
        }
        let has_wal =
            |history: &History| self.segments.keys().any(|segment| segment.timeline == history.current);
        let branch = self.histories.values().rfind(|history| span.lies_on(history) && has_wal(history));
        branch.cloned().map_or_else(|| self.history(span.timeline), Ok)
    }

    fn contents(&self) -> impl Iterator<Item = String> {
        self.backups.iter().rev().map(|backup| {
            let BackupInfo { id, name, method, end_time, .. } = &backup.info;
            let damaged = if self.is_damaged(backup) { ", damaged" } else { "" };
            format!("{id} ({name}, {method:?}, {end_time:.0}{damaged})")
        })
    }
}

fn describe(target: &Target) -> String {
    match target {
        Target::Latest => "the latest point".to_owned(),
        Target::Time(time) => format!("the time {time}"),
        Target::Lsn(lsn) => format!("the LSN {lsn}"),
        Target::Name(name) => format!("the point {name:?}"),
    }
}
