//! The dry run of a new pod.

use serde_json::{Value, json};

use super::{assert_says, condition};
use crate::fixture::{Sim, deleted};
use crate::plan::{DryRun, DryRunResult};

const NOTHING: [&str; 0] = [];

fn forbids(_: &DryRun) -> DryRunResult {
    DryRunResult::Refused("violates PodSecurity".into())
}

#[test]
fn a_template_that_yields_no_pod_stays_off_the_stateful_set_and_holds_up_nothing_else() {
    let mut sim = Sim::healthy(json!({}));
    let revision = sim.snapshot.update_revision().unwrap().to_owned();
    sim.admission = forbids;
    sim.edit(json!({"pod": {"labels": {"a": "b"}}, "parameters": {"shared_buffers": "1GB"}, "replicas": 4}));
    assert_eq!(sim.converge(), NOTHING);
    assert_eq!((sim.snapshot.update_revision(), sim.snapshot.count()), (Some(&*revision), 4));
    assert_eq!(sim.snapshot.config().unwrap().parameters.get("shared_buffers"), None);
    assert_says(&sim, "Ready", "False PodRefused: shop-3 is left as it is");
    assert!(condition(&sim, "Ready").contains("violates PodSecurity"));

    sim.edit(json!({"pod": null}));
    assert_eq!(sim.converge(), NOTHING);
    assert_says(&sim, "Ready", "True");
}

#[test]
fn a_cluster_hibernates_whatever_its_template() {
    let mut sim = Sim::healthy(json!({}));
    sim.admission = forbids;
    sim.edit(json!({"pod": {"labels": {"a": "b"}}, "replicas": 0}));
    sim.converge();
    assert_says(&sim, "Ready", "True Hibernated");
}

#[test]
fn each_pod_gets_its_own_dry_run_and_no_answer_is_no_consent() {
    let dry_runs: [fn(&DryRun) -> DryRunResult; 2] =
        [forbids, |_| DryRunResult::Unknown("a webhook is down".into())];
    for answer in dry_runs {
        let mut sim = Sim::healthy(json!({}));
        sim.edit(json!({"image": "postgres:17.9"}));
        assert_eq!(deleted(&sim.settle()), ["shop-2"]);
        sim.admission = answer;
        assert_eq!(sim.converge(), NOTHING);
        assert_says(&sim, "Ready", "False PodRefused: shop-1 ");
        sim.admission = |_| DryRunResult::Accepted;
        assert_eq!(sim.converge(), ["shop-1", "shop-0"]);
    }
}

/// Three pods of one CPU fill the quota `first`, and one is to become `cpu`. Returns `Ready`.
fn under_quota(cpu: &str, second: Value) -> String {
    let mut sim = Sim::healthy(json!({"resources": {"requests": {"cpu": "1"}}}));
    let first = json!({"hard": {"count/pods": "3"}, "used": {"count/pods": "3"}});
    let quota =
        |name, status| serde_json::from_value(json!({"metadata": {"name": name}, "status": status})).unwrap();
    sim.snapshot.quotas = vec![quota("first", first), quota("second", second)];
    sim.admission = |_| {
        let detail = "first, requested: count/pods=1, used: count/pods=3, limited: count/pods=3";
        DryRunResult::Refused(format!("pods \"shop-2\" is forbidden: exceeded quota: {detail}"))
    };
    sim.edit(json!({"image": "postgres:17.9", "resources": {"requests": {"cpu": cpu}}}));
    sim.converge();
    condition(&sim, "Ready")
}

#[test]
fn the_old_pods_share_of_every_quota_counts_as_free() {
    let cpu = |hard| json!({"hard": {"cpu": hard}, "used": {"cpu": "3"}});
    for (wanted, hard, fits) in [("1", "3", true), ("2", "4", true), ("2001m", "4", false), ("1", "2", false)]
    {
        let ready = under_quota(wanted, cpu(hard));
        let words =
            format!("quota second even without the old pod: cpu is limited to {hard}, and 3 is in use");
        assert_eq!((ready.starts_with("True"), ready.contains(&words)), (fits, !fits), "{wanted}: {ready}");
    }
}
