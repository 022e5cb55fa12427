//! The blocks that need not be stored again: those of the parent, and of this backup's earlier attempts.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};

use super::{
    index::{Index, Run},
    slices::Piece,
};
use crate::{Archive, BackupId, BackupInfo, Result, names::index_attempt};

const READ_AHEAD: usize = 4;

/// It goes through the indexes once, in step with the walk, and so holds only a few of them.
pub struct StoredRuns(Vec<Cursor>);

struct Cursor {
    indexes: stream::Fuse<BoxStream<'static, Result<Vec<Run>>>>,
    runs: VecDeque<Run>,
}

impl StoredRuns {
    pub async fn open(
        archive: &Archive,
        id: &BackupId,
        attempt: u32,
        parent: Option<&BackupInfo>,
    ) -> Result<Self> {
        let mut cursors = Vec::new();
        if let Some((parent, packs)) = parent.and_then(|it| Some((&it.id, it.packs.as_ref()?))) {
            cursors.extend(cursors_of(archive, parent, |it| it == packs.attempt).await?);
        }
        if attempt > 1 {
            cursors.extend(cursors_of(archive, id, |it| it < attempt).await?);
        }
        Ok(Self(cursors))
    }

    /// The runs that overlap a slice. Slices must come in their order.
    pub async fn of(&mut self, slice: &[Piece]) -> Result<Vec<Run>> {
        let (Some(first), Some(last)) = (slice.first(), slice.last()) else { return Ok(Vec::new()) };
        let (from, to) = ((first.path(), first.range().start), (last.path(), last.range().end));
        let mut found = Vec::new();
        for Cursor { indexes, runs } in &mut self.0 {
            loop {
                let Some(run) = runs.pop_front() else {
                    let Some(next) = indexes.try_next().await? else { break };
                    *runs = next.into();
                    continue;
                };
                let (start, end) = ((&*run.path, run.offset), (&*run.path, run.offset + run.length));
                if end > to {
                    found.extend((start < to).then(|| run.clone()));
                    runs.push_front(run);
                    break;
                } else if end > from {
                    found.push(run);
                }
            }
        }
        Ok(found)
    }
}

/// One for each attempt in a backup's directory. Only packs that are there count, and only with today's keys.
async fn cursors_of(archive: &Archive, id: &BackupId, wanted: impl Fn(u32) -> bool) -> Result<Vec<Cursor>> {
    let mut files: Vec<_> =
        archive.store.list(&archive.name.backup_dir(id)).await?.into_iter().map(|entry| entry.path).collect();
    files.sort();
    let present: Arc<HashSet<_>> = Arc::new(files.iter().map(|file| format!("{id}/{file}")).collect());
    let mut attempts = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        if let Some(attempt) = index_attempt(&file).filter(|it| wanted(*it)) {
            attempts.entry(attempt).or_default().push(file);
        }
    }
    let cursor = |indexes: Vec<String>| {
        let (archive, id, present) = (archive.clone(), id.clone(), present.clone());
        let read = move |file| usable_runs(archive.clone(), id.clone(), file, present.clone());
        Cursor {
            indexes: stream::iter(indexes).map(read).buffered(READ_AHEAD).boxed().fuse(),
            runs: VecDeque::new(),
        }
    };
    Ok(attempts.into_values().map(cursor).collect())
}

async fn usable_runs(
    archive: Archive,
    id: BackupId,
    file: String,
    present: Arc<HashSet<String>>,
) -> Result<Vec<Run>> {
    let index = match archive.clone().index(id, file).await {
        Ok(index) if index.recipients == archive.store.keys().recipients() => index,
        Ok(_) => Index::default(),
        Err(error) if error.is_transient() => return Err(error),
        Err(error) => {
            tracing::warn!(%error, "storing again what an index describes");
            Index::default()
        }
    };
    Ok(index.into_runs().filter(|run| present.contains(&*run.pack)).collect())
}
