//! What a cluster's PgBackups say of its physical backups, for its planner, its status and the plugin. Pure.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pgkeel_common::agent::backup::VerifyOutcome;
use pgkeel_common::api::{Image, PgBackup, Repository, Storage};

use super::journal::{Journal, VerificationStage};
use super::method;
use crate::task::{Journal as _, age};

/// A complete physical backup, and what it takes to restore it.
#[derive(Clone, Debug, PartialEq)]
pub struct BaseBackup {
    pub repository: Repository,
    pub archive: String,
    pub image: Image,
    pub major: Option<u32>,
    pub storage: Storage,
    /// In whole seconds, cut off.
    pub ended: Timestamp,
}

impl BaseBackup {
    pub fn of(backup: &PgBackup) -> Option<Self> {
        let journal = Journal::of(backup);
        let (origin, end) = (journal.origin?, journal.end.filter(|_| method(backup).is_physical())?);
        let (ended, result) = (end.at.0, end.result?);
        Some(Self {
            repository: origin.repository,
            archive: result.archive,
            image: origin.image,
            major: origin.major,
            storage: origin.storage,
            ended,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum BackupState {
    Open,
    Complete {
        at: Timestamp,
    },
    /// It has failed, or was found damaged. `why` is a sentence that names it.
    Useless {
        at: Timestamp,
        why: String,
    },
}

pub fn state(backup: &PgBackup) -> BackupState {
    let (journal, name) = (Journal::of(backup), backup.name_any());
    let Some(end) = journal.end else { return BackupState::Open };
    match journal.verification.map(|verification| verification.stage) {
        _ if !end.complete => {
            BackupState::Useless { at: end.at.0, why: format!("PgBackup {name} has failed: {}", end.message) }
        }
        Some(VerificationStage::Ended { at, outcome: VerifyOutcome::Damaged, message, .. }) => {
            BackupState::Useless { at: at.0, why: format!("PgBackup {name} is damaged: {message}") }
        }
        _ => BackupState::Complete { at: end.at.0 },
    }
}

/// Why the last physical backup to end is of no use, if it is not.
pub fn last_failure(backups: &[PgBackup]) -> Option<String> {
    let physical = backups.iter().filter(|backup| method(backup).is_physical());
    match state(
        physical.filter(|backup| state(backup) != BackupState::Open).max_by_key(|backup| age(*backup))?,
    ) {
        BackupState::Useless { why, .. } => Some(why),
        BackupState::Open | BackupState::Complete { .. } => None,
    }
}
