//! What the agent tells Kubernetes of itself, as a pure function of one tick.

use pgkeel_common::{
    agent::{ElectionSummary, Problem, Report, State},
    names::{ROLE_PRIMARY, ROLE_REPLICA},
    reason::Reason,
};
use pgkeel_protocol::{
    Ordinal, Seen, Stance,
    ha::{Step, Wait},
};

use super::{Tick, streaming::WalProblem};
use crate::{
    instance::Instance,
    kube::pod::PodReport,
    manager::{
        Inputs,
        report::{base_report, problem},
    },
    postgres::maintenance::MaintenanceStatus,
};

/// Less than this, and PostgreSQL may fail to create its next WAL segment.
const FULL_BYTES: u64 = 32 << 20;

/// What keeps a new client from being served, whatever the agent's own session can do.
pub fn faults(me: &Instance, inputs: &Inputs) -> Vec<Problem> {
    let of_disk = inputs.database.disk.problem(&me.names().pvc(me.ordinal));
    let of_login = (inputs.database.sample.login_error.as_ref())
        .map(|error| problem(Reason::PostgresFailing, format!("PostgreSQL cannot start a session: {error}")));
    of_disk.into_iter().chain(of_login).collect()
}

impl Tick<'_> {
    fn maintenance(&self) -> &MaintenanceStatus {
        &self.inputs.database.maintenance
    }

    /// A standby that loses its primary stays ready for a while, so that reads go on through a failover.
    fn role_label(&self) -> Option<&'static str> {
        let replica = self.observed.streamed
            && self.own.data.is_complete()
            && !self.own.leaving
            && !self.observed.blocks_clients;
        match self.own.stance {
            Stance::Primary => self.observed.serves.then_some(ROLE_PRIMARY),
            Stance::Diverged => None,
            _ => replica.then_some(ROLE_REPLICA),
        }
    }

    /// `failures` are of steps that keep failing. They no longer matter once the instance does its job.
    pub fn pod_report(&self, elections: &[ElectionSummary], failures: &[Problem]) -> PodReport {
        let (state, maintenance) = (self.state(failures), self.maintenance());
        let awaited = match self.wait {
            Wait::Awaited(ordinals) => self.pods(ordinals),
            _ => Vec::new(),
        };
        let is_complete = state != State::Primary || maintenance.provisioned;
        let report = Report {
            applied: maintenance.applied.clone().filter(|_| is_complete),
            position: self.own.fenced_at(),
            awaited,
            problems: self.problems(state, failures),
            elections: elections.to_vec(),
            corrections: maintenance.corrections.clone(),
            detached_subscriptions: maintenance.detached_subscriptions.clone(),
            defaults: maintenance.defaults.clone(),
            ..base_report(state, self.own, maintenance)
        };
        PodReport { report, role: self.role_label() }
    }

    fn pods(&self, ordinals: &[Ordinal]) -> Vec<String> {
        ordinals.iter().map(|&ordinal| self.me.names().pod(ordinal)).collect()
    }

    fn state(&self, failures: &[Problem]) -> State {
        let cannot_initialise = failures.iter().any(|it| it.reason == Reason::InitialiseFailed);
        match (self.step, self.own.stance) {
            _ if self.own.leaving => State::Stopping,
            (Some(Step::StepDown(_) | Step::ArchiveWal), _) => State::Stopping,
            (Some(Step::Initialise), _) => State::Initialising,
            // Between attempts too, so that retrying rewrites no report.
            (None, _) if !self.own.data.is_complete() && cannot_initialise => State::Initialising,
            (Some(Step::Clone(_)), _) => State::Cloning,
            (Some(Step::Rewind(_)), _) => State::Rewinding,
            _ if matches!(self.wait, Wait::ForeignData | Wait::DataLost) => State::Blocked,
            _ if self.observed.serves => State::Primary,
            _ if self.observed.streams && self.own.data.is_complete() => State::Streaming,
            _ if self.maintenance().locked_out.is_some() => State::Blocked,
            _ if self.machine.record().is_some_and(|record| record.election().is_some()) => State::Electing,
            (_, Stance::Following | Stance::Fenced(_) | Stance::Diverged) => State::Disconnected,
            _ => State::Starting,
        }
    }

    /// The causes first. A fault of the disk or of new sessions explains whatever else fails.
    fn problems(&self, state: State, failures: &[Problem]) -> Vec<Problem> {
        let Inputs { kube, database, .. } = self.inputs;
        let mut problems = faults(self.me, self.inputs);
        problems.extend(
            [self.waiting(), self.restored_data_missing(), self.disk_full(), self.stream_problem()]
                .into_iter()
                .flatten(),
        );
        problems.extend(database.maintenance.locked_out.clone());
        if !(matches!(state, State::Primary | State::Streaming) && *self.wait == Wait::Settled) {
            problems.extend_from_slice(failures);
        }
        problems.extend(kube.record.error.as_ref().map(|error| problem(Reason::RecordUnreadable, error)));
        problems.extend(kube.secret_error.as_ref().map(|error| problem(Reason::SecretUnreadable, error)));
        problems.extend(kube.refusal.clone());
        problems.extend(database.rebuild_problem.clone());
        problems.extend_from_slice(&database.maintenance.problems);
        problems.extend(self.standbys_lost());
        problems
    }

    fn waiting(&self) -> Option<Problem> {
        let pvc = self.me.names().pvc(self.own.member.ordinal);
        Some(match self.wait {
            Wait::ForeignData => problem(
                Reason::ForeignData,
                format!(
                    "PVC {pvc} holds another database, so it is neither served nor erased. Delete the PVC and the pod to clone this cluster's"
                ),
            ),
            Wait::MixedData => problem(
                Reason::MixedData,
                "the leader record is lost, and the PVCs hold different databases. Choose one with a forced failover",
            ),
            Wait::DataLost => problem(
                Reason::DataLost,
                format!(
                    "this cluster had data, and every PVC is empty. Bring the volumes back, or set a new \
                     spec.bootstrap.restore. To start from spec.bootstrap as it is, delete ConfigMap {}",
                    self.me.names().leader_record()
                ),
            ),
            Wait::RecordLost(unheard) if !unheard.is_empty() && self.own.data.is_complete() => problem(
                Reason::RecordLost,
                format!(
                    "the leader record is lost, and cannot be rebuilt without {}. Start them, or force a failover",
                    self.pods(unheard).join(", ")
                ),
            ),
            Wait::FailoverDisabled => problem(
                Reason::FailoverDisabled,
                "the primary is gone, and spec.failover.enabled is false. Enable it, or force a failover",
            ),
            Wait::Isolated => {
                problem(Reason::Isolated, "stopped as primary, because it does not reach the API server")
            }
            _ => return None,
        })
    }

    /// Until a standby is cloned, one volume has the restored data, and no forced failover can replace it.
    fn restored_data_missing(&self) -> Option<Problem> {
        let (view, names) = (&self.observed.view, self.me.names());
        let Seen::Holds(record) = &view.record else { return None };
        let holder = record.last_primary().filter(|holder| *holder != self.own.member)?;
        let is_replaced = self.own.data.system().is_some_and(|ours| view.replaced.contains(&ours));
        let is_heard = view.peers.iter().any(|peer| peer.beat.member == holder);
        (is_replaced && !is_heard).then(|| {
            let message = format!(
                "its data is from before a restore in place, and the restored data of {} is not heard. Bring that \
                 instance back. If no volume has the restored data, delete ConfigMap {} to go back to the old",
                names.pod(holder.ordinal),
                names.leader_record()
            );
            problem(Reason::AwaitingInstances, message)
        })
    }

    fn disk_full(&self) -> Option<Problem> {
        let (space, pvc) = (self.maintenance().space, self.me.names().pvc(self.own.member.ordinal));
        let full = space.total > 0 && space.free < FULL_BYTES;
        full.then(|| problem(Reason::DiskFull, format!("PVC {pvc} is full. Raise spec.storage.size")))
    }

    fn stream_problem(&self) -> Option<Problem> {
        match (self.observed.wal_problem, &self.maintenance().probe_primary) {
            (WalProblem::WalGone, _) => Some(problem(
                Reason::WalGone,
                "the primary no longer has the WAL that it needs, so it is cloned again",
            )),
            (WalProblem::Stuck, Some(Err(error))) => {
                Some(problem(Reason::PrimaryUnreachable, format!("cannot stream from the primary: {error}")))
            }
            _ => None,
        }
    }

    /// Their own reports still say that they stream, and Kubernetes is slow to notice a dead node.
    fn standbys_lost(&self) -> Option<Problem> {
        let wanted = |ordinal: &Ordinal| ordinal.0 < self.observed.view.policy.instances;
        let lost: Vec<_> = self.observed.vanished.iter().copied().filter(wanted).collect();
        let message =
            format!("the primary does not hear {}. Check the pod and its node", self.pods(&lost).join(", "));
        (self.observed.serves && !lost.is_empty()).then(|| problem(Reason::StandbyLost, message))
    }
}
