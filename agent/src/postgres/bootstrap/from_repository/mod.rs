//! Builds a clone from a backup and the archived WAL. The primary sends only the WAL that is not archived yet.
//!
//! The result is a base backup with all its WAL in `pg_wal`, like any other clone. So PostgreSQL never depends on the
//! repository, and every trouble with that is known while the clone can still turn to the primary.

mod rule;
#[cfg(test)]
mod tests;
mod wal;

use std::{sync::Arc, time::Duration};

use anyhow::anyhow;
use pgkeel_common::agent::backup::Location;
use pgkeel_repository::{
    Archive, ArchiveName, BackupId, BackupInfo, Error, Repository, Span,
    pack::{MANIFEST_FILE, UnpackOptions, UnpackProgress},
};
use tokio::time::{Instant, sleep};

use self::rule::Choice;
pub use self::rule::SMALL_BYTES;
use super::{
    partial_clone::PartialClone,
    transfer::{Connect, Receiver, Summary},
};
use crate::{files, postgres::copy_progress::CopyProgress};

/// The primary is there to be copied, so a clone waits less long for the repository than a restore does.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(250);

pub struct FromRepository<C> {
    pub location: Location,
    pub archive: ArchiveName,
    pub primary: Receiver<C>,
    pub summary: Summary,
    pub partial: PartialClone,
    /// For the data and its WAL.
    pub room: u64,
    /// The id of the backup that this volume's last copy came from.
    pub used: Option<String>,
    pub workers: usize,
    pub progress: CopyProgress,
}

#[derive(Debug)]
pub enum Outcome {
    /// Nothing is synced yet.
    Built(Built),
    /// With the cause.
    PrimaryIsBetter(&'static str),
    /// What has arrived stays.
    Failed(anyhow::Error),
}

/// In bytes.
#[derive(Debug)]
pub struct Built {
    pub backup: BackupId,
    pub fetched: u64,
    pub kept: u64,
    pub wal_of_primary: u64,
}

/// Copying the primary instead would not help.
#[derive(Debug, thiserror::Error)]
#[error("cannot get the newest WAL from the primary")]
struct PrimaryFailed;

impl<C: Connect> FromRepository<C> {
    /// It blocks on the disk.
    pub async fn run(&self) -> anyhow::Result<Outcome> {
        match self.choose_and_build().await {
            Err(error) if !error.is::<PrimaryFailed>() => Ok(Outcome::Failed(error)),
            outcome => outcome,
        }
    }

    async fn choose_and_build(&self) -> anyhow::Result<Outcome> {
        let archive = Repository::open(&self.location).await?.archive(self.archive.clone());
        let catalogue = match archive.catalogue().await {
            Err(Error::Missing { .. }) => {
                return Ok(Outcome::PrimaryIsBetter("the repository has no backup yet"));
            }
            catalogue => catalogue?,
        };
        let (backup, span) = match rule::choose(&catalogue, &self.summary, self.room, self.used.as_deref()) {
            Choice::Backup(backup, span) => (backup.clone(), span),
            Choice::Primary(cause) => return Ok(Outcome::PrimaryIsBetter(cause)),
            Choice::Gap(segment) => return Err(wal::gap(segment)),
        };
        let archive = archive.retrying();
        tokio::select! {
            built = self.build(&archive, &backup, span) => built.map(Outcome::Built),
            outage = lasting_outage(&archive) => Err(outage),
        }
    }

    async fn build(&self, archive: &Archive, backup: &BackupInfo, span: Span) -> anyhow::Result<Built> {
        let (data, progress) = (self.partial.data(), Arc::new(UnpackProgress::default()));
        tracing::info!(backup = %backup.id, "cloning from the repository");
        files::create_dir(&data)?;
        // The caller's thread outlives the blocking tasks of its runtime, and holds the lock.
        let options =
            UnpackOptions { data: &data, workers: self.workers, progress: &progress, lock: Arc::new(()) };
        let show = async {
            let mut meter = self.progress.reader("unpacking the repository's");
            loop {
                meter.show(progress.done() >> 10, backup.size.raw_bytes >> 10, Instant::now());
                sleep(POLL).await;
            }
        };
        tokio::select! {
            unpacked = archive.unpack(backup, options) => unpacked?,
            never = show => never,
        }
        files::remove(&data.join(MANIFEST_FILE))?;
        let (kept, wal_of_primary) = (progress.kept(), self.gather_wal(archive, span).await?);
        Ok(Built { backup: backup.id.clone(), fetched: progress.done() - kept, kept, wal_of_primary })
    }
}

async fn lasting_outage(archive: &Archive) -> anyhow::Error {
    let mut since = Instant::now();
    loop {
        sleep(POLL).await;
        match archive.outage() {
            Some(cause) if since.elapsed() >= OUTAGE_TIMEOUT => return anyhow!(cause),
            Some(_) => {}
            None => since = Instant::now(),
        }
    }
}
