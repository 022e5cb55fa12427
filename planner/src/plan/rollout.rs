//! Brings the pods up to date: one at a time, standbys first, and none after a failure.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_common::agent::State;
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::parameters::STANDBY_LIMITS;
use pgkeel_protocol::Ordinal;

use super::template::Template;
use super::{Action, Plan, Step, Wait, admission, config, resize, restore};
use crate::event::Event;
use crate::fleet::Instance;
use crate::operation::{self, Requests};
use crate::size::Amounts;
use crate::world::World;

/// How long an instance may be unready before it is taken for sick, and not for busy with a failover.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// Why a pod is not up to date.
#[derive(Clone, PartialEq, Eq)]
enum Need<'a> {
    Resize(Amounts),
    NewTemplate,
    Settings(&'a [String]),
    Operation,
    /// Another pod got an image that sorts text differently, under the same tag.
    Collation,
}

struct Due<'a> {
    instance: &'a Instance,
    need: Need<'a>,
}

pub fn decide(world: &World, template: &Template, now: Timestamp, plan: &mut Plan) {
    let due = due(world, plan);
    if due.is_empty() {
        return;
    }
    // An operation holds up only what would disturb it. The rest may be its cure.
    let operation = operation::running(&world.operations).next();
    let turn = mismounted(world, template, &due)
        .or_else(|| broken(world, plan.count, &due))
        .or_else(|| next(world, plan, &due, now).filter(|_| operation.is_none()));
    if let Some(turn) = turn {
        take(world, turn, template, now, plan);
    } else if let Some(Due { instance, need: Need::Resize(amounts) }) = relief(world, plan.count, &due) {
        // If it cannot be done in place, the pod waits for its turn.
        resize::advance(world, instance, amounts, now, plan);
    }
    plan.waits.push(match operation {
        Some(operation) => Wait::RolloutBehindOperation { operation: operation.name_any() },
        None => Wait::Rollout { left: due.len() },
    });
}

fn take(
    world: &World,
    &Due { instance, ref need }: &Due,
    template: &Template,
    now: Timestamp,
    plan: &mut Plan,
) {
    let why = match need {
        Need::Resize(amounts) => match resize::advance(world, instance, amounts, now, plan) {
            Some(cause) => format!("it cannot be resized in place: {}", cause.trim_end_matches('.')),
            None => return,
        },
        Need::NewTemplate => "its template has changed".to_owned(),
        Need::Settings(settings) => format!("{} needs a restart", settings.join(", ")),
        Need::Operation => "a PgOperation restarts it".to_owned(),
        Need::Collation => "another pod's image sorts text differently".to_owned(),
    };
    // Its successor may have no earlier rules to fall back on. Correcting them needs only a reload.
    if instance.ready && instance.has_bad_hba() {
        return;
    }
    if let Some(why) = world.fleet.slots_delay_handover(None)
        && world.fleet.leader() == Some(instance.ordinal)
    {
        return plan.waits.push(Wait::Slots { why });
    }
    if never_ran(instance) || admission::admits(world, &template.body, instance, plan) {
        let Instance { name, uid, .. } = instance;
        let event = Event::normal("Replacing", format!("Replacing {name}, because {why}."), uid);
        let action = Action::DeletePod { name: name.clone(), uid: uid.clone() };
        plan.actions.push(Step { action, event: Some(event), cause: Some(why) });
    }
}

/// In the order of their turns. The primary is last, and hands over before it stops.
fn due<'a>(world: &'a World, plan: &mut Plan) -> Vec<Due<'a>> {
    let Some(revision) = world.update_revision() else { return Vec::new() };
    let restart = Requests::of(&world.operations, world.names()).restart;
    let mut due = Vec::new();
    for instance in world.fleet.instances.values().rev().filter(|instance| instance.ordinal.0 < plan.count) {
        let settings =
            instance.report.as_ref().map(|report| report.pending_restart.as_slice()).unwrap_or_default();
        let need = if restart.contains(&instance.uid) {
            Need::Operation
        } else if !instance.is_at(revision) {
            // New settings may be what makes less memory enough, so they come with the new size.
            let in_place = settings.is_empty() && !instance.has_bad_setting() && !is_down(instance);
            resize::target(world, instance, revision)
                .filter(|_| in_place)
                .map_or(Need::NewTemplate, Need::Resize)
        } else if may_reindex(plan) && predates_collation(world, instance) {
            Need::Collation
        } else if settings.is_empty() {
            continue;
        } else if config::predates_parameters(world, instance) || follow_the_primary(settings) {
            Need::Settings(settings)
        } else {
            plan.waits
                .push(Wait::RestartDidNotHelp { pod: instance.name.clone(), settings: settings.to_vec() });
            continue;
        };
        due.push(Due { instance, need });
    }
    due.sort_by_key(|Due { instance, .. }| {
        (world.fleet.leader() == Some(instance.ordinal), !instance.has_changed_collation())
    });
    due
}

fn may_reindex(plan: &Plan) -> bool {
    plan.spec.as_ref().is_some_and(PgClusterSpec::may_reindex)
}

/// A pod is replaced for this only once, since its node may give it the old image again.
fn predates_collation(world: &World, instance: &Instance) -> bool {
    let first =
        world.fleet.instances.values().filter(|it| it.has_changed_collation()).min_by_key(|it| it.created);
    first.is_some_and(|first| instance.created < first.created && instance.image_id != first.image_id)
}

/// A standby can lower these only after its primary has, which may be after its own restart.
fn follow_the_primary(settings: &[String]) -> bool {
    settings.iter().all(|setting| STANDBY_LIMITS.iter().any(|(limit, _)| limit == setting))
}

