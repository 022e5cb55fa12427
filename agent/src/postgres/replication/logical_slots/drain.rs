//! The stop before a major upgrade. `pg_upgrade` carries a slot over only if its consumer has confirmed every change.
//!
//! A fast shutdown has the right order by itself: it ends the clients' sessions, and then waits until each logical WAL
//! sender has had all its changes confirmed. So these senders must not be ended early, as they are in a switchover.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;

use crate::postgres::{Postgres, replication::handover};

/// Leaves time for a clean shutdown, without which the old major could not tell whether the slots are drained.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);

pub fn drains_slots(postgres: &Postgres) -> bool {
    postgres.setup().config.upgrading && postgres.logical_slots.known.borrow().list.valid().next().is_some()
}

/// Runs beside a shutdown, and ends the WAL senders of a drain that takes too long.
pub async fn limit_drain(postgres: &Postgres, shutdown: impl Future<Output = ()>) {
    tokio::select! {
        () = shutdown => {}
        never = end_drain(postgres), if drains_slots(postgres) => match never {},
    }
}

async fn end_drain(postgres: &Postgres) -> Infallible {
    sleep(DRAIN_TIMEOUT).await;
    tracing::warn!("ending the WAL senders that are still waiting for their clients");
    handover::end_senders(postgres, &[]).await
}
