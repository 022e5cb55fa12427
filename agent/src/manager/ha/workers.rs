//! The tasks that work beside the protocol, and what each is asked to do in a turn.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use pgkeel_common::agent::{JobReport, Problem};
use pgkeel_protocol::{
    Claim, Heartbeat, Ordinal, Request, Seen, Stance, Term,
    ha::{Age, Health, Machine, Peer, Server, Step, Streaming, Wait},
};
use tokio::sync::watch;
use tracing::Instrument;

use super::{AgentContext, observe::Observation, requests, streaming::WalProblem};
use crate::{
    backup::{self, BackupInput, BackupStatus},
    channel::send_if_changed,
    jobs::{self, PrimaryJob},
    kube::{dry_run, is_newer, pvcs, record::Polling, services},
    manager::clock::Since,
    peers::{Heard, Message, Wanted},
    postgres::{
        bootstrap::rebuild,
        health::monitor::{self, Sample},
        maintenance::{self, MaintenanceRole, MaintenanceStatus},
        replication::{logical_slots, topology::UpstreamInfo},
    },
};

pub const HEARTBEAT: Duration = Duration::from_millis(250);
/// PostgreSQL is sampled quickly for this long after any instance changes what it does.
pub const HURRY: Duration = Duration::from_secs(3);

pub struct Workers {
    pub samples: watch::Receiver<Sample>,
    pub maintenance: watch::Receiver<MaintenanceStatus>,
    pub claims: watch::Receiver<Option<Vec<Claim>>>,
    pub job: watch::Receiver<Option<JobReport>>,
    pub backups: watch::Receiver<BackupStatus>,
    pub backup_input: watch::Sender<BackupInput>,
    pub refusal: watch::Receiver<Option<Problem>>,
    /// The switchover to prepare, and the one that is prepared.
    pub switchover: watch::Sender<Option<Request>>,
    pub prepared: watch::Receiver<Option<Request>>,
    primary_job: watch::Sender<Option<PrimaryJob>>,
    hurry: watch::Sender<bool>,
    duty: watch::Sender<MaintenanceRole>,
    claims_wanted: watch::Sender<Option<u16>>,
    primary_term: watch::Sender<Option<Term>>,
    lost: watch::Sender<BTreeSet<Ordinal>>,
    stances: Since<Vec<(Stance, bool)>>,
    spoke_at: Duration,
}

pub struct Turn<'a> {
    pub now: Duration,
    pub machine: &'a Machine,
    pub own: &'a Heartbeat,
    pub observed: &'a Observation,
    pub step: Option<&'a Step>,
    pub wait: &'a Wait,
}

impl Workers {
    pub fn start(context: &AgentContext) -> Self {
        let (samples, maintenance, claims) =
            (watch::Sender::default(), watch::Sender::default(), watch::Sender::default());
        let (job, backups) = (watch::Sender::default(), watch::Sender::default());
        let (refusal, prepared) = (watch::Sender::default(), watch::Sender::default());
        let workers = Self {
            refusal: refusal.subscribe(),
            switchover: watch::Sender::default(),
            prepared: prepared.subscribe(),
            samples: samples.subscribe(),
            maintenance: maintenance.subscribe(),
            claims: claims.subscribe(),
            job: job.subscribe(),
            backups: backups.subscribe(),
            backup_input: watch::Sender::default(),
            primary_job: watch::Sender::default(),
            hurry: watch::Sender::default(),
            duty: watch::Sender::default(),
            claims_wanted: watch::Sender::default(),
            primary_term: watch::Sender::default(),
            lost: watch::Sender::default(),
            stances: Since::default(),
            spoke_at: Duration::ZERO,
        };
        let AgentContext { cluster, postgres, records, .. } = context;
        tokio::spawn(monitor::watch(postgres.clone(), workers.hurry.subscribe(), samples).in_current_span());
        tokio::spawn(
            maintenance::run(postgres.clone(), workers.duty.subscribe(), maintenance).in_current_span(),
        );
        tokio::spawn(logical_slots::run(postgres.clone()).in_current_span());
        tokio::spawn(rebuild::run(postgres.clone()).in_current_span());
        tokio::spawn(
            requests::prepare_switchovers(postgres.clone(), workers.switchover.subscribe(), prepared)
                .in_current_span(),
        );
        tokio::spawn(dry_run::run(cluster.clone(), workers.primary_term.subscribe(), refusal));
        tokio::spawn(
            jobs::run(postgres.volume.clone(), workers.primary_job.subscribe(), job).in_current_span(),
        );
        tokio::spawn(pvcs::track(cluster.clone(), workers.claims_wanted.subscribe(), claims));
        tokio::spawn(
            services::select(cluster.clone(), records.clone(), workers.primary_term.subscribe())
                .in_current_span(),
        );
        tokio::spawn(services::unlabel(cluster.clone(), workers.lost.subscribe()));
        backup::start(postgres.clone(), records.clone(), workers.backup_input.subscribe(), backups);
        workers
    }

