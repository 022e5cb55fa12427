//! How far the WAL carries each backup.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use pgkeel_common::{
    agent::backup::VerifyOutcome,
    api::{ArchiveStatus, Method, StoredBackup},
};
use pgkeel_protocol::{History, Lsn, Position, Timeline};

use super::{Backup, Catalogue, Replay};
use crate::{Error, Result, Segment, Span, WalFile, Watermark, wal::walk};

impl Span {
    pub(super) fn lies_on(&self, history: &History) -> bool {
        history.includes(Position { timeline: self.timeline, lsn: self.end_lsn })
    }
}

impl Catalogue {
    pub fn status(&self) -> ArchiveStatus {
        let stored = |Backup { info, .. }: &Backup| StoredBackup {
            id: info.id.to_string(),
            name: info.name.clone(),
            method: info.method,
            time: Time(second_before(info.end_time)),
        };
        ArchiveStatus {
            archive: self.name.to_string(),
            earliest_restore_time: self
                .earliest()
                .map(|(backup, _)| Time(second_after(backup.info.end_time))),
            latest_restore_time: self.latest().map(Time),
            last_backup: self.backups.last().map(stored),
            last_verified_backup: self
                .backups
                .iter()
                .rfind(|backup| backup.was_found(VerifyOutcome::Sound) && !self.is_damaged(backup))
                .map(stored),
            last_full_backup: self
                .backups
                .iter()
                .rfind(|it| it.info.method == Method::Physical && !it.was_found(VerifyOutcome::Damaged))
                .map(stored),
            bad_pages: self
                .physical()
                .next_back()
                .and_then(|(it, _)| it.info.bad_pages())
                .map(ToString::to_string),
        }
    }

    /// The whole second up to which every time after the earliest can be restored.
    fn latest(&self) -> Option<Timestamp> {
        let (backup, span) = self.earliest()?;
        let watermark = self.watermark_within(&self.replay(self.newest_history().ok()?, span))?;
        Some(second_before(watermark.time)).filter(|latest| *latest >= backup.info.end_time)
    }

    /// The watermark, if `replay` holds all the WAL that it speaks of.
    pub(super) fn watermark_within(&self, replay: &Replay) -> Option<Watermark> {
        self.watermark
            .filter(|it| replay.history.includes(it.position) && it.position.lsn <= self.end_lsn(replay))
    }

    /// Whether there are physical backups, and the WAL carries none of them to the latest point. Verification does
    /// not count: a new backup of a damaged database would fix nothing.
    pub fn is_broken(&self) -> bool {
        self.physical().next().is_some() && self.unbroken().next().is_none()
    }

    /// The history and the segments that make one backup consistent.
    pub fn needs(&self, span: &Span) -> Result<Vec<WalFile>> {
        let history = self.history(span.timeline)?;
        let file = (!history.forks.is_empty()).then_some(WalFile::History(span.timeline));
        let segments = walk(&history, span.start_lsn, span.end_lsn, self.info.wal_segment_size);
        Ok(file.into_iter().chain(segments.map(WalFile::Segment)).collect())
    }

    /// What the archive lacks of [`Self::needs`]. Without the history, the segments are not known.
    pub fn missing(&self, span: &Span) -> Vec<WalFile> {
        let Ok(mut needs) = self.needs(span) else { return vec![WalFile::History(span.timeline)] };
        needs
            .retain(|file| matches!(file, WalFile::Segment(segment) if !self.segments.contains_key(segment)));
        needs
    }

    /// What can be restored with no backup named, in words.
    pub fn range(&self) -> String {
        let Ok(history) = self.newest_history() else {
            return format!("archive {} lacks the history of its newest timeline", self.name);
        };
        let (mut stretches, mut covered) = (Vec::new(), Lsn(0));
        for (backup, span) in self.offered(&history) {
            if span.end_lsn <= covered {
                continue;
            }
            let replay = self.replay(history.clone(), span);
            if self.end_lsn(&replay) >= span.end_lsn {
                covered = self.end_lsn(&replay);
                stretches.push(self.stretch(backup, span, &replay));
            }
        }
        if stretches.is_empty() {
            return format!("archive {} has no physical backup that leads to its newest timeline", self.name);
        }
        format!("archive {} reaches {}", self.name, stretches.join(", and "))
    }

