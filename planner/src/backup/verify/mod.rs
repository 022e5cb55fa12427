//! Verifies a complete backup in a temporary pod. Pure.
//!
//! The pod's name is noted before it is created, and its result before it is deleted. It owns its Secret and its
//! PVC, so Kubernetes removes them, and the operator needs no right to delete either.

mod progress;
pub mod render;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_common::agent::backup::{VerifyOutcome, VerifyResult};
use pgkeel_common::annotations::VERIFY;
use pgkeel_common::api::{BackupSettings, PgBackup};
use pgkeel_common::conditions::{self, Update, VERIFIED, bounded};
use pgkeel_common::reason::Reason;
use serde_json::json;

use self::progress::VerifyProgress;
use super::journal::{Journal, Verification, VerificationStage};
use super::snapshot::BackupSnapshot;
use super::{Action, journals};
use crate::kind::Kind;
use crate::render::short_digest;
use crate::task::age;

/// The pause before each further try.
const PAUSES: [SignedDuration; 2] = [SignedDuration::from_secs(15), SignedDuration::from_secs(60)];

#[derive(Default)]
pub struct VerifyStep {
    pub action: Option<Action>,
    /// The reason and the message of what holds it up.
    delay: Option<(Reason, String)>,
}

/// The verification of a backup that has just become complete, if one is wanted.
pub fn first(backup: &PgBackup, snapshot: &BackupSnapshot, now: Timestamp) -> Option<Verification> {
    let request = request(backup);
    (request.is_some() || snapshot.settings().is_none_or(BackupSettings::verify))
        .then(|| queued(request, None, now))
}

pub fn advance(
    backup: &PgBackup,
    journal: &mut Journal,
    snapshot: &BackupSnapshot,
    now: Timestamp,
) -> VerifyStep {
    let answered = journal.verification.as_ref().and_then(|it| it.request.as_ref());
    if let Some(request) = request(backup).filter(|it| journal.is_complete() && Some(it) != answered) {
        journal.verification = Some(queued(Some(request), journal.verification.as_ref(), now));
        return VerifyStep::default();
    }
    let mut step = VerifyStep::default();
    let Some(verification) = &mut journal.verification else { return step };
    match (verification.stage.clone(), verification.pod.clone()) {
        (VerificationStage::Running { since }, Some(name)) => {
            match progress::follow(backup, &name, since.0, snapshot, now) {
                VerifyProgress::Running => {}
                VerifyProgress::Needs(object) => step.action = Some(Action::Create(object)),
                VerifyProgress::Stuck(message) => step.delay = Some((Reason::CannotStart, message)),
                VerifyProgress::Found(result) => {
                    verification.stage = conclude(result, verification.tries, now)
                }
                VerifyProgress::GivenUp(reason, message) => {
                    verification.stage = ended(VerifyOutcome::Inconclusive, reason, &message, now);
                }
            }
        }
        // A pod on a dead node never finishes terminating, and must not block other verifications.
        (_, Some(_)) => {
            match snapshot.verify_pod.pod.as_ref().filter(|it| it.metadata.deletion_timestamp.is_none()) {
                Some(pod) => step.action = Some(Action::delete(Kind::Pod, pod)),
                None => verification.pod = None,
            }
        }
        (VerificationStage::Queued { from, .. }, None) if now < from.0 => {}
        (VerificationStage::Queued { .. } | VerificationStage::Running { .. }, None) => {
            match wait(backup, verification, snapshot, now) {
                Some(message) => step.delay = Some((Reason::Queued, message)),
                None => {
                    verification.pods = verification.pods.saturating_add(1);
                    verification.tries = verification.tries.saturating_add(1);
                    verification.pod = Some(render::name(backup, verification.pods));
                    verification.stage = VerificationStage::Running { since: conditions::time(now) };
                }
            }
        }
        (VerificationStage::Ended { .. }, None) => {}
    }
    step
}

