//! Where an attempt runs, and how it ends.

use super::*;

#[test]
fn a_physical_backup_spares_the_primary_and_the_voters_and_a_dump_runs_on_the_primary() {
    let chosen = |run: Run| run.with(|run| drop(run.settle())).order().unwrap().instance.0;
    assert_eq!(chosen(Run::of(Method::Dump)), 0);
    assert_eq!(chosen(Run::new()), 2);
    assert_eq!(chosen(Run::new().with(|run| run.instance(2).ready = false)), 1);
    assert_eq!(chosen(Run::new().with(|run| run.cluster().replicas = 2)), 1);
    assert_eq!(
        chosen(
            Run::new().with(|run| run
                .cluster()
                .topology
                .record
                .as_mut()
                .unwrap()
                .voters
                .drain(..1)
                .for_each(drop))
        ),
        1
    );
    assert_eq!(chosen(Run::new().with(|run| (1..3).for_each(|it| run.instance(it).terminating = true))), 0);
}

#[test]
fn an_instance_that_is_gone_dead_or_replaced_costs_an_attempt() {
    let cases: [(Change, _); 7] = [
        (|run| drop(run.cluster().topology.instances.remove(&Ordinal(2))), "shop-2 has gone"),
        (|run| run.instance(2).uid = "new".into(), "replaced"),
        (|run| run.instance(2).terminating = true, "has stopped"),
        (|run| run.instance(2).running = false, "has stopped"),
        (|run| run.after(30).instance(2).ready = false, "not been ready"),
        (|run| run.spec().backup = None, "repository of PgCluster shop has changed"),
        (|run| run.edit(json!({"backup": {"repository": {"s3": {"bucket": "c"}}}})), "has changed"),
    ];
    for (fault, words) in cases {
        let mut run = Run::started();
        run.agent_says(JobState::Running, "half way");
        fault(&mut run);
        run.becomes("Running", words);
        assert_eq!(run.order(), None, "{words}");
        assert_eq!(run.events, ["Started", "AttemptInterrupted"]);
    }
}

#[test]
fn a_backup_goes_on_through_a_failover_and_may_take_days() {
    let mut run = Run::started();
    run.agent_says(JobState::Running, "half way").after(3 * 86_400);
    (run.cluster().topology.routed_to, run.instance(2).ready) = (None, false);
    run.instance(2).ready_changed = run.now;
    run.after(599).becomes("Running", "half way");
    run.after(1).becomes("Running", "has not been ready for 600 seconds");
}

#[test]
fn each_of_three_attempts_has_a_later_id_and_then_it_fails() {
    let mut run = Run::started();
    let mut orders = Vec::new();
    for _ in 0..3 {
        orders.extend(run.order());
        run.agent_says(JobState::Interrupted, "PostgreSQL stopped.").settle();
        run.after(4).settle();
        assert_eq!(run.order(), None);
        run.after(1).settle();
    }
    run.becomes("Failed Interrupted", "Attempt 3 of 3 was interrupted. shop-2: PostgreSQL stopped.");
    assert!(orders.is_sorted_by(|one, next| one.id < next.id), "{orders:?}");
    assert_eq!(orders.iter().map(|order| order.instance.0).collect::<Vec<_>>(), [2, 1, 2]);
    assert_eq!(run.status().conditions.len(), 1);
}

#[test]
fn a_failure_is_not_tried_again() {
    let mut run = Run::started();
    run.agent_says(JobState::Failed, "no such bucket").becomes("Failed BackupFailed", "no such bucket");
    assert!(!Journal::of(&run.backup).is_busy());
}

#[test]
fn only_word_of_this_very_attempt_and_its_archive_completes_it() {
    let said = |change: fn(&mut BackupReport)| {
        let mut run = Run::started();
        change(
            run.agent_says(JobState::Done, "done")
                .instance(2)
                .report
                .as_mut()
                .unwrap()
                .backup
                .as_mut()
                .unwrap(),
        );
        run
    };
    said(|report| report.id = "earlier".into()).becomes("Running", "It is taken");
    said(|report| report.archive = None).becomes("Failed BackupFailed", "did not say where");
    said(|_| ()).with(|run| run.instance(2).running = false).becomes("Complete Stored", "done");
}

#[test]
fn an_agents_silence_counts_from_the_delivery() {
    for image in ["pgkeel:1", "pgkeel:2"] {
        let mut run = Run::started().with(|run| run.instance(2).agent_image = Some(image.into()));
        run.after(3600).deliver().after(59).becomes("Running", "It is taken");
        run.after(1).becomes("Running", "did not answer within");
    }
}

#[test]
fn an_order_that_never_reaches_the_agents_fails() {
    let mut run = Run::started();
    run.after(899).becomes("Running", "It is taken");
    run.after(1).becomes("Failed NotDelivered", "PgCluster shop");
}
