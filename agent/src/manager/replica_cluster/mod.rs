//! The controller of a standby cluster, until the failover protocol takes over at its promotion.
//!
//! One instance, the leader, streams from the source. The others stream from it.

mod catch_up;
mod checks;
mod copy_state;
mod execute;
mod observe;
mod promotion;
mod recovery;
mod report;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, time::Duration};

use futures::FutureExt;
use pgkeel_common::{
    agent::{Problem, standby::Source},
    reason::Reason,
};
use pgkeel_protocol::{
    Member, Ordinal, Seen, Stored,
    replica_cluster::{CopyState, Server, Step, View, decide},
};
use tokio::{sync::watch, task::JoinSet};
use tracing::Instrument;

use self::{
    checks::{CheckRequest, CopyStatus, SourceStatus},
    execute::StepInput,
    observe::{LocalState, Observation, Observer},
    report::ReportBuilder,
};
use super::{
    AgentContext, Controller, Env, Inputs, Outputs,
    database::{DatabaseRequests, FAST_SAMPLING},
    kubernetes::KubeRequests,
    report::problem,
    steps::{StepFuture, Steps},
};
use crate::{
    channel::send_if_changed,
    kube::{
        RETRY,
        record::{Polling, RecordSnapshot},
    },
    peers::{Message, WantedPeers},
    postgres::{
        config::{PeerUpstream, SourceLink},
        maintenance::MaintenanceRole,
        replication::{
            source, subscriptions,
            upstream::{self, UpstreamConfig},
        },
        superuser,
    },
};

/// Between starts of a PostgreSQL that keeps stopping.
const RESTART_DELAY: Duration = Duration::from_secs(2);

type ReplicaSteps = Steps<Step, Stored>;

/// A volume that has seen a leader record belongs to the failover protocol for good, whatever the spec says.
pub fn is_standby_cluster(context: &AgentContext, stored: &Stored) -> bool {
    let has_lead = matches!(RecordSnapshot::of(context.records.map.get()).lead, Seen::Holds(_));
    stored.record.is_none() && (has_lead || context.setups.current.borrow().config.standby.is_some())
}

pub struct ReplicaController<'a> {
    context: &'a AgentContext,
    pub stored: Stored,
    observer: Observer,
    /// The last that the spec had.
    source: Option<Source>,
    copy: CopyState,
    /// The address of the source, while this instance streams from it.
    streams_from: Option<String>,
    /// What the volume is known to hold: the copy's state, and whether a promotion detaches the subscriptions.
    persisted: Option<(CopyState, bool)>,
    /// A copy cuts the stream, which would hide why it was needed.
    problems_before_copy: Vec<Problem>,
    /// The last attempt at a promotion found commits missing.
    promotion_was_blocked: bool,
    stopping: bool,
    check_request: watch::Sender<CheckRequest>,
    source_status: watch::Sender<Option<SourceStatus>>,
    copy_status: watch::Sender<CopyStatus>,
    _checks: JoinSet<()>,
}

impl<'a> ReplicaController<'a> {
    pub fn new(context: &'a AgentContext, stored: Stored) -> Self {
        let (postgres, mut tasks) = (&context.postgres, JoinSet::new());
        let (request, source_status, copy_status) =
            (watch::Sender::default(), watch::Sender::default(), watch::Sender::default());
        let of_source = checks::of_source(postgres.clone(), request.subscribe(), source_status.clone());
        let of_copy = checks::of_copy(postgres.clone(), request.subscribe(), copy_status.clone());
        tasks.spawn(of_source.in_current_span());
        tasks.spawn(of_copy.in_current_span());
        Self {
            context,
            stored,
            observer: Observer::default(),
            source: None,
            copy: copy_state::load(&postgres.volume),
            streams_from: None,
            persisted: None,
            problems_before_copy: Vec::new(),
            promotion_was_blocked: false,
            stopping: false,
            check_request: request,
            source_status,
            copy_status,
            _checks: tasks,
        }
    }

    fn persist(&mut self) -> std::io::Result<()> {
        let Some(source) = &self.source else { return Ok(()) };
        let (postgres, wanted) = (&self.context.postgres, (self.copy.clone(), !source.resume_subscriptions));
        if self.persisted.as_ref() != Some(&wanted) {
            copy_state::store(&postgres.volume, &wanted.0)?;
            subscriptions::mark_source_subscriptions(postgres, wanted.1)?;
            self.persisted = Some(wanted);
        }
        Ok(())
    }