    pub(super) fn stretch(&self, backup: &Backup, span: &Span, replay: &Replay) -> String {
        let exact = self.watermark_within(replay).filter(|it| it.position.lsn == self.end_lsn(replay));
        let to = exact.map_or_else(|| self.end_time(backup, replay), |watermark| watermark.time);
        let from = second_after(backup.info.end_time);
        let to = second_before(to).max(from);
        format!("from {from} (LSN {}) to {to} (LSN {})", span.end_lsn, self.end_lsn(replay))
    }

    pub(super) fn history(&self, timeline: Timeline) -> Result<History> {
        match self.histories.get(&timeline) {
            Some(history) => Ok(history.clone()),
            None if timeline == Timeline(1) => Ok(History { forks: Vec::new(), current: timeline }),
            None => Err(Error::damaged(
                &self.name.wal(WalFile::History(timeline)),
                "it is missing, or cannot be read",
            )),
        }
    }

    /// A timeline counts once it has WAL. Until then its parent holds all that there is.
    pub(super) fn newest_history(&self) -> Result<History> {
        let of_backups = self.physical().map(|(_, span)| span.timeline);
        let of_wal = self.segments.keys().next_back().map(|segment| segment.timeline);
        self.history(of_backups.chain(of_wal).max().unwrap_or(Timeline(1)))
    }

    pub(super) fn physical(&self) -> impl DoubleEndedIterator<Item = (&Backup, &Span)> {
        self.backups.iter().filter_map(|backup| Some((backup, backup.info.wal.as_ref()?)))
    }

    /// The backups that a restore along `history` may choose by itself, oldest first.
    pub(super) fn offered(&self, history: &History) -> Vec<(&Backup, &Span)> {
        self.physical().filter(|(backup, span)| !self.is_damaged(backup) && span.lies_on(history)).collect()
    }

    /// The oldest offered backup from which the WAL is unbroken.
    pub(super) fn earliest(&self) -> Option<(&Backup, &Span)> {
        self.unbroken().find(|(backup, _)| !self.is_damaged(backup))
    }

    fn unbroken(&self) -> impl Iterator<Item = (&Backup, &Span)> {
        let size = self.info.wal_segment_size;
        let tail = self.newest_history().ok().and_then(|history| {
            let present = |segment: &Segment| self.segments.contains_key(segment);
            let first =
                walk(&history, Lsn(0), self.end_of(&history), size).rev().take_while(present).last()?;
            Some((history, first.start(size)))
        });
        self.physical().filter(move |(_, span)| {
            tail.as_ref().is_some_and(|(history, from)| span.lies_on(history) && span.start_lsn >= *from)
        })
    }

    /// Where a history's WAL is known to have come to. What a deposed primary stored past a fork is not on it.
    fn end_of(&self, history: &History) -> Lsn {
        let last = self.segments.keys().rfind(|segment| segment.timeline == history.current);
        let of_backups =
            self.physical().filter(|(_, span)| span.lies_on(history)).map(|(_, span)| span.end_lsn);
        of_backups
            .chain(last.map(|segment| segment.end(self.info.wal_segment_size)))
            .max()
            .unwrap_or_default()
    }

    pub(super) fn replay(&self, history: History, span: &Span) -> Replay {
        let (mut segments, mut gap) = (Vec::new(), None);
        for segment in walk(&history, span.start_lsn, self.end_of(&history), self.info.wal_segment_size) {
            if !self.segments.contains_key(&segment) {
                gap = Some(segment);
                break;
            }
            segments.push(segment);
        }
        Replay { history, segments, gap }
    }

    pub(super) fn end_lsn(&self, replay: &Replay) -> Lsn {
        replay.segments.last().map(|segment| segment.end(self.info.wal_segment_size)).unwrap_or_default()
    }

