//! What may be removed from an archive. History files never are: they are tiny, and later timelines need them.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{agent::backup::VerifyOutcome, api::Method};
use pgkeel_protocol::History;

use super::{Backup, Catalogue};
use crate::{BackupId, Segment, WalFile};

/// How long an unfinished file is left alone. Its writer may know of a request that we have not seen yet.
const GRACE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pruning {
    pub backups: Vec<BackupId>,
    pub partial: Vec<BackupId>,
    pub segments: Vec<Segment>,
    pub leftovers: Vec<String>,
}

impl Pruning {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Catalogue {
    /// Without a `window`, only what killed writers left is removed. `running` is the backup that is requested.
    pub fn pruning(&self, now: Timestamp, window: Option<Duration>, running: Option<&BackupId>) -> Pruning {
        let ago = |duration| now.checked_sub(duration).unwrap_or(Timestamp::MIN);
        let partial = self.partial.iter().filter(|it| it.modified < ago(GRACE) && Some(&it.id) != running);
        let leftovers = self.leftovers.iter().filter(|it| it.modified < ago(GRACE));
        let mut pruning = Pruning {
            partial: partial.map(|partial| partial.id.clone()).collect(),
            leftovers: leftovers.map(|leftover| leftover.name.clone()).collect(),
            ..Pruning::default()
        };
        // Without the history there is no telling which backups lead to the present.
        let (Some(start), Ok(history)) = (window.map(ago), self.newest_history()) else { return pruning };
        // A timeline with no WAL yet already says which backups a failover has left behind.
        let history = self.histories.values().rfind(|it| it.current > history.current).unwrap_or(&history);

        let ids = self.backups.iter().map(|backup| &backup.info.id);
        let is_idle = running.is_none_or(|running| ids.clone().any(|id| id == running));
        let (with_wal, mut alone) = (self.kept_with_wal(start, history), self.kept_alone());
        let parents: BTreeSet<_> = with_wal.iter().chain(&alone).filter_map(|it| it.info.parent()).collect();
        // A running backup may have taken any full one for its parent, as a verification can change the choice.
        let is_parent = |it: &&Backup| parents.contains(&it.info.id) || !is_idle && it.info.packs.is_some();
        alone.extend(self.of_method(Method::Physical).filter(is_parent));
        let kept: BTreeSet<_> = with_wal.iter().chain(&alone).map(|backup| &backup.info.id).collect();
        let mut unneeded: Vec<_> = self.backups.iter().filter(|it| !kept.contains(&it.info.id)).collect();
        // Increments go first, so that pruning may be cut short anywhere.
        unneeded.sort_by_key(|backup| backup.info.parent().is_none());
        pruning.backups = unneeded.into_iter().map(|backup| backup.info.id.clone()).collect();
        // Where a running backup starts is not known until it ends.
        if is_idle {
            pruning.segments = self.unneeded_segments(start, &with_wal, &alone);
        }
        pruning
    }

    /// The backups that are kept with all the WAL that follows them.
    fn kept_with_wal(&self, start: Timestamp, history: &History) -> Vec<&Backup> {
        let mut kept: Vec<_> = self.backups.iter().filter(|backup| backup.info.end_time > start).collect();
        let leading = self.offered(history).into_iter().map(|(backup, _)| backup);
        let mut older = leading.rev().filter(|backup| backup.info.end_time <= start && self.is_good(backup));
        if let Some(base) = older.next() {
            kept.push(base);
            // The base may yet fail its verification, and then the window rests on the one before it.
            let last_verified = self.last_verified(true);
            kept.extend(older.next().filter(|&previous| Some(previous) == last_verified));
        }
        // A damaged backup is better than none, if it is all that there is.
        if !self.physical().any(|(backup, span)| self.is_good(backup) && span.lies_on(history)) {
            kept.extend(self.physical().map(|(backup, _)| backup).next_back());
            kept.extend(self.physical().map(|(backup, _)| backup).rfind(|backup| self.is_good(backup)));
        }
        kept
    }

    /// The backups that are kept however old, with only the WAL that makes them consistent.
    fn kept_alone(&self) -> Vec<&Backup> {
        let last_ones = |is_physical| {
            let last = self.of_kind(is_physical).rfind(|backup| self.is_good(backup));
            [last.or_else(|| self.of_kind(is_physical).next_back()), self.last_verified(is_physical)]
        };
        // It may hold the only good copy of a page, whether or not a verification has told so.
        let before_bad_pages =
            self.of_kind(true).rfind(|it| self.is_good(it) && it.info.bad_pages().is_none());
        [true, false].into_iter().flat_map(last_ones).chain([before_bad_pages]).flatten().collect()
    }

    fn unneeded_segments(&self, start: Timestamp, with_wal: &[&Backup], alone: &[&Backup]) -> Vec<Segment> {
        let floor = with_wal.iter().filter_map(|backup| backup.info.wal).map(|span| span.start_lsn).min();
        let spans = alone.iter().filter_map(|backup| backup.info.wal);
        let needed: BTreeSet<_> = spans.flat_map(|span| self.needs(&span).unwrap_or_default()).collect();
        let is_unneeded = |segment: Segment| {
            floor.is_none_or(|floor| segment.end(self.info.wal_segment_size) <= floor)
                && !needed.contains(&WalFile::Segment(segment))
        };
        // The last one stays, to say which timeline is the newest.
        let but_last = self.segments.iter().take(self.segments.len().saturating_sub(1));
        but_last
            .filter(|&(&segment, &stored)| stored < start && is_unneeded(segment))
            .map(|(&it, _)| it)
            .collect()
    }

    pub(super) fn is_good(&self, backup: &Backup) -> bool {
        !self.is_damaged(backup) && backup.info.wal.is_none_or(|span| self.missing(&span).is_empty())
    }

    fn last_verified(&self, is_physical: bool) -> Option<&Backup> {
        self.of_kind(is_physical).rfind(|backup| backup.was_found(VerifyOutcome::Sound))
    }

    fn of_kind(&self, is_physical: bool) -> impl DoubleEndedIterator<Item = &Backup> {
        self.backups.iter().filter(move |backup| backup.info.method.is_physical() == is_physical)
    }

    pub(super) fn of_method(&self, method: Method) -> impl DoubleEndedIterator<Item = &Backup> {
        self.backups.iter().filter(move |backup| backup.info.method == method)
    }
}
