//! Objects in a bucket or a directory, with our errors. A write that has returned is durable.

mod azure;
mod client;
mod directory;
mod explain;
mod gcs;
mod multipart;
mod retry;
mod s3;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use object_store::{
    GetOptions, GetResult, ObjectStore, ObjectStoreExt, PutMode, multipart::MultipartStore, path::Path,
};
use pgkeel_common::agent::backup::Location;
use tokio::time::{Instant, sleep, timeout};

pub use self::{
    multipart::{Multipart, Sent},
    retry::{Outage, Retries},
};
use crate::{
    Error, Keys, Result,
    error::{blocking, if_present},
};

/// For the answer to a request that has no body. Most work begins with one, so a hung server shows soon.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// For the next bytes of a download or a listing. A server's disk may stall for half of it.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// Only for a server that answers other requests, and has lost this one.
const SLOWEST_BYTES_PER_SECOND: u64 = 5_000;
const REMOVED_AT_ONCE: usize = 256;

#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    /// The same objects, if they are in a bucket.
    bucket: Option<Arc<dyn MultipartStore>>,
    place: Arc<str>,
    root: Option<PathBuf>,
    keys: Keys,
    /// The server has refused `If-None-Match`. Asking again would send each object several times.
    cannot_create_only: Arc<AtomicBool>,
    is_patient: bool,
    pub outage: Outage,
}

pub struct Entry {
    /// Below the directory that was listed.
    pub path: String,
    pub modified: Timestamp,
    pub size: u64,
}

impl Store {
    fn new(objects: Arc<dyn ObjectStore>, place: &str) -> Self {
        Self {
            objects,
            bucket: None,
            place: place.into(),
            root: None,
            keys: Keys::default(),
            cannot_create_only: Arc::default(),
            is_patient: false,
            outage: Outage::default(),
        }
    }

    /// A copy that waits out an outage.
    pub fn retrying(&self) -> Self {
        Self { is_patient: true, ..self.clone() }
    }

    pub async fn open(location: &Location) -> Result<Self> {
        match location {
            Location::S3(bucket) => s3::open(bucket).await,
            Location::Azure(container) => azure::open(container).await,
            Location::Gcs(bucket) => gcs::open(bucket).await,
            Location::Encrypted { store, keys } => {
                Ok(Self { keys: Keys::new(keys)?, ..Box::pin(Self::open(store)).await? })
            }
            Location::Directory(root) => {
                let root = PathBuf::from(root);
                blocking(move || directory::open(root)).await?
            }
            Location::Unavailable(why) => Err(Error::Unavailable(why.clone())),
        }
    }

    pub fn is_bucket(&self) -> bool {
        self.bucket.is_some()
    }

    /// A store passes bytes on as they are. Whoever writes data encrypts it with these.
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    pub fn explain(&self, object: &str, error: &object_store::Error) -> Error {
        tracing::debug!(object, %error, "a request to the repository failed");
        explain::request(&self.place, object, error)
    }

    pub fn explain_io(&self, error: &std::io::Error) -> Error {
        explain::disk(&self.place, error)
    }

    async fn retry<T, F: Future<Output = Result<T>>>(&self, request: impl Fn() -> F) -> Result<T> {
        let mut retries = Retries::new(&self.outage);
        loop {
            match request().await {
                Err(error) if self.is_patient => retries.failed(error).await?,
                outcome => return outcome,
            }
        }
    }

    async fn within<T>(
        &self,
        limit: Duration,
        object: &str,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        match timeout(limit, request).await {
            Ok(answer) => answer.map_err(|error| self.explain(object, &error)),
            Err(_) => Err(explain::silence(&self.place)),
        }
    }

    async fn answer<T>(
        &self,
        object: &str,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        // A directory's disk may stall, and is no less there for it.
        self.within(if self.root.is_some() { SILENCE_TIMEOUT } else { ANSWER_TIMEOUT }, object, request).await
    }

    /// Waits for the next part of an answer.
    pub async fn more<T>(
        &self,
        object: &str,
        next: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        self.within(SILENCE_TIMEOUT, object, next).await
    }

    /// Waits for a request with a body, whose progress the client does not show. The kernel ends a connection on
    /// which nothing is acknowledged for 30 seconds. A proxy acknowledges for a silent server, so we ask that too.
    async fn sending<T>(
        &self,
        object: &str,
        bytes: usize,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        // A server may lock the object itself while it is written.
        let (began, path) = (Instant::now(), path(&format!("{object}.absent"))?);
        let limit = SILENCE_TIMEOUT + Duration::from_secs(bytes as u64 / SLOWEST_BYTES_PER_SECOND);
        let silence = async {
            loop {
                sleep(ANSWER_TIMEOUT).await;
                if began.elapsed() >= limit
                    || timeout(SILENCE_TIMEOUT, self.objects.head(&path)).await.is_err()
                {
                    return explain::silence(&self.place);
                }
            }
        };
        tokio::select! {
            answer = request => answer.map_err(|error| self.explain(object, &error)),
            error = silence, if self.root.is_none() => Err(error),
        }
    }

    /// It is never retried, since only the caller knows how much it has read.
    pub async fn get(&self, object: &str, options: GetOptions) -> Result<GetResult> {
        self.answer(object, self.objects.get_opts(&path(object)?, options)).await
    }

    /// Begins to read a whole object.
    pub async fn begin_read(&self, object: &str) -> Result<GetResult> {
        self.retry(|| self.get(object, GetOptions::default())).await
    }

