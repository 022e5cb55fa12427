//! A world for unit tests, in which a plan can be carried out and pods can be made to start.

use std::borrow::Cow;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSetStatus;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use pgkeel_common::agent::{Report, State};
use pgkeel_common::api::PgClusterStatus;
use pgkeel_common::conditions::broken_rules;
use pgkeel_common::names::{Names, ROLE_PRIMARY, ROLE_REPLICA};
use pgkeel_protocol::{
    Cause, Election, InstanceId, Lead, Member, Ordinal, Record, Serial, SystemId, Term, Timeline,
};
use serde_json::{Value, json};

use crate::fleet::{Fleet, Instance};
use crate::kind::{Kind, parse};
use crate::plan::{self, Action, Answer, Plan, Question, Stage};
use crate::render::mounts::Mounts;
use crate::render::{Object, digest, secrets};
use crate::settings::Settings;
use crate::size::Size;
use crate::status;
use crate::world::World;

pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[derive(Clone)]
pub struct Sim {
    pub world: World,
    pub settings: Settings,
    pub now: Timestamp,
    /// Plays the API server in a dry run.
    pub admission: fn(&Question) -> Answer,
    serial: u32,
}

impl Sim {
    /// A PgCluster `shop` of three instances that has just been created, with more fields in its spec.
    pub fn new(spec: Value) -> Self {
        let mut cluster = json!({
            "metadata": {"name": "shop", "namespace": "ns", "uid": "uid-1", "generation": 1},
            "spec": {"image": "postgres:17", "storage": {"size": "1Gi"}},
        });
        json_patch::merge(&mut cluster["spec"], &spec);
        let world = World { cluster: serde_json::from_value(cluster).unwrap(), ..World::default() };
        let settings = Settings::new("pgkeel:1");
        Self { world, settings, now: NOW, admission: |_| Answer::Accepted, serial: 0 }
    }

    /// The same, at rest, with `shop-0` as its primary.
    pub fn healthy(spec: Value) -> Self {
        let mut sim = Self::new(spec);
        sim.converge();
        sim
    }

    pub fn edit(&mut self, fields: Value) {
        let mut spec = json!(self.world.cluster.spec);
        json_patch::merge(&mut spec, &fields);
        self.world.cluster.spec = serde_json::from_value(spec).unwrap();
        *self.world.cluster.metadata.generation.as_mut().unwrap() += 1;
    }

    pub fn plan(&self) -> Plan {
        let mut plan = plan::plan(&self.world, &self.settings, self.now);
        let mut world = Cow::Borrowed(&self.world);
        while let Some(question) = plan.question {
            let answer = (self.admission)(&question);
            world.to_mut().answers.push((question, answer));
            plan = plan::plan(&world, &self.settings, self.now);
        }
        plan
    }

    pub fn planned(&self) -> Vec<String> {
        self.plan().actions.iter().map(|step| step.action.to_string()).collect()
    }

    /// Every status that a test looks at is held to the rules.
    pub fn status(&self) -> PgClusterStatus {
        self.status_with(&self.plan())
    }

    pub fn status_with(&self, plan: &Plan) -> PgClusterStatus {
        let status = status::status(&self.world, plan, &self.settings, &[], self.now);
        assert_eq!(broken_rules(&status), [""; 0], "{status:#?}");
        status
    }

    /// Plans and acts until nothing is left to do, and returns what was done. No pod starts meanwhile.
    pub fn settle(&mut self) -> Vec<String> {
        let mut done = Vec::new();
        while let [_, ..] = self.plan().actions.as_slice() {
            assert!(done.len() < 100, "the planner goes round: {done:#?}");
            self.status();
            done.extend(self.planned());
            self.plan().actions.iter().for_each(|step| self.take(&step.action));
        }
        done
    }

    /// Lets the operator, Kubernetes and the agents take turns until all rest. Returns the pods deleted.
    pub fn converge(&mut self) -> Vec<String> {
        let mut done = self.settle();
        loop {
            self.run_pods();
            match self.settle() {
                more if more.is_empty() => return deleted(&done),
                more => done.extend(more),
            }
            assert!(done.len() < 100, "the cluster never rests: {done:#?}");
        }
    }

