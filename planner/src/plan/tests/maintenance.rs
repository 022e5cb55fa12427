//! What waits for the maintenance window, and what does not.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pgkeel_common::agent::Problem;
use pgkeel_common::agent::backup::Location;
use pgkeel_common::agent::upgrade::{InitdbOptions, UpgradeResult};
use pgkeel_common::api::Maintenance;
use pgkeel_common::conditions::{CHANGES_PENDING, READY};
use pgkeel_common::reason::Reason;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::archiving::{give_pvc, volume};
use super::upgrade::{CHECK, checking, ends};
use super::{assert_says, condition};
use crate::fixture::{Sim, deleted};
use crate::kind::Kind;
use crate::operation::fixture::started;
use crate::plan::{DryRun, DryRunResult};

const NOTHING: [&str; 0] = [];
const ROLLOUT: [&str; 3] = ["shop-2", "shop-1", "shop-0"];
/// The simulation begins 42 hours earlier, on a Friday.
const OPENS: Timestamp = Timestamp::constant(1_800_151_200, 0);

pub fn window() -> Value {
    json!({"maintenance": {"schedule": "0 3 * * 0", "duration": "2h", "timeZone": "Europe/Oslo"}})
}

fn closed(mut spec: Value) -> Sim {
    json_patch::merge(&mut spec, &window());
    Sim::healthy(spec)
}

/// The cluster is ready, and exactly these changes wait.
#[track_caller]
pub fn assert_pending(sim: &Sim, changes: &[&str]) {
    assert_says(sim, READY, "True");
    assert_says(
        sim,
        CHANGES_PENDING,
        if changes.is_empty() { "False NonePending" } else { "True AwaitingWindow" },
    );
    assert_eq!(sim.status().pending_changes.map(|it| it.changes).unwrap_or_default(), changes);
}

fn parameter(sim: &Sim, name: &str) -> Option<String> {
    sim.snapshot.config().unwrap().parameters.remove(name)
}

#[test]
fn a_rollout_waits_until_the_window_opens_and_the_rest_of_the_edit_does_not() {
    let mut sim = closed(json!({}));
    sim.edit(
        json!({"image": "postgres:17.9", "parameters": {"work_mem": "9MB"}, "roles": [{"name": "report"}]}),
    );
    assert_eq!(sim.converge(), NOTHING);
    assert_eq!(parameter(&sim, "work_mem").as_deref(), Some("9MB"));
    assert!(sim.snapshot.config().unwrap().roles.iter().any(|role| role.name == "report"));
    assert_pending(&sim, &["Replacing shop-0, shop-1, shop-2, each because its template has changed."]);
    assert!(
        condition(&sim, CHANGES_PENDING).contains("at 2027-01-17T02:00:00Z (Sunday 03:00 in Europe/Oslo):")
    );
    assert_eq!(sim.status().pending_changes.unwrap().until.0, OPENS);

    sim.now = OPENS - SignedDuration::from_secs(1);
    assert_eq!(sim.planned(), NOTHING);
    sim.now = OPENS;
    assert_says(&sim, READY, "False RollingOut");
    assert_eq!(sim.converge(), ROLLOUT);
    assert_pending(&sim, &[]);

    let idle = sim.status();
    sim.snapshot.cluster.status = Some(idle.clone());
    sim.now += SignedDuration::from_hours(3);
    assert_eq!(sim.status(), idle);
}

#[test]
fn an_edit_that_is_reverted_before_the_window_restarts_nothing() {
    let mut sim = closed(json!({}));
    for (image, connections) in [("postgres:17.9", json!(50)), ("postgres:17", Value::Null)] {
        sim.edit(json!({"image": image, "parameters": {"max_connections": connections}}));
        assert_eq!(sim.converge(), NOTHING);
    }
    assert_pending(&sim, &[]);
    sim.now = OPENS;
    assert_eq!(sim.converge(), NOTHING);
}

