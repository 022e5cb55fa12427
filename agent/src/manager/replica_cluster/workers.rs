//! The tasks that work beside a standby cluster's steps, and what each is asked to do in a turn.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use pgkeel_protocol::{
    Claim, Ordinal, Term,
    replica_cluster::{Server, View},
};
use tokio::{sync::watch, task::JoinSet};
use tracing::Instrument;

use super::checks::{self, CheckRequest, CopyStatus, SourceStatus};
use crate::{
    channel::send_if_changed,
    kube::{is_newer, pvcs, services},
    manager::ha::{AgentContext, workers::HEARTBEAT},
    peers::{Message, Wanted},
    postgres::{
        health::monitor::{self, Sample},
        maintenance::{self, MaintenanceRole, MaintenanceStatus},
    },
    setup::Setup,
};

/// They all end when this is dropped, since the protocol brings its own.
#[derive(Default)]
pub struct Workers {
    pub samples: watch::Sender<Sample>,
    pub maintenance: watch::Sender<MaintenanceStatus>,
    pub source_status: watch::Sender<Option<SourceStatus>>,
    pub claims: watch::Sender<Option<Vec<Claim>>>,
    pub copy_status: watch::Sender<CopyStatus>,
    pub hurry: watch::Sender<bool>,
    check_request: watch::Sender<CheckRequest>,
    claims_wanted: watch::Sender<Option<u16>>,
    duty: watch::Sender<MaintenanceRole>,
    primary_term: watch::Sender<Option<Term>>,
    lost: watch::Sender<BTreeSet<Ordinal>>,
    spoke_at: Duration,
    tasks: JoinSet<()>,
}

impl Workers {
    pub fn start(AgentContext { cluster, postgres, records, .. }: &AgentContext) -> Self {
        let mut it = Self::default();
        it.spawn(monitor::watch(postgres.clone(), it.hurry.subscribe(), it.samples.clone()));
        it.spawn(maintenance::run(postgres.clone(), it.duty.subscribe(), it.maintenance.clone()));
        it.spawn(checks::of_source(postgres.clone(), it.check_request.subscribe(), it.source_status.clone()));
        it.spawn(checks::of_copy(postgres.clone(), it.check_request.subscribe(), it.copy_status.clone()));
        it.spawn(pvcs::track(cluster.clone(), it.claims_wanted.subscribe(), it.claims.clone()));
        it.spawn(services::select(cluster.clone(), records.clone(), it.primary_term.subscribe()));
        it.spawn(services::unlabel(cluster.clone(), it.lost.subscribe()));
        it
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task.in_current_span());
    }

    pub fn direct(&mut self, context: &AgentContext, setup: &Setup, view: &View, now: Duration) {
        let (own, leads) = (&view.own, view.leads());
        let heard: BTreeSet<_> = view.peers.iter().map(|peer| peer.beat.member.ordinal).collect();
        let others =
            (0..view.policy.instances).map(Ordinal).chain(view.leader()).chain(heard.iter().copied());
        let others: BTreeSet<_> = others.filter(|&ordinal| ordinal != own.beat.member.ordinal).collect();
        let missing = &others - &heard;
        let duty = match view.leader().filter(|_| view.server == Server::Running) {
            Some(_) if leads && own.beat.answers => MaintenanceRole::Leader { slots_for: others },
            Some(primary) if !leads => MaintenanceRole::Standby {
                primary,
                answers: own.beat.answers,
                blocks_clients: false,
                rerouted: false,
                stuck: false,
            },
            _ => MaintenanceRole::Idle,
        };
        send_if_changed(&self.duty, duty);
        send_if_changed(&self.claims_wanted, view.needs_every_pvc().then_some(view.policy.instances));
        let source = setup.config.standby.clone().filter(|_| leads);
        let (major, streams) = (setup.config.major, own.status.streams);
        send_if_changed(&self.check_request, CheckRequest { source, major, system: view.system(), streams });
        send_if_changed(&self.primary_term, leads.then_some(own.beat.term));
        send_if_changed(
            &self.lost,
            if leads && now >= setup.config.timeout() { missing.clone() } else { BTreeSet::new() },
        );
        send_if_changed(&context.peers.wanted, Wanted { heard, missing });

        let message = Message {
            beat: own.beat.clone(),
            node: context.cluster.me.node.clone(),
            revision: setup.revision.clone(),
            upstream_info: self.maintenance.borrow().upstream_info.clone().filter(|_| leads),
            standby: Some(own.status.clone()),
            ..Message::default()
        };
        if **context.peers.outgoing.borrow() != message || now - self.spoke_at >= HEARTBEAT {
            context.peers.outgoing.send_replace(Arc::new(message));
            self.spoke_at = now;
        }
        if context.peers.heard.borrow().values().any(|it| is_newer(&it.message.revision, &setup.revision)) {
            context.setups.doubt();
        }
    }
}