    pub fn direct(&mut self, context: &AgentContext, turn: &Turn) {
        let Turn { now, machine, own, observed: Observation { view, .. }, wait, .. } = *turn;
        let setup = context.setups.current.borrow().clone();
        self.speak(context, turn, &setup.revision);

        let beats = view.peers.iter().map(|peer| &peer.beat).chain([own]);
        let calm = self.stances.note(beats.map(|beat| (beat.stance, beat.answers)).collect(), now);
        send_if_changed(&self.hurry, calm < HURRY);
        send_if_changed(&self.duty, turn.duty());
        let needs_wal = matches!(turn.step, Some(Step::Fetch { .. } | Step::Promote { .. }));
        send_if_changed(&context.postgres.ends_readers, needs_wal || turn.observed.must_replay);
        let counts_claims = machine.record().is_none_or(|record| record.last_primary().is_none());
        send_if_changed(
            &self.claims_wanted,
            (counts_claims || wait.needs_claims()).then_some(view.policy.instances),
        );

        let leads = matches!(machine.server(), Server::Promoting | Server::Primary);
        send_if_changed(&self.primary_term, leads.then_some(own.term));
        let job = setup.config.job.clone().filter(|job| job.term == own.term);
        send_if_changed(
            &self.primary_job,
            (machine.server() == Server::Primary).then_some(PrimaryJob { term: own.term, job }),
        );
        let backup_status = self.backups.borrow().clone();
        send_if_changed(
            &self.backup_input,
            turn.backup_input(&setup.config, backup_status, &context.peers.heard.borrow()),
        );
        let wanted = turn.wanted();
        // Those that it has never heard may be just as gone, once it has listened for long enough.
        let mut lost = wanted.missing.clone();
        // A former primary that has lost the API server cannot take its own label off.
        let is_cut_off = |(&ordinal, heard): (&Ordinal, &Heard)| {
            (heard.message.reaches_api == Some(false) && heard.message.beat.term < own.term)
                .then_some(ordinal)
        };
        lost.extend(context.peers.heard.borrow().iter().filter_map(is_cut_off));
        lost.retain(|_| leads && now >= setup.config.timeout());
        send_if_changed(&self.lost, lost);
        send_if_changed(&context.peers.wanted, wanted);

        context.records.poll(turn.polling());
        if context.peers.heard.borrow().values().any(|heard| {
            view.peers.iter().any(|peer| peer.beat.member == heard.message.beat.member)
                && is_newer(&heard.message.revision, &setup.revision)
        }) {
            context.setups.doubt();
        }
    }