#[test]
fn a_rollout_that_the_windows_end_overtakes_goes_on_in_the_next() {
    let mut sim = closed(json!({}));
    sim.edit(json!({"image": "postgres:17.9"}));
    sim.now = OPENS;
    assert_eq!(deleted(&sim.settle()), ["shop-2"]);
    sim.now += SignedDuration::from_hours(2);
    assert_eq!(sim.converge(), NOTHING);
    assert_pending(&sim, &["Replacing shop-0, shop-1, each because its template has changed."]);
    sim.now = OPENS + SignedDuration::from_hours(7 * 24);
    assert_eq!(sim.converge(), ["shop-1", "shop-0"]);
}

#[test]
fn a_limit_reaches_no_agent_before_the_window_and_its_rollout_is_then_finished() {
    let mut sim = closed(json!({"parameters": {"Max_Connections": 120}}));
    sim.edit(json!({"parameters": {"Max_Connections": null, "max_connections": 200, "max_wal_senders": 32}}));
    sim.converge();
    assert_eq!(parameter(&sim, "max_connections").as_deref(), Some("120"));
    assert_pending(&sim, &["A restart for max_connections."]);

    sim.now = OPENS;
    sim.converge();
    assert_eq!(parameter(&sim, "max_connections").as_deref(), Some("200"));
    (0..3).for_each(|it| sim.report(it).pending_restart = vec!["max_connections".into()]);
    sim.now += SignedDuration::from_hours(2);
    assert_eq!(sim.converge(), ROLLOUT);
}

#[test]
fn a_setting_waits_unless_a_standby_needs_the_primarys_restart_to_lower_its_limits() {
    let mut sim = closed(json!({}));
    sim.edit(json!({"parameters": {"shared_buffers": "200MB"}}));
    sim.converge();
    sim.report(0).pending_restart = vec!["shared_buffers".into()];
    assert_pending(&sim, &["Replacing shop-0, because shared_buffers needs a restart."]);
    sim.report(1).applied = None;
    assert_eq!(sim.planned(), ["delete Pod shop-0"]);
}

#[test]
fn a_limit_that_repairs_the_cluster_goes_at_once() {
    let faults: [fn(&mut Sim); 2] = [
        |sim| (0..3).for_each(|it| sim.instance(it).ready = false),
        |sim| {
            let message = "spec.parameters.max_connections: the data needs 100".into();
            sim.report(0).problems = vec![Problem { reason: Reason::SettingInUse, message }];
        },
    ];
    for fault in faults {
        let mut sim = closed(json!({"parameters": {"max_connections": 50}}));
        fault(&mut sim);
        sim.edit(json!({"parameters": {"max_connections": 100}}));
        sim.settle();
        assert_eq!(parameter(&sim, "max_connections").as_deref(), Some("100"));
    }
}

#[test]
fn a_pod_that_does_not_serve_is_replaced_at_once_and_no_other_follows() {
    let faults: [fn(&mut Sim); 4] = [
        |sim| sim.never_starts(1),
        |sim| sim.instance(1).running = false,
        |sim| sim.instance(1).ready = false,
        |sim| {
            sim.report(1).problems = vec![Problem { reason: Reason::CollationChanged, message: "no".into() }]
        },
    ];
    for fault in faults {
        let mut sim = closed(json!({}));
        sim.edit(json!({"image": "postgres:17.9"}));
        sim.converge();
        fault(&mut sim);
        assert_eq!(sim.converge(), ["shop-1"]);
        assert_pending(&sim, &["Replacing shop-0, shop-2, each because its template has changed."]);
    }
}

#[test]
fn the_operation_restart_goes_at_once_and_takes_what_waits_along() {
    let mut sim = closed(json!({}));
    sim.settings.agent_image = "pgkeel:2".into();
    sim.edit(json!({"parameters": {"max_connections": 200}}));
    assert_eq!(sim.converge(), NOTHING);
    sim.snapshot.operations = vec![started("now", json!({"restart": {}}), &sim.snapshot.topology)];
    assert_eq!(sim.converge(), ROLLOUT);
    sim.snapshot.operations.clear();
    assert_eq!(parameter(&sim, "max_connections").as_deref(), Some("200"));
    assert_pending(&sim, &[]);
}

