//! A slot's file `pg_replslot/<name>/state`: PostgreSQL's `ReplicationSlotOnDisk`, whose fields keep their places from
//! 14 to 18.

use std::{fs, ops::Range, path::Path};

use anyhow::ensure;
use pgkeel_protocol::Lsn;

use super::{
    catalog::explain,
    list::{Definition, Slot},
};
use crate::{files, volume};

pub const DIRECTORY: &str = "pg_replslot";
const MAGIC: u32 = 0x0105_1CA1;
const LENGTH: usize = 200;
/// The first version with `synced` and `failover`, which is that of PostgreSQL 17.
const VERSION_17: u32 = 5;

const CHECKSUM: usize = 4;
const VERSION: usize = 8;
const NAME: Range<usize> = 16..80;
const DATABASE: usize = 80;
const PERSISTENCY: usize = 84;
const RESTART: usize = 96;
/// A cause from 16, and an LSN before that.
const INVALIDATED: usize = 104;
const CONFIRMED: usize = 112;
const TWO_PHASE: usize = 128;
const PLUGIN: Range<usize> = 129..193;
const SYNCED: usize = 193;
const FAILOVER: usize = 194;

#[derive(Clone, Debug)]
pub struct StateFile([u8; LENGTH]);

impl StateFile {
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let file = bytes.try_into().map(Self).ok();
        let is_valid = |file: &Self| file.u32(0) == MAGIC && file.u32(CHECKSUM) == file.checksum();
        file.filter(is_valid)
            .ok_or_else(|| anyhow::anyhow!("a slot's state file is damaged, or of an unknown form"))
    }

    /// `None` for a physical slot, a temporary one, and one that is still being created. It names no database.
    pub fn slot(&self) -> Option<Slot> {
        let definition = Definition {
            database_oid: self.u32(DATABASE),
            plugin: self.text(PLUGIN),
            two_phase: self.0[TWO_PHASE] != 0,
            failover: self.u32(VERSION) >= VERSION_17 && self.0[FAILOVER] != 0,
        };
        let (restart, confirmed) = (self.lsn(RESTART), self.lsn(CONFIRMED));
        let invalid = (self.u32(INVALIDATED) != 0 || restart == Lsn(0)).then(|| explain("wal_removed"));
        (definition.database_oid != 0 && self.u32(PERSISTENCY) == 0).then(|| Slot {
            name: self.text(NAME),
            definition,
            restart,
            confirmed,
            invalid,
            ..Slot::default()
        })
    }

    /// PostgreSQL saves a slot only now and then, so its consumer may have confirmed more than the file says.
    pub fn confirm(&mut self, lsn: Lsn) {
        let lsn = lsn.max(self.lsn(CONFIRMED));
        self.0[CONFIRMED..CONFIRMED + 8].copy_from_slice(&lsn.0.to_ne_bytes());
    }

    /// Replaces any slot of that name, in a way that survives a crash. PostgreSQL must be stopped.
    pub fn install(mut self, data: &Path) -> anyhow::Result<()> {
        // A promoted standby's slot keeps this mark, with which a standby could not advance the copy.
        self.0[SYNCED] = 0;
        let checksum = self.checksum();
        self.0[CHECKSUM..VERSION].copy_from_slice(&checksum.to_ne_bytes());
        let name = self.text(NAME);
        remove(data, &name)?;
        let slots = data.join(DIRECTORY);
        let partial = slots.join(format!("{name}.tmp"));
        fs::create_dir(&partial)?;
        volume::replace_durably(&partial.join("state"), &self.0)?;
        fs::rename(partial, slots.join(name))?;
        Ok(volume::sync(&slots)?)
    }

    fn checksum(&self) -> u32 {
        crc32c::crc32c(&self.0[VERSION..])
    }

    fn u32(&self, at: usize) -> u32 {
        u32::from_ne_bytes(std::array::from_fn(|index| self.0[at + index]))
    }

    fn lsn(&self, at: usize) -> Lsn {
        Lsn(u64::from_ne_bytes(std::array::from_fn(|index| self.0[at + index])))
    }

    fn text(&self, at: Range<usize>) -> String {
        String::from_utf8_lossy(self.0[at].split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    }
}

/// PostgreSQL must be stopped. It discards directories that end in `.tmp`, and panics on any other that is incomplete.
pub fn remove(data: &Path, name: &str) -> anyhow::Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    ensure!(!name.is_empty() && name.bytes().all(is_allowed), "{name:?} is not a slot's name");
    let slots = data.join(DIRECTORY);
    let discarded = slots.join(format!("{name}.tmp"));
    files::remove_dir(&discarded)?;
    files::if_present(fs::rename(slots.join(name), &discarded))?;
    volume::sync(&slots)?;
    Ok(files::remove_dir(&discarded)?)
}

/// The permanent logical slots in PGDATA.
pub fn read_all(data: &Path) -> anyhow::Result<Vec<Slot>> {
    let mut slots = Vec::new();
    for entry in fs::read_dir(data.join(DIRECTORY))? {
        let path = entry?.path();
        if path.is_dir() && path.extension().is_none() {
            slots.extend(StateFile::parse(&fs::read(path.join("state"))?)?.slot());
        }
    }
    Ok(slots)
}
