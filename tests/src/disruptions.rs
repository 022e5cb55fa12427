//! Watches a test's namespace throughout: for a status that breaks the rules, and for elections, clones and restarts.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use kube::runtime::{WatchStreamExt, watcher};
use pgkeel_common::{
    agent::{REPORT_ANNOTATION, Report, State, record, standby},
    api::PgClusterStatus,
    conditions::broken_rules,
};
use pgkeel_protocol::{InstanceId, PvcId, Record, Term};
use serde_json::Value;

use crate::namespace::{Kind, Namespace, items, text};

const WATCHED: [Kind; 3] = [Kind::CLUSTER, Kind::CONFIG_MAP, Kind::POD];

#[derive(Clone, Copy, Default)]
pub struct Allowed {
    pub elections: usize,
    pub clones: usize,
    pub restarts: usize,
}

/// Does `work`, and fails if a status broke the rules meanwhile, or more happened than is allowed.
pub async fn limit<T>(t: &Namespace, allowed: Allowed, work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut seen = Seen::default();
    let watch = |kind| {
        let objects = watcher(t.api(kind), watcher::Config::default()).default_backoff().touched_objects();
        objects.map(move |object| (kind, object)).boxed()
    };
    let observe = async {
        let mut events = stream::select_all(WATCHED.map(watch));
        while let Some((kind, object)) = events.next().await {
            // A watch that fails, as in an outage of the API server, starts again by itself.
            if let Ok(object) = object {
                seen.note(kind, &serde_json::json!(object));
            }
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        () = observe => Err(anyhow::anyhow!("the watch of the namespace ended")),
    };
    let settled = async {
        let value = outcome?;
        // The watches may lag.
        for kind in WATCHED {
            t.list(kind, "").await?.iter().for_each(|object| seen.note(kind, object));
        }
        anyhow::Ok(value)
    };
    let outcome = settled.await;
    eprintln!("{}: {seen}", t.name());
    match (outcome, seen.check(allowed)) {
        (Err(error), Err(undeclared)) => Err(error.context(format!("{undeclared}. Also"))),
        (outcome, checked) => checked.and(outcome),
    }
}

#[derive(Default)]
struct Seen {
    /// For each leader record, its terms, with the cause of those whose election was seen open.
    terms: BTreeMap<String, BTreeMap<Term, Option<String>>>,
    /// The PVCs that have held a working copy, and the last that each held. A clone onto any other destroys nothing.
    filled: BTreeMap<PvcId, InstanceId>,
    /// The clones that began on such a PVC, and on another.
    clones: BTreeMap<InstanceId, String>,
    first_clones: BTreeSet<InstanceId>,
    /// The copies that took the place of a working one. Those that were not cloned were rewound.
    replacements: BTreeSet<InstanceId>,
    /// The names of pods, by their UID.
    restarts: BTreeMap<String, String>,
    /// The first object that is not as it must be.
    broken: Option<anyhow::Error>,
}

impl Seen {
    fn note(&mut self, kind: Kind, object: &Value) {
        let name = text(&object["metadata"]["name"]);
        let noted = match kind {
            Kind::CLUSTER => check_status(object),
            Kind::CONFIG_MAP => self.note_record(name, object),
            _ => self.note_pod(name, object),
        };
        self.broken = self.broken.take().or(noted.with_context(|| name.to_owned()).err());
    }

    fn note_record(&mut self, name: &str, map: &Value) -> Result<()> {
        for stored in [record::KEY, standby::KEY].into_iter().filter_map(|key| map["data"][key].as_str()) {
            let record: Record = serde_json::from_str(stored)?;
            let cause = self.terms.entry(name.to_owned()).or_default().entry(record.term).or_default();
            *cause = cause.take().or(record.election().map(|election| format!("{:?}", election.cause)));
        }
        Ok(())
    }

    fn note_pod(&mut self, name: &str, pod: &Value) -> Result<()> {
        if restart_count(pod) > 0 {
            self.restarts.insert(text(&pod["metadata"]["uid"]).to_owned(), name.to_owned());
        }
        let Some(report) = pod["metadata"]["annotations"][REPORT_ANNOTATION].as_str() else { return Ok(()) };
        let report: Report = serde_json::from_str(report)?;
        let cloned = report.cloned.or(report.id.filter(|_| report.state == State::Cloning));
        match cloned.filter(|id| !self.first_clones.contains(id)) {
            Some(id) if self.filled.contains_key(&id.pvc) => drop(self.clones.insert(id, name.to_owned())),
            first => self.first_clones.extend(first),
        }
        if let Some(id) = report.id.filter(|_| matches!(report.state, State::Primary | State::Streaming))
            && self.filled.insert(id.pvc, id).is_some_and(|earlier| earlier != id)
        {
            self.replacements.insert(id);
        }
        Ok(())
    }

    fn elections(&self) -> Vec<String> {
        let later =
            self.terms.iter().flat_map(|(name, terms)| terms.iter().skip(1).map(move |it| (name, it)));
        later
            .map(|(name, (term, cause))| format!("{name} {term} {}", cause.as_deref().unwrap_or("?")))
            .collect()
    }

    fn check(&self, allowed: Allowed) -> Result<()> {
        if let Some(error) = &self.broken {
            anyhow::bail!("{error:#}");
        }
        let counts = [
            ("elections", self.elections().len(), allowed.elections),
            ("clones", self.clones.len(), allowed.clones),
            ("restarts", self.restarts.len(), allowed.restarts),
        ];
        let over = counts.iter().filter(|(_, count, most)| count > most);
        let over: Vec<_> =
            over.map(|(what, count, most)| format!("{what}: {count}, declared {most}")).collect();
        ensure!(over.is_empty(), "undeclared {} ({self})", over.join("; "));
        Ok(())
    }
}

impl fmt::Display for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (clones, restarts) = (self.clones.values(), self.restarts.values());
        let rewinds = self.replacements.iter().filter(|id| !self.clones.contains_key(id)).count();
        write!(
            f,
            "elections {:?}, {rewinds} rewinds, clones {clones:?}, restarts {restarts:?}",
            self.elections()
        )
    }
}

