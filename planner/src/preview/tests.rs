use pgkeel_common::annotations::ACCEPTED_SPEC;
use serde_json::{Value, json};

use super::simulation::{self, Simulated};
use super::{Impact, Preview};
use crate::fixture::Sim;
use crate::kind::Kind;
use crate::plan::{DryRun, DryRunResult};

fn preview(sim: &Sim) -> Preview {
    let mut snapshot = sim.snapshot.clone();
    loop {
        match simulation::run(&snapshot, &sim.settings, sim.now).unwrap() {
            Simulated::Done(preview) => return preview,
            Simulated::NeedsDryRun(dry_run) => {
                let answer = (sim.admission)(&dry_run);
                snapshot.dry_runs.push((dry_run, answer));
            }
        }
    }
}

fn edited(fields: Value) -> Sim {
    let mut sim =
        Sim::healthy(json!({"resources": {"requests": {"cpu": "1"}}, "parameters": {"work_mem": "8MB"}}));
    sim.edit(fields);
    sim
}

fn impacts(sim: &Sim) -> Vec<Impact> {
    preview(sim).effects.iter().map(|effect| effect.impact).collect()
}

#[test]
fn an_edit_is_said_to_restart_exactly_if_the_operator_then_replaces_pods() {
    use Impact::{Nothing, Reload, Resize, Restart, Scale, Update};
    for (fields, expected) in [
        (json!({"parameters": {"work_mem": "8192kB"}, "deletionProtection": true}), vec![Nothing]),
        (json!({"parameters": {"work_mem": "16MB"}}), vec![Reload]),
        (json!({"monitoring": {"queries": [{"name": "one", "sql": "select 1 as value"}]}}), vec![Reload]),
        (json!({"roles": [{"name": "report"}]}), vec![Update, Reload]),
        (json!({"secrets": {"keys": {"server": "{host}"}}}), vec![Update]),
        (json!({"databases": [{"name": "sales", "readers": ["app"]}]}), vec![Reload]),
        (json!({"services": {"replica": {"type": "NodePort"}}}), vec![Update]),
        (json!({"resources": {"requests": {"cpu": "2"}}}), vec![Resize]),
        (json!({"resources": null}), vec![Restart]),
        (json!({"image": "postgres:17.6"}), vec![Restart]),
        (json!({"pod": {"serviceAccountAnnotations": {"a": "b"}}}), vec![Update, Restart]),
        (json!({"replicas": 5}), vec![Scale]),
        (json!({"replicas": 4, "image": "postgres:17.6"}), vec![Scale, Restart]),
    ] {
        let mut sim = edited(fields.clone());
        assert_eq!(impacts(&sim), expected, "{fields}");
        assert_eq!(!sim.converge().is_empty(), expected.contains(&Restart), "{fields}");
    }
}

#[test]
fn a_restart_names_the_pods_in_their_order_and_the_switchover() {
    let mut sim = edited(json!({"image": "postgres:17.6"}));
    let said = preview(&sim).effects.remove(0).message;
    assert!(said.starts_with(&format!("Replaces {},", sim.converge().join(", then "))), "{said}");
    assert!(said.contains("The primary shop-0 goes last, with a switchover"), "{said}");
}

#[test]
fn a_setting_that_is_read_at_start_turns_a_resize_into_a_restart() {
    let mut sim = edited(json!({"parameters": {"shared_buffers": "256MB"}}));
    assert!(preview(&sim).effects[0].message.contains("shared_buffers needs a restart"));
    sim.edit(json!({"resources": {"requests": {"cpu": "2"}}}));
    assert_eq!(impacts(&sim), [Impact::Restart]);
}

