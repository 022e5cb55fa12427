//! What has gone wrong, whether it will pass, and when to try again.

use std::time::Duration;

use pgkeel_common::{
    agent::{Problem, for_report},
    reason::Reason,
};
use serde::{Deserialize, Serialize};

use crate::backoff::Backoff;

/// Short, so that archiving catches up soon after the repository is back.
const RETRY: Backoff = Backoff::doubling(Duration::from_millis(250), Duration::from_secs(4));

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArchiveError {
    pub problem: Problem,
    /// It will not pass until someone acts.
    pub lasting: bool,
}

impl ArchiveError {
    pub fn passing(message: &str) -> Self {
        Self {
            problem: Problem { reason: Reason::ArchivingFailed, message: for_report(message) },
            lasting: false,
        }
    }

    pub fn lasting(message: &str) -> Self {
        Self { lasting: true, ..Self::passing(message) }
    }

    #[must_use]
    pub fn because(self, reason: Reason) -> Self {
        Self { problem: Problem { reason, ..self.problem }, ..self }
    }

    /// Says what could not be done.
    #[must_use]
    pub fn during(self, what: &str) -> Self {
        let message = for_report(&format!("{what}: {}", self.problem.message));
        Self { problem: Problem { message, ..self.problem }, ..self }
    }
}

impl From<pgkeel_repository::Error> for ArchiveError {
    fn from(error: pgkeel_repository::Error) -> Self {
        Self { problem: error.problem(), lasting: !error.is_transient() }
    }
}

impl From<anyhow::Error> for ArchiveError {
    fn from(error: anyhow::Error) -> Self {
        Self::passing(&format!("{error:#}"))
    }
}

/// Failures of one kind of work, in a row.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failures {
    count: u32,
    archive_error: Option<ArchiveError>,
}

impl Failures {
    /// The first words for a reason stand, since each change of them is a write to the API server.
    pub fn extend(&mut self, archive_error: ArchiveError) {
        self.count = self.count.saturating_add(1);
        if self.archive_error.as_ref().is_none_or(|held| held.problem.reason != archive_error.problem.reason)
        {
            tracing::warn!(
                reason = archive_error.problem.reason.as_str(),
                error = archive_error.problem.message,
                "archiving is held up"
            );
            self.archive_error = Some(archive_error);
        }
    }

    /// One mishap is not worth telling.
    pub fn reported(&self) -> Option<&ArchiveError> {
        self.archive_error.as_ref().filter(|error| error.lasting || self.count > 1)
    }

    pub fn pause(&self) -> Duration {
        RETRY.delay(self.count.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_passing_trouble_is_told_once_it_repeats_and_in_its_first_words() {
        let mut streak = Failures::default();
        streak.extend(ArchiveError::passing("first"));
        assert_eq!((streak.reported(), streak.pause()), (None, Duration::from_millis(250)));
        (0..100).for_each(|_| streak.extend(ArchiveError::passing("later")));
        assert_eq!(
            (streak.reported(), streak.pause()),
            (Some(&ArchiveError::passing("first")), Duration::from_secs(4))
        );
    }

    #[test]
    fn a_lasting_trouble_is_told_at_once_and_gives_way_to_another_reason() {
        let (mut streak, full) =
            (Failures::default(), ArchiveError::lasting("full").because(Reason::RepositoryFull));
        streak.extend(ArchiveError::lasting("denied"));
        assert!(streak.reported().is_some());
        streak.extend(full.clone());
        assert_eq!(streak.reported(), Some(&full));
    }
}
