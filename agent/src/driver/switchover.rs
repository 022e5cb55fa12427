//! The long part of a switchover, which runs before the protocol sees the request. Until then the primary can still
//! change its voters, and the request can be withdrawn.

use std::{future::pending, sync::Arc, time::Duration};

use pgkeel_protocol::Request;
use tokio::{sync::watch, time::timeout};

use crate::postgres::Postgres;

/// Well within the operation's default deadline. The stop itself then goes on with the checkpoints.
const LONGEST: Duration = Duration::from_secs(200);

pub async fn prepare(
    postgres: Arc<Postgres>,
    mut requests: watch::Receiver<Option<Request>>,
    prepared: watch::Sender<Option<Request>>,
) {
    loop {
        let request = *requests.borrow_and_update();
        let work = async {
            let Some(request) = request else { return pending().await };
            if let Ok(Err(error)) = timeout(LONGEST, postgres.prepare_handover(request.target)).await {
                tracing::warn!(error = format!("{error:#}"), "cannot prepare the switchover");
            }
            prepared.send_replace(Some(request));
            pending().await
        };
        tokio::select! {
            _ = requests.changed() => {}
            () = work => {}
        }
        prepared.send_replace(None);
        postgres.call_off_handover();
    }
}
