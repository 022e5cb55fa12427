//! The instances and their leader record, reduced to what decisions need.

use std::collections::BTreeMap;

use itertools::Itertools;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pgkeel_common::agent::pod::{CONTAINER, INIT_CONTAINER};
use pgkeel_common::agent::{Problem, Report, State, standby};
use pgkeel_common::annotations::REPORT;
use pgkeel_common::names::{Names, ROLE_LABEL};
use pgkeel_common::reason::Reason;
use pgkeel_protocol::{Cause, Durability, Member, Ordinal, Record, SystemId, Term};

use crate::render::mounts::Mounts;
use crate::snapshot::pod_status::{
    awaits_volumes, condition, containers, kubelet_reason, node_lost_at, pod_problem,
};
use crate::snapshot::resources::PodResources;

/// On a pod: the revision of the StatefulSet that it was made from, or has been resized to.
pub const REVISION_LABEL: &str = "controller-revision-hash";
/// The reasons of the problems that concern one role, database or extension, and not the instance.
const PROVISIONING: [Reason; 3] = [Reason::RoleFailed, Reason::DatabaseFailed, Reason::ExtensionFailed];

#[derive(Clone, Debug, Default)]
pub struct Topology {
    pub instances: BTreeMap<Ordinal, Instance>,
    pub poolers: BTreeMap<Ordinal, super::pooler::PoolerPod>,
    /// In a standby cluster this is its lead, whose primary streams from the source and takes no writes.
    pub record: Option<Record>,
    /// Why the record could not be read.
    pub record_fault: Option<String>,
    pub restores: pgkeel_common::agent::in_place::RestoreHistory,
    /// The pod that the primary Service selects.
    pub routed_to: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Instance {
    pub ordinal: Ordinal,
    pub name: String,
    pub uid: String,
    /// The pod's resourceVersion.
    pub version: String,
    pub node: Option<String>,
    pub agent_image: Option<String>,
    /// What the database image's tag led to on this pod's node.
    pub image_id: Option<String>,
    pub size: PodResources,
    pub mounts: Mounts,
    pub revision: Option<String>,
    pub role_label: Option<String>,
    pub created: Timestamp,
    pub terminating: bool,
    /// Whether the database container runs.
    pub running: bool,
    pub awaits_volumes: bool,
    pub node_lost_at: Option<Timestamp>,
    /// The pod's readiness, and when that last changed.
    pub ready: bool,
    pub ready_changed: Timestamp,
    /// What Kubernetes says keeps the pod from running.
    pub pod_problem: Option<Problem>,
    /// The kubelet's own reason for that, where we have none.
    pub kubelet_reason: Option<String>,
    pub report: Option<Report>,
}

impl Instance {
    pub fn of(names: Names, pod: &Pod) -> Option<Self> {
        let ready = condition(pod, "Ready");
        let created = pod.creation_timestamp().map(|time| time.0).unwrap_or_default();
        let running =
            |status: &ContainerStatus| status.state.as_ref().is_some_and(|state| state.running.is_some());
        Some(Self {
            ordinal: names.ordinal(pod.metadata.name.as_deref()?)?,
            name: pod.name_any(),
            uid: pod.uid()?,
            node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
            version: pod.resource_version().unwrap_or_default(),
            agent_image: (pod.spec.iter().flat_map(|spec| &spec.init_containers).flatten())
                .find(|container| container.name == INIT_CONTAINER)
                .and_then(|container| container.image.clone()),
            image_id: containers(pod)
                .find(|status| status.name == CONTAINER)
                .map(|status| status.image_id.clone()),
            size: PodResources::of(pod),
            mounts: Mounts::of(pod),
            revision: pod.labels().get(REVISION_LABEL).cloned(),
            role_label: pod.labels().get(ROLE_LABEL).cloned(),
            created,
            terminating: pod.metadata.deletion_timestamp.is_some(),
            running: containers(pod).any(|status| status.name == CONTAINER && running(status)),
            awaits_volumes: awaits_volumes(pod),
            node_lost_at: node_lost_at(pod),
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_changed: ready
                .and_then(|ready| ready.last_transition_time.as_ref())
                .map_or(created, |time| time.0),
            pod_problem: pod_problem(pod),
            kubelet_reason: kubelet_reason(pod),
            report: REPORT.get(&pod.metadata),
        })
    }

    /// Whether the pod is what this revision of the StatefulSet asks for.
    pub fn is_at(&self, revision: &str) -> bool {
        self.revision.as_deref() == Some(revision) && self.size.announced.is_none()
    }

    /// What the agent last said, if it still runs.
    pub fn state(&self) -> Option<State> {
        Some(self.report.as_ref().filter(|_| self.running)?.state)
    }

