//! The long part of a switchover or a rebuild runs before the protocol sees the request. Until then the instance works
//! as usual, and the request can be withdrawn.

use std::{future::pending, sync::Arc, time::Duration};

use pgkeel_protocol::{
    Record, Request,
    ha::{Machine, Server, View},
};
use tokio::{sync::watch, time::timeout};

use crate::{
    channel::send_if_changed,
    postgres::{
        Postgres,
        bootstrap::rebuild::{self, Rebuild, Stage},
        replication::handover,
    },
};

/// Well within the operation's default deadline. The stop itself then goes on with the checkpoints.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(200);

/// Asks for the switchover to be prepared, and shows it to the protocol only once it is.
pub fn hold_back_switchover(
    wanted: &watch::Sender<Option<Request>>,
    prepared: Option<Request>,
    machine: &Machine,
    view: &mut View,
) {
    let (term, leads) =
        (machine.record().map(|record| record.term).unwrap_or_default(), machine.server() == Server::Primary);
    let switchover = view.policy.switchover.filter(|request| leads && request.term == term);
    send_if_changed(wanted, switchover);
    view.policy.switchover = switchover.filter(|_| prepared == switchover);
}

/// The same for a rebuild, whose new copy is made beside the old one.
pub fn hold_back_rebuild(rebuild: &Rebuild, machine: &Machine, view: &mut View) {
    let (me, record) = (machine.member(), machine.record());
    let term = record.map(|record| record.term).unwrap_or_default();
    let primary = record.and_then(Record::primary).filter(|primary| *primary != me);
    let stage = match (view.rebuild, primary) {
        _ if !machine.stored().data.is_complete() => Stage::Replace,
        (Some(copy), Some(primary)) if copy == me => Stage::Prepare(primary.ordinal),
        (Some(copy), None) if copy == me => Stage::Waiting,
        _ => Stage::None,
    };
    let request = rebuild::Request { term, stage };
    let is_prepared = *rebuild.request.borrow() == request && rebuild.is_prepared();
    send_if_changed(&rebuild.request, request);
    view.rebuild.take_if(|copy| *copy == me && stage != Stage::Replace && !is_prepared);
}

pub async fn prepare_switchovers(
    postgres: Arc<Postgres>,
    mut requests: watch::Receiver<Option<Request>>,
    prepared: watch::Sender<Option<Request>>,
) {
    loop {
        let request = *requests.borrow_and_update();
        let work = async {
            let Some(request) = request else { return pending().await };
            if let Ok(Err(error)) =
                timeout(PREPARE_TIMEOUT, handover::prepare_handover(&postgres, request.target)).await
            {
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
        handover::call_off_handover(&postgres);
    }
}