#[test]
fn a_resize_goes_at_once_unless_it_needs_a_new_pod() {
    let cpu = |cpu| json!({"resources": {"requests": {"cpu": cpu}}});
    let mut sim = closed(cpu("1"));
    sim.edit(cpu("2"));
    assert_eq!(sim.converge(), NOTHING);
    assert_eq!(sim.instance(0).size.applied.to_string(), sim.new_size().asked.to_string());
    assert_pending(&sim, &[]);

    sim.admission = |asked| match asked {
        DryRun::Resize { .. } => DryRunResult::Refused("not here".into()),
        _ => DryRunResult::Accepted,
    };
    sim.edit(cpu("3"));
    assert_eq!(sim.converge(), NOTHING);
    assert_pending(
        &sim,
        &["Replacing shop-0, shop-1, shop-2, each because it cannot be resized in place: not here."],
    );
    sim.now = OPENS;
    assert_eq!(sim.converge(), ROLLOUT);
}

#[test]
fn more_memory_for_postgres_waits_until_the_pods_have_it() {
    let spec = |memory, buffers, work_mem| {
        json!({"resources": {"limits": {"memory": memory}},
            "parameters": {"shared_buffers": buffers, "work_mem": work_mem}})
    };
    let values = |sim: &Sim| ["shared_buffers", "work_mem"].map(|name| parameter(sim, name).unwrap());
    let mut sim = closed(spec("512Mi", "128MB", "8MB"));
    sim.edit(spec("4Gi", "1GB", "4MB"));
    sim.edit(json!({"pod": {"labels": {"new": "pods"}}}));
    assert_eq!(sim.converge(), NOTHING);
    assert_eq!(values(&sim), ["128MB", "4MB"]);
    assert_pending(
        &sim,
        &[
            "Raising shared_buffers, once every pod has its new memory.",
            "Replacing shop-0, shop-1, shop-2, each because its template has changed.",
        ],
    );
    sim.now = OPENS;
    assert_eq!(sim.converge(), ROLLOUT);
    assert_eq!(values(&sim), ["1GB", "4MB"]);

    let mut sim = closed(spec("512Mi", "128MB", "8MB"));
    sim.edit(spec("4Gi", "1GB", "64MB"));
    assert_eq!(sim.converge(), NOTHING);
    assert_eq!(sim.instance(0).size.applied.to_string(), sim.new_size().asked.to_string());
    assert_eq!(values(&sim), ["1GB", "64MB"]);
}

#[test]
fn instances_and_poolers_move_to_the_current_agent_and_to_a_new_mode_in_the_window() {
    let mut sim = super::pooler::pooled();
    sim.edit(window());
    sim.settings.agent_image = "pgkeel:2".into();
    assert_eq!(sim.converge(), NOTHING);
    let agent = "The move to the agent of pgkeel:2.";
    assert_pending(&sim, &[agent, "Replacing the pooler's pods, for the current agent."]);

    let pooler =
        |sim: &Sim| sim.snapshot.object(Kind::StatefulSet, "shop-pooler").unwrap().data["spec"].to_string();
    let before = pooler(&sim);
    sim.edit(json!({"pooler": {"mode": "Session", "image": "pgbouncer:9"}}));
    sim.converge();
    assert_eq!(pooler(&sim), before);
    let mode = "Replacing the pooler's pods, for the mode Session.";
    assert_pending(&sim, &[mode, agent, "Replacing the pooler's pods, for their new template."]);

    sim.now = OPENS;
    assert_eq!(sim.converge(), ROLLOUT);
    assert_says(&sim, "AgentCurrent", "True");
    assert!(["pgkeel:2", "Session", "pgbouncer:9"].iter().all(|word| pooler(&sim).contains(word)));
}

#[test]
fn a_pooler_that_cannot_run_is_repaired_at_once() {
    let mut sim = super::pooler::pooled();
    sim.edit(window());
    let problem = Problem { reason: Reason::ImagePullFailed, message: "no".into() };
    sim.snapshot.topology.poolers.values_mut().next().unwrap().pod_problem = Some(problem);
    sim.edit(json!({"pooler": {"image": "pgbouncer:9"}}));
    assert!(sim.settle().contains(&"apply StatefulSet shop-pooler".to_owned()));
}

