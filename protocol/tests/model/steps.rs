//! What each step does. The long ones take several turns, so that a fault can come half way.

use pgkeel_protocol::{
    Member, Seen, Stored, SystemId,
    ha::{Decision, Rewind, Step, StepResult},
};

use crate::{
    faults::{Mishap, Trouble},
    postgres::{Entry, Files, Postgres, Primary, Source},
    promises::Breach,
    rules::Rule,
    world::{Running, World},
};

impl World {
    pub fn start(&mut self, i: usize, step: Step, mishap: Option<Mishap>) {
        let Some(step) = self.tamper_with_step(i, step) else { return };
        if !self.is_possible(i, &step) {
            return self.breach(Breach::ImpossibleStep);
        }
        if matches!(step, Step::Clone(_)) && self.past.began_at_rest && !self.past.may_clone {
            return self.breach(Breach::NeedlessClone);
        }
        if matches!(step, Step::Stop) {
            self.troubles.retain(|&trouble| trouble != Trouble::Hasty(i));
        }
        let without = self.without;
        let node = &mut self.nodes[i];
        node.agent.machine.begin(&step);
        let mut mark = 0;
        let outcome = match &step {
            Step::Store(stored) => {
                self.store(i, stored);
                return self.finish(i, &step, StepResult::Done);
            }
            Step::Stop => {
                self.finish(i, &step, StepResult::Done);
                return self.postgres_exits(i);
            }
            Step::Exit => {
                self.crash(i);
                return self.add(Trouble::Down(i));
            }
            Step::Write(_) | Step::Switch(_) => {
                mark = node.agent.version.into();
                None
            }
            Step::Initialise | Step::Clone(_) => {
                node.files = Files::default();
                None
            }
            Step::Rewind(_) | Step::Promote { .. } | Step::CloseGate | Step::ArchiveWal => None,
            Step::Install => Some(self.install(i)),
            Step::Fence => {
                if node.postgres != Postgres::Stopped && without != Some(Rule::Fencing) {
                    node.postgres = Postgres::Standby(None);
                }
                Some(StepResult::Measured { history: node.files.history(), end: node.files.end().lsn })
            }
            Step::StartFenced => {
                node.postgres = Postgres::Standby(None);
                Some(StepResult::Done)
            }
            Step::Fetch { from, .. } => {
                node.postgres = Postgres::Standby(Some(Source { node: from.0.into(), confirms_as: None }));
                None
            }
            Step::Follow(primary) => {
                let confirms_as = Some(node.agent.machine.member());
                node.agent.restart = false;
                node.postgres =
                    Postgres::Standby(Some(Source { node: primary.ordinal.0.into(), confirms_as }));
                Some(StepResult::Done)
            }
            Step::Resume(list) => {
                node.postgres = Postgres::Primary(Primary::new(list));
                node.agent.restart = false;
                Some(StepResult::Leads(node.files.history()))
            }
            Step::Reload(list) => {
                node.primary().reload(list);
                Some(StepResult::Done)
            }
            Step::Barrier(_) => {
                if without != Some(Rule::BarrierSeesSenders) {
                    node.primary().senders_catch_up();
                }
                mark = node.files.log.len();
                None
            }
            Step::StepDown(_) => {
                // The shutdown checkpoint.
                if node.hung.is_none() && !std::mem::replace(&mut node.primary().shutting_down, true) {
                    node.files.append();
                }
                None
            }
        };
        match outcome {
            Some(outcome) => self.end(i, &step, outcome, mishap),
            None => self.nodes[i].agent.running = Some(Running { step, mark }),
        }
    }

    /// Whether a real agent could do this without harm.
    fn is_possible(&self, i: usize, step: &Step) -> bool {
        let node = &self.nodes[i];
        let stopped = node.postgres == Postgres::Stopped;
        let leads = matches!(node.postgres, Postgres::Primary(_));
        let has_files = node.files.system.is_some();
        match step {
            Step::Store(_) | Step::Write(_) | Step::Stop => true,
            Step::Exit | Step::ArchiveWal => stopped,
            Step::Switch(_) | Step::Install => stopped && node.restored.is_some(),
            Step::Initialise | Step::Clone(_) | Step::Rewind(_) => stopped && !node.stored.data.is_complete(),
            Step::Fence | Step::Follow(_) => has_files && !leads,
            Step::StartFenced | Step::Resume(_) => has_files && stopped,
            Step::Fetch { .. } | Step::Promote { .. } => !stopped && !leads,
            Step::Reload(_) | Step::CloseGate | Step::Barrier(_) | Step::StepDown(_) => leads,
        }
    }

