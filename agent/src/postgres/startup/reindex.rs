//! A primary rebuilds the indexes that its image would search wrongly, and then stores the image's versions.

use std::{collections::HashSet, time::Duration};

use anyhow::Context;
use pgkeel_common::agent::CorrectionKind;
use tokio::time::{Instant, sleep};

use super::{
    CollationCheck,
    collation_check::{collations, compare_collations, note_collation_check},
};
use crate::postgres::{Postgres, collations::Comparison, session::identifier};

const RETRY_REINDEX: Duration = Duration::from_secs(15);
/// Each change of the report is a write to the API server.
const PROGRESS_EVERY: Duration = Duration::from_secs(10);

pub async fn fit_indexes_to_image(postgres: &Postgres) -> anyhow::Result<()> {
    let databases = compare_collations(postgres).await?.into_iter();
    let stale: Vec<_> =
        databases.filter_map(|(name, found)| Some((name, found.ok().filter(|it| it.is_stale)?))).collect();
    if stale.iter().all(|(_, found)| found.changed.is_empty()) {
        note_collation_check(postgres, CollationCheck::Same).await?;
    } else {
        let listing = CollationCheck::Reindexing("its indexes are listed".to_owned());
        note_collation_check(postgres, listing).await?;
        let mut rebuilt = HashSet::new();
        while let Err(error) = reindex(postgres, &stale, &mut rebuilt).await {
            note_collation_check(postgres, CollationCheck::ReindexFailed(format!("{error:#}"))).await?;
            sleep(RETRY_REINDEX).await;
        }
        let (pod, count) = (postgres.me.pod(), rebuilt.len());
        let message = format!("{pod} has rebuilt {count} indexes, because its image sorts text differently.");
        postgres.note_event(CorrectionKind::Reindexed, &message);
    }
    if !stale.is_empty() {
        refresh_template0(postgres).await?;
    }
    for (name, _) in &stale {
        collations(postgres, name).await?.refresh().await?;
    }
    note_collation_check(postgres, CollationCheck::Same).await
}

/// `rebuilt` lets another attempt go on where this one failed.
async fn reindex(
    postgres: &Postgres,
    stale: &[(String, Comparison)],
    rebuilt: &mut HashSet<(String, String)>,
) -> anyhow::Result<()> {
    let mut due = Vec::new();
    for (name, found) in stale {
        let collations = collations(postgres, name).await?;
        collations.mark_partly_rebuilt().await?;
        due.extend(collations.indexes(&found.changed).await?.into_iter().map(|index| (name.clone(), index)));
    }
    due.retain(|index| !rebuilt.contains(index));
    let before = rebuilt.len();
    let (total, mut told) = (rebuilt.len() + due.len(), None::<Instant>);
    for indexes in due.chunk_by(|one, other| one.0 == other.0) {
        let collations = collations(postgres, &indexes[0].0).await?;
        for (name, index) in indexes {
            let what = format!("index {index} in database {}", identifier(name));
            // A failure stays in the report while the same index is tried again.
            let is_retry = matches!(postgres.checks.borrow().collations, CollationCheck::ReindexFailed(_))
                && rebuilt.len() == before;
            if !is_retry && told.is_none_or(|told| told.elapsed() >= PROGRESS_EVERY) {
                let progress = format!("{total} indexes are rebuilt: {} are done", rebuilt.len());
                note_collation_check(postgres, CollationCheck::Reindexing(progress)).await?;
                told = Some(Instant::now());
            }
            collations.reindex(index).await.with_context(|| format!("cannot rebuild {what}"))?;
            tracing::info!("rebuilt {what}");
            rebuilt.insert((name.clone(), index.clone()));
        }
    }
    Ok(())
}

/// Every database that is made from it would otherwise seem to have been built with the earlier image.
async fn refresh_template0(postgres: &Postgres) -> anyhow::Result<()> {
    let session = postgres.session().await?;
    if !session.any("select from pg_database where datname = 'template0'").await? {
        return Ok(());
    }
    session.run("alter database template0 allow_connections true").await?;
    let refreshed = async { collations(postgres, "template0").await?.refresh().await }.await;
    session.run("alter database template0 allow_connections false").await?;
    refreshed
}
