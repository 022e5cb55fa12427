//! Which template the StatefulSet gets: whose agent it holds, and none that the API server would refuse.

use k8s_openapi::api::core::v1::Pod;
use pgkeel_common::api::PgClusterSpec;
use serde_json::{Value, json};

use super::{Plan, admission, archiving, resize};
use crate::operation::Requests;
use crate::render::mounts::Mounts;
use crate::render::pod::{self, Release};
use crate::render::stateful_set::{has_template, recorded_release};
use crate::settings::Settings;
use crate::world::World;

#[derive(Clone)]
pub struct Template {
    pub release: Release,
    pub mounts: Mounts,
    pub body: Value,
    /// Whether the StatefulSet has it already.
    pub applied: bool,
}

impl Template {
    /// With this release's agent.
    pub fn current(world: &World, spec: &PgClusterSpec, settings: &Settings) -> Self {
        Self::new(world, spec, Release::of(settings))
    }

    pub fn new(world: &World, spec: &PgClusterSpec, release: Release) -> Self {
        let mounts = archiving::mounts(world, spec);
        let body = pod::template(world.name(), spec, &release, &mounts);
        Self {
            applied: world.set.as_ref().is_some_and(|set| has_template(set, &body)),
            release,
            mounts,
            body,
        }
    }

    /// Only the current version can be rendered. For any other, the StatefulSet's own template takes its place.
    fn or_stored(self, world: &World) -> Self {
        let stored = world.set.as_ref().and_then(|set| Some(&set.spec.as_ref()?.template));
        match stored.filter(|_| !self.applied && self.release.version != pod::VERSION) {
            Some(stored)
                if Mounts::of(&Pod { spec: stored.spec.clone(), ..Pod::default() }) == self.mounts =>
            {
                Self { body: json!(stored), applied: true, ..self }
            }
            _ => self,
        }
    }
}

/// The spec to act on, and its template. A template that yields no pod stays off the StatefulSet, where it
/// would keep any pod that is lost from coming back.
pub fn decide(
    world: &World,
    spec: PgClusterSpec,
    settings: &Settings,
    plan: &mut Plan,
) -> (PgClusterSpec, Template) {
    let current = Release::of(settings);
    let (Some(accepted), Some(recorded)) =
        (world.accepted_spec(), world.set.as_ref().and_then(recorded_release))
    else {
        // An accepted spec that was removed is no reason to replace the pods.
        let recorded = world.set.as_ref().and_then(recorded_release);
        let kept = recorded.map(|release| Template::new(world, &spec, release)).filter(|it| it.applied);
        let template = kept.unwrap_or_else(|| Template::new(world, &spec, current));
        return (spec, template);
    };
    // Upgrading pgkeel restarts nothing: its agent waits until the pods are replaced for another reason.
    let (old, mut new) =
        (Template::new(world, &accepted, recorded.clone()), Template::new(world, &spec, recorded));
    let is_unchanged = old.body == new.body;
    let old = old.or_stored(world);
    if is_unchanged {
        new = old.clone();
    }
    let keeps_pods = new.applied || old.applied && resize::between(&old.body, &new.body).is_some();
    if !keeps_pods || all_start_anew(world, &spec) {
        new = Template::new(world, &spec, current);
    }
    let at_stake = world.fleet.instances.values().next_back().filter(|_| !new.applied && spec.replicas > 0);
    if at_stake.is_none_or(|instance| admission::admits(world, &new.body, instance, plan)) {
        return (spec, new);
    }
    // Parameters wait too, since they may count on more memory or on the new image.
    let PgClusterSpec { image, postgres_version, resources, pod, parameters, backup, bootstrap, .. } =
        accepted;
    let spec = if new.mounts == old.mounts { spec } else { PgClusterSpec { backup, bootstrap, ..spec } };
    (PgClusterSpec { image, postgres_version, resources, pod, parameters, ..spec }, old)
}

/// The cluster wakes, or a restart is about to take its first pod.
fn all_start_anew(world: &World, spec: &PgClusterSpec) -> bool {
    let instances = &world.fleet.instances;
    if instances.is_empty() {
        return world.count() == 0 && spec.replicas > 0;
    }
    let restart = Requests::of(&world.operations, world.names()).restart;
    restart.len() == instances.len()
        && instances.values().all(|instance| !instance.terminating && restart.contains(&instance.uid))
}
