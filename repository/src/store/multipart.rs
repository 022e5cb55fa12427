//! An object that is written in parts. In a bucket, a part that fails is sent again under its number.

use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use object_store::{
    MultipartId, MultipartUpload, ObjectStoreExt,
    multipart::{MultipartStore, PartId},
    path::Path,
};
use tokio::runtime::Handle;

use super::{Store, path};
use crate::{
    Result,
    error::{blocking, if_present},
};

/// A server may work for minutes to join the parts. It gets the time that this many bytes would.
const JOINING_BYTES: usize = 8 << 20;

/// It is aborted when dropped. A server would keep its parts, unseen, for ever.
pub struct Multipart {
    store: Store,
    object: String,
    path: Path,
    /// Absent once it is complete.
    upload: Option<Upload>,
    parts: usize,
    bytes: u64,
}

enum Upload {
    Bucket(Arc<dyn MultipartStore>, MultipartId),
    Directory(Box<dyn MultipartUpload>),
}

/// A part that has arrived: its number, and a bucket's receipt.
pub struct Sent(usize, Option<PartId>);

impl Multipart {
    pub async fn begin(store: &Store, object: &str) -> Result<Self> {
        let path = path(object)?;
        let upload = match &store.bucket {
            Some(bucket) => {
                let id = store.retry(|| store.answer(object, bucket.create_multipart(&path))).await?;
                Upload::Bucket(bucket.clone(), id)
            }
            None => {
                let (objects, path, runtime) = (store.objects.clone(), path.clone(), Handle::current());
                // This opens a file on the calling thread, which a dead mount would hang.
                let begun = blocking(move || runtime.block_on(objects.put_multipart(&path))).await?;
                Upload::Directory(begun.map_err(|error| store.explain(object, &error))?)
            }
        };
        Ok(Self {
            store: store.clone(),
            object: object.to_owned(),
            path,
            upload: Some(upload),
            parts: 0,
            bytes: 0,
        })
    }

    pub fn put(&mut self, part: Bytes) -> BoxFuture<'static, Result<Sent>> {
        let (store, object, path, index) =
            (self.store.clone(), self.object.clone(), self.path.clone(), self.parts);
        (self.parts, self.bytes) = (index + 1, self.bytes + part.len() as u64);
        match &mut self.upload {
            Some(Upload::Bucket(bucket, id)) => {
                let (bucket, id) = (bucket.clone(), id.clone());
                async move {
                    let put = || bucket.put_part(&path, &id, index, part.clone().into());
                    Ok(Sent(index, Some(store.retry(|| store.sending(&object, part.len(), put())).await?)))
                }
                .boxed()
            }
            Some(Upload::Directory(upload)) => (upload.put_part(part.into()))
                .map(move |put| {
                    put.map(|()| Sent(index, None)).map_err(|error| store.explain(&object, &error))
                })
                .boxed(),
            None => std::future::pending().boxed(),
        }
    }

    /// Returns the object's size.
    pub async fn complete(mut self, mut sent: Vec<Sent>) -> Result<u64> {
        let (store, object, path) = (&self.store, &self.object, &self.path);
        match &mut self.upload {
            Some(Upload::Bucket(bucket, id)) => {
                sent.sort_by_key(|Sent(index, _)| *index);
                let parts: Vec<_> = sent.into_iter().filter_map(|Sent(_, receipt)| receipt).collect();
                let join = || {
                    store.sending(object, JOINING_BYTES, bucket.complete_multipart(path, id, parts.clone()))
                };
                // If only the answer was lost, the server no longer knows the upload.
                if let Err(error) = store.retry(join).await
                    && (error.is_transient() || if_present(store.size(object).await) != Ok(Some(self.bytes)))
                {
                    return Err(error);
                }
            }
            Some(Upload::Directory(upload)) => {
                upload.complete().await.map_err(|error| store.explain(object, &error))?;
            }
            None => {}
        }
        self.upload = None;
        Ok(self.bytes)
    }
}

impl Drop for Multipart {
    fn drop(&mut self) {
        let (Some(upload), Ok(runtime)) = (self.upload.take(), Handle::try_current()) else { return };
        let (store, object, path) = (self.store.clone(), self.object.clone(), self.path.clone());
        runtime.spawn(async move {
            let aborted = match upload {
                Upload::Bucket(bucket, id) => {
                    store.retry(|| store.answer(&object, bucket.abort_multipart(&path, &id))).await
                }
                Upload::Directory(mut upload) => store.answer(&object, upload.abort()).await,
            };
            if let Err(error) = aborted {
                tracing::warn!(%error, "cannot abort an upload");
            }
        });
    }
}
