//! While the StatefulSet has the old major: the check, the stop, and the conversion.

use k8s_openapi::jiff::SignedDuration;
use pgkeel_common::agent::FORMAT;
use pgkeel_common::agent::upgrade::{InitdbOptions, UpgradeResult};
use pgkeel_common::annotations::CREATED_EARLY;
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::reason::Reason;
use pgkeel_common::upgrade_journal::{Conversion, Journal, RollbackCause, UpgradeStage};
use serde_json::json;

use super::waiting::expecting;
use super::{STEP_TIMEOUT, UpgradePlan, UpgradeWait, Upgrader, wait, with_version_fields};
use crate::operation;
use crate::plan::task_pod::TaskPod;
use crate::plan::template::Template;
use crate::plan::{Plan, admission, archiving};
use crate::render::pod::Release;
use crate::render::upgrade::{PodRenderer, check_name, conversion_name};
use crate::render::{digest, major};
use crate::snapshot::pod_status::pod_problem;
use crate::task_pod::{self, TaskState};

/// A failed check is repeated no sooner, and so that checks take a fifth of the time at most.
const MIN_PAUSE: SignedDuration = SignedDuration::from_secs(20);
const PAUSE_FACTOR: i32 = 4;
/// A new pod is often unschedulable for a moment.
const SCHEDULING_GRACE: SignedDuration = SignedDuration::from_secs(30);

