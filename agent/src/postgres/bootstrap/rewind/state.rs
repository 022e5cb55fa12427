//! How far the rewind of one copy has come. It outlasts a crash.

use std::{
    io,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::Context;
use parking_lot::Mutex;
use pgkeel_protocol::{History, InstanceId, Position, ha::Rewind};
use serde::{Deserialize, Serialize};

use super::undo::UndoLog;
use crate::volume::{self, Volume};

const FILE: &str = "rewind.json";
const FORMAT: u32 = 1;
/// Failures count only while the primary is in reach, since a clone would fail as well otherwise.
const ATTEMPTS: u32 = 5;

/// It holds for one id's nonce, which changes whenever a copy is given up, and stays when the volume gets a new PVC.
#[derive(Clone, Default, Serialize, Deserialize)]
struct RewindFile {
    version: u32,
    id: InstanceId,
    rewind: Rewind,
    begun: Option<Attempt>,
}

/// One that may have changed PGDATA, and has not finished.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Attempt {
    /// Of the last primary that files were copied from.
    pub source: Option<History>,
    /// How many the agent has not outlived, in case they are what kills it.
    pub crashes: u32,
}

pub struct Rewinds {
    path: PathBuf,
    /// `None` if the file cannot be read, so that nothing is known.
    note: Mutex<Option<RewindFile>>,
    failures: AtomicU32,
}

impl Rewinds {
    pub fn load(volume: &Volume) -> Self {
        let path = volume.own_file(FILE);
        let note = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Some(RewindFile::default()),
            text => text.ok().and_then(|text| serde_json::from_slice::<RewindFile>(&text).ok()),
        };
        let mut note = note.filter(|note| note.version <= FORMAT);
        if let Some(note) = &mut note {
            match &note.begun {
                Some(attempt) if attempt.crashes >= ATTEMPTS => note.rewind = Rewind::Impossible,
                Some(_) => {}
                None => UndoLog::of(volume).discard_or_warn(),
            }
        }
        Self { path, note: note.into(), failures: 0.into() }
    }

    pub fn of(&self, id: InstanceId) -> Rewind {
        match &*self.note.lock() {
            Some(note) if note.id.nonce == id.nonce => note.rewind,
            Some(_) => Rewind::Possible,
            None => Rewind::Impossible,
        }
    }

    pub(super) fn unfinished(&self, id: InstanceId) -> Option<Attempt> {
        self.note.lock().clone().filter(|note| note.id.nonce == id.nonce)?.begun
    }

    /// Of an attempt, or of a PostgreSQL on the rewound copy.
    pub fn failed(&self, id: InstanceId) {
        if self.failures.fetch_add(1, Ordering::Relaxed) + 1 >= ATTEMPTS {
            self.give_up(id);
        }
    }

    /// Only in memory, so the file still tells a restarted agent what to undo.
    pub(super) fn give_up(&self, id: InstanceId) {
        self.failures.store(0, Ordering::Relaxed);
        *self.note.lock() = Some(RewindFile { id, rewind: Rewind::Impossible, ..RewindFile::default() });
    }

    pub(super) async fn store_attempt(&self, id: InstanceId, attempt: Attempt) -> anyhow::Result<()> {
        self.store(RewindFile { version: FORMAT, id, rewind: Rewind::Possible, begun: Some(attempt) }).await
    }

    pub(super) async fn store_done(&self, id: InstanceId, end: Position) -> anyhow::Result<()> {
        self.failures.store(0, Ordering::Relaxed);
        let done = RewindFile { version: FORMAT, id, rewind: Rewind::Done(end), begun: None };
        // The write may have landed, so the rewind must not be undone any more.
        self.store(done).await.inspect_err(|_| self.give_up(id))
    }

    async fn store(&self, note: RewindFile) -> anyhow::Result<()> {
        let (path, text) = (self.path.clone(), serde_json::to_vec(&note)?);
        let stored = tokio::task::spawn_blocking(move || volume::replace_durably(&path, &text)).await?;
        stored.with_context(|| format!("cannot write {}", self.path.display()))?;
        *self.note.lock() = Some(note);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::PvcId;

    use super::*;

    #[tokio::test]
    async fn a_rewind_is_repeated_after_a_crash_but_not_after_every_one() {
        let root = tempfile::tempdir().unwrap();
        let (volume, id) =
            (Volume::open(root.path()).unwrap(), InstanceId { nonce: 7, ..Default::default() });
        for (crashes, expected) in [(ATTEMPTS - 1, Rewind::Possible), (ATTEMPTS, Rewind::Impossible)] {
            Rewinds::load(&volume).store_attempt(id, Attempt { source: None, crashes }).await.unwrap();
            let restarted = Rewinds::load(&volume);
            assert_eq!(restarted.of(id), expected);
            assert_eq!(restarted.unfinished(InstanceId { pvc: PvcId(9), ..id }).unwrap().crashes, crashes);
            assert!(restarted.unfinished(InstanceId { nonce: 8, ..id }).is_none());
        }
    }

    #[test]
    fn a_note_that_cannot_be_read_allows_no_rewind_and_costs_no_undo_log() {
        let root = tempfile::tempdir().unwrap();
        let volume = Volume::open(root.path()).unwrap();
        let undo = UndoLog::of(&volume).0;
        std::fs::create_dir(&undo).unwrap();
        std::fs::write(volume.own_file(FILE), "{").unwrap();
        assert_eq!(Rewinds::load(&volume).of(InstanceId::default()), Rewind::Impossible);
        assert!(undo.exists());
        std::fs::remove_file(volume.own_file(FILE)).unwrap();
        assert_eq!(Rewinds::load(&volume).of(InstanceId::default()), Rewind::Possible);
        assert!(!undo.exists());
    }
}
