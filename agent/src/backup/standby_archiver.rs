//! A standby's part in archiving. It holds what its primary has not archived, and itself sends what the primary
//! never had: an instance that was cloned or rewound while the repository was down lacks the backlog.

use std::{convert::Infallible, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use pgkeel_common::agent::backup::Location;
use pgkeel_protocol::{Lsn, Position};
use pgkeel_repository::{WalFile, segments_between};
use tokio::time::{Instant, sleep};

use super::{BackupContext, failure::ArchiveError, slot, upload_wal};
use crate::postgres::session::Session;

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
    let (began, wal) = (Instant::now(), context.wal());
    for batch in segments_between(&history, *sent, to.lsn, size).chunks(BATCH) {
        let look = async |segment| {
            archive.has_wal(WalFile::Segment(segment)).await.map(|has| (!has).then_some(segment))
        };
        let looks = stream::iter(batch.iter().copied()).map(look).buffered(LOOKS_AT_ONCE);
        let lacking = looks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        let mut packs = upload_wal::prepare(&archive, &wal, lacking, size, upload_wal::workers(context));
        while let Some((segment, packed)) = packs.try_next().await? {
            if let Some(packed) = packed {
                tracing::info!(%segment, "archiving a segment that the primary does not have");
                upload_wal::put(&archive, &wal, segment, size, packed).await?;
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
