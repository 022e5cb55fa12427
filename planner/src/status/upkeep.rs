//! What deserves a look although the databases serve: declared objects, free space, and the agents' release.

use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::reason::Reason;

use super::Finding;
use crate::fleet::Instance;
use crate::plan::{Plan, Wait};
use crate::render::stateful_set::recorded_release;
use crate::settings::Settings;
use crate::volume::Volume;
use crate::world::World;

/// Every role, database and extension that has failed, each in its own words.
pub fn provisioning_failures(world: &World, plan: &Plan) -> Option<Finding> {
    let missing = plan.waits.iter().filter(|wait| matches!(wait, Wait::Password { .. }));
    let all: Vec<_> = (world.fleet.provisioning_problems())
        .map(|problem| (problem.reason, format!("{}.", problem.message.trim_end_matches('.'))))
        .chain(missing.map(|wait| (wait.reason(), wait.to_string())))
        .collect();
    let messages: Vec<_> = all.iter().map(|(_, message)| message.as_str()).collect();
    Some(Finding::no(all.first()?.0, messages.join(" ")))
}

pub fn provisioned(world: &World, plan: &Plan, available: &Finding) -> Finding {
    let held = plan.waits.iter().find(|wait| {
        matches!(
            wait,
            Wait::Paused { .. }
                | Wait::SpecRefused { .. }
                | Wait::Unreadable { .. }
                | Wait::ConfigTooLarge { .. }
        )
    });
    let held = held.map(|wait| Finding::no(wait.reason(), wait.to_string()));
    provisioning_failures(world, plan).or(held).unwrap_or_else(|| {
        match world.fleet.serving().filter(|_| !world.fleet.follows()) {
            None => available.clone(),
            Some(primary) if plan.actions.is_empty() && world.has_latest_config(primary) => {
                Finding::yes(Reason::Provisioned, "Every role, database and extension is in place.")
            }
            Some(primary) => configuring(primary),
        }
    })
}

pub fn configuring(instance: &Instance) -> Finding {
    Finding::no(
        Reason::Configuring,
        format!("{} has not taken up the latest configuration yet.", instance.name),
    )
}

pub fn storage(world: &World, spec: Option<&PgClusterSpec>) -> Finding {
    let Some(Volume { name, capacity, .. }) = Volume::all(world).find(|volume| volume.is_nearly_full(world))
    else {
        return Finding::yes(Reason::NoneNearlyFull, "No instance reports that its volume is nearly full.");
    };
    let (reason, advice) = match spec.and_then(|spec| spec.storage.auto_grow.as_ref()?.limit().ok()) {
        None => (Reason::NearlyFull, "Raise spec.storage.size, or set spec.storage.autoGrow."),
        Some(limit) if capacity >= limit => (Reason::LimitReached, "Raise spec.storage.autoGrow.limit."),
        Some(_) => (Reason::GrowingVolumes, "It is being grown."),
    };
    Finding::no(reason, format!("Claim {name} of {capacity} is nearly full. {advice}"))
}

pub fn agents(world: &World, settings: &Settings) -> Finding {
    let recorded = world.set.as_ref().and_then(recorded_release).map(|release| release.agent_image);
    // Admission may point a pod at a mirror, so its own word counts only where we have no record.
    let image = |instance: &Instance| match instance.revision.as_deref() == world.update_revision() {
        true => recorded.clone(),
        false => instance.agent_image.clone(),
    };
    let older: Vec<_> = (world.fleet.instances.values())
        .filter_map(|instance| Some((&instance.name, image(instance)?)))
        .filter(|(_, image)| *image != settings.agent_image)
        .collect();
    let Some((_, image)) = older.first() else {
        return Finding::yes(Reason::Current, "No instance runs the agent of another release.");
    };
    let pods: Vec<_> = older.iter().map(|(pod, _)| pod.as_str()).collect();
    let message = format!(
        "The agent of {image} still runs in {}. A PgOperation with `restart: {{}}` brings that of {}, as does any \
         change of the image or of spec.pod.",
        pods.join(", "),
        settings.agent_image
    );
    Finding::no(Reason::OlderAgent, message)
}
