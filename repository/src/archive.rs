//! One database's directory: writing and reading its WAL and its backups.

use std::io::{Cursor, Read};

use pgkeel_common::{agent::backup::VerifyOutcome, api::Method};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::AsyncRead;

use crate::{
    ArchiveInfo, ArchiveName, BackupId, BackupInfo, ConflictingWal, Download, Error, Keys, PackedWal,
    Pruning, Result, Segment, Size, Verified, WalFile, Watermark,
    descriptors::{decode, encode},
    download,
    error::{blocking, if_present, unless_damaged},
    names::{BACKUP_JSON, VERIFIED_JSON},
    store::Store,
    upload::{PARTS_IN_PIECE, upload, upload_blocking},
};

#[derive(Clone)]
pub struct Archive {
    pub(crate) store: Store,
    pub(crate) name: ArchiveName,
}

impl Archive {
    pub fn name(&self) -> &ArchiveName {
        &self.name
    }

    pub fn keys(&self) -> &Keys {
        self.store.keys()
    }

    /// See [`Repository::patient`](crate::Repository::patient).
    #[must_use]
    pub fn retrying(&self) -> Self {
        Self { store: self.store.retrying(), name: self.name.clone() }
    }

    /// Why a request waits for the repository, if one does.
    pub fn outage(&self) -> Option<Error> {
        self.store.outage.cause()
    }

    /// Writes `archive.json`, or checks that the one there is of the same database.
    pub async fn create(&self, info: &ArchiveInfo) -> Result<()> {
        // Some servers would make a missing bucket on a write, and only a listing says that it is missing.
        self.store.dirs_in(&self.name.backups_dir()).await?;
        self.describe_once(self.name.descriptor(), info).await
    }

    pub async fn info(&self) -> Result<ArchiveInfo> {
        self.descriptor(&self.name.descriptor()).await
    }

    /// Stores a file durably, and never replaces one. Storing the same content again succeeds.
    ///
    /// Store segments in their order: one that overtakes another makes a gap for as long as it is ahead.
    pub async fn put_packed(&self, packed: PackedWal) -> Result<std::result::Result<(), ConflictingWal>> {
        let (file, object, keys) = (packed.file, self.name.wal(packed.file), self.keys().clone());
        let ours = packed.encrypt(&keys).await?;
        let Some(theirs) = self.store.create(&object, ours.clone()).await? else { return Ok(Ok(())) };
        blocking(move || {
            // Encrypting the same content twice gives other bytes.
            let decrypt = |stored| PackedWal::decrypt(file, &object, stored, &keys);
            let (ours, theirs) = (decrypt(ours)?, decrypt(theirs)?);
            let is_same = ours.has_content_of(&theirs.bytes);
            Ok(if is_same { Ok(()) } else { Err(ConflictingWal { object, packed: theirs }) })
        })
        .await?
    }

    /// Stores a segment that is too large to hold in memory. Returns false if there is one of its name already.
    pub async fn put_large(&self, segment: Segment, source: impl Read + Send + 'static) -> Result<bool> {
        let file = WalFile::Segment(segment);
        let is_new = !self.has_wal(file).await?;
        if is_new {
            upload_blocking(&self.store, &self.name.wal(file), source).await?;
        }
        Ok(is_new)
    }

    pub async fn put_wal(&self, file: WalFile, content: Vec<u8>) -> Result<()> {
        let packed = PackedWal::new(file, Cursor::new(content)).await?;
        self.put_packed(packed).await?.map_err(|existing| existing.conflict())
    }

    /// Stores the segment in which a primary has stopped. PostgreSQL goes on in it, so it cannot have its own name.
    pub async fn put_partial(&self, packed: PackedWal) -> Result<()> {
        if self.has_wal(packed.file).await? {
            return Err(Error::Conflict { object: self.name.wal(packed.file) });
        }
        self.store.replace(&self.name.partial_wal(packed.file), packed.encrypt(self.keys()).await?).await
    }

    /// A segment, or else its partial copy, decompressed as it is read.
    pub async fn download_wal(&self, segment: Segment) -> Result<Download> {
        let file = WalFile::Segment(segment);
        for object in [self.name.wal(file), self.name.partial_wal(file)] {
            if let Some(download) = if_present(Download::object(&self.store, &object).await)? {
                return Ok(download);
            }
        }
        Err(Error::Missing { object: self.name.wal(file) })
    }

    pub async fn watermark(&self) -> Result<Option<Watermark>> {
        unless_damaged(self.descriptor(&self.name.watermark()).await)
    }

