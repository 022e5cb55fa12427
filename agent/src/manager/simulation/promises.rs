//! What must hold. It is judged from the WAL and the servers, and not from what the agents believe.

use std::time::Duration;

use pgkeel_common::{agent::State, reason::Reason};
use pgkeel_protocol::{
    MAX_VOTERS, Member, Stored, SyncList, Term,
    ha::{Rewind, Step},
};

use super::{
    faults::Fault,
    postgres::{Role, Wal},
    world::World,
};
use crate::{kube::record::Polling, manager::retries::Retry};

/// For how long a report may lag behind the truth.
const STATUS_LAG: Duration = Duration::from_secs(15);
/// No single fault may keep writes from a cluster of three for longer, unless a recovery takes its time.
const LONGEST_OUTAGE: Duration = Duration::from_secs(45);
/// Overload excuses a silent PostgreSQL for this long.
const OVERLOAD_LIMIT: Duration = Duration::from_secs(290);
const LEAST_DELAY_AFTER_SLOW_CLONE: Duration = Duration::from_secs(5);

pub struct Promises {
    /// Up to the last commit that any client was told of.
    acknowledged: Option<Wal>,
    acknowledged_at: Duration,
    /// When a server last spent time on a recovery.
    recovered_at: Duration,
    nodes: Vec<NodeFacts>,
}

#[derive(Clone, Default)]
struct NodeFacts {
    /// When its report was last true.
    truthful_at: Duration,
    /// The clone that has begun and not ended: of whom, and in which term.
    cloning: Option<(Member, Term)>,
    /// A clone has failed after it had copied for long.
    clone_failed_at: Option<Duration>,
    /// Its copy was given up for a reason that no rewind can cure.
    may_clone: bool,
}

impl Promises {
    pub fn new(size: usize) -> Self {
        let nodes = vec![NodeFacts::default(); size];
        Self { acknowledged: None, acknowledged_at: Duration::ZERO, recovered_at: Duration::ZERO, nodes }
    }

    pub fn agent_died(&mut self, i: usize) {
        (self.nodes[i].cloning, self.nodes[i].clone_failed_at) = (None, None);
    }
}

impl World {
    pub fn require(&self, holds: bool, breach: &str) {
        if !holds {
            let recent = &self.history[self.history.len().saturating_sub(60)..];
            let nodes: Vec<_> = self
                .nodes
                .iter()
                .map(|it| {
                    format!("{:?} {:?}, {:?}", it.report.report.state, it.report.report.problems, it.server)
                })
                .collect();
            let (seed, now, size) = (self.seed, self.now, self.nodes.len());
            panic!(
                "{breach}, at {now:?} with seed {seed} and {size} instances:\n{}\n{}",
                recent.join("\n"),
                nodes.join("\n")
            );
        }
    }

    fn holds_every_commit(&self, wal: Option<&Wal>) -> bool {
        self.promises.acknowledged.as_ref().is_none_or(|commits| wal.is_some_and(|wal| wal.contains(commits)))
    }

    /// This primary tells its clients that all up to `lsn` is committed.
    pub fn acknowledge(&mut self, i: usize, lsn: u64) {
        let commits = self.nodes[i].wal.as_ref().unwrap().up_to(lsn);
        if !self.promises.acknowledged.as_ref().is_some_and(|known| known.contains(&commits)) {
            self.require(self.holds_every_commit(Some(&commits)), "an acknowledged commit is lost");
            (self.promises.acknowledged, self.promises.acknowledged_at) = (Some(commits), self.now);
        }
    }

    /// An agent that froze in its promotion ends it later, though another may lead by then. It must then wait for a
    /// standby, and `acknowledge` fails if one confirms a commit.
    pub fn check_promotion(&self, i: usize, list: &SyncList) {
        if self.primary().is_some_and(|primary| primary != i) {
            return self.require(*list != SyncList::Off, "a replaced winner commits without a standby");
        }
        self.require(
            self.holds_every_commit(self.nodes[i].wal.as_ref()),
            "the new primary lacks an acknowledged commit",
        );
    }

    pub fn begin_step(&mut self, i: usize, step: &Step) {
        if !matches!(step, Step::Store(_)) {
            self.log(format!("{i} begins {}", step.describe()));
        }
    }

    pub fn store(&mut self, i: usize, stored: Stored) {
        let facts = &mut self.promises.nodes[i];
        facts.may_clone = !stored.data.is_complete() && (facts.may_clone || self.nodes[i].wal_is_gone);
        self.nodes[i].stored = stored;
        let mut complete = self.nodes.iter().filter(|node| node.stored.data.is_complete());
        let survives = self.promises.acknowledged.is_none()
            || complete.any(|node| self.holds_every_commit(node.wal.as_ref()));
        self.require(survives, "the last copy of a commit is given up");
    }