    pub async fn read(&self, object: &str) -> Result<Bytes> {
        self.retry(|| async {
            let found = self.get(object, GetOptions::default()).await?;
            if self.root.is_some() {
                return found.bytes().await.map_err(|error| self.explain(object, &error));
            }
            let (mut stream, mut content) = (found.into_stream(), Vec::new());
            while let Some(chunk) = self.more(object, stream.try_next()).await? {
                content.extend_from_slice(&chunk);
            }
            Ok(content.into())
        })
        .await
    }

    pub async fn size(&self, object: &str) -> Result<u64> {
        let head = || self.get(object, GetOptions { head: true, ..GetOptions::default() });
        Ok(self.retry(head).await?.meta.size)
    }

    pub async fn exists(&self, object: &str) -> Result<bool> {
        Ok(if_present(self.size(object).await)?.is_some())
    }

    pub async fn replace(&self, object: &str, content: Bytes) -> Result<()> {
        let path = path(object)?;
        let put = || self.sending(object, content.len(), self.objects.put(&path, content.clone().into()));
        self.retry(put).await.map(drop)
    }

    /// Writes an object unless it exists, and then returns what it holds.
    pub async fn create(&self, object: &str, content: Bytes) -> Result<Option<Bytes>> {
        let once = Self { is_patient: false, ..self.clone() };
        self.retry(|| once.create_once(object, content.clone())).await
    }

    async fn create_once(&self, object: &str, content: Bytes) -> Result<Option<Bytes>> {
        // Looking first is the only guard on a server that ignores If-None-Match.
        if let Some(existing) = if_present(self.read(object).await)? {
            // Its writer may have died before it flushed the directory.
            self.sync_dir_of(object).await?;
            return Ok(Some(existing));
        }
        if self.cannot_create_only.load(Ordering::Relaxed) {
            return self.replace(object, content).await.map(|()| None);
        }
        let path = path(object)?;
        let put =
            async { Ok(self.objects.put_opts(&path, content.clone().into(), PutMode::Create.into()).await) };
        match self.sending(object, content.len(), put).await? {
            Ok(_) => Ok(None),
            Err(error @ object_store::Error::AlreadyExists { .. }) => {
                // Servers answer 409 for other reasons too, such as a quota.
                let existing = if_present(self.read(object).await)?;
                self.sync_dir_of(object).await?;
                existing.map(Some).ok_or_else(|| self.explain(object, &error))
            }
            Err(error) if explain::cannot_create_only(&error) => {
                self.replace(object, content).await?;
                self.cannot_create_only.store(true, Ordering::Relaxed);
                Ok(None)
            }
            Err(error) => Err(self.explain(object, &error)),
        }
    }

    /// The names of the directories in `dir`, which is empty for the top.
    pub async fn dirs_in(&self, dir: &str) -> Result<Vec<String>> {
        let path = path(dir)?;
        let listed = self.retry(|| self.more(dir, self.objects.list_with_delimiter(Some(&path)))).await?;
        Ok(listed.common_prefixes.iter().filter_map(Path::filename).map(str::to_owned).collect())
    }

    /// Everything below a directory. On a volume that includes the files of unfinished writes.
    pub async fn list(&self, dir: &str) -> Result<Vec<Entry>> {
        if let Some(root) = &self.root {
            let dir = root.join(dir);
            return self.on_disk(move || directory::list(&dir)).await;
        }
        let entry = |object: object_store::ObjectMeta| {
            let path = object.location.as_ref().strip_prefix(dir)?.strip_prefix('/')?.to_owned();
            Some(Entry {
                path,
                size: object.size,
                modified: Timestamp::from_millisecond(object.last_modified.timestamp_millis()).ok()?,
            })
        };
        self.retry(|| async {
            let (mut listing, mut entries) = (self.objects.list(Some(&path(dir)?)), Vec::new());
            while let Some(object) = self.more(dir, listing.try_next()).await? {
                entries.extend(entry(object));
            }
            Ok(entries)
        })
        .await
    }

    /// An object that is already gone is no error.
    pub async fn remove(&self, objects: Vec<String>) -> Result<()> {
        if let Some(root) = self.root.clone() {
            return self.on_disk(move || directory::remove(&root, &objects)).await;
        }
        let paths = objects.iter().map(|object| path(object)).collect::<Result<Vec<_>>>()?;
        // Azure's client would send many batches at once, and a slow link would then answer none in time.
        for batch in paths.chunks(REMOVED_AT_ONCE) {
            let mut removals = self.objects.delete_stream(stream::iter(batch.to_vec()).map(Ok).boxed());
            while if_present(self.more("", removals.try_next()).await)? != Some(None) {}
        }
        Ok(())
    }

    pub async fn remove_dir(&self, dir: &str) -> Result<()> {
        if let Some(root) = &self.root {
            let dir = root.join(dir);
            return self.on_disk(move || directory::remove_all(&dir)).await;
        }
        let entries = self.list(dir).await?;
        self.remove(entries.iter().map(|entry| format!("{dir}/{}", entry.path)).collect()).await
    }

    async fn sync_dir_of(&self, object: &str) -> Result<()> {
        let Some(file) = self.root.as_ref().map(|root| root.join(object)) else { return Ok(()) };
        self.on_disk(move || directory::sync_parent(&file)).await
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        blocking(work).await?.map_err(|error| self.explain_io(&error))
    }
}

fn path(text: &str) -> Result<Path> {
    let rule = "it may not have control characters, or a part that is empty, `.` or `..`";
    Path::parse(text).map_err(|_| Error::Invalid { what: "the path", text: text.to_owned(), rule })
}
