//! Once the StatefulSet has the new major: the commit or the way back, and what is left to do.

use kube::ResourceExt;
use pgkeel_common::api::{MAX_REPLICAS, Method, PgClusterSpec};
use pgkeel_common::upgrade_journal::{Handover, Journal, Setback, Stage};
use serde_json::json;

use super::{Course, Hold, Planner, kept, lineage, system, wait};
use crate::kind::Kind;
use crate::plan::{Action, Plan};
use crate::render::upgrade::major;
use crate::render::{Object, short_digest};

/// A pod on a dead node never goes. If it commits after all, the leader record decides between it and the standbys.
const STRAGGLER_SECONDS: i64 = 60;

impl Planner<'_> {
    pub(super) fn hand_over(
        &self,
        journal: &Journal,
        handover: &Handover,
        plan: &mut Plan,
    ) -> (PgClusterSpec, Course) {
        let (world, record) = (self.world, self.world.fleet.record.as_ref());
        let stays = major(self.wanted) == journal.to;
        let spec = if stays { self.wanted.clone() } else { kept(self.wanted, self.accepted) };
        let committed = system(world).is_some_and(|system| system != handover.system)
            || lineage(world).is_some_and(|lineage| lineage.former.contains(&handover.system));
        if committed {
            wait(journal, Hold::Finishing, plan);
            let message = format!(
                "The data is upgraded from PostgreSQL {} to {}, and cannot go back. The standbys are being rebuilt.",
                major(&handover.before),
                journal.to
            );
            return (spec, self.announcing(journal.at(Stage::Finishing), "Upgraded", message));
        }
        let now = self.now.as_second();
        let returning =
            |setback| journal.at(Stage::Returning { handover: handover.clone(), setback, since: now });
        let next = match &journal.stage {
            Stage::Returning { setback, since, .. } if self.all_stopped() || self.only_stragglers(*since) => {
                wait(journal, Hold::Returning, plan);
                let is_reverted = major(self.wanted) == major(&handover.before);
                let spec =
                    if is_reverted { self.wanted.clone() } else { kept(self.wanted, &handover.before) };
                return (spec, Course { returns: true, ..self.go_back(journal, setback.clone()) });
            }
            Stage::Starting { .. } if !stays || self.wanted.replicas == 0 => returning(None),
            Stage::Starting { .. }
                if record.and_then(|record| record.last_primary()) != Some(handover.last) =>
            {
                returning(Some(Setback::passing("the leader record changed during pg_upgrade")))
            }
            Stage::Starting { since, .. } if self.is_overdue(*since) => {
                let problem = world.fleet.instances.get(&handover.last.ordinal).and_then(|it| it.problem());
                let why = problem.map_or("its Events say why", |problem| problem.message.as_str());
                let pod = world.names().pod(handover.last.ordinal);
                returning(Some(Setback::lasting(format!("{pod} did not start with the new image: {why}"))))
            }
            _ => journal.clone(),
        };
        let starts = matches!(next.stage, Stage::Starting { .. });
        wait(journal, if starts { Hold::Starting } else { Hold::Returning }, plan);
        (spec, next.into())
    }

    fn only_stragglers(&self, since: i64) -> bool {
        self.now.as_second().saturating_sub(since) >= STRAGGLER_SECONDS
            && self.world.fleet.instances.values().all(|instance| instance.terminating)
    }

    /// The old backups restore only into the old major, so a new one is due, with a schedule or without.
    pub(super) fn finish(&self, journal: &Journal, is_tidy: bool, plan: &mut Plan) -> Course {
        let world = self.world;
        let mark = short_digest(json!(system(world)));
        let name = format!("{}-upgrade-{}-{mark}", world.name(), journal.to);
        let lacks_backup =
            self.wanted.backup.is_some() && world.backups.iter().all(|it| it.name_any() != name);
        let serves = world.fleet.serving().is_some();
        if serves && lacks_backup {
            let spec = json!({"spec": {"cluster": world.name(), "method": Method::Physical}});
            plan.push(Action::Create(Object::kept(world, Kind::PgBackup, &name, spec)), None);
        }
        if serves && is_tidy && !lacks_backup && lineage(world).is_none_or(|lineage| !lineage.statistics_due)
        {
            return Course::default();
        }
        if self.wanted.replicas > 0 {
            wait(journal, Hold::Finishing, plan);
        }
        // A standby that still has its old data is outside the protocol, and cannot say whom it waits for.
        let last = world.fleet.record.as_ref().and_then(|record| record.last_primary());
        let holder = last.map(|last| last.ordinal).filter(|last| i32::from(last.0) < MAX_REPLICAS);
        Course { holder, ..journal.clone().into() }
    }
}