#[test]
fn the_dry_runs_of_the_api_server_count() {
    let mut sim = edited(json!({"resources": {"requests": {"cpu": "2"}}}));
    sim.admission = |dry_run| match dry_run {
        DryRun::Resize { .. } => DryRunResult::Refused("not here".to_owned()),
        _ => DryRunResult::Accepted,
    };
    assert!(preview(&sim).effects[0].message.contains("cannot be resized in place: not here"));
    sim.admission = |_| DryRunResult::Refused("over the limit".to_owned());
    assert_eq!(impacts(&sim), [Impact::Refusal]);
    assert!(preview(&sim).effects[0].message.contains("over the limit"));
}

#[test]
fn a_paused_cluster_shows_what_waits() {
    let shown = preview(&edited(json!({"paused": true, "image": "postgres:17.6"})));
    assert_eq!(shown.impact(), Impact::Restart);
    assert!(shown.notes[0].starts_with("spec.paused is true"), "{shown:?}");
}

#[test]
fn a_creation_a_promotion_and_an_upgrade_are_named() {
    assert_eq!(impacts(&Sim::new(json!({}))), [Impact::Creation]);
    let upgraded = edited(json!({"image": "postgres:18", "upgrade": {"toVersion": 18}}));
    assert_eq!(preview(&upgraded).impact(), Impact::Upgrade);
    assert_eq!(impacts(&edited(json!({"image": "postgres:16"}))), [Impact::Refusal]);

    let mut sim = edited(json!({}));
    let mut following = json!(sim.snapshot.accepted_spec());
    following["standby"] = json!({"host": "old-db", "credentialsSecretRef": {"name": "old-db"}});
    let annotations = json!({ACCEPTED_SPEC.key: following.to_string()});
    sim.tamper(Kind::StatefulSet, "shop", json!({"metadata": {"annotations": annotations}}));
    assert_eq!(preview(&sim).impact(), Impact::Promotion);
}

#[test]
fn a_lower_limit_restarts_the_primary_first_and_in_place() {
    let said = |before: Value, after: Value| {
        let mut sim = Sim::healthy(before);
        sim.edit(after);
        preview(&sim).effects.into_iter().map(|effect| effect.message).collect::<Vec<_>>()
    };
    let connections = |count: Value| json!({"parameters": {"max_connections": count}});
    for (before, after) in [(json!(null), json!(50)), (json!(200), json!(null))] {
        let said = said(connections(before), connections(after));
        assert!(said[0].starts_with("The primary shop-0 restarts first, in place"), "{said:?}");
        assert!(said[1].starts_with("Replaces shop-2, then shop-1, each because"), "{said:?}");
        assert!(said.len() == 2 && !said[1].contains("switchover"), "{said:?}");
    }
    assert_eq!(said(json!({"replicas": 1}), connections(json!(50))).len(), 1);
    assert_eq!(said(json!({}), connections(json!(100))), ["No instance is disturbed."]);
    assert!(said(json!({}), connections(json!(200)))[0].contains("shop-0 goes last"));
    let both = said(json!({}), json!({"parameters": {"max_connections": 50, "shared_buffers": "64MB"}}));
    assert!(
        both[0].contains("shop-0 goes last") && both[1].starts_with("The new primary then restarts"),
        "{both:?}"
    );
}

#[test]
fn a_growth_says_that_the_stateful_set_is_replaced_and_no_pod() {
    let shown = preview(&edited(json!({"storage": {"size": "2Gi"}, "replicas": 4})));
    assert_eq!(Vec::from_iter(shown.effects.iter().map(|it| it.impact)), [Impact::Update, Impact::Scale]);
    assert!(shown.effects[0].message.contains("new PVCs have 2Gi"), "{shown:?}");
}

