//! The tasks that work beside a standby cluster's steps, and what each is asked to do in a turn.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use pgkeel_protocol::{Claim, Ordinal, Term};
use tokio::{sync::watch, task::JoinSet};
use tracing::Instrument;

use super::checkup::{self, Checkup, Question, Verdict};
use crate::{
    channel::send_if_changed,
    driver::{Parts, helpers::HEARTBEAT},
    k8s::{claims, is_newer, routing},
    peers::{Message, Wanted},
    postgres::{
        chores::{self, Duty, Findings},
        monitor::{self, Sample},
    },
    setup::Setup,
};
use pgkeel_protocol::replica_cluster::{Server, View};

/// They all end when this is dropped, since the protocol brings its own.
#[derive(Default)]
pub struct Helpers {
    pub samples: watch::Sender<Sample>,
    pub findings: watch::Sender<Findings>,
    pub verdict: watch::Sender<Option<Verdict>>,
    pub claims: watch::Sender<Option<Vec<Claim>>>,
    pub checkup: watch::Sender<Checkup>,
    pub hurry: watch::Sender<bool>,
    question: watch::Sender<Question>,
    claims_wanted: watch::Sender<Option<u16>>,
    duty: watch::Sender<Duty>,
    reign: watch::Sender<Option<Term>>,
    lost: watch::Sender<BTreeSet<Ordinal>>,
    spoke_at: Duration,
    tasks: JoinSet<()>,
}

impl Helpers {
    pub fn start(Parts { cluster, postgres, records, .. }: &Parts) -> Self {
        let mut it = Self::default();
        it.spawn(monitor::watch(postgres.clone(), it.hurry.subscribe(), it.samples.clone()));
        it.spawn(chores::run(postgres.clone(), it.duty.subscribe(), it.findings.clone()));
        it.spawn(checkup::of_source(postgres.clone(), it.question.subscribe(), it.verdict.clone()));
        it.spawn(checkup::of_copy(postgres.clone(), it.question.subscribe(), it.checkup.clone()));
        it.spawn(claims::track(cluster.clone(), it.claims_wanted.subscribe(), it.claims.clone()));
        it.spawn(routing::select(cluster.clone(), records.clone(), it.reign.subscribe()));
        it.spawn(routing::unlabel(cluster.clone(), it.lost.subscribe()));
        it
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task.in_current_span());
    }

    pub fn direct(&mut self, parts: &Parts, setup: &Setup, view: &View, now: Duration) {
        let (own, leads) = (&view.own, view.leads());
        let heard: BTreeSet<_> = view.peers.iter().map(|peer| peer.beat.member.ordinal).collect();
        let others =
            (0..view.policy.instances).map(Ordinal).chain(view.leader()).chain(heard.iter().copied());
        let others: BTreeSet<_> = others.filter(|&ordinal| ordinal != own.beat.member.ordinal).collect();
        let missing = &others - &heard;
        let duty = match view.leader().filter(|_| view.server == Server::Running) {
            Some(_) if leads && own.beat.answers => Duty::Relay { slots_for: others },
            Some(primary) if !leads => Duty::Standby {
                primary,
                answers: own.beat.answers,
                shut: false,
                rerouted: false,
                stuck: false,
            },
            _ => Duty::Idle,
        };
        send_if_changed(&self.duty, duty);
        send_if_changed(&self.claims_wanted, view.needs_every_pvc().then_some(view.policy.instances));
        let source = setup.config.standby.clone().filter(|_| leads);
        let (major, streams) = (setup.config.major, own.status.streams);
        send_if_changed(&self.question, Question { source, major, system: view.system(), streams });
        send_if_changed(&self.reign, leads.then_some(own.beat.term));
        send_if_changed(
            &self.lost,
            if leads && now >= setup.config.timeout() { missing.clone() } else { BTreeSet::new() },
        );
        send_if_changed(&parts.peers.wanted, Wanted { heard, missing });

        let message = Message {
            beat: own.beat.clone(),
            node: parts.cluster.me.node.clone(),
            revision: setup.revision.clone(),
            supply: self.findings.borrow().supply.clone().filter(|_| leads),
            standby: Some(own.status.clone()),
            ..Message::default()
        };
        if **parts.peers.outgoing.borrow() != message || now - self.spoke_at >= HEARTBEAT {
            parts.peers.outgoing.send_replace(Arc::new(message));
            self.spoke_at = now;
        }
        if parts.peers.heard.borrow().values().any(|it| is_newer(&it.message.revision, &setup.revision)) {
            parts.setups.doubt();
        }
    }
}
