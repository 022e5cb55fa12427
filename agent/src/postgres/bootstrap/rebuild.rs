//! A rebuild that someone asks for. The standby goes on working until its new copy is complete, or the primary is checked.

use std::{pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use pgkeel_common::{
    agent::{CorrectionKind, Problem},
    reason::Reason,
};
use pgkeel_protocol::{Ordinal, Term};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    clone::{CannotCopy, Cloner, Replacement},
    copy_source,
};
use crate::{backoff, postgres::Postgres};

/// The operation fails at once. The cluster's status goes on naming the cause for so long, or until the next term.
const REFUSAL_SHOWN: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub term: Term,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// Nothing is known yet, or a rebuild names this copy and waits for a primary.
    #[default]
    Waiting,
    None,
    /// A rebuild names this copy.
    Prepare(Ordinal),
    /// The copy is given up, and the protocol's clone takes over.
    Replace,
}

#[derive(Default)]
pub struct Rebuild {
    pub request: watch::Sender<Request>,
    prepared: Mutex<Option<Replacement>>,
    failure: watch::Sender<Option<(Term, Instant, String)>>,
}

impl Rebuild {
    pub fn is_prepared(&self) -> bool {
        self.prepared.lock().is_some()
    }

    pub fn take(&self) -> Option<Replacement> {
        self.prepared.lock().take()
    }

    pub fn problem(&self) -> Option<Problem> {
        let (request, (term, at, message)) = (*self.request.borrow(), self.failure.borrow().clone()?);
        let stands = term == request.term && (request.stage != Stage::None || at.elapsed() < REFUSAL_SHOWN);
        stands.then_some(Problem { reason: Reason::CloneFailed, message })
    }
}

pub async fn run(postgres: Arc<Postgres>) {
    let (rebuild, mut last) = (&postgres.rebuild, Request::default());
    let mut requests = rebuild.request.subscribe();
    loop {
        let request = *requests.borrow_and_update();
        let is_handed_on = request.stage == Stage::Replace && request.term == last.term;
        if !is_handed_on {
            rebuild.take();
        }
        last = request;
        if matches!(request.stage, Stage::Prepare(_) | Stage::Replace) {
            rebuild.failure.send_replace(None);
        }
        let work = async {
            match request.stage {
                Stage::Prepare(primary) => prepare(&postgres, primary, request.term).await,
                // The rebuild was withdrawn, or the data has come in another way.
                Stage::None => discard(&Cloner::lock(&postgres, false).await).await,
                Stage::Waiting | Stage::Replace => {}
            }
            std::future::pending().await
        };
        tokio::select! {
            _ = requests.changed() => {}
            () = work => {}
        }
    }
}

async fn discard(cloner: &Cloner<'_>) {
    if let Err(error) = cloner.discard().await {
        tracing::warn!(error = format!("{error:#}"), "cannot give the room of a second copy back");
    }
}

async fn prepare(postgres: &Postgres, primary: Ordinal, term: Term) {
    let (rebuild, cloner) = (&postgres.rebuild, Cloner::lock(postgres, false).await);
    for failures in 1.. {
        let began = Instant::now();
        let attempt = async {
            cloner.prepare_replacement(&copy_source::wait_for_clone(postgres, primary).await?).await
        };
        let error = match attempt.await {
            Ok(replacement) => {
                rebuild.failure.send_replace(None);
                return *rebuild.prepared.lock() = Some(replacement);
            }
            Err(error) => error,
        };
        let message = format!("its copy is kept, because the primary cannot be cloned: {error:#}");
        tracing::warn!(error = format!("{error:#}"), "cannot prepare the rebuild");
        if error.is::<CannotCopy>() {
            discard(&cloner).await;
            // The operator tells it from an earlier operation's by its time, which has whole seconds.
            sleep(Duration::from_secs(1)).await;
            postgres
                .note_event(CorrectionKind::RebuildRefused, &format!("{}: {message}.", postgres.me.pod()));
        }
        rebuild.failure.send_replace(Some((term, Instant::now(), message)));
        let least = if error.is::<CannotCopy>() { Duration::from_secs(60) } else { Duration::from_secs(1) };
        let mut delay = pin!(sleep(backoff::after_copy(failures, began.elapsed()).max(least)));
        tokio::select! {
            () = &mut delay => {}
            Err(_) = cloner.keep_room() => discard(&cloner).await,
        }
        delay.await;
    }
}
