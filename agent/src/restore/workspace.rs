//! Where one restore works, and how it says what it is doing.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use pgkeel_repository::{
    Download, Error,
    pack::{CancelOnDrop, UnpackError},
};
use tokio::{
    sync::{OwnedMutexGuard, watch},
    time::{Instant, timeout},
};

use super::settings::Parameters;
use crate::{files, progress::Meter};

pub const PROGRESS_POLL: Duration = Duration::from_millis(250);

/// Every thread and server keeps a copy for as long as it may write. So whoever takes the lock next finds the
/// data idle, even after a restore was abandoned.
pub type DiskLock = Arc<OwnedMutexGuard<()>>;
/// What a restore is doing, in words.
pub type Activity = watch::Sender<Option<String>>;

#[derive(Clone)]
pub struct Workspace {
    pub data: PathBuf,
    /// For the socket and the configuration. Only this user may enter it.
    pub run: PathBuf,
    pub major: u32,
    pub parameters: Parameters,
    pub workers: usize,
    pub progress: Activity,
    pub disk_lock: DiskLock,
}

impl Workspace {
    pub fn tell(&self, doing: impl Into<String>) {
        self.progress.send_replace(Some(doing.into()));
    }

    /// What it is doing, and why that stands still.
    pub fn tell_progress(&self, doing: &str, progress: &str, outage: Option<Error>) {
        let waiting =
            outage.map(|cause| format!("; waiting for the repository: {cause}")).unwrap_or_default();
        self.tell(format!("{doing}: {progress}{waiting}"));
    }

    pub async fn prepare(&self) -> anyhow::Result<()> {
        self.on_disk(|Self { data, run, .. }| {
            remove_dir(run)?;
            for dir in [run, data] {
                files::create_dir(dir).with_context(|| format!("cannot create {}", dir.display()))?;
                // It may have been there, or have got its parent's setgid bit.
                fs::set_permissions(dir, Permissions::from_mode(0o700))?;
            }
            Ok(())
        })
        .await
    }

    /// Only packs are restored onto what is there.
    pub async fn empty(&self) -> anyhow::Result<()> {
        self.on_disk(|workspace| empty(&workspace.data)).await
    }

    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let workspace = self.clone();
        tokio::task::spawn_blocking(move || work(&workspace)).await?
    }

    /// Hands a download to blocking work, which gets an error once this future is dropped. The repository's
    /// own account of a failed read comes before what the work made of it.
    pub async fn consume<T: Send + 'static>(
        &self,
        mut download: Download,
        doing: &str,
        work: impl FnOnce(&Self, &mut dyn Read) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (wanted, mut meter) = (CancelOnDrop(download.progress()), Meter::new(Instant::now()));
        let progress = &wanted.0;
        let mut work = pin!(self.on_disk(move |workspace| work(workspace, &mut download)));
        loop {
            let share = meter.share(progress.done(), progress.total(), Instant::now());
            self.tell_progress(doing, share, progress.outage());
            if let Ok(outcome) = timeout(PROGRESS_POLL, &mut work).await {
                return progress.failure().map_or(outcome, |failure| Err(failure.into()));
            }
        }
    }
}

pub fn create_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

pub fn remove_dir(path: &Path) -> anyhow::Result<()> {
    files::remove_dir(path).with_context(|| format!("cannot remove {}", path.display()))
}

/// The directory itself may be a mount point.
pub fn empty(dir: &Path) -> anyhow::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())
        } else {
            fs::remove_file(entry.path())
        }?;
    }
    Ok(())
}

pub fn cannot_write(path: &Path, error: io::Error) -> anyhow::Error {
    let full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    let way_out = if full { ". Give the volume more space" } else { "" };
    anyhow::anyhow!("cannot write {}: {error}{way_out}", path.display())
}

pub fn cannot_unpack(error: UnpackError) -> anyhow::Error {
    match error {
        UnpackError::Repository(error) => error.into(),
        UnpackError::Disk { path, error } => cannot_write(&path, error),
    }
}
