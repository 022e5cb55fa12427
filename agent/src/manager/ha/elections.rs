//! Times the elections that this instance wins, from the last primary's last commit to its own first.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{agent::ElectionSummary, conditions, names::Names};
use pgkeel_protocol::{Cause, Election, Heartbeat, Position, Record, Stance, Term};

use super::observe::Observation;

const KEPT: usize = 4;
/// In `Required` the wait for a standby may never end, and the election must still get its Event.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Elections {
    open: Option<OpenElection>,
    /// How long the primary had been silent at the last look.
    silence: Duration,
    promoted: Duration,
    pub won: Vec<ElectionSummary>,
}

struct OpenElection {
    term: Term,
    election: Election,
    /// How long writes had already paused.
    before: Duration,
    opened: Duration,
    position: Option<Position>,
    won: Option<Duration>,
}

fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}

impl Elections {
    pub fn note(
        &mut self,
        now: Duration,
        record: &Record,
        own: &Heartbeat,
        observed: &Observation,
        names: Names,
    ) {
        let silence = std::mem::replace(&mut self.silence, observed.silence);
        if let Some(last) = self.won.last_mut().filter(|last| last.awaits_standby) {
            let waited = now - self.promoted;
            if observed.commits || own.stance != Stance::Primary || waited >= LONGEST_WAIT {
                (last.awaits_standby, last.standby_millis) = (false, Some(millis(waited)));
            }
        }
        if let Some(election) = record.election() {
            self.open.take_if(|open| open.term != record.term);
            let before = match election.cause {
                Cause::PrimaryUnreachable => observed.pause.unwrap_or(silence),
                Cause::PostgresFailed | Cause::PrimaryStopped | Cause::Switchover => {
                    observed.pause.unwrap_or_default()
                }
                Cause::NewCluster | Cause::RecordLost | Cause::Forced => Duration::ZERO,
            };
            let new =
                OpenElection { term: record.term, election, before, opened: now, position: None, won: None };
            self.open.get_or_insert(new).position = own.fenced_at();
            return;
        }
        self.open.take_if(|_| record.primary() != Some(own.member));
        let Some(won) = self.open.as_mut().map(|open| *open.won.get_or_insert(now)) else { return };
        let Some(open) = self.open.take_if(|_| own.stance == Stance::Primary) else { return };
        let Some(position) = open.position else { return };
        let is_planned = matches!(open.election.cause, Cause::PrimaryStopped | Cause::Switchover);
        let summary = ElectionSummary {
            term: record.term,
            cause: open.election.cause,
            last_primary: open.election.last.map(|last| names.pod(last.ordinal)),
            proven: open.election.cause != Cause::Forced,
            position,
            stop_millis: is_planned.then(|| millis(open.before)),
            detect_millis: if is_planned { 0 } else { millis(open.before) },
            elect_millis: millis(won - open.opened),
            promote_millis: millis(now - won),
            standby_millis: None,
            awaits_standby: !record.guarantors().is_empty(),
            ended_at: conditions::time(Timestamp::now()),
        };
        self.promoted = now;
        tracing::info!(?summary, "won an election");
        self.won.push(summary);
        self.won.drain(..self.won.len().saturating_sub(KEPT));
    }
}
