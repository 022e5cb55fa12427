//! Drives the protocol: observe, decide, act. It turns at every event, and never waits for a step.

pub mod backoff;
mod brief;
pub mod clock;
mod elections;
mod failures;
pub mod helpers;
mod report;
mod requests;
mod senses;
mod steps;
mod streams;

use std::{
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::{FutureExt, LocalBoxFuture, OptionFuture};
use pgkeel_common::{
    agent::{Correction, Problem},
    reason::Reason,
};
use pgkeel_protocol::{
    InstanceId, Stance,
    ha::{Age, Decision, Health, Machine, Outcome, Progress, Server, Step, Wait},
};
pub use report::blank_report;
pub use senses::LEAVE;
pub use steps::STANDBY_SHUTDOWN;
use tokio::sync::watch;

use self::{
    backoff::Backoff,
    clock::Clock,
    elections::Elections,
    helpers::{Helpers, Turn},
    report::Standing,
    senses::{Inputs, Sensed, Senses},
    steps::Order,
};
use crate::{
    channel::send_if_changed,
    k8s::{
        Cluster,
        pod::{Notice, Pulse},
        record::{RecordStore, Snapshot},
        secret::SetupSource,
    },
    peers::Peers,
    postgres::{Postgres, logical_slots},
    restore::Attempts,
};

/// How closely time-outs are kept while one may be running.
const ALERT: Duration = Duration::from_millis(25);

pub struct Parts {
    pub cluster: Cluster,
    pub records: Arc<RecordStore>,
    pub setups: SetupSource,
    pub peers: Arc<Peers>,
    pub postgres: Arc<Postgres>,
    pub restore: Arc<Attempts>,
    pub notices: watch::Sender<Notice>,
    pub pulse: watch::Sender<Pulse>,
}

pub struct Driver {
    machine: Machine,
    parts: Parts,
    helpers: Helpers,
    clock: Clock,
    senses: Senses,
    backoff: Backoff,
    elections: Elections,
    record: Snapshot,
    running: Option<Running>,
    wait: Wait,
    cloned: Option<InstanceId>,
    asked_to_stop: bool,
}

struct Running {
    step: Step,
    began: Instant,
    work: LocalBoxFuture<'static, anyhow::Result<Outcome>>,
}

impl Driver {
    pub fn new(machine: Machine, parts: Parts) -> Self {
        Self {
            machine,
            helpers: Helpers::start(&parts),
            parts,
            clock: Clock::new(),
            senses: Senses::default(),
            backoff: Backoff::default(),
            elections: Elections::default(),
            record: Snapshot::default(),
            running: None,
            wait: Wait::Progress,
            cloned: None,
            asked_to_stop: false,
        }
    }

    pub async fn run(mut self, mut stop: Pin<&mut impl Future<Output = ()>>) {
        let mut maps = self.parts.records.map.subscribe();
        let (mut heard, mut runs) = (self.parts.peers.heard.subscribe(), self.parts.postgres.run.subscribe());
        let (mut setups, mut phases) =
            (self.parts.setups.current.clone(), self.parts.postgres.handover.subscribe());
        maps.mark_changed();
        loop {
            if maps.has_changed().unwrap_or(false) {
                self.record = Snapshot::of(maps.borrow_and_update().clone());
            }
            let pause = self.turn();
            tokio::select! {
                Some(result) = OptionFuture::from(self.running.as_mut().map(|running| &mut running.work)) => {
                    if self.finish(result) == Some(Step::Exit) {
                        return self.archive_last_wal().await;
                    }
                }
                () = &mut stop, if !self.asked_to_stop => self.asked_to_stop = true,
                Ok(()) = maps.changed() => maps.mark_changed(),
                Ok(()) = heard.changed() => {}
                Ok(()) = runs.changed() => {}
                Ok(()) = setups.changed() => {}
                Ok(()) = phases.changed() => {}
                Ok(()) = self.helpers.prepared.changed() => {}
                Ok(()) = self.helpers.samples.changed() => {}
                Ok(()) = self.helpers.findings.changed() => {}
                Ok(()) = self.helpers.claims.changed() => {}
                Ok(()) = self.helpers.job.changed() => {}
                Ok(()) = self.helpers.backups.changed() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    /// Returns how long the next turn can wait if nothing happens.
    fn turn(&mut self) -> Duration {
        let now = self.clock.tick();
        let (sensed, decision) = loop {
            self.notice_exit(now);
            let sensed = self.observe(now);
            let decision = self.machine.decide(&sensed.view);
            match self.running.take_if(|running| running.step.yields_to(&decision)) {
                Some(Running { step, .. }) => {
                    tracing::info!(step = steps::describe(&step), "abandoned");
                    self.backoff.abandoned();
                    self.machine.finish(&step, Outcome::Failed);
                }
                None => break (sensed, decision),
            }
        };
        match decision {
            Decision::Do(step) if self.running.is_none() && self.backoff.allows(&step, now) => {
                self.backoff.begins(&step, now);
                self.begin(step, &sensed);
            }
            Decision::Do(step) if step.copies() => self.wait = Wait::Progress,
            Decision::Do(_) => {}
            Decision::Wait(_) if self.running.as_ref().is_some_and(|running| !running.step.copies()) => {}
            Decision::Wait(wait) => {
                if wait != self.wait {
                    tracing::info!(?wait, "waiting");
                }
                self.wait = wait;
            }
        }
        self.publish(now, &sensed);

        let view = &sensed.view;
        let timing = view.lead_age < Age::Overdue || view.leaving.is_some() || view.silence == Age::Brief;
        self.helpers.until_heartbeat(now).min(if timing { ALERT } else { Duration::MAX })
    }

    fn notice_exit(&mut self, now: Duration) {
        let postgres = &self.parts.postgres;
        let run = postgres.run.borrow();
        if self.running.is_some() || run.pid.is_some() || self.machine.server() == Server::Stopped {
            return;
        }
        self.machine.exited();
        if run.crashed {
            self.backoff.crashed(run.cause.as_deref(), now);
            let cause = run.cause.as_deref().unwrap_or("its log may say why");
            self.note_failure(&format!("has stopped: {cause}"));
            self.note_rewound_copy_failed();
        }
    }

    fn observe(&mut self, now: Duration) -> Sensed {
        let Parts { cluster, records, setups, peers, postgres, .. } = &self.parts;
        let setup = setups.current.borrow();
        let id = self.machine.member().id;
        let inputs = Inputs {
            now,
            node: &cluster.me.node,
            config: &setup.config,
            record: &self.record.seen,
            api: records.api(setup.config.timeout()),
            reaches_api: records.reaches_api(),
            heard: &peers.heard.borrow(),
            claims: self.helpers.claims.borrow().clone(),
            run: &postgres.run.borrow(),
            sample: &self.helpers.samples.borrow(),
            findings: &self.helpers.findings.borrow(),
            disk: &postgres.disk_health.borrow(),
            handover: *postgres.handover.borrow(),
            rewind: postgres.rewinds.of(id),
            collation_changed: postgres.checks.borrow().problem().is_some(),
            asked_to_stop: self.asked_to_stop,
            nonce: pgkeel_platform::random::bytes().map_or(id.nonce.wrapping_add(1), u32::from_ne_bytes),
        };
        let mut sensed = self.senses.sense(&self.machine, inputs);
        postgres.logical_slots.observe(&self.machine, &sensed.view);
        self.hold_back_requests(&mut sensed.view);
        logical_slots::adjust_for_slots(&postgres, &self.machine, &mut sensed.view);
        sensed
    }

    fn begin(&mut self, step: Step, sensed: &Sensed) {
        tracing::debug!(step = steps::describe(&step), "beginning");
        let order = Order {
            step: step.clone(),
            me: self.machine.member(),
            record: self.record.clone(),
            timeline: self.machine.record().map(|record| record.timeline).unwrap_or_default(),
            urgent: self.machine.server() != Server::Standby || sensed.view.postgres == Health::Hung,
            shut: sensed.shut,
            has_successor: sensed
                .view
                .peers
                .iter()
                .any(|peer| peer.progress == Progress::InStep && !peer.beat.leaving),
        };
        if step == Step::Stop && sensed.view.postgres == Health::Hung {
            let cause =
                self.faults().into_iter().next().map_or("it does not answer".to_owned(), |it| it.message);
            self.note_failure(&format!("is being stopped, because {cause}"));
        }
        if matches!(step, Step::Initialise | Step::Clone(_) | Step::Rewind(_) | Step::Promote { .. }) {
            self.wait = Wait::Progress;
        }
        if matches!(step, Step::Clone(_)) {
            self.cloned = Some(order.me.id);
        }
        self.machine.begin(&step);
        let Parts { postgres, records, cluster, .. } = &self.parts;
        let work = steps::perform(
            order,
            postgres.clone(),
            records.clone(),
            cluster.clone(),
            self.parts.restore.clone(),
        )
        .boxed_local();
        self.running = Some(Running { step, began: Instant::now(), work });
    }

    fn finish(&mut self, result: anyhow::Result<Outcome>) -> Option<Step> {
        let Running { step, began, .. } = self.running.take()?;
        let (name, millis) = (steps::describe(&step), began.elapsed().as_millis() as u64);
        let outcome = match result {
            Ok(outcome) => {
                tracing::info!(step = name, millis, ?outcome, "done");
                self.backoff.succeeded(&step);
                outcome
            }
            Err(error) => {
                let error = format!("{error:#}");
                tracing::warn!(step = name, millis, error, "failed");
                self.backoff.failed(&step, error, self.clock.tick());
                if matches!(step, Step::Follow(_)) {
                    self.note_rewound_copy_failed();
                }
                if self.wait == Wait::Settled {
                    self.wait = Wait::Progress;
                }
                Outcome::Failed
            }
        };
        self.machine.finish(&step, outcome);
        Some(step)
    }

    fn publish(&mut self, now: Duration, sensed: &Sensed) {
        let faults = self.faults();
        let (machine, parts) = (&self.machine, &self.parts);
        let (own, names) = (machine.heartbeat(&sensed.view), parts.cluster.me.names());
        let step = self.running.as_ref().map(|running| &running.step);
        self.helpers.direct(parts, &Turn { now, machine, own: &own, sensed, step, wait: &self.wait });
        if let Some(record) = machine.record() {
            self.elections.note(now, record, &own, sensed, names);
        }
        let errors = [
            (Reason::RecordUnreadable, self.record.error.clone()),
            (Reason::SecretUnreadable, parts.setups.error.borrow().clone()),
        ];
        let problem = |(reason, message): (Reason, Option<_>)| Some(Problem { reason, message: message? });
        let standing = Standing {
            names,
            own: &own,
            record: machine.record(),
            sensed,
            step,
            wait: &self.wait,
            findings: &self.helpers.findings.borrow(),
            elections: &self.elections.won,
            faults,
            failures: self.backoff.problems(now),
            others: (errors.into_iter().filter_map(problem))
                .chain(self.helpers.refusal.borrow().clone())
                .chain(parts.postgres.rebuild.problem())
                .collect(),
        };
        let mut notice = standing.notice();
        let ready = notice.restrict(parts.postgres.checks.borrow().problem(), own.stance == Stance::Primary);
        parts.pulse.send_modify(|pulse| (pulse.at, pulse.ready) = (Some(Instant::now()), ready));
        notice.report.cloned = self.cloned;
        notice.report.progress = parts.postgres.progress.get();
        Correction::append(&mut notice.report.corrections, parts.postgres.events.borrow().clone());
        notice.report.slots = logical_slots::slots_report(&parts.postgres);
        notice.report.job = self.helpers.job.borrow().clone();
        let backups = self.helpers.backups.borrow().clone();
        (notice.report.backup, notice.report.archive) = (backups.order, backups.archive);
        notice.report.archive.iter_mut().for_each(|archive| standing.doubt(archive));
        parts.restore.tell(&mut notice.report);
        send_if_changed(&parts.notices, notice);
    }
}
