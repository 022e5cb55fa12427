//! Carries the planner's steps out in memory, so that it goes on to those that depend on them. Pure.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use pgkeel_common::agent::Report;
use pgkeel_common::api::Maintenance;
use pgkeel_common::parameters::{Catalogue, STANDBY_LIMITS};

use super::{Effect, Impact, Preview, effects};
use crate::kind::{Kind, parse};
use crate::plan::{self, Action, DryRun, Plan, Step, archiving};
use crate::render::{Object, pod, restart_marks, secrets};
use crate::settings::Settings;
use crate::snapshot::ClusterSnapshot;

/// More than the longest chain: certificates, passwords, the agents' Secret, and a new StatefulSet.
const ROUNDS: usize = 12;
const REVISION: &str = "rehearsed";

pub enum Simulated {
    /// Run it again with the result in the snapshot.
    NeedsDryRun(DryRun),
    Done(Preview),
}

pub struct Simulation<'a> {
    pub before: &'a ClusterSnapshot,
    pub after: ClusterSnapshot,
    /// The last plan, with the steps of all of them.
    pub plan: Plan,
    /// What then happens to each pod.
    pub pod_updates: Plan,
    pub now: Timestamp,
}

pub fn run(before: &ClusterSnapshot, settings: &Settings, now: Timestamp) -> anyhow::Result<Simulated> {
    let window = &before.cluster.spec.maintenance;
    let mut whole = match run_under(None, before, settings, now)? {
        Simulated::Done(preview) if window.as_ref().is_some_and(|it| it.closed_until(now).is_some()) => {
            preview
        }
        other => return Ok(other),
    };
    // A restart would bring the new size along. While it waits, the pods may be resized ahead of it.
    let is_resize = |effect: &Effect| effect.impact == Impact::Resize;
    match run_under(window.clone(), before, settings, now)? {
        Simulated::Done(_) if whole.effects.iter().any(is_resize) => {}
        Simulated::Done(at_once) => whole.effects.extend(at_once.effects.into_iter().filter(is_resize)),
        needs_dry_run => return Ok(needs_dry_run),
    }
    whole.effects.sort_by_key(|effect| effect.impact);
    Ok(Simulated::Done(whole))
}

fn run_under(
    window: Option<Maintenance>,
    before: &ClusterSnapshot,
    settings: &Settings,
    now: Timestamp,
) -> anyhow::Result<Simulated> {
    let mut after = before.clone();
    (after.cluster.spec.paused, after.cluster.spec.maintenance) = (false, window);
    let mut steps: Vec<Step> = Vec::new();
    let mut last = Plan::default();
    for _ in 0..ROUNDS {
        last = plan::plan(&after, settings, now);
        if let Some(dry_run) = last.dry_run.take() {
            return Ok(Simulated::NeedsDryRun(dry_run));
        }
        last.actions.retain(|step| !steps.contains(step));
        if last.actions.is_empty() {
            break;
        }
        for step in &last.actions {
            simulate(&mut after, &step.action, now)?;
        }
        steps.append(&mut last.actions);
    }
    if steps.iter().any(|step| matches!(step.action, Action::SetTemplate(_))) {
        add_revision(before, &mut after);
    }
    let ParameterChanges { at_start, lowered, .. } = ParameterChanges::between(before, &after);
    let leader = after.topology.leader();
    for (ordinal, instance) in &mut after.topology.instances {
        // The primary's agent lowers a limit by itself.
        let lowered = lowered.iter().filter(|_| Some(*ordinal) != leader);
        if let Some(Report { pending_restart, .. }) = &mut instance.report {
            *pending_restart =
                pending_restart.iter().chain(&at_start).chain(lowered).unique().cloned().collect();
        }
    }
    let mut pod_updates = plan::preview_pod_updates(&after, settings, now);
    if let Some(dry_run) = pod_updates.dry_run.take() {
        return Ok(Simulated::NeedsDryRun(dry_run));
    }
    let plan = Plan { actions: steps, ..last };
    Ok(Simulated::Done(effects::of(&Simulation { before, after, plan, pod_updates, now })))
}

