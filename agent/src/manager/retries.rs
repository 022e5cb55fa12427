//! Slows down steps that keep failing, and a PostgreSQL that keeps dying, and remembers why.

use std::{fmt::Debug, mem::discriminant, time::Duration};

use pgkeel_common::{agent::Problem, reason::Reason};

use super::report::problem;
use crate::backoff::{self, COSTLY_ATTEMPT};

/// A failure that is not repeated for this long after its delay no longer matters.
const FORGET_AFTER: Duration = Duration::from_secs(30);
/// Fewer quick failures are most often lost races.
const FAILURES_BEFORE_REPORT: u32 = 3;
const MAX_RESTART_DELAY: Duration = Duration::from_secs(5);

/// What the manager needs to know of a kind of step.
pub trait Retry: Clone + Debug {
    /// For the log, such as "cloning the primary".
    fn describe(&self) -> &'static str;
    /// The reason to report, and the delay before the next attempt.
    fn after_failure(&self, error: &anyhow::Error, failures: u32, took: Duration) -> (Reason, Duration);

    /// Whether it waits for the delay of `failed`, which is of the same kind.
    fn waits_for(&self, _failed: &Self) -> bool {
        true
    }

    /// Whether it waits for the delay after a crash.
    fn starts_postgres(&self) -> bool {
        false
    }
}

pub struct Retries<S> {
    /// At most one for each kind of step.
    steps: Vec<(S, Failures)>,
    crashes: Option<Failures>,
}

struct Failures {
    count: u32,
    retry_at: Duration,
    is_reported: bool,
    problem: Problem,
}

impl Failures {
    fn is_recent(&self, now: Duration) -> bool {
        now < self.retry_at + FORGET_AFTER
    }
}

fn is_same_kind<S>(one: &S, other: &S) -> bool {
    discriminant(one) == discriminant(other)
}

impl<S: Retry> Retries<S> {
    pub fn new() -> Self {
        Self { steps: Vec::new(), crashes: None }
    }

    pub fn allows(&self, step: &S, now: Duration) -> bool {
        let own =
            self.steps.iter().filter(|(failed, _)| is_same_kind(step, failed) && step.waits_for(failed));
        let crashes = self.crashes.iter().filter(|_| step.starts_postgres());
        own.map(|(_, failures)| failures).chain(crashes).all(|failures| now >= failures.retry_at)
    }

    pub fn expire(&mut self, now: Duration) {
        self.steps.retain(|(_, failures)| failures.is_recent(now));
    }

    pub fn forget(&mut self, no_longer_matters: impl Fn(&S) -> bool) {
        self.steps.retain(|(step, _)| !no_longer_matters(step));
    }

    pub fn succeeded(&mut self, step: &S) {
        self.forget(|failed| is_same_kind(step, failed));
    }

    pub fn failed(&mut self, step: &S, error: &anyhow::Error, took: Duration, now: Duration) {
        let earlier = self.steps.extract_if(.., |(failed, _)| is_same_kind(step, failed)).last();
        let count = earlier.map_or(0, |(_, failures)| failures.count).saturating_add(1);
        let (reason, delay) = step.after_failure(error, count, took);
        let is_reported =
            count >= FAILURES_BEFORE_REPORT || took >= COSTLY_ATTEMPT || reason == Reason::PromotionBlocked;
        let problem = problem(reason, format!("{error:#}"));
        self.steps.push((step.clone(), Failures { count, retry_at: now + delay, is_reported, problem }));
    }

    pub fn crashed(&mut self, cause: Option<&str>, now: Duration) {
        let count =
            self.crashes.as_ref().filter(|it| it.is_recent(now)).map_or(0, |it| it.count).saturating_add(1);
        let what = if count < FAILURES_BEFORE_REPORT { "has stopped" } else { "keeps stopping" };
        let message = format!("PostgreSQL {what}: {}", cause.unwrap_or("its log may say why"));
        self.crashes = Some(Failures {
            count,
            retry_at: now + backoff::after_step(count, MAX_RESTART_DELAY),
            is_reported: count >= FAILURES_BEFORE_REPORT || cause.is_some(),
            problem: problem(Reason::PostgresFailing, message),
        });
    }

    /// A failure is reported throughout the next attempt, however long that takes.
    pub fn problems(&self, running: Option<&S>, now: Duration) -> Vec<Problem> {
        let is_retried = |failed| running.is_some_and(|step| is_same_kind(step, failed));
        let steps = self.steps.iter().filter(|(failed, it)| it.is_recent(now) || is_retried(failed));
        let current = steps.map(|(_, it)| it).chain(self.crashes.iter().filter(|it| it.is_recent(now)));
        let mut problems: Vec<_> = current.filter(|it| it.is_reported).map(|it| it.problem.clone()).collect();
        problems.sort_by_cached_key(|problem| (problem.reason.to_string(), problem.message.clone()));
        problems
    }
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::{Member, Ordinal, ha::Step};

    use super::*;

    #[test]
    fn a_crash_loop_slows_starts_only_and_is_reported_until_it_is_over() {
        let (mut retries, now) = (Retries::new(), Duration::from_secs(1));
        retries.crashed(None, now);
        assert!(retries.allows(&Step::StartFenced, now));
        assert_eq!(retries.problems(None, now), []);

        (0..50).for_each(|_| retries.crashed(Some("FATAL:  out of memory"), now));
        assert!(!retries.allows(&Step::StartFenced, now) && retries.allows(&Step::Fence, now));
        assert!(retries.allows(&Step::StartFenced, now + Duration::from_secs(5)));
        assert_eq!(
            retries.problems(None, now)[0].message,
            "PostgreSQL keeps stopping: FATAL:  out of memory"
        );
        assert_eq!(retries.problems(None, now + Duration::from_secs(5) + FORGET_AFTER), []);
    }

    #[test]
    fn a_clone_that_fails_after_minutes_is_reported_throughout_and_tried_ever_more_rarely() {
        let of = |ordinal| Step::Clone(Member { ordinal: Ordinal(ordinal), ..Member::default() });
        let (mut retries, mut now, mut delays) = (Retries::new(), Duration::ZERO, Vec::new());
        for attempt in 0..9 {
            retries.expire(now);
            let took = Duration::from_secs(120);
            now += took;
            assert_eq!(retries.problems(Some(&of(0)), now).len(), attempt.min(1));
            retries.failed(&of(0), &anyhow::anyhow!("no space"), took, now);
            assert!(retries.allows(&of(1), now));

            let failed = now;
            while !retries.allows(&of(0), now) {
                assert_eq!(retries.problems(None, now)[0].reason, Reason::CloneFailed);
                now += Duration::from_secs(1);
            }
            delays.push((now - failed).as_secs());
        }
        assert_eq!(delays, [30, 61, 121, 241, 482, 964, 967, 970, 970]);
    }
}
