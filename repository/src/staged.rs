//! WAL that is sent ahead of its turn. A bucket shows an upload in parts only once it is completed, so segments
//! can travel side by side and still appear in their order.

use crate::{
    Archive, PackedWal, Result,
    store::{Multipart, Sent},
};

/// A file that the bucket has received, and does not show yet. Dropping it discards it.
pub struct StagedWal {
    archive: Archive,
    object: String,
    upload: Multipart,
    part: Sent,
}

impl Archive {
    /// In a directory, the name of a file that is being written would let a listing show a false gap.
    pub fn can_stage(&self) -> bool {
        self.store.is_bucket()
    }

    pub async fn stage(&self, packed: PackedWal) -> Result<StagedWal> {
        let object = self.name.wal(packed.file);
        let content = packed.encrypt(self.keys()).await?;
        let mut upload = Multipart::begin(&self.store, &object).await?;
        let part = upload.put(content).await?;
        Ok(StagedWal { archive: self.clone(), object, upload, part })
    }
}

impl StagedWal {
    /// Makes it durable and visible. Returns false, and discards it, if there is a file of its name already.
    pub async fn publish(self) -> Result<bool> {
        let is_new = !self.archive.store.exists(&self.object).await?;
        if is_new {
            self.upload.complete(vec![self.part]).await?;
        }
        Ok(is_new)
    }
}
