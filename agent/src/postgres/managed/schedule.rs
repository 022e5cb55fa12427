//! When a part of the spec is next compared with the catalog, and what may be said of it meanwhile.

use std::time::Duration;

use pgkeel_common::agent::Problem;
use tokio::time::Instant;

pub const INTERVAL: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
/// For this long an earlier result stands while the catalog cannot be read, as when every connection is taken.
const STALE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Schedule<Spec> {
    /// What was last tried, and when.
    tried: Option<(Spec, Instant)>,
    failing_since: Option<Instant>,
    /// Whether `problems` speaks of what was last tried.
    has_result: bool,
    pub problems: Vec<Problem>,
}

impl<Spec: PartialEq> Schedule<Spec> {
    fn tried_at(&self, wanted: &Spec) -> Option<Instant> {
        self.tried.as_ref().filter(|(tried, _)| tried == wanted).map(|(_, at)| *at)
    }

    pub fn is_due(&self, wanted: &Spec, now: Instant) -> bool {
        let agrees = self.problems.is_empty() && self.failing_since.is_none();
        self.tried_at(wanted).is_none_or(|at| now.duration_since(at) >= if agrees { INTERVAL } else { RETRY })
    }

    pub fn has_result_for(&self, wanted: &Spec) -> bool {
        self.has_result && self.tried_at(wanted).is_some()
    }

    /// The error is why the catalog could not be read.
    pub fn note(&mut self, wanted: Spec, result: Result<Vec<Problem>, Problem>, now: Instant) {
        self.has_result = self.has_result_for(&wanted);
        self.tried = Some((wanted, now));
        self.failing_since = result.is_err().then(|| self.failing_since.unwrap_or(now));
        self.problems = match result {
            Ok(problems) => problems,
            Err(problem) if self.failing_since.is_some_and(|since| now.duration_since(since) >= STALE) => {
                vec![problem]
            }
            Err(_) => return,
        };
        self.has_result = true;
    }
}

#[cfg(test)]
mod tests {
    use pgkeel_common::reason::Reason;

    use super::*;

    #[test]
    fn an_agreement_is_checked_again_and_does_not_outlast_a_catalog_that_cannot_be_read() {
        let (mut schedule, start) = (Schedule::<u8>::default(), Instant::now());
        let problem = Problem { reason: Reason::RoleFailed, message: "too many clients".into() };
        schedule.note(1, Ok(Vec::new()), start);
        assert!(!schedule.is_due(&1, start + RETRY) && schedule.is_due(&1, start + INTERVAL));
        assert!(schedule.is_due(&2, start) && !schedule.has_result_for(&2));

        schedule.note(1, Err(problem.clone()), start);
        assert!(schedule.has_result_for(&1) && schedule.problems.is_empty());
        assert!(!schedule.is_due(&1, start) && schedule.is_due(&1, start + RETRY));
        schedule.note(2, Err(problem.clone()), start + RETRY);
        assert!(!schedule.has_result_for(&2));
        schedule.note(2, Err(problem.clone()), start + STALE);
        assert!(schedule.has_result_for(&2) && schedule.problems == [problem]);
    }
}
