//! Drives an instance of a standby cluster, until the failover protocol takes over at its promotion.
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
mod workers;

use std::{
    mem::discriminant,
    pin::Pin,
    time::{Duration, Instant},
};

use futures::future::{FutureExt, LocalBoxFuture, OptionFuture};
use pgkeel_common::{
    agent::{Problem, standby::Source},
    reason::Reason,
};
use pgkeel_protocol::{
    Member, Seen, Stored,
    replica_cluster::{CopyState, Step, View, decide},
};

use self::{
    execute::StepInput,
    observe::{Inputs, Observation, Observer},
    report::{ReportBuilder, problem},
    workers::Workers,
};
use super::{
    clock::Clock,
    ha::{
        AgentContext,
        workers::{HEARTBEAT, HURRY},
    },
};
use crate::{
    backoff,
    channel::send_if_changed,
    kube::{
        RETRY,
        record::{Polling, RecordSnapshot},
    },
    postgres::{
        config::{self, SourceLink},
        replication::{
            source, subscriptions,
            upstream::{self, UpstreamConfig},
        },
        superuser,
    },
};

/// Between starts of a PostgreSQL that keeps stopping.
const RESTART: Duration = Duration::from_secs(2);

/// Returns what the protocol starts from, or `None` if the agent was asked to stop.
///
/// A volume that has seen a leader record belongs to the protocol for good, whatever the setup says.
pub async fn run(
    stored: Stored,
    context: &AgentContext,
    stop: Pin<&mut impl Future<Output = ()>>,
) -> Option<Stored> {
    let has_lead = matches!(RecordSnapshot::of(context.records.map.get()).lead, Seen::Holds(_));
    let has_source = context.setups.current.borrow().config.standby.is_some();
    if stored.record.is_some() || !(has_source || has_lead) {
        return Some(stored);
    }
    let driver = Driver {
        context,
        stored,
        workers: Workers::start(context),
        clock: Clock::new(),
        observer: Observer::default(),
        record: RecordSnapshot::default(),
        source: None,
        copy: copy_state::load(&context.postgres.volume),
        noted: None,
        streams_from: None,
        running: None,
        failure: None,
        before_copy: Vec::new(),
        began: Instant::now(),
        stepped: Instant::now(),
        asked_to_stop: false,
    };
    driver.run(stop).await
}

struct Driver<'a> {
    context: &'a AgentContext,
    stored: Stored,
    workers: Workers,
    clock: Clock,
    observer: Observer,
    record: RecordSnapshot,
    /// The last that the setup had.
    source: Option<Source>,
    copy: CopyState,
    /// The address of the source, while this instance streams from it.
    streams_from: Option<String>,
    /// What the volume is known to hold: the copy's state, and whether a promotion detaches the subscriptions.
    noted: Option<(CopyState, bool)>,
    running: Option<(Step, LocalBoxFuture<'static, anyhow::Result<Stored>>)>,
    failure: Option<Failure>,
    before_copy: Vec<Problem>,
    /// When the last step began, and ended.
    began: Instant,
    stepped: Instant,
    asked_to_stop: bool,
}

/// Of the step that failed last, until one of its kind succeeds.
struct Failure {
    step: Step,
    count: u32,
    at: Instant,
    took: Duration,
    message: String,
    /// It is a promotion that would have lost commits.
    is_blocked: bool,
}

impl Failure {
    fn is_of(&self, step: &Step) -> bool {
        discriminant(&self.step) == discriminant(step)
    }

    fn copies(&self) -> bool {
        self.step.copies_source() || matches!(self.step, Step::Clone(_))
    }

    /// Each attempt at a copy may cost its source a lot.
    fn holds_back(&self, step: &Step) -> bool {
        let longest = Duration::from_secs(if self.copies() { 60 } else { 2 });
        let for_load =
            if self.copies() { backoff::after_copy(self.count, self.took) } else { Duration::ZERO };
        self.is_of(step) && self.at.elapsed() < (RETRY * (1 << self.count.min(8))).min(longest).max(for_load)
    }

    fn problem(&self) -> Option<Problem> {
        if self.is_blocked {
            return Some(problem(Reason::PromotionBlocked, &self.message));
        }
        // A first failure is most often a lost race.
        (self.count > 1 || self.took > RESTART).then(|| {
            problem(if self.copies() { Reason::CloneFailed } else { Reason::StepFailed }, &self.message)
        })
    }
}

