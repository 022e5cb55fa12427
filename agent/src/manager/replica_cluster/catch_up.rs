//! For how long a promotion waits for the source's last WAL. Pure.

use std::time::Duration;

use pgkeel_protocol::Lsn;

use crate::{manager::clock::Since, postgres::replication::upstream::STALLED};

/// For a source that answers. It holds the slot for a dead receiver until `wal_sender_timeout`, 60 s by default.
const WITHHELD: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, Default)]
pub struct Look {
    /// The end of the source's WAL, if it has just answered.
    pub flushed: Option<Lsn>,
    /// The same as a live stream last told it, which may be less.
    pub announced: Option<Lsn>,
    pub received: Lsn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatchUpEnd {
    CaughtUp,
    /// The source never answered, so nothing is known to be missing.
    SourceGone,
    /// WAL up to here is missing.
    Short(Lsn),
}

#[derive(Default)]
pub struct CatchUp {
    /// It is set once, so that a source that still takes writes cannot hold the promotion up for ever.
    goal: Option<Lsn>,
    received: Since<Lsn>,
    answered_at: Option<Duration>,
}

impl CatchUp {
    /// `now` counts from the start of the promotion. `None` means to look again.
    pub fn judge(&mut self, look: Look, now: Duration) -> Option<CatchUpEnd> {
        self.answered_at = look.flushed.map(|_| now).or(self.answered_at);
        let is_mute = now - self.answered_at.unwrap_or_default() >= STALLED;
        // A source can refuse new connections and still stream.
        self.goal = self.goal.or(look.flushed).or(look.announced.filter(|_| is_mute));
        if self.goal.is_some_and(|goal| look.received >= goal) {
            return Some(CatchUpEnd::CaughtUp);
        }
        let timeout = if is_mute { STALLED } else { WITHHELD };
        let known = self.goal.filter(|_| self.was_answered());
        (self.received.note(look.received, now) >= timeout)
            .then_some(known.map_or(CatchUpEnd::SourceGone, CatchUpEnd::Short))
    }

    pub fn was_answered(&self) -> bool {
        self.answered_at.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::{CatchUpEnd::*, *};

    /// Looks once a second, at what is flushed, announced and received by then.
    fn ends(at: impl Fn(u64) -> (Option<u64>, Option<u64>, u64)) -> Option<(u64, CatchUpEnd)> {
        let mut catch_up = CatchUp::default();
        (0..300).find_map(|second| {
            let (flushed, announced, received) = at(second);
            let look =
                Look { flushed: flushed.map(Lsn), announced: announced.map(Lsn), received: Lsn(received) };
            Some((second, catch_up.judge(look, Duration::from_secs(second))?))
        })
    }

    #[test]
    fn the_goal_is_what_the_source_had_at_its_first_answer() {
        assert_eq!(ends(|_| (Some(5), None, 5)), Some((0, CaughtUp)));
        assert_eq!(ends(|second| (Some(20 + second), None, second)), Some((20, CaughtUp)));
    }

    #[test]
    fn a_live_stream_is_not_cut_because_a_question_fails() {
        assert_eq!(ends(|second| ((second > 0).then_some(30), Some(0), second)), Some((30, CaughtUp)));
        assert_eq!(ends(|second| (None, Some(200), second)), Some((200, CaughtUp)));
    }

    #[test]
    fn a_source_that_answers_gets_time_to_free_its_slot_and_one_that_is_gone_does_not() {
        assert_eq!(ends(|second| (Some(9), None, if second > 61 { 9 } else { 5 })), Some((62, CaughtUp)));
        assert_eq!(ends(|_| (Some(9), None, 5)), Some((90, Short(Lsn(9)))));
        assert_eq!(ends(|second| ((second < 5).then_some(9), None, 5)), Some((14, Short(Lsn(9)))));
        assert_eq!(ends(|_| (None, None, 5)), Some((10, SourceGone)));
    }
}
