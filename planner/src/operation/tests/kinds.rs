//! What each kind asks for, and how it ends.

use pgkeel_common::agent::{ElectionSummary, Problem, Request, State};
use pgkeel_common::api::BenchmarkResult;
use pgkeel_common::conditions;
use pgkeel_common::reason::Reason;
use pgkeel_protocol::{Cause, InstanceId, Lsn, Member, Position, Term, Timeline};

use super::*;

#[test]
fn an_operation_that_cannot_work_says_why_at_once() {
    let foreign = Problem { reason: Reason::ForeignData, message: "it holds another database".into() };
    let cases = [
        (
            Run::of(json!({"switchover": {"instance": "shop-7"}})),
            "Failed InstanceNotFound",
            "has shop-0, shop-1, shop-2",
        ),
        (
            Run::of(json!({"switchover": {}}))
                .with(|run| run.snapshot = fixture::snapshot(topology(1, 0, 1))),
            "Failed NoStandby",
            "only instance",
        ),
        (
            Run::of(switchover()).with(|run| {
                let standby = run.snapshot.topology.instances.get_mut(&Ordinal(1)).unwrap();
                let changed = Problem { reason: Reason::CollationChanged, message: "2.41".into() };
                standby.report.as_mut().unwrap().problems.push(changed);
            }),
            "Failed CollationChanged",
            "spec.upgrade.reindex",
        ),
        (Run::of(json!({"switchover": {"instance": "shop-0"}})), "Complete AlreadyPrimary", "shop-0 is"),
        (Run::of(failover(6)), "Failed TermChanged", "is 6, and the cluster is in term 7"),
        (
            Run::of(json!({"failover": {"instance": "shop-1", "term": 7}})),
            "Failed InvalidSpec",
            "acceptDataLoss",
        ),
        (
            Run::of(json!({"benchmark": {"seconds": i64::MAX}})),
            "Failed InvalidSpec",
            "spec.benchmark.seconds",
        ),
        (Run::of(rebuild("shop-7")), "Failed InstanceNotFound", "spec.rebuild.instance: "),
        (Run::of(rebuild("shop-0")), "Failed InstanceIsPrimary", "Switch over"),
        (
            Run::of(rebuild("shop-1")).with(|run| run.report(1).problems.push(foreign)),
            "Failed ForeignData",
            "another database",
        ),
        (
            Run::of(json!({"rebuild": {"instance": "shop-1", "id": "0000000100000000"}})),
            "Failed IdChanged",
            "spec.rebuild.id: is 0000000100000000, and shop-1 has the id 0000000000000000",
        ),
    ];
    for (mut run, end, words) in cases {
        run.becomes(end, words);
        assert_eq!(run.requests(), Requests::default());
    }
}

#[test]
fn a_switchover_is_asked_for_its_own_term_until_the_winner_serves() {
    let mut run = Run::of(switchover());
    run.step();
    run.snapshot.topology = topology(3, 1, 8);
    run.snapshot.topology.routed_to = Some("shop-0".into());
    run.becomes("Running", "shop-0 is handing over to shop-1.");
    assert_eq!(run.requests().switchover, Some(Request { term: Term(7), target: Some(Ordinal(1)) }));
    run.snapshot.topology = topology(3, 1, 8);
    run.becomes("Complete SwitchedOver", "shop-1 took over from shop-0, in term 8.");
    assert_eq!(run.requests(), Requests::default());
}

#[test]
fn a_switchover_fails_if_its_target_did_not_win() {
    for (spec, winner, end) in [
        (switchover(), 2, "Failed OtherInstanceWon"),
        (json!({"switchover": {}}), 0, "Failed PrimaryResumed"),
        (json!({"switchover": {}}), 2, "Complete SwitchedOver"),
    ] {
        let mut run = Run::of(spec);
        run.step();
        run.snapshot.topology = topology(3, winner, 8);
        assert_eq!(run.step(), end);
    }
}

#[test]
fn a_forced_failover_says_what_it_may_lose_before_and_after() {
    let position = Position { timeline: Timeline(3), lsn: Lsn(0x10) };
    let mut run = Run::of(failover(7));
    run.report(1).position = Some(position);
    run.becomes("Running", "after 0/10 on timeline 3 will be lost");

    run.snapshot.topology = topology(3, 1, 8);
    run.report(1).elections = vec![ElectionSummary {
        term: Term(8),
        cause: Cause::Forced,
        last_primary: None,
        proven: false,
        position,
        detect_millis: 0,
        elect_millis: 0,
        promote_millis: 0,
        stop_millis: None,
        standby_millis: None,
        awaits_standby: false,
        ended_at: conditions::time(NOW),
    }];
    run.becomes("Complete FailedOver", "shop-0 acknowledged after 0/10 on timeline 3 are lost");
}

#[test]
fn a_restart_ends_when_the_pods_of_its_start_are_gone_and_all_are_back() {
    let mut run = Run::of(json!({"restart": {}}));
    run.step();
    for ordinal in [2, 1, 0] {
        run.becomes("Running", &format!("Restarted {} of 3", 2 - ordinal));
        (run.instance(ordinal).uid, run.instance(ordinal).ready) = ("new".into(), false);
        run.becomes("Running", "is not ready yet");
        assert_eq!(run.requests().restart, ["shop-0", "shop-1", "shop-2"]);
        run.instance(ordinal).ready = true;
    }
    run.becomes("Complete Restarted", "3 of 3");
}

