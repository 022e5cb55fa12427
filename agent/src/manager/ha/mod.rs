//! The controller of a cluster that takes writes. It runs the failover protocol.

mod database;
mod elections;
mod execute;
mod observe;
mod report;
mod requests;
mod streaming;
mod tick;

use std::time::Duration;

use futures::{FutureExt, TryFutureExt};
use pgkeel_protocol::{
    InstanceId, Stance,
    ha::{Age, Decision, Health, Machine, Peer, Server, Step, StepResult, Streaming, Wait},
};

use self::{
    elections::Elections,
    observe::{Observation, Observer},
    report::faults,
};
use super::{
    Controller, Env, Inputs, Outputs,
    clock::Since,
    database::{DatabaseRequests, FAST_SAMPLING},
    kubernetes::Kube,
    steps::{StepFuture, Steps},
};
pub use database::{HaDatabase, HaPostgres};
pub use execute::StepInput;
pub use tick::Tick;

/// How often the manager ticks while a timeout may be running.
const TIMEOUT_PRECISION: Duration = Duration::from_millis(25);

type HaSteps = Steps<Step, StepResult>;

pub struct HaController {
    pub machine: Machine,
    observer: Observer,
    elections: Elections,
    /// The last reason to wait. It outlasts the short steps in between.
    wait: Wait,
    /// The last copy that began as a clone.
    cloned: Option<InstanceId>,
    /// Of every instance that is heard, with whether it answers.
    stances: Since<Vec<(Stance, bool)>>,
}

impl HaController {
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            observer: Observer::default(),
            elections: Elections::default(),
            wait: Wait::Progress,
            cloned: None,
            stances: Since::default(),
        }
    }

    fn notice_exit<K>(&mut self, env: &Env<K, impl HaDatabase>, inputs: &Inputs, steps: &mut HaSteps) {
        let postmaster = &inputs.database.postmaster;
        if steps.running().is_some() || postmaster.pid.is_some() || self.machine.server() == Server::Stopped {
            return;
        }
        self.machine.exited();
        if postmaster.crashed {
            steps.retries.crashed(postmaster.cause.as_deref(), inputs.now);
            let cause = postmaster.cause.as_deref().unwrap_or("its log may say why");
            env.database.record_failure(&format!("PostgreSQL on {} has stopped: {cause}.", env.me.pod()));
            self.count_failure_of_rewound_copy(&env.database);
        }
    }

    fn count_failure_of_rewound_copy(&self, database: &impl HaDatabase) {
        if self.machine.stored().rewindable {
            database.rewound_copy_failed(self.machine.member().id);
        }
    }
}

impl<K: Kube, D: HaDatabase> Controller<K, D> for HaController {
    type Step = Step;
    type Result = StepResult;
    type Observation = (Observation, Decision);

    fn observe(&mut self, env: &Env<K, D>, inputs: &Inputs, steps: &mut HaSteps) -> Self::Observation {
        self.notice_exit(env, inputs, steps);
        let mut observed = self.observer.observe(&self.machine, &env.me.node, inputs);
        env.database.complete_view(&self.machine, &mut observed.view);
        if steps.running() == Some(&Step::ArchiveWal) {
            // The step has its own time limit. A failover meanwhile would begin the whole restore again.
            observed.view.postgres = Health::Busy;
        }
        let decision = self.machine.decide(&observed.view);
        (observed, decision)
    }

    fn supersedes(&self, (_, decision): &Self::Observation, running: &Step) -> bool {
        running.yields_to(decision)
    }

    fn decide(&mut self, _: &Inputs, (_, decision): &Self::Observation, steps: &mut HaSteps) -> Option<Step> {
        match decision {
            Decision::Do(step) if step.copies() => self.wait = Wait::Progress,
            Decision::Do(_) => {}
            Decision::Wait(_) if steps.running().is_some_and(|running| !running.copies()) => {}
            Decision::Wait(wait) if *wait == self.wait => {}
            Decision::Wait(wait) => {
                let message = if *wait == Wait::Settled { "nothing is left to do" } else { "waiting" };
                tracing::info!(?wait, "{message}");
                self.wait = wait.clone();
            }
        }
        if let Decision::Do(step) = decision { Some(step.clone()) } else { None }
    }

