use k8s_openapi::jiff::SignedDuration;
use pgkeel_common::agent::{ElectionSummary, Problem, State};
use pgkeel_common::conditions::{self, AVAILABLE, DURABLE, READY, RECONCILING, STALLED};
use pgkeel_common::names::Names;
use pgkeel_common::reason::Reason;
use pgkeel_protocol::{Cause, Lsn, Position, Term, Timeline};
use serde_json::json;

use crate::event::observed;
use crate::fixture::{NOW, Sim};
use crate::kind::Kind;
use crate::snapshot::topology::Instance;
use crate::status::Failure;

/// A condition as `True Reason`.
fn says(sim: &Sim, type_: &str) -> String {
    let status = sim.status();
    let condition = conditions::find(&status.conditions, type_).unwrap();
    format!("{} {}", condition.status, condition.reason)
}

fn message(sim: &Sim, type_: &str) -> String {
    conditions::find(&sim.status().conditions, type_).unwrap().message.clone()
}

#[test]
fn a_healthy_cluster_is_ready_and_its_status_does_not_move_with_time() {
    let mut sim = Sim::healthy(json!({}));
    assert_eq!(
        [READY, AVAILABLE, DURABLE].map(|it| says(&sim, it)),
        ["True Ready", "True PrimaryServing", "True Synchronous"]
    );
    let status = sim.status();
    assert_eq!(
        (status.primary.as_deref(), status.term, status.ready_replicas),
        (Some("shop-0"), Some(1), Some(3))
    );
    assert_eq!(status.voters, ["shop-1", "shop-2"]);
    sim.snapshot.cluster.status = Some(status.clone());
    sim.now += SignedDuration::from_hours(24);
    assert_eq!(sim.status(), status);
}

#[test]
fn no_edit_is_ready_before_it_is_in_force() {
    let edits = [
        json!({"replicas": 4}),
        json!({"replicas": 2}),
        json!({"replicas": 0}),
        json!({"image": "postgres:17.9"}),
        json!({"parameters": {"work_mem": "8MB"}}),
        json!({"durability": "Required"}),
        json!({"roles": [{"name": "report"}]}),
    ];
    for edit in edits {
        let mut sim = Sim::healthy(json!({}));
        sim.edit(edit.clone());
        assert!(says(&sim, RECONCILING).starts_with("True"), "{edit}");
        sim.settle();
        assert!(says(&sim, RECONCILING).starts_with("True"), "{edit}");
        sim.converge();
        assert!(says(&sim, READY).starts_with("True"), "{edit}: {}", message(&sim, READY));
    }
}

#[test]
fn one_instance_is_ready_and_not_durable() {
    let sim = Sim::healthy(json!({"replicas": 1}));
    assert_eq!([says(&sim, READY), says(&sim, DURABLE)], ["True Ready", "False SingleInstance"]);
}

#[test]
fn a_hibernated_cluster_is_ready_and_not_available() {
    let sim = Sim::healthy(json!({"replicas": 0}));
    assert_eq!([says(&sim, READY), says(&sim, AVAILABLE)], ["True Hibernated", "False Hibernated"]);
}

#[test]
fn required_durability_without_a_voter_is_not_available() {
    let mut sim = Sim::healthy(json!({"durability": "Required"}));
    sim.snapshot.topology.record.as_mut().unwrap().voters.clear();
    assert_eq!([says(&sim, AVAILABLE), says(&sim, DURABLE)], ["False NoStandby", "True NoStandby"]);
}

#[test]
fn a_primary_that_its_service_does_not_select_is_not_available() {
    let mut sim = Sim::healthy(json!({}));
    sim.snapshot.topology.routed_to = Some("none".into());
    assert_eq!((says(&sim, AVAILABLE).as_str(), sim.status().primary), ("False PrimaryNotReady", None));
}

#[test]
fn the_last_word_of_a_dead_primary_is_not_believed() {
    let mut sim = Sim::healthy(json!({}));
    let dead = sim.instance(0).clone();
    sim.snapshot.topology.record = crate::fixture::topology(3, 1, 2).record;
    sim.run_pods();
    *sim.instance(0) = dead;
    let status = sim.status();
    assert_eq!((status.primary.as_deref(), status.ready_replicas), (Some("shop-1"), Some(2)));
    assert_eq!(
        (status.instances[0].state.as_deref(), status.phase.as_deref()),
        (Some("NotReady"), Some("Degraded"))
    );
}

