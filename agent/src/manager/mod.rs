//! The instance manager: one loop that observes, decides, runs a step and reports, for both kinds of cluster.
//!
//! It ticks at every event, and never waits for a step. A [`Controller`] holds what differs between the kinds.

mod clock;
mod database;
mod ha;
mod heartbeats;
mod kubernetes;
mod replica_cluster;
mod report;
mod retries;
#[cfg(test)]
mod simulation;
mod steps;

use std::{pin::Pin, sync::Arc, time::Duration};

use pgkeel_protocol::{Stance, Stored, ha::Machine};
use tokio::sync::watch;

use self::{
    clock::{Clock, SystemTimer, Timer},
    database::{Database, DatabaseRequests, DatabaseState, LocalPostgres},
    ha::{HaController, HaPostgres},
    heartbeats::{Heartbeats, PeerState},
    kubernetes::{Kube, KubeClient, KubeRequests, KubeState},
    replica_cluster::ReplicaController,
    retries::Retry,
    steps::{StepFuture, Steps},
};
use crate::{
    instance::Instance,
    kube::{
        Cluster,
        pod::{PodReport, ProbeState},
        record::RecordStore,
        secret::SetupSource,
    },
    peers::{Message, Peers, WantedPeers},
    postgres::Postgres,
};
pub use report::blank_report;

/// What the agent has started before it may touch the data.
pub struct AgentContext {
    pub cluster: Cluster,
    pub records: Arc<RecordStore>,
    pub setups: SetupSource,
    pub peers: Arc<Peers>,
    pub postgres: Arc<Postgres>,
    pub pod_reports: watch::Sender<PodReport>,
    pub probe_state: watch::Sender<ProbeState>,
}

/// Runs the instance until `stop` ends and PostgreSQL has stopped.
pub async fn run(context: &AgentContext, mut stored: Stored, mut stop: Pin<&mut impl Future<Output = ()>>) {
    let (me, peers) = (&context.cluster.me, &context.peers);
    if replica_cluster::is_standby_cluster(context, &stored) {
        let (kube, database) = (KubeClient::start(context), LocalPostgres::start(context));
        let env = Env { me: me.clone(), peers: peers.clone(), kube, database };
        let mut manager = Manager::new(env, ReplicaController::new(context, stored), SystemTimer::new());
        manager.run(stop.as_mut()).await;
        if manager.stopping {
            return;
        }
        stored = manager.controller.stored;
    }
    let (kube, database) = (KubeClient::start(context).with_dry_runs(), HaPostgres::start(context));
    let env = Env { me: me.clone(), peers: peers.clone(), kube, database };
    let mut manager =
        Manager::new(env, HaController::new(Machine::new(me.ordinal, stored)), SystemTimer::new());
    manager.run(stop).await;
    manager.env.database.archive_last_wal(&manager.controller.machine).await;
}

/// Everything outside the manager. The simulation brings its own.
pub struct Env<K, D> {
    pub me: Instance,
    pub peers: Arc<Peers>,
    pub kube: K,
    pub database: D,
}

/// What one tick sees.
pub struct Inputs {
    pub now: Duration,
    pub kube: KubeState,
    pub database: DatabaseState,
    pub peers: PeerState,
    /// The agent was asked to stop.
    pub stopping: bool,
}

/// What one tick says and asks for.
pub struct Outputs {
    pub heartbeat: Message,
    pub peers: WantedPeers,
    pub kube: KubeRequests,
    pub database: DatabaseRequests,
    pub report: PodReport,
    /// The next tick comes no later, even if nothing happens.
    pub next_tick: Duration,
}

/// One kind of cluster. In each tick the manager calls `observe`, `supersedes`, `decide`, `begin` and `outputs`.
pub trait Controller<K, D> {
    type Step: Retry;
    type Result;
    type Observation;

