//! Sees that commits wait for a standby.

use std::convert::Infallible;

use pgkeel_protocol::SyncList;
use tokio::time::sleep;

use super::note_check;
use crate::postgres::{POLL, Postgres, replication::primary};

/// Minors from before May 2025 let commits pass until the checkpointer has started.
pub async fn prove_sync(postgres: &Postgres) -> anyhow::Result<Infallible> {
    let (mut checks, mut modes) = (postgres.checks.subscribe(), postgres.mode.subscribe());
    loop {
        checks.wait_for(|checks| checks.sync_unproven).await?;
        while postgres.session().await?.row("select pg_is_in_recovery()").await?.is(0) {
            sleep(POLL).await;
        }
        let is_off = async { modes.wait_for(|mode| mode.list == SyncList::Off).await.map(drop) };
        tokio::select! {
            off = is_off => off?,
            proven = primary::close_gate(postgres) => {
                proven?;
                tracing::info!("a commit was seen to wait for a standby, so clients may connect");
            }
        }
        note_check(postgres, |checks| checks.sync_unproven = false).await?;
    }
}
