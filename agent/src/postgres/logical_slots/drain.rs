//! The stop before a major upgrade. `pg_upgrade` carries a slot over only if its consumer has confirmed every change.
//!
//! A fast shutdown has the right order by itself: it ends the clients' sessions, and then waits until each logical WAL
//! sender has had all its changes confirmed. So these senders must not be ended early, as they are in a switchover.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;

use crate::postgres::Postgres;

/// Leaves time for a clean shutdown, without which the old major could not tell whether the slots are drained.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);

impl Postgres {
    pub(in crate::postgres) fn drains_slots(&self) -> bool {
        self.setup().config.upgrading && self.logical_slots.known.borrow().list.valid().next().is_some()
    }

    /// Runs beside a shutdown, and ends the WAL senders of a drain that takes too long.
    pub(in crate::postgres) async fn limit_drain(&self, shutdown: impl Future<Output = ()>) {
        tokio::select! {
            () = shutdown => {}
            never = self.end_drain(), if self.drains_slots() => match never {},
        }
    }

    async fn end_drain(&self) -> Infallible {
        sleep(DRAIN_TIMEOUT).await;
        tracing::warn!("ending the WAL senders that are still waiting for their clients");
        self.end_senders(&[]).await
    }
}
