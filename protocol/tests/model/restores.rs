//! A restore in place: its part of the world, and the searches around it.

use pgkeel_protocol::{
    Data, Durability, Record, Seen, SystemId,
    ha::{RestoredCopy, Server, StepResult},
};

use crate::{
    any, at_rest,
    check::Search,
    exhaust,
    faults::{Fault, Fault::*, MODES, Trouble::*},
    postgres::{Entry, Files, Postgres},
    promises::Breach,
    rules::Rule,
    world::World,
};

/// The log of every restored copy. Its timeline is one that the old data has had too.
const RESTORED: Entry = Entry { timeline: 2, promotion: u8::MAX };

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Restores {
    /// The database that is to be replaced.
    pub request: Option<SystemId>,
    /// The databases that were, oldest first.
    pub replaced: Vec<SystemId>,
    /// The log of the last primary that stopped for it.
    pub archived: Vec<Entry>,
}

impl Restores {
    pub fn replaced_by(&self, seen: &Seen) -> Vec<SystemId> {
        let Seen::Holds(Record { system: Some(system), .. }) = seen else { return Vec::new() };
        self.replaced.iter().copied().filter(|replaced| replaced < system).collect()
    }
}

/// Each restore raises the system id by a hundred, and each instance builds a copy with another.
fn copy_of(system: SystemId, i: usize) -> SystemId {
    SystemId(system.0 * 100 + i as u64)
}

fn original(copy: SystemId) -> SystemId {
    SystemId(copy.0 / 100)
}

impl World {
    /// A primary has its copy at once, and any instance removes one as soon as the machine allows.
    pub fn build_or_discard_copy(&mut self, i: usize) {
        let (node, request) = (&mut self.nodes[i], self.restore.request);
        let machine = &node.agent.machine;
        if machine.may_have_switched() && self.without != Some(Rule::KeepingTheCopy) {
            return;
        }
        let request = request.filter(|_| request == node.files.system);
        node.restored = match machine.server() {
            Server::Primary => request.map(|system| copy_of(system, i)),
            _ => node.restored.filter(|_| request.is_some()),
        };
    }

    pub fn restored_copy(&self, i: usize) -> Option<RestoredCopy> {
        let system = self.nodes[i].restored?;
        let replaces = original(system);
        Some(RestoredCopy { system, replaces, wanted: self.restore.request == Some(replaces) })
    }

    pub fn install(&mut self, i: usize) -> StepResult {
        let node = &mut self.nodes[i];
        node.files = Files { system: node.restored, log: vec![RESTORED], ..Files::default() };
        node.restored.map_or(StepResult::Failed, StepResult::Built)
    }

    pub fn settle_install(&mut self, i: usize) {
        let node = &mut self.nodes[i];
        if let Some(system) = node.restored.filter(|_| node.restored == node.files.system) {
            node.stored.data = Data::Complete(system);
        }
    }

    fn is_switch(&self, next: &Record) -> Option<SystemId> {
        self.current()?.system.filter(|old| next.system.map(original) == Some(*old))
    }

    pub fn note_switch(&mut self, next: &Record) {
        let Some(old) = self.is_switch(next) else { return };
        if !self.restore.archived.starts_with(&std::mem::take(&mut self.acknowledged)) {
            self.breach(Breach::NotArchived);
        }
        self.restore.replaced.push(old);
    }

    pub fn breach_of_restore(&self) -> Option<Breach> {
        let is_late_switch = self.late.iter().any(|record| self.is_switch(record).is_some());
        if is_late_switch && !self.restore.archived.starts_with(&self.acknowledged) {
            return Some(Breach::NotArchived);
        }
        let record =
            self.current().filter(|record| record.system.is_some() && !self.restore.replaced.is_empty())?;
        let counts = self.nodes.iter().any(|node| {
            let (me, is_old) = (node.agent.machine.member(), node.files.system != record.system);
            let is_member =
                node.stored.id == me.id && (record.primary() == Some(me) || record.voters.contains(&me));
            is_old && node.files.system.is_some() && (is_member || node.stored.data.system() == record.system)
        });
        counts.then_some(Breach::ReplacedDataCounts)
    }

    fn is_restored(&self, times: usize) -> bool {
        let system = self.current().and_then(|record| record.system);
        self.restore.replaced.len() == times
            && self.nodes.iter().all(|node| {
                node.files.system == system
                    && node.files.log.first() == Some(&RESTORED)
                    && node.restored.is_none()
            })
    }
}

fn asked(size: usize, durability: Durability) -> World {
    let mut world = at_rest(size, durability);
    world.inflict(Restore);
    world
}

/// Without the record nothing tells the two databases apart, and a user must choose.
fn keeps_record(fault: Fault) -> bool {
    fault != DeleteRecord
}

