//! Brings the pods up to date: one at a time, standbys first, and none after a failure.

use derive_more::Display;
use itertools::Itertools;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_common::agent::State;
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::parameters::STANDBY_LIMITS;

use super::template::Template;
use super::{Action, Plan, Step, Wait, admission, config, mount_check, resize, restore, storage};
use crate::event::Event;
use crate::operation::{self, Requests};
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::resources::ResourceList;
use crate::snapshot::topology::Instance;

/// How long an instance may be unready before it counts as failed, and not as busy with a failover.
const UNREADY_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

/// Why a pod is not up to date.
#[derive(Clone, Display, PartialEq, Eq)]
enum UpdateCause<'a> {
    #[display("its resources have changed")]
    Resize(ResourceList),
    #[display("it cannot be resized in place: {}", _0.trim_end_matches('.'))]
    NotResizable(String),
    #[display("its template has changed")]
    NewTemplate,
    #[display("{} needs a restart", _0.join(", "))]
    Settings(&'a [String]),
    #[display("a PgOperation restarts it")]
    Operation,
    /// Under the same tag.
    #[display("another pod's image sorts text differently")]
    Collation,
    #[display("its file system grows only when it is mounted again")]
    Remount,
}

struct OutdatedPod<'a> {
    instance: &'a Instance,
    need: UpdateCause<'a>,
    /// As long as it serves, it stays until the maintenance window.
    waits: bool,
}

pub fn decide(snapshot: &ClusterSnapshot, template: &Template, now: Timestamp, plan: &mut Plan) {
    let mut due = due(snapshot, now, plan);
    if plan.maintenance.holds_restarts {
        hold_for_window(snapshot, &mut due, now, plan);
    }
    // A running operation blocks only normal updates. Replacing a broken pod may be what it needs.
    let operation = operation::running(&snapshot.operations).next();
    let chosen = wrong_mounts(snapshot, template, &due)
        .or_else(|| not_running(snapshot, plan.count, &due))
        .or_else(|| next_in_order(snapshot, plan, &due, now).filter(|_| operation.is_none()));
    if let Some(chosen) = chosen {
        update_pod(snapshot, chosen, template, now, plan);
    } else if let Some(OutdatedPod { instance, need: UpdateCause::Resize(amounts), .. }) =
        urgent_resize(snapshot, plan.count, &due)
    {
        // If it cannot be resized in place, the pod is replaced later, in the normal order.
        resize::advance(snapshot, instance, amounts, now, plan);
    }
    let left = due.iter().filter(|due| !due.waits).count();
    plan.waits.extend((left > 0).then(|| match operation {
        Some(operation) => Wait::RolloutBehindOperation { operation: operation.name_any() },
        None => Wait::Rollout { left },
    }));
}

/// Marks the pods that wait. A resize in place disturbs no client, and a repair is worth what it disturbs.
fn hold_for_window(snapshot: &ClusterSnapshot, due: &mut [OutdatedPod], now: Timestamp, plan: &mut Plan) {
    for OutdatedPod { instance, need, waits } in due.iter_mut() {
        if let UpdateCause::Resize(amounts) = need
            && let Some(cause) = resize::obstacle(snapshot, instance, amounts, now, plan)
        {
            *need = UpdateCause::NotResizable(cause);
        }
        let admits_no_clients = instance.has_changed_collation() && snapshot.topology.streams(instance);
        let is_repair = admits_no_clients || storage::must_remount_now(snapshot, instance, now);
        *waits = !is_repair && !matches!(need, UpdateCause::Resize(_));
    }
    let waiting =
        due.iter().filter(|due| due.waits).sorted_by_key(|due| (due.need.to_string(), due.instance.ordinal));
    for (why, pods) in &waiting.chunk_by(|due| due.need.to_string()) {
        let pods: Vec<_> = pods.map(|due| due.instance.name.as_str()).collect();
        let each = if pods.len() > 1 { "each " } else { "" };
        plan.maintenance.pending.push(format!("Replacing {}, {each}because {why}.", pods.join(", ")));
    }
}

fn update_pod(
    snapshot: &ClusterSnapshot,
    &OutdatedPod { instance, ref need, .. }: &OutdatedPod,
    template: &Template,
    now: Timestamp,
    plan: &mut Plan,
) {
    let why = match need {
        UpdateCause::Resize(amounts) => match resize::advance(snapshot, instance, amounts, now, plan) {
            Some(cause) => UpdateCause::NotResizable(cause).to_string(),
            None => return,
        },
        need => need.to_string(),
    };
    // Keep a pod that runs on its earlier `hba` rules: a new pod would lack them, and a fix needs only a reload.
    if instance.ready && instance.has_bad_hba() {
        return;
    }
    if let Some(why) = snapshot.topology.slots_delay_handover(None)
        && snapshot.topology.leader() == Some(instance.ordinal)
    {
        return plan.waits.push(Wait::Slots { why });
    }
    if never_ran(instance) || admission::admits(snapshot, &template.body, instance, plan) {
        let Instance { name, uid, .. } = instance;
        let event = Event::normal("Replacing", format!("Replacing {name}, because {why}."), uid);
        let action = Action::DeletePod { name: name.clone(), uid: uid.clone() };
        plan.actions.push(Step { action, event: Some(event), cause: Some(why) });
    }
}