#[test]
fn a_sound_standby_is_rebuilt_only_beside_a_serving_primary_and_healthy_others() {
    let mut run = Run::of(rebuild("shop-2"));
    for (sick, words) in [(0, "has no primary"), (1, "shop-1 is not ready")] {
        run.instance(sick).ready = false;
        run.becomes("Pending", words);
        run.instance(sick).ready = true;
    }
    run.becomes("Running", "to follow shop-0");
    (run.report(2).id, run.report(2).state) =
        (Some(InstanceId { nonce: 1, ..InstanceId::default() }), State::Cloning);
    run.becomes("Running", "shop-2 is being cloned");
    assert_eq!(run.requests().rebuild, Some(Member { ordinal: Ordinal(2), id: InstanceId::default() }));
    run.report(2).state = State::Streaming;
    run.becomes("Complete Rebuilt", "0000000100000000");
}

#[test]
fn a_rebuild_is_withdrawn_if_its_standby_is_promoted_first() {
    let mut run = Run::of(rebuild("shop-2"));
    run.step();
    run.snapshot.topology = topology(3, 2, 8);
    run.becomes("Failed InstanceIsPrimary", "nothing was erased");
}

#[test]
fn a_rebuild_fails_when_its_agent_refuses_it_and_not_for_an_earlier_refusal() {
    use pgkeel_common::agent::{Correction, CorrectionKind};

    let mut run = Run::of(rebuild("shop-2"));
    run.step();
    let refusal = |run: &Run| Correction {
        kind: CorrectionKind::RebuildRefused,
        message: "block 7 is damaged".into(),
        at: conditions::time(run.now),
    };
    (run.report(2).corrections, run.report(2).progress) = (vec![refusal(&run)], Some("3%".into()));
    run.becomes("Running", "So far: 3%");
    run.report(2).corrections = vec![refusal(run.after(1))];
    run.becomes("Failed CloneFailed", "block 7 is damaged");
}

#[test]
fn a_job_follows_the_report_of_its_own_uid() {
    let started = || Run::of(json!({"benchmark": {}})).with(|run| run.becomes("Running", "runs on shop-0"));
    started().primary_says("earlier", JobState::Done, "old news").becomes("Running", "runs on shop-0");
    started().primary_says("op", JobState::Running, "half way").becomes("Running", "half way");
    started().primary_says("op", JobState::Failed, "no room").becomes("Failed JobFailed", "no room");
    started().primary_says("op", JobState::Interrupted, "").becomes("Failed Interrupted", "shop-0 restarted");

    let mut moved = started().with(|run| run.snapshot.topology = topology(3, 1, 8));
    moved.primary_says("op", JobState::Running, "half way").becomes("Failed Interrupted", "shop-0");

    // It ended while the operator was away, and then the primary moved.
    let mut run = started().with(|run| run.snapshot.topology = topology(3, 1, 8));
    let result = Some(BenchmarkResult { transactions: 9, ..BenchmarkResult::default() });
    run.primary_says("op", JobState::Done, "fast").report(0).job.as_mut().unwrap().benchmark = result;
    run.becomes("Complete Measured", "fast");
    assert_eq!(run.operation.status.unwrap().benchmark, result);
}

/// `shop-0` leads a standby cluster, and has this problem.
fn standby_cluster(spec: Value, reason: Option<Reason>) -> Run {
    Run::of(spec).with(|run| {
        run.snapshot.has_source = true;
        run.snapshot.topology.record.as_mut().unwrap().timeline =
            pgkeel_protocol::replica_cluster::NO_TIMELINE;
        run.report(0).problems.extend(reason.map(|reason| Problem { reason, message: "no".into() }));
    })
}

#[test]
fn a_failover_forces_a_promotion_even_to_the_instance_that_leads() {
    let spec = json!({"failover": {"instance": "shop-0", "term": 7, "acceptDataLoss": true}});
    standby_cluster(spec.clone(), None).becomes("Complete AlreadyPrimary", "shop-0");
    let mut run = standby_cluster(spec, None).with(|run| run.snapshot.has_source = false);
    run.becomes("Running", "shop-0 is being promoted");
    assert_eq!(run.requests().forced_failover, Some(Request { term: Term(7), target: Some(Ordinal(0)) }));
    run.snapshot.topology = topology(3, 0, 8);
    run.becomes("Complete FailedOver", "shop-0 is the primary of term 8");
}

#[test]
fn the_leader_of_a_standby_cluster_is_rebuilt_only_if_it_cannot_follow() {
    standby_cluster(rebuild("shop-0"), None).becomes("Failed InstanceIsPrimary", "spec.rebuild.instance");
    let mut run = standby_cluster(rebuild("shop-0"), Some(Reason::SourceDiverged));
    run.step();
    run.becomes("Running", "Commits that the source lacks are lost");
    assert_eq!(run.requests().rebuild, Some(Member::default()));
    run.report(0).id = Some(InstanceId { nonce: 1, ..InstanceId::default() });
    run.becomes("Complete Rebuilt", "shop-0 has a new copy");
}
