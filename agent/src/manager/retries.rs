//! Slows down steps that keep failing, and a PostgreSQL that keeps dying, and remembers why.

use std::{
    collections::HashMap,
    mem::{Discriminant, discriminant},
    time::Duration,
};

use pgkeel_common::{agent::Problem, reason::Reason};
use pgkeel_protocol::ha::Step;

use crate::backoff::{COSTLY_ATTEMPT, after_copy, after_step};

/// A failure that nothing follows for so long after its pause no longer matters.
const FORGOTTEN: Duration = Duration::from_secs(30);
const WORTH_TELLING: u32 = 3;

#[derive(Default)]
pub struct Backoff {
    steps: HashMap<Discriminant<Step>, Streak>,
    crashes: Option<Streak>,
    /// The kind of step that runs, and since when.
    running: Option<(Discriminant<Step>, Duration)>,
}

struct Streak {
    count: u32,
    /// When the pause after the last failure ends.
    until: Duration,
    is_told: bool,
    /// The step that failed last. A copy of another primary need not wait.
    step: Option<Step>,
    problem: Problem,
}

impl Streak {
    fn lasts(&self, now: Duration) -> bool {
        now < self.until + FORGOTTEN
    }
}

impl Backoff {
    pub fn allows(&self, step: &Step, now: Duration) -> bool {
        let starts = matches!(step, Step::StartFenced | Step::Follow(_) | Step::Resume(_));
        let own =
            self.steps.get(&discriminant(step)).filter(|it| !step.copies() || it.step.as_ref() == Some(step));
        own.into_iter().chain(self.crashes.as_ref().filter(|_| starts)).all(|streak| now >= streak.until)
    }

    pub fn begins(&mut self, step: &Step, now: Duration) {
        self.steps.retain(|_, streak| streak.lasts(now));
        self.running = Some((discriminant(step), now));
    }

    pub fn abandoned(&mut self) {
        self.running = None;
    }

    pub fn succeeded(&mut self, step: &Step) {
        self.running = None;
        self.steps.remove(&discriminant(step));
    }

    pub fn failed(&mut self, step: &Step, message: String, now: Duration) {
        let took = self.running.take().map_or(Duration::ZERO, |(_, began)| now - began);
        let count = self.steps.get(&discriminant(step)).map_or(0, |before| before.count).saturating_add(1);
        let (reason, pause) = match step {
            Step::Initialise => (Reason::InitialiseFailed, after_step(count, Duration::from_secs(10))),
            Step::Clone(_) | Step::Rewind(_) => (Reason::CloneFailed, after_copy(count, took)),
            Step::Write(_) => (Reason::RecordUnwritable, after_step(count, Duration::from_secs(1))),
            Step::Store(_) => (Reason::VolumeUnusable, after_step(count, Duration::from_secs(1))),
            _ => (Reason::StepFailed, after_step(count, Duration::from_secs(1))),
        };
        let streak = Streak {
            count,
            until: now + pause,
            is_told: count >= WORTH_TELLING || took >= COSTLY_ATTEMPT,
            step: Some(step.clone()),
            problem: Problem { reason, message },
        };
        self.steps.insert(discriminant(step), streak);
    }

    pub fn crashed(&mut self, cause: Option<&str>, now: Duration) {
        let count =
            self.crashes.as_ref().filter(|it| it.lasts(now)).map_or(0, |it| it.count).saturating_add(1);
        let what = if count < WORTH_TELLING { "has stopped" } else { "keeps stopping" };
        let message = format!("PostgreSQL {what}: {}", cause.unwrap_or("its log may say why"));
        self.crashes = Some(Streak {
            count,
            until: now + after_step(count, Duration::from_secs(5)),
            is_told: count >= WORTH_TELLING || cause.is_some(),
            step: None,
            problem: Problem { reason: Reason::PostgresFailing, message },
        });
    }

    /// A failure stands throughout the next attempt, however long that takes.
    pub fn problems(&self, now: Duration) -> Vec<Problem> {
        let is_retried = |kind| self.running.is_some_and(|(running, _)| running == kind);
        let steps =
            self.steps.iter().filter(|(kind, it)| it.lasts(now) || is_retried(**kind)).map(|(_, it)| it);
        let standing = steps.chain(self.crashes.iter().filter(|it| it.lasts(now)));
        let mut problems: Vec<_> = standing.filter(|it| it.is_told).map(|it| it.problem.clone()).collect();
        problems.sort_by(|a, b| (a.reason, &a.message).cmp(&(b.reason, &b.message)));
        problems
    }
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::{Member, Ordinal};

    use super::*;

    #[test]
    fn a_crash_loop_slows_starts_only_and_is_told_until_it_is_over() {
        let (mut backoff, now) = (Backoff::default(), Duration::from_secs(1));
        backoff.crashed(None, now);
        assert!(backoff.allows(&Step::StartFenced, now));
        assert_eq!(backoff.problems(now), []);

        (0..50).for_each(|_| backoff.crashed(Some("FATAL:  out of memory"), now));
        assert!(!backoff.allows(&Step::StartFenced, now) && backoff.allows(&Step::Fence, now));
        assert!(backoff.allows(&Step::StartFenced, now + Duration::from_secs(5)));
        assert_eq!(backoff.problems(now)[0].message, "PostgreSQL keeps stopping: FATAL:  out of memory");
        assert_eq!(backoff.problems(now + Duration::from_secs(5) + FORGOTTEN), []);
    }

    #[test]
    fn a_clone_that_fails_after_minutes_is_told_throughout_and_tried_ever_more_rarely() {
        let of = |ordinal| Step::Clone(Member { ordinal: Ordinal(ordinal), ..Member::default() });
        let (mut backoff, mut now, mut pauses) = (Backoff::default(), Duration::ZERO, Vec::new());
        for attempt in 0..9 {
            backoff.begins(&of(0), now);
            now += Duration::from_secs(120);
            assert_eq!(backoff.problems(now).len(), attempt.min(1));
            backoff.failed(&of(0), "no space".into(), now);
            assert!(backoff.allows(&of(1), now));

            let failed = now;
            while !backoff.allows(&of(0), now) {
                assert_eq!(backoff.problems(now)[0].reason, Reason::CloneFailed);
                now += Duration::from_secs(1);
            }
            pauses.push((now - failed).as_secs());
        }
        assert_eq!(pauses, [30, 61, 121, 241, 482, 964, 967, 970, 970]);
    }
}
