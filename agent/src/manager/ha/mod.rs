//! The controller of a cluster that takes writes. It runs the failover protocol.

mod backup_input;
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
use pgkeel_common::{agent::Problem, reason::Reason};
use pgkeel_protocol::{
    InstanceId, Stance,
    ha::{Age, Decision, Health, Machine, Server, Step, StepResult, Streaming, Wait},
};

use self::{
    elections::Elections,
    observe::{Observation, Observer},
    report::ReportBuilder,
};
use super::{
    Controller, Env, Inputs, Outputs,
    clock::Since,
    database::{DatabaseRequests, FAST_SAMPLING},
    kubernetes::Kube,
    report::problem,
    steps::{Steps, Work},
};
use crate::instance::Instance;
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

/// What keeps a new client from being served, whatever the agent's own session can do.
fn faults(me: &Instance, inputs: &Inputs) -> Vec<Problem> {
    let of_disk = inputs.database.disk.problem(&me.names().claim(me.ordinal));
    let of_login = (inputs.database.sample.login_error.as_ref())
        .map(|error| problem(Reason::PostgresFailing, format!("PostgreSQL cannot start a session: {error}")));
    of_disk.into_iter().chain(of_login).collect()
}

impl<K: Kube, D: HaDatabase> Controller<K, D> for HaController {
    type Step = Step;
    type Result = StepResult;
    type Observation = (Observation, Decision);

    fn observe(&mut self, env: &Env<K, D>, inputs: &Inputs, steps: &mut HaSteps) -> Self::Observation {
        self.notice_exit(env, inputs, steps);
        let mut observed = self.observer.observe(&self.machine, &env.me.node, inputs);
        env.database.complete_view(&self.machine, &mut observed.view);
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
                tracing::info!(
                    ?wait,
                    "{}",
                    if *wait == Wait::Settled { "nothing is left to do" } else { "waiting" }
                );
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
    ) -> Work<StepResult> {
        let (view, me) = (&observed.view, self.machine.member());
        let input = StepInput {
            step: step.clone(),
            me,
            timeline: self.machine.record().map(|record| record.timeline).unwrap_or_default(),
            urgent: self.machine.server() != Server::Standby || view.postgres == Health::Hung,
            blocks_clients: observed.blocks_clients,
            has_successor: view
                .peers
                .iter()
                .any(|peer| peer.progress == Streaming::InSync && !peer.beat.leaving),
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
                env.database.record_failure(&format!(
                    "PostgreSQL on {} is being stopped, because {cause}.",
                    env.me.pod()
                ));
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
        let tick = Tick { inputs, peers: &env.peers, machine, own: &own, observed, step, wait: &self.wait };

        let (kube, database) = (&inputs.kube, &inputs.database);
        let others = [
            kube.record.error.as_ref().map(|error| problem(Reason::RecordUnreadable, error)),
            kube.secret_error.as_ref().map(|error| problem(Reason::SecretUnreadable, error)),
            kube.refusal.clone(),
            database.rebuild_problem.clone(),
        ];
        let builder = ReportBuilder {
            names: env.me.names(),
            own: &own,
            record: machine.record(),
            observed,
            step,
            wait: &self.wait,
            maintenance: &database.maintenance,
            elections: &self.elections.won,
            faults: faults(&env.me, inputs),
            failures: steps.retries.problems(step, now),
            others: others.into_iter().flatten().collect(),
        };
        let mut report = builder.pod_report();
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
        outputs.report.report.archive.iter_mut().for_each(|archive| builder.add_tablespace_problem(archive));
        outputs
    }
}
