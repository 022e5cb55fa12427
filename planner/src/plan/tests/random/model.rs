//! Kubernetes, the storage driver and the agents, one small step of one pod at a time.

use std::collections::{BTreeMap, BTreeSet};

use pgkeel_common::agent::{Problem, Report, State};
use pgkeel_common::names::{Names, ROLE_PRIMARY, ROLE_REPLICA};
use pgkeel_common::reason::Reason;
use pgkeel_protocol::{Cause, Election, InstanceId, Lead, Member, Ordinal};
use serde_json::{Value, json};

use crate::fixture::Sim;
use crate::kind::Kind;
use crate::plan::tests::growth::pvc;
use crate::plan::{Action, DryRun, DryRunResult};
use crate::snapshot::pvc::BoundPvc;
use crate::snapshot::resources::{Delay, DelayCause};
use crate::snapshot::topology::Instance;

pub const MOST: u16 = 4;
pub const MISSING_IMAGE: &str = "postgres:17.404";
pub const WRONG_MAJOR: &str = "postgres:17.18";
pub const TOO_MUCH_CPU: &str = "999";
/// Admission refuses a pod with this label.
pub const FORBIDDEN: &str = "forbidden";

pub struct Model {
    pub sim: Sim,
    /// The volumes that hold every commit.
    newest: BTreeSet<Ordinal>,
    /// The `shared_buffers` that each PostgreSQL started with.
    pub buffers: BTreeMap<Ordinal, Option<String>>,
    pods_made: u32,
}

pub fn is_forbidden(pod: &Value) -> bool {
    pod["metadata"]["labels"]["kind"] == FORBIDDEN
}

impl Model {
    pub fn new() -> Self {
        let spec =
            json!({"storage": {"autoGrow": {"limit": "4Gi"}}, "resources": {"requests": {"cpu": "1"}}});
        let mut sim = Sim::healthy(spec);
        sim.admission = |dry_run| match dry_run {
            DryRun::CreatePod(pod) if is_forbidden(&pod.body) => DryRunResult::Refused("no".into()),
            _ => DryRunResult::Accepted,
        };
        sim.snapshot.pvcs = (0..3).map(|ordinal| pvc(ordinal, "1Gi", "1Gi")).collect();
        let all = || (0..3).map(Ordinal);
        Self { sim, newest: all().collect(), buffers: all().map(|it| (it, None)).collect(), pods_made: 0 }
    }

    /// Replaces one field of the spec.
    pub fn set(&mut self, field: &str, value: Value) {
        let mut spec = json!(self.sim.snapshot.cluster.spec);
        spec[field] = value;
        self.sim.snapshot.cluster.spec = serde_json::from_value(spec).unwrap();
        self.sim.edit(json!({}));
    }

    pub fn take(&mut self, action: &Action) {
        match action {
            Action::DeletePod { name, .. } => {
                self.sim.instance(Names("shop").ordinal(name).unwrap().0).terminating = true;
            }
            Action::Apply(grown) if grown.kind == Kind::PersistentVolumeClaim => {
                let mut pvcs = self.sim.snapshot.pvcs.iter_mut();
                let pvc = pvcs.find(|pvc| pvc.metadata.name.as_ref() == Some(&grown.name)).unwrap();
                pvc.spec.as_mut().unwrap().resources =
                    serde_json::from_value(grown.body["spec"]["resources"].clone()).unwrap();
            }
            other => self.sim.take(other),
        }
    }

    pub fn lose_pod(&mut self, ordinal: u16) {
        self.sim.snapshot.topology.instances.remove(&Ordinal(ordinal));
    }

    /// The report stays as it is after a growth, as a slow agent's would.
    pub fn fill_volume(&mut self, ordinal: u16) {
        let total = BoundPvc::all(&self.sim.snapshot)
            .find(|it| it.ordinal.0 == ordinal)
            .map(|it| it.capacity.bytes());
        let instance = self.sim.snapshot.topology.instances.get_mut(&Ordinal(ordinal));
        if let Some(report) = instance.and_then(|instance| instance.report.as_mut()) {
            report.low_disk = total;
        }
    }

    pub fn template_of(&self, instance: &Instance) -> &Value {
        &self.sim.snapshot.revisions[instance.revision.as_ref().unwrap()]
    }

    pub fn step(&mut self, number: u16) {
        let snapshot = &mut self.sim.snapshot;
        let name = Names("shop").pvc(Ordinal(number));
        for pvc in snapshot.pvcs.iter_mut().filter(|pvc| pvc.metadata.name.as_ref() == Some(&name)) {
            let requests = pvc.spec.as_ref().unwrap().resources.as_ref().unwrap().requests.clone();
            pvc.status.as_mut().unwrap().capacity = requests;
        }
        let surplus = snapshot.stateful_set.is_some() && number >= snapshot.count();
        match snapshot.topology.instances.get_mut(&Ordinal(number)) {
            None if snapshot.stateful_set.is_some() && !surplus => self.create(Ordinal(number)),
            None => {}
            Some(pod) if pod.terminating => self.lose_pod(number),
            Some(pod) if surplus => pod.terminating = true,
            Some(pod) if !pod.running => self.start(number),
            Some(_) => self.run(number),
        }
    }

