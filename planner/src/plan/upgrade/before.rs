//! While the StatefulSet has the old major: the check, the stop, and the conversion.

use k8s_openapi::jiff::SignedDuration;
use pgkeel_common::agent::FORMAT;
use pgkeel_common::agent::upgrade::{Finding, Shape};
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::reason::Reason;
use pgkeel_common::upgrade_journal::{Handover, Journal, Setback, Stage};
use serde_json::json;

use super::errand::Errand;
use super::hold::expecting;
use super::{Course, Hold, PATIENCE, Planner, kept, wait};
use crate::operation;
use crate::plan::template::Template;
use crate::plan::{Plan, admission, archiving};
use crate::pod_status::obstacle;
use crate::render::digest;
use crate::render::pod::Release;
use crate::render::upgrade::{Pods, check_name, conversion_name, major};
use crate::task_pod::{self, TaskState};

/// A failed check is repeated no sooner, and so that checks take a fifth of the time at most.
const LEAST_PAUSE: SignedDuration = SignedDuration::from_secs(20);
const PAUSE_FACTOR: i32 = 4;
/// The scheduler often needs a second look.
const SETTLING: SignedDuration = SignedDuration::from_secs(30);

impl Planner<'_> {
    pub(super) fn approach(&self, journal: Option<&Journal>, plan: &mut Plan) -> (PgClusterSpec, Course) {
        let (held, awake) = (kept(self.wanted, self.accepted), self.wanted.replicas > 0);
        let target = digest(&json!(kept(&PgClusterSpec::default(), self.wanted)));
        let Some(journal) = journal.filter(|journal| journal.target == target) else {
            let stage = Stage::Checking { fault: None };
            let journal = Journal { version: FORMAT, to: major(self.wanted), target, retries: 0, stage };
            wait(&journal, if awake { Hold::Checking } else { Hold::Hibernated }, plan);
            return (held, journal.into());
        };
        let course = match &journal.stage {
            Stage::Converting { shape, since } if awake => return self.convert(journal, shape, *since, plan),
            Stage::Converting { .. } => self.go_back(journal, None),
            Stage::Checking { fault } if awake => self.check(journal, fault.as_deref(), plan),
            Stage::Failed { cause } => {
                wait(journal, Hold::Failed(cause.clone()), plan);
                journal.clone().into()
            }
            _ => {
                wait(journal, Hold::Hibernated, plan);
                journal.clone().into()
            }
        };
        (held, course)
    }

    fn pods(&self) -> Pods<'_> {
        Pods { world: self.world, old: self.accepted, new: self.wanted, release: Release::of(self.settings) }
    }

    fn check(&self, journal: &Journal, earlier: Option<&str>, plan: &mut Plan) -> Course {
        let (world, occasion) = (self.world, format!("{} {}", journal.target, journal.retries));
        let (mut fault, mut guests, mut hold) = (earlier.map(str::to_owned), Vec::new(), Hold::Checking);
        match Errand::find(world, &check_name(world)) {
            None => match world.fleet.serving() {
                Some(primary) => {
                    let pod = self.pods().check(primary.ordinal);
                    fault = Errand::start(world, pod, &occasion, plan).err().or(fault);
                }
                None => hold = Hold::Busy(None),
            },
            Some(errand) if !errand.is_for(&occasion) => errand.delete(plan),
            Some(errand) => match task_pod::state(&errand.0) {
                TaskState::Finished(Finding::Passed(shape)) => {
                    (fault, hold) = (None, Hold::Busy(shape.downtime));
                    if let Some(state) =
                        archiving::back_up_for_upgrade(world, self.wanted, journal.to, self.now, plan)
                    {
                        hold = Hold::Backup(state, shape.downtime);
                    // The schema may have changed since.
                    } else if self.now.duration_since(errand.ended()) >= PATIENCE {
                        errand.delete(plan);
                    } else if self.may_stop(plan) {
                        return self.stop(journal, shape, plan);
                    }
                }
                TaskState::Finished(
                    Finding::Failed(cause) | Finding::Unready(cause) | Finding::Converted(cause),
                )
                | TaskState::Interrupted(cause) => {
                    let pause = errand.ended().duration_since(errand.created()).saturating_mul(PAUSE_FACTOR);
                    if earlier == Some(cause.as_str())
                        && self.now.duration_since(errand.ended()) >= pause.max(LEAST_PAUSE)
                    {
                        errand.delete(plan);
                    }
                    fault = Some(cause);
                }
                TaskState::Pending | TaskState::Running => {
                    let settled = self.now.duration_since(errand.created()) >= SETTLING;
                    let stuck =
                        obstacle(&errand.0).filter(|it| settled || it.reason != Reason::Unschedulable);
                    fault = stuck.map(|it| format!("Pod {}: {}", check_name(world), it.message)).or(fault);
                    let addresses = errand.0.status.iter().flat_map(|status| &status.pod_ips).flatten();
                    guests = addresses.filter_map(|address| address.ip.parse().ok()).collect();
                }
            },
        }
        wait(journal, fault.clone().map_or(hold, Hold::CheckFailed), plan);
        Course { guests, ..journal.at(Stage::Checking { fault }).into() }
    }

    /// The standbys' data is the last way back, so they must all be there. And the new pods must be acceptable.
    fn may_stop(&self, plan: &mut Plan) -> bool {
        let (world, fleet) = (self.world, &self.world.fleet);
        let whole = fleet.instances.len() == usize::from(world.count())
            && fleet.standby_lost().is_none()
            && fleet.instances.values().all(|instance| fleet.is_healthy(instance));
        let idle = operation::running(&world.operations).next().is_none()
            && archiving::decide(world, self.wanted).is_none_or(|archiving| archiving.order.is_none());
        let Some(primary) = fleet.serving().filter(|_| whole && idle) else { return false };
        admission::admits(world, &Template::current(world, self.wanted, self.settings).body, primary, plan)
    }

    fn stop(&self, journal: &Journal, shape: Shape, plan: &mut Plan) -> Course {
        wait(journal, Hold::Converting(shape.downtime), plan);
        let message = format!(
            "The check has passed. Stopping to upgrade from PostgreSQL {} to {}.{}",
            major(self.accepted),
            journal.to,
            expecting(shape.downtime)
        );
        self.announcing(
            journal.at(Stage::Converting { shape, since: self.now.as_second() }),
            "Upgrading",
            message,
        )
    }

    fn convert(
        &self,
        journal: &Journal,
        shape: &Shape,
        since: i64,
        plan: &mut Plan,
    ) -> (PgClusterSpec, Course) {
        wait(journal, Hold::Converting(shape.downtime), plan);
        let held = kept(self.wanted, self.accepted);
        match self.conversion(journal, shape, since, plan) {
            Ok(None) => (held, journal.clone().into()),
            Err(setback) => (held, self.go_back(journal, Some(setback))),
            Ok(Some((handover, script))) => {
                let mut message = format!("pg_upgrade has ended. Starting PostgreSQL {}.", journal.to);
                if !script.is_empty() {
                    message +=
                        &format!(" Some extensions have a later version now. To update them, run: {script}");
                }
                let starting = journal.at(Stage::Starting { handover, since: self.now.as_second() });
                (self.wanted.clone(), self.announcing(starting, "UpgradeConverted", message))
            }
        }
    }

    /// The result and the script for extensions, once the new major can start.
    fn conversion(
        &self,
        journal: &Journal,
        shape: &Shape,
        since: i64,
        plan: &mut Plan,
    ) -> Result<Option<(Handover, String)>, Setback> {
        let world = self.world;
        let led = world.fleet.record.as_ref().and_then(|record| record.last_primary().zip(record.system));
        let (last, system) =
            led.ok_or_else(|| Setback::passing("the leader record names no last primary"))?;
        // A standby may yet take over while they all stop.
        let occasion = format!("{} {} {} {}", journal.target, since, last.ordinal, last.id);
        let mut delay = if self.all_stopped() {
            format!("Pod {} was not started in time", conversion_name(world))
        } else {
            "the instances did not stop".to_owned()
        };
        match Errand::find(world, &conversion_name(world)) {
            // It starts while the primary stops, unless sharing the claim may be what went wrong before.
            None if journal.retries == 0 || self.all_stopped() => {
                let pod = self.pods().conversion(last, shape);
                let pod = if self.all_stopped() { pod } else { Errand::early(pod) };
                let started = Errand::start(world, pod, &occasion, plan);
                // A quota may have room for it once the instances have gone.
                started
                    .err()
                    .filter(|_| self.all_stopped())
                    .map_or(Ok(()), |cause| Err(Setback::lasting(cause)))?;
            }
            None => {}
            Some(errand) if !errand.is_for(&occasion) => errand.delete(plan),
            // If an instance's anti-affinity repelled it, some schedulers look again only after five minutes.
            Some(errand) if errand.came_too_early() && self.all_stopped() => errand.delete(plan),
            Some(errand) => match task_pod::state(&errand.0) {
                TaskState::Running => return Ok(None),
                TaskState::Finished(Finding::Converted(script)) if self.all_stopped() => {
                    return Ok(Some((
                        Handover { last, system, before: Box::new(self.accepted.clone()) },
                        script,
                    )));
                }
                TaskState::Finished(Finding::Failed(cause)) => return Err(Setback::lasting(cause)),
                TaskState::Finished(Finding::Unready(cause)) => return Err(Setback::passing(cause)),
                TaskState::Finished(Finding::Converted(_) | Finding::Passed(_)) => {}
                TaskState::Interrupted(cause) => {
                    errand.delete(plan);
                    delay = cause;
                }
                TaskState::Pending => {
                    let why =
                        obstacle(&errand.0).map_or_else(|| "its Events say why".to_owned(), |it| it.message);
                    delay = format!("Pod {} did not start: {why}", conversion_name(world));
                }
            },
        }
        if self.is_overdue(since) { Err(Setback::lasting(delay)) } else { Ok(None) }
    }
}