    pub fn take(&mut self, action: &Action) {
        self.serial += 1;
        match action {
            Action::Create(object) | Action::Apply(object) | Action::SetTemplate(object) => {
                self.store(object)
            }
            Action::Patch(object) => self.tamper(object.kind, &object.name, object.body.clone()),
            Action::RenewCertificates { secret, current, server_names } => {
                let renewed = current.renewed("shop", server_names, self.now.into()).unwrap();
                self.store(&secret.clone().with_data(renewed.data()));
            }
            Action::GeneratePassword { secret, login } => {
                self.store(
                    &secret.clone().with_data(secrets::login_data(login, &format!("word-{}", self.serial))),
                );
            }
            Action::ScaleCluster(count) => self.edit(json!({"replicas": count})),
            Action::ResizePod { name, stage, .. } => {
                let instance = self.instance(Names("shop").ordinal(name).unwrap().0);
                match stage.clone() {
                    Stage::Announce(amounts) => instance.size.announced = Some(amounts),
                    Stage::Resize(amounts) => (instance.size.asked, instance.size.delay) = (amounts, None),
                    Stage::Finish(revision) => {
                        (instance.revision, instance.size.announced) = (Some(revision), None)
                    }
                }
            }
            Action::Delete { kind, name, .. } => {
                self.world.objects.remove(&(*kind, name.clone()));
                self.world.set.take_if(|_| *kind == Kind::StatefulSet);
                self.world.claims.retain(|claim| claim.metadata.name.as_ref() != Some(name));
            }
            Action::DeletePod { name, uid } => {
                self.world.objects.remove(&(Kind::Pod, name.clone()));
                self.world.fleet.instances.retain(|_, instance| instance.uid != *uid)
            }
        }
    }

    fn store(&mut self, object: &Object) {
        let mut body = object.body.clone();
        body["metadata"]["resourceVersion"] = self.serial.to_string().into();
        let stored: DynamicObject = serde_json::from_value(body).unwrap();
        if object.kind == Kind::StatefulSet {
            let template = &object.body["spec"]["template"];
            self.world.revisions.insert(digest(template), template.clone());
            let status =
                StatefulSetStatus { update_revision: Some(digest(template)), ..StatefulSetStatus::default() };
            self.world.set.insert(parse(&stored).unwrap()).status = Some(status);
        }
        self.world.objects.insert((object.kind, object.name.clone()), Arc::new(stored));
    }

    /// Merges fields into an object, or makes one, as someone other than the operator would.
    pub fn tamper(&mut self, kind: Kind, name: &str, fields: Value) {
        let mut body =
            self.world.object(kind, name).map_or(json!({"metadata": {"name": name}}), |found| json!(found));
        json_patch::merge(&mut body, &fields);
        self.serial += 1;
        self.store(&Object { kind, name: name.to_owned(), body });
    }

    /// Plays Kubernetes and healthy agents: pods come and go, take up their configuration, and elect.
    pub fn run_pods(&mut self) {
        let (count, config) = (self.world.count(), self.world.config().unwrap());
        let applied =
            self.world.object(Kind::Secret, "shop-agent").unwrap().metadata.resource_version.clone();
        let revision = self.world.update_revision().map(str::to_owned);
        let old = std::mem::take(&mut self.world.fleet);
        let survivor = |ordinal: &Ordinal| old.instances.contains_key(ordinal) && ordinal.0 < count;
        let asked =
            config.switchover.filter(|request| Some(request.term) == old.term()).and_then(|it| it.target);
        let primary =
            asked.or(old.leader().filter(survivor)).or(old.instances.keys().copied().find(survivor));
        let primary = primary.unwrap_or_default();
        let term = old.term().unwrap_or_default().plus((old.leader() != Some(primary)).into());

        let mut fleet = fleet(count, primary.0, term.0);
        fleet.record.as_mut().unwrap().durability = config.durability;
        for (ordinal, instance) in &mut fleet.instances {
            let before = old.instances.get(ordinal);
            instance.uid = before.map_or(format!("{ordinal}-{}", self.serial), |before| before.uid.clone());
            instance.revision = before.map_or(revision.clone(), |before| before.revision.clone());
            instance.size = before.map_or_else(|| self.new_size(), |before| before.size.clone());
            instance.mounts =
                before.map_or_else(|| Mounts::of(&self.new_pod()), |before| before.mounts.clone());
            if instance.size.delay.is_none() {
                instance.size.in_force = instance.size.asked.clone();
            }
            let report = instance.report.as_mut().unwrap();
            report.applied = applied.clone();
            report.pending_restart =
                before.and_then(|it| it.report.clone()).unwrap_or_default().pending_restart;
        }
        self.world.fleet = fleet;
    }