pub(crate) fn restart_count(pod: &Value) -> u64 {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|list| items(&pod["status"][list]));
    lists.into_iter().flatten().filter_map(|container| container["restartCount"].as_u64()).sum()
}

fn check_status(cluster: &Value) -> Result<()> {
    let status: PgClusterStatus = serde_json::from_value(cluster["status"].clone())?;
    // Any other generation is the schema's default, or a test's forgery.
    let generations = 1..=cluster["metadata"]["generation"].as_i64().unwrap_or(0);
    if status.observed_generation.is_some_and(|observed| generations.contains(&observed)) {
        let broken = broken_rules(&status);
        ensure!(broken.is_empty(), "its status broke the rules {broken:?}: {}", cluster["status"]);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn complaint(kind: Kind, objects: &[Value]) -> Option<String> {
        let mut seen = Seen::default();
        objects.iter().for_each(|object| seen.note(kind, object));
        seen.check(Allowed::default()).err().map(|error| error.to_string())
    }

    fn pod(report: Value) -> Value {
        json!({"metadata": {"name": "shop-1", "annotations": {REPORT_ANNOTATION: report.to_string()}}})
    }

    #[test]
    fn only_a_clone_over_a_working_copy_counts_even_if_its_state_was_never_reported() {
        let (first, second, other_claim) = ("0000000100000007", "0000000200000007", "0000000300000008");
        let streams = |id, cloned| pod(json!({"id": id, "state": "Streaming", "cloned": cloned}));
        let new =
            [pod(json!({"id": first, "state": "Cloning"})), streams(first, first), streams(first, first)];
        let then = |next| complaint(Kind::POD, &[&new[..], &[next]].concat());
        assert_eq!(then(streams(second, first)), None, "a rewind");
        assert_eq!(then(streams(other_claim, other_claim)), None);
        assert!(then(streams(second, second)).unwrap().starts_with("undeclared clones: 1, declared 0"));
    }

    #[test]
    fn a_status_of_the_operators_that_breaks_a_rule_fails_the_test_though_a_later_one_does_not() {
        let cluster = |observed| json!({"metadata": {"name": "shop", "generation": 1}, "status": {"observedGeneration": observed}});
        assert_eq!(complaint(Kind::CLUSTER, &[cluster(-1)]), None);
        let complaint = complaint(Kind::CLUSTER, &[cluster(1), cluster(-1)]).unwrap();
        assert!(
            complaint.starts_with("shop: its status broke the rules [\"all five conditions"),
            "{complaint}"
        );
    }
}
