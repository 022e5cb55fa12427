//! What is asked of the agent for an increment or a later attempt, and what becomes of its answer.

use pgkeel_common::agent::backup::Resumed;

use super::super::history;
use super::*;

fn increment() -> Run {
    Run::of(Method::Incremental).with(|run| run.becomes("Running", "shop-2"))
}

/// Interrupts the attempt once it has said that so much is stored, and lets the next begin.
fn interrupt(run: &mut Run, stored: u64) {
    run.agent_says(JobState::Running, "Copying.").report().stored_bytes = Some(stored);
    run.settle();
    run.agent_says(JobState::Interrupted, "PostgreSQL stopped.").settle();
    run.after(5).settle();
}

#[test]
fn an_increment_is_ordered_in_words_that_an_older_agent_takes_for_a_full_backup() {
    let mut run = increment();
    let order = json!(run.order());
    assert_eq!((&order["method"], &order["incremental"]), (&json!("Physical"), &json!(true)));
    assert_eq!(run.status().method, Some(Method::Incremental));
    let status = run.complete().status();
    assert_eq!((status.method, status.parent), (Some(Method::Physical), None));
    assert!(!Run::started().order().unwrap().incremental);
}

#[test]
fn a_complete_increment_names_its_parent_and_can_be_restored() {
    let mut run = increment();
    let report = run.agent_says(JobState::Done, "done").report();
    (report.method, report.parent) = (Some(Method::Incremental), Some("full".into()));
    let status = run.status();
    assert_eq!((status.method, status.parent.as_deref()), (Some(Method::Incremental), Some("full")));
    let location = stored(&run.backup).unwrap();
    assert_eq!((location.method, Some(location.id)), (Method::Incremental, status.id));
    assert!(history::BaseBackup::of(&run.backup).is_some());
}

#[test]
fn later_attempts_go_on_in_the_first_ones_directory_but_a_dump_starts_again() {
    let mut run = Run::started();
    let first = run.order().unwrap();
    assert_eq!(first.resumes, None);
    for attempt in [2, 3] {
        interrupt(&mut run, 0);
        assert_eq!(run.order().unwrap().resumes, Some(Resumed { backup: first.id.clone(), attempt }));
    }
    // An older agent knows nothing of that, and names no directory.
    let last = run.order().unwrap().id;
    assert_eq!(stored(&run.clone().complete().backup).unwrap().id, last);
    run.agent_says(JobState::Done, "done").report().backup = Some(first.id.clone());
    assert_eq!(run.status().id.as_ref(), Some(&first.id));
    assert_eq!(stored(&run.backup).unwrap().id, first.id);

    let mut dump = Run::of(Method::Dump).with(|run| drop(run.settle()));
    interrupt(&mut dump, 0);
    assert_eq!(dump.order().unwrap().resumes, None);
}

#[test]
fn only_attempts_that_store_nothing_more_count_against_a_backup() {
    let mut run = Run::started();
    for stored in [10, 10, 10, 20, 30, 30, 25] {
        interrupt(&mut run, stored);
        run.becomes("Running", "It is taken");
    }
    interrupt(&mut run, 30);
    run.becomes("Failed Interrupted", "Attempt 8 of 8 was interrupted");

    let mut run = Run::started();
    (1..=50).for_each(|stored| interrupt(&mut run, stored));
    run.becomes("Failed Interrupted", "Attempt 50 of 50");
}

#[test]
fn bad_pages_are_in_the_message_and_in_a_warning() {
    let pages = "base/5/16384 has a bad checksum in page 7";
    let mut run = Run::started();
    run.agent_says(JobState::Done, "It is stored.").report().bad_pages = Some(pages.into());
    run.becomes("Complete Stored", "page 7. It is stored.");
    assert_eq!(run.events, ["Started", "Stored", "BadPages"]);
    assert!(Journal::of(&run.backup).events().last().unwrap().warning);
}
