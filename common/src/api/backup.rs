//! Backups: where they go, when they are taken, and the PgBackup that asks for one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Repository, is_default};
use crate::time::{Schedule, Window};

/// The bounds of `backup.archiveTimeoutSeconds`.
pub const ARCHIVE_TIMEOUT_SECONDS: std::ops::RangeInclusive<i32> = 1..=86_400;
/// The bounds of `backup.parallelism`.
pub const PARALLELISM: std::ops::RangeInclusive<i32> = 1..=64;

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupSettings {
    /// Where WAL, backups and dumps go. Once it is set, WAL is archived and a base backup is taken.
    pub repository: Repository,

    /// When to take a full backup: five-field cron in UTC, such as "0 2 * * *". The first is taken at once.
    pub schedule: Option<String>,

    /// When to take an incremental backup: five-field cron in UTC. At a time of `schedule`, only the full one is taken.
    pub incremental_schedule: Option<String>,

    /// When to dump the roles and every database: five-field cron in UTC.
    pub dump_schedule: Option<String>,

    /// What to keep. Without it, nothing is ever removed.
    pub retention: Option<Retention>,

    /// Whether each backup is restored in a throwaway pod, to prove it. The default is true.
    pub verify: Option<bool>,

    /// The longest that a commit waits before its WAL is sent to the repository. The default is 60.
    pub archive_timeout_seconds: Option<i32>,

    /// How many workers back up, restore, verify and move WAL. The default follows the pod's CPU and memory.
    pub parallelism: Option<i32>,
}

impl BackupSettings {
    pub fn verify(&self) -> bool {
        self.verify.unwrap_or(true)
    }

    pub fn archive_timeout_seconds(&self) -> u32 {
        self.archive_timeout_seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(60)
    }

    pub fn parallelism(&self) -> Option<u16> {
        self.parallelism?.try_into().ok()
    }

    /// `None` also for a line that validation refuses.
    pub fn schedule_of(&self, method: Method) -> Option<Schedule> {
        let line = match method {
            Method::Physical => &self.schedule,
            Method::Incremental => &self.incremental_schedule,
            Method::Dump => &self.dump_schedule,
        };
        line.as_ref()?.parse().ok()
    }

    /// `None` keeps everything, as does a window that validation refuses.
    pub fn window(&self) -> Option<Window> {
        self.retention.as_ref()?.window.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Retention {
    /// How far back a restore must be able to reach, such as 14d or 36h. The last good backup is always kept.
    pub window: String,
}

/// What to take. It cannot change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pgkeel.dev",
    version = "v1",
    kind = "PgBackup",
    doc = "One backup of a PgCluster. Deleting it keeps its data in the repository.",
    namespaced,
    shortname = "pgbk",
    category = "pgkeel",
    status = "PgBackupStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster"}"#,
    printcolumn = r#"{"name":"Method","type":"string","jsonPath":".status.method"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Verified","type":"string","jsonPath":".status.conditions[?(@.type==\"Verified\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PgBackupSpec {
    /// The name of a PgCluster in the same namespace, which has `spec.backup`.
    pub cluster: String,

    /// Physical, the default, is a full backup, and can be restored to any later point. So can Incremental, which
    /// stores what has changed since the last full one. Dump is SQL: the roles and every database.
    #[serde(default, skip_serializing_if = "is_default")]
    pub method: Option<Method>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Method {
    #[default]
    Physical,
    Incremental,
    Dump,
}

impl Method {
    /// Whether it copies files, in full or as an increment.
    pub fn is_physical(self) -> bool {
        self != Self::Dump
    }
}

/// How far the backup has come.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PgBackupStatus {
    /// The generation of the spec that this status describes, or -1 before the operator has seen any.
    pub observed_generation: Option<i64>,

    /// The state in one word, for people. Programs should read the conditions.
    pub phase: Option<String>,

    /// What it waits for, or how it ended.
    pub message: Option<String>,

    /// The applied method. An Incremental that found no full backup to build on ends as Physical.
    pub method: Option<Method>,

    /// The id of the full backup that this increment builds on.
    pub parent: Option<String>,

    /// The pod that it is taken from.
    pub instance: Option<String>,

    /// The archive in the repository that holds it.
    pub archive: Option<String>,

    /// Its name in that archive.
    pub id: Option<String>,

    /// Its size in the repository, in bytes.
    pub stored_bytes: Option<i64>,

    /// When it stopped waiting and began.
    pub start_time: Option<Time>,

    /// When it became Complete or Failed.
    pub completion_time: Option<Time>,

    /// A copy of the operator's annotation. It is read only if that has been removed, as by `kubectl replace`.
    pub journal: Option<String>,

    /// Complete or Failed, as on a Job, and Verified.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// What a cluster's archive holds.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ArchiveStatus {
    /// The folder of this database in the repository.
    pub archive: String,

    /// The earliest point from which every later one can be restored.
    pub earliest_restore_time: Option<Time>,

    /// Every time from `earliestRestoreTime` to this one can be restored. It stands still while a healthy
    /// cluster is busy or idle, so later times usually can be too.
    pub latest_restore_time: Option<Time>,

    /// The newest complete backup or dump.
    pub last_backup: Option<StoredBackup>,

    /// The newest one that was restored and checked.
    pub last_verified_backup: Option<StoredBackup>,

    /// The newest full backup that is not known to be damaged.
    pub last_full_backup: Option<StoredBackup>,

    /// The pages with a bad checksum that the newest full or incremental PgBackup found in the database.
    pub bad_pages: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredBackup {
    /// Its name in the archive.
    pub id: String,

    /// The PgBackup that asked for it.
    pub name: String,

    /// Physical, Incremental or Dump.
    pub method: Method,

    /// When it ended.
    pub time: Time,
}
