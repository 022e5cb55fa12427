//! Judges replication from PostgreSQL's samples: a primary's of its standbys, and a standby's of itself.

use std::{collections::BTreeMap, time::Duration};

use pgkeel_protocol::{Lsn, Member, ha::Streaming};

use crate::{
    manager::clock::Since,
    postgres::health::{
        monitor::{State, WalSender},
        readers::Replay,
    },
};

/// A standby this close may be made a voter, and commits wait briefly for it.
const CLOSE_BYTES: u64 = 16 << 20;
/// A standby that waits this long for WAL that the primary no longer has will never get it.
const WAL_GONE: Duration = Duration::from_secs(2);
/// One that waits this long, with the primary in reach, cannot stream for a reason that we cannot see.
const STUCK: Duration = Duration::from_secs(60);
/// Well above a WAL receiver's `connect_timeout`, so that one which waited out a partition has connected again.
const RECONNECT_TIME: Duration = Duration::from_secs(20);
const BETWEEN_WAITS: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Standbys {
    /// Each standby's flushed LSN, and when it last advanced or had nothing to catch up with.
    advanced: BTreeMap<Member, (Lsn, Duration)>,
    in_step: Vec<Member>,
    flushed: Lsn,
    /// When the primary first and last answered. A slow primary is not its standbys' fault.
    sampled: Option<(Duration, Duration)>,
}

impl Standbys {
    pub fn note(&mut self, now: Duration, flushed: Lsn, senders: &[WalSender]) {
        for sender in senders {
            let moved = self.advanced.get(&sender.to).is_none_or(|&(before, _)| sender.flushed > before);
            if moved || sender.flushed >= self.flushed {
                self.advanced.insert(sender.to, (sender.flushed, now));
            }
        }
        let is_close = |sender: &&WalSender| {
            sender.streaming && flushed.0.saturating_sub(sender.flushed.0) <= CLOSE_BYTES
        };
        self.in_step = senders.iter().filter(is_close).map(|sender| sender.to).collect();
        self.flushed = flushed;
        self.sampled = Some((self.sampled.map_or(now, |(first, _)| first), now));
    }

    pub fn progress(&self, member: Member, limit: Duration) -> Streaming {
        let Some((first, last)) = self.sampled else { return Streaming::Behind };
        if last - self.advanced.get(&member).map_or(first, |&(_, at)| at) >= limit {
            Streaming::Stalled
        } else if self.in_step.contains(&member) {
            Streaming::InSync
        } else {
            Streaming::Behind
        }
    }
}

/// Coarse, so that standbys which are about level count as level.
pub fn replay_lag(state: &State) -> u8 {
    let State::Standby { replay, replayed, received, .. } = *state else { return 0 };
    let doublings = (received.0.saturating_sub(replayed.0) / CLOSE_BYTES + 1).ilog2();
    doublings as u8 + u8::from(replay.is_held_up())
}

/// How long a standby has waited for WAL at one place.
#[derive(Default)]
pub struct WalWait {
    place: Since<Option<WaitPosition>>,
    /// When it was last seen to wait.
    seen: Duration,
    /// Why it seems that no WAL can come to this place, and since when.
    suspected: Option<(WalProblem, Duration)>,
}

