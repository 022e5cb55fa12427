//! Kubernetes, as the manager sees it.

use std::{collections::BTreeSet, rc::Rc, sync::Arc, time::Instant};

use anyhow::Context;
use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use pgkeel_common::agent::Problem;
use pgkeel_protocol::{Ordinal, Pvc, Record, Term, ha::Api};
use tokio::{sync::watch, task::JoinSet};
use tracing::Instrument;

use super::{AgentContext, steps::StepFuture};
use crate::{
    channel::send_if_changed,
    kube::{
        dry_run,
        pod::PodReport,
        pvcs,
        record::{Polling, RecordSnapshot},
        services,
    },
    setup::Setup,
};

pub trait Kube {
    fn state(&mut self) -> KubeState;
    /// Ends when the state may have changed.
    async fn changed(&mut self);
    fn request(&self, requests: KubeRequests);
    fn publish(&self, report: PodReport, is_ready: bool);
    /// Replaces the leader record, if `base` is still the current version.
    fn write_record(&self, base: Rc<RecordSnapshot>, record: Record) -> StepFuture<()>;
}

pub struct KubeState {
    pub setup: Arc<Setup>,
    /// Why the newest Secret is not applied.
    pub secret_error: Option<String>,
    pub record: Rc<RecordSnapshot>,
    pub api: Api,
    /// By the last call, if one has ended lately.
    pub reaches_api: Option<bool>,
    pub pvcs: Option<Vec<Pvc>>,
    /// A dry run of a failover's writes was refused.
    pub refusal: Option<Problem>,
}

#[derive(Clone, Default)]
pub struct KubeRequests {
    pub polling: Polling,
    /// List the PVCs, of a cluster with this many instances.
    pub pvcs: Option<u16>,
    /// Point the primary Service at this pod, for this term.
    pub primary_term: Option<Term>,
    /// Take these instances out of the replica Service.
    pub lost: BTreeSet<Ordinal>,
    pub reread_secret: bool,
}

/// Its tasks end when it is dropped.
pub struct KubeClient<'a> {
    context: &'a AgentContext,
    setups: watch::Receiver<Arc<Setup>>,
    maps: watch::Receiver<Option<Arc<ConfigMap>>>,
    record: Rc<RecordSnapshot>,
    pvcs: watch::Receiver<Option<Vec<Pvc>>>,
    refusal: watch::Sender<Option<Problem>>,
    pvcs_wanted: watch::Sender<Option<u16>>,
    primary_term: watch::Sender<Option<Term>>,
    lost: watch::Sender<BTreeSet<Ordinal>>,
    tasks: JoinSet<()>,
}

impl<'a> KubeClient<'a> {
    pub fn start(context: &'a AgentContext) -> Self {
        let (AgentContext { cluster, records, setups, .. }, (listed, pvcs)) = (context, watch::channel(None));
        let mut client = Self {
            context,
            setups: setups.current.clone(),
            maps: records.map.subscribe(),
            record: Rc::default(),
            pvcs,
            refusal: watch::Sender::default(),
            pvcs_wanted: watch::Sender::default(),
            primary_term: watch::Sender::default(),
            lost: watch::Sender::default(),
            tasks: JoinSet::new(),
        };
        client.maps.mark_changed();
        client.spawn(pvcs::track(cluster.clone(), client.pvcs_wanted.subscribe(), listed));
        client.spawn(services::select(cluster.clone(), records.clone(), client.primary_term.subscribe()));
        client.spawn(services::unlabel(cluster.clone(), client.lost.subscribe(), |names, it| names.pod(it)));
        client
    }

    pub fn with_dry_runs(mut self) -> Self {
        let cluster = self.context.cluster.clone();
        self.spawn(dry_run::run(cluster, self.primary_term.subscribe(), self.refusal.clone()));
        self
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task.in_current_span());
    }
}

impl Kube for KubeClient<'_> {
    fn state(&mut self) -> KubeState {
        if self.maps.has_changed().unwrap_or(false) {
            self.record = Rc::new(RecordSnapshot::of(self.maps.borrow_and_update().clone()));
        }
        let (AgentContext { records, setups, .. }, setup) =
            (self.context, self.setups.borrow_and_update().clone());
        KubeState {
            secret_error: setups.error.borrow().clone(),
            record: self.record.clone(),
            api: records.api(setup.config.timeout()),
            reaches_api: records.reaches_api(),
            pvcs: self.pvcs.borrow_and_update().clone(),
            refusal: self.refusal.borrow().clone(),
            setup,
        }
    }

    async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.maps.changed() => self.maps.mark_changed(),
            Ok(()) = self.setups.changed() => {}
            Ok(()) = self.pvcs.changed() => {}
        }
    }

    fn request(&self, requests: KubeRequests) {
        self.context.records.poll(requests.polling);
        send_if_changed(&self.pvcs_wanted, requests.pvcs);
        send_if_changed(&self.primary_term, requests.primary_term);
        send_if_changed(&self.lost, requests.lost);
        if requests.reread_secret {
            self.context.setups.doubt();
        }
    }

    fn publish(&self, report: PodReport, is_ready: bool) {
        self.context
            .probe_state
            .send_modify(|state| (state.at, state.ready) = (Some(Instant::now()), is_ready));
        send_if_changed(&self.context.pod_reports, report);
    }

    fn write_record(&self, base: Rc<RecordSnapshot>, record: Record) -> StepFuture<()> {
        let records = self.context.records.clone();
        async move { records.swap(&base, &record).await.context("cannot write the leader record") }
            .boxed_local()
    }
}
