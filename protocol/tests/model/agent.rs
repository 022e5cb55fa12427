//! The driver: it observes, asks the real machine to decide, and starts, ends or abandons a step.

use std::sync::Arc;

use pgkeel_protocol::{
    Heartbeat, Member, Policy, Pvc, Seen,
    ha::{Age, Api, Decision, Distance, Health, Peer, Step, StepResult, Streaming, View, Wait},
};

use crate::{
    clock::{AGES, HUNG, LEAVING, TIMEOUT, age},
    faults::{Mishap, Trouble},
    postgres::Postgres,
    world::{Agent, World, ordinal},
};

impl Agent {
    /// Returns whether it now asks the API server for something else.
    fn note_wait(&mut self, wait: Wait) -> bool {
        let asks = |wait: Option<&Wait>| (wait.is_some_and(Wait::needs_pvcs), wait == Some(&Wait::Isolated));
        asks(self.wait.replace(wait).as_ref()) != asks(self.wait.as_ref())
    }
}

impl World {
    /// Returns whether the agent did or said anything new.
    pub fn turn(&mut self, i: usize, mishap: Option<Mishap>) -> bool {
        if self.has(Trouble::Down(i)) || self.has(Trouble::Frozen(i)) {
            return false;
        }
        self.observe(i);
        self.build_or_discard_copy(i);
        let view = self.view(i);
        let slow = self.has(Trouble::Slow(i));
        let agent = &mut self.nodes[i].agent;
        let beat = agent.machine.heartbeat(&view);
        let spoke = agent.beat.as_deref() != Some(&beat);
        if spoke {
            agent.beat = Some(Arc::new(beat));
        }
        if slow {
            return spoke;
        }
        let decision = agent.machine.decide(&view);
        let acted = match (agent.running.take(), decision) {
            (Some(running), decision) if running.step.yields_to(&decision) => {
                self.abandon(i, running);
                true
            }
            (Some(running), Decision::Wait(wait)) if running.step.copies() => {
                let asks_anew = agent.note_wait(wait.clone());
                self.go_on(i, running, &wait.into(), mishap) || asks_anew
            }
            (Some(running), decision) => self.go_on(i, running, &decision, mishap),
            (None, Decision::Do(step)) => {
                self.start(i, step, mishap);
                true
            }
            (None, Decision::Wait(wait)) => return agent.note_wait(wait) || spoke,
        };
        if acted {
            self.changed();
        }
        spoke || acted
    }

    pub fn finish(&mut self, i: usize, step: &Step, outcome: StepResult) {
        self.nodes[i].agent.machine.finish(step, outcome);
    }

    pub fn hears(&self, i: usize, j: usize) -> bool {
        self.linked(j, i)
            && !self.has(Trouble::Down(j))
            && !self.has(Trouble::Frozen(j))
            && !self.has(Trouble::Frozen(i))
    }

    /// Whether a primary hears a voter, or another instance hears a healthy primary.
    pub fn hears_lead(&self, i: usize) -> bool {
        let agent = &self.nodes[i].agent;
        let Some(record) = agent.machine.record() else { return false };
        let beat = |member: Member| {
            let j = usize::from(member.ordinal.0);
            agent.heard[j].as_deref().filter(|beat| beat.member == member && self.hears(i, j))
        };
        match record.primary() {
            Some(primary) if primary == agent.machine.member() => {
                record.voters.is_empty() || record.voters.iter().any(|&voter| beat(voter).is_some())
            }
            Some(primary) => beat(primary).is_some_and(|beat| beat.reassures(agent.machine.member(), record)),
            None => false,
        }
    }

    fn polls(&self, i: usize) -> bool {
        let agent = &self.nodes[i].agent;
        agent.clocks.silence > 0 || agent.wait == Some(Wait::Isolated)
    }

    pub fn read_record(&mut self, i: usize) {
        let agent = &mut self.nodes[i].agent;
        if agent.version != self.version || agent.seen == Seen::Unknown {
            (agent.seen, agent.version) = (self.record.clone(), self.version);
        }
    }

