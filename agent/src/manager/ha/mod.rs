//! Drives the protocol: observe, decide, act. It turns at every event, and never waits for a step.

mod backup_input;
mod elections;
mod execute;
mod failures;
mod observe;
mod report;
mod requests;
mod streaming;
pub mod workers;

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
    ha::{Age, Decision, Health, Machine, Server, Step, StepResult, Streaming, Wait},
};
use tokio::sync::watch;

use self::{
    elections::Elections,
    execute::StepInput,
    observe::{Inputs, Observation, Observer},
    report::ReportBuilder,
    workers::{Turn, Workers},
};
pub use self::{execute::STANDBY_SHUTDOWN, observe::LEAVE_TIMEOUT, report::blank_report};
use super::{clock::Clock, retries::Backoff};
use crate::{
    channel::send_if_changed,
    kube::{
        Cluster,
        pod::{PodReport, ProbeState},
        record::{RecordSnapshot, RecordStore},
        secret::SetupSource,
    },
    peers::Peers,
    postgres::{Postgres, replication::logical_slots},
    restore::BootstrapRestore,
};

/// How closely timeouts are kept while one may be running.
const ALERT: Duration = Duration::from_millis(25);

pub struct AgentContext {
    pub cluster: Cluster,
    pub records: Arc<RecordStore>,
    pub setups: SetupSource,
    pub peers: Arc<Peers>,
    pub postgres: Arc<Postgres>,
    pub restore: Arc<BootstrapRestore>,
    pub pod_reports: watch::Sender<PodReport>,
    pub probe_state: watch::Sender<ProbeState>,
}

pub struct Driver {
    machine: Machine,
    context: AgentContext,
    workers: Workers,
    clock: Clock,
    observer: Observer,
    backoff: Backoff,
    elections: Elections,
    record: RecordSnapshot,
    running: Option<Running>,
    wait: Wait,
    cloned: Option<InstanceId>,
    asked_to_stop: bool,
}

struct Running {
    step: Step,
    began: Instant,
    work: LocalBoxFuture<'static, anyhow::Result<StepResult>>,
}

impl Driver {
    pub fn new(machine: Machine, context: AgentContext) -> Self {
        Self {
            machine,
            workers: Workers::start(&context),
            context,
            clock: Clock::new(),
            observer: Observer::default(),
            backoff: Backoff::default(),
            elections: Elections::default(),
            record: RecordSnapshot::default(),
            running: None,
            wait: Wait::Streaming,
            cloned: None,
            asked_to_stop: false,
        }
    }

