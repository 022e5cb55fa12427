//! Whether a PostgreSQL that does not answer is on its way to it. Pure.
//!
//! A new copy may replay for much longer than the timeout. An instance that took over meanwhile would hold
//! the old data, copy the source in its turn, and be replaced in the same way.

use std::time::Duration;

use rustix::process::Pid;

use crate::{manager::clock::Since, postgres::health::monitor::State};

/// Replay that stays at one segment for this long waits for WAL that does not come.
const STUCK: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Recovery {
    /// The last postmaster that has answered.
    served: Option<Pid>,
    place: Since<(Option<Pid>, Option<String>)>,
}

impl Recovery {
    /// `starting` says that a step is under way which ends in a start.
    pub fn advances(&mut self, pid: Option<Pid>, state: &State, starting: bool, now: Duration) -> bool {
        let segment = match state {
            State::Refusing { starved_at } => starved_at.clone(),
            State::Silent => self.place.value.1.clone().filter(|_| self.place.value.0 == pid),
            State::Standby { .. } | State::Primary { .. } => {
                self.served = pid;
                None
            }
        };
        let is_stuck = self.place.note((pid, segment), now) >= STUCK && self.place.value.1.is_some();
        starting || pid.is_some() && pid != self.served && !is_stuck
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_advances_from_the_swap_to_its_first_answer_unless_replay_is_stuck() {
        let at = |segment: &str| State::Refusing { starved_at: Some(segment.into()) };
        let answer = State::Standby {
            streaming: true,
            replay: Default::default(),
            replayed: Default::default(),
            received: Default::default(),
        };
        let mut recovery = Recovery::default();
        for (second, pid, state, starting, expected) in [
            (0, 0, State::Silent, false, false),
            (1, 0, State::Silent, true, true),
            (2, 7, at("A"), false, true),
            (100, 7, at("B"), false, true),
            (130, 7, State::Silent, false, true),
            (160, 7, at("B"), false, false),
            (161, 7, at("C"), false, true),
            (162, 7, answer, false, false),
            (163, 7, State::Refusing { starved_at: None }, false, false),
        ] {
            let now = Duration::from_secs(second);
            assert_eq!(recovery.advances(Pid::from_raw(pid), &state, starting, now), expected, "at {second}");
        }
    }
}
