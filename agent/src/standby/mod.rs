//! Drives an instance of a standby cluster, until the failover protocol takes over at its promotion.
//!
//! One instance, the leader, streams from the source. The others stream from it.

mod catch_up;
mod checkup;
mod copy_state;
mod helpers;
mod promotion;
mod recovery;
mod report;
mod senses;
mod steps;
#[cfg(test)]
mod tests;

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
use pgkeel_protocol::{Member, Seen, Stored};

use self::{
    helpers::Helpers,
    report::{Standing, problem},
    senses::{Inputs, Sensed, Senses},
    steps::Order,
};
use crate::{
    backoff,
    channel::send_if_changed,
    driver::{
        Parts,
        clock::Clock,
        helpers::{HEARTBEAT, HURRY},
    },
    k8s::{
        RETRY,
        record::{Polling, Snapshot},
    },
    postgres::{
        aim::{self, Aim},
        conf::{self, Relay},
        source, stand_in, subscriptions,
    },
};
use pgkeel_protocol::replica_cluster::{CopyState, Step, View, decide};

/// Between starts of a PostgreSQL that keeps stopping.
const RESTART: Duration = Duration::from_secs(2);

/// Returns what the protocol starts from, or `None` if the agent was asked to stop.
///
/// A volume that has seen a leader record belongs to the protocol for good, whatever the setup says.
pub async fn run(stored: Stored, parts: &Parts, stop: Pin<&mut impl Future<Output = ()>>) -> Option<Stored> {
    let has_lead = matches!(Snapshot::of(parts.records.map.get()).lead, Seen::Holds(_));
    let has_source = parts.setups.current.borrow().config.standby.is_some();
    if stored.record.is_some() || !(has_source || has_lead) {
        return Some(stored);
    }
    let driver = Driver {
        parts,
        stored,
        helpers: Helpers::start(parts),
        clock: Clock::new(),
        senses: Senses::default(),
        record: Snapshot::default(),
        source: None,
        copy: copy_state::load(&parts.postgres.volume),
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
    parts: &'a Parts,
    stored: Stored,
    helpers: Helpers,
    clock: Clock,
    senses: Senses,
    record: Snapshot,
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
        let parts = self.parts;
        let (mut maps, mut setups) = (parts.records.map.subscribe(), parts.setups.current.clone());
        let (mut heard, mut runs) = (parts.peers.heard.subscribe(), parts.postgres.run.subscribe());
        let mut samples = self.helpers.samples.subscribe();
        maps.mark_changed();
        loop {
            if maps.has_changed().unwrap_or(false) {
                self.record = Snapshot::of(maps.borrow_and_update().clone());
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
        let (parts, now) = (self.parts, self.clock.tick());
        let setup = parts.setups.current.borrow().clone();
        if let Some(source) = setup.config.standby.as_ref().filter(|&it| Some(it) != self.source.as_ref()) {
            (self.source, self.failure) = (Some(source.clone()), None);
        }
        let aim = self.aim();
        let Sensed { view, mut troubles, streamed, silence } = self.senses.sense(&Inputs {
            now,
            me: &parts.cluster.me,
            stored: &self.stored,
            role: stand_in::role(),
            config: &setup.config,
            record: &self.record,
            heard: &parts.peers.heard.borrow(),
            run: &parts.postgres.run.borrow(),
            aimed: aim::is_aimed(&parts.postgres, &aim),
            starting: self
                .running
                .as_ref()
                .is_some_and(|(step, _)| step.copies_source() || *step == Step::Start),
            copy: &self.copy,
            claims: self.helpers.claims.borrow().as_deref(),
            sample: &self.helpers.samples.borrow(),
            verdict: self.helpers.verdict.borrow().as_ref(),
            checkup: &self.helpers.checkup.borrow(),
            asked_to_stop: self.asked_to_stop,
        });
        if let Some(leader) = view.leading_peer().filter(|leader| leader.beat.answers)
            && let Err(error) = stand_in::log_in_as(&parts.postgres, &leader.status.role)
        {
            troubles
                .push(problem(Reason::VolumeUnusable, format!("cannot note the superuser's name: {error}")));
        }
        self.copy.clone_from(&view.own.status.copy);
        self.streams_from =
            self.source.as_ref().filter(|_| view.leads() && view.own.status.streams).map(Source::address);
        if !view.promoted
            && let Err(error) = self.note()
        {
            troubles
                .push(problem(Reason::VolumeUnusable, format!("cannot note the state of the copy: {error}")));
        }
        if let Some(blocked) = self.failure.as_ref().filter(|it| it.is_blocked).and_then(Failure::problem) {
            troubles.insert(0, blocked);
        }
        // A copy cuts the stream, which hides why it was needed.
        match &self.running {
            Some((step, _)) if step.copies_source() => troubles.clone_from(&self.before_copy),
            _ => self.before_copy.clone_from(&troubles),
        }
        self.advance(&view, aim);

        self.helpers.direct(parts, &setup, &view, now);
        send_if_changed(&self.helpers.hurry, self.stepped.elapsed() < HURRY && !view.own.status.streams);
        parts.records.poll(if silence >= RETRY && !view.promoted { Polling::Often } else { Polling::Never });
        send_if_changed(&parts.postgres.ends_readers, !view.has_source);
        let claim = parts.cluster.me.names().claim(parts.cluster.me.ordinal);
        troubles.splice(..0, parts.postgres.disk_health.borrow().problem(&claim));
        troubles.extend(self.failure.as_ref().filter(|it| !it.is_blocked).and_then(Failure::problem));
        troubles.extend(
            parts.setups.error.borrow().as_ref().map(|error| problem(Reason::SecretUnreadable, error)),
        );
        let step = self.running.as_ref().map(|(step, _)| step);
        let standing = Standing { me: &parts.cluster.me, view: &view, step, troubles, streamed };
        let mut notice = standing.notice(&self.helpers.findings.borrow());
        notice.report.progress = parts.postgres.progress.get();
        let ready = notice.restrict(parts.postgres.checks.borrow().problem(), false);
        parts.pulse.send_modify(|pulse| (pulse.at, pulse.ready) = (Some(Instant::now()), ready));
        send_if_changed(&parts.notices, notice);
    }

    fn note(&mut self) -> std::io::Result<()> {
        let Some(source) = &self.source else { return Ok(()) };
        let (postgres, wanted) = (&self.parts.postgres, (self.copy.clone(), !source.resume_subscriptions));
        if self.noted.as_ref() != Some(&wanted) {
            copy_state::store(&postgres.volume, &wanted.0)?;
            subscriptions::mark_source_subscriptions(&postgres, wanted.1)?;
            self.noted = Some(wanted);
        }
        Ok(())
    }

    fn may_stream(&self, address: &str) -> bool {
        let verdict = self.helpers.verdict.borrow();
        let is_cleared = verdict.as_ref().is_some_and(|it| it.may_stream && it.asked.address() == address);
        !self.copy.has_diverged() && (is_cleared || self.streams_from.as_deref() == Some(address))
    }

    fn aim(&self) -> Aim {
        let me = Member { ordinal: self.parts.cluster.me.ordinal, id: self.stored.id };
        let Seen::Holds(lead) = &self.record.lead else { return Aim::default() };
        let source = self.source.as_ref().filter(|source| !source.user.is_empty());
        match lead.primary().filter(|leader| leader.ordinal != me.ordinal) {
            Some(leader) => Aim {
                peer: Some(conf::Source { from: leader.ordinal, confirming: Some(me) }),
                ..Aim::default()
            },
            None => {
                let followed = source.filter(|source| self.may_stream(&source.address()));
                let upstream =
                    followed.and_then(|source| source::upstream(&self.parts.postgres, source).ok());
                Aim { peer: None, relay: Relay { upstream, user: source.map(|source| source.user.clone()) } }
            }
        }
    }

    fn advance(&mut self, view: &View, aim: Aim) {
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
        let crashed = self.parts.postgres.run.borrow().crashed;
        let too_soon = step == Step::Start && crashed && self.stepped.elapsed() < RESTART;
        if too_soon || self.failure.as_ref().is_some_and(|failure| failure.holds_back(&step)) {
            return;
        }
        let (stored, record, source) = (self.stored.clone(), self.record.clone(), self.source.clone());
        let (rebuilds, was_blocked) =
            (self.copy.rebuilds, self.failure.as_ref().is_some_and(|it| it.is_blocked));
        let order = Order { step: step.clone(), stored, record, aim, source, rebuilds, was_blocked };
        let work = steps::perform(order, self.parts.postgres.clone(), self.parts.records.clone());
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
                    self.copy = copy_state::load(&self.parts.postgres.volume);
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
