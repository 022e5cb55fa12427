//! Whether a clone comes from the repository, and from which backup.
//!
//! With D the size of the primary's database, B that of the newest good backup on the primary's history, and W the WAL
//! since that backup began, the repository is used if:
//!
//! - D is at least [`SMALL_BYTES`],
//! - B + 2W ≤ 2D, since WAL is both fetched and replayed, and sparing the primary is worth twice the bytes,
//! - the larger of B and D fits on the volume together with W, and
//! - the archive has no gap after the backup. What is not archived yet comes from the primary.

use pgkeel_protocol::Position;
use pgkeel_repository::{BackupInfo, Catalogue, Segment, Span, segments_between};

use crate::postgres::bootstrap::transfer::Summary;

/// The primary sends less than this in seconds.
pub const SMALL_BYTES: u64 = 256 << 20;

#[derive(Debug, PartialEq)]
pub enum Choice<'a> {
    Backup(&'a BackupInfo, Span),
    /// With the cause.
    Primary(&'static str),
    Gap(Segment),
}

/// For a database that is not small. `used` is the id of the backup that this volume's last copy came from.
pub fn choose<'a>(catalogue: &'a Catalogue, primary: &Summary, room: u64, used: Option<&str>) -> Choice<'a> {
    let mut good = catalogue.backups.iter().rev().filter(|it| !catalogue.is_damaged(it));
    let Some((backup, span)) = good.find_map(|it| usable(&it.info, primary)) else {
        return Choice::Primary("the repository has no backup that leads to the primary");
    };
    let (stored, wal) = (backup.size.raw_bytes, primary.lsn.0.saturating_sub(span.start_lsn.0));
    // Whatever was wrong with that copy may be in the backup or its WAL.
    if used == Some(backup.id.as_str()) {
        return Choice::Primary("the copy that it replaces came from the newest backup");
    } else if stored.saturating_add(wal.saturating_mul(2)) > primary.bytes.saturating_mul(2) {
        return Choice::Primary("too much has changed since the newest backup");
    } else if stored.max(primary.bytes).saturating_add(wal) > room {
        return Choice::Primary("the volume has no room for the newest backup and its WAL");
    }
    let segments = segments_between(&primary.history, span.start_lsn, primary.lsn, primary.wal_segment_size);
    let is_archived = |segment: &Segment| catalogue.segments.contains_key(segment);
    let mut rest = segments.iter().skip_while(|it| is_archived(it));
    match rest.next() {
        Some(&missing) if rest.any(is_archived) => Choice::Gap(missing),
        _ => Choice::Backup(backup, span),
    }
}

/// A backup in one stream cannot be resumed.
fn usable<'a>(info: &'a BackupInfo, primary: &Summary) -> Option<(&'a BackupInfo, Span)> {
    let span = info.wal.filter(|_| info.packs.is_some())?;
    let leads_there = span.end_lsn <= primary.lsn
        && primary.history.includes(Position { timeline: span.timeline, lsn: span.end_lsn });
    (leads_there && info.bad_pages().is_none()).then_some((info, span))
}
