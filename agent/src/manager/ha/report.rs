//! What the agent tells Kubernetes of itself, as a pure function of one tick.

use pgkeel_common::{
    agent::{ElectionSummary, Problem, Report, State, backup::ArchiveReport},
    names::{Names, ROLE_PRIMARY, ROLE_REPLICA},
    reason::Reason,
};
use pgkeel_protocol::{
    Heartbeat, Ordinal, Record, Stance,
    ha::{Step, Wait},
};

use super::{observe::Observation, streaming::WalProblem};
use crate::{kube::pod::PodReport, manager::report::base_report, postgres::maintenance::MaintenanceStatus};

/// Less than this, and PostgreSQL may fail to create its next WAL segment.
const FULL_BYTES: u64 = 32 << 20;

pub struct ReportBuilder<'a> {
    pub names: Names<'a>,
    pub own: &'a Heartbeat,
    pub record: Option<&'a Record>,
    pub observed: &'a Observation,
    pub step: Option<&'a Step>,
    /// The last reason to wait. It outlasts the short steps in between.
    pub wait: &'a Wait,
    pub maintenance: &'a MaintenanceStatus,
    pub elections: &'a [ElectionSummary],
    /// Of the disk, and of new sessions. They explain whatever else fails.
    pub faults: Vec<Problem>,
    /// Of steps that keep failing. They no longer matter once the instance does its job.
    pub failures: Vec<Problem>,
    pub others: Vec<Problem>,
}

