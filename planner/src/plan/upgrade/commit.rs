//! Once the StatefulSet has the new major: the commit or the way back, and what is left to do.

use kube::ResourceExt;
use pgkeel_common::api::{MAX_REPLICAS, Method, PgClusterSpec};
use pgkeel_common::upgrade_journal::{Conversion, Journal, RollbackCause, UpgradeStage};
use serde_json::json;

use super::{UpgradePlan, UpgradeWait, Upgrader, lineage, wait, with_version_fields};
use crate::kind::Kind;
use crate::plan::{Action, Plan};
use crate::render::{Object, major, short_digest};

/// A pod on a dead node never goes. If it commits after all, the leader record decides between it and the standbys.
const STRAGGLER_SECONDS: i64 = 60;

impl Upgrader<'_> {
    pub(super) fn start_new_major(
        &self,
        journal: &Journal,
        handover: &Conversion,
        plan: &mut Plan,
    ) -> (PgClusterSpec, UpgradePlan) {
        let snapshot = self.snapshot;
        let stays = major(self.wanted) == journal.to;
        let spec = if stays { self.wanted.clone() } else { with_version_fields(self.wanted, self.accepted) };
        let committed = snapshot.topology.system().is_some_and(|system| system != handover.system)
            || lineage(snapshot).is_some_and(|lineage| lineage.former.contains(&handover.system));
        if committed {
            wait(journal, UpgradeWait::Finishing, plan);
            let message = format!(
                "The data is upgraded from PostgreSQL {} to {}, and cannot go back. The standbys are being rebuilt.",
                major(&handover.before),
                journal.to
            );
            return (spec, self.with_event(journal.at(UpgradeStage::Finishing), "Upgraded", message));
        }
        let now = self.now.as_second();
        let returning =
            |setback| journal.at(UpgradeStage::Returning { handover: handover.clone(), setback, since: now });
        let next = match &journal.stage {
            UpgradeStage::Returning { setback, since, .. }
                if self.all_stopped() || self.only_stragglers(*since) =>
            {
                wait(journal, UpgradeWait::Returning, plan);
                let is_reverted = major(self.wanted) == major(&handover.before);
                let spec = if is_reverted {
                    self.wanted.clone()
                } else {
                    with_version_fields(self.wanted, &handover.before)
                };
                return (spec, UpgradePlan { returns: true, ..self.roll_back(journal, setback.clone()) });
            }
            UpgradeStage::Starting { .. } if !stays || self.wanted.replicas == 0 => returning(None),
            UpgradeStage::Starting { .. } if snapshot.topology.last_primary() != Some(handover.last) => {
                returning(Some(RollbackCause::passing("the leader record changed during pg_upgrade")))
            }
            UpgradeStage::Starting { since, .. } if self.is_overdue(*since) => {
                let problem =
                    snapshot.topology.instances.get(&handover.last.ordinal).and_then(|it| it.problem());
                let why = problem.map_or("its Events say why", |problem| problem.message.as_str());
                let pod = snapshot.names().pod(handover.last.ordinal);
                returning(Some(RollbackCause::lasting(format!(
                    "{pod} did not start with the new image: {why}"
                ))))
            }
            _ => journal.clone(),
        };
        let starts = matches!(next.stage, UpgradeStage::Starting { .. });
        wait(journal, if starts { UpgradeWait::Starting } else { UpgradeWait::Returning }, plan);
        (spec, next.into())
    }

    fn only_stragglers(&self, since: i64) -> bool {
        self.now.as_second().saturating_sub(since) >= STRAGGLER_SECONDS
            && self.snapshot.topology.instances.values().all(|instance| instance.terminating)
    }

    /// The old backups restore only into the old major, so a new one is due, with a schedule or without.
    pub(super) fn finish(&self, journal: &Journal, pods_are_gone: bool, plan: &mut Plan) -> UpgradePlan {
        let snapshot = self.snapshot;
        let mark = short_digest(json!(snapshot.topology.system()));
        let name = format!("{}-upgrade-{}-{mark}", snapshot.name(), journal.to);
        let lacks_backup =
            self.wanted.backup.is_some() && snapshot.backups.iter().all(|it| it.name_any() != name);
        let serves = snapshot.topology.serving().is_some();
        if serves && lacks_backup {
            let spec = json!({"spec": {"cluster": snapshot.name(), "method": Method::Physical}});
            plan.push(Action::Create(Object::unowned(snapshot, Kind::PgBackup, &name, spec)), None);
        }
        if serves
            && pods_are_gone
            && !lacks_backup
            && lineage(snapshot).is_none_or(|lineage| !lineage.statistics_due)
        {
            return UpgradePlan::default();
        }
        if self.wanted.replicas > 0 {
            wait(journal, UpgradeWait::Finishing, plan);
        }
        // A standby that still has its old data is outside the protocol, and cannot say whom it waits for.
        let last = snapshot.topology.last_primary();
        let converted_instance =
            last.map(|last| last.ordinal).filter(|last| i32::from(last.0) < MAX_REPLICAS);
        UpgradePlan { converted_instance, ..journal.clone().into() }
    }
}