/// The settings that the agents would find changed.
#[derive(Default)]
pub struct ParameterChanges {
    pub reloaded: Vec<String>,
    pub at_start: Vec<String>,
    /// Limits that a standby can lower only after its primary.
    pub lowered: Vec<String>,
}

impl ParameterChanges {
    pub fn between(before: &ClusterSnapshot, after: &ClusterSnapshot) -> Self {
        let mut changes = Self::default();
        let (Some(old), Some(new)) = (before.config(), after.config()) else { return changes };
        let (old, new) = (old.parameters, new.parameters);
        let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let catalogue = Catalogue::for_spec(&after.cluster.spec);
        for name in names.into_iter().filter(|name| old.get(*name) != new.get(*name)) {
            let limit = STANDBY_LIMITS.iter().find(|(limit, _)| limit == name).map(|&(_, default)| {
                let of = |all: &BTreeMap<_, String>| {
                    all.get(name).and_then(|it| it.parse().ok()).unwrap_or(default)
                };
                of(&new).cmp(&of(&old))
            });
            let list = match limit {
                Some(Ordering::Equal) => continue,
                // A standby cluster has no primary of its own.
                Some(Ordering::Less) if !before.topology.follows() => &mut changes.lowered,
                _ if catalogue.needs_restart(name) => &mut changes.at_start,
                _ => &mut changes.reloaded,
            };
            list.push(name.clone());
        }
        changes
    }
}

/// No later step waits for any other write.
fn simulate(snapshot: &mut ClusterSnapshot, action: &Action, now: Timestamp) -> anyhow::Result<()> {
    let object = match action {
        Action::Create(object) | Action::Apply(object) | Action::SetTemplate(object)
            if matches!(object.kind, Kind::Secret | Kind::StatefulSet | Kind::PodDisruptionBudget) =>
        {
            object.clone()
        }
        // Its successor adopts its revisions, so it is enough to let the PVC template go.
        Action::Delete { kind: Kind::StatefulSet, name, .. } if name == snapshot.name() => {
            snapshot
                .stateful_set
                .iter_mut()
                .flat_map(|set| &mut set.spec)
                .for_each(|it| it.volume_claim_templates = None);
            return Ok(());
        }
        Action::RenewCertificates { secret, current, wanted } => {
            secret.clone().with_data(current.renewed(snapshot.name(), wanted, now.into())?.data())
        }
        Action::GeneratePassword { secret, login } => {
            secret.clone().with_data(secrets::login_data(login, "unknown"))
        }
        _ => return Ok(()),
    };
    store(snapshot, object)
}

fn store(snapshot: &mut ClusterSnapshot, Object { kind, name, body }: Object) -> anyhow::Result<()> {
    let mut stored: DynamicObject = serde_json::from_value(body)?;
    if let Some(live) = snapshot.object(kind, &name) {
        stored.metadata.uid.clone_from(&live.metadata.uid);
        stored.metadata.generation = live.metadata.generation;
        stored.metadata.resource_version.clone_from(&live.metadata.resource_version);
    }
    if kind == Kind::StatefulSet && name == snapshot.name() {
        let status = snapshot.stateful_set.take().and_then(|set| set.status);
        snapshot.stateful_set.insert(parse(&stored)?).status = status;
    }
    snapshot.objects.insert((kind, name), Arc::new(stored));
    Ok(())
}

/// Plays the StatefulSet's controller. The new template lacks the API server's defaults, so the old one is
/// rendered again to compare with it.
fn add_revision(before: &ClusterSnapshot, after: &mut ClusterSnapshot) {
    if let Some(revision) = before.update_revision()
        && let Some(spec) = before.accepted_spec()
        && let Some(release) = before.recorded_release()
    {
        let old = pod::template(before.name(), &spec, &release, &archiving::mounts(before, &spec));
        after.revisions.insert(revision.to_owned(), restart_marks::added(before, old));
    }
    let new = after.object(Kind::StatefulSet, before.name()).map(|set| set.data["spec"]["template"].clone());
    after.revisions.extend(new.map(|template| (REVISION.to_owned(), template)));
    if let Some(set) = &mut after.stateful_set {
        let status = set.status.get_or_insert_default();
        status.observed_generation = set.metadata.generation;
        status.update_revision = Some(REVISION.to_owned());
    }
}