impl Driver<'_> {
    async fn run(mut self, mut stop: Pin<&mut impl Future<Output = ()>>) -> Option<Stored> {
        let context = self.context;
        let (mut maps, mut setups) = (context.records.map.subscribe(), context.setups.current.clone());
        let (mut heard, mut runs) =
            (context.peers.heard.subscribe(), context.postgres.postmaster.subscribe());
        let mut samples = self.workers.samples.subscribe();
        maps.mark_changed();
        loop {
            if maps.has_changed().unwrap_or(false) {
                self.record = RecordSnapshot::of(maps.borrow_and_update().clone());
            }
            self.turn();
            tokio::select! {
                Some(result) = OptionFuture::from(self.running.as_mut().map(|(_, work)| work)) => {
                    match self.finish(result) {
                        Some(Step::EnterHa) if !self.asked_to_stop => return Some(self.stored),
                        Some(Step::Exit) => return None,
                        _ => {}
                    }
                }
                () = &mut stop, if !self.asked_to_stop => self.asked_to_stop = true,
                Ok(()) = maps.changed() => maps.mark_changed(),
                Ok(()) = setups.changed() => {}
                Ok(()) = heard.changed() => {}
                Ok(()) = runs.changed() => {}
                Ok(()) = samples.changed() => {}
                () = tokio::time::sleep(HEARTBEAT) => {}
            }
        }
    }

    fn turn(&mut self) {
        let (context, now) = (self.context, self.clock.tick());
        let setup = context.setups.current.borrow().clone();
        if let Some(source) = setup.config.standby.as_ref().filter(|&it| Some(it) != self.source.as_ref()) {
            (self.source, self.failure) = (Some(source.clone()), None);
        }
        let upstream = self.upstream();
        let Observation { view, mut problems_found, streamed, silence } = self.observer.observe(&Inputs {
            now,
            me: &context.cluster.me,
            stored: &self.stored,
            role: superuser::role(),
            config: &setup.config,
            record: &self.record,
            heard: &context.peers.heard.borrow(),
            run: &context.postgres.postmaster.borrow(),
            has_upstream: upstream::is_set(&context.postgres, &upstream),
            starting: self
                .running
                .as_ref()
                .is_some_and(|(step, _)| step.copies_source() || *step == Step::Start),
            copy: &self.copy,
            claims: self.workers.claims.borrow().as_deref(),
            sample: &self.workers.samples.borrow(),
            source_status: self.workers.source_status.borrow().as_ref(),
            copy_status: &self.workers.copy_status.borrow(),
            asked_to_stop: self.asked_to_stop,
        });
        if let Some(leader) = view.leading_peer().filter(|leader| leader.beat.answers)
            && let Err(error) = superuser::log_in_as(&context.postgres, &leader.status.role)
        {
            problems_found
                .push(problem(Reason::VolumeUnusable, format!("cannot note the superuser's name: {error}")));
        }
        self.copy.clone_from(&view.own.status.copy);
        self.streams_from =
            self.source.as_ref().filter(|_| view.leads() && view.own.status.streams).map(Source::address);
        if !view.promoted
            && let Err(error) = self.note()
        {
            problems_found
                .push(problem(Reason::VolumeUnusable, format!("cannot note the state of the copy: {error}")));
        }
        if let Some(blocked) = self.failure.as_ref().filter(|it| it.is_blocked).and_then(Failure::problem) {
            problems_found.insert(0, blocked);
        }
        // A copy cuts the stream, which hides why it was needed.
        match &self.running {
            Some((step, _)) if step.copies_source() => problems_found.clone_from(&self.before_copy),
            _ => self.before_copy.clone_from(&problems_found),
        }
        self.advance(&view, upstream);

        self.workers.direct(context, &setup, &view, now);
        send_if_changed(&self.workers.hurry, self.stepped.elapsed() < HURRY && !view.own.status.streams);
        context.records.poll(if silence >= RETRY && !view.promoted { Polling::Fast } else { Polling::Never });
        send_if_changed(&context.postgres.ends_readers, !view.has_source);
        let claim = context.cluster.me.names().claim(context.cluster.me.ordinal);
        problems_found.splice(..0, context.postgres.disk_health.borrow().problem(&claim));
        problems_found.extend(self.failure.as_ref().filter(|it| !it.is_blocked).and_then(Failure::problem));
        problems_found.extend(
            context.setups.error.borrow().as_ref().map(|error| problem(Reason::SecretUnreadable, error)),
        );
        let step = self.running.as_ref().map(|(step, _)| step);
        let standing = ReportBuilder { me: &context.cluster.me, view: &view, step, problems_found, streamed };
        let mut pod_report = standing.pod_report(&self.workers.maintenance.borrow());
        pod_report.report.progress = context.postgres.progress.get();
        let ready = pod_report.restrict(context.postgres.checks.borrow().problem(), false);
        context
            .probe_state
            .send_modify(|probe_state| (probe_state.at, probe_state.ready) = (Some(Instant::now()), ready));
        send_if_changed(&context.pod_reports, pod_report);
    }

    fn note(&mut self) -> std::io::Result<()> {
        let Some(source) = &self.source else { return Ok(()) };
        let (postgres, wanted) = (&self.context.postgres, (self.copy.clone(), !source.resume_subscriptions));
        if self.noted.as_ref() != Some(&wanted) {
            copy_state::store(&postgres.volume, &wanted.0)?;
            subscriptions::mark_source_subscriptions(&postgres, wanted.1)?;
            self.noted = Some(wanted);
        }
        Ok(())
    }

    fn may_stream(&self, address: &str) -> bool {
        let source_status = self.workers.source_status.borrow();
        let is_cleared =
            source_status.as_ref().is_some_and(|it| it.may_stream && it.asked.address() == address);
        !self.copy.has_diverged() && (is_cleared || self.streams_from.as_deref() == Some(address))
    }

    fn upstream(&self) -> UpstreamConfig {
        let me = Member { ordinal: self.context.cluster.me.ordinal, id: self.stored.id };
        let Seen::Holds(lead) = &self.record.lead else { return UpstreamConfig::default() };
        let source = self.source.as_ref().filter(|source| !source.user.is_empty());
        match lead.primary().filter(|leader| leader.ordinal != me.ordinal) {
            Some(leader) => UpstreamConfig {
                peer: Some(config::PeerUpstream { from: leader.ordinal, confirming: Some(me) }),
                ..UpstreamConfig::default()
            },
            None => {
                let followed = source.filter(|source| self.may_stream(&source.address()));
                let upstream =
                    followed.and_then(|source| source::upstream(&self.context.postgres, source).ok());
                UpstreamConfig {
                    peer: None,
                    relay: SourceLink { upstream, user: source.map(|source| source.user.clone()) },
                }
            }
        }
    }

    fn advance(&mut self, view: &View, upstream: UpstreamConfig) {
        if let Some((step, _)) = self.running.take_if(|(step, _)| step.is_stale(view)) {
            tracing::info!(?step, "abandoned");
        }
        if self.running.is_some() {
            return;
        }
        let Some(step) = decide(view) else {
            // It no longer matters, unless a copy only waits until the source has been asked again.
            self.failure
                .take_if(|it| !it.copies() || view.own.status.streams || view.source_system.is_none());
            return;
        };
        let crashed = self.context.postgres.postmaster.borrow().crashed;
        let too_soon = step == Step::Start && crashed && self.stepped.elapsed() < RESTART;
        if too_soon || self.failure.as_ref().is_some_and(|failure| failure.holds_back(&step)) {
            return;
        }
        let (stored, record, source) = (self.stored.clone(), self.record.clone(), self.source.clone());
        let (rebuilds, was_blocked) =
            (self.copy.rebuilds, self.failure.as_ref().is_some_and(|it| it.is_blocked));
        let order = StepInput { step: step.clone(), stored, record, upstream, source, rebuilds, was_blocked };
        let work = execute::perform(order, self.context.postgres.clone(), self.context.records.clone());
        (self.running, self.began) = (Some((step, work.boxed_local())), Instant::now());
    }

    /// Returns the step, if it succeeded.
    fn finish(&mut self, result: anyhow::Result<Stored>) -> Option<Step> {
        let (step, _) = self.running.take()?;
        let earlier = self.failure.take_if(|failure| failure.is_of(&step));
        self.stepped = Instant::now();
        match result {
            Ok(stored) => {
                tracing::info!(?step, "done");
                self.stored = stored;
                if step.copies_source() {
                    self.copy = copy_state::load(&self.context.postgres.volume);
                    self.failure = None;
                }
                Some(step)
            }
            Err(error) => {
                let (message, count) =
                    (format!("{error:#}"), earlier.map_or(0, |it| it.count).saturating_add(1));
                tracing::warn!(?step, error = message, "failed");
                self.failure = Some(Failure {
                    step,
                    count,
                    at: self.stepped,
                    took: self.began.elapsed(),
                    message,
                    is_blocked: error.is::<promotion::Blocked>(),
                });
                None
            }
        }
    }
}
