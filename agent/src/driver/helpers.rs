//! The tasks that work beside the protocol, and what each is asked to do in a turn.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use pgkeel_common::agent::{JobReport, Problem};
use pgkeel_protocol::{
    Claim, Heartbeat, Ordinal, Request, Seen, Stance, Term,
    ha::{Age, Health, Machine, Peer, Progress, Server, Step, Wait},
};
use tokio::sync::watch;
use tracing::Instrument;

use super::{Parts, clock::Since, requests, senses::Sensed, streams::Plight};
use crate::{
    backup::{self, Brief, News},
    channel::send_if_changed,
    jobs::{self, Office},
    k8s::{claims, dry_run, is_newer, record::Polling, routing},
    peers::{Heard, Message, Wanted},
    postgres::{
        chores::{self, Duty, Findings},
        logical_slots,
        monitor::{self, Sample},
        rebuild,
        topology::Supply,
    },
};

pub const HEARTBEAT: Duration = Duration::from_millis(250);
/// PostgreSQL is sampled quickly for this long after any instance changes what it does.
pub const HURRY: Duration = Duration::from_secs(3);

pub struct Helpers {
    pub samples: watch::Receiver<Sample>,
    pub findings: watch::Receiver<Findings>,
    pub claims: watch::Receiver<Option<Vec<Claim>>>,
    pub job: watch::Receiver<Option<JobReport>>,
    pub backups: watch::Receiver<News>,
    pub brief: watch::Sender<Brief>,
    pub refusal: watch::Receiver<Option<Problem>>,
    /// The switchover to prepare, and the one that is prepared.
    pub switchover: watch::Sender<Option<Request>>,
    pub prepared: watch::Receiver<Option<Request>>,
    office: watch::Sender<Option<Office>>,
    hurry: watch::Sender<bool>,
    duty: watch::Sender<Duty>,
    claims_wanted: watch::Sender<Option<u16>>,
    reign: watch::Sender<Option<Term>>,
    lost: watch::Sender<BTreeSet<Ordinal>>,
    stances: Since<Vec<(Stance, bool)>>,
    spoke_at: Duration,
}

pub struct Turn<'a> {
    pub now: Duration,
    pub machine: &'a Machine,
    pub own: &'a Heartbeat,
    pub sensed: &'a Sensed,
    pub step: Option<&'a Step>,
    pub wait: &'a Wait,
}

impl Helpers {
    pub fn start(parts: &Parts) -> Self {
        let (samples, findings, claims) =
            (watch::Sender::default(), watch::Sender::default(), watch::Sender::default());
        let (job, backups) = (watch::Sender::default(), watch::Sender::default());
        let (refusal, prepared) = (watch::Sender::default(), watch::Sender::default());
        let helpers = Self {
            refusal: refusal.subscribe(),
            switchover: watch::Sender::default(),
            prepared: prepared.subscribe(),
            samples: samples.subscribe(),
            findings: findings.subscribe(),
            claims: claims.subscribe(),
            job: job.subscribe(),
            backups: backups.subscribe(),
            brief: watch::Sender::default(),
            office: watch::Sender::default(),
            hurry: watch::Sender::default(),
            duty: watch::Sender::default(),
            claims_wanted: watch::Sender::default(),
            reign: watch::Sender::default(),
            lost: watch::Sender::default(),
            stances: Since::default(),
            spoke_at: Duration::ZERO,
        };
        let Parts { cluster, postgres, records, .. } = parts;
        tokio::spawn(monitor::watch(postgres.clone(), helpers.hurry.subscribe(), samples).in_current_span());
        tokio::spawn(chores::run(postgres.clone(), helpers.duty.subscribe(), findings).in_current_span());
        tokio::spawn(logical_slots::run(postgres.clone()).in_current_span());
        tokio::spawn(rebuild::run(postgres.clone()).in_current_span());
        tokio::spawn(
            requests::prepare_switchovers(postgres.clone(), helpers.switchover.subscribe(), prepared)
                .in_current_span(),
        );
        tokio::spawn(dry_run::run(cluster.clone(), helpers.reign.subscribe(), refusal));
        tokio::spawn(jobs::run(postgres.volume.clone(), helpers.office.subscribe(), job).in_current_span());
        tokio::spawn(claims::track(cluster.clone(), helpers.claims_wanted.subscribe(), claims));
        tokio::spawn(
            routing::select(cluster.clone(), records.clone(), helpers.reign.subscribe()).in_current_span(),
        );
        tokio::spawn(routing::unlabel(cluster.clone(), helpers.lost.subscribe()));
        backup::start(postgres.clone(), records.clone(), helpers.brief.subscribe(), backups);
        helpers
    }

