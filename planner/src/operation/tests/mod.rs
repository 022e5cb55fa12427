mod kinds;
mod life;
mod restore;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_common::agent::{JobReport, JobState, Report};
use pgkeel_common::api::PgOperation;
use pgkeel_common::names::Names;
use pgkeel_protocol::Ordinal;
use serde_json::{Value, json};

use super::snapshot::OperationSnapshot;
use super::{Requests, decide, fixture};
use crate::fixture::{NOW, topology};
use crate::snapshot::topology::Instance;
use crate::task::Journal as _;

const ID: &str = "0000000000000000";

struct Run {
    operation: PgOperation,
    snapshot: OperationSnapshot,
    now: Timestamp,
}

impl Run {
    /// `shop-0` leads three instances in term 7.
    fn of(spec: Value) -> Self {
        let mut snapshot = fixture::snapshot(topology(3, 0, 7));
        snapshot.topology.instances.values_mut().for_each(|instance| instance.uid = instance.name.clone());
        Self { operation: fixture::operation("op", spec), snapshot, now: NOW }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Stores the next journal and status, and returns the phase and the reason.
    fn step(&mut self) -> String {
        let (journal, status) = decide::decide(&self.operation, Some(&self.snapshot), self.now);
        self.operation.annotations_mut().extend(journal.text().map(|text| (journal.key(), text)));
        let status = self.operation.status.insert(status);
        let reason = status.conditions.first().map(|condition| format!(" {}", condition.reason));
        status.phase.clone().unwrap() + &reason.unwrap_or_default()
    }

    #[track_caller]
    fn becomes(&mut self, phase: &str, words: &str) {
        let (found, message) = (self.step(), self.operation.status.clone().unwrap().message.unwrap());
        assert!(found == phase && message.contains(words), "{found}: {message}");
    }

    fn after(&mut self, seconds: i64) -> &mut Self {
        self.now += SignedDuration::from_secs(seconds);
        self
    }

    fn requests(&self) -> Requests {
        Requests::of(std::slice::from_ref(&self.operation), Names("shop"))
    }

    fn instance(&mut self, ordinal: u16) -> &mut Instance {
        self.snapshot.topology.instances.get_mut(&Ordinal(ordinal)).unwrap()
    }

    fn report(&mut self, ordinal: u16) -> &mut Report {
        self.instance(ordinal).report.as_mut().unwrap()
    }

    fn primary_says(&mut self, uid: &str, state: JobState, message: &str) -> &mut Self {
        self.report(0).job =
            Some(JobReport { uid: uid.into(), state, message: message.into(), benchmark: None });
        self
    }
}

fn switchover() -> Value {
    json!({"switchover": {"instance": "shop-1"}})
}

fn failover(term: u64) -> Value {
    json!({"failover": {"instance": "shop-1", "term": term, "acceptDataLoss": true}})
}

fn rebuild(instance: &str) -> Value {
    json!({"rebuild": {"instance": instance, "id": ID}})
}

fn every_kind() -> [Value; 6] {
    let (restart, vacuum, benchmark) =
        (json!({"restart": {}}), json!({"vacuum": {}}), json!({"benchmark": {}}));
    [restart, switchover(), failover(7), rebuild("shop-2"), vacuum, benchmark]
}