#[test]
fn an_election_that_cannot_end_names_who_is_awaited_and_the_way_out() {
    let mut sim = Sim::healthy(json!({}));
    sim.open_election(&["shop-2"]);
    assert_eq!(sim.status().awaited, ["shop-2"]);
    assert_eq!([says(&sim, READY), says(&sim, AVAILABLE)], ["False AwaitingInstances"; 2]);
    let message = message(&sim, READY);
    assert!(message.contains("without shop-2") && message.contains("term 2 and acceptDataLoss"), "{message}");
}

#[test]
fn an_instance_that_is_being_rebuilt_is_named() {
    let mut sim = Sim::healthy(json!({}));
    (sim.instance(1).ready, sim.report(1).state) = (false, State::Cloning);
    assert_eq!([says(&sim, READY), says(&sim, AVAILABLE)], ["False InstanceCloning", "True PrimaryServing"]);
    assert!(message(&sim, READY).starts_with("shop-1 "));
}

#[test]
fn an_instance_whose_disk_hangs_is_not_said_to_start() {
    let mut sim = Sim::healthy(json!({}));
    sim.report(1).problems = vec![Problem { reason: Reason::DiskStalled, message: "it hangs".into() }];
    assert_eq!(sim.status().instances[1].state.as_deref(), Some("Streaming"));
    (sim.instance(1).ready, sim.report(1).state) = (false, State::Starting);
    assert_eq!(sim.status().instances[1].state.as_deref(), Some("DiskStalled"));
}

#[test]
fn only_what_needs_a_person_stalls() {
    let problem = Problem { reason: Reason::ForeignData, message: "it holds another database".into() };
    let mut sim = Sim::healthy(json!({}));
    sim.report(2).problems = vec![problem];
    assert_eq!([says(&sim, RECONCILING), says(&sim, STALLED)], ["True ForeignData", "False NotStalled"]);
    sim.report(2).state = State::Blocked;
    assert_eq!([says(&sim, RECONCILING), says(&sim, STALLED)], ["False Idle", "True ForeignData"]);
    sim.instance(2).running = false;
    assert_eq!(says(&sim, STALLED), "True ForeignData");

    let mut sim = Sim::new(json!({}));
    sim.tamper(Kind::Service, "shop", json!({}));
    assert_eq!(says(&sim, STALLED), "True NameTaken");
    assert_eq!(says(&Sim::new(json!({"parameters": {"fsync": false}})), STALLED), "True InvalidSpec");
}

#[test]
fn a_write_that_the_api_server_refuses_stalls_and_one_that_it_drops_does_not() {
    let sim = Sim::new(json!({}));
    for refused in [true, false] {
        let failure = Failure { refused, message: "cannot apply".into() };
        let status = super::status(&sim.snapshot, &sim.plan(), &sim.settings, &[failure], NOW);
        assert_eq!(conditions::is_true(&status.conditions, STALLED), refused);
    }
}

#[test]
fn a_pod_that_cannot_run_gives_the_real_cause() {
    let waiting = |reason| {
        json!({"containerStatuses": [{
            "name": "postgres", "image": "postgres:17.99", "imageID": "", "ready": false, "restartCount": 0,
            "state": {"waiting": {"reason": reason}},
        }]})
    };
    let unschedulable = json!({"conditions": [
        {"type": "PodScheduled", "status": "False", "message": "3 Insufficient cpu. preemption: no"},
    ]});
    for (pod_status, reason, words) in [
        (waiting("ErrImagePull"), "ImagePullFailed", "shop-2: cannot pull the image postgres:17.99"),
        (waiting("ImagePullBackOff"), "ImagePullFailed", "shop-2: cannot pull the image postgres:17.99"),
        (unschedulable, "Unschedulable", "shop-2: no node can run it: 3 Insufficient cpu."),
    ] {
        let mut sim = Sim::healthy(json!({}));
        let labels = json!({"controller-revision-hash": sim.snapshot.update_revision()});
        let pod = json!({"metadata": {"name": "shop-2", "uid": "u", "labels": labels}, "status": pod_status});
        *sim.instance(2) = Instance::of(Names("shop"), &serde_json::from_value(pod).unwrap()).unwrap();
        assert_eq!(says(&sim, RECONCILING), format!("True {reason}"));
        assert!(message(&sim, READY).starts_with(words), "{}", message(&sim, READY));
    }
}