    fn observe(
        &mut self,
        env: &Env<K, D>,
        inputs: &Inputs,
        steps: &mut StepsOf<Self, K, D>,
    ) -> Self::Observation;
    /// Whether the running step is abandoned.
    fn supersedes(&self, observed: &Self::Observation, running: &Self::Step) -> bool;
    /// The step begins if none runs, and if no earlier failure holds it back.
    fn decide(
        &mut self,
        inputs: &Inputs,
        observed: &Self::Observation,
        steps: &mut StepsOf<Self, K, D>,
    ) -> Option<Self::Step>;
    fn begin(
        &mut self,
        env: &Env<K, D>,
        inputs: &Inputs,
        observed: &Self::Observation,
        step: &Self::Step,
    ) -> StepFuture<Self::Result>;
    /// `result` is `None` for an abandoned step. Says whether the controller has ended.
    fn finish(
        &mut self,
        env: &Env<K, D>,
        step: &Self::Step,
        result: Option<anyhow::Result<Self::Result>>,
    ) -> bool;
    fn outputs(
        &mut self,
        env: &Env<K, D>,
        inputs: &Inputs,
        observed: &Self::Observation,
        steps: &StepsOf<Self, K, D>,
    ) -> Outputs;
}

type StepsOf<C, K, D> = Steps<<C as Controller<K, D>>::Step, <C as Controller<K, D>>::Result>;

struct Manager<K, D, C: Controller<K, D>, T> {
    env: Env<K, D>,
    controller: C,
    steps: StepsOf<C, K, D>,
    clock: Clock<T>,
    heartbeats: Heartbeats,
    stopping: bool,
}

impl<K: Kube, D: Database, C: Controller<K, D>, T: Timer> Manager<K, D, C, T> {
    fn new(env: Env<K, D>, controller: C, timer: T) -> Self {
        let heartbeats = Heartbeats::new(env.peers.clone());
        Self { env, controller, steps: Steps::new(), clock: Clock::new(timer), heartbeats, stopping: false }
    }

    async fn run(&mut self, mut stop: Pin<&mut impl Future<Output = ()>>) {
        loop {
            let next_tick = self.tick();
            tokio::select! {
                // In a fixed order, so that a simulation repeats from its seed.
                biased;
                result = self.steps.result() => {
                    let step = self.steps.end(&result, self.clock.tick());
                    if step.is_some_and(|step| self.controller.finish(&self.env, &step, Some(result))) {
                        return;
                    }
                }
                () = &mut stop, if !self.stopping => self.stopping = true,
                () = self.env.kube.changed() => {}
                () = self.env.database.changed() => {}
                () = self.heartbeats.received() => {}
                () = self.clock.sleep(next_tick) => {}
            }
        }
    }

    /// Returns how long the next tick can wait if nothing happens.
    fn tick(&mut self) -> Duration {
        let now = self.clock.tick();
        let (inputs, observed) = loop {
            let inputs = self.inputs(now);
            let observed = self.controller.observe(&self.env, &inputs, &mut self.steps);
            match self.steps.abandon_if(|running| self.controller.supersedes(&observed, running)) {
                Some(step) => self.controller.finish(&self.env, &step, None),
                None => break (inputs, observed),
            };
        };
        if let Some(step) = self.controller.decide(&inputs, &observed, &mut self.steps)
            && self.steps.may_begin(&step, now)
        {
            let work = self.controller.begin(&self.env, &inputs, &observed, &step);
            self.steps.begin(step, work, now);
        }
        let outputs = self.controller.outputs(&self.env, &inputs, &observed, &self.steps);
        self.apply(&inputs, outputs)
    }

    fn inputs(&mut self, now: Duration) -> Inputs {
        let kube = self.env.kube.state();
        let peers = self.heartbeats.peers(now, kube.setup.config.timeout());
        Inputs { now, kube, database: self.env.database.state(), peers, stopping: self.stopping }
    }

    fn apply(&mut self, inputs: &Inputs, outputs: Outputs) -> Duration {
        let Outputs { heartbeat, peers, mut kube, database, mut report, next_tick } = outputs;
        let (setup, is_writable) = (&inputs.kube.setup, heartbeat.beat.stance == Stance::Primary);
        let heartbeat =
            Message { node: self.env.me.node.clone(), revision: setup.revision.clone(), ..heartbeat };
        let next_heartbeat = self.heartbeats.send(heartbeat, peers, inputs.now);

        // An instance that was never heard may be just as gone, once this one has listened for a whole timeout.
        if kube.primary_term.is_none() || inputs.now < setup.config.timeout() {
            kube.lost.clear();
        }
        kube.reread_secret = inputs.peers.has_newer_secret(&setup.revision);
        self.env.kube.request(kube);
        self.env.database.request(database);

        let is_ready = report.restrict(inputs.database.restriction.clone(), is_writable);
        report.report.progress.clone_from(&inputs.database.progress);
        self.env.kube.publish(report, is_ready);
        next_tick.min(next_heartbeat)
    }
}
