//! Writes the NetworkPolicies of `spec.networkPolicy`, and removes them with it.

use kube::ResourceExt;
use pgkeel_common::annotations::APPLIED;
use pgkeel_common::api::{PgClusterSpec, Repository};

use super::{Action, Plan, objects, restore};
use crate::backup::journal::Journal;
use crate::kind::Kind;
use crate::render::network_policy::policies;
use crate::settings::Settings;
use crate::snapshot::ClusterSnapshot;
use crate::task::Journal as _;

pub fn decide(snapshot: &ClusterSnapshot, spec: &PgClusterSpec, settings: &Settings, plan: &mut Plan) {
    let Some(policy) = &spec.network_policy else { return remove(snapshot, plan) };
    for wanted in policies(snapshot, spec, policy, &repositories(snapshot, spec), settings) {
        objects::ensure(snapshot, wanted, plan);
    }
}

/// A backup is verified where it was stored, which need not be where backups go now.
fn repositories(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Vec<Repository> {
    let present = spec.backup.iter().map(|backup| backup.repository.clone());
    let earlier = snapshot.backups.iter().filter_map(|backup| Some(Journal::of(backup).origin?.repository));
    present.chain(restore::repository(snapshot, spec)).chain(earlier).collect()
}

fn remove(snapshot: &ClusterSnapshot, plan: &mut Plan) {
    for name in snapshot.names().network_policies() {
        // A user's own policy may have the cluster's name and label.
        let Some(live) = snapshot.ours(Kind::NetworkPolicy, &name) else { continue };
        if APPLIED.get(&live.metadata).is_some() && live.metadata.deletion_timestamp.is_none() {
            let event =
                objects::note(snapshot, "NetworkPolicyRemoved", format!("NetworkPolicy {name} is removed."));
            let version = live.resource_version().unwrap_or_default();
            plan.push(Action::Delete { kind: Kind::NetworkPolicy, name, version, orphan: false }, event);
        }
    }
}
