//! The checks that a PostgreSQL must pass after each start, before it admits clients.

mod collation_check;
mod reindex;
mod sync_check;

use std::{convert::Infallible, sync::Arc, time::Duration};

use pgkeel_common::{agent::Problem, reason::Reason};
use pgkeel_protocol::SyncList;
use tokio::time::{Instant, sleep};

use super::{POLL, Postgres, config::Mode};
use crate::channel::modify_if_changed;

const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checks {
    /// No commit has been seen to wait for a standby yet.
    pub sync_unproven: bool,
    pub collations: CollationCheck,
    /// PostgreSQL has never accepted the rules of `hba` on this volume, and a bad one would stop its start.
    pub rules_untried: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum CollationCheck {
    #[default]
    Unchecked,
    Same,
    Changed(String),
    Reindexing(String),
    ReindexFailed(String),
}

impl Checks {
    pub fn admit_clients(&self) -> bool {
        !self.sync_unproven && self.collations == CollationCheck::Same
    }

    pub fn are_pending(&self) -> bool {
        self.sync_unproven || self.collations == CollationCheck::Unchecked
    }

    pub fn restrict(&self, mode: &mut Mode) {
        mode.blocks_clients |= !self.admit_clients();
        // Over hours some held client would get through, and read an index that is wrong.
        let sorts_differently = !matches!(self.collations, CollationCheck::Unchecked | CollationCheck::Same);
        mode.rejects_clients |= sorts_differently || self.rules_untried && !self.admit_clients();
        // A standby's answer would end the wait before it could be seen.
        if self.sync_unproven && mode.list != SyncList::Off {
            mode.list = SyncList::Nobody;
        }
    }

    pub fn problem(&self) -> Option<Problem> {
        let (reason, message) = match &self.collations {
            CollationCheck::Unchecked | CollationCheck::Same => return None,
            CollationCheck::Changed(how) => (
                Reason::CollationChanged,
                format!(
                    "{how}, so it admits no clients. Go back to the earlier image, or set spec.upgrade.reindex to \
                     have the indexes rebuilt"
                ),
            ),
            CollationCheck::Reindexing(progress) => (
                Reason::Reindexing,
                format!("the image sorts text differently, so clients wait while {progress}"),
            ),
            CollationCheck::ReindexFailed(error) => (
                Reason::ReindexFailed,
                format!(
                    "clients are kept out: {error}. Fix that with `kubectl pgkeel psql`, and it is tried again"
                ),
            ),
        };
        Some(Problem { reason, message })
    }
}

pub async fn run(postgres: Arc<Postgres>) {
    let mut runs = postgres.postmaster.subscribe();
    while let Ok(pid) = runs.wait_for(|run| run.pid.is_some()).await.map(|run| run.pid) {
        tokio::select! {
            biased;
            _ = runs.wait_for(|run| run.pid != pid) => {}
            never = retrying(&postgres, || sync_check::prove_sync(&postgres)) => match never {},
            never = retrying(&postgres, || collation_check::watch_collations(&postgres)) => match never {},
        }
    }
}

async fn retrying<F: Future<Output = anyhow::Result<Infallible>>>(
    postgres: &Postgres,
    check: impl Fn() -> F,
) -> Infallible {
    loop {
        // Each attempt leaves a line in the log, and recovery can take hours.
        let began = Instant::now();
        while postgres.session().await.is_err() {
            sleep((began.elapsed() / 10).clamp(4 * POLL, RETRY)).await;
        }
        let Err(error) = check().await;
        tracing::warn!(error = format!("{error:#}"), "a check of the running PostgreSQL failed");
        sleep(RETRY).await;
    }
}

async fn note_check(postgres: &Postgres, change: impl FnOnce(&mut Checks)) -> anyhow::Result<()> {
    modify_if_changed(&postgres.checks, change);
    postgres.configure(|_| ()).await?;
    if postgres.checks.borrow().admit_clients() {
        postgres.loaded().await?;
    }
    // Wakes those that wait for it to answer.
    postgres.postmaster.send_modify(|_| ());
    Ok(())
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::Member;

    use super::*;

    #[test]
    fn clients_come_in_only_after_both_checks_and_no_standby_can_end_the_probes_wait() {
        let voters = SyncList::Of(vec![Member::default()]);
        let rendered = |sync_unproven, collations| {
            let mut mode = Mode { list: voters.clone(), ..Mode::default() };
            Checks { sync_unproven, collations, rules_untried: false }.restrict(&mut mode);
            (mode.blocks_clients, mode.list)
        };
        assert_eq!(rendered(true, CollationCheck::Same), (true, SyncList::Nobody));
        assert_eq!(rendered(false, CollationCheck::Same), (false, voters.clone()));
        for result in [
            CollationCheck::Unchecked,
            CollationCheck::Changed(String::new()),
            CollationCheck::Reindexing(String::new()),
        ] {
            assert_eq!(rendered(false, result), (true, voters.clone()));
        }
    }

    #[test]
    fn a_client_is_refused_for_good_only_where_it_cannot_be_held() {
        let holds = |collations, rules_untried| {
            let mut mode = Mode::default();
            Checks { sync_unproven: true, collations, rules_untried }.restrict(&mut mode);
            assert_ne!(mode.holds_clients(), mode.rejects_clients);
            mode.holds_clients()
        };
        assert!(holds(CollationCheck::Unchecked, false) && holds(CollationCheck::Same, false));
        assert!(
            !holds(CollationCheck::Unchecked, true)
                && !holds(CollationCheck::Reindexing(String::new()), false)
        );
    }
}