    /// The WAL before its position must be stored first.
    pub async fn set_watermark(&self, watermark: &Watermark) -> Result<()> {
        let object = self.name.watermark();
        self.store.replace(&object, encode(&object, watermark)?.into()).await
    }

    pub async fn get_wal(&self, file: WalFile) -> Result<Vec<u8>> {
        let object = self.name.wal(file);
        let (stored, keys) = (self.store.read(&object).await?, self.keys().clone());
        blocking(move || PackedWal::decrypt(file, &object, stored, &keys)?.unpack(&object)).await?
    }

    pub async fn has_wal(&self, file: WalFile) -> Result<bool> {
        self.store.exists(&self.name.wal(file)).await
    }

    /// Stores all that `source` gives. A failure or a drop aborts it. Nothing is offered before [`Self::finish`].
    pub async fn upload(
        &self,
        id: &BackupId,
        method: Method,
        source: impl AsyncRead + Unpin + Send,
    ) -> Result<Size> {
        let object = self.name.backup_file(id, BACKUP_JSON);
        if if_present(self.store.read(&object).await)?.is_some() {
            return Err(Error::Conflict { object });
        }
        upload(&self.store, &self.name.data(id, method), source, PARTS_IN_PIECE).await
    }

    /// Makes an upload a backup. The caller must have seen its source end well, and its WAL arrive.
    pub async fn finish(&self, info: &BackupInfo) -> Result<()> {
        download::pieces(&self.store, &self.name.data(&info.id, info.method), info.size).await?;
        self.describe_once(self.name.backup_file(&info.id, BACKUP_JSON), info).await
    }

    pub async fn backup(&self, id: &BackupId) -> Result<BackupInfo> {
        let object = self.name.backup_file(id, BACKUP_JSON);
        let info: BackupInfo = self.descriptor(&object).await?;
        if info.id != *id || info.wal.is_some() != info.method.is_physical() {
            return Err(Error::damaged(&object, "it does not describe this backup"));
        }
        Ok(info)
    }

    /// The tar or the SQL, decompressed.
    pub async fn download(&self, info: &BackupInfo) -> Result<Download> {
        Download::compressed(&self.store, &self.name.data(&info.id, info.method), info.size).await
    }

    pub async fn verified(&self, id: &BackupId) -> Result<Option<Verified>> {
        unless_damaged(self.descriptor(&self.name.backup_file(id, VERIFIED_JSON)).await)
    }

    /// Replaces a backup's verification result. One that is inconclusive, or whose backup is gone, is not kept.
    pub async fn record(&self, id: &BackupId, verified: &Verified) -> Result<()> {
        let is_finished = self.store.exists(&self.name.backup_file(id, BACKUP_JSON)).await?;
        if !is_finished || verified.outcome == VerifyOutcome::Inconclusive {
            return Ok(());
        }
        let object = self.name.backup_file(id, VERIFIED_JSON);
        self.store.replace(&object, encode(&object, verified)?.into()).await
    }

    /// `backup.json` goes first, so that what is half removed is never offered.
    pub async fn remove_backup(&self, id: &BackupId) -> Result<()> {
        self.store.remove(vec![self.name.backup_file(id, BACKUP_JSON)]).await?;
        self.store.remove_dir(&self.name.backup_dir(id)).await
    }

    /// Backups go before their WAL, so that it may be cut short anywhere.
    pub async fn prune(&self, pruning: &Pruning) -> Result<()> {
        for id in &pruning.backups {
            self.remove_backup(id).await?;
        }
        for id in &pruning.partial {
            // It may have been finished since the catalogue was read.
            if !self.store.exists(&self.name.backup_file(id, BACKUP_JSON)).await? {
                self.store.remove_dir(&self.name.backup_dir(id)).await?;
            }
        }
        let segments = pruning.segments.iter().map(|&segment| self.name.wal(WalFile::Segment(segment)));
        let leftovers = pruning.leftovers.iter().map(|file| format!("{}/{file}", self.name.wal_dir()));
        let objects = segments.chain(leftovers).collect();
        self.store.remove(objects).await
    }

    async fn descriptor<T: DeserializeOwned>(&self, object: &str) -> Result<T> {
        decode(object, &self.store.read(object).await?)
    }

    /// Writing the same again succeeds.
    pub(crate) async fn describe_once<T>(&self, object: String, descriptor: &T) -> Result<()>
    where
        T: Serialize + DeserializeOwned + PartialEq,
    {
        match self.store.create(&object, encode(&object, descriptor)?.into()).await? {
            Some(existing) if decode::<T>(&object, &existing)? != *descriptor => {
                Err(Error::Conflict { object })
            }
            _ => Ok(()),
        }
    }
}
