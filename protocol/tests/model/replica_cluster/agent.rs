//! What an instance observes, and what its steps do. Writes and copies take two actions, so that a fault can come between.

use pgkeel_protocol::{
    Data, Heartbeat, Lsn, Record, Relation, Seen,
    replica_cluster::{CopyState, Peer, ReplicaStatus, Server, SourceCheck, Step, View, decide, is_forced},
};

use super::world::{Breach, Commit, Node, SYSTEM, Upstream, World};
use crate::world::ordinal;

impl World {
    fn heartbeat(&self, i: usize) -> Peer {
        let node = &self.nodes[i];
        let answers = node.upstream.is_some() && node.data.is_complete();
        let beat = Heartbeat {
            member: self.member(i),
            data: node.data,
            term: self.term(),
            answers,
            leaving: node.leaving,
            ..Heartbeat::default()
        };
        let status = ReplicaStatus {
            streams: self.streams(i) && node.upstream == Some(self.wanted_upstream(i)),
            recovers: node.data.is_complete() && !answers,
            replayed: Lsn(if answers { node.log.len() as u64 } else { 0 }),
            role: String::new(),
            copy: node.copy.clone(),
        };
        Peer { beat, status }
    }

    /// Of the source to this copy, if it is the leader and can ask.
    fn relation_to_source(&self, i: usize) -> Option<Relation> {
        let asks = self.leader() == Some(i) && !self.source_is_down && self.nodes[i].upstream.is_some();
        asks.then(|| Self::relation(&self.source, &self.nodes[i].log))
    }

    fn wanted_upstream(&self, i: usize) -> Upstream {
        match self.leader() {
            Some(leader) if leader != i => Upstream::Peer(leader),
            _ if self.relation_to_source(i) == Some(Relation::Includes)
                && !self.nodes[i].copy.has_diverged() =>
            {
                Upstream::Source
            }
            _ => Upstream::Nothing,
        }
    }

    fn view_without_timeouts(&self, i: usize) -> View {
        let node = &self.nodes[i];
        View {
            own: self.heartbeat(i),
            peers: (0..self.nodes.len()).filter(|&j| self.hears(i, j)).map(|j| self.heartbeat(j)).collect(),
            policy: self.policy,
            lead: self.lead.clone(),
            has_source: self.has_source,
            promotion_requested: !self.has_source,
            promoted: self.promotion.is_some(),
            server: match node.upstream {
                None => Server::Stopped,
                Some(upstream) if upstream == self.wanted_upstream(i) => Server::Running,
                Some(_) => Server::WrongUpstream,
            },
            source_system: (self.leader() == Some(i) && !self.source_is_down).then_some(SYSTEM),
            source_includes_copy: self.relation_to_source(i) == Some(Relation::Includes),
            fault: None,
            pvcs: Some((0..self.nodes.len()).map(ordinal).collect()),
            rebuild: self.rebuild == Some(self.member(i)),
            handover_timed_out: false,
        }
    }

    fn replica_view(&self, i: usize) -> View {
        let (node, mut view) = (&self.nodes[i], self.view_without_timeouts(i));
        view.own.beat.lost_primary = !view.has_useful_leader();
        for peer in &mut view.peers {
            let theirs = self.view_without_timeouts(peer.beat.member.ordinal.0.into());
            peer.beat.lost_primary = !theirs.has_useful_leader();
        }
        let (upstream, relation) = (self.upstream_log(i), self.relation_to_source(i));
        let wal_is_gone = node.wal_is_gone && upstream.is_some();
        let has_forked = upstream.is_some_and(|log| Self::relation(log, &node.log) == Relation::Forked);
        let check = SourceCheck { source: "", relation, wal_is_gone, wal_is_invalid: false };
        view.own.status.copy = node.copy.next(&view, check);
        view.fault = view.current_fault(wal_is_gone, has_forked && relation.is_none());
        view
    }

