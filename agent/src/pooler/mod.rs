//! The first process of a pooler's container. It runs PgBouncer, and holds its clients while the primary changes.
//!
//! [`instances`] listens to the instances, [`hold`] decides, and [`control`] tells PgBouncer.

mod config;
mod console;
mod control;
mod hold;
mod instances;
mod metrics;
mod pool_size;
mod refusal;
mod report;
mod server;
mod setup;

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context;
use axum::routing::get;
use kube::Api;
use parking_lot::Mutex;
use pgkeel_common::{
    agent::{Correction, pod::env, pooler::MODE_VARIABLE},
    api::PoolMode,
    names::Names,
};
use pgkeel_platform::metrics::HEADERS;
use pgkeel_protocol::Ordinal;
use tokio::{sync::watch, time::Instant};

use self::{
    console::{Pool, Totals},
    hold::Route,
    instances::Instance,
    setup::Setup,
};
use crate::{
    channel::send_if_changed,
    kube::{ObjectWatch, Pod},
    probes, process,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    #[arg(long, env = env::CLUSTER)]
    cluster: String,
    #[arg(long, env = env::NAMESPACE)]
    namespace: String,
    #[arg(long, env = env::POD)]
    pod: String,
    #[arg(long, env = MODE_VARIABLE)]
    mode: PoolMode,
}

/// What the pooler's tasks share.
struct Pooler {
    cluster: String,
    ordinal: Ordinal,
    mode: PoolMode,
    pods: Api<Pod>,
    setup: watch::Receiver<Arc<Setup>>,
    instances: watch::Sender<BTreeMap<Ordinal, Instance>>,
    /// The last hold of each instance that has been answered.
    drained: watch::Sender<BTreeMap<Ordinal, u64>>,
    sample: watch::Sender<Sample>,
    applied: watch::Sender<Applied>,
    holds: Mutex<Holds>,
    /// For the report, from which the operator makes Events.
    events: Mutex<Vec<Correction>>,
}

/// What PgBouncer last said.
#[derive(Default)]
struct Sample {
    answers: bool,
    failure: Option<String>,
    version: Option<String>,
    pools: Vec<Pool>,
    totals: Totals,
}

/// What PgBouncer was last told.
#[derive(Default, PartialEq)]
struct Applied {
    route: Option<Route>,
    /// Of the Secret, once PgBouncer also knows who may log in.
    revision: Option<String>,
}

#[derive(Default)]
struct Holds {
    count: u32,
    total: Duration,
    began: Option<Instant>,
}

impl Pooler {
    fn names(&self) -> Names<'_> {
        Names(&self.cluster)
    }

    fn is_healthy(&self) -> bool {
        self.sample.borrow().answers && !self.instances.borrow().values().any(Instance::is_unreachable)
    }

    fn note_applied(&self, applied: Applied) {
        let before = self.applied.borrow().route;
        if before != applied.route {
            let mut holds = self.holds.lock();
            let held = holds.began.take().map(|began| began.elapsed());
            holds.total += held.unwrap_or_default();
            let held_millis = held.map(|held| held.as_millis() as u64);
            match applied.route {
                Some(Route::To(it)) => {
                    tracing::info!(address = %it.address, term = %it.term, held_millis, "sending clients to the primary")
                }
                // The wait for a first primary has no clients.
                Some(Route::Hold) if before.is_some() => {
                    tracing::info!("holding clients until a primary serves");
                    (holds.count, holds.began) = (holds.count.saturating_add(1), Some(Instant::now()));
                }
                Some(Route::Refuse) => {
                    tracing::warn!(held_millis, "refusing clients, because no primary serves")
                }
                Some(Route::Hold) | None => {}
            }
        }
        send_if_changed(&self.applied, applied);
    }
}

pub async fn run(Flags { cluster, namespace, pod, mode }: Flags) -> anyhow::Result<()> {
    static STARTED: OnceLock<Arc<Pooler>> = OnceLock::new();
    let mut stop = pin!(pgkeel_platform::signal::shutdown()?);
    let names = Names(&cluster);
    let ordinal =
        names.pooler_ordinal(&pod).with_context(|| format!("--pod: {pod:?} is no pooler of {cluster:?}"))?;
    process::start_reaping()?;
    let page = || STARTED.get().map(|pooler| metrics::page(pooler)).unwrap_or_default().render(None);
    let probe_state = probes::serve(get(move || async move { (HEADERS, page()) })).await?;
    let client = pgkeel_platform::client::from_pod()?;
    let setup = tokio::select! {
        setup = setup::follow(ObjectWatch::new(Api::namespaced(client.clone(), &namespace), names.pooler())) => setup,
        () = &mut stop => return Ok(()),
    };
    let pooler = Pooler {
        cluster,
        ordinal,
        mode,
        pods: Api::namespaced(client, &namespace),
        setup,
        instances: Default::default(),
        drained: Default::default(),
        sample: Default::default(),
        applied: Default::default(),
        holds: Default::default(),
        events: Default::default(),
    };
    let pooler = STARTED.get_or_init(|| Arc::new(pooler));
    refusal::start(pooler.clone())?;
    tokio::spawn(instances::follow(pooler.clone()));
    tokio::spawn(report::answer_probes(pooler.clone(), probe_state));
    tokio::spawn(report::publish(pooler.clone()));
    server::supervise(pooler, stop).await;
    Ok(())
}