    pub fn direct(&mut self, parts: &Parts, turn: &Turn) {
        let Turn { now, machine, own, sensed: Sensed { view, .. }, wait, .. } = *turn;
        let setup = parts.setups.current.borrow().clone();
        self.speak(parts, turn, &setup.revision);

        let beats = view.peers.iter().map(|peer| &peer.beat).chain([own]);
        let calm = self.stances.note(beats.map(|beat| (beat.stance, beat.answers)).collect(), now);
        send_if_changed(&self.hurry, calm < HURRY);
        send_if_changed(&self.duty, turn.duty());
        let needs_wal = matches!(turn.step, Some(Step::Fetch { .. } | Step::Promote { .. }));
        send_if_changed(&parts.postgres.ends_readers, needs_wal || turn.sensed.must_replay);
        let counts_claims = machine.record().is_none_or(|record| record.last_primary().is_none());
        send_if_changed(
            &self.claims_wanted,
            (counts_claims || wait.needs_claims()).then_some(view.policy.instances),
        );

        let leads = matches!(machine.server(), Server::Promoting | Server::Primary);
        send_if_changed(&self.reign, leads.then_some(own.term));
        let job = setup.config.job.clone().filter(|job| job.term == own.term);
        send_if_changed(
            &self.office,
            (machine.server() == Server::Primary).then_some(Office { term: own.term, job }),
        );
        let news = self.backups.borrow().clone();
        send_if_changed(&self.brief, turn.brief(&setup.config, news, &parts.peers.heard.borrow()));
        let wanted = turn.wanted();
        // Those that it has never heard may be just as gone, once it has listened for long enough.
        let mut lost = wanted.missing.clone();
        // A former primary that has lost the API server cannot take its own label off.
        let is_cut_off = |(&ordinal, heard): (&Ordinal, &Heard)| {
            (heard.message.reaches_api == Some(false) && heard.message.beat.term < own.term)
                .then_some(ordinal)
        };
        lost.extend(parts.peers.heard.borrow().iter().filter_map(is_cut_off));
        lost.retain(|_| leads && now >= setup.config.timeout());
        send_if_changed(&self.lost, lost);
        send_if_changed(&parts.peers.wanted, wanted);

        parts.records.poll(turn.polling());
        if parts.peers.heard.borrow().values().any(|heard| {
            view.peers.iter().any(|peer| peer.beat.member == heard.message.beat.member)
                && is_newer(&heard.message.revision, &setup.revision)
        }) {
            parts.setups.doubt();
        }
    }

    fn speak(&mut self, parts: &Parts, turn: &Turn, revision: &str) {
        let stalled = turn.sensed.view.peers.iter().filter(|peer| peer.progress == Progress::Stalled);
        let stalled = stalled.map(|peer| peer.beat.member.ordinal).collect();
        let supply = self.findings.borrow().supply.clone().filter(|_| turn.own.stance == Stance::Primary);
        let News { stock, errand, .. } = self.backups.borrow().clone();
        let message = Message {
            beat: turn.own.clone(),
            node: parts.cluster.me.node.clone(),
            revision: revision.to_owned(),
            supply: supply.map(|supply| Supply { stalled, ..supply }),
            stock: stock.filter(|_| turn.own.stance == Stance::Primary),
            errand,
            standby: None,
            handover: *parts.postgres.handover.borrow(),
            reaches_api: parts.records.reaches_api(),
            logical_slots: Some(parts.postgres.logical_slots.announcement()),
        };
        if **parts.peers.outgoing.borrow() != message || self.until_heartbeat(turn.now).is_zero() {
            parts.peers.outgoing.send_replace(Arc::new(message));
            self.spoke_at = turn.now;
        }
    }

    pub fn until_heartbeat(&self, now: Duration) -> Duration {
        (self.spoke_at + HEARTBEAT).saturating_sub(now)
    }
}

impl Turn<'_> {
    fn expected(&self) -> impl Iterator<Item = Ordinal> {
        (0..self.sensed.view.policy.instances).map(Ordinal)
    }

    fn wanted(&self) -> Wanted {
        let view = &self.sensed.view;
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

    fn duty(&self) -> Duty {
        let view = &self.sensed.view;
        let Some((record, primary)) =
            self.machine.record().and_then(|record| Some((record, record.primary()?)))
        else {
            return Duty::Idle;
        };
        // Straight after a promotion all are behind, and a checkpoint would only slow them down.
        let straggles = |peer: &Peer| {
            !peer.beat.data.is_whole() || peer.progress != Progress::InStep && view.lead_age >= Age::Overdue
        };
        let heard = view.peers.iter().map(|peer| peer.beat.member.ordinal);
        match self.own.stance {
            Stance::Primary if self.sensed.serves => Duty::Primary {
                timeline: record.timeline,
                slots_for: self
                    .expected()
                    .chain(heard)
                    .filter(|&ordinal| ordinal != primary.ordinal)
                    .collect(),
                has_stragglers: view.peers.iter().any(straggles),
            },
            Stance::Following => Duty::Standby {
                primary: primary.ordinal,
                answers: view.postgres == Health::Answers,
                shut: self.sensed.shut,
                rerouted: self.sensed.rerouted,
                stuck: self.sensed.plight == Plight::Stuck,
            },
            _ => Duty::Idle,
        }
    }

    /// A primary that alone has lost the API server gives way, so it must notice that, and its voters must compare.
    fn polling(&self) -> Polling {
        let can_give_way = self.machine.record().is_some_and(|record| !record.voters.is_empty());
        match self.own.stance {
            _ if self.doubts_record() || self.sensed.primary_lacks_api => Polling::Often,
            Stance::Primary if can_give_way => Polling::NowAndThen,
            _ => Polling::Never,
        }
    }

    /// Whether anything hints that the watch on the record has fallen behind.
    fn doubts_record(&self) -> bool {
        let view = &self.sensed.view;
        let peer_is_ahead = matches!(&view.record, Seen::Holds(record)
            if view.peers.iter().any(|peer| peer.beat.system == record.system && peer.beat.serial > record.serial));
        view.silence >= Age::Brief || peer_is_ahead || matches!(self.wait, Wait::Isolated | Wait::Record)
    }
}
