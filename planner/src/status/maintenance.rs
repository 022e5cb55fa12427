//! The conditions `Provisioned`, `StorageSufficient` and `AgentCurrent`.

use itertools::Itertools;
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::reason::Reason;

use super::ConditionState;
use crate::plan::{Plan, Wait};
use crate::settings::Settings;
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::pvc::BoundPvc;
use crate::snapshot::topology::Instance;

/// Every role, database and extension that has failed, each in its own words.
pub fn provisioning_failures(snapshot: &ClusterSnapshot, plan: &Plan) -> Option<ConditionState> {
    let missing = plan.waits.iter().filter(|wait| matches!(wait, Wait::Password { .. }));
    let all: Vec<_> = (snapshot.topology.provisioning_problems())
        .map(|problem| (problem.reason, format!("{}.", problem.message.trim_end_matches('.'))))
        .chain(ignored_by_older_agent(snapshot).map(|message| (Reason::OlderAgent, message)))
        .chain(missing.map(|wait| (wait.reason(), wait.to_string())))
        .collect();
    Some(ConditionState::no(all.first()?.0, all.iter().map(|(_, message)| message).join(" ")))
}

/// An older agent passes over these fields, and reports that all is in place.
pub fn ignored_by_older_agent(snapshot: &ClusterSnapshot) -> Option<String> {
    let primary = snapshot.topology.serving().filter(|_| !snapshot.topology.follows())?;
    let config =
        snapshot.config().filter(|_| primary.report.as_ref().is_some_and(|it| !it.grants_readers))?;
    let has_readers = config.databases.iter().any(|database| !database.readers.is_empty());
    let fields =
        [(has_readers, "readers in spec.databases"), (!config.queries.is_empty(), "spec.monitoring.queries")];
    let fields = fields.into_iter().filter_map(|(is_set, field)| is_set.then_some(field)).join(" and ");
    let advice = "A PgOperation with `restart: {}` brings the current one.";
    (!fields.is_empty()).then(|| format!("The agent of {} is too old for {fields}. {advice}", primary.name))
}

pub fn provisioned(snapshot: &ClusterSnapshot, plan: &Plan, available: &ConditionState) -> ConditionState {
    let held = plan.waits.iter().find(|wait| {
        matches!(
            wait,
            Wait::Paused { .. }
                | Wait::SpecRefused { .. }
                | Wait::Unreadable { .. }
                | Wait::ConfigTooLarge { .. }
        )
    });
    let held = held.map(|wait| ConditionState::no(wait.reason(), wait.to_string()));
    provisioning_failures(snapshot, plan).or(held).unwrap_or_else(|| {
        match snapshot.topology.serving().filter(|_| !snapshot.topology.follows()) {
            None => available.clone(),
            Some(primary) if plan.actions.is_empty() && snapshot.has_latest_config(primary) => {
                ConditionState::yes(Reason::Provisioned, "Every role, database and extension is in place.")
            }
            Some(primary) => configuring(primary),
        }
    })
}

pub fn configuring(instance: &Instance) -> ConditionState {
    ConditionState::no(
        Reason::Configuring,
        format!("{} has not taken up the latest configuration yet.", instance.name),
    )
}

pub fn storage(snapshot: &ClusterSnapshot, spec: Option<&PgClusterSpec>) -> ConditionState {
    let Some(BoundPvc { name, capacity, .. }) =
        BoundPvc::all(snapshot).find(|volume| volume.is_nearly_full(snapshot))
    else {
        return ConditionState::yes(
            Reason::NoneNearlyFull,
            "No instance reports that its volume is nearly full.",
        );
    };
    let (reason, advice) = match spec.and_then(|spec| spec.storage.auto_grow.as_ref()?.limit().ok()) {
        None => (Reason::NearlyFull, "Raise spec.storage.size, or set spec.storage.autoGrow."),
        Some(limit) if capacity >= limit => (Reason::LimitReached, "Raise spec.storage.autoGrow.limit."),
        Some(_) => (Reason::GrowingVolumes, "It is being grown."),
    };
    ConditionState::no(reason, format!("PVC {name} of {capacity} is nearly full. {advice}"))
}

pub fn agents(snapshot: &ClusterSnapshot, settings: &Settings) -> ConditionState {
    let recorded = snapshot.recorded_release().map(|release| release.agent_image);
    // Admission may rewrite a pod's image to a mirror, so the recorded image is used where there is one.
    let image = |instance: &Instance| match instance.revision.as_deref() == snapshot.update_revision() {
        true => recorded.clone(),
        false => instance.agent_image.clone(),
    };
    let older: Vec<_> = (snapshot.topology.instances.values())
        .filter_map(|instance| Some((&instance.name, image(instance)?)))
        .filter(|(_, image)| *image != settings.agent_image)
        .collect();
    let Some((_, image)) = older.first() else {
        return ConditionState::yes(Reason::Current, "No instance runs the agent of another release.");
    };
    let message = format!(
        "The agent of {image} still runs in {}. A PgOperation with `restart: {{}}` brings that of {}, as does any \
         change of the image or of spec.pod.",
        older.iter().map(|(pod, _)| pod).join(", "),
        settings.agent_image
    );
    ConditionState::no(Reason::OlderAgent, message)
}