    pub async fn run(mut self, mut stop: Pin<&mut impl Future<Output = ()>>) {
        let mut maps = self.context.records.map.subscribe();
        let (mut heard, mut runs) =
            (self.context.peers.heard.subscribe(), self.context.postgres.postmaster.subscribe());
        let (mut setups, mut phases) =
            (self.context.setups.current.clone(), self.context.postgres.handover.subscribe());
        maps.mark_changed();
        loop {
            if maps.has_changed().unwrap_or(false) {
                self.record = RecordSnapshot::of(maps.borrow_and_update().clone());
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
                Ok(()) = self.workers.prepared.changed() => {}
                Ok(()) = self.workers.samples.changed() => {}
                Ok(()) = self.workers.maintenance.changed() => {}
                Ok(()) = self.workers.claims.changed() => {}
                Ok(()) = self.workers.job.changed() => {}
                Ok(()) = self.workers.backups.changed() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    /// Returns how long the next turn can wait if nothing happens.
    fn turn(&mut self) -> Duration {
        let now = self.clock.tick();
        let (observed, decision) = loop {
            self.notice_exit(now);
            let observed = self.observe(now);
            let decision = self.machine.decide(&observed.view);
            match self.running.take_if(|running| running.step.yields_to(&decision)) {
                Some(Running { step, .. }) => {
                    tracing::info!(step = execute::describe(&step), "abandoned");
                    self.backoff.abandoned();
                    self.machine.finish(&step, StepResult::Failed);
                }
                None => break (observed, decision),
            }
        };
        match decision {
            Decision::Do(step) if self.running.is_none() && self.backoff.allows(&step, now) => {
                self.backoff.begins(&step, now);
                self.begin(step, &observed);
            }
            Decision::Do(step) if step.copies() => self.wait = Wait::Streaming,
            Decision::Do(_) => {}
            Decision::Wait(_) if self.running.as_ref().is_some_and(|running| !running.step.copies()) => {}
            Decision::Wait(wait) => {
                if wait != self.wait {
                    tracing::info!(?wait, "waiting");
                }
                self.wait = wait;
            }
        }
        self.publish(now, &observed);

        let view = &observed.view;
        let timing = view.lead_age < Age::Overdue || view.leaving.is_some() || view.silence == Age::Brief;
        self.workers.until_heartbeat(now).min(if timing { ALERT } else { Duration::MAX })
    }

    fn notice_exit(&mut self, now: Duration) {
        let postgres = &self.context.postgres;
        let run = postgres.postmaster.borrow();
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

    fn observe(&mut self, now: Duration) -> Observation {
        let AgentContext { cluster, records, setups, peers, postgres, .. } = &self.context;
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
            claims: self.workers.claims.borrow().clone(),
            run: &postgres.postmaster.borrow(),
            sample: &self.workers.samples.borrow(),
            maintenance: &self.workers.maintenance.borrow(),
            disk: &postgres.disk_health.borrow(),
            handover: *postgres.handover.borrow(),
            rewind: postgres.rewinds.of(id),
            collation_changed: postgres.checks.borrow().problem().is_some(),
            asked_to_stop: self.asked_to_stop,
            nonce: pgkeel_platform::random::bytes().map_or(id.nonce.wrapping_add(1), u32::from_ne_bytes),
        };
        let mut observed = self.observer.observe(&self.machine, inputs);
        postgres.logical_slots.observe(&self.machine, &observed.view);
        self.hold_back_requests(&mut observed.view);
        logical_slots::adjust_for_slots(&postgres, &self.machine, &mut observed.view);
        observed
    }

    fn begin(&mut self, step: Step, observed: &Observation) {
        tracing::debug!(step = execute::describe(&step), "beginning");
        let order = StepInput {
            step: step.clone(),
            me: self.machine.member(),
            record: self.record.clone(),
            timeline: self.machine.record().map(|record| record.timeline).unwrap_or_default(),
            urgent: self.machine.server() != Server::Standby || observed.view.postgres == Health::Hung,
            blocks_clients: observed.blocks_clients,
            has_successor: observed
                .view
                .peers
                .iter()
                .any(|peer| peer.progress == Streaming::InSync && !peer.beat.leaving),
        };
        if step == Step::Stop && observed.view.postgres == Health::Hung {
            let cause =
                self.faults().into_iter().next().map_or("it does not answer".to_owned(), |it| it.message);
            self.note_failure(&format!("is being stopped, because {cause}"));
        }
        if matches!(step, Step::Initialise | Step::Clone(_) | Step::Rewind(_) | Step::Promote { .. }) {
            self.wait = Wait::Streaming;
        }
        if matches!(step, Step::Clone(_)) {
            self.cloned = Some(order.me.id);
        }
        self.machine.begin(&step);
        let AgentContext { postgres, records, cluster, .. } = &self.context;
        let work = execute::perform(
            order,
            postgres.clone(),
            records.clone(),
            cluster.clone(),
            self.context.restore.clone(),
        )
        .boxed_local();
        self.running = Some(Running { step, began: Instant::now(), work });
    }

    fn finish(&mut self, result: anyhow::Result<StepResult>) -> Option<Step> {
        let Running { step, began, .. } = self.running.take()?;
        let (name, millis) = (execute::describe(&step), began.elapsed().as_millis() as u64);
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
                    self.wait = Wait::Streaming;
                }
                StepResult::Failed
            }
        };
        self.machine.finish(&step, outcome);
        Some(step)
    }

    fn publish(&mut self, now: Duration, observed: &Observation) {
        let faults = self.faults();
        let (machine, context) = (&self.machine, &self.context);
        let (own, names) = (machine.heartbeat(&observed.view), context.cluster.me.names());
        let step = self.running.as_ref().map(|running| &running.step);
        self.workers.direct(context, &Turn { now, machine, own: &own, observed, step, wait: &self.wait });
        if let Some(record) = machine.record() {
            self.elections.note(now, record, &own, observed, names);
        }
        let errors = [
            (Reason::RecordUnreadable, self.record.error.clone()),
            (Reason::SecretUnreadable, context.setups.error.borrow().clone()),
        ];
        let problem = |(reason, message): (Reason, Option<_>)| Some(Problem { reason, message: message? });
        let standing = ReportBuilder {
            names,
            own: &own,
            record: machine.record(),
            observed,
            step,
            wait: &self.wait,
            maintenance: &self.workers.maintenance.borrow(),
            elections: &self.elections.won,
            faults,
            failures: self.backoff.problems(now),
            others: (errors.into_iter().filter_map(problem))
                .chain(self.workers.refusal.borrow().clone())
                .chain(context.postgres.rebuild.problem())
                .collect(),
        };
        let mut pod_report = standing.pod_report();
        let ready =
            pod_report.restrict(context.postgres.checks.borrow().problem(), own.stance == Stance::Primary);
        context
            .probe_state
            .send_modify(|probe_state| (probe_state.at, probe_state.ready) = (Some(Instant::now()), ready));
        pod_report.report.cloned = self.cloned;
        pod_report.report.progress = context.postgres.progress.get();
        Correction::append(&mut pod_report.report.corrections, context.postgres.events.borrow().clone());
        pod_report.report.slots = logical_slots::slots_report(&context.postgres);
        pod_report.report.job = self.workers.job.borrow().clone();
        let backups = self.workers.backups.borrow().clone();
        (pod_report.report.backup, pod_report.report.archive) = (backups.order, backups.archive);
        pod_report.report.archive.iter_mut().for_each(|archive| standing.add_tablespace_problem(archive));
        context.restore.tell(&mut pod_report.report);
        send_if_changed(&context.pod_reports, pod_report);
    }
}
