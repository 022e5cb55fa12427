//! A standby's part in archiving. It holds what its primary has not archived, and itself sends what the primary
//! never had: an instance that was cloned or rewound while the repository was down lacks the backlog.

use std::{convert::Infallible, time::Duration};

use pgkeel_common::agent::backup::Location;
use pgkeel_protocol::{Lsn, Position};
use pgkeel_repository::{WalFile, segments_between};
use tokio::time::{Instant, sleep};

use super::{Desk, ship, slot, trouble::Trouble};
use crate::postgres::sql::Session;

const PAUSE: Duration = Duration::from_secs(1);
/// After this long, the slot is looked after before the next segment. One that is on its way is never cut short.
const ROUND: Duration = Duration::from_secs(300);

pub async fn follow(desk: &Desk, location: &Location) -> Infallible {
    let (mut failing, mut sent) = (false, Lsn::default());
    loop {
        // It turns sessions away until it is consistent.
        if let Ok(session) = desk.session().await {
            let trouble = follow_once(desk, location, &session, &mut sent).await.err();
            if let Some(trouble) = trouble.as_ref().filter(|_| !failing) {
                tracing::warn!(error = trouble.problem.message, "cannot hold or send WAL for the archive");
            }
            failing = trouble.is_some();
        }
        sleep(PAUSE).await;
    }
}

/// This instance owes the archive nothing before `sent`.
async fn follow_once(
    desk: &Desk,
    location: &Location,
    session: &Session,
    sent: &mut Lsn,
) -> Result<(), Trouble> {
    let stock = desk.briefs.borrow().stock.clone().unwrap_or_default();
    let owed = stock.began.filter(|began| *sent < began.lsn);
    let kept = slot::keep(session, stock.archived.filter(|_| owed.is_none())).await?;
    if let Some((from, to)) = kept.from.zip(owed).filter(|(_, to)| kept.reached >= to.lsn) {
        *sent = from.max(*sent);
        if *sent < to.lsn {
            send(desk, location, sent, to).await?;
        }
    }
    Ok(())
}

async fn send(desk: &Desk, location: &Location, sent: &mut Lsn, to: Position) -> Result<(), Trouble> {
    let (identity, history) = (desk.identify().await?, desk.history(to.timeline).await?);
    let (archive, size) = (identity.open(location).await?, identity.info.wal_segment_size);
    let began = Instant::now();
    for segment in segments_between(&history, *sent, to.lsn, size) {
        if began.elapsed() >= ROUND {
            break;
        }
        if !archive.has_wal(WalFile::Segment(segment)).await?
            && let Some(packed) = ship::pack(desk.wal(), segment, size).await?
        {
            tracing::info!(%segment, "archiving a segment that the primary does not have");
            ship::put(&archive, &desk.wal(), segment, size, packed).await?;
        }
        *sent = segment.end(size);
    }
    Ok(())
}
