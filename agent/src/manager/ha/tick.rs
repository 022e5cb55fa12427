//! What an instance says and asks for in one tick. Pure.

use std::collections::BTreeSet;

use pgkeel_protocol::{
    Heartbeat, Ordinal, Seen, Stance,
    ha::{Age, Health, Machine, Peer, Server, Step, Streaming, Wait},
};

use super::{observe::Observation, streaming::WalProblem};
use crate::{
    backup::{BackupInput, BackupStatus, PostgresRole},
    instance::Instance,
    kube::record::Polling,
    manager::{Inputs, kubernetes::KubeRequests},
    peers::{Heard, Message, Peers, WantedPeers},
    postgres::{maintenance::MaintenanceRole, replication::topology::UpstreamInfo},
};

pub struct Tick<'a> {
    pub me: &'a Instance,
    pub inputs: &'a Inputs,
    pub peers: &'a Peers,
    pub machine: &'a Machine,
    pub own: &'a Heartbeat,
    pub observed: &'a Observation,
    pub step: Option<&'a Step>,
    pub wait: &'a Wait,
}

impl Tick<'_> {
    pub fn heartbeat(&self) -> Message {
        let stalled = self.observed.view.peers.iter().filter(|peer| peer.progress == Streaming::Stalled);
        let stalled = stalled.map(|peer| peer.beat.member.ordinal).collect();
        let database = &self.inputs.database;
        let info = database.maintenance.upstream_info.clone().filter(|_| self.own.stance == Stance::Primary);
        Message {
            beat: self.own.clone(),
            upstream_info: info.map(|info| UpstreamInfo { stalled, ..info }),
            handover: database.handover,
            reaches_api: self.inputs.kube.reaches_api,
            ..Message::default()
        }
    }

    pub fn kube_requests(&self, peers: &WantedPeers) -> KubeRequests {
        let has_had_no_primary = self.machine.record().is_none_or(|record| record.last_primary().is_none());
        let leads = matches!(self.machine.server(), Server::Promoting | Server::Primary);
        // A former primary that has lost the API server cannot take its own label off.
        let is_cut_off = |(&ordinal, Heard { message, .. }): (&Ordinal, &Heard)| {
            (message.reaches_api == Some(false) && message.beat.term < self.own.term).then_some(ordinal)
        };
        let mut lost = peers.missing.clone();
        lost.extend(self.peers.heard.borrow().iter().filter_map(is_cut_off));
        KubeRequests {
            polling: self.polling(),
            pvcs: (has_had_no_primary || self.wait.needs_pvcs())
                .then_some(self.observed.view.policy.instances),
            primary_term: leads.then_some(self.own.term),
            lost,
            ..KubeRequests::default()
        }
    }

    fn expected(&self) -> impl Iterator<Item = Ordinal> {
        (0..self.observed.view.policy.instances).map(Ordinal)
    }

    pub fn wanted_peers(&self) -> WantedPeers {
        let view = &self.observed.view;
        let heard: BTreeSet<_> = view.peers.iter().map(|peer| peer.beat.member.ordinal).collect();
        let record = self.machine.record();
        let members =
            record.into_iter().flat_map(|record| record.voters.iter().copied().chain(record.last_primary()));
        let pvcs = view.pvcs.iter().flatten().map(|pvc| pvc.ordinal);
        let all = self.expected().chain(members.map(|member| member.ordinal)).chain(pvcs);
        let missing =
            all.filter(|ordinal| *ordinal != self.own.member.ordinal && !heard.contains(ordinal)).collect();
        WantedPeers { heard, missing }
    }

    pub fn maintenance_role(&self) -> MaintenanceRole {
        let view = &self.observed.view;
        let Some((record, primary)) =
            self.machine.record().and_then(|record| Some((record, record.primary()?)))
        else {
            return MaintenanceRole::Idle;
        };
        // Straight after a promotion all are behind, and a checkpoint would only slow them down.
        let lags = |peer: &Peer| {
            !peer.beat.data.is_complete()
                || peer.progress != Streaming::InSync && view.lead_age >= Age::Overdue
        };
        let heard = view.peers.iter().map(|peer| peer.beat.member.ordinal);
        match self.own.stance {
            Stance::Primary if self.observed.serves => MaintenanceRole::Primary {
                timeline: record.timeline,
                slots_for: self.expected().chain(heard).filter(|&it| it != primary.ordinal).collect(),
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

    pub fn backup_input(&self, backup_status: &BackupStatus) -> BackupInput {
        let (config, heard) = (&self.inputs.kube.setup.config, self.peers.heard.borrow());
        let (own, view, role) = (self.own, &self.observed.view, self.postgres_role());
        // What an instance said in another term may be about WAL that was given up.
        let said_by = |ordinal: Ordinal| {
            if ordinal == own.member.ordinal {
                return Some((&backup_status.archive_progress, &backup_status.primary_request));
            }
            let message = &heard.get(&ordinal)?.message;
            (message.beat.term == own.term && message.beat.system == own.system)
                .then_some((&message.archive_progress, &message.primary_request))
        };
        let order = config.archiving.as_ref().and_then(|archiving| archiving.order.as_ref());
        BackupInput {
            archiving: config.archiving.clone(),
            role,
            stopping: own.leaving || matches!(self.step, Some(Step::StepDown(_) | Step::Stop)),
            last_to_leave: own.leaving && view.peers.iter().all(|peer| peer.beat.leaving),
            primary_request: order.and_then(|order| {
                said_by(order.instance)?.1.clone().filter(|request| request.order == order.id)
            }),
            archive_progress: role.and_then(|role| said_by(role.primary)?.0.clone()),
        }
    }

    fn postgres_role(&self) -> Option<PostgresRole> {
        let primary = self.machine.record()?.primary()?;
        let leads = primary == self.own.member;
        let stance = if leads { Stance::Primary } else { Stance::Following };
        (self.own.stance == stance).then_some(PostgresRole {
            term: self.own.term,
            primary: primary.ordinal,
            leads,
        })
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
