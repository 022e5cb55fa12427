//! A standby's part in archiving. It holds what its primary has not archived, and itself sends what the primary
//! never had: an instance that was cloned or rewound while the repository was down lacks the backlog.

use std::{convert::Infallible, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use pgkeel_common::agent::backup::Location;
use pgkeel_protocol::{Lsn, Position};
use pgkeel_repository::{Archive, Segment, SegmentSize, WalFile, segments_between};
use tokio::time::{Instant, sleep};

use super::{BackupContext, failure::ArchiveError, slot, upload_wal};
use crate::postgres::{layout::history::WalDir, session::Session};

const PAUSE: Duration = Duration::from_secs(1);
/// After this long, the slot is looked after before the next segment. The next in order is never cut short.
const ROUND: Duration = Duration::from_secs(300);
/// How many segments are looked for, before those that the archive lacks are sent.
const BATCH: usize = 64;
const LOOKS_AT_ONCE: usize = 8;

pub async fn follow(context: &BackupContext, location: &Location) -> Infallible {
    let (mut failing, mut sent) = (false, Lsn::default());
    loop {
        // It turns sessions away until it is consistent.
        if let Ok(session) = context.session().await {
            let archive_error = follow_once(context, location, &session, &mut sent).await.err();
            if let Some(archive_error) = archive_error.as_ref().filter(|_| !failing) {
                tracing::warn!(
                    error = archive_error.problem.message,
                    "cannot hold or send WAL for the archive"
                );
            }
            failing = archive_error.is_some();
        }
        sleep(PAUSE).await;
    }
}

/// This instance owes the archive nothing before `sent`.
async fn follow_once(
    context: &BackupContext,
    location: &Location,
    session: &Session,
    sent: &mut Lsn,
) -> Result<(), ArchiveError> {
    let archive_progress = context.backup_inputs.borrow().archive_progress.clone().unwrap_or_default();
    let owed = archive_progress.began.filter(|began| *sent < began.lsn);
    let kept = slot::keep(session, archive_progress.archived.filter(|_| owed.is_none())).await?;
    if let Some((from, to)) = kept.from.zip(owed).filter(|(_, to)| kept.reached >= to.lsn) {
        *sent = from.max(*sent);
        if *sent < to.lsn {
            send(context, location, sent, to).await?;
        }
    }
    Ok(())
}

async fn send(
    context: &BackupContext,
    location: &Location,
    sent: &mut Lsn,
    to: Position,
) -> Result<(), ArchiveError> {
    let (identity, history) = (context.identify().await?, context.history(to.timeline).await?);
    let (archive, size) = (identity.open(location).await?, identity.info.wal_segment_size);
    let segments = segments_between(&history, *sent, to.lsn, size);
    send_lacking(&archive, &context.wal(), &segments, size, upload_wal::workers(context), sent).await
}

async fn send_lacking(
    archive: &Archive,
    wal: &WalDir,
    segments: &[Segment],
    size: SegmentSize,
    workers: usize,
    sent: &mut Lsn,
) -> Result<(), ArchiveError> {
    let began = Instant::now();
    for batch in segments.chunks(BATCH) {
        let look = async |segment| {
            archive.has_wal(WalFile::Segment(segment)).await.map(|has| (!has).then_some(segment))
        };
        let looks = stream::iter(batch.iter().copied()).map(look).buffered(LOOKS_AT_ONCE);
        let lacking = looks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        let mut packs = upload_wal::prepare(archive, wal, lacking, size, workers);
        while let Some((segment, packed)) = packs.try_next().await? {
            if let Some(packed) = packed {
                tracing::info!(%segment, "archiving a segment that the primary does not have");
                upload_wal::put(archive, wal, segment, size, packed).await?;
            }
            *sent = segment.end(size);
            if began.elapsed() >= ROUND {
                return Ok(());
            }
        }
        *sent = batch.last().map_or(*sent, |last| last.end(size));
    }
    Ok(())
}

#[cfg(test)]
#[path = "../../../repository/tests/stores/minio.rs"]
mod minio;

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use pgkeel_protocol::Timeline;
    use pgkeel_repository::Repository;

    use super::{minio::*, *};

    #[tokio::test]
    async fn several_workers_send_what_the_archive_lacks_and_nothing_shows_past_a_failure() {
        let (server, dir) = (Minio::start().await, tempfile::tempdir().unwrap());
        let repository = Repository::open(&Location::S3(bucket(server.address))).await.unwrap();
        let archive = repository.archive("prod.shop.7".parse().unwrap());
        assert!(archive.can_stage());
        let (wal, size) = (WalDir(dir.path().into()), SegmentSize::new(1 << 20).unwrap());
        let segment = |number: u64| Segment::containing(Timeline(1), Lsn(number << 20), size);
        let path = |number| wal.0.join(segment(number).to_string());
        let content = |number: u64, fill: u8| {
            let mut bytes = vec![fill; 1 << 20];
            bytes[8..16].copy_from_slice(&(number << 20).to_ne_bytes());
            bytes
        };
        let stored = async |number| archive.get_wal(WalFile::Segment(segment(number))).await.ok();

        // They lie on both sides of a batch's end. The primary has sent 62, and this standby has lost 63.
        for number in [60, 61, 62, 64, 65, 66, 68, 69] {
            fs::write(path(number), content(number, 1)).unwrap();
        }
        archive.put_wal(WalFile::Segment(segment(62)), content(62, 2)).await.unwrap();
        symlink(path(67), path(67)).unwrap();
        let (segments, mut sent) = (Vec::from_iter((1..=70).map(segment)), Lsn(1 << 20));
        let error = send_lacking(&archive, &wal, &segments, size, 4, &mut sent).await.unwrap_err();
        assert!(error.problem.message.contains(&segment(67).to_string()), "{error:?}");
        assert_eq!(sent, segment(66).end(size));
        assert!(stored(66).await.is_some() && stored(68).await.is_none() && stored(69).await.is_none());

        fs::remove_file(path(67)).unwrap();
        fs::write(path(67), content(67, 1)).unwrap();
        send_lacking(&archive, &wal, &segments[66..], size, 4, &mut sent).await.unwrap();
        assert_eq!(sent, segment(70).end(size));
        for number in 60..=70 {
            let expected = match number {
                62 => Some(content(number, 2)),
                63 | 70 => None,
                _ => Some(content(number, 1)),
            };
            assert!(stored(number).await == expected, "{number}");
        }
    }
}