    fn may_stream(&self, address: &str) -> bool {
        let status = self.source_status.borrow();
        let is_cleared = status.as_ref().is_some_and(|it| it.may_stream && it.asked.address() == address);
        !self.copy.has_diverged() && (is_cleared || self.streams_from.as_deref() == Some(address))
    }

    fn wanted_upstream(&self, lead: &Seen) -> UpstreamConfig {
        let me = Member { ordinal: self.context.cluster.me.ordinal, id: self.stored.id };
        let Seen::Holds(lead) = lead else { return UpstreamConfig::default() };
        if let Some(leader) = lead.primary().filter(|leader| leader.ordinal != me.ordinal) {
            let peer = Some(PeerUpstream { from: leader.ordinal, confirming: Some(me) });
            return UpstreamConfig { peer, ..UpstreamConfig::default() };
        }
        let known = self.source.as_ref().filter(|source| !source.user.is_empty());
        let followed = known.filter(|source| self.may_stream(&source.address()));
        let upstream = followed.and_then(|followed| source::upstream(&self.context.postgres, followed).ok());
        UpstreamConfig {
            peer: None,
            relay: SourceLink { upstream, user: known.map(|source| source.user.clone()) },
        }
    }
}

impl<K, D> Controller<K, D> for ReplicaController<'_> {
    type Step = Step;
    type Result = Stored;
    type Observation = (Observation, UpstreamConfig);

    fn observe(&mut self, env: &Env<K, D>, inputs: &Inputs, steps: &mut ReplicaSteps) -> Self::Observation {
        let (postgres, config) = (&self.context.postgres, &inputs.kube.setup.config);
        if config.standby.is_some() && config.standby != self.source {
            (self.source, self.promotion_was_blocked) = (config.standby.clone(), false);
            steps.retries.forget(|_| true);
        }
        let upstream = self.wanted_upstream(&inputs.kube.record.lead);
        let mut observed = self.observer.observe(
            inputs,
            &LocalState {
                me: &env.me,
                stored: &self.stored,
                role: superuser::role(),
                has_upstream: upstream::is_set(postgres, &upstream),
                starting: steps.running().is_some_and(|step| step.copies_source() || *step == Step::Start),
                copy: &self.copy,
                source_status: self.source_status.borrow().as_ref(),
                copy_status: &self.copy_status.borrow(),
            },
        );
        let Observation { view, problems, .. } = &mut observed;
        if let Some(leader) = view.leading_peer().filter(|leader| leader.beat.answers)
            && let Err(error) = superuser::log_in_as(postgres, &leader.status.role)
        {
            problems
                .push(problem(Reason::VolumeUnusable, format!("cannot store the superuser's name: {error}")));
        }
        (self.copy, self.stopping) = (view.own.status.copy.clone(), inputs.stopping);
        self.streams_from =
            self.source.as_ref().filter(|_| view.leads() && view.own.status.streams).map(Source::address);
        if !view.promoted
            && let Err(error) = self.persist()
        {
            let message = format!("cannot store the state of the copy: {error}");
            problems.push(problem(Reason::VolumeUnusable, message));
        }
        let failures = steps.retries.problems(steps.running(), inputs.now);
        problems.splice(..0, failures.into_iter().filter(|it| it.reason == Reason::PromotionBlocked));
        match steps.running() {
            Some(step) if step.copies_source() => problems.clone_from(&self.problems_before_copy),
            _ => self.problems_before_copy.clone_from(problems),
        }
        (observed, upstream)
    }

    fn supersedes(&self, (observed, _): &Self::Observation, running: &Step) -> bool {
        running.is_stale(&observed.view)
    }

    fn decide(
        &mut self,
        inputs: &Inputs,
        (Observation { view, .. }, _): &Self::Observation,
        steps: &mut ReplicaSteps,
    ) -> Option<Step> {
        let step = decide(view);
        if step.is_none() && steps.running().is_none() {
            // Failures no longer matter, unless a copy only waits until the source has been asked again.
            let copy_may_follow = !view.own.status.streams && view.source_system.is_some();
            steps.retries.forget(|failed| !(execute::copies(failed) && copy_may_follow));
            self.promotion_was_blocked = false;
        }
        let has_just_crashed =
            inputs.database.postmaster.crashed && inputs.now - steps.ended_at < RESTART_DELAY;
        step.filter(|step| !(*step == Step::Start && has_just_crashed))
    }

    fn begin(
        &mut self,
        _: &Env<K, D>,
        inputs: &Inputs,
        (_, upstream): &Self::Observation,
        step: &Step,
    ) -> StepFuture<Stored> {
        let input = StepInput {
            step: step.clone(),
            stored: self.stored.clone(),
            record: inputs.kube.record.clone(),
            upstream: upstream.clone(),
            source: self.source.clone(),
            rebuilds: self.copy.rebuilds,
            was_blocked: self.promotion_was_blocked,
        };
        execute::perform(input, self.context.postgres.clone(), self.context.records.clone()).boxed_local()
    }

    fn finish(&mut self, _: &Env<K, D>, step: &Step, result: Option<anyhow::Result<Stored>>) -> bool {
        match result {
            Some(Ok(stored)) => self.stored = stored,
            Some(Err(error)) if matches!(step, Step::Promote(_)) => {
                self.promotion_was_blocked = error.is::<promotion::Blocked>();
                return false;
            }
            Some(Err(_)) | None => return false,
        }
        if step.copies_source() {
            (self.copy, self.promotion_was_blocked) =
                (copy_state::load(&self.context.postgres.volume), false);
        }
        *step == Step::Exit || *step == Step::EnterHa && !self.stopping
    }

    fn outputs(
        &mut self,
        env: &Env<K, D>,
        inputs: &Inputs,
        (observed, _): &Self::Observation,
        steps: &ReplicaSteps,
    ) -> Outputs {
        let (Inputs { now, kube, database, .. }, view) = (inputs, &observed.view);
        let (own, leads, step) = (&view.own, view.leads(), steps.running());
        let (config, streams) = (&kube.setup.config, own.status.streams);
        let source = config.standby.clone().filter(|_| leads);
        let request = CheckRequest { source, major: config.major, system: view.system(), streams };
        send_if_changed(&self.check_request, request);

        let heard: BTreeSet<_> = view.peers.iter().map(|peer| peer.beat.member.ordinal).collect();
        let all = (0..view.policy.instances).map(Ordinal).chain(view.leader()).chain(heard.iter().copied());
        let others: BTreeSet<_> = all.filter(|&ordinal| ordinal != env.me.ordinal).collect();
        let missing = &others - &heard;

        let mut problems = Vec::from_iter(database.disk.problem(&env.me.names().pvc(env.me.ordinal)));
        problems.extend(observed.problems.iter().cloned());
        problems.extend(
            steps.retries.problems(step, *now).into_iter().filter(|it| it.reason != Reason::PromotionBlocked),
        );
        problems.extend(kube.secret_error.as_ref().map(|error| problem(Reason::SecretUnreadable, error)));
        let doubts_record = observed.silence >= RETRY && !view.promoted;
        let builder = ReportBuilder { me: &env.me, view, step, problems, streamed: observed.streamed };
        Outputs {
            heartbeat: Message {
                beat: own.beat.clone(),
                upstream_info: database.maintenance.upstream_info.clone().filter(|_| leads),
                standby: Some(own.status.clone()),
                ..Message::default()
            },
            kube: KubeRequests {
                polling: if doubts_record { Polling::Fast } else { Polling::Never },
                pvcs: view.needs_every_pvc().then_some(view.policy.instances),
                primary_term: leads.then_some(own.beat.term),
                lost: missing.clone(),
                ..KubeRequests::default()
            },
            peers: WantedPeers { heard, missing },
            database: DatabaseRequests {
                fast_samples: *now - steps.ended_at < FAST_SAMPLING && !streams,
                role: maintenance_role(view, others),
                ends_readers: !view.has_source,
            },
            report: builder.pod_report(&database.maintenance),
            next_tick: Duration::MAX,
        }
    }
}

fn maintenance_role(view: &View, others: BTreeSet<Ordinal>) -> MaintenanceRole {
    let answers = view.own.beat.answers;
    match view.leader().filter(|_| view.server == Server::Running) {
        Some(_) if view.leads() && answers => MaintenanceRole::Leader { slots_for: others },
        Some(primary) if !view.leads() => MaintenanceRole::Standby {
            primary,
            answers,
            blocks_clients: false,
            rerouted: false,
            stuck: false,
        },
        _ => MaintenanceRole::Idle,
    }
}