    fn create(&mut self, ordinal: Ordinal) {
        let revision = self.sim.snapshot.update_revision().unwrap().to_owned();
        if is_forbidden(&self.sim.snapshot.revisions[&revision]) {
            return;
        }
        if BoundPvc::all(&self.sim.snapshot).all(|volume| volume.ordinal != ordinal) {
            self.sim.snapshot.pvcs.push(pvc(ordinal.0, "1Gi", "1Gi"));
        }
        self.pods_made += 1;
        let instance = Instance {
            ordinal,
            name: Names("shop").pod(ordinal),
            uid: format!("pod-{}", self.pods_made),
            revision: Some(revision),
            size: self.sim.new_size(),
            ready_changed: self.sim.now,
            ..Instance::default()
        };
        self.sim.snapshot.topology.instances.insert(ordinal, instance);
    }

    fn start(&mut self, number: u16) {
        let pod = &self.sim.snapshot.topology.instances[&Ordinal(number)];
        let image = self.template_of(pod)["spec"]["containers"][0]["image"].clone();
        let Some(config) = self.sim.snapshot.config() else { return };
        let pod = self.sim.instance(number);
        if image == MISSING_IMAGE || pod.size.asked.to_string().contains(TOO_MUCH_CPU) {
            pod.pod_problem = Some(Problem { reason: Reason::Unknown, message: "it cannot run".into() });
            return;
        }
        let state = if image == WRONG_MAJOR { State::Blocked } else { State::Starting };
        (pod.running, pod.report) = (true, Some(Report { state, ..Report::default() }));
        pod.size.applied = pod.size.asked.clone();
        self.buffers.insert(Ordinal(number), config.parameters.get("shared_buffers").cloned());
    }

    fn run(&mut self, number: u16) {
        let (ordinal, now) = (Ordinal(number), self.sim.now);
        let size = &mut self.sim.instance(number).size;
        if size.asked.to_string().contains(TOO_MUCH_CPU) {
            size.delay = Some(Delay { cause: DelayCause::Infeasible, since: now, message: "no cpu".into() });
        } else {
            size.applied = size.asked.clone();
        }
        if self.sim.report(number).state == State::Blocked {
            return;
        }
        if let Some(config) = self.sim.snapshot.config() {
            let version = self
                .sim
                .snapshot
                .object(Kind::Secret, "shop-agent")
                .unwrap()
                .metadata
                .resource_version
                .clone();
            let pending = config.parameters.get("shared_buffers") != self.buffers[&ordinal].as_ref();
            let report = self.sim.report(number);
            report.applied = version;
            report.pending_restart = pending.then(|| "shared_buffers".to_owned()).into_iter().collect();
        }
        self.elect(ordinal);
        self.follow(ordinal);
    }

    fn is_alive(&self, ordinal: Ordinal) -> bool {
        let pod = self.sim.snapshot.topology.instances.get(&ordinal);
        pod.is_some_and(|pod| !pod.terminating && pod.state().is_some_and(|state| state != State::Blocked))
    }

    fn elect(&mut self, me: Ordinal) {
        let topology = &self.sim.snapshot.topology;
        let asked = self.sim.snapshot.config().and_then(|config| config.switchover).is_some_and(|request| {
            Some(request.term) == topology.term()
                && request.target == Some(me)
                && topology.streams(&topology.instances[&me])
        });
        let deposed = topology.leader().is_some_and(|leader| asked || !self.is_alive(leader));
        let record = self.sim.snapshot.topology.record.as_mut().unwrap();
        if deposed {
            let election = Election {
                cause: Cause::PrimaryStopped,
                last: record.primary(),
                final_position: None,
                target: None,
            };
            (record.lead, record.term) = (Lead::Election(election), record.term.plus(1));
        }
        if record.primary().is_none() && self.newest.contains(&me) {
            record.lead = Lead::Primary(member(me));
        }
    }

    fn follow(&mut self, me: Ordinal) {
        let topology = &self.sim.snapshot.topology;
        let (term, leader) = (topology.term().unwrap(), topology.leader());
        let (state, role) = match leader {
            None => (State::Electing, None),
            Some(leader) if leader == me => (State::Primary, Some(ROLE_PRIMARY)),
            Some(_) => (State::Streaming, Some(ROLE_REPLICA)),
        };
        if state == State::Primary {
            let streaming: Vec<_> = topology
                .instances
                .values()
                .filter(|it| it.ordinal != me && topology.streams(it))
                .map(|it| it.ordinal)
                .collect();
            self.newest = streaming.iter().copied().chain([me]).collect();
            let topology = &mut self.sim.snapshot.topology;
            topology.record.as_mut().unwrap().voters = streaming.into_iter().take(2).map(member).collect();
            topology.routed_to = Some(Names("shop").pod(me));
        }
        let awaited =
            self.newest.iter().filter(|_| leader.is_none()).map(|it| Names("shop").pod(*it)).collect();
        let report = self.sim.report(me.0);
        (report.state, report.term, report.awaited) = (state, term, awaited);
        let now = self.sim.now;
        let pod = self.sim.instance(me.0);
        if pod.ready != role.is_some() {
            (pod.ready, pod.ready_changed) = (role.is_some(), now);
        }
        pod.role_label = role.map(str::to_owned);
    }
}

fn member(ordinal: Ordinal) -> Member {
    Member { ordinal, id: InstanceId::default() }
}
