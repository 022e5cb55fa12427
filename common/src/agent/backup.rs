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
    pub location: Location,
    pub timeout_seconds: u32,
    /// Absent keeps everything.
    pub window_seconds: Option<u64>,
    pub order: Option<BackupRequest>,
}

/// One attempt at a backup. Its instance begins it at most once, and cancels it when it leaves the configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupRequest {
    /// The backup's directory in the archive. Each attempt has a new one.
    pub id: String,
    /// The PgBackup's.
    pub name: String,
    pub method: Method,
    pub instance: Ordinal,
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
    pub stored_bytes: Option<u64>,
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
    /// Absent until the repository has been read.
    pub contents: Option<ArchiveStatus>,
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