    fn observe(&mut self, i: usize) {
        for j in (0..self.nodes.len()).filter(|&j| j != i) {
            let (hears, feeds) = (self.hears(i, j), self.feeds(i, j));
            let news = hears && !self.has(Trouble::StaleBeats(j));
            let beat = self.nodes[j].agent.beat.clone().filter(|_| news);
            let agent = &mut self.nodes[i].agent;
            if hears {
                agent.clocks.unheard[j] = 0;
            }
            if beat.is_some() || agent.clocks.unheard[j] >= TIMEOUT {
                agent.heard[j] = beat;
            }
            if feeds {
                agent.clocks.stalled[j] = 0;
            }
        }
        if self.hears_lead(i) {
            self.nodes[i].agent.clocks.silence = 0;
        }
        let wants_pvcs = self.nodes[i].agent.wait.as_ref().is_some_and(Wait::needs_pvcs);
        if !wants_pvcs {
            self.nodes[i].agent.pvcs = None;
        }
        if self.reaches_api(i) {
            self.nodes[i].agent.api_failed = false;
            if !self.has(Trouble::StaleWatch(i)) || self.polls(i) {
                self.read_record(i);
            }
            if wants_pvcs {
                let pvcs = self.nodes.iter().enumerate();
                let pvcs = pvcs.map(|(j, node)| Pvc { ordinal: ordinal(j), id: node.pvc }).collect();
                self.nodes[i].agent.pvcs = Some(pvcs);
            }
        }
    }

    pub fn view(&self, i: usize) -> View {
        let node = &self.nodes[i];
        let (agent, clocks) = (&node.agent, &node.agent.clocks);
        let peer = |(j, beat): (usize, &Option<Arc<Heartbeat>>)| {
            let beat = beat.as_deref()?.clone();
            let streams = (self.upstream(j))
                .is_some_and(|source| source.node == i && source.confirms_as == Some(beat.member));
            let progress = match (clocks.stalled[j] >= TIMEOUT, streams) {
                (true, _) => Streaming::Stalled,
                (false, true) => Streaming::InSync,
                (false, false) => Streaming::Behind,
            };
            let distance = match self.nodes[j].place {
                place if place == node.place => Distance::SameNode,
                (zone, _) if zone == node.place.0 => Distance::SameZone,
                _ => Distance::OtherZone,
            };
            Some(Peer { beat, distance, progress })
        };
        let judge = |time| if self.has(Trouble::Hasty(i)) { Age::Thrice } else { age(time, AGES) };
        let mut view = View {
            policy: Policy { restoring: self.restore.request, ..self.policy },
            record: agent.seen.clone(),
            api: match (self.polls(i), self.reaches_api(i)) {
                (true, true) => Api::Confirmed,
                (true, false) => Api::Unreachable,
                (false, _) if agent.api_failed => Api::Unreachable,
                (false, _) => Api::Unasked,
            },
            cut_off: self.has(Trouble::CutOff(i))
                && (agent.machine.record().iter().flat_map(|record| &record.voters))
                    .all(|voter| self.reaches_api(voter.ordinal.0.into())),
            peers: agent.heard.iter().enumerate().filter_map(peer).collect(),
            pvcs: agent.pvcs.clone(),
            silence: judge(clocks.silence),
            lead_age: judge(clocks.lead),
            leaving: clocks.leaving.map(|time| age(time, LEAVING)),
            postgres: match node.hung {
                Some(HUNG..) => Health::Hung,
                Some(1..) => Health::Busy,
                _ if node.postgres == Postgres::Stopped || node.files.inconsistent => Health::Busy,
                _ => Health::Answers,
            },
            cannot_stream: node.files.cannot_stream,
            rewind: node.rewind,
            replay_lag: node.replay_lag,
            lacks_slots: node.lacks_slots,
            rebuild: self.rebuild,
            restored: self.restored_copy(i),
            replaced: self.restore.replaced_by(&agent.seen),
            restart: agent.restart,
            collation_changed: node.collation_changed,
            nonce: node.stored.id.nonce + 1,
        };
        self.tamper_with_view(i, &mut view);
        view
    }
}
