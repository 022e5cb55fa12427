//! Major upgrades: check, stop, convert the last primary's volume, start the new major, and tidy up.
//!
//! Safety does not rest on this module. The agent that opens the converted volume commits the upgrade in the leader
//! record, or undoes it, according to the major that it is started with.

mod commit;
mod convert;
mod waiting;

use std::net::IpAddr;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pgkeel_common::agent::SUPERUSER;
use pgkeel_common::agent::upgrade::Lineage;
use pgkeel_common::annotations::{REVERTIBLE_TO, UPGRADE};
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::upgrade_journal::{Journal, RollbackCause, UpgradeStage};
use pgkeel_protocol::Ordinal;
pub use waiting::UpgradeWait;

use super::scale::Scale;
use super::task_pod::TaskPod;
use super::{Plan, Wait};
use crate::event::Event;
use crate::kind::Kind;
use crate::render::upgrade::{check_name, conversion_name};
use crate::render::{Object, major};
use crate::settings::Settings;
use crate::snapshot::ClusterSnapshot;

/// How long the cluster stays down for a pod that does not start. A check's result is valid for as long.
const STEP_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
/// Each try costs some downtime.
const MAX_RETRIES: u32 = 2;

/// What an upgrade asks of the rest of the plan. By default, nothing.
#[derive(Default)]
pub struct UpgradePlan {
    journal: Option<Journal>,
    /// For the write that notes the journal.
    pub event: Option<Event>,
    /// The addresses of the pod that checks.
    check_pod_ips: Vec<IpAddr>,
    /// This write brings the old major's template back.
    returns: bool,
    /// The instance that may have the only copy of the new data.
    converted_instance: Option<Ordinal>,
}

struct Upgrader<'a> {
    snapshot: &'a ClusterSnapshot,
    wanted: &'a PgClusterSpec,
    accepted: &'a PgClusterSpec,
    settings: &'a Settings,
    now: Timestamp,
}

/// The pods to observe. They are looked for only during an upgrade.
pub fn pods(snapshot: &ClusterSnapshot) -> Vec<String> {
    snapshot.upgrade().map(|_| vec![check_name(snapshot), conversion_name(snapshot)]).unwrap_or_default()
}

/// Returns the spec to apply, which keeps the old major until the data is converted.
pub fn decide(
    snapshot: &ClusterSnapshot,
    wanted: PgClusterSpec,
    settings: &Settings,
    now: Timestamp,
    plan: &mut Plan,
) -> (PgClusterSpec, UpgradePlan) {
    let Some(accepted) = snapshot.accepted_spec() else { return (wanted, UpgradePlan::default()) };
    let upgrader = Upgrader { snapshot, wanted: &wanted, accepted: &accepted, settings, now };
    let (journal, asked) = (snapshot.upgrade(), major(&wanted));
    // If the record is upgraded already, the pods only have to follow it.
    let is_upgraded = snapshot.topology.system().is_some()
        && lineage(snapshot).is_some_and(|lineage| lineage.major == asked);
    let rises = asked > major(&accepted) && !is_upgraded;

    let stage = journal.as_ref().map(|journal| &journal.stage);
    let needed = [
        (
            check_name(snapshot),
            rises && wanted.replicas > 0 && matches!(stage, Some(UpgradeStage::Checking { .. })),
        ),
        (conversion_name(snapshot), matches!(stage, Some(UpgradeStage::Converting { .. }))),
    ];
    let mut pods_are_gone = true;
    for (name, needed) in needed {
        if let Some(task) = TaskPod::find(snapshot, &name) {
            pods_are_gone = false;
            if !needed {
                task.delete(plan);
            }
        }
    }
    let (spec, upgrade_plan) = match journal.as_ref().zip(stage) {
        Some((
            journal,
            UpgradeStage::Starting { handover, .. } | UpgradeStage::Returning { handover, .. },
        )) => upgrader.start_new_major(journal, handover, plan),
        Some((journal, UpgradeStage::Finishing)) => {
            let spec = if rises { with_version_fields(&wanted, &accepted) } else { wanted.clone() };
            (spec, upgrader.finish(journal, pods_are_gone, plan))
        }
        _ if rises => upgrader.prepare(journal.as_ref(), plan),
        // It is called off, and the journal stays until its pods have gone.
        Some((journal, _)) if !pods_are_gone => {
            (wanted.clone(), journal.at(UpgradeStage::Checking { fault: None }).into())
        }
        _ => (wanted.clone(), UpgradePlan::default()),
    };
    plan.upgrading = upgrade_plan.old_major().is_some()
        || matches!(upgrade_plan.stage(), Some(UpgradeStage::Converting { .. }));
    (spec, upgrade_plan)
}

