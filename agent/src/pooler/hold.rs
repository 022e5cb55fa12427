//! Where a pooler sends its clients, and when it holds them. Pure.
//!
//! A hold is a lease: it ends when a primary serves, and otherwise by itself.

use std::{net::IpAddr, time::Duration};

use pgkeel_protocol::{SystemId, Term};

/// After this silence, a primary counts only while its PostgreSQL answers.
pub const SILENT: Duration = Duration::from_secs(1);
/// A primary that asks for a hold, and then does not stop, gets its clients back.
const REQUEST_LEASE: Duration = Duration::from_secs(10);
/// A silent instance's term counts no longer. It may have been scaled away, and a new database starts low.
const TERM_MEMORY: Duration = Duration::from_secs(10);

/// The last that was heard from one instance.
#[derive(Clone, Copy, Debug)]
pub struct Heard {
    pub address: IpAddr,
    pub system: Option<SystemId>,
    pub term: Term,
    pub serves: bool,
    /// How long ago it first asked for the hold that it still asks for.
    pub hold_requested: Option<Duration>,
    pub silence: Duration,
    /// Its PostgreSQL has answered a probe within [`SILENT`].
    pub postgres_answers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Primary {
    pub address: IpAddr,
    pub term: Term,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    To(Primary),
    /// Clients wait. Transactions that are open go on.
    Hold,
    /// The lease has ended with no primary, so clients get an error at once.
    Refuse,
}

#[derive(Debug, Default)]
pub struct Lease {
    began: Option<Duration>,
}

impl Lease {
    pub fn decide(&mut self, now: Duration, heard: &[Heard], longest: Duration) -> Route {
        let primary = primary(heard);
        let asks = |it: &Heard| it.hold_requested.is_some_and(|age| age < REQUEST_LEASE.min(longest));
        if let Some(&Heard { address, term, .. }) = primary.filter(|it| !asks(it)) {
            self.began = None;
            return Route::To(Primary { address, term });
        }
        if now.saturating_sub(*self.began.get_or_insert(now)) < longest { Route::Hold } else { Route::Refuse }
    }
}

/// An instance that serves, unless another has seen a later term of the same database.
fn primary(heard: &[Heard]) -> Option<&Heard> {
    let is_replaced = |it: &Heard| {
        let later = |other: &&Heard| other.system == it.system && other.term > it.term;
        heard.iter().filter(later).any(|other| other.silence < TERM_MEMORY || other.serves)
    };
    let serving = heard.iter().filter(|it| it.serves && (it.silence < SILENT || it.postgres_answers));
    serving.filter(|it| !is_replaced(it)).min_by_key(|it| it.silence)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn instance(number: u8, term: u64, serves: bool) -> Heard {
        Heard {
            address: [10, 0, 0, number].into(),
            system: Some(SystemId(1)),
            term: Term(term),
            serves,
            hold_requested: None,
            silence: Duration::ZERO,
            postgres_answers: false,
        }
    }

    fn to(it: Heard) -> Route {
        Route::To(Primary { address: it.address, term: it.term })
    }

    fn route(heard: &[Heard]) -> Route {
        Lease::default().decide(MINUTE, heard, MINUTE)
    }

    #[test]
    fn a_switchover_holds_from_the_request_until_the_successor_serves() {
        let (old, new) = (instance(0, 1, true), instance(1, 2, true));
        let asking = Heard { hold_requested: Some(Duration::ZERO), ..old };
        let mut lease = Lease::default();
        for (heard, expected) in [
            ([old, instance(1, 1, false)], to(old)),
            ([asking, instance(1, 1, false)], Route::Hold),
            ([instance(0, 2, false), instance(1, 2, false)], Route::Hold),
            ([instance(0, 2, false), new], to(new)),
        ] {
            assert_eq!(lease.decide(seconds(1), &heard, MINUTE), expected);
        }
    }

    #[test]
    fn a_silent_primary_keeps_its_clients_only_while_its_postgres_answers_and_nobody_has_a_later_term() {
        let silent = Heard { silence: SILENT, ..instance(0, 1, true) };
        let alive = Heard { postgres_answers: true, ..silent };
        assert_eq!(route(&[silent, instance(1, 1, false)]), Route::Hold);
        assert_eq!(route(&[alive, instance(1, 1, false)]), to(alive));
        assert_eq!(route(&[alive, instance(1, 2, false)]), Route::Hold);
        assert_eq!(route(&[instance(0, 1, true), instance(1, 2, true)]), to(instance(1, 2, true)));
    }

    #[test]
    fn a_later_term_of_another_database_or_of_an_instance_long_gone_deposes_nobody() {
        let (primary, later) = (instance(0, 1, true), instance(1, 9, false));
        assert_eq!(route(&[primary, Heard { system: Some(SystemId(2)), ..later }]), to(primary));
        assert_eq!(route(&[primary, Heard { silence: TERM_MEMORY, ..later }]), to(primary));
    }

    #[test]
    fn whatever_is_heard_last_no_hold_outlives_its_lease_and_a_primary_that_serves_ends_it() {
        let flags = [false, true];
        for (serves, asks, goes_silent, answers, other_term, longest) in
            itertools::iproduct!(flags, flags, flags, flags, [1, 2], [2, 60].map(seconds))
        {
            let mut lease = Lease::default();
            let routes = Vec::from_iter((0..130).map(seconds).map(|now| {
                let last = Heard {
                    hold_requested: asks.then_some(now),
                    silence: if goes_silent { SILENT + now } else { Duration::ZERO },
                    postgres_answers: answers,
                    ..instance(0, 1, serves)
                };
                lease.decide(now, &[last, instance(1, other_term, false)], longest)
            }));
            let held = routes.iter().filter(|route| **route == Route::Hold).count() as u64;
            assert!(held <= longest.as_secs(), "{routes:?}");
            let works = serves && other_term == 1 && (answers || !goes_silent);
            assert_eq!(routes[129], if works { to(instance(0, 1, true)) } else { Route::Refuse });
            assert!(!works || held <= REQUEST_LEASE.as_secs(), "{routes:?}");

            let next = instance(1, 3, true);
            assert_eq!(lease.decide(seconds(130), &[next], longest), to(next));
            assert_eq!(lease.decide(seconds(131), &[], longest), Route::Hold);
        }
    }
}
