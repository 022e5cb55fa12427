//! Reads an archive into a catalogue. One damaged file does not hide the rest.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use pgkeel_protocol::{History, Timeline};

use super::{Backup, Catalogue, Leftover, Partial};
use crate::{
    Archive, BackupId, Error, Result, WalFile, error::unless_damaged, names::PARTIAL, parse_history,
};

const READS_AT_ONCE: usize = 8;

impl Archive {
    /// It lists every segment, so it takes longer as the archive grows.
    pub async fn catalogue(&self) -> Result<Catalogue> {
        let mut catalogue = Catalogue::empty(self.name.clone(), self.info().await?);
        // The watermark and each backup are written after their WAL, so in this order we see that WAL too.
        catalogue.watermark = self.watermark().await?;
        self.read_backups(&mut catalogue).await?;
        self.read_wal(&mut catalogue).await?;
        Ok(catalogue)
    }

    /// A backup has thousands of objects, so only an unfinished one is listed.
    async fn read_backups(&self, catalogue: &mut Catalogue) -> Result<()> {
        let dirs = self.store.dirs_in(&self.name.backups_dir()).await?;
        let ids: BTreeSet<BackupId> = dirs.iter().flat_map(|dir| dir.parse()).collect();
        let reads: Vec<_> =
            ids.into_iter().map(|id| async move { (id.clone(), self.read_backup(&id).await) }).collect();
        let mut reads = stream::iter(reads).buffered(READS_AT_ONCE);
        while let Some((id, read)) = reads.next().await {
            match read {
                Ok(backup) => catalogue.backups.push(backup),
                Err(Error::Missing { .. }) => {
                    let entries = self.store.list(&self.name.backup_dir(&id)).await?;
                    let modified = entries.iter().map(|entry| entry.modified).max();
                    catalogue.partial.extend(modified.map(|modified| Partial { id, modified }));
                }
                Err(error @ Error::Damaged { .. }) => drop(catalogue.unreadable.insert(id, error)),
                Err(error) => return Err(error),
            }
        }
        catalogue.backups.sort_by_key(|backup| backup.info.end_time);
        Ok(())
    }

    async fn read_backup(&self, id: &BackupId) -> Result<Backup> {
        Ok(Backup { info: self.backup(id).await?, verified: self.verified(id).await? })
    }

    async fn read_wal(&self, catalogue: &mut Catalogue) -> Result<()> {
        let (mut reads, mut partials) = (Vec::new(), BTreeMap::new());
        for entry in self.store.list(&self.name.wal_dir()).await? {
            let Some((stem, rest)) = entry.path.split_once(".zst") else { continue };
            let partial = stem.strip_suffix(PARTIAL);
            let Ok(file) = partial.unwrap_or(stem).parse() else { continue };
            match (file, rest) {
                (WalFile::Segment(segment), "") if partial.is_some() => {
                    partials.insert(segment, Leftover { name: entry.path, modified: entry.modified });
                }
                (WalFile::Segment(segment), "") => drop(catalogue.segments.insert(segment, entry.modified)),
                (WalFile::History(timeline), "") => reads.push(self.read_history(timeline)),
                _ if rest.strip_prefix('#').is_some_and(|number| number.parse::<u32>().is_ok()) => {
                    catalogue.leftovers.push(Leftover { name: entry.path, modified: entry.modified });
                }
                _ => {}
            }
        }
        // Anywhere but at the very end, a partial segment would hide a WAL gap.
        let newest = catalogue.segments.keys().next_back().copied();
        if let Some(last) = partials.last_entry().filter(|last| Some(*last.key()) > newest) {
            let (segment, file) = last.remove_entry();
            catalogue.segments.insert(segment, file.modified);
            catalogue.partial_segment = Some(segment);
        }
        catalogue.leftovers.extend(partials.into_values());
        let mut reads = stream::iter(reads).buffered(READS_AT_ONCE);
        while let Some(read) = reads.next().await {
            catalogue.histories.extend(read?.map(|history| (history.current, history)));
        }
        Ok(())
    }

    async fn read_history(&self, timeline: Timeline) -> Result<Option<History>> {
        let content = unless_damaged(self.get_wal(WalFile::History(timeline)).await)?;
        Ok(content.and_then(|content| parse_history(timeline, &String::from_utf8_lossy(&content))))
    }
}