    /// That of a pod that is made now.
    pub fn new_size(&self) -> Size {
        Size::of(&self.new_pod())
    }

    fn new_pod(&self) -> Pod {
        let spec = &self.world.revisions[self.world.update_revision().unwrap()]["spec"];
        serde_json::from_value(json!({"spec": spec})).unwrap()
    }

    pub fn instance(&mut self, ordinal: u16) -> &mut Instance {
        self.world.fleet.instances.get_mut(&Ordinal(ordinal)).unwrap()
    }

    pub fn report(&mut self, ordinal: u16) -> &mut Report {
        self.instance(ordinal).report.as_mut().unwrap()
    }

    /// Makes a pod one whose container has never started.
    pub fn never_starts(&mut self, ordinal: u16) {
        let instance = self.instance(ordinal);
        (instance.running, instance.ready, instance.report) = (false, false, None);
    }

    /// The primary has gone, and the others wait for these pods.
    pub fn open_election(&mut self, awaited: &[&str]) {
        let record = self.world.fleet.record.as_mut().unwrap();
        let election = Election {
            cause: Cause::PrimaryUnreachable,
            last: record.primary(),
            final_position: None,
            target: None,
        };
        (record.lead, record.term) = (Lead::Election(election), record.term.plus(1));
        for instance in self.world.fleet.instances.values_mut() {
            (instance.ready, instance.ready_changed) = (false, self.now);
            let awaited = awaited.iter().map(|&pod| pod.to_owned()).collect();
            instance.report =
                Some(Report { state: State::Electing, term: record.term, awaited, ..Report::default() });
        }
    }
}

pub fn deleted(done: &[String]) -> Vec<String> {
    done.iter().filter_map(|action| action.strip_prefix("delete Pod ")).map(str::to_owned).collect()
}

/// Healthy instances of `shop`.
pub fn fleet(count: u16, primary: u16, term: u64) -> Fleet {
    let member = |ordinal| Member { ordinal: Ordinal(ordinal), id: InstanceId::default() };
    let instance = |ordinal| {
        let (state, role) = if ordinal == primary {
            (State::Primary, ROLE_PRIMARY)
        } else {
            (State::Streaming, ROLE_REPLICA)
        };
        let instance = Instance {
            ordinal: Ordinal(ordinal),
            name: Names("shop").pod(Ordinal(ordinal)),
            node: Some(format!("node-{ordinal}")),
            role_label: Some(role.to_owned()),
            running: true,
            ready: true,
            report: Some(Report {
                state,
                term: Term(term),
                id: Some(InstanceId::default()),
                ..Report::default()
            }),
            ..Instance::default()
        };
        (Ordinal(ordinal), instance)
    };
    let record = Record {
        system: Some(SystemId(1)),
        serial: Serial(1),
        term: Term(term),
        timeline: Timeline(1),
        durability: Default::default(),
        lead: Lead::Primary(member(primary)),
        voters: (0..count).filter(|ordinal| *ordinal != primary).take(2).map(member).collect(),
    };
    let routed_to = Some(Names("shop").pod(Ordinal(primary)));
    Fleet {
        instances: (0..count).map(instance).collect(),
        record: Some(record),
        record_fault: None,
        routed_to,
    }
}
