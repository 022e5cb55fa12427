//! A new cluster's first data, from a backup.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Repository, is_default};
use crate::{agent::backup::Target, time};

/// Exactly one of `backupRef` and `repository`, and at most one target. With none, it goes to the latest point.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    /// A complete PgBackup in the same namespace.
    pub backup_ref: Option<BackupRef>,

    /// A repository, whose cluster need not exist any more.
    pub repository: Option<Repository>,

    /// With `repository`: which archive, if it holds several. A namespace and a name, as prod.shop, will do.
    pub archive: Option<String>,

    /// With `repository`: the id or the name of a backup or a dump. By default, the best physical backup.
    pub backup: Option<String>,

    /// With `repository`: the path in it of another tool's pg_dumpall output: plain, gzip or zstd.
    pub dump_file: Option<String>,

    /// Keep what was committed by this time, which needs a zone: 2026-01-02T03:04:05Z or 2026-01-02 03:04:05+01.
    pub target_time: Option<String>,

    /// Stop at this place in the WAL, such as 0/16B3748.
    pub target_lsn: Option<String>,

    /// Stop at the point that pg_create_restore_point() gave this name.
    pub target_name: Option<String>,

    /// Keeps the copy's subscriptions on their publishers' slots. Set it only if the original is gone for good: each
    /// change goes to just one of the two. By default they are disabled and detached, and the jobs of pg_cron and
    /// TimescaleDB are paused.
    pub resume_subscriptions: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DetachedSubscription {
    /// The subscription's name.
    pub name: String,

    /// The database that it is in.
    pub database: String,
}

/// Goes on from the target's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error(transparent)]
    Time(#[from] time::InstantError),
    #[error("is not a place in the WAL. Write it like 0/16B3748, as pg_current_wal_lsn() does.")]
    Lsn,
    #[error("cannot be a restore point's name. Use 1 to 63 bytes, with no control character.")]
    Name,
}

impl Restore {
    /// The first target that is given. Validation refuses a second.
    pub fn target(&self) -> Result<Target, TargetError> {
        let is_name = |name: &str| (1..=63).contains(&name.len()) && !name.contains(char::is_control);
        match (&self.target_time, &self.target_lsn, &self.target_name) {
            (Some(text), ..) => Ok(Target::Time(time::instant(text)?)),
            (_, Some(lsn), _) => lsn.trim().parse().map(Target::Lsn).map_err(|_| TargetError::Lsn),
            (.., Some(name)) if is_name(name) => Ok(Target::Name(name.clone())),
            (.., Some(_)) => Err(TargetError::Name),
            (None, None, None) => Ok(Target::Latest),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BackupRef {
    /// The PgBackup's name.
    pub name: String,
}
