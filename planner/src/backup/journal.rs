//! What a backup remembers: its attempts, where its data is, and how its verification stands.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use pgkeel_common::agent::backup::VerifyOutcome;
use pgkeel_common::annotations::JOURNAL_VERSION;
use pgkeel_common::api::{Image, Method, PgBackup, Repository, Storage};
use pgkeel_protocol::Ordinal;
use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::kind::Kind;
use crate::task;

pub type BackupEnd = task::TaskEnd<BackupResult>;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    version: u32,
    uid: String,
    /// Since when the cluster's state has blocked the backup.
    pub hindered: Option<Time>,
    /// All but the last were lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
    pub origin: Option<BackupOrigin>,
    pub end: Option<BackupEnd>,
    pub verification: Option<Verification>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: String,
    pub at: Time,
    pub instance: Ordinal,
    /// The UID of that instance's pod.
    pub pod: String,
    pub message: String,
    /// When its request was first seen in the agents' Secret, with no answer.
    pub delivered: Option<Time>,
    /// The most that its agent has said was stored, by this attempt and those before it.
    pub stored: Option<u64>,
    pub loss: Option<Interruption>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interruption {
    pub at: Time,
    pub message: String,
}

/// The cluster at the last attempt: enough to restore and verify the backup when the cluster has changed or gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackupOrigin {
    pub repository: Repository,
    pub image: Image,
    pub major: Option<u32>,
    /// The PVC of the instance that was read.
    pub storage: Storage,
    /// Those that recovery may need.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
}

/// The agent's report on a complete backup.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupResult {
    pub archive: String,
    pub bytes: Option<u64>,
    /// Absent means the last attempt's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Present for an increment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bad_pages: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verification {
    pub asked: Time,
    /// A digest of the annotation that asked for it.
    pub request: Option<String>,
    /// How many pods this backup has had, and how many of them since `asked`.
    pub pods: u32,
    pub tries: usize,
    /// Set before the pod is created, and cleared after it is deleted.
    pub pod: Option<String>,
    pub stage: VerificationStage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum VerificationStage {
    /// It may start from this time on. `setback` is why the last try gave no result.
    Queued {
        from: Time,
        setback: Option<String>,
    },
    Running {
        since: Time,
    },
    Ended {
        at: Time,
        outcome: VerifyOutcome,
        reason: String,
        message: String,
    },
}

impl Journal {
    /// The attempt that is in progress.
    pub fn running(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|attempt| attempt.loss.is_none() && self.end.is_none())
    }

    pub fn result(&self) -> Option<&BackupResult> {
        self.end.as_ref()?.result.as_ref()
    }

    /// The backup's directory in the archive, once it is complete.
    pub fn id(&self) -> Option<&String> {
        self.result()?.id.as_ref().or(self.attempts.last().map(|attempt| &attempt.id))
    }

    /// What was taken, or is still to be. An agent that finds no parent, or knows no increments, takes a full backup.
    pub fn method(&self, asked: Method) -> Method {
        match self.result() {
            Some(result) if asked == Method::Incremental && result.parent.is_none() => Method::Physical,
            _ => asked,
        }
    }

    pub fn goes_to(&self, repository: &Repository) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.repository == *repository)
    }

    pub fn is_complete(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.complete)
    }

    /// What its verification found, once that has ended.
    pub fn outcome(&self) -> Option<VerifyOutcome> {
        match self.verification.as_ref()?.stage {
            VerificationStage::Ended { outcome, .. } => Some(outcome),
            VerificationStage::Queued { .. } | VerificationStage::Running { .. } => None,
        }
    }

    /// The name of a verification's pod that may exist.
    pub fn pod(&self) -> Option<&str> {
        self.verification.as_ref()?.pod.as_deref()
    }

    pub fn is_busy(&self) -> bool {
        self.end.is_none() || self.verification.is_some() && self.outcome().is_none() || self.pod().is_some()
    }
}

impl task::Journal for Journal {
    type Task = PgBackup;
    const KIND: Kind = Kind::PgBackup;

    fn blank(uid: String) -> Self {
        Self { version: JOURNAL_VERSION, uid, ..Self::default() }
    }

    fn uid(&self) -> &str {
        &self.uid
    }

    fn copy(backup: &PgBackup) -> Option<&String> {
        backup.status.as_ref()?.journal.as_ref()
    }

    fn events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        for Attempt { id, message, loss, .. } in &self.attempts {
            events.push(Event::normal("Started", message.clone(), id));
            events.extend(
                loss.iter().map(|loss| Event::warning("AttemptInterrupted", loss.message.clone(), id)),
            );
        }
        events.extend(self.end.iter().map(BackupEnd::event));
        let bad_pages = self.result().and_then(|result| result.bad_pages.clone());
        events.extend(bad_pages.map(|pages| Event::warning("BadPages", pages, "")));
        if let Some(Verification {
            pods,
            stage: VerificationStage::Ended { outcome, reason, message, .. },
            ..
        }) = &self.verification
        {
            events.push(Event {
                warning: *outcome != VerifyOutcome::Sound,
                ..Event::normal(reason, message.clone(), pods)
            });
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_journals_of_backups_open_whole() {
        let journals = task::fixture::released::<Journal>("backup-journal", "pgbackup/verified.json");
        let sound = journals["sound"].clone();
        assert!(sound.is_complete());
        assert_eq!(
            (sound.attempts[0].id.as_str(), sound.pod()),
            ("20261231T200338Z-c36ad506", Some("shop-first-4c51d5a9-verify-916e73bf"))
        );
        let result = BackupResult {
            archive: "verified-2gscq.shop.7725561311612641298".into(),
            bytes: Some(3_555_386),
            ..BackupResult::default()
        };
        assert_eq!(sound.end.unwrap().result, Some(result));
        assert_eq!(sound.origin.unwrap().major, Some(17));
        assert_eq!(journals["queued"].origin.as_ref().unwrap().repository.pvc(), Some("backups"));
        assert_eq!(journals["inconclusive"].origin.as_ref().unwrap().parameters["max_connections"], "120");

        let interrupted = &journals["interrupted"];
        assert!(
            interrupted.hindered.is_some() && interrupted.attempts[0].loss.is_some() && interrupted.is_busy()
        );
        let outcomes = ["sound", "damaged", "inconclusive"].map(|name| journals[name].outcome().unwrap());
        assert_eq!(outcomes, [VerifyOutcome::Sound, VerifyOutcome::Damaged, VerifyOutcome::Inconclusive]);
        let stage = |name: &str| journals[name].verification.clone().unwrap().stage;
        assert!(matches!(stage("setback"), VerificationStage::Queued { setback: Some(_), .. }));
        assert!(matches!(stage("verifying"), VerificationStage::Running { .. }));
    }
}
