//! What the agent's report and its Secret say, as metrics.

use pgkeel_common::agent::{ElectionSummary, Report};
use pgkeel_pki::Certificate;
use pgkeel_platform::metrics::{Metric, Page, timestamp};
use pgkeel_protocol::{Cause, Term};

use crate::setup::Setup;

const STATE: Metric = Metric("pgkeel_instance_state", "What the instance is doing.");
const ARCHIVING: Metric = Metric("pgkeel_archive_working", "Whether WAL reaches the repository.");
const ELECTIONS: Metric = Metric("pgkeel_elections_won_total", "The elections that this instance has won.");
const LAST_ELECTION: Metric =
    Metric("pgkeel_last_election_seconds", "How long the last of them took, until it took writes.");
const EXPIRY: Metric =
    Metric("pgkeel_certificate_expiry_timestamp_seconds", "When a certificate of the instance expires.");

const CAUSES: [Cause; 7] = [
    Cause::NewCluster,
    Cause::RecordLost,
    Cause::PrimaryUnreachable,
    Cause::PostgresFailed,
    Cause::PrimaryStopped,
    Cause::Switchover,
    Cause::Forced,
];

pub fn of_report(page: &mut Page, report: &Report) {
    page.add(STATE, &[("state", &format!("{:?}", report.state))], 1);
    if let Some(archive) = &report.archive {
        page.add(ARCHIVING, &[], archive.problem.is_none() && !archive.broken);
    }
}

pub fn of_setup(page: &mut Page, setup: &Setup) {
    let expiry = |pem: &str| Certificate::from_pem(pem).ok().map(|certificate| certificate.not_after);
    for (certificate, expires) in [
        ("authority", expiry(&setup.ca_bundle)),
        ("server", expiry(&setup.server.certificate)),
        ("peer", expiry(&setup.peer.certificate)),
        ("provided", setup.config.server_certificate.as_ref().map(|provided| provided.expires)),
    ] {
        if let Some(expires) = expires {
            page.add(EXPIRY, &[("certificate", certificate)], timestamp(expires));
        }
    }
}

/// A report holds only the last few, so they are counted as scrapes see them.
#[derive(Default)]
pub struct Elections {
    counted: Option<Term>,
    won: [u32; CAUSES.len()],
}

impl Elections {
    /// Every cause has a series from the start, or Prometheus would not see its first election as an increase.
    pub fn add_to(&mut self, page: &mut Page, reported: &[ElectionSummary]) {
        for (cause, won) in CAUSES.into_iter().zip(&mut self.won) {
            for election in reported.iter().filter(|election| Some(election.term) > self.counted) {
                *won = won.saturating_add((election.cause == cause).into());
            }
            page.add(ELECTIONS, &[("cause", &format!("{cause:?}"))], *won);
        }
        if let Some(last) = reported.last() {
            self.counted = Some(last.term);
            page.add(LAST_ELECTION, &[], last.total_millis() as f64 / 1000.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
    use pgkeel_protocol::{Lsn, Position, Timeline};

    use super::*;

    fn election(term: u64, cause: Cause) -> ElectionSummary {
        ElectionSummary {
            term: Term(term),
            cause,
            last_primary: None,
            proven: true,
            position: Position { timeline: Timeline(1), lsn: Lsn(0) },
            detect_millis: 1000,
            elect_millis: 400,
            promote_millis: 100,
            stop_millis: None,
            standby_millis: None,
            awaits_standby: false,
            ended_at: Time(Timestamp::UNIX_EPOCH),
        }
    }

    #[test]
    fn an_election_counts_once_and_still_when_the_report_has_dropped_it() {
        let all =
            [election(1, Cause::NewCluster), election(3, Cause::Switchover), election(5, Cause::Switchover)];
        let (mut elections, mut page) = (Elections::default(), Page::default());
        elections.add_to(&mut Page::default(), &all[..2]);
        elections.add_to(&mut page, &all[1..]);
        let text = page.render(None);
        for line in [r#""NewCluster"} 1.0"#, r#""Switchover"} 2.0"#, r#""Forced"} 0.0"#, "_seconds 1.5"] {
            assert!(text.contains(line), "{line} is not in {text}");
        }
    }
}
