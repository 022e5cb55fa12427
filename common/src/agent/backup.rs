//! What the operator and the agents say about backups. Only agents reach a repository.

use k8s_openapi::jiff::Timestamp;
use pgkeel_protocol::{Lsn, Member, Ordinal, Record, SystemId, Timeline};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use super::location::*;
use super::{FORMAT, JobState, Problem};
use crate::api::{ArchiveStatus, Method};

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Archiving {
    #[serde(flatten, with = "in_config")]
    pub location: Location,
    pub timeout_seconds: u32,
    /// Absent keeps everything.
    pub window_seconds: Option<u64>,
    pub order: Option<BackupRequest>,
    /// Absent follows the pod's CPU.
    pub parallelism: Option<u16>,
}

/// One attempt at a backup. Its instance begins it at most once, and cancels it when it leaves the configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupRequest {
    /// Each attempt has a new one. Without `resumes`, it is the backup's directory in the archive.
    pub id: String,
    /// The PgBackup's.
    pub name: String,
    /// Never `Incremental`, which an older agent could not read.
    pub method: Method,
    pub instance: Ordinal,
    /// With `Physical`: an increment will do. Without a fit parent, the agent takes a full backup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incremental: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumes: Option<Resumed>,
}

/// Where a later attempt at a physical backup goes on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resumed {
    /// The first attempt's id, and so the directory.
    pub backup: String,
    /// It counts from 2.
    pub attempt: u32,
}

/// The last request that an instance began.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupReport {
    pub id: String,
    /// `Interrupted` is worth another attempt, and `Failed` is not.
    pub state: JobState,
    /// What it is doing, or how it ended.
    pub message: String,
    pub archive: Option<String>,
    /// Before the end: what all attempts so far have stored for the next to go on from. An attempt that raises
    /// this does not count against the backup when it is interrupted.
    pub stored_bytes: Option<u64>,
    /// The directory that it ended up in. Absent means `id`.
    pub backup: Option<String>,
    /// What was really taken.
    pub method: Option<Method>,
    /// The id of an increment's full backup.
    pub parent: Option<String>,
    /// Words that name the pages with a bad checksum. The backup is complete all the same.
    pub bad_pages: Option<String>,
}

/// The primary's word on the archive, once it has tried the repository. It does not change with each segment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ArchiveReport {
    /// The fingerprint of the location that this is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// Why WAL does not reach the repository.
    pub problem: Option<Problem>,
    /// WAL was lost after the newest physical backup, so that only a new one makes the present restorable.
    pub broken: bool,
    /// How the kept backups stand to the present keys.
    #[serde(skip_serializing_if = "KeyReport::is_empty")]
    pub keys: KeyReport,
    /// Absent until the repository has been read.
    pub contents: Option<ArchiveStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KeyReport {
    /// Names the newest physical backup that no present identity reads, and the public key that it needs.
    pub missing: Option<String>,
    /// The newest physical backup is not encrypted to every present recipient.
    pub outdated: bool,
}

impl KeyReport {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What became of the last WAL when a primary stopped with no successor. It is kept beside the leader record,
/// since the pod and its report go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FinalArchive {
    pub version: u32,
    pub system: SystemId,
    pub primary: Member,
    pub timeline: Timeline,
    /// Without a problem, every commit is in the repository.
    pub report: ArchiveReport,
}

impl FinalArchive {
    /// In the leader record's ConfigMap.
    pub const KEY: &str = "archive";

    /// The report, unless another primary has led since. One that resumes on the same timeline removes the key.
    pub fn read(text: &str, record: &Record) -> Option<ArchiveReport> {
        let Self { version, system, primary, timeline, report } = serde_json::from_str(text).ok()?;
        let is_last = (Some(system), Some(primary), timeline)
            == (record.system, record.last_primary(), record.timeline);
        (version <= FORMAT && is_last).then_some(report)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    #[serde(flatten, with = "in_config")]
    pub location: Location,
    pub archive: Option<String>,
    /// An id, or a PgBackup's name.
    pub backup: Option<String>,
    pub dump_file: Option<String>,
    #[serde(default)]
    pub target: Target,
}

impl Restore {
    /// Tells one request from another in a report.
    pub fn fingerprint(&self) -> String {
        let Self { location, archive, backup, dump_file, target } = self;
        fingerprint(&json!([location.fingerprint(), archive, backup, dump_file, target]))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    #[default]
    Latest,
    Time(Timestamp),
    Lsn(Lsn),
    Name(String),
}

/// What `pgkeel-agent verify` leaves as its container's termination message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VerifyResult {
    pub outcome: VerifyOutcome,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VerifyOutcome {
    Sound,
    Damaged,
    /// It says nothing of the backup: the repository was down, or the scratch space was full.
    #[serde(other)]
    Inconclusive,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(bucket: &str, secret: &str, target: Target) -> String {
        let key = Some(AccessKey { id: "id".into(), secret: secret.into() });
        let location = Location::S3(Bucket { name: bucket.into(), key, ..Bucket::default() });
        Restore { location, archive: None, backup: None, dump_file: None, target }.fingerprint()
    }

    #[test]
    fn a_fingerprint_follows_the_request_and_says_nothing_of_the_secret_key() {
        let first = request("a", "one", Target::Latest);
        assert_eq!(request("a", "two", Target::Latest), first);
        assert_ne!(request("b", "one", Target::Latest), first);
        assert_ne!(request("a", "one", Target::Name("before".into())), first);
    }
}