    /// How far a clone, a rewind or a recovery has come.
    pub fn progress(&self) -> Option<&str> {
        self.report.as_ref().filter(|_| self.running)?.progress.as_deref()
    }

    /// What is wrong with this instance itself.
    pub fn problem(&self) -> Option<&Problem> {
        let own = |problem: &&Problem| {
            problem.reason != Reason::StandbyLost && !PROVISIONING.contains(&problem.reason)
        };
        self.pod_problem.as_ref().or_else(|| self.reported().find(own))
    }

    /// Whether PostgreSQL runs only because its agent left a setting out.
    pub fn has_bad_setting(&self) -> bool {
        self.reports(Reason::BadSetting).is_some()
    }

    /// A standby can stream before its agent has reported that a setting was left out.
    pub fn is_unchecked(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.unchecked)
    }

    /// Whether PostgreSQL runs on the rules that it had before the latest ones.
    pub fn has_bad_hba(&self) -> bool {
        self.reports(Reason::BadHba).is_some()
    }

    /// Whether it admits no clients, because its image sorts text differently than the indexes were built.
    pub fn has_changed_collation(&self) -> bool {
        self.reports(Reason::CollationChanged).is_some()
    }

    pub fn reports(&self, reason: Reason) -> Option<&Problem> {
        self.reported().find(|problem| problem.reason == reason)
    }

    pub fn reported(&self) -> impl Iterator<Item = &Problem> {
        self.report.iter().flat_map(|report| &report.problems)
    }

    /// A dead agent's report stays behind, so it counts only on a ready pod, and in the record's term.
    fn is(&self, state: State, term: Term) -> bool {
        let said = self.report.as_ref().is_some_and(|report| report.state == state && report.term == term);
        said && self.ready && !self.terminating
    }
}

impl Topology {
    pub fn term(&self) -> Option<Term> {
        Some(self.record.as_ref()?.term)
    }

    /// The database that the record names. There is none before the first data.
    pub fn system(&self) -> Option<SystemId> {
        self.record.as_ref()?.system
    }

    pub fn last_primary(&self) -> Option<Member> {
        self.record.as_ref()?.last_primary()
    }

    /// Why an election is open, if one is.
    pub fn election_cause(&self) -> Option<Cause> {
        Some(self.record.as_ref()?.election()?.cause)
    }

    pub fn durability(&self) -> Option<Durability> {
        Some(self.record.as_ref()?.durability)
    }

    /// The first of `count` instances that has no pod.
    pub fn first_missing(&self, count: u16) -> Option<Ordinal> {
        (0..count).map(Ordinal).find(|ordinal| !self.instances.contains_key(ordinal))
    }

    /// Whether the instances are those of a standby cluster, and have not begun its promotion.
    pub fn follows(&self) -> bool {
        self.record.as_ref().is_some_and(standby::is_lead)
    }

    /// The record's primary, whether or not it runs.
    pub fn leader(&self) -> Option<Ordinal> {
        Some(self.record.as_ref()?.primary()?.ordinal)
    }

    /// The record's primary, if it answers and its Service leads to it.
    pub fn serving(&self) -> Option<&Instance> {
        let (instance, term) = (self.instances.get(&self.leader()?)?, self.term()?);
        (instance.is(State::Primary, term) && self.routed_to.as_ref() == Some(&instance.name))
            .then_some(instance)
    }

    pub fn serves(&self, instance: &Instance) -> bool {
        self.serving().is_some_and(|primary| primary.ordinal == instance.ordinal)
    }

    pub fn streams(&self, instance: &Instance) -> bool {
        self.leader().is_some() && self.term().is_some_and(|term| instance.is(State::Streaming, term))
    }

    pub fn is_healthy(&self, instance: &Instance) -> bool {
        self.streams(instance) || self.serves(instance)
    }

    pub fn all_healthy(&self) -> bool {
        self.instances.values().all(|instance| self.is_healthy(instance))
    }

    /// A standby on a dead node looks healthy for most of a minute. The primary knows sooner.
    pub fn standby_lost(&self) -> Option<&Problem> {
        self.serving()?.reports(Reason::StandbyLost)
    }

    pub fn slots(&self) -> Option<&pgkeel_common::agent::slots::SlotsReport> {
        self.serving()?.report.as_ref()?.slots.as_ref()
    }

    /// Why a handover must wait for a logical slot. Without a target, any standby that streams may take over.
    pub fn slots_delay_handover(&self, target: Option<&str>) -> Option<String> {
        let streams = |pod: &str| self.instances.values().any(|it| it.name == pod && self.streams(it));
        self.slots()?.delays_handover(|pod| target.is_none_or(|target| target == pod) && streams(pod))
    }