#[derive(Clone, Debug, PartialEq)]
enum WaitPosition {
    Replayed(Lsn),
    Segment(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WalProblem {
    #[default]
    None,
    WalGone,
    Stuck,
}

impl WalWait {
    /// `state` is `None` unless the standby follows a primary that it hears.
    pub fn note(&mut self, now: Duration, state: Option<&State>, oldest_wal: Option<Lsn>) -> WalProblem {
        let place = match state {
            Some(State::Standby { streaming: false, replay: Replay::WaitsForWal, replayed, .. }) => {
                Some(WaitPosition::Replayed(*replayed))
            }
            Some(State::Refusing { starved_at }) => starved_at.clone().map(WaitPosition::Segment),
            _ => None,
        };
        // Between two waits it looks for WAL again, and a sample may catch that.
        let is_between_waits = match state {
            Some(State::Standby { streaming, replay, .. }) => !streaming && *replay == Replay::Busy,
            other => place.is_none() && other.is_some(),
        };
        if is_between_waits && now - self.seen < BETWEEN_WAITS {
            return WalProblem::None;
        } else if place.is_some() {
            self.seen = now;
        }
        match (self.place.note(place, now), &self.place.value) {
            (waited, Some(WaitPosition::Replayed(at))) if waited >= WAL_GONE && oldest_wal > Some(*at) => {
                WalProblem::WalGone
            }
            (waited, Some(_)) if waited >= STUCK => WalProblem::Stuck,
            _ => WalProblem::None,
        }
    }

    /// Whether the copy must be replaced. The primary's word and `probe` can be newer than the last sample, and the
    /// standby may stream again by now. So a sample from well after them must still show it waiting.
    pub fn confirms(
        &mut self,
        problem: WalProblem,
        probe: Option<bool>,
        now: Duration,
        sampled_at: Duration,
    ) -> bool {
        if problem == WalProblem::Stuck && probe == Some(false) {
            self.suspected = None;
        }
        let wait = match problem {
            WalProblem::WalGone => WAL_GONE,
            WalProblem::Stuck if probe == Some(true) => RECONNECT_TIME,
            WalProblem::Stuck | WalProblem::None => return false,
        };
        self.suspected.take_if(|(earlier, at)| *earlier != problem || *at < self.place.at);
        sampled_at >= self.suspected.get_or_insert((problem, now)).1 + wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(6);

    fn progress_after(samples: &[(u64, u64, Option<u64>)]) -> Streaming {
        let (mut standbys, to) = (Standbys::default(), Member::default());
        for &(second, flushed, theirs) in samples {
            let senders: Vec<_> =
                theirs.map(|lsn| WalSender { to, streaming: true, flushed: Lsn(lsn) }).into_iter().collect();
            standbys.note(Duration::from_secs(second), Lsn(flushed), &senders);
        }
        standbys.progress(to, LIMIT)
    }

    #[test]
    fn a_standby_of_an_idle_primary_is_in_step_however_long_nothing_moves() {
        assert_eq!(progress_after(&[(0, 9, Some(9)), (60, 9, Some(9))]), Streaming::InSync);
    }

    #[test]
    fn a_standby_that_is_behind_must_advance() {
        let far = 2 * CLOSE_BYTES;
        assert_eq!(progress_after(&[(0, far, Some(1)), (6, far, Some(2))]), Streaming::Behind);
        assert_eq!(progress_after(&[(0, 9, Some(1)), (6, 9, Some(1))]), Streaming::Stalled);
    }

    #[test]
    fn a_standby_has_the_limit_to_connect_to_a_new_primary() {
        assert_eq!(progress_after(&[(100, 9, None), (105, 9, None)]), Streaming::Behind);
        assert_eq!(progress_after(&[(100, 9, None), (106, 9, None)]), Streaming::Stalled);
    }

    fn standby(replay: Replay, backlog: u64) -> State {
        State::Standby { streaming: false, replay, replayed: Lsn(5), received: Lsn(5 + backlog) }
    }

    #[test]
    fn the_time_spent_on_one_record_is_no_wait_and_a_glimpse_of_work_ends_none() {
        let after = |samples: &[(u64, Replay)]| {
            let mut hunger = WalWait::default();
            let note = |&(second, replay)| {
                hunger.note(Duration::from_secs(second), Some(&standby(replay, 0)), Some(Lsn(6)))
            };
            samples.iter().map(note).collect::<Vec<_>>().pop().unwrap()
        };
        let (waits, busy) = (Replay::WaitsForWal, Replay::Busy);
        assert_eq!(
            after(&[(10, waits), (11, busy), (12, busy), (100, busy), (101, waits)]),
            WalProblem::None
        );
        assert_eq!(after(&[(10, waits), (11, busy), (12, waits)]), WalProblem::WalGone);
    }

    #[test]
    fn replay_lags_with_its_backlog_and_behind_a_reader() {
        let lags = [(Replay::Busy, CLOSE_BYTES - 1), (Replay::WaitsForReader, 1), (Replay::Busy, 1 << 30)];
        assert_eq!(lags.map(|(replay, backlog)| replay_lag(&standby(replay, backlog))), [0, 1, 6]);
    }

    fn plight_after(seconds: u64, starved: bool, oldest: u64) -> WalProblem {
        let (mut hunger, state) =
            (WalWait::default(), standby(if starved { Replay::WaitsForWal } else { Replay::Busy }, 0));
        hunger.note(Duration::ZERO, Some(&state), Some(Lsn(oldest)));
        hunger.note(Duration::from_secs(seconds), Some(&state), Some(Lsn(oldest)))
    }

    #[test]
    fn only_a_standby_that_waits_for_wal_is_given_up() {
        assert_eq!(plight_after(2, true, 6), WalProblem::WalGone);
        assert_eq!(plight_after(59, true, 5), WalProblem::None);
        assert_eq!(plight_after(60, true, 5), WalProblem::Stuck);
        assert_eq!(plight_after(600, false, 6), WalProblem::None);
    }

    #[test]
    fn a_stuck_standby_is_given_up_only_after_the_primary_has_long_been_in_reach() {
        let (mut wait, seconds) = (WalWait::default(), Duration::from_secs);
        let mut confirms = |probe, now, sampled| {
            wait.confirms(WalProblem::Stuck, Some(probe), seconds(now), seconds(sampled))
        };
        assert!(!confirms(true, 60, 60) && !confirms(false, 70, 70) && !confirms(true, 90, 90));
        assert!(!confirms(true, 109, 109) && !confirms(true, 200, 109) && confirms(true, 200, 110));
        assert!(!wait.confirms(WalProblem::WalGone, None, seconds(201), seconds(201)));
    }
}
