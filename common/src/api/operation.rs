//! One-off actions on a cluster.

use std::ops::RangeInclusive;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BackupRef, PgOperationStatus, Restore, is_default};

/// What to do: `cluster`, and exactly one of `restart`, `switchover`, `failover`, `rebuild`, `restore`, `vacuum`
/// and `benchmark`. It cannot change.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pgkeel.dev",
    version = "v1",
    kind = "PgOperation",
    doc = "An action that runs once on a PgCluster, and ends Complete or Failed.",
    namespaced,
    shortname = "pgop",
    category = "pgkeel",
    status = "PgOperationStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PgOperationSpec {
    /// The name of a PgCluster in the same namespace.
    pub cluster: String,

    /// Replaces each pod once: one at a time, and the primary last.
    pub restart: Option<Restart>,

    /// Hands the primary's role to a standby, and loses nothing.
    pub switchover: Option<Switchover>,

    /// Makes an instance primary when no election or promotion can end. It may lose acknowledged commits.
    pub failover: Option<ForcedFailover>,

    /// Replaces a standby's data with a new clone, from the primary or the repository. A standby cluster's leader copies
    /// its source again.
    pub rebuild: Option<Rebuild>,

    /// Takes the cluster's data back to an earlier point, from its backups. Another restore undoes it.
    pub restore: Option<Box<InPlaceRestore>>,

    /// Runs VACUUM on the primary.
    pub vacuum: Option<Vacuum>,

    /// Runs pgbench on the primary, in a scratch database.
    pub benchmark: Option<Box<Benchmark>>,

    /// How long it may wait to start, and then how long it may run. The default is 5 minutes for a
    /// switchover or a failover, an hour for a restart, a day for a rebuild, a restore or a vacuum, and an
    /// hour more than its `seconds` for a benchmark.
    pub deadline_seconds: Option<i64>,

    /// Deletes this object so long after it has ended. By default it stays.
    pub ttl_seconds_after_finished: Option<i64>,
}

/// The one thing that an operation does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action<'a> {
    Restart,
    Switchover(&'a Switchover),
    Failover(&'a ForcedFailover),
    Rebuild(&'a Rebuild),
    Restore(&'a InPlaceRestore),
    Vacuum(&'a Vacuum),
    Benchmark(&'a Benchmark),
}

impl Action<'_> {
    pub const FIELDS: [&'static str; 7] =
        ["restart", "switchover", "failover", "rebuild", "restore", "vacuum", "benchmark"];
    pub const CHOICE: &'static str =
        "exactly one of restart, switchover, failover, rebuild, restore, vacuum and benchmark";
}

impl PgOperationSpec {
    pub fn actions(&self) -> impl Iterator<Item = Action<'_>> {
        let all = [
            self.restart.as_ref().map(|_| Action::Restart),
            self.switchover.as_ref().map(Action::Switchover),
            self.failover.as_ref().map(Action::Failover),
            self.rebuild.as_ref().map(Action::Rebuild),
            self.restore.as_deref().map(Action::Restore),
            self.vacuum.as_ref().map(Action::Vacuum),
            self.benchmark.as_deref().map(Action::Benchmark),
        ];
        all.into_iter().flatten()
    }

    /// `None` unless exactly one action is given.
    pub fn action(&self) -> Option<Action<'_>> {
        let mut actions = self.actions();
        actions.next().filter(|_| actions.next().is_none())
    }

    pub fn deadline_seconds(&self) -> i64 {
        const HOUR: i64 = 3600;
        self.deadline_seconds.unwrap_or(match self.action() {
            Some(Action::Switchover(_) | Action::Failover(_)) | None => 300,
            Some(Action::Restart) => HOUR,
            Some(Action::Rebuild(_) | Action::Restore(_) | Action::Vacuum(_)) => 24 * HOUR,
            Some(Action::Benchmark(benchmark)) => benchmark.seconds().saturating_add(HOUR),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Switchover {
    /// The pod that becomes primary, such as `shop-1`. By default pgkeel chooses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ForcedFailover {
    /// The pod that becomes primary, such as `shop-1`.
    pub instance: String,

    /// The cluster's `status.term`. The operation fails if the term has moved on, so a copy that is applied
    /// again later does no harm.
    pub term: i64,

    /// Must be true: commits that this instance never received are lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accept_data_loss: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Restart {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rebuild {
    /// The standby whose data is erased, such as `shop-2`.
    pub instance: String,

    /// That instance's `id` in the cluster's `status.instances`. A rebuild changes it, so a copy that is
    /// applied again later does no harm.
    pub id: String,
}

/// One target, a `backupRef`, or both.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InPlaceRestore {
    /// Keep what was committed by this time, which needs a zone: 2026-01-02T03:04:05Z or 2026-01-02 03:04:05+01.
    pub target_time: Option<String>,

    /// Stop at this place in the WAL, such as 0/16B3748.
    pub target_lsn: Option<String>,

    /// Stop at the point that pg_create_restore_point() gave this name.
    pub target_name: Option<String>,

    /// A complete base backup of this cluster, to start from. Without a target, the restore stops at its end.
    pub backup_ref: Option<BackupRef>,

    /// The cluster's `status.term`. The operation fails if the term has moved on, so a copy that is applied
    /// again later does no harm.
    pub term: i64,

    /// Must be true: the commits after the target leave the database.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accept_data_loss: bool,
}

impl InPlaceRestore {
    /// The backup and the target, which read as they do in `spec.bootstrap.restore`.
    pub fn source(&self) -> Restore {
        let Self { target_time, target_lsn, target_name, backup_ref, .. } = self.clone();
        Restore { target_time, target_lsn, target_name, backup_ref, ..Restore::default() }
    }
}

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Vacuum {
    /// By default, every database that takes connections.
    pub database: Option<String>,

    /// Also updates the planner's statistics.
    pub analyze: bool,

    /// Rewrites each table, which locks it and needs room for a second copy.
    pub full: bool,
}

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Benchmark {
    /// pgbench's scale factor. Each unit takes about 16 MB on every instance. The default is 10.
    pub scale: Option<i64>,

    /// The number of sessions. The default is 4.
    pub clients: Option<i64>,

    /// How long to measure. The default is 30.
    pub seconds: Option<i64>,
}

impl Benchmark {
    pub fn scale(&self) -> i64 {
        self.scale.unwrap_or(10)
    }

    pub fn clients(&self) -> i64 {
        self.clients.unwrap_or(4)
    }

    pub fn seconds(&self) -> i64 {
        self.seconds.unwrap_or(30)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BenchmarkResult {
    /// How many transactions were committed.
    pub transactions: i64,

    /// Their rate, without the time that it took to connect.
    pub transactions_per_second: i64,

    /// Their mean duration.
    pub latency_microseconds: i64,
}

/// The numbers in a PgOperation's spec, with the values that each may have.
pub const OPERATION_RANGES: [(&str, RangeInclusive<i64>); 5] = [
    ("benchmark.scale", 1..=10_000),
    ("benchmark.clients", 1..=1000),
    ("benchmark.seconds", 1..=86_400),
    ("deadlineSeconds", 1..=i32::MAX as i64),
    ("ttlSecondsAfterFinished", 0..=i32::MAX as i64),
];
