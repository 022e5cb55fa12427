//! Whether a source still has every commit that its copy holds.

use crate::{History, Lsn, Position};

/// Where a server's WAL ends, and the timelines that lead there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WalEnd {
    pub history: History,
    pub lsn: Lsn,
}

/// How the source's WAL relates to the copy's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// It goes through the end of the copy's.
    Includes,
    /// The source is itself a standby, and has not come as far yet.
    Lags,
    /// It left the copy's timeline before that ends, as after a failover or a point-in-time recovery.
    Forked,
    /// It is on the copy's timeline and ends earlier, as after a restore of a snapshot. Once the source has written
    /// more, only the WAL itself shows that.
    RolledBack,
}

impl WalEnd {
    pub fn position(&self) -> Position {
        Position { timeline: self.history.current, lsn: self.lsn }
    }

    /// Two restores can give one number to different timelines, so the forks must agree too.
    fn includes(&self, other: &Self) -> bool {
        self.history.includes(other.position())
            && self.history.forks.starts_with(&other.history.forks)
            && self.position() >= other.position()
    }
}

/// `copy` must be read before `source`, or WAL that arrives in between would seem to be lost.
pub fn relate(copy: &WalEnd, source: &WalEnd, source_is_standby: bool) -> Relation {
    if source.includes(copy) {
        Relation::Includes
    } else if source_is_standby && copy.includes(source) {
        Relation::Lags
    } else if source.history == copy.history {
        Relation::RolledBack
    } else {
        Relation::Forked
    }
}

#[cfg(test)]
mod tests {
    use crate::Timeline;

    use super::{Relation::*, *};

    /// Each timeline, with its end.
    fn wal(ends: &[(u32, u64)]) -> WalEnd {
        let mut forks: Vec<_> = ends
            .iter()
            .map(|&(timeline, lsn)| Position { timeline: Timeline(timeline), lsn: Lsn(lsn) })
            .collect();
        let Position { timeline: current, lsn } = forks.pop().unwrap();
        WalEnd { history: History { forks, current }, lsn }
    }

    #[test]
    fn only_a_source_whose_wal_goes_through_the_copys_end_includes_it() {
        let copy = wal(&[(1, 10), (2, 20)]);
        for (source, as_primary, as_standby) in [
            (&[(1, 10), (2, 20)][..], Includes, Includes),
            (&[(1, 10), (2, 20), (4, 21)], Includes, Includes),
            (&[(1, 10), (2, 19)], RolledBack, Lags),
            (&[(1, 9)], Forked, Lags),
            (&[(1, 99)], Forked, Forked),
            (&[(1, 10), (2, 19), (3, 99)], Forked, Forked),
            (&[(1, 5), (2, 99)], Forked, Forked),
            (&[(1, 10), (3, 99)], Forked, Forked),
        ] {
            let found = [false, true].map(|is_standby| relate(&copy, &wal(source), is_standby));
            assert_eq!(found, [as_primary, as_standby], "{source:?}");
        }
    }
}