#[test]
fn an_edit_of_the_pooler_says_whether_its_sessions_end() {
    for (pooler, impact, words) in [
        (json!({"holdSeconds": 5}), Impact::Reload, "The pooler reloads"),
        (json!({"replicas": 1}), Impact::Scale, "from 2 to 1 pods. The sessions"),
        (json!({"image": "pgbouncer:1.25"}), Impact::Restart, "one at a time. Their clients' sessions end"),
        (json!({"mode": "Session"}), Impact::Restart, "one at a time. Their clients' sessions end"),
        (Value::Null, Impact::Update, "The pooler is removed"),
    ] {
        let mut sim = Sim::healthy(json!({"pooler": {"mode": "Transaction"}}));
        sim.edit(json!({"pooler": pooler}));
        let found = preview(&sim);
        assert!(
            found.impact() == impact && found.effects.last().unwrap().message.contains(words),
            "{found:#?}"
        );
    }
    let added = preview(&edited(json!({"pooler": {"mode": "Session"}})));
    assert!(
        matches!(&added.effects[..], [it] if it.message.starts_with("A pooler in Session mode")),
        "{added:#?}"
    );
}

#[test]
fn another_store_or_new_keys_are_a_reload_that_says_what_follows() {
    let mut sim = Sim::healthy(json!({"backup": {"repository": {"s3": {"bucket": "b"}}}}));
    let mut moved = sim.clone();
    moved.edit(json!({"backup": {"repository": {"s3": null, "gcs": {"bucket": "b"}}}}));
    assert_eq!((impacts(&moved), preview(&moved).notes), (vec![Impact::Reload], vec![]));
    moved.report(1).encrypts = false;
    assert!(preview(&moved).notes.concat().contains("the agent in shop-1 is from before"));

    sim.edit(json!({"backup": {"repository": {"encryption": {"keySecretRef": {"name": "age"}}}}}));
    assert_eq!(impacts(&sim), [Impact::Reload]);
    assert!(preview(&sim).notes.concat().contains("What is already stored stays"));
}

#[test]
fn scheduling_increments_disturbs_no_instance_and_other_workers_are_a_reload() {
    let mut sim =
        Sim::healthy(json!({"backup": {"repository": {"s3": {"bucket": "b"}}, "schedule": "0 2 * * 0"}}));
    sim.edit(json!({"backup": {"incrementalSchedule": "0 2 * * *"}}));
    assert_eq!(impacts(&sim), [Impact::Nothing]);
    assert!(preview(&sim).notes.concat().starts_with("Increments follow the new schedule"));
    sim.converge();
    sim.edit(json!({"backup": {"parallelism": 4}}));
    assert_eq!((impacts(&sim), preview(&sim).notes), (vec![Impact::Reload], vec![]));
}

#[test]
fn what_waits_for_the_maintenance_window_says_until_when() {
    let until = |sim: &Sim| {
        let effects = preview(sim).effects.into_iter();
        effects.map(|it| (it.impact, it.waits_until.map(|time| time.to_string()))).collect::<Vec<_>>()
    };
    let sunday = Some("2027-01-17T03:00:00Z".to_owned());
    let mut sim = edited(json!({"maintenance": {"schedule": "0 3 * * 0", "duration": "2h"}}));
    assert_eq!(until(&sim), [(Impact::Update, None)]);
    sim.converge();
    sim.edit(json!({"parameters": {"work_mem": "9MB", "max_connections": 200}}));
    assert_eq!(until(&sim), [(Impact::Reload, None), (Impact::Restart, sunday.clone())]);
    assert!(preview(&sim).effects[1].message.ends_with("maintenance window at 2027-01-17T03:00:00Z."));
    sim.converge();
    sim.edit(json!({"resources": {"requests": {"cpu": "2"}}}));
    assert_eq!(until(&sim), [(Impact::Resize, None), (Impact::Restart, sunday.clone())]);
    sim.converge();
    sim.edit(json!({"maintenance": null}));
    assert_eq!(until(&sim), [(Impact::Update, None), (Impact::Restart, None)]);
    sim.edit(json!({"maintenance": {"schedule": "0 3 * * 0", "duration": "2h"}, "image": "postgres:18", "upgrade": {"toVersion": 18}}));
    assert_eq!(until(&sim), [(Impact::Upgrade, sunday)]);
}
