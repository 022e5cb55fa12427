//! What an edit does to the pooler.

use pgkeel_common::agent::keys;
use pgkeel_common::annotations::POOLER_SPEC_DIGEST;
use pgkeel_common::api::PgClusterSpec;

use super::simulation::Simulation;
use super::{Impact, Preview};
use crate::kind::Kind;
use crate::plan::pooler::scaling_message;
use crate::render::pooler::spec_digest;

pub fn effects(simulation: &Simulation, old: &PgClusterSpec, new: &PgClusterSpec, preview: &mut Preview) {
    let name = simulation.before.names().pooler();
    let Some(pooler) = &new.pooler else { return };
    if old.pooler.is_none() {
        let message = format!(
            "A pooler in {:?} mode starts behind Service {name}, and the login Secrets get its keys.",
            pooler.mode
        );
        return preview.add(Impact::Update, message);
    }
    let runs =
        old.replicas > 0 && new.replicas > 0 && simulation.before.ours(Kind::StatefulSet, &name).is_some();
    let Some(before) = old.pooler.as_ref().filter(|_| runs) else { return };
    let (from, to) = (before.replicas(), pooler.replicas());
    if from != to {
        preview.add(Impact::Scale, scaling_message(from.into(), to.into()));
    }
    let config = [simulation.before, &simulation.after].map(|it| it.secret(&name, keys::CONFIG));
    // The pods may trail the accepted spec, until a maintenance window.
    let live =
        simulation.before.ours(Kind::StatefulSet, &name).map(|set| &set.data["spec"]["template"]["metadata"]);
    if live.is_some_and(|it| it["annotations"][POOLER_SPEC_DIGEST.key] != spec_digest(new, pooler)) {
        let message = "Replaces the pooler's pods one at a time. Their clients' sessions end.";
        preview.add(Impact::Restart, message);
    } else if config[0] != config[1] && old.replicas == new.replicas {
        preview.add(Impact::Reload, "The pooler reloads its configuration, with no restart.");
    }
}
