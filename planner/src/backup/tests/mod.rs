mod attempts;
mod increments;
mod life;
mod pod;
mod schedules;
mod verification;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_common::agent::JobState;
use pgkeel_common::agent::backup::{Archiving, BackupReport, BackupRequest, Location};
use pgkeel_common::api::{Method, PgBackup, PgBackupStatus, PgClusterSpec, Repository};
use pgkeel_common::conditions::{self, VERIFIED};
use pgkeel_protocol::Ordinal;
use serde_json::{Value, json};

use super::decide::{Decision, decide};
use super::journal::Journal;
use super::snapshot::BackupSnapshot;
use super::{Action, fixture, order, stored};
use crate::fixture::{NOW, topology};
use crate::operation;
use crate::snapshot::topology::Instance;
use crate::task::Journal as _;

const ARCHIVE: &str = "ns.shop.1";

#[derive(Clone)]
struct Run {
    backup: PgBackup,
    snapshot: BackupSnapshot,
    now: Timestamp,
    /// The reasons of the Events so far.
    events: Vec<String>,
}

fn repository() -> Repository {
    serde_json::from_value(json!({"s3": {"bucket": "b"}})).unwrap()
}

fn location() -> Location {
    Location::Directory("/somewhere".into())
}

impl Run {
    /// `shop-0` leads three instances.
    fn of(method: Method) -> Self {
        let mut topology = topology(3, 0, 7);
        topology.instances.values_mut().for_each(|instance| instance.uid = instance.name.clone());
        let spec = json!({"image": "postgres:17", "storage": {"size": "1Gi"}, "backup": {"repository": repository()}});
        let snapshot = BackupSnapshot {
            cluster: Some(operation::OperationSnapshot {
                name: "shop".into(),
                replicas: 3,
                topology,
                ..Default::default()
            }),
            spec: serde_json::from_value(spec).unwrap(),
            archiving: Some(Archiving {
                location: location(),
                timeout_seconds: 60,
                window_seconds: None,
                order: None,
                parallelism: None,
            }),
            agent_image: "pgkeel:2".into(),
            ..BackupSnapshot::default()
        };
        Self { backup: fixture::backup("b1", method, NOW), snapshot, now: NOW, events: Vec::new() }
    }

    fn new() -> Self {
        Self::of(Method::Physical)
    }

    fn started() -> Self {
        Self::new().with(|run| run.becomes("Running", "shop-2"))
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Makes each write from nothing but what is stored, as an operator would that crashed after every one.
    fn settle(&mut self) -> Option<Action> {
        for _ in 0..10 {
            let Decision { journal, status, action } = decide(&self.backup, &self.snapshot, self.now);
            if let Some(text) = journal.unwritten(&self.backup) {
                self.backup.annotations_mut().insert(journal.key(), text);
            } else if self.backup.status.as_ref() != Some(&status) {
                self.events.extend(journal.new_events(&self.backup).into_iter().map(|event| event.reason));
                self.backup.status = Some(status);
            } else {
                return action;
            }
        }
        panic!("it never stops writing: {:#?}", self.backup);
    }

    fn status(&mut self) -> PgBackupStatus {
        self.settle();
        self.backup.status.clone().unwrap()
    }

    /// Its phase, with the reason of its end.
    #[track_caller]
    fn becomes(&mut self, phase: &str, words: &str) {
        let status = self.status();
        let reason = status.conditions.first().map(|condition| format!(" {}", condition.reason));
        let (found, message) = (status.phase.unwrap() + &reason.unwrap_or_default(), status.message.unwrap());
        assert!(found == phase && message.contains(words), "{found}: {message}");
    }

    #[track_caller]
    fn verified(&mut self, state: &str, words: &str) {
        let condition = conditions::find(&self.status().conditions, VERIFIED).unwrap().clone();
        let found = format!("{} {}", condition.status, condition.reason);
        assert!(found == state && condition.message.contains(words), "{found}: {}", condition.message);
    }

    fn after(&mut self, seconds: i64) -> &mut Self {
        self.now += SignedDuration::from_secs(seconds);
        self
    }

    fn order(&self) -> Option<BackupRequest> {
        order(std::slice::from_ref(&self.backup), &repository())
    }

    fn deliver(&mut self) -> &mut Self {
        self.snapshot.archiving.as_mut().unwrap().order = self.order();
        self.settle();
        self
    }

    /// The instance that has the order answers it.
    fn agent_says(&mut self, state: JobState, message: &str) -> &mut Self {
        let BackupRequest { id, instance, .. } = self.order().unwrap();
        let archive = (state == JobState::Done).then(|| ARCHIVE.to_owned());
        self.instance(instance.0).report.as_mut().unwrap().backup = Some(BackupReport {
            id,
            state,
            message: message.into(),
            stored_bytes: archive.as_ref().map(|_| 42),
            archive,
            backup: None,
            method: None,
            parent: None,
            bad_pages: None,
        });
        self
    }

    /// The answer to the order, to add to.
    fn report(&mut self) -> &mut BackupReport {
        let instance = self.order().unwrap().instance.0;
        self.instance(instance).report.as_mut().unwrap().backup.as_mut().unwrap()
    }

    fn complete(mut self) -> Self {
        self.settle();
        self.agent_says(JobState::Done, "done").becomes("Complete Stored", "done");
        self
    }

    fn cluster(&mut self) -> &mut operation::OperationSnapshot {
        self.snapshot.cluster.as_mut().unwrap()
    }

    fn spec(&mut self) -> &mut PgClusterSpec {
        self.snapshot.spec.as_mut().unwrap()
    }

    fn edit(&mut self, fields: Value) {
        let mut spec = json!(self.snapshot.spec);
        json_patch::merge(&mut spec, &fields);
        self.snapshot.spec = serde_json::from_value(spec).unwrap();
    }

    fn delete_cluster(&mut self) {
        (self.snapshot.cluster, self.snapshot.spec, self.snapshot.archiving) = (None, None, None);
    }

    fn instance(&mut self, ordinal: u16) -> &mut Instance {
        self.cluster().topology.instances.get_mut(&Ordinal(ordinal)).unwrap()
    }
}

type Change = fn(&mut Run);
