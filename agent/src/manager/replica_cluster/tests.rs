use pgkeel_common::{agent::State, reason::Reason};
use pgkeel_protocol::{
    Durability, Lead, Member, Ordinal, Record, Seen, Serial, SystemId, Term,
    replica_cluster::{NO_TIMELINE, View},
};

use super::{
    checks::{judge, says_wal_is_gone},
    report::ReportBuilder,
};
use crate::{instance::Instance, postgres::replication::source::Identity};

const SYSTEM: SystemId = SystemId(77);

fn reported(view: &View) -> (State, Reason, String) {
    let me = Instance::example(0);
    let builder = ReportBuilder { me: &me, view, step: None, problems: Vec::new(), streamed: false };
    let mut report = builder.pod_report(&Default::default()).report;
    let problem = report.problems.remove(0);
    (report.state, problem.reason, problem.message)
}

#[test]
fn an_empty_instance_names_the_volume_that_it_waits_for() {
    let pvcs = Some([0, 1, 2].map(Ordinal).into());
    let mut view = View { lead: Seen::Empty, has_source: true, pvcs, ..View::default() };
    view.own.beat.lost_primary = true;
    let (_, reason, message) = reported(&view);
    assert!(reason == Reason::AwaitingCopies && message.contains("Start shop-1"), "{reason:?} {message}");
}

#[test]
fn a_leader_without_a_copy_says_that_there_is_nothing_to_promote() {
    let lead = Record {
        system: Some(SYSTEM),
        serial: Serial(5),
        term: Term(4),
        timeline: NO_TIMELINE,
        durability: Durability::default(),
        lead: Lead::Primary(Member::default()),
        voters: Vec::new(),
    };
    let (state, reason, _) =
        reported(&View { lead: Seen::Holds(lead), pvcs: Some(vec![Ordinal(0)]), ..View::default() });
    assert_eq!((state, reason), (State::Starting, Reason::NothingToPromote));
}

#[test]
fn each_fault_of_a_source_has_its_reason() {
    let reason = |answer| judge(answer, 17, Some(SYSTEM), "shop-leader").err().map(|problem| problem.reason);
    let is = |major, system| {
        Ok(Identity { major, system: SystemId(system), is_standby: false, wal: Default::default() })
    };
    let fails = |text: &'static str| Err(anyhow::anyhow!(text));
    for (answer, expected) in [
        (is(17, 77), None),
        (is(16, 77), Some(Reason::SourceWrongMajor)),
        (is(17, 78), Some(Reason::SourceOtherDatabase)),
        (fails("FATAL:  password authentication failed for user \"copy\""), Some(Reason::SourceRefused)),
        (fails("FATAL:  no pg_hba.conf entry for replication connection"), Some(Reason::SourceRefused)),
        (fails("FATAL:  permission denied to start WAL sender"), Some(Reason::SourceRefused)),
        (
            fails("FATAL:  old, port 5432: server requested a cleartext password"),
            Some(Reason::SourceUntrusted),
        ),
        (fails("SSL error: certificate verify failed"), Some(Reason::SourceUntrusted)),
        (fails("FATAL:  the database system is starting up"), Some(Reason::SourceUnreachable)),
        (fails("failed: Connection refused"), Some(Reason::SourceUnreachable)),
    ] {
        assert_eq!(reason(answer), expected);
    }
}

#[test]
fn only_the_senders_word_on_a_segment_means_that_wal_is_gone() {
    let stream = "FATAL:  could not receive data from WAL stream:";
    let segment = "000000010000000000000003";
    assert!(says_wal_is_gone(&format!(
        "{stream} ERROR:  requested WAL segment {segment} has already been removed"
    )));
    assert!(!says_wal_is_gone(&format!("{stream} server closed the connection unexpectedly")));
    assert!(!says_wal_is_gone(&format!("FATAL:  role \"WAL stream {segment}\" does not exist")));
    assert!(!says_wal_is_gone(&format!("PANIC:  could not write to WAL segment {segment} at offset 0")));
}