/// `spec`, with the fields of `old` that may suit only one major or one image.
fn with_version_fields(spec: &PgClusterSpec, old: &PgClusterSpec) -> PgClusterSpec {
    let PgClusterSpec { image, postgres_version, parameters, resources, pod, .. } = old.clone();
    PgClusterSpec { image, postgres_version, parameters, resources, pod, ..spec.clone() }
}

/// Unless the record names another database by now.
fn lineage(snapshot: &ClusterSnapshot) -> Option<Lineage> {
    let map = snapshot.ours(Kind::ConfigMap, &snapshot.names().leader_record())?;
    Lineage::parse(map.data["data"][Lineage::KEY].as_str()?)
        .filter(|lineage| snapshot.topology.system().is_none_or(|system| system == lineage.system))
}

fn wait(journal: &Journal, hold: UpgradeWait, plan: &mut Plan) {
    plan.waits.push(Wait::Upgrade { to: journal.to, hold });
}

impl Upgrader<'_> {
    fn is_overdue(&self, since: i64) -> bool {
        self.now.as_second().saturating_sub(since) >= STEP_TIMEOUT.as_secs()
    }

    /// Whether no instance has a pod, and none is about to.
    fn all_stopped(&self) -> bool {
        let snapshot = self.snapshot;
        snapshot.count() == 0
            && snapshot.update_revision().is_some()
            && snapshot.topology.instances.is_empty()
    }

    fn with_event(&self, journal: Journal, reason: &str, message: String) -> UpgradePlan {
        let attempt = format!("{} {}", self.snapshot.generation(), journal.retries);
        UpgradePlan { event: Some(Event::normal(reason, message, attempt)), ..journal.into() }
    }

    /// Lets the old major run again.
    fn roll_back(&self, journal: &Journal, setback: Option<RollbackCause>) -> UpgradePlan {
        let again = journal.at(UpgradeStage::Checking { fault: None });
        let (journal, why) = match setback {
            None => (again, "the spec has changed".to_owned()),
            Some(RollbackCause { cause, passes: true }) if journal.retries < MAX_RETRIES => {
                (Journal { retries: journal.retries + 1, ..again }, cause)
            }
            Some(RollbackCause { cause, .. }) => {
                (journal.at(UpgradeStage::Failed { cause: cause.clone() }), cause)
            }
        };
        let message = format!("Going back to the old data: {}.", why.trim_end_matches('.'));
        self.with_event(journal, "UpgradeReverted", message)
    }
}

impl From<Journal> for UpgradePlan {
    fn from(journal: Journal) -> Self {
        Self { journal: Some(journal), ..Self::default() }
    }
}

impl UpgradePlan {
    fn stage(&self) -> Option<&UpgradeStage> {
        Some(&self.journal.as_ref()?.stage)
    }

    /// While the template has the new major, and the old one can still come back.
    fn old_major(&self) -> Option<u32> {
        match self.stage()? {
            UpgradeStage::Starting { handover, .. } | UpgradeStage::Returning { handover, .. } => {
                Some(major(&handover.before))
            }
            _ => None,
        }
    }

    /// An agent of an earlier release could not undo a conversion. And no refusal may keep the new major's template.
    pub fn needs_current_agent(&self) -> bool {
        self.returns || matches!(self.stage(), Some(UpgradeStage::Converting { .. }))
    }

    pub fn bound(&self, scale: Scale) -> Scale {
        let including = |ordinal: Ordinal| scale.count.max(ordinal.0.saturating_add(1));
        match self.stage() {
            Some(UpgradeStage::Converting { .. } | UpgradeStage::Returning { .. }) => {
                Scale { count: 0, switchover: None }
            }
            Some(UpgradeStage::Starting { handover, .. }) => {
                Scale { count: including(handover.last.ordinal), switchover: None }
            }
            _ => match self.converted_instance.filter(|_| scale.count > 0) {
                Some(ordinal) => Scale { count: including(ordinal), ..scale },
                None => scale,
            },
        }
    }

    /// The spec for the agents. The default rule lets the check in, and a user's own may not.
    pub fn with_check_access(&self, spec: &PgClusterSpec) -> PgClusterSpec {
        let rule = |address: &IpAddr| {
            let bits = if address.is_ipv4() { 32 } else { 128 };
            format!("hostssl all {SUPERUSER} {address}/{bits} scram-sha-256")
        };
        let hba = spec.hba.clone().map(|own| self.check_pod_ips.iter().map(rule).chain(own).collect());
        PgClusterSpec { hba, ..spec.clone() }
    }

    /// Once written, these are emptied and never removed.
    pub fn note(&self, snapshot: &ClusterSnapshot, mut set: Object) -> Object {
        if self.journal.is_some() || UPGRADE.read(snapshot.stored()) != Ok(None) {
            set = set.annotated(&UPGRADE, &self.journal);
        }
        if self.old_major().is_some() || REVERTIBLE_TO.read(snapshot.stored()) != Ok(None) {
            set = set.annotated(&REVERTIBLE_TO, &self.old_major());
        }
        set
    }
}
