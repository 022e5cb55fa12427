//! The manager's traits, for one node of the simulated world.

use std::{cell::RefCell, future::poll_fn, rc::Rc, task::Poll, time::Duration};

use anyhow::{bail, ensure};
use futures::FutureExt;
use pgkeel_protocol::{
    InstanceId, Record, Seen,
    ha::{Api, Machine, StepResult, View},
};

use super::{
    steps,
    world::{API_TIMEOUT, STEP, World},
};
use crate::{
    kube::{pod::PodReport, record::RecordSnapshot},
    manager::{
        Outputs,
        clock::Timer,
        database::{Database, DatabaseRequests, DatabaseState},
        ha::{HaDatabase, StepInput, Tick},
        kubernetes::{Kube, KubeRequests, KubeState},
        steps::StepFuture,
    },
};

#[derive(Clone)]
pub struct Handle {
    pub world: Rc<RefCell<World>>,
    pub index: usize,
    /// The version that the manager was last woken for.
    seen: u64,
}

impl Handle {
    pub fn new(world: Rc<RefCell<World>>, index: usize) -> Self {
        Self { world, index, seen: 0 }
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut World) -> T) -> T {
        work(&mut self.world.borrow_mut())
    }

    /// Every agent is polled in every step, so nothing needs a waker.
    pub async fn until(&self, holds: impl Fn(&World) -> bool) {
        poll_fn(|_| if holds(&self.world.borrow()) { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    pub async fn wait(&self, duration: Duration) {
        let end = self.world.borrow().now + duration;
        self.until(|world| world.now >= end).await;
    }

    async fn next_version(&mut self, version: impl Fn(&World) -> u64) {
        self.until(|world| version(world) != self.seen).await;
        self.seen = version(&self.world.borrow());
    }
}

impl Timer for Handle {
    fn now(&self) -> Duration {
        self.world.borrow().now
    }

    async fn sleep(&self, duration: Duration) {
        self.wait(duration).await;
    }
}

impl Kube for Handle {
    fn state(&mut self) -> KubeState {
        let world = self.world.borrow();
        let node = &world.nodes[self.index];
        let last_call = |within| node.last_call.filter(|(at, _)| world.now - *at < within).map(|(_, ok)| ok);
        KubeState {
            setup: world.setup.clone(),
            secret_error: None,
            record: node.record.clone(),
            api: match last_call(world.setup.config.timeout()) {
                Some(true) => Api::Confirmed,
                Some(false) => Api::Unreachable,
                None => Api::Unasked,
            },
            reaches_api: last_call(Duration::from_secs(5)),
            pvcs: node.pvcs.clone(),
            refusal: None,
        }
    }

    async fn changed(&mut self) {
        let i = self.index;
        self.next_version(|world| world.nodes[i].kube_version).await;
    }

    fn request(&self, requests: KubeRequests) {
        self.with(|world| world.nodes[self.index].kube_requests = requests);
    }

    fn publish(&self, report: PodReport, _is_ready: bool) {
        self.with(|world| world.nodes[self.index].report = report);
    }

    fn write_record(&self, base: Rc<RecordSnapshot>, record: Record) -> StepFuture<()> {
        let (node, i) = (self.clone(), self.index);
        let write = async move {
            node.wait(STEP).await;
            let has_landed = node.with(|world| {
                let lands = world.reaches_api(i) && Rc::ptr_eq(&base, &world.record);
                if lands {
                    let voters: Vec<_> = record.voters.iter().map(|voter| voter.ordinal.0).collect();
                    let primary = record.primary().map(|primary| primary.ordinal.0);
                    world.log(format!(
                        "{i} wrote term {}, primary {primary:?}, voters {voters:?}",
                        record.term
                    ));
                    world.set_record(Seen::Holds(record));
                }
                lands
            });
            // The answer can be lost on its own.
            node.wait(STEP).await;
            if !node.with(|world| world.reaches_api(i)) {
                node.wait(API_TIMEOUT).await;
                node.with(|world| world.nodes[i].last_call = Some((world.now, false)));
                bail!("the API server did not answer");
            }
            node.with(|world| world.nodes[i].last_call = Some((world.now, true)));
            ensure!(has_landed, "the object has been modified");
            Ok(())
        };
        write.boxed_local()
    }
}

impl Database for Handle {
    fn state(&self) -> DatabaseState {
        self.world.borrow().nodes[self.index].database.clone()
    }

    async fn changed(&mut self) {
        let i = self.index;
        self.next_version(|world| world.nodes[i].database_version).await;
    }

    fn request(&self, requests: DatabaseRequests) {
        self.with(|world| {
            let node = &mut world.nodes[self.index];
            if requests.fast_samples && !node.database_requests.fast_samples {
                node.next_sample = world.now;
            }
            node.database_requests = requests;
        });
    }
}

impl HaDatabase for Handle {
    fn complete_view(&self, machine: &Machine, view: &mut View) {
        let (id, rewind) = (machine.member().id, self.world.borrow().nodes[self.index].rewind);
        view.rewind = rewind.filter(|(of, _)| *of == id).map(|(_, rewind)| rewind).unwrap_or_default();
        view.nonce = id.nonce + 1;
    }

    fn execute(&self, input: StepInput) -> StepFuture<StepResult> {
        self.with(|world| world.begin_step(self.index, &input.step));
        steps::perform(self.clone(), input).boxed_local()
    }

    fn rewound_copy_failed(&self, _: InstanceId) {}

    fn record_failure(&self, message: &str) {
        self.with(|world| world.log(message.to_owned()));
    }

    fn direct_workers(&self, _: &Tick, _: &mut Outputs) {}
}
