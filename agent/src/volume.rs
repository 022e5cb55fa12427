//! The PVC: the protocol's stored state beside PGDATA, and the lock that keeps a second agent out.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail};
use pgkeel_protocol::{Data, InstanceId, PvcId, Stored, SystemId};
use serde_json::{Map, Value};

pub use pgkeel_common::budget::Space;

use crate::files::if_present;

const FORMAT: u64 = 1;
/// The agent's own directory.
pub const OWN: &str = "pgkeel";
/// In it: the copy that a restore in place builds.
pub const RESTORE: &str = "restore";
const STATE: &str = "state.json";
/// Given up when the volume is full, so that a new term can still be stored.
const RESERVE: &str = "reserve";
const RESERVE_BYTES: usize = 256 * 1024;

#[derive(Clone)]
pub struct Volume {
    root: PathBuf,
    own: PathBuf,
    _lock: Arc<File>,
}

impl Volume {
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let own = root.join(OWN);
        let lock = fs::create_dir_all(&own).and_then(|()| File::create(own.join("lock")));
        let lock = lock.map_err(|error| {
            let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
            let hint = if is_denied { "the pod's fsGroup" } else { "its disk" };
            anyhow::Error::new(error).context(format!("cannot write to {}; check {hint}", root.display()))
        })?;
        lock.try_lock().context("another pod still uses this volume")?;
        Ok(Self { root: root.to_owned(), own, _lock: Arc::new(lock) })
    }

    pub fn space(&self) -> io::Result<Space> {
        space(&self.root)
    }

    pub fn data_dir(&self, major: u32) -> PathBuf {
        self.root.join(major.to_string())
    }

    /// A file of the agent's own, beside the protocol's state.
    pub fn own_file(&self, name: &str) -> PathBuf {
        self.own.join(name)
    }

    /// The majors that have a data directory here.
    pub fn majors(&self) -> io::Result<Vec<u32>> {
        let entries = fs::read_dir(&self.root)?.collect::<Result<Vec<_>, _>>()?;
        let used = entries.iter().filter(|entry| entry.path().join("PG_VERSION").exists());
        Ok(used.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    fn fields(&self) -> anyhow::Result<Option<Map<String, Value>>> {
        let Some(text) = if_present(fs::read(self.own.join(STATE)))? else { return Ok(None) };
        Ok(Some(serde_json::from_slice(&text)?))
    }

    pub fn load(&self) -> anyhow::Result<Option<Stored>> {
        let unreadable =
            || format!("cannot read {}; remove it to rejoin under a new id", self.own.join(STATE).display());
        let Some(fields) = self.fields().with_context(unreadable)? else { return Ok(None) };
        if let Some(version) = fields.get("version").and_then(Value::as_u64).filter(|&found| found > FORMAT) {
            bail!("the volume's state has format {version}, and this release reads {FORMAT}. Upgrade pgkeel");
        }
        serde_json::from_value(Value::Object(fields)).with_context(unreadable)
    }

    /// Durable when it returns. It keeps the fields that newer releases added.
    pub fn store(&self, stored: &Stored) -> anyhow::Result<()> {
        let mut fields = self.fields()?.unwrap_or_default();
        if let Value::Object(ours) = serde_json::to_value(stored)? {
            fields.extend(ours);
        }
        fields.insert("version".to_owned(), FORMAT.into());
        let (path, text) = (self.own.join(STATE), serde_json::to_vec(&fields)?);
        let reserve = self.own.join(RESERVE);
        match replace_durably(&path, &text) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull && fs::remove_file(&reserve).is_ok() => {
                replace_durably(&path, &text)
            }
            Ok(()) if !reserve.exists() && self.space()?.free > 8 * RESERVE_BYTES as u64 => {
                fs::write(&reserve, vec![1; RESERVE_BYTES])
            }
            result => result,
        }
        .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Of the file system that holds `path`.
pub fn space(path: &Path) -> io::Result<Space> {
    let stat = rustix::fs::statvfs(path)?;
    let bytes = |blocks: u64| blocks.saturating_mul(stat.f_frsize);
    Ok(Space { total: bytes(stat.f_blocks), free: bytes(stat.f_bavail) })
}

pub fn replace_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    let partial = path.with_extension("partial");
    let mut file = File::create(&partial)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(&partial, path)?;
    path.parent().map_or(Ok(()), sync)
}

/// Syncs a file or a directory.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Squares the stored state with what is really on the volume, and with the PVC that it came under.
pub fn reconcile(stored: Option<Stored>, found: Option<SystemId>, pvc: PvcId, nonce: u32) -> Stored {
    match stored {
        Some(stored) if stored.data == Data::Absent || stored.data.system() == found => {
            // Under another PVC it may be an older snapshot, so it is another member.
            let primary_term = stored.primary_term.filter(|_| stored.id.pvc == pvc);
            Stored { id: InstanceId { pvc, ..stored.id }, primary_term, ..stored }
        }
        stored => Stored {
            id: InstanceId { nonce, pvc },
            data: found.map_or(Data::Absent, Data::Complete),
            record: stored.and_then(|stored| stored.record).filter(|_| found.is_none()),
            ..Stored::default()
        },
    }
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::{Ordinal, SyncList, Term};

    use super::*;
    use crate::released::FIRST;

    /// Those of [`primary`].
    const SYSTEM: SystemId = SystemId(7725561645155262483);
    const PVC: PvcId = PvcId(0xc3e3_e70d);

    fn holding(text: &str) -> (tempfile::TempDir, Volume) {
        let dir = tempfile::tempdir().unwrap();
        let volume = Volume::open(dir.path()).unwrap();
        fs::write(dir.path().join("pgkeel/state.json"), text).unwrap();
        (dir, volume)
    }

    fn primary() -> Option<Stored> {
        holding(&FIRST.text("state/primary.json")).1.load().unwrap()
    }

    #[test]
    fn released_states_open_whole() {
        let write = |stored: &Stored| {
            let (_dir, volume) = holding("{}");
            volume.store(stored).unwrap();
            fs::read_to_string(volume.own_file(STATE)).unwrap()
        };
        let states = FIRST.open_with("state", |text| holding(text).1.load().unwrap().unwrap(), write);
        let (stored, record) = (&states["primary"], states["primary"].record.clone().unwrap());
        assert_eq!(stored.id, InstanceId { nonce: 0x62ef_ece9, pvc: PVC });
        assert_eq!((stored.data, stored.primary_term), (Data::Complete(SYSTEM), Some(Term(3))));
        assert_eq!((record.primary().unwrap().id, record.voters.len()), (stored.id, 2));
        assert_eq!(stored.list, SyncList::Of(record.voters));
        assert_eq!((&states["alone"].list, &states["standby"].list), (&SyncList::Off, &SyncList::Nobody));
        assert_eq!(states["election"].record.as_ref().unwrap().election().unwrap().target, Some(Ordinal(1)));
        assert_eq!((states["empty"].data, &states["empty"].record), (Data::Absent, &None));
        assert_eq!((states["fresh"].data, states["fresh"].enlisting), (Data::Fresh(SYSTEM), true));
    }

    #[test]
    fn a_released_state_keeps_unknown_fields() {
        let text = FIRST.text("state/primary.json").replacen('{', r#"{"addedLater":1,"#, 1);
        let (_dir, volume) = holding(&text);
        volume.store(&volume.load().unwrap().unwrap()).unwrap();
        let with_todays = text.replacen('{', r#"{"rewindable":false,"#, 1);
        assert_eq!(volume.fields().unwrap(), serde_json::from_str(&with_todays).unwrap());
    }

    #[test]
    fn unreadable_or_newer_state_is_an_error_with_a_way_out() {
        assert!(holding("{").1.load().unwrap_err().to_string().contains("remove it"));
        assert!(holding(r#"{"version":2}"#).1.load().unwrap_err().to_string().contains("Upgrade"));
    }

    #[test]
    fn a_second_agent_is_kept_out() {
        let (dir, _first) = holding("{}");
        assert!(Volume::open(dir.path()).is_err_and(|error| error.to_string().contains("another pod")));
    }

    #[test]
    fn an_untouched_volume_keeps_its_id_and_reign() {
        assert_eq!(Some(reconcile(primary(), Some(SYSTEM), PVC, 9)), primary());
    }

    #[test]
    fn emptied_swapped_or_restored_data_is_another_member_without_a_reign() {
        for (found, pvc) in [(None, PVC), (Some(SystemId(78)), PVC), (Some(SYSTEM), PvcId(3))] {
            let stored = reconcile(primary(), found, pvc, 9);
            assert_ne!(stored.id, primary().unwrap().id);
            assert_eq!((stored.data.system(), stored.primary_term), (found, None));
        }
    }

    #[test]
    fn data_without_state_is_never_taken_for_junk() {
        assert_eq!(reconcile(None, Some(SystemId(5)), PvcId(1), 9).data, Data::Complete(SystemId(5)));
    }
}
