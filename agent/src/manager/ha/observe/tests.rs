use std::sync::Arc;

use pgkeel_protocol::{
    Durability, Heartbeat, Lead, Serial, Stored, SyncList, Timeline,
    ha::{Api, Step},
};
use rustix::process::Pid;

use super::*;
use crate::{
    manager::{database::DatabaseState, heartbeats::Heartbeats, kubernetes::KubeState},
    peers::Peers,
    postgres::health::monitor::Sample,
    setup::{Setup, example_setup},
};

fn member(ordinal: u16) -> Member {
    Member { ordinal: Ordinal(ordinal), ..Member::default() }
}

/// Instance 0, with a running PostgreSQL and one peer.
struct Scene {
    observer: Observer,
    machine: Machine,
    peers: Arc<Peers>,
    heartbeats: Heartbeats,
    setup: Arc<Setup>,
    sample: Sample,
    disk: DiskHealth,
    reaches_api: Option<bool>,
    asked_to_stop: bool,
}

impl Scene {
    fn new(primary: u16, voters: &[u16]) -> Self {
        let machine = Machine::new(Ordinal(0), Stored::default());
        let peers = Arc::new(Peers::default());
        let mut scene = Self {
            observer: Observer::default(),
            machine,
            heartbeats: Heartbeats::new(peers.clone()),
            peers,
            setup: Arc::new(example_setup()),
            sample: Sample::default(),
            disk: DiskHealth::Working,
            reaches_api: None,
            asked_to_stop: false,
        };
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
        self.machine.finish(&step, pgkeel_protocol::ha::StepResult::Done);
    }

    fn hear(&mut self, stance: Stance, healthy: bool) -> &mut Self {
        let term = self.machine.record().unwrap().term;
        let beat = Heartbeat { member: member(1), term, stance, healthy, ..Heartbeat::default() };
        self.peers.receive(Arc::new(Message { beat, ..Message::default() }));
        self
    }

    /// Changes what the peer said last.
    fn saying(&mut self, change: impl FnOnce(&mut Message)) -> &mut Self {
        self.peers
            .heard
            .send_modify(|heard| change(Arc::make_mut(&mut heard.get_mut(&Ordinal(1)).unwrap().message)));
        self
    }

    fn answer(&mut self) -> &mut Self {
        let state = State::Primary { flushed: Default::default(), senders: Vec::new() };
        self.sample = Sample { count: self.sample.count + 1, state, ..self.sample.clone() };
        self
    }

    fn at(&mut self, seconds: f64) -> Observation {
        let now = Duration::from_secs_f64(seconds);
        let mut database =
            DatabaseState { sample: self.sample.clone(), disk: self.disk.clone(), ..Default::default() };
        database.postmaster.pid = Pid::from_raw(1);
        let kube = KubeState {
            setup: self.setup.clone(),
            secret_error: None,
            record: Default::default(),
            api: Api::Unasked,
            reaches_api: self.reaches_api,
            pvcs: None,
            refusal: None,
        };
        let peers = self.heartbeats.peers(now, self.setup.config.timeout());
        self.observer.observe(
            &self.machine,
            "n1",
            &Inputs { now, kube, database, peers, stopping: self.asked_to_stop },
        )
    }
}

#[test]
fn a_primary_is_lost_a_time_out_after_its_last_healthy_heartbeat() {
    let mut scene = Scene::new(1, &[0]);
    scene.hear(Stance::Primary, true).at(10.0);
    assert_eq!(scene.hear(Stance::Primary, false).at(12.9).view.silence, Age::Brief);
    let observed = scene.at(13.0);
    assert_eq!((observed.view.silence, observed.view.peers.len()), (Age::Overdue, 1));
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
    for (voters, hang_timeout) in [(&[1][..], 10.0), (&[], 120.0)] {
        let mut scene = Scene::new(0, voters);
        assert_eq!(scene.answer().at(1.0).view.postgres, Health::Answers);
        let (late, later) = (scene.at(3.0), scene.at(hang_timeout));
        assert_eq!((late.view.postgres, late.serves), (Health::Busy, true));
        assert_eq!((later.view.postgres, later.serves), (Health::Busy, false));
        assert_eq!(scene.at(1.0 + hang_timeout).view.postgres, Health::Hung);
    }
}

