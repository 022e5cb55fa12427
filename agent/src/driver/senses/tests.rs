use std::sync::Arc;

use pgkeel_protocol::{Durability, Heartbeat, Lead, Serial, Step, Stored, SyncList, Timeline};
use rustix::process::Pid;

use super::*;
use crate::setup::example_config;

fn member(ordinal: u16) -> Member {
    Member { ordinal: Ordinal(ordinal), ..Member::default() }
}

/// Instance 0, with a running PostgreSQL and one peer.
struct Scene {
    senses: Senses,
    machine: Machine,
    heard: BTreeMap<Ordinal, Heard>,
    sample: Sample,
}

impl Scene {
    fn new(primary: u16, voters: &[u16]) -> Self {
        let machine = Machine::new(Ordinal(0), Stored::default());
        let mut scene =
            Self { senses: Senses::default(), machine, heard: BTreeMap::new(), sample: Sample::default() };
        scene.store(1, primary, voters);
        scene.machine.begin(&if primary == 0 { Step::Resume(SyncList::Off) } else { Step::StartFenced });
        scene.at(0.0);
        scene
    }

    fn store(&mut self, term: u64, primary: u16, voters: &[u16]) {
        let record = Record {
            system: None,
            serial: Serial(term),
            term: Term(term),
            timeline: Timeline(1),
            durability: Durability::Preferred,
            lead: Lead::Primary(member(primary)),
            voters: voters.iter().copied().map(member).collect(),
        };
        let step = Step::Store(Stored { record: Some(record), ..Stored::default() });
        self.machine.finish(&step, pgkeel_protocol::Outcome::Done);
    }

    fn hear(&mut self, stance: Stance, healthy: bool) -> &mut Self {
        let term = self.machine.record().unwrap().term;
        let beat = Heartbeat { member: member(1), term, stance, healthy, ..Heartbeat::default() };
        let count = self.heard.get(&Ordinal(1)).map_or(0, |heard| heard.count) + 1;
        self.heard
            .insert(Ordinal(1), Heard { message: Arc::new(Message { beat, ..Message::default() }), count });
        self
    }

    fn answer(&mut self) -> &mut Self {
        let state = State::Primary { flushed: Default::default(), senders: Vec::new() };
        self.sample = Sample { count: self.sample.count + 1, epoch: 0, state };
        self
    }

    fn at(&mut self, seconds: f64) -> Sensed {
        let mut run = Run::default();
        run.pid = Pid::from_raw(1);
        let inputs = Inputs {
            now: Duration::from_secs_f64(seconds),
            node: "n1",
            config: &example_config(),
            record: &Seen::Unknown,
            api: Api::Unasked,
            heard: &self.heard,
            claims: None,
            run: &run,
            sample: &self.sample,
            findings: &Findings::default(),
            collation_changed: false,
            asked_to_stop: false,
            nonce: 0,
        };
        self.senses.sense(&self.machine, inputs)
    }
}

#[test]
fn a_primary_is_lost_a_time_out_after_its_last_healthy_heartbeat() {
    let mut scene = Scene::new(1, &[0]);
    scene.hear(Stance::Primary, true).at(10.0);
    assert_eq!(scene.hear(Stance::Primary, false).at(12.9).view.silence, Age::Brief);
    let sensed = scene.at(13.0);
    assert_eq!((sensed.view.silence, sensed.view.peers.len()), (Age::Overdue, 1));
    assert_eq!(scene.at(16.0).vanished, [Ordinal(1)].into());
}

#[test]
fn a_new_primary_gets_a_whole_time_out() {
    let mut scene = Scene::new(1, &[0]);
    assert_eq!(scene.at(60.0).view.silence, Age::Thrice);
    scene.store(2, 2, &[0]);
    assert_eq!(scene.at(60.0).view.silence, Age::Fresh);
}

#[test]
fn a_silent_postgres_is_late_then_unready_and_hung_sooner_if_it_can_be_replaced() {
    for (voters, patience) in [(&[1][..], 10.0), (&[], 120.0)] {
        let mut scene = Scene::new(0, voters);
        assert_eq!(scene.answer().at(1.0).view.postgres, Health::Answers);
        let (late, later) = (scene.at(3.0), scene.at(patience));
        assert_eq!((late.view.postgres, late.serves), (Health::Busy, true));
        assert_eq!((later.view.postgres, later.serves), (Health::Busy, false));
        assert_eq!(scene.at(1.0 + patience).view.postgres, Health::Hung);
    }
}

#[test]
fn a_former_primary_is_shut_to_clients_until_the_service_has_had_time_to_move() {
    let mut scene = Scene::new(0, &[1]);
    scene.store(2, 1, &[0]);
    assert!(scene.hear(Stance::Other, true).at(30.0).shut);
    assert!(scene.hear(Stance::Primary, true).at(31.0).shut);
    assert!(!scene.hear(Stance::Primary, true).at(32.0).shut);
    assert!(!Scene::new(1, &[0]).at(1.0).shut);
}