pub fn condition(verification: &Verification, step: &VerifyStep, generation: Option<i64>) -> Condition {
    let (reason, message) = match (&verification.stage, &step.delay) {
        (VerificationStage::Ended { reason, message, .. }, _) => (Reason::from_name(reason), message.clone()),
        (_, Some((reason, message))) => (*reason, message.clone()),
        (VerificationStage::Queued { setback: Some(setback), .. }, None) => {
            (Reason::Queued, format!("The last try gave no answer, and another follows. {setback}"))
        }
        (VerificationStage::Queued { setback: None, .. }, None) => {
            (Reason::Queued, "It is about to be verified.".to_owned())
        }
        (VerificationStage::Running { .. }, None) => (
            Reason::Verifying,
            format!(
                "It is being restored in pod {}. That pod's log shows how far it has come.",
                verification.pod.as_deref().unwrap_or_default()
            ),
        ),
    };
    let since =
        |now, holds| Update { previous: &[], generation, now }.condition(VERIFIED, holds, reason, &message);
    match &verification.stage {
        VerificationStage::Ended { at, outcome: VerifyOutcome::Sound, .. } => since(at.0, true),
        VerificationStage::Ended { at, outcome: VerifyOutcome::Damaged, .. } => since(at.0, false),
        _ => Condition { status: "Unknown".into(), ..since(verification.asked.0, false) },
    }
}

fn request(backup: &PgBackup) -> Option<String> {
    VERIFY.get(&backup.metadata).map(|value| short_digest(json!(value)))
}

/// It inherits the last one's pod, in order to delete it.
fn queued(request: Option<String>, last: Option<&Verification>, now: Timestamp) -> Verification {
    Verification {
        asked: conditions::time(now),
        request,
        pods: last.map_or(0, |last| last.pods),
        tries: 0,
        pod: last.and_then(|last| last.pod.clone()),
        stage: VerificationStage::Queued { from: conditions::time(now), setback: None },
    }
}

/// A cluster has one verification at a time, since each takes as much space as an instance.
fn wait(backup: &PgBackup, own: &Verification, snapshot: &BackupSnapshot, now: Timestamp) -> Option<String> {
    if snapshot.cluster.as_ref().is_some_and(|cluster| cluster.paused) {
        return Some(format!("PgCluster {} is paused. Set its spec.paused to false.", backup.spec.cluster));
    }
    let others = journals(&snapshot.backups).filter(|(other, _)| other.uid() != backup.uid());
    let ahead = others.filter_map(|(other, journal)| {
        let theirs = journal.verification?;
        let due = matches!(&theirs.stage, VerificationStage::Queued { from, .. } if from.0 <= now);
        let earlier = (theirs.asked.0, age(other)) < (own.asked.0, age(backup));
        (theirs.pod.is_some() || due && earlier).then(|| (theirs.pod.is_none(), other.name_any()))
    });
    ahead.min().map(|(_, name)| format!("The verification of PgBackup {name} goes first."))
}

fn conclude(
    VerifyResult { outcome, message }: VerifyResult,
    tries: usize,
    now: Timestamp,
) -> VerificationStage {
    match (outcome, PAUSES.get(tries.saturating_sub(1))) {
        (VerifyOutcome::Sound, _) => ended(outcome, Reason::Sound, &message, now),
        (VerifyOutcome::Damaged, _) => ended(outcome, Reason::Damaged, &message, now),
        (VerifyOutcome::Inconclusive, Some(pause)) => VerificationStage::Queued {
            from: conditions::time(now.checked_add(*pause).unwrap_or(now)),
            setback: Some(bounded(&message)),
        },
        (VerifyOutcome::Inconclusive, None) => {
            ended(outcome, Reason::Inconclusive, &format!("{tries} tries gave no answer. {message}"), now)
        }
    }
}

fn ended(outcome: VerifyOutcome, reason: Reason, message: &str, now: Timestamp) -> VerificationStage {
    let message = match outcome {
        VerifyOutcome::Sound | VerifyOutcome::Damaged => bounded(message),
        VerifyOutcome::Inconclusive => bounded(&format!(
            "{}. To try again, give the annotation {VERIFY} a new value.",
            message.trim_end_matches('.')
        )),
    };
    VerificationStage::Ended { at: conditions::time(now), outcome, reason: reason.to_string(), message }
}