    fn begin(
        &mut self,
        env: &Env<K, D>,
        inputs: &Inputs,
        (observed, _): &Self::Observation,
        step: &Step,
    ) -> StepFuture<StepResult> {
        let (view, me) = (&observed.view, self.machine.member());
        let can_succeed = |peer: &Peer| peer.progress == Streaming::InSync && !peer.beat.leaving;
        let input = StepInput {
            step: step.clone(),
            me,
            timeline: self.machine.record().map(|record| record.timeline).unwrap_or_default(),
            urgent: self.machine.server() != Server::Standby || view.postgres == Health::Hung,
            blocks_clients: observed.blocks_clients,
            record: inputs.kube.record.clone(),
            has_successor: view.peers.iter().any(can_succeed),
        };
        self.machine.begin(step);
        match step {
            Step::Write(record) => {
                let write = env.kube.write_record(inputs.kube.record.clone(), record.clone());
                return write.map_ok(|()| StepResult::Done).boxed_local();
            }
            Step::Stop if view.postgres == Health::Hung => {
                let fault = faults(&env.me, inputs).into_iter().next();
                let cause = fault.map_or("it does not answer".to_owned(), |fault| fault.message);
                let message = format!("PostgreSQL on {} is being stopped, because {cause}.", env.me.pod());
                env.database.record_failure(&message);
            }
            Step::Initialise | Step::Promote { .. } => self.wait = Wait::Progress,
            Step::Clone(_) => self.cloned = Some(me.id),
            _ => {}
        }
        env.database.execute(input)
    }

    fn finish(&mut self, env: &Env<K, D>, step: &Step, result: Option<anyhow::Result<StepResult>>) -> bool {
        if let Some(Err(_)) = result {
            if matches!(step, Step::Follow(_)) {
                self.count_failure_of_rewound_copy(&env.database);
            }
            if self.wait == Wait::Settled {
                self.wait = Wait::Progress;
            }
        }
        self.machine.finish(step, result.and_then(Result::ok).unwrap_or(StepResult::Failed));
        *step == Step::Exit
    }

    fn outputs(
        &mut self,
        env: &Env<K, D>,
        inputs: &Inputs,
        (observed, _): &Self::Observation,
        steps: &HaSteps,
    ) -> Outputs {
        let (machine, view, now) = (&self.machine, &observed.view, inputs.now);
        let (own, step) = (machine.heartbeat(view), steps.running());
        if let Some(record) = machine.record() {
            self.elections.note(now, record, &own, observed, env.me.names());
        }
        let beats = view.peers.iter().map(|peer| &peer.beat).chain([&own]);
        let since_change = self.stances.note(beats.map(|beat| (beat.stance, beat.answers)).collect(), now);
        let Env { me, peers, .. } = env;
        let tick = Tick { me, inputs, peers, machine, own: &own, observed, step, wait: &self.wait };
        let mut report = tick.pod_report(&self.elections.won, &steps.retries.problems(step, now));
        report.report.cloned = self.cloned;

        let needs_wal = matches!(step, Some(Step::Fetch { .. } | Step::Promote { .. }));
        let is_timing = view.lead_age < Age::Overdue || view.leaving.is_some() || view.silence == Age::Brief;
        let peers = tick.wanted_peers();
        let mut outputs = Outputs {
            heartbeat: tick.heartbeat(),
            kube: tick.kube_requests(&peers),
            peers,
            database: DatabaseRequests {
                fast_samples: since_change < FAST_SAMPLING,
                role: tick.maintenance_role(),
                ends_readers: needs_wal || observed.must_replay,
            },
            report,
            next_tick: if is_timing { TIMEOUT_PRECISION } else { Duration::MAX },
        };
        env.database.direct_workers(&tick, &mut outputs);
        outputs
    }
}