#[test]
fn a_former_primary_is_shut_to_clients_until_the_service_has_had_time_to_move() {
    let mut scene = Scene::new(0, &[1]);
    scene.store(2, 1, &[0]);
    assert!(scene.hear(Stance::Other, true).at(30.0).blocks_clients);
    assert!(scene.hear(Stance::Primary, true).at(31.0).blocks_clients);
    assert!(!scene.hear(Stance::Primary, true).at(32.0).blocks_clients);
    assert!(!scene.hear(Stance::Primary, true).at(41.0).rerouted);
    assert!(scene.hear(Stance::Primary, true).at(42.0).rerouted);

    let never_led = Scene::new(1, &[0]).at(60.0);
    assert!(!never_led.blocks_clients && !never_led.rerouted);
}

#[test]
fn an_overloaded_primary_goes_on_serving_for_minutes_without_an_answer() {
    let mut scene = Scene::new(0, &[1]);
    scene.answer().at(1.0);
    let mut overloaded_at = |seconds| {
        scene.sample.overloaded += 1;
        let observed = scene.at(seconds);
        (observed.view.postgres, observed.serves)
    };
    assert_eq!(overloaded_at(300.0), (Health::Busy, true));
    assert_eq!(overloaded_at(301.0).0, Health::Hung);
}

#[test]
fn a_stalled_disk_ends_a_primary_and_not_a_standby() {
    for (primary, health) in [(0, Health::Hung), (1, Health::Busy)] {
        let mut scene = Scene::new(primary, &[1 - primary]);
        scene.disk = DiskHealth::Stalled;
        assert_eq!(scene.at(30.0).view.postgres, health);
    }
}

#[test]
fn a_primary_is_cut_off_only_after_its_voters_have_long_reached_the_api_server_without_it() {
    let mut scene = Scene::new(0, &[1]);
    scene.reaches_api = Some(false);
    let mut is_cut_off = |theirs, seconds| {
        scene
            .hear(Stance::Following, true)
            .saying(|it| it.reaches_api = Some(theirs))
            .at(seconds)
            .view
            .cut_off
    };
    assert!(!is_cut_off(false, 1.0) && !is_cut_off(false, 120.0));
    assert!(!is_cut_off(true, 121.0) && !is_cut_off(true, 130.0));
    assert!(is_cut_off(true, 131.0));
}

#[test]
fn a_primary_that_took_long_to_stop_still_has_time_to_open_the_election() {
    let mut scene = Scene::new(0, &[1]);
    scene.asked_to_stop = true;
    scene.answer().at(1.0);
    assert_eq!(scene.answer().at(40.0).view.leaving, Some(Age::Fresh));
    scene.machine.exited();
    assert_eq!(scene.at(41.0).view.leaving, Some(Age::Fresh));
    assert_eq!(scene.at(46.0).view.leaving, Some(Age::Overdue));
}

#[test]
fn before_an_upgrade_the_primary_serves_until_its_standbys_stop_too_or_clearly_do_not() {
    for (upgrading, standby_stops, seconds, leaves) in [
        (false, false, 1.1, true),
        (true, false, 5.9, false),
        (true, true, 1.1, true),
        (true, false, 6.0, true),
    ] {
        let mut scene = Scene::new(0, &[1]);
        Arc::get_mut(&mut scene.setup).unwrap().config.upgrading = upgrading;
        scene.asked_to_stop = true;
        scene.answer().at(1.0);
        scene.hear(Stance::Following, true).saying(|message| message.beat.leaving = standby_stops);
        let leaving = scene.answer().at(seconds).view.leaving;
        assert_eq!(leaving.is_some(), leaves, "{upgrading} {standby_stops} {seconds}");
    }
}

#[test]
fn the_pause_begins_when_the_primary_begins_to_shut_down() {
    let mut scene = Scene::new(1, &[0]);
    let mut pause_at = |phase, seconds| {
        scene
            .hear(Stance::Primary, true)
            .saying(|it| (it.beat.answers, it.handover) = (true, phase))
            .at(seconds)
            .pause
    };
    assert_eq!(pause_at(HandoverPhase::Preparing, 10.0), Some(Duration::ZERO));
    assert_eq!(pause_at(HandoverPhase::ShuttingDown, 12.0), Some(Duration::from_secs(2)));
}

#[test]
fn a_primary_whose_disk_has_failed_gets_only_the_time_out() {
    let mut scene = Scene::new(0, &[1]);
    scene.answer().at(1.0);
    scene.disk = DiskHealth::Failed("Read-only file system".into());
    assert_eq!((scene.at(3.9).view.postgres, scene.at(4.0).view.postgres), (Health::Busy, Health::Hung));
}