    pub fn run_agent(&mut self, i: usize, tamper: fn(&mut View)) {
        if self.nodes[i].down || self.nodes[i].entered || self.breach.is_some() {
            return;
        }
        let mut view = self.replica_view(i);
        tamper(&mut view);
        self.nodes[i].copy = view.own.status.copy.clone();
        match (self.nodes[i].running.take(), decide(&view)) {
            (Some((step, _)), _) if step.is_stale(&view) => {}
            (Some((step, version)), _) => self.finish_step(i, step, version),
            (None, Some(step)) => self.begin_step(i, step),
            (None, None) => {}
        }
    }

    fn begin_step(&mut self, i: usize, step: Step) {
        match step {
            Step::Start | Step::SetUpstream => self.nodes[i].upstream = Some(self.wanted_upstream(i)),
            Step::Stop => self.nodes[i].upstream = None,
            Step::Exit => self.stop_agent(i),
            Step::EnterHa if self.promotion.is_none() => self.breach = Some(Breach::StartsEmpty),
            Step::EnterHa => self.nodes[i].entered = true,
            Step::Discard => {
                self.replace_data(i, None);
                self.nodes[i].nonce += 1;
            }
            step => self.nodes[i].running = Some((step, self.version)),
        }
    }

    fn finish_step(&mut self, i: usize, step: Step, version: u8) {
        match step {
            Step::WriteLead(_) | Step::Promote(_) if version != self.version => {}
            Step::WriteLead(_) | Step::Promote(_) if self.promotion.is_some() => {
                self.breach = Some(Breach::PromotionUndone)
            }
            Step::WriteLead(lead) => (self.lead, self.version) = (Seen::Holds(lead), version + 1),
            Step::Promote(first) => self.promote(i, first),
            Step::CopySource(_) | Step::Rebuild(_) if self.source_is_down => {}
            // The step compares the two once more.
            Step::CopySource(_) if !self.source.starts_with(&self.nodes[i].log) => {}
            Step::CopySource(_) => {
                let is_ahead = |node: &Node| node.data.is_complete() && !self.source.starts_with(&node.log);
                if !self.nodes[i].data.is_complete() && self.nodes.iter().any(is_ahead) {
                    self.breach = Some(Breach::CopyHidden);
                }
                self.copy_source(i, 0);
            }
            Step::Rebuild(_) => {
                self.copy_source(i, 1);
                self.nodes[i].nonce += 1;
            }
            Step::Clone(from) => {
                let leader = &self.nodes[usize::from(from.0)];
                if self.hears(i, from.0.into()) && leader.upstream.is_some() {
                    self.replace_data(i, Some(leader.log.clone()));
                }
            }
            step => panic!("{step:?} ends in the action that begins it"),
        }
    }

    fn copy_source(&mut self, i: usize, rebuilds: u32) {
        self.replace_data(i, Some(self.source.clone()));
        let node = &mut self.nodes[i];
        node.copy = CopyState { rebuilds: node.copy.rebuilds + rebuilds, ..CopyState::default() };
        node.upstream = None;
    }

    fn replace_data(&mut self, i: usize, log: Option<Vec<Commit>>) {
        let node = &mut self.nodes[i];
        (node.data, node.wal_is_gone) =
            (log.as_ref().map_or(Data::Absent, |_| Data::Complete(SYSTEM)), false);
        let before = std::mem::replace(&mut node.log, log.unwrap_or_default());
        let mut logs = self.nodes.iter().map(|node| &node.log).chain([&self.source]);
        if self.rebuild.is_none() && !logs.any(|log| log.starts_with(&before)) {
            self.breach = Some(Breach::Erased);
        }
    }

    fn promote(&mut self, i: usize, first: Record) {
        if !is_forced(&first) {
            // The step takes the source's last WAL first, and fails if it cannot.
            if !self.source_is_down {
                if self.nodes[i].wal_is_gone || !self.source.starts_with(&self.nodes[i].log) {
                    return;
                }
                self.nodes[i].log = self.source.clone();
            }
            let rebuilds = self.nodes[i].copy.rebuilds;
            if self.nodes.iter().any(|node| node.data.is_complete() && node.copy.rebuilds < rebuilds) {
                self.breach = Some(Breach::GivenUpCopyRemains);
            }
        }
        (self.promotion, self.lead, self.version) = (Some(first), Seen::Empty, self.version + 1);
    }
}