    /// Returns whether the step got any further.
    pub fn go_on(&mut self, i: usize, running: Running, next: &Decision, mishap: Option<Mishap>) -> bool {
        let outcome = match &running.step {
            Step::Write(_) | Step::Switch(_) if !self.reaches_api(i) => {
                // Retries of one write all fail alike, so the model lets the second hang.
                let retries = self.nodes[i].agent.api_failed && *next == Decision::Do(running.step.clone());
                self.nodes[i].agent.api_failed = true;
                (!retries).then_some(StepResult::Failed)
            }
            Step::Write(_) | Step::Switch(_) if mishap == Some(Mishap::LateWrite) => {
                self.abandon(i, running);
                return true;
            }
            Step::ArchiveWal if mishap.is_some() => Some(StepResult::Failed),
            Step::ArchiveWal => {
                self.restore.archived = self.nodes[i].files.log.clone();
                Some(StepResult::Done)
            }
            Step::Write(record) | Step::Switch(record) => {
                let wins = running.mark == usize::from(self.version);
                if wins {
                    self.set_record(Seen::Holds(record.clone()));
                }
                if mishap.is_none() {
                    self.read_record(i);
                }
                Some(if wins { StepResult::Done } else { StepResult::Failed })
            }
            Step::Initialise => {
                self.promotions += 1;
                let system = SystemId(self.promotions.into());
                let log = vec![Entry { timeline: 1, promotion: self.promotions }];
                self.nodes[i].files = Files { system: Some(system), log, ..Files::default() };
                Some(StepResult::Built(system))
            }
            Step::Clone(from) => self.files_of(i, *from).and_then(|files| {
                self.nodes[i].files = files;
                self.nodes[i].files.system.map(StepResult::Built)
            }),
            // What a failed or abandoned attempt changed is undone before the next.
            Step::Rewind(_) if mishap.is_some() => Some(StepResult::Failed),
            Step::Rewind(from) => self.files_of(i, *from).map(|theirs| {
                let node = &mut self.nodes[i];
                if theirs.system != node.files.system || theirs.continues(&node.files) {
                    (node.rewind, self.past.may_clone) = (Rewind::Impossible, true);
                    return StepResult::Failed;
                }
                (node.rewind, node.files) =
                    (Rewind::Done(theirs.end()), Files { inconsistent: true, ..theirs });
                StepResult::Done
            }),
            _ if !self.runs(i) => None,
            Step::Fetch { goal, .. } => (self.nodes[i].files.end() >= *goal).then_some(StepResult::Done),
            Step::Promote { timeline, list } => {
                let node = &mut self.nodes[i];
                if matches!(node.postgres, Postgres::Standby(_)) {
                    self.promotions += 1;
                    node.files.log.push(Entry { timeline: timeline.0 as u8, promotion: self.promotions });
                    node.postgres = Postgres::Primary(Primary::new(list));
                    node.agent.running = Some(running);
                    return true;
                }
                Some(StepResult::Leads(node.files.history()))
            }
            Step::CloseGate if self.without == Some(Rule::Gate) => Some(StepResult::Done),
            Step::CloseGate => {
                let primary = self.nodes[i].primary();
                primary.checkpointer_catches_up();
                (!primary.gate_open).then_some(StepResult::Done)
            }
            Step::Barrier(member) => {
                let j = usize::from(member.ordinal.0);
                let streams = (self.upstream(j))
                    .is_some_and(|source| source.node == i && source.confirms_as == Some(*member));
                let flushed = streams && self.nodes[j].files.log.len() >= running.mark;
                let alone = self.nodes[i].primary().releasers.iter().all(|other| other == member);
                let alone = alone || self.without == Some(Rule::BarrierSeesSenders);
                (alone && (flushed || self.without == Some(Rule::BarrierWaits))).then_some(StepResult::Done)
            }
            Step::StepDown(_) => {
                self.finish(i, &running.step, StepResult::Done);
                self.postgres_exits(i);
                return true;
            }
            step => panic!("{step:?} ends in the turn that starts it"),
        };
        let ended = outcome.is_some();
        match outcome {
            Some(outcome) => self.end(i, &running.step, outcome, mishap),
            None => self.nodes[i].agent.running = Some(running),
        }
        ended
    }

    /// After a mishap the step has had its effect, and yet reports a failure.
    fn end(&mut self, i: usize, step: &Step, outcome: StepResult, mishap: Option<Mishap>) {
        self.finish(i, step, if mishap.is_some() { StepResult::Failed } else { outcome });
        if mishap.is_some() && matches!(step, Step::StartFenced | Step::Resume(_)) {
            self.postgres_exits(i);
        }
    }

    pub fn abandon(&mut self, i: usize, running: Running) {
        self.finish(i, &running.step, StepResult::Failed);
        match running.step {
            Step::Write(record) | Step::Switch(record)
                if running.mark == usize::from(self.version) && self.reaches_api(i) =>
            {
                self.late.push(record);
            }
            Step::StepDown(_) => self.postgres_exits(i),
            _ => {}
        }
    }

    pub fn postgres_exits(&mut self, i: usize) {
        let node = &mut self.nodes[i];
        (node.postgres, node.hung) = (Postgres::Stopped, None);
        node.agent.clocks.stalled = Default::default();
        node.agent.machine.exited();
    }

    fn store(&mut self, i: usize, stored: &Stored) {
        // It was rewound to WAL that a later primary lacks.
        if let (Rewind::Done(end), Some(primary)) = (self.nodes[i].rewind, self.leader()) {
            self.past.may_clone |= !self.nodes[usize::from(primary)].files.history().includes(end);
        }
        let node = &mut self.nodes[i];
        let lead = |stored: &Stored| stored.record.as_ref().map(|record| (record.term, record.lead));
        let primary_term = node.stored.primary_term;
        if lead(&node.stored) != lead(stored) {
            (node.agent.clocks.lead, node.agent.clocks.silence) = (0, 0);
            self.troubles.retain(|&trouble| trouble != Trouble::Hasty(i));
        }
        if node.stored.id != stored.id || stored.data.is_complete() {
            node.rewind = Rewind::Possible;
        }
        node.stored = stored.clone();
        if self.without == Some(Rule::Retiring) {
            node.stored.primary_term = stored.primary_term.or(primary_term);
        }
    }

    fn files_of(&self, i: usize, from: Member) -> Option<Files> {
        let j = usize::from(from.ordinal.0);
        let leads = matches!(self.nodes[j].postgres, Postgres::Primary(_));
        (self.linked(i, j) && self.runs(j) && leads)
            .then(|| Files { cannot_stream: false, ..self.nodes[j].files.clone() })
    }
}
