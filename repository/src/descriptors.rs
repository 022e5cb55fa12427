//! The JSON files of an archive. Added fields do not raise the version.

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{
    agent::backup::{Target, VerifyOutcome},
    api::Method,
};
use pgkeel_protocol::{Lsn, Position, SystemId, Timeline};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    BackupId, Error, Result, SegmentSize,
    names::BACKUP_JSON,
    pack::{BadPages, Uploaded},
};

/// Of every descriptor but that of a backup with packs.
pub const VERSION: u32 = 1;
/// An agent that knows no parents refuses this one, and then removes nothing from the archive.
pub const PACKS_VERSION: u32 = 2;

/// `archive.json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArchiveInfo {
    pub version: u32,
    pub system_id: SystemId,
    pub major: u32,
    pub namespace: String,
    pub cluster: String,
    pub wal_segment_size: SegmentSize,
}

/// `backup.json`. A backup exists once it has one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupInfo {
    pub version: u32,
    pub id: BackupId,
    /// The PgBackup's.
    pub name: String,
    pub method: Method,
    pub major: u32,
    pub start_time: Timestamp,
    /// It holds no commit from after this time.
    pub end_time: Timestamp,
    /// A dump has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wal: Option<Span>,
    pub size: Size,
    /// A dump has none, and nor has a backup that is one tar.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packs: Option<Packs>,
}

impl BackupInfo {
    /// Of a backup that starts at `time`, and has stored nothing yet.
    pub fn begun(id: BackupId, name: &str, method: Method, major: u32, time: Timestamp) -> Self {
        let (name, start_time, end_time, size) = (name.to_owned(), time, time, Size::default());
        Self { version: VERSION, id, name, method, major, start_time, end_time, wal: None, size, packs: None }
    }

    /// It is an increment if the packs have a parent.
    #[must_use]
    pub fn with_packs(self, uploaded: &Uploaded, wal: Span) -> Self {
        let (size, packs) = (uploaded.size, uploaded.packs.clone());
        let method = if packs.parent.is_some() { Method::Incremental } else { Method::Physical };
        Self { version: PACKS_VERSION, method, wal: Some(wal), size, packs: Some(packs), ..self }
    }

    /// The full backup that an increment needs.
    pub fn parent(&self) -> Option<&BackupId> {
        self.packs.as_ref()?.parent.as_ref()
    }

    pub fn bad_pages(&self) -> Option<&BadPages> {
        Some(&self.packs.as_ref()?.bad_pages).filter(|it| !it.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Packs {
    /// The one that finished. Its indexes count, and may name the packs of earlier ones.
    pub attempt: u32,
    pub indexes: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<BackupId>,
    /// Whom it is encrypted to.
    pub recipients: Vec<String>,
    /// How much of the database its parent or an earlier attempt had stored already.
    pub reused_bytes: u64,
    #[serde(default, skip_serializing_if = "BadPages::is_empty")]
    pub bad_pages: BadPages,
}

/// The WAL that makes a physical backup consistent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Span {
    pub start_lsn: Lsn,
    pub end_lsn: Lsn,
    /// The one that it ends on.
    pub timeline: Timeline,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    pub raw_bytes: u64,
    pub stored_bytes: u64,
    /// How many objects the stored bytes are cut into.
    pub pieces: u32,
}

/// `verified.json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verified {
    version: u32,
    pub outcome: VerifyOutcome,
    pub message: String,
    pub time: Timestamp,
}

impl Verified {
    pub fn new(outcome: VerifyOutcome, message: String, time: Timestamp) -> Self {
        Self { version: VERSION, outcome, message, time }
    }
}

/// `watermark.json`. WAL alone cannot show that nothing was committed after its last record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Watermark {
    pub version: u32,
    /// Every commit up to this time lies before `position`.
    pub time: Timestamp,
    /// The end of a segment.
    pub position: Position,
    /// A running primary writes the file again before this time. One that has stopped leaves it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
}

impl Watermark {
    /// Whether the WAL up to `target` may not all be there yet, and is on its way.
    pub fn expects(&self, target: &Target, asked: Timestamp, now: Timestamp) -> bool {
        let target = match target {
            Target::Time(time) => *time,
            Target::Lsn(lsn) if *lsn < self.position.lsn => return false,
            Target::Lsn(_) | Target::Name(_) => asked,
            Target::Latest => return false,
        };
        // A target further ahead is a mistake, and not a clock that differs.
        self.time < target && self.expires.is_some_and(|expires| now < expires && target < expires)
    }
}

/// The version is read first, since a newer file need not have our fields.
pub(crate) fn decode<T: DeserializeOwned>(object: &str, json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        #[serde(default)]
        version: u32,
    }
    let Versioned { version } =
        serde_json::from_slice(json).map_err(|cause| Error::damaged(object, cause))?;
    if version > if object.ends_with(BACKUP_JSON) { PACKS_VERSION } else { VERSION } {
        return Err(Error::Newer { object: object.to_owned(), version });
    }
    serde_json::from_slice(json).map_err(|cause| Error::damaged(object, cause))
}

pub(crate) fn encode(object: &str, descriptor: &impl Serialize) -> Result<Vec<u8>> {
    let mut json = serde_json::to_vec_pretty(descriptor).map_err(|cause| Error::damaged(object, cause))?;
    json.push(b'\n');
    Ok(json)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_verification_result_has_a_version() {
        let mut stored = json!({"outcome": "Sound", "message": "", "time": "2026-01-02T03:04:05Z"});
        assert!(decode::<Verified>("verified.json", stored.to_string().as_bytes()).is_err());
        stored["version"] = 1.into();
        let result: Verified = decode("verified.json", stored.to_string().as_bytes()).unwrap();
        assert_eq!(serde_json::to_value(result).unwrap(), stored);
    }

    #[test]
    fn wal_is_expected_only_of_a_running_primary_and_for_a_time_that_is_near() {
        let stored = r#"{"version": 1, "time": "1970-01-01T00:01:40Z", "expires": "1970-01-01T00:03:20Z",
            "position": {"timeline": 2, "lsn": "0/3000000"}}"#;
        let running: Watermark = decode("watermark.json", stored.as_bytes()).unwrap();
        let at = |second| Timestamp::from_second(second).unwrap();
        assert!(running.expects(&Target::Time(at(101)), at(150), at(150)));
        for (target, now) in [(100, 150), (101, 200), (3600, 150)] {
            assert!(!running.expects(&Target::Time(at(target)), at(now), at(now)), "{target} at {now}");
        }
        let lsn = |lsn, asked| running.expects(&Target::Lsn(Lsn(lsn)), at(asked), at(150));
        assert_eq!([lsn(0x300_0000, 120), lsn(0x2FF_FFFF, 120), lsn(0x300_0000, 100)], [true, false, false]);
        assert!(!Watermark { expires: None, ..running }.expects(&Target::Time(at(101)), at(150), at(150)));
    }

    #[test]
    fn a_newer_version_is_not_mistaken_for_damage() {
        let read = |json: &str| decode::<ArchiveInfo>("a/archive.json", json.as_bytes()).unwrap_err();
        assert_eq!(read(r#"{"version": 2}"#), Error::Newer { object: "a/archive.json".into(), version: 2 });
        assert!(read(r#"{"version": 1}"#).is_damage());
        let backup = |json: &str| decode::<BackupInfo>("a/backup.json", json.as_bytes()).unwrap_err();
        assert_eq!(backup(r#"{"version": 3}"#), Error::Newer { object: "a/backup.json".into(), version: 3 });
        assert!(backup(r#"{"version": 2}"#).is_damage());
    }
}