#[test]
fn a_restore_replaces_every_copy_once_and_another_replaces_them_again() {
    for (size, mode) in [1, 2, 3].into_iter().flat_map(|size| MODES.map(|mode| (size, mode))) {
        let world = at_rest(size, mode).after(&[Restore]).after(&[CrashAll]);
        assert!(world.is_restored(1) && world.after(&[Restore]).is_restored(2), "{size} {mode:?}");
    }
}

#[test]
fn an_instance_that_misses_two_restores_never_leads_even_if_it_is_forced_to() {
    let world =
        at_rest(3, Durability::Preferred).after(&[Begin(Down(2))]).after(&[Restore]).after(&[Restore]);
    let mut alone = world.after(&[Begin(Down(0)), Begin(Down(1))]);
    alone.troubles.retain(|&trouble| trouble != Down(2));
    let alone = alone.after(&[Force(2)]);
    assert_eq!(
        (&alone.nodes[2].postgres, alone.nodes[2].files.system),
        (&Postgres::Stopped, Some(SystemId(1)))
    );
    assert!(alone.repaired().is_restored(2));
}

#[test]
fn restored_data_acknowledges_no_commit_before_it_has_a_voter_unless_the_operation_ends() {
    let mut world = asked(2, Durability::Preferred);
    while world.restore.replaced.is_empty() {
        world.advance();
    }
    let waiting = world.after(&[Begin(Down(1))]);
    assert!(matches!(waiting.nodes[0].postgres, Postgres::Primary(_)) && !waiting.serves());

    let healed = waiting.clone().repaired();
    assert!(healed.serves() && healed.current().unwrap().durability == Durability::Preferred);
    assert!(healed.after(&[Begin(Down(1))]).serves(), "only the first voter is waited for");

    assert!(waiting.after(&[Fault::WithdrawRestore]).serves());
}

#[test]
fn a_standby_that_cannot_read_the_record_stops_when_it_hears_the_restored_primary() {
    let world = at_rest(3, Durability::Preferred).after(&[Begin(NoApi(2))]).after(&[Restore]);
    assert!(world.serves() && world.nodes[2].postgres == Postgres::Stopped);
    assert!(world.repaired().is_restored(1));
}

#[test]
fn the_old_copies_outlast_a_restored_one_that_is_lost_before_it_serves() {
    let mut world = asked(3, Durability::Preferred);
    while world.restore.replaced.is_empty() {
        world.advance();
    }
    let world = world.after(&[Wipe { node: 0, new_pvc: true }]);
    assert!(
        !world.serves()
            && world.nodes[1..].iter().all(|node| node.stored.data == Data::Complete(SystemId(1)))
    );
    assert!(world.after(&[DeleteRecord]).is_restored(1));
}

#[test]
fn a_restore_goes_on_after_a_crash_at_any_step() {
    for (size, fault) in [1, 3].into_iter().flat_map(|size| [Crash(0), CrashAll].map(|fault| (size, fault))) {
        let mut world = asked(size, Durability::Preferred);
        while !world.is_at_rest() {
            assert!(world.clone().after(&[fault]).is_restored(1), "{fault:?} in\n{}", world.describe());
            if world.idle { world.tick() } else { world.advance() }
        }
    }
}

#[test]
fn a_restore_withstands_any_fault() {
    for size in 1..=3 {
        exhaust("restoring", asked, size, 1, keeps_record);
    }
    exhaust("restoring", asked, 1, 2, any);
}

#[test]
#[ignore = "takes minutes"]
fn a_restore_withstands_any_two_faults_on_two_instances_and_random_runs_of_many() {
    for (mode, seed) in MODES.into_iter().zip(1..) {
        for size in [2, 3] {
            let name = format!("{size} restoring, {mode:?}, seed {seed}");
            Search::new(asked(size, mode), 6, keeps_record).sample(&name, seed, 100_000).passes();
        }
    }
    exhaust("restoring", asked, 2, 2, keeps_record);
}

#[test]
fn a_primary_that_could_resume_after_sending_the_switch_would_lose_commits() {
    let world = World { without: Some(Rule::Retiring), ..asked(1, Durability::Preferred) };
    Search::new(world, 1, |fault| fault == Crash(0)).exhaust("resuming").finds(Breach::NotArchived);
}

#[test]
fn a_copy_that_is_removed_while_the_switch_may_land_leaves_no_data() {
    let world = World { without: Some(Rule::KeepingTheCopy), ..asked(1, Durability::Preferred) };
    Search::new(world, 1, |fault| fault == WithdrawRestore).exhaust("withdrawn").finds(Breach::Unsettled);
}