/// The outdated pods, in update order. The primary is last, and switches over before it stops.
fn due<'a>(snapshot: &'a ClusterSnapshot, now: Timestamp, plan: &mut Plan) -> Vec<OutdatedPod<'a>> {
    let Some(revision) = snapshot.update_revision() else { return Vec::new() };
    let restart = Requests::of(&snapshot.operations, snapshot.names()).restart;
    let mut due = Vec::new();
    for instance in
        snapshot.topology.instances.values().rev().filter(|instance| instance.ordinal.0 < plan.count)
    {
        let settings =
            instance.report.as_ref().map(|report| report.pending_restart.as_slice()).unwrap_or_default();
        let need = if restart.contains(&instance.uid) {
            UpdateCause::Operation
        } else if !instance.is_at(revision) && !mount_check::keeps_its_mount(snapshot, instance, revision) {
            // New settings may be what makes less memory enough, so they come with the new size.
            let in_place = settings.is_empty() && !instance.has_bad_setting() && !is_down(instance);
            resize::target(snapshot, instance, revision)
                .filter(|_| in_place)
                .map_or(UpdateCause::NewTemplate, UpdateCause::Resize)
        } else if may_reindex(plan) && predates_collation(snapshot, instance) {
            UpdateCause::Collation
        } else if storage::awaits_remount(snapshot, instance, now).is_some() {
            UpdateCause::Remount
        } else if settings.is_empty() {
            continue;
        } else if config::predates_parameters(snapshot, instance) || are_standby_limits(settings) {
            UpdateCause::Settings(settings)
        } else {
            plan.waits
                .push(Wait::RestartDidNotHelp { pod: instance.name.clone(), settings: settings.to_vec() });
            continue;
        };
        due.push(OutdatedPod { instance, need, waits: false });
    }
    due.sort_by_key(|OutdatedPod { instance, .. }| {
        (snapshot.topology.leader() == Some(instance.ordinal), !instance.has_changed_collation())
    });
    due
}

fn may_reindex(plan: &Plan) -> bool {
    plan.spec.as_ref().is_some_and(PgClusterSpec::may_reindex)
}

/// A pod is replaced for this only once, since its node may give it the old image again.
fn predates_collation(snapshot: &ClusterSnapshot, instance: &Instance) -> bool {
    let changed = snapshot.topology.instances.values().filter(|it| it.has_changed_collation());
    let first = changed.min_by_key(|it| it.created);
    first.is_some_and(|first| instance.created < first.created && instance.image_id != first.image_id)
}

/// A standby can lower these only after its primary has, which may be after its own restart.
fn are_standby_limits(settings: &[String]) -> bool {
    settings.iter().all(|setting| STANDBY_LIMITS.iter().any(|(limit, _)| limit == setting))
}

fn never_ran(instance: &Instance) -> bool {
    !instance.running && instance.report.is_none()
}

pub fn is_overdue(instance: &Instance, now: Timestamp) -> bool {
    !instance.ready && now.duration_since(instance.ready_changed) >= UNREADY_TIMEOUT
}

fn is_down(instance: &Instance) -> bool {
    matches!(instance.state(), None | Some(State::Blocked))
}

fn up_to_date<'a>(snapshot: &'a ClusterSnapshot, due: &[OutdatedPod]) -> impl Iterator<Item = &'a Instance> {
    let all = snapshot.topology.instances.values();
    all.filter(|instance| due.iter().all(|due| due.instance.ordinal != instance.ordinal))
}

/// Requires every pod to exist, and every updated pod to run. One that does not may mean a bad template.
fn may_continue(snapshot: &ClusterSnapshot, count: u16, due: &[OutdatedPod]) -> bool {
    snapshot.topology.first_missing(count).is_none()
        && snapshot.topology.instances.values().all(|instance| !instance.terminating)
        && !up_to_date(snapshot, due)
            .any(|instance| is_down(instance) || instance.pod_problem.is_some() || instance.has_bad_setting())
}

/// Before there is data, outdated pods go at once, so that none creates it from an old image or PVC.
fn wrong_mounts<'a>(
    snapshot: &ClusterSnapshot,
    template: &Template,
    due: &'a [OutdatedPod<'a>],
) -> Option<&'a OutdatedPod<'a>> {
    let differs =
        |due: &OutdatedPod| due.need == UpdateCause::NewTemplate || due.instance.mounts != template.mounts;
    let found = due.iter().find(|due| !due.instance.terminating && differs(due));
    found.filter(|_| restore::is_empty(snapshot))
}

