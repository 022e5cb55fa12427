//! What an instance of a standby cluster tells Kubernetes of itself. Pure.

use pgkeel_common::{
    agent::{Problem, Report, State},
    names::{ROLE_PRIMARY, ROLE_REPLICA},
    reason::Reason,
};
use pgkeel_protocol::replica_cluster::{Step, View};

use crate::{
    instance::Instance,
    kube::pod::PodReport,
    manager::report::{base_report, problem},
    postgres::maintenance::MaintenanceStatus,
};

/// The way out of a promotion that would lose commits.
pub fn promote_anyway(me: &Instance) -> String {
    let (cluster, pod) = (&me.cluster, me.pod());
    format!(
        "To promote the data that it has, run `kubectl pgkeel failover {cluster} {pod}`. To promote a new copy of the \
         source in its place, run `kubectl pgkeel rebuild {cluster} {pod}`"
    )
}

pub struct ReportBuilder<'a> {
    pub me: &'a Instance,
    pub view: &'a View,
    pub step: Option<&'a Step>,
    /// The causes first.
    pub problems: Vec<Problem>,
    /// It streams, or did so lately enough that a change of leader does not take it out of its Service.
    pub streamed: bool,
}

impl ReportBuilder<'_> {
    pub fn pod_report(&self, maintenance: &MaintenanceStatus) -> PodReport {
        let (state, own) = (self.state(), &self.view.own.beat);
        let told = self.problems.iter().chain(&maintenance.problems).cloned();
        let report = Report {
            problems: self.waiting().into_iter().chain(told).collect(),
            ..base_report(state, own, maintenance)
        };
        let role = match state {
            State::Primary => Some(ROLE_PRIMARY),
            State::Streaming | State::Disconnected if self.streamed && own.answers => Some(ROLE_REPLICA),
            _ => None,
        };
        PodReport { report, role }
    }

    /// The leader is the `Primary` whether or not the source answers, so that reads and restarts go on.
    fn state(&self) -> State {
        let (view, own) = (self.view, &self.view.own);
        match self.step {
            _ if own.beat.leaving => State::Stopping,
            _ if view.is_foreign(&view.own) => State::Blocked,
            _ if view.promoted => State::Starting,
            _ if view.leads() && own.beat.answers => State::Primary,
            Some(Step::CopySource(_) | Step::Rebuild(_) | Step::Clone(_)) => State::Cloning,
            _ if own.status.streams => State::Streaming,
            _ if own.beat.answers => State::Disconnected,
            _ if self.problems.iter().any(|it| it.reason == Reason::SourceWrongMajor) => State::Blocked,
            _ => State::Starting,
        }
    }

    fn waiting(&self) -> Option<Problem> {
        let (view, own, names) = (self.view, &self.view.own.beat, self.me.names());
        if view.is_foreign(&view.own) {
            let message = format!(
                "PVC {} holds another database, so it is left alone. Delete the PVC and the pod",
                names.pvc(own.member.ordinal)
            );
            return Some(problem(Reason::ForeignData, message));
        }
        let awaited = view.awaited().filter(|_| view.needs_every_pvc() && (view.leads() || own.lost_primary));
        if let Some(&other) = awaited.unwrap_or_default().first() {
            let message = format!(
                "it does not follow the source yet, because PVC {} may hold commits that the source lacks. Start {}, \
                 or delete that PVC",
                names.pvc(other),
                names.pod(other)
            );
            return Some(problem(Reason::AwaitingCopies, message));
        }
        if view.leads() && !view.has_source && !own.data.is_complete() && self.step.is_none() {
            let message = format!(
                "spec.standby is gone, and no running instance has a copy of the source. Create the cluster again \
                 with that field. For an empty database, delete ConfigMap {} too, and leave the field out",
                names.leader_record()
            );
            return Some(problem(Reason::NothingToPromote, message));
        }
        let is_barred =
            own.lost_primary && view.has_source && view.leader().is_some() && !view.policy.failover_enabled;
        let message = "the instance that streamed from the source is gone, and spec.failover.enabled is false. \
            Enable it, or force a failover";
        is_barred.then(|| problem(Reason::FailoverDisabled, message))
    }
}