impl Upgrader<'_> {
    pub(super) fn prepare(&self, journal: Option<&Journal>, plan: &mut Plan) -> (PgClusterSpec, UpgradePlan) {
        let (held, awake) = (with_version_fields(self.wanted, self.accepted), self.wanted.replicas > 0);
        let target = digest(&json!(with_version_fields(&PgClusterSpec::default(), self.wanted)));
        let Some(journal) = journal.filter(|journal| journal.target == target) else {
            let stage = UpgradeStage::Checking { fault: None };
            let journal = Journal { version: FORMAT, to: major(self.wanted), target, retries: 0, stage };
            wait(&journal, if awake { UpgradeWait::Checking } else { UpgradeWait::Hibernated }, plan);
            return (held, journal.into());
        };
        let upgrade_plan = match &journal.stage {
            UpgradeStage::Converting { shape, since } if awake => {
                return self.convert(journal, shape, *since, plan);
            }
            UpgradeStage::Converting { .. } => self.roll_back(journal, None),
            UpgradeStage::Checking { fault } if awake => self.check(journal, fault.as_deref(), plan),
            UpgradeStage::Failed { cause } => {
                wait(journal, UpgradeWait::Failed(cause.clone()), plan);
                journal.clone().into()
            }
            _ => {
                wait(journal, UpgradeWait::Hibernated, plan);
                journal.clone().into()
            }
        };
        (held, upgrade_plan)
    }

    fn pods(&self) -> PodRenderer<'_> {
        PodRenderer {
            snapshot: self.snapshot,
            old: self.accepted,
            new: self.wanted,
            release: Release::of(self.settings),
        }
    }

    fn check(&self, journal: &Journal, earlier: Option<&str>, plan: &mut Plan) -> UpgradePlan {
        let (snapshot, attempt) = (self.snapshot, format!("{} {}", journal.target, journal.retries));
        let (mut fault, mut check_pod_ips, mut hold) =
            (earlier.map(str::to_owned), Vec::new(), UpgradeWait::Checking);
        match TaskPod::find(snapshot, &check_name(snapshot)) {
            None => match snapshot.topology.serving() {
                Some(primary) => {
                    let pod = self.pods().check(primary.ordinal);
                    fault = TaskPod::start(snapshot, pod, self.wanted, &attempt, plan).err().or(fault);
                }
                None => hold = UpgradeWait::Busy(None),
            },
            Some(task) if !task.is_for(&attempt) => task.delete(plan),
            Some(task) => match task_pod::state(&task.0) {
                TaskState::Finished(UpgradeResult::Passed(shape)) => {
                    (fault, hold) = (None, UpgradeWait::Busy(shape.downtime));
                    if let Some(state) =
                        archiving::back_up_for_upgrade(snapshot, self.wanted, journal.to, self.now, plan)
                    {
                        hold = UpgradeWait::Backup(state, shape.downtime);
                    } else if plan.maintenance.opens.is_some() {
                        // The result is kept until the window, and the check is repeated then.
                        // The schema may have changed since.
                    } else if self.now.duration_since(task.ended()) >= STEP_TIMEOUT {
                        task.delete(plan);
                    } else if self.may_stop(plan) {
                        return self.stop(journal, shape, plan);
                    }
                }
                TaskState::Finished(
                    UpgradeResult::Failed(cause)
                    | UpgradeResult::Unready(cause)
                    | UpgradeResult::Converted(cause),
                )
                | TaskState::Interrupted(cause) => {
                    let pause = task.ended().duration_since(task.created()).saturating_mul(PAUSE_FACTOR);
                    if earlier == Some(cause.as_str())
                        && self.now.duration_since(task.ended()) >= pause.max(MIN_PAUSE)
                    {
                        task.delete(plan);
                    }
                    fault = Some(cause);
                }
                TaskState::Pending | TaskState::Running => {
                    let settled = self.now.duration_since(task.created()) >= SCHEDULING_GRACE;
                    let stuck =
                        pod_problem(&task.0).filter(|it| settled || it.reason != Reason::Unschedulable);
                    fault = stuck.map(|it| format!("Pod {}: {}", check_name(snapshot), it.message)).or(fault);
                    let addresses = task.0.status.iter().flat_map(|status| &status.pod_ips).flatten();
                    check_pod_ips = addresses.filter_map(|address| address.ip.parse().ok()).collect();
                }
            },
        }
        match &fault {
            Some(cause) => {
                let pending =
                    format!("The upgrade to PostgreSQL {}, if its check passes by then.", journal.to);
                plan.maintenance.pending.extend(plan.maintenance.opens.as_ref().map(|_| pending));
                wait(journal, UpgradeWait::CheckFailed(cause.clone()), plan);
            }
            None if plan.maintenance.opens.is_some() => {
                plan.polls |= hold == UpgradeWait::Checking;
                plan.maintenance.pending.push(hold.before_window(journal.to));
            }
            None => wait(journal, hold, plan),
        }
        UpgradePlan { check_pod_ips, ..journal.at(UpgradeStage::Checking { fault }).into() }
    }

    /// Every standby must be healthy, since its data is the last fallback. The API server must accept the new pods.
    fn may_stop(&self, plan: &mut Plan) -> bool {
        let (snapshot, topology) = (self.snapshot, &self.snapshot.topology);
        let healthy = topology.instances.len() == usize::from(snapshot.count())
            && topology.standby_lost().is_none()
            && topology.all_healthy();
        let idle = operation::running(&snapshot.operations).next().is_none()
            && archiving::decide(snapshot, self.wanted).is_none_or(|archiving| archiving.order.is_none());
        let Some(primary) = topology.serving().filter(|_| healthy && idle) else { return false };
        let template = Template::current(snapshot, self.wanted, self.settings);
        admission::admits(snapshot, &template.body, primary, plan)
    }

    fn stop(&self, journal: &Journal, shape: InitdbOptions, plan: &mut Plan) -> UpgradePlan {
        wait(journal, UpgradeWait::Converting(shape.downtime), plan);
        let message = format!(
            "The check has passed. Stopping to upgrade from PostgreSQL {} to {}.{}",
            major(self.accepted),
            journal.to,
            expecting(shape.downtime)
        );
        self.with_event(
            journal.at(UpgradeStage::Converting { shape, since: self.now.as_second() }),
            "Upgrading",
            message,
        )
    }

    fn convert(
        &self,
        journal: &Journal,
        shape: &InitdbOptions,
        since: i64,
        plan: &mut Plan,
    ) -> (PgClusterSpec, UpgradePlan) {
        wait(journal, UpgradeWait::Converting(shape.downtime), plan);
        let held = with_version_fields(self.wanted, self.accepted);
        match self.conversion(journal, shape, since, plan) {
            Ok(None) => (held, journal.clone().into()),
            Err(setback) => (held, self.roll_back(journal, Some(setback))),
            Ok(Some((handover, script))) => {
                let mut message = format!("pg_upgrade has ended. Starting PostgreSQL {}.", journal.to);
                if !script.is_empty() {
                    message +=
                        &format!(" Some extensions have a later version now. To update them, run: {script}");
                }
                let starting = journal.at(UpgradeStage::Starting { handover, since: self.now.as_second() });
                (self.wanted.clone(), self.with_event(starting, "UpgradeConverted", message))
            }
        }
    }

    /// The result and the script for extensions, once the new major can start.
    fn conversion(
        &self,
        journal: &Journal,
        shape: &InitdbOptions,
        since: i64,
        plan: &mut Plan,
    ) -> Result<Option<(Conversion, String)>, RollbackCause> {
        let snapshot = self.snapshot;
        let led = snapshot.topology.last_primary().zip(snapshot.topology.system());
        let (last, system) =
            led.ok_or_else(|| RollbackCause::passing("the leader record names no last primary"))?;
        // A standby may yet take over while they all stop.
        let attempt = format!("{} {} {} {}", journal.target, since, last.ordinal, last.id);
        let mut delay = if self.all_stopped() {
            format!("Pod {} was not started in time", conversion_name(snapshot))
        } else {
            "the instances did not stop".to_owned()
        };
        match TaskPod::find(snapshot, &conversion_name(snapshot)) {
            // It starts while the primary stops, unless sharing the PVC may be what went wrong before.
            None if journal.retries == 0 || self.all_stopped() => {
                let pod = self.pods().conversion(last, shape);
                let pod = if self.all_stopped() { pod } else { pod.annotated(&CREATED_EARLY, &true) };
                let started = TaskPod::start(snapshot, pod, self.wanted, &attempt, plan);
                // A quota may have room for it once the instances have gone.
                if let Err(cause) = started
                    && self.all_stopped()
                {
                    return Err(RollbackCause::lasting(cause));
                }
            }
            None => {}
            Some(task) if !task.is_for(&attempt) => task.delete(plan),
            // If an instance's anti-affinity repelled it, some schedulers look again only after five minutes.
            Some(task) if task.is_blocked_by_instances() && self.all_stopped() => task.delete(plan),
            Some(task) => match task_pod::state(&task.0) {
                TaskState::Running => return Ok(None),
                TaskState::Finished(UpgradeResult::Converted(script)) if self.all_stopped() => {
                    return Ok(Some((
                        Conversion { last, system, before: Box::new(self.accepted.clone()) },
                        script,
                    )));
                }
                TaskState::Finished(UpgradeResult::Failed(cause)) => {
                    return Err(RollbackCause::lasting(cause));
                }
                TaskState::Finished(UpgradeResult::Unready(cause)) => {
                    return Err(RollbackCause::passing(cause));
                }
                TaskState::Finished(UpgradeResult::Converted(_) | UpgradeResult::Passed(_)) => {}
                TaskState::Interrupted(cause) => {
                    task.delete(plan);
                    delay = cause;
                }
                TaskState::Pending => {
                    let why =
                        pod_problem(&task.0).map_or_else(|| "its Events say why".to_owned(), |it| it.message);
                    delay = format!("Pod {} did not start: {why}", conversion_name(snapshot));
                }
            },
        }
        if self.is_overdue(since) { Err(RollbackCause::lasting(delay)) } else { Ok(None) }
    }
}