    /// No commit in the WAL is later than the time at which it was stored, which S3 cuts to the second.
    pub(super) fn end_time(&self, backup: &Backup, replay: &Replay) -> Timestamp {
        let stored = replay.segments.iter().filter_map(|segment| self.segments.get(segment).copied());
        let last = stored.fold(backup.info.end_time, Timestamp::max);
        last.checked_add(SignedDuration::from_secs(1)).unwrap_or(last)
    }
}

// Status keeps whole seconds. A range is rounded inwards, so that both of its ends are accepted.

fn second_before(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

fn second_after(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() + i64::from(time.subsec_nanosecond() > 0)).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    fn earliest(catalogue: &Catalogue) -> Option<Timestamp> {
        catalogue.status().earliest_restore_time.map(|time| time.0)
    }

    #[test]
    fn an_archive_with_no_physical_backup_has_no_earliest_point_and_is_not_broken() {
        let catalogue = archive().wal(1, 1..=2).wal(1, 5..=6).dump("d", 5);
        assert_eq!((earliest(&catalogue), catalogue.is_broken()), (None, false));
        assert_eq!(catalogue.status().last_backup.unwrap().id, "d");
    }

    #[test]
    fn the_earliest_point_is_the_first_good_backup_after_the_last_hole() {
        let catalogue =
            archive().wal(1, 1..=3).wal(1, 5..=9).backup("a", 1, 2).backup("b", 1, 6).backup("c", 1, 8);
        assert_eq!((earliest(&catalogue), catalogue.is_broken()), (Some(during(6)), false));
        assert_eq!(catalogue.range().matches("from ").count(), 2, "{}", catalogue.range());

        let catalogue = catalogue.found("a", VerifyOutcome::Sound).found("b", VerifyOutcome::Damaged);
        assert_eq!(earliest(&catalogue), Some(during(8)));
        assert_eq!(catalogue.status().last_verified_backup.unwrap().id, "a");
    }

    #[test]
    fn a_hole_after_the_newest_backup_breaks_the_archive_and_a_finding_does_not() {
        let catalogue = archive().wal(1, 1..=3).backup("a", 1, 2).found("a", VerifyOutcome::Damaged);
        assert!(!catalogue.is_broken());
        assert!(catalogue.wal(1, 5..=5).is_broken());
    }

    #[test]
    fn a_fork_needs_its_segment_from_the_new_timeline_only() {
        let catalogue = archive().wal(1, 1..=3).backup("a", 1, 2).fork(1, 101, 4);
        assert!(!catalogue.is_broken());
        assert!(!catalogue.clone().wal(101, 4..=5).is_broken());
        assert!(catalogue.wal(1, 4..=4).wal(101, 5..=5).is_broken());
    }

    #[test]
    fn a_backup_from_past_the_fork_does_not_lead_to_the_present() {
        let catalogue = archive().wal(1, 1..=6).backup("a", 1, 5).fork(1, 2, 4).wal(2, 4..=8);
        assert_eq!((earliest(&catalogue), catalogue.is_broken()), (None, true));
    }

    #[test]
    fn a_backup_that_spans_a_failover_needs_the_history_and_both_timelines() {
        let span = Span { start_lsn: at(3, 40), end_lsn: at(5, 0), timeline: Timeline(2) };
        let catalogue = archive().wal(1, 1..=3);
        assert_eq!(catalogue.missing(&span), [WalFile::History(Timeline(2))]);

        let catalogue = catalogue.fork(1, 2, 4);
        let (old, new) = (WalFile::Segment(segment(1, 3)), WalFile::Segment(segment(2, 4)));
        assert_eq!(catalogue.needs(&span).unwrap(), [WalFile::History(Timeline(2)), old, new]);
        assert_eq!(catalogue.missing(&span), [new]);
    }

    #[test]
    fn the_earliest_point_is_rounded_to_a_second_that_can_be_restored() {
        let mut catalogue = archive().wal(1, 1..=3).backup("a", 1, 2);
        catalogue.backups[0].info.end_time = during(2) - SignedDuration::from_millis(300);
        assert_eq!(earliest(&catalogue), Some(during(2)));
    }
}