    pub fn begin_clone(&mut self, i: usize, primary: Member) {
        let (node, facts) = (&self.nodes[i], &self.promises.nodes[i]);
        let primary_wal = self.nodes[usize::from(primary.ordinal.0)].wal.as_ref();
        let rewind_is_useless = match node.rewind.filter(|(id, _)| *id == node.stored.id) {
            Some((_, Rewind::Done(end))) => !primary_wal.is_some_and(|wal| wal.history.includes(end)),
            other => other.is_some(),
        };
        let may_clone = facts.may_clone || node.wal.is_none() || rewind_is_useless;
        self.require(may_clone, "a good copy is replaced by a clone");
        let clone = (primary, node.stored.record.as_ref().unwrap().term);
        self.require(facts.cloning != Some(clone), "a clone begins again, although its primary is the same");
        let has_waited = facts.clone_failed_at.is_none_or(|at| self.now - at >= LEAST_DELAY_AFTER_SLOW_CLONE);
        self.require(has_waited, "a clone that failed is repeated at once");
        self.promises.nodes[i] =
            NodeFacts { cloning: Some(clone), clone_failed_at: None, may_clone, ..*facts };
        self.counts.clones += 1;
    }

    pub fn end_clone(&mut self, i: usize, has_failed_late: bool) {
        let facts = &mut self.promises.nodes[i];
        (facts.cloning, facts.clone_failed_at) = (None, has_failed_late.then_some(self.now));
        self.counts.failed_clones += usize::from(has_failed_late);
    }

    pub fn check_promises(&mut self) {
        for i in 0..self.nodes.len() {
            let (node, facts) = (&self.nodes[i], &self.promises.nodes[i]);
            let report = &node.report.report;
            let names_failure = report.problems.iter().any(|problem| problem.reason == Reason::CloneFailed);
            self.require(
                facts.clone_failed_at.is_none_or(|at| at == self.now) || names_failure,
                "a failed clone is not reported",
            );
            let is_true = match report.state {
                _ if self.has(Fault::AgentFrozen(i)) => true,
                State::Primary => {
                    matches!(node.server.role, Role::Primary(_)) && self.is_up(i) && self.disk_works(i)
                }
                // An overloaded server is given the benefit of the doubt.
                State::Streaming => node.server.streams || self.has(Fault::Overload(i)),
                _ => true,
            };
            self.require(self.now - facts.truthful_at < STATUS_LAG, "a report is not true");
            if self.now < node.server.recovers_until {
                self.promises.recovered_at = self.now;
            }
            if is_true {
                self.promises.nodes[i].truthful_at = self.now;
            }
        }
    }

    /// At the end of the only fault of a round, which began in `term`.
    pub fn check_single_fault(&self, fault: Fault, lasted: Duration, term: Term) {
        if matches!(fault, Fault::Overload(_)) && lasted < OVERLOAD_LIMIT || fault == Fault::ApiDown {
            self.require(self.term() == term, "a healthy primary was replaced");
        }
        if self.nodes.len() < 3 || lasted < LONGEST_OUTAGE || fault == Fault::PowerCutOfAll {
            return;
        }
        let served_at = self.promises.acknowledged_at.max(self.promises.recovered_at);
        self.require(self.now - served_at < LONGEST_OUTAGE, "one fault keeps the cluster from taking writes");
        if let Fault::NoApi(i) = fault {
            self.require(self.primary() != Some(i), "a primary that has lost the API server stays");
        }
    }

    pub fn is_healthy(&self) -> bool {
        let Some((record, primary)) = self.current().zip(self.primary()) else { return false };
        let works = |i: usize| {
            let (node, wanted) =
                (&self.nodes[i], if i == primary { State::Primary } else { State::Streaming });
            let report = &node.report.report;
            (report.state, report.term) == (wanted, record.term)
                && report.problems.is_empty()
                && !node.asked_to_stop
                && (i == primary || node.server.streams && !node.wal_is_gone)
        };
        let is_listed = |voter: &Member| self.senders(primary).any(|(name, _)| name == *voter);
        // Until it has reached the API server again, it may still give way.
        let is_cut_off = self.nodes[primary].last_call.is_some_and(|(_, succeeded)| !succeeded)
            && self.nodes[primary].kube_requests.polling != Polling::Never;
        self.promises.acknowledged_at == self.now
            && !is_cut_off
            && self.setup.config.switchover.is_none_or(|request| request.term != record.term)
            && record.voters.len() == MAX_VOTERS.min(self.nodes.len() - 1)
            && record.voters.iter().all(is_listed)
            && (0..self.nodes.len()).all(works)
    }
}