fn never_ran(instance: &Instance) -> bool {
    !instance.running && instance.report.is_none()
}

fn is_down(instance: &Instance) -> bool {
    matches!(instance.state(), None | Some(State::Blocked))
}

fn up_to_date<'a>(world: &'a World, due: &[Due]) -> impl Iterator<Item = &'a Instance> {
    let all = world.fleet.instances.values();
    all.filter(|instance| due.iter().all(|due| due.instance.ordinal != instance.ordinal))
}

/// Whether every pod is there. And one that is up to date and cannot run may mean that no such pod can.
fn may_go_on(world: &World, count: u16, due: &[Due]) -> bool {
    let instances = &world.fleet.instances;
    (0..count).all(|ordinal| instances.contains_key(&Ordinal(ordinal)))
        && instances.values().all(|instance| !instance.terminating)
        && !up_to_date(world, due)
            .any(|instance| is_down(instance) || instance.obstacle.is_some() || instance.has_bad_setting())
}

/// While there is no data nobody is served, and no pod may make it from an earlier image or claim.
fn mismounted<'a>(world: &World, template: &Template, due: &'a [Due<'a>]) -> Option<&'a Due<'a>> {
    let differs = |due: &Due| due.need == Need::NewTemplate || due.instance.mounts != template.mounts;
    let found = due.iter().find(|due| !due.instance.terminating && differs(due));
    found.filter(|_| restore::is_empty(world))
}

/// A pod that does not run serves nobody, and the new template may be its cure.
fn broken<'a>(world: &World, count: u16, due: &'a [Due<'a>]) -> Option<&'a Due<'a>> {
    let stillborn = due.iter().find(|due| !due.instance.terminating && never_ran(due.instance));
    stillborn
        .or_else(|| due.iter().find(|due| is_down(due.instance)).filter(|_| may_go_on(world, count, due)))
}

fn next<'a>(world: &World, plan: &Plan, due: &'a [Due<'a>], now: Timestamp) -> Option<&'a Due<'a>> {
    let (fleet, count) = (&world.fleet, plan.count);
    let spreads_collation = !may_reindex(plan) && up_to_date(world, due).any(Instance::has_changed_collation);
    if spreads_collation || !may_go_on(world, count, due) {
        return None;
    }
    if !fleet.instances.values().all(|instance| fleet.is_healthy(instance)) {
        let overdue = |it: &Instance| !it.ready && now.duration_since(it.ready_changed) >= PATIENCE;
        // A sick pod may still serve somebody, so the last one to be replaced gets its time first.
        let settled = up_to_date(world, due).all(|instance| instance.ready || overdue(instance));
        return due.iter().find(|Due { instance, .. }| {
            let copying = matches!(instance.state(), Some(State::Cloning | State::Rewinding))
                && instance.problem().is_none();
            let hopeless = overdue(instance) || !instance.ready && instance.obstacle.is_some();
            settled && hopeless && !copying
        });
    }
    if up_to_date(world, due).any(Instance::is_unchecked) || !hba_is_accepted(world, plan) {
        return None;
    }
    // Every agent has seen the latest settings, and the last pod to return has had its chance to vote.
    let restarts_are_known = due.iter().all(|due| {
        !matches!(due.need, Need::Resize(_) | Need::Settings(_)) || world.has_latest_config(due.instance)
    });
    if !restarts_are_known || fleet.standby_lost().is_some() || count > 1 && !fleet.has_streaming_voter() {
        return None;
    }
    due.first().filter(|first| !overtakes_a_standby(world, first))
}

/// A new pod may have no earlier rules to fall back on, so every running PostgreSQL judges the spec's first.
fn hba_is_accepted(world: &World, plan: &Plan) -> bool {
    let Some(rules) = plan.spec.as_ref().and_then(|spec| spec.hba.as_ref()) else { return true };
    world.config().is_some_and(|config| config.hba.as_ref() == Some(rules))
        && !world.fleet.instances.values().any(|it| it.has_bad_hba() || lags(world, it))
}

/// One that names no version is held at the primary's higher limits, and waits for the primary in turn.
fn lags(world: &World, instance: &Instance) -> bool {
    instance.report.as_ref().is_some_and(|report| report.applied.is_some())
        && !world.has_latest_config(instance)
}

/// A standby that has not seen the settings yet is not due yet. Going before it would cost a second switchover.
fn overtakes_a_standby(world: &World, first: &Due) -> bool {
    matches!(first.need, Need::Settings(_))
        && world.fleet.leader() == Some(first.instance.ordinal)
        && world.fleet.instances.values().any(|instance| lags(world, instance))
}

/// More CPU or memory disturbs nobody, and may be what an unhealthy cluster lacks.
fn relief<'a>(world: &World, count: u16, due: &'a [Due<'a>]) -> Option<&'a Due<'a>> {
    let fleet = &world.fleet;
    let unhealthy = !fleet.instances.values().all(|instance| fleet.is_healthy(instance));
    due.first().filter(|first| {
        let adds = matches!(&first.need, Need::Resize(to) if to.only_add_to(&first.instance.size.in_force));
        unhealthy && adds && may_go_on(world, count, due)
    })
}

/// Every pod's turn at once, whatever each would wait for. It is for a preview, and must never be acted on.
pub fn every_turn(world: &World, settings: &crate::settings::Settings, now: Timestamp) -> Plan {
    let mut plan = Plan { count: world.count(), ..Plan::default() };
    let Some(spec) = world.accepted_spec() else { return plan };
    let (_, template) = super::template::decide(world, spec, settings, &mut plan);
    for turn in due(world, &mut plan) {
        take(world, &turn, &template, now, &mut plan);
    }
    plan
}