#[test]
fn an_election_is_news_only_while_its_event_would_still_exist() {
    let mut sim = Sim::healthy(json!({}));
    sim.report(1).elections = vec![ElectionSummary {
        term: Term(2),
        cause: Cause::PrimaryUnreachable,
        last_primary: Some("shop-0".into()),
        proven: true,
        position: Position { timeline: Timeline(1), lsn: Lsn(1) },
        detect_millis: 3000,
        elect_millis: 40,
        promote_millis: 200,
        stop_millis: None,
        standby_millis: None,
        awaits_standby: false,
        ended_at: conditions::time(NOW),
    }];
    let events = observed::of_elections(&sim.snapshot, NOW);
    assert!(matches!(&events[..], [event] if event.warning && event.reason == "Failover"));
    assert!(events[0].message.contains("because shop-0 could not be reached. It took 3240 ms"));
    assert_eq!(observed::of_elections(&sim.snapshot, NOW + SignedDuration::from_hours(1)), []);

    sim.report(1).elections[0].awaits_standby = true;
    assert_eq!(observed::of_elections(&sim.snapshot, NOW), []);
    let election = &mut sim.report(1).elections[0];
    (election.awaits_standby, election.standby_millis) = (false, Some(28_000));
    assert!(observed::of_elections(&sim.snapshot, NOW)[0].message.contains("It took 31240 ms"));
}

#[test]
fn the_primarys_word_on_a_lost_standby_counts_until_that_standby_has_its_own() {
    let mut sim = Sim::healthy(json!({}));
    sim.report(0).problems = vec![Problem { reason: Reason::StandbyLost, message: "no shop-2".into() }];
    assert_eq!(
        (says(&sim, READY).as_str(), sim.status().phase.as_deref()),
        ("False StandbyLost", Some("Degraded"))
    );
    (sim.instance(2).ready, sim.report(2).state) = (false, State::Cloning);
    assert_eq!(says(&sim, READY), "False InstanceCloning");
}

#[test]
fn nobody_is_awaited_while_the_winner_of_an_election_takes_office() {
    let mut sim = Sim::healthy(json!({"replicas": 1}));
    (sim.report(0).state, sim.report(0).awaited) = (State::Electing, vec!["shop-0".into()]);
    assert_eq!((says(&sim, AVAILABLE).as_str(), sim.status().awaited), ("False PrimaryNotReady", vec![]));
}

#[test]
fn a_standby_awaits_the_primary_only_once_it_knows_that_the_election_has_ended() {
    let mut sim = Sim::healthy(json!({"replicas": 2}));
    sim.report(0).state = State::Starting;
    (sim.report(1).state, sim.report(1).awaited) = (State::Electing, vec!["shop-0".into()]);
    assert_eq!((says(&sim, AVAILABLE).as_str(), sim.status().awaited), ("False PrimaryNotReady", vec![]));
    sim.report(1).state = State::Disconnected;
    assert_eq!(says(&sim, AVAILABLE), "False AwaitingInstances");
    assert_eq!(sim.status().awaited, ["shop-0"]);
}

#[test]
fn a_full_primary_is_not_available_and_needs_a_person_until_its_volume_grows() {
    let mut sim = Sim::healthy(json!({}));
    let full = vec![Problem { reason: Reason::DiskFull, message: "its PVC is full".into() }];
    sim.report(1).problems = full.clone();
    assert_eq!([says(&sim, AVAILABLE), says(&sim, STALLED)], ["True PrimaryServing", "True DiskFull"]);
    sim.report(0).problems = full;
    assert_eq!([says(&sim, AVAILABLE), says(&sim, STALLED)], ["False DiskFull", "True DiskFull"]);
    assert_eq!(sim.status().phase.as_deref(), Some("Stalled"));
    sim.edit(json!({"storage": {"size": "2Gi"}}));
    assert_eq!(says(&sim, RECONCILING), "True DiskFull");
    assert_eq!(sim.status().phase.as_deref(), Some("Unavailable"));
}

#[test]
fn a_setting_that_cannot_be_applied_needs_a_person_until_the_spec_changes() {
    for reason in [Reason::BadSetting, Reason::BadHba, Reason::SettingInUse] {
        let mut sim = Sim::healthy(json!({}));
        sim.report(0).problems = vec![Problem { reason, message: "why".into() }];
        assert_eq!(says(&sim, STALLED), format!("True {reason}"));
        sim.edit(json!({"parameters": {"work_mem": "8MB"}}));
        assert_eq!(says(&sim, STALLED), "False NotStalled");
        sim.settle();
        assert_eq!(sim.status().phase.as_deref(), Some("Degraded"));
    }
}