#[test]
fn wal_goes_to_the_old_repository_until_the_window_and_a_move_that_has_begun_is_finished() {
    let mut sim = Sim::new(window());
    give_pvc(&mut sim, "a");
    give_pvc(&mut sim, "b");
    sim.edit(json!({"backup": {"repository": volume("a")}}));
    sim.converge();
    sim.edit(json!({"backup": {"repository": volume("b"), "archiveTimeoutSeconds": 5}}));
    assert_eq!(sim.converge(), NOTHING);
    let told = sim.snapshot.config().unwrap().archiving.unwrap();
    assert_eq!((told.location, told.timeout_seconds), (Location::Directory("/pgrepository".into()), 5));
    assert_pending(&sim, &["Backups to PVC b, which only new pods can mount."]);

    sim.now = OPENS;
    assert_eq!(deleted(&sim.settle()), ["shop-2"]);
    sim.now += SignedDuration::from_hours(2);
    assert_eq!(sim.converge(), ["shop-1", "shop-0"]);
}

#[test]
fn an_upgrade_is_checked_at_once_and_again_in_the_window_and_only_then_stops_the_cluster() {
    let passed = json!(UpgradeResult::Passed(InitdbOptions::default()));
    let upgrade = "The upgrade to PostgreSQL 18, with any edit of parameters, resources and pod.";
    let mut sim = checking(window());
    assert_pending(&sim, &[&format!("{upgrade} Its check is running.")]);
    assert!(sim.plan().polls);
    assert_eq!(ends(&mut sim, CHECK, passed.clone()), NOTHING);
    sim.now += SignedDuration::from_hours(1);
    sim.snapshot.operations = vec![started("now", json!({"restart": {}}), &sim.snapshot.topology)];
    assert_eq!(sim.converge(), ROLLOUT);
    sim.snapshot.operations.clear();
    assert_pending(&sim, &[upgrade]);

    sim.now = OPENS;
    assert_eq!(sim.settle(), ["delete Pod shop-upgrade-check", "create Pod shop-upgrade-check"]);
    ends(&mut sim, CHECK, passed);
    sim.now += SignedDuration::from_hours(2);
    assert_eq!(sim.snapshot.count(), 0);
    sim.snapshot.topology.instances.clear();
    ends(&mut sim, "shop-upgrade", json!(UpgradeResult::Converted(String::new())));
    assert_eq!((sim.snapshot.config().unwrap().major, sim.snapshot.count()), (18, 3));

    let mut sim = checking(window());
    ends(&mut sim, CHECK, json!(UpgradeResult::Failed("a regproc".into())));
    assert_says(&sim, "Stalled", "True UpgradeCheckFailed");
    assert_says(&sim, CHANGES_PENDING, "True AwaitingWindow");
}

#[test]
fn an_extension_that_needs_the_waiting_image_leaves_the_cluster_ready() {
    let mut sim = closed(json!({}));
    sim.edit(json!({"image": "postgres:17.9"}));
    sim.converge();
    sim.report(0).problems = vec![Problem { reason: Reason::ExtensionFailed, message: "no vector".into() }];
    assert_says(&sim, READY, "True");
    assert_says(&sim, "Provisioned", "False ExtensionFailed");
    sim.edit(json!({"image": "postgres:17"}));
    sim.settle();
    assert_says(&sim, READY, "False ExtensionFailed");
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_window_panics_and_a_closed_one_is_open_at_the_time_that_it_names(
        schedule in r"([0-5]?[0-9]|\*/[1-9]) ([0-3]|23|\*) (\*|[1-9]|L) \* (\*|[0-7])|\PC{0,12}",
        duration in r"[1-9][0-9]?[smhdw]|[-+P]?[0-9]{0,20}[.:T]?[0-9a-z ]{0,6}",
        zone in r"Europe/Oslo|America/Santiago|Australia/Lord_Howe|Antarctica/Troll|\PC{0,8}",
        second in 1_700_000_000..2_500_000_000_i64,
    ) {
        let window = Maintenance { schedule, duration, time_zone: Some(zone) };
        let now = Timestamp::constant(second, 0);
        if let Some(opening) = window.closed_until(now) {
            prop_assert!(opening.at > now && window.closed_until(opening.at).is_none());
        }
    }
}
