//! Tells whether recovery fell short of what was asked, and says so with what can be reached instead.

use pgkeel_common::agent::backup::Target;
use pgkeel_protocol::Lsn;
use pgkeel_repository::{BackupInfo, Replay, Segment, SegmentSize};

use crate::postgres::temp_server::ServerLog;

/// Recovery did not come to its target.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TargetMissed(pub String);

/// The planned segment that recovery did not read to its end, given the furthest that it asked for.
/// PostgreSQL takes a record that it cannot read for the end of the WAL, and calls that success.
pub fn unread(
    replay: &Replay,
    partial: Option<Segment>,
    furthest: Lsn,
    size: SegmentSize,
) -> Option<Segment> {
    replay.segments.iter().copied().find(|&segment| Some(segment) != partial && segment.end(size) > furthest)
}

pub fn ran_out_of_wal(server_log: &ServerLog) -> bool {
    server_log.cause().contains("recovery ended before configured recovery target")
}

pub fn stopped_within(object: &str) -> String {
    format!(
        "the latest point cannot be reached: {object} holds a record that PostgreSQL cannot read, and what \
         follows it would be lost. Put a sound copy back, or choose a target before it"
    )
}

/// `None` if the server stopped for another reason. `obstacle` is a segment that is missing or unreadable.
pub fn missed(
    target: &Target,
    server_log: &ServerLog,
    backup: &BackupInfo,
    range: &str,
    obstacle: Option<Segment>,
) -> Option<String> {
    let wanted = match target {
        Target::Latest => return None,
        Target::Time(time) => format!("the time {time}"),
        Target::Lsn(lsn) => format!("the LSN {lsn}"),
        Target::Name(name) => format!("the restore point {name:?}"),
    };
    let start = format!("Backup {} ends at {}", backup.id, backup.end_time);
    if server_log.cause().contains("before consistent recovery point") {
        return Some(format!(
            "{wanted} cannot be reached: {range}. {start}, after the target. Name an older one as `backup`, or \
             choose a later target"
        ));
    } else if !ran_out_of_wal(server_log) {
        return None;
    }
    let commit = match &server_log.last_commit {
        Some(time) => format!("the last commit is at {time}"),
        None => "no commit follows it".to_owned(),
    };
    let record = server_log.last_record.as_ref().map(|lsn| format!(", and the last record is at {lsn}"));
    let way_out = match (obstacle, target) {
        (Some(segment), _) => {
            format!(
                "WAL segment {segment} is missing or unreadable. Put it back, or choose an earlier target"
            )
        }
        (None, Target::Name(_)) => {
            "No point of that name follows the backup, or it is not archived yet. Correct the name, name an \
             older backup as `backup`, or try again later"
                .to_owned()
        }
        (None, Target::Time(_)) => {
            "Commits after that one may not be archived yet. If the source still runs, try again once it \
             archives. If it is gone, give the last record as the target LSN, which keeps every archived commit"
                .to_owned()
        }
        (None, _) => "Choose an earlier target, or remove it for the latest point".to_owned(),
    };
    Some(format!(
        "{wanted} cannot be reached: {range}. {start}, {commit}{}. {way_out}",
        record.unwrap_or_default()
    ))
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::History;

    use super::*;

    const ENDED: &str = "FATAL:  recovery ended before configured recovery target was reached";

    fn segment(name: &str) -> Segment {
        name.parse().unwrap()
    }

    fn told(log: &[&str], obstacle: Option<Segment>) -> Option<String> {
        let backup = r#"{"version": 1, "id": "b1", "name": "b", "method": "Physical", "major": 17,
            "startTime": "2026-01-02T03:00:00Z", "endTime": "2026-01-02T03:01:00Z",
            "size": {"rawBytes": 1, "storedBytes": 1, "pieces": 1}}"#;
        let mut server_log = ServerLog::default();
        log.iter().for_each(|line| server_log.note(line));
        let target = Target::Time("2026-01-02T04:00:00Z".parse().unwrap());
        missed(&target, &server_log, &serde_json::from_str(backup).unwrap(), "the range", obstacle)
    }

    #[test]
    fn recovery_has_read_everything_only_once_it_asks_for_more() {
        let segments = vec![segment("000000010000000000000002"), segment("000000030000000000000003")];
        let replay = Replay { history: History::default(), segments: segments.clone(), gap: None };
        let after = |number: u64| unread(&replay, None, Lsn(number << 24), SegmentSize::DEFAULT);
        assert_eq!([2, 3, 4].map(after), [Some(segments[0]), Some(segments[1]), None]);
        let partial =
            |number: u64| unread(&replay, Some(segments[1]), Lsn(number << 24), SegmentSize::DEFAULT);
        assert_eq!([2, 3].map(partial), [Some(segments[0]), None]);
    }

    #[test]
    fn a_time_after_the_last_commit_is_answered_with_both_ends_of_the_range() {
        let log = ["LOG:  last completed transaction was at log time 2026-01-02 03:04:05.5+00", ENDED];
        assert_eq!(
            told(&log, None).unwrap(),
            "the time 2026-01-02T04:00:00Z cannot be reached: the range. Backup b1 ends at 2026-01-02T03:01:00Z, \
             the last commit is at 2026-01-02 03:04:05.5+00. Commits after that one may not be archived yet. \
             If the source still runs, try again once it archives. If it is gone, give the last record as the \
             target LSN, which keeps every archived commit"
        );
    }

    #[test]
    fn a_hole_is_named_and_another_failure_is_not_blamed_on_the_target() {
        let gap = "000000010000000000000009";
        assert!(told(&[ENDED], Some(segment(gap))).unwrap().contains(gap));
        assert_eq!(told(&["PANIC:  could not write to file"], None), None);
    }
}