    /// The roles, databases and extensions that the primary could not put in place.
    pub fn provisioning_problems(&self) -> impl Iterator<Item = &Problem> {
        let reported = self.serving().into_iter().flat_map(Instance::reported);
        reported.filter(|problem| PROVISIONING.contains(&problem.reason))
    }

    pub fn voters(&self) -> impl Iterator<Item = Ordinal> {
        self.record.iter().flat_map(|record| &record.voters).map(|voter| voter.ordinal)
    }

    /// Whether the record lists this very copy of the data, and not one that it replaced.
    pub fn votes(&self, instance: &Instance) -> bool {
        let id = instance.report.as_ref().and_then(|report| report.id);
        let mut voters = self.record.iter().flat_map(|record| &record.voters);
        voters.any(|voter| voter.ordinal == instance.ordinal && id.is_none_or(|id| id == voter.id))
    }

    /// A standby cluster has no voters, and any of its instances can take over.
    pub fn has_streaming_voter(&self) -> bool {
        self.instances.values().any(|it| (self.follows() || self.votes(it)) && self.streams(it))
    }

    /// The instances without which no primary can be chosen, as the others see it in this term.
    pub fn awaited(&self, names: Names) -> Vec<Ordinal> {
        if self.serving().is_some() {
            return Vec::new();
        }
        let others = self.instances.values().filter(|it| it.running && self.leader() != Some(it.ordinal));
        let reports = others.filter_map(|instance| instance.report.as_ref());
        // Reports from an election outlast it.
        let is_settled = |report: &Report| report.state == State::Electing && self.leader().is_some();
        let current = reports.filter(|report| {
            self.term().is_none_or(|term| report.term > term || (report.term == term && !is_settled(report)))
        });
        let awaited = current.flat_map(|report| &report.awaited).filter_map(|pod| names.ordinal(pod));
        awaited.sorted().dedup().collect()
    }
}

#[cfg(test)]
mod tests {
    use pgkeel_common::agent::JobState;
    use serde_json::json;

    use super::*;
    use crate::released::FIRST;

    #[test]
    fn released_reports_open_whole() {
        let reports = FIRST.open("report", |text| {
let pod = json!({"metadata": {"name": "shop-0", "uid": "u", "annotations": {"pgkeel.dev/report": text}}});
Instance::of(Names("shop"), &serde_json::from_value(pod).unwrap()).unwrap().report.unwrap()
});
        let of = |name: &str| reports[name].clone();
        for (name, state) in [
            ("disk-full", State::Starting),
            ("restore-failed", State::Initialising),
            ("cloning", State::Cloning),
            ("rewinding", State::Rewinding),
            ("electing", State::Electing),
            ("archiving", State::Primary),
            ("pending-restart", State::Streaming),
            ("awaiting", State::Disconnected),
            ("stopping", State::Stopping),
            ("blocked", State::Blocked),
        ] {
            assert_eq!(of(name).state, state);
        }
        let report = of("archiving");
        assert_eq!((report.id.unwrap().to_string().as_str(), report.term), ("3d04d23cd975ced0", Term(1)));
        assert_eq!((report.agent_version.as_str(), report.applied.as_deref()), ("0.1.0", Some("4104")));
        assert_eq!(report.backup.unwrap().stored_bytes, Some(1590));
        assert_eq!(report.archive.unwrap().contents.unwrap().archive, "claim-jfsxt.shop.7725561574806921235");
        assert!(of("archive-broken").archive.unwrap().broken);
        assert_eq!(
            of("archive-refused").archive.unwrap().problem.unwrap().reason,
            Reason::CredentialsRefused
        );

        let election = &reports["failover"].elections[0];
        assert_eq!((election.last_primary.as_deref(), election.proven), (Some("shop-0"), true));
        assert_eq!(
            (election.detect_millis, election.elect_millis, election.promote_millis),
            (3112, 410, 432)
        );
        assert!(!of("forced").elections[0].proven);
        assert_eq!(of("electing").position.unwrap().to_string(), "0/3045350 on timeline 4");
        assert!(of("awaiting").unchecked && of("awaiting").awaited == ["shop-0"]);
        assert_eq!(of("pending-restart").pending_restart, ["shared_buffers"]);
        assert_eq!(of("disk-full").low_disk, Some(256 << 20));
        assert_eq!(of("restore-failed").problems[0].reason, Reason::RestoreFailed);
        assert_eq!(of("restore-failed").restore_tried.as_deref(), Some("afd03c211ef427d4"));
        assert_eq!(of("benchmark").job.unwrap().benchmark.unwrap().latency_microseconds, 505);
        assert_eq!(of("job-failed").job.unwrap().state, JobState::Failed);
    }
}
