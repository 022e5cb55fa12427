//! A standby's part in archiving. It holds what its primary has not archived, and itself sends what the primary
//! never had: an instance that was cloned or rewound while the repository was down lacks the backlog.

use std::{convert::Infallible, time::Duration};

use pgkeel_common::agent::backup::Location;
use pgkeel_protocol::{Lsn, Position};
use pgkeel_repository::{WalFile, segments_between};
use tokio::time::{Instant, sleep};

use super::{BackupContext, failure::ArchiveError, slot, upload_wal};
use crate::postgres::session::Session;

const PAUSE: Duration = Duration::from_secs(1);
/// After this long, the slot is looked after before the next segment. One that is on its way is never cut short.
const ROUND: Duration = Duration::from_secs(300);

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
    let began = Instant::now();
    for segment in segments_between(&history, *sent, to.lsn, size) {
        if began.elapsed() >= ROUND {
            break;
        }
        if !archive.has_wal(WalFile::Segment(segment)).await?
            && let Some(packed) = upload_wal::pack(context.wal(), segment, size).await?
        {
            tracing::info!(%segment, "archiving a segment that the primary does not have");
            upload_wal::put(&archive, &context.wal(), segment, size, packed).await?;
        }
        *sent = segment.end(size);
    }
    Ok(())
}