impl ReportBuilder<'_> {
    /// A standby that loses its primary stays ready for a while, so that reads go on through a failover.
    fn role(&self) -> Option<&'static str> {
        let replica = self.observed.streamed
            && self.own.data.is_whole()
            && !self.own.leaving
            && !self.observed.blocks_clients;
        match self.own.stance {
            Stance::Primary => self.observed.serves.then_some(ROLE_PRIMARY),
            Stance::Diverged => None,
            _ => replica.then_some(ROLE_REPLICA),
        }
    }

    pub fn pod_report(&self) -> PodReport {
        let state = self.state();
        let awaited = match self.wait {
            Wait::Awaited(ordinals) => self.pods(ordinals),
            _ => Vec::new(),
        };
        let report = Report {
            applied: self
                .maintenance
                .applied
                .clone()
                .filter(|_| state != State::Primary || self.maintenance.provisioned),
            position: self.own.fenced_at(),
            awaited,
            problems: self.problems(state),
            elections: self.elections.to_vec(),
            corrections: self.maintenance.corrections.clone(),
            detached_subscriptions: self.maintenance.detached_subscriptions.clone(),
            defaults: self.maintenance.defaults.clone(),
            ..base_report(state, self.own, self.maintenance)
        };
        PodReport { report, role: self.role() }
    }

    /// WAL may well reach the repository, but no restore gets past a tablespace.
    pub fn add_tablespace_problem(&self, archive: &mut ArchiveReport) {
        let Some(location) = self
            .maintenance
            .upstream_info
            .as_ref()
            .and_then(|upstream_info| upstream_info.tablespaces.first())
        else {
            return;
        };
        archive.problem.get_or_insert_with(|| Problem {
            reason: Reason::TablespaceInUse,
            message: format!(
                "the tablespace at {} allows no base backup, and no restore to a time after its creation. Move its \
                 tables, drop it, and take a base backup",
                location.display()
            ),
        });
    }

    fn pods(&self, ordinals: &[Ordinal]) -> Vec<String> {
        ordinals.iter().map(|&ordinal| self.names.pod(ordinal)).collect()
    }

    fn state(&self) -> State {
        match (self.step, self.own.stance) {
            _ if self.own.leaving => State::Stopping,
            (Some(Step::StepDown(_)), _) => State::Stopping,
            (Some(Step::Initialise), _) => State::Initialising,
            // Between attempts too, so that retrying rewrites no report.
            (None, _)
                if !self.own.data.is_whole()
                    && self.failures.iter().any(|it| it.reason == Reason::InitialiseFailed) =>
            {
                State::Initialising
            }
            (Some(Step::Clone(_)), _) => State::Cloning,
            (Some(Step::Rewind(_)), _) => State::Rewinding,
            _ if matches!(self.wait, Wait::ForeignData | Wait::DataLost) => State::Blocked,
            _ if self.observed.serves => State::Primary,
            _ if self.observed.streams && self.own.data.is_whole() => State::Streaming,
            _ if self.maintenance.locked_out.is_some() => State::Blocked,
            _ if self.record.is_some_and(|record| record.election().is_some()) => State::Electing,
            (_, Stance::Following | Stance::Fenced(_) | Stance::Diverged) => State::Disconnected,
            _ => State::Starting,
        }
    }

    fn problems(&self, state: State) -> Vec<Problem> {
        let problem = |(reason, message): (Reason, String)| Problem { reason, message };
        let works = matches!(state, State::Primary | State::Streaming) && *self.wait == Wait::Settled;
        let own =
            [self.waiting(), self.disk_full(), self.stream_problem()].into_iter().flatten().map(problem);
        let failures = self.failures.iter().filter(|_| !works);
        let told = failures.chain(&self.others).chain(&self.maintenance.problems).cloned();
        (self.faults.iter().cloned())
            .chain(own)
            .chain(self.maintenance.locked_out.clone())
            .chain(told)
            .chain(self.standbys_lost().map(problem))
            .collect()
    }

    fn waiting(&self) -> Option<(Reason, String)> {
        let claim = self.names.claim(self.own.member.ordinal);
        Some(match self.wait {
            Wait::ForeignData => (
                Reason::ForeignData,
                format!("PVC {claim} holds another database, so it is neither served nor erased. Delete the PVC and the pod to clone this cluster's"),
            ),
            Wait::MixedData => (
                Reason::MixedData,
                "the leader record is lost, and the PVCs hold different databases. Choose one with a forced failover".into(),
            ),
            Wait::DataLost => (
                Reason::DataLost,
                format!(
                    "this cluster had data, and every PVC is empty. Bring the volumes back, or set a new \
                     spec.bootstrap.restore. To start from spec.bootstrap as it is, delete ConfigMap {}",
                    self.names.leader_record()
                ),
            ),
            Wait::RecordLost(unheard) if !unheard.is_empty() && self.own.data.is_whole() => (
                Reason::RecordLost,
                format!("the leader record is lost, and cannot be rebuilt without {}. Start them, or force a failover", self.pods(unheard).join(", ")),
            ),
            Wait::FailoverDisabled => (
                Reason::FailoverDisabled,
                "the primary is gone, and spec.failover.enabled is false. Enable it, or force a failover".into(),
            ),
            Wait::Isolated => {
                (Reason::Isolated, "stopped as primary, because it does not reach the API server".into())
            }
            _ => return None,
        })
    }

    fn disk_full(&self) -> Option<(Reason, String)> {
        let (space, claim) = (self.maintenance.space, self.names.claim(self.own.member.ordinal));
        let full = space.total > 0 && space.free < FULL_BYTES;
        full.then(|| (Reason::DiskFull, format!("PVC {claim} is full. Raise spec.storage.size")))
    }

    fn stream_problem(&self) -> Option<(Reason, String)> {
        match (self.observed.wal_problem, &self.maintenance.probe_primary) {
            (WalProblem::WalGone, _) => Some((
                Reason::WalGone,
                "the primary no longer has the WAL that it needs, so it is cloned again".into(),
            )),
            (WalProblem::Stuck, Some(Err(error))) => {
                Some((Reason::PrimaryUnreachable, format!("cannot stream from the primary: {error}")))
            }
            _ => None,
        }
    }

    /// Their own reports still say that they stream, and Kubernetes is slow to notice a dead node.
    fn standbys_lost(&self) -> Option<(Reason, String)> {
        let wanted = |ordinal: &Ordinal| ordinal.0 < self.observed.view.policy.instances;
        let lost: Vec<_> = self.observed.vanished.iter().copied().filter(wanted).collect();
        (self.observed.serves && !lost.is_empty()).then(|| {
            (
                Reason::StandbyLost,
                format!(
                    "the primary does not hear {}. Check the pod and its node",
                    self.pods(&lost).join(", ")
                ),
            )
        })
    }
}