    fn speak(&mut self, context: &AgentContext, turn: &Turn, revision: &str) {
        let stalled = turn.observed.view.peers.iter().filter(|peer| peer.progress == Streaming::Stalled);
        let stalled = stalled.map(|peer| peer.beat.member.ordinal).collect();
        let upstream_info =
            self.maintenance.borrow().upstream_info.clone().filter(|_| turn.own.stance == Stance::Primary);
        let BackupStatus { archive_progress, primary_request, .. } = self.backups.borrow().clone();
        let message = Message {
            beat: turn.own.clone(),
            node: context.cluster.me.node.clone(),
            revision: revision.to_owned(),
            upstream_info: upstream_info.map(|upstream_info| UpstreamInfo { stalled, ..upstream_info }),
            archive_progress: archive_progress.filter(|_| turn.own.stance == Stance::Primary),
            primary_request,
            standby: None,
            handover: *context.postgres.handover.borrow(),
            reaches_api: context.records.reaches_api(),
            logical_slots: Some(context.postgres.logical_slots.announcement()),
        };
        if **context.peers.outgoing.borrow() != message || self.until_heartbeat(turn.now).is_zero() {
            context.peers.outgoing.send_replace(Arc::new(message));
            self.spoke_at = turn.now;
        }
    }

    pub fn until_heartbeat(&self, now: Duration) -> Duration {
        (self.spoke_at + HEARTBEAT).saturating_sub(now)
    }
}

impl Turn<'_> {
    fn expected(&self) -> impl Iterator<Item = Ordinal> {
        (0..self.observed.view.policy.instances).map(Ordinal)
    }

    fn wanted(&self) -> Wanted {
        let view = &self.observed.view;
        let heard: BTreeSet<_> = view.peers.iter().map(|peer| peer.beat.member.ordinal).collect();
        let record = self.machine.record();
        let members =
            record.into_iter().flat_map(|record| record.voters.iter().copied().chain(record.last_primary()));
        let claims = view.claims.iter().flatten().map(|claim| claim.ordinal);
        let all = self.expected().chain(members.map(|member| member.ordinal)).chain(claims);
        let missing =
            all.filter(|ordinal| *ordinal != self.own.member.ordinal && !heard.contains(ordinal)).collect();
        Wanted { heard, missing }
    }

    fn duty(&self) -> MaintenanceRole {
        let view = &self.observed.view;
        let Some((record, primary)) =
            self.machine.record().and_then(|record| Some((record, record.primary()?)))
        else {
            return MaintenanceRole::Idle;
        };
        // Straight after a promotion all are behind, and a checkpoint would only slow them down.
        let lags = |peer: &Peer| {
            !peer.beat.data.is_whole() || peer.progress != Streaming::InSync && view.lead_age >= Age::Overdue
        };
        let heard = view.peers.iter().map(|peer| peer.beat.member.ordinal);
        match self.own.stance {
            Stance::Primary if self.observed.serves => MaintenanceRole::Primary {
                timeline: record.timeline,
                slots_for: self
                    .expected()
                    .chain(heard)
                    .filter(|&ordinal| ordinal != primary.ordinal)
                    .collect(),
                has_lagging_standby: view.peers.iter().any(lags),
            },
            Stance::Following => MaintenanceRole::Standby {
                primary: primary.ordinal,
                answers: view.postgres == Health::Answers,
                blocks_clients: self.observed.blocks_clients,
                rerouted: self.observed.rerouted,
                stuck: self.observed.wal_problem == WalProblem::Stuck,
            },
            _ => MaintenanceRole::Idle,
        }
    }

    /// A primary that alone has lost the API server gives way, so it must notice that, and its voters must compare.
    fn polling(&self) -> Polling {
        let can_give_way = self.machine.record().is_some_and(|record| !record.voters.is_empty());
        match self.own.stance {
            _ if self.doubts_record() || self.observed.primary_lacks_api => Polling::Fast,
            Stance::Primary if can_give_way => Polling::Slow,
            _ => Polling::Never,
        }
    }

    /// Whether anything hints that the watch on the record has fallen behind.
    fn doubts_record(&self) -> bool {
        let view = &self.observed.view;
        let peer_is_ahead = matches!(&view.record, Seen::Holds(record)
            if view.peers.iter().any(|peer| peer.beat.system == record.system && peer.beat.serial > record.serial));
        view.silence >= Age::Brief || peer_is_ahead || matches!(self.wait, Wait::Isolated | Wait::Record)
    }
}