/// A pod that does not run can be replaced at no cost, and the new template may fix it.
fn not_running<'a>(
    snapshot: &ClusterSnapshot,
    count: u16,
    due: &'a [OutdatedPod<'a>],
) -> Option<&'a OutdatedPod<'a>> {
    let never_started = due.iter().find(|due| !due.instance.terminating && never_ran(due.instance));
    never_started.or_else(|| {
        due.iter().find(|due| is_down(due.instance)).filter(|_| may_continue(snapshot, count, due))
    })
}

fn next_in_order<'a>(
    snapshot: &ClusterSnapshot,
    plan: &Plan,
    due: &'a [OutdatedPod<'a>],
    now: Timestamp,
) -> Option<&'a OutdatedPod<'a>> {
    let (topology, count) = (&snapshot.topology, plan.count);
    let spreads_collation =
        !may_reindex(plan) && up_to_date(snapshot, due).any(Instance::has_changed_collation);
    if spreads_collation || !may_continue(snapshot, count, due) {
        return None;
    }
    if !topology.all_healthy() {
        let overdue = |instance: &Instance| is_overdue(instance, now);
        // An unready pod may still have clients, so wait until the updated pods are ready or have timed out.
        let settled = up_to_date(snapshot, due).all(|instance| instance.ready || overdue(instance));
        return due.iter().find(|OutdatedPod { instance, .. }| {
            let copying = matches!(instance.state(), Some(State::Cloning | State::Rewinding))
                && instance.problem().is_none();
            let stuck = overdue(instance) || !instance.ready && instance.pod_problem.is_some();
            settled && stuck && !copying
        });
    }
    if up_to_date(snapshot, due).any(Instance::is_unchecked) || !hba_is_accepted(snapshot, plan) {
        return None;
    }
    // Wait until every agent has the latest settings, and a synchronous standby streams again.
    let restarts_are_known = due.iter().all(|due| {
        !matches!(due.need, UpdateCause::Resize(_) | UpdateCause::Settings(_))
            || snapshot.has_latest_config(due.instance)
    });
    if !restarts_are_known
        || topology.standby_lost().is_some()
        || count > 1 && !topology.has_streaming_voter()
    {
        return None;
    }
    due.iter().find(|due| !due.waits).filter(|first| !overtakes_a_standby(snapshot, first))
}

/// A new pod may have no earlier rules to fall back on, so every running PostgreSQL must accept `hba` first.
fn hba_is_accepted(snapshot: &ClusterSnapshot, plan: &Plan) -> bool {
    let Some(rules) = plan.spec.as_ref().and_then(|spec| spec.hba.as_ref()) else { return true };
    snapshot.config().is_some_and(|config| config.hba.as_ref() == Some(rules))
        && !snapshot.topology.instances.values().any(|it| it.has_bad_hba() || lags(snapshot, it))
}

/// An agent that reports no version does not lag: it waits for the primary to lower its limits.
fn lags(snapshot: &ClusterSnapshot, instance: &Instance) -> bool {
    instance.report.as_ref().is_some_and(|report| report.applied.is_some())
        && !snapshot.has_latest_config(instance)
}

/// A standby that has not seen the settings yet is not due yet. Going before it would cost a second switchover.
fn overtakes_a_standby(snapshot: &ClusterSnapshot, first: &OutdatedPod) -> bool {
    matches!(first.need, UpdateCause::Settings(_))
        && snapshot.topology.leader() == Some(first.instance.ordinal)
        && snapshot.topology.instances.values().any(|instance| lags(snapshot, instance))
}

/// In an unhealthy cluster a resize that only adds CPU or memory goes ahead, since it may be the fix.
fn urgent_resize<'a>(
    snapshot: &ClusterSnapshot,
    count: u16,
    due: &'a [OutdatedPod<'a>],
) -> Option<&'a OutdatedPod<'a>> {
    let unhealthy = !snapshot.topology.all_healthy();
    due.first().filter(|first| {
        let adds =
            matches!(&first.need, UpdateCause::Resize(to) if to.only_add_to(&first.instance.size.applied));
        unhealthy && adds && may_continue(snapshot, count, due)
    })
}

/// Plans the update of every pod at once, ignoring all waits. Only for a preview: never execute it.
pub fn preview_pod_updates(
    snapshot: &ClusterSnapshot,
    settings: &crate::settings::Settings,
    now: Timestamp,
) -> Plan {
    let mut plan = Plan { count: snapshot.count(), ..Plan::default() };
    let Some(spec) = snapshot.accepted_spec() else { return plan };
    let (_, template) = super::template::decide(snapshot, spec, settings, &mut plan);
    for chosen in due(snapshot, now, &mut plan) {
        update_pod(snapshot, &chosen, &template, now, &mut plan);
    }
    plan
}
