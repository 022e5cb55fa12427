//! Turns what was heard and sampled, and when, into the protocol's view. It does no I/O.

use std::{collections::BTreeSet, time::Duration};

use pgkeel_common::agent::Config;
use pgkeel_protocol::{
    Member, Ordinal, Record, Stance, Term,
    ha::{Age, Distance, Health, Machine, Peer, Server, Streaming, View},
};

use super::streaming::{Standbys, WalProblem, WalWait, replay_lag};
use crate::{
    manager::{
        Inputs,
        clock::{Since, age},
        database::LEAVE_TIMEOUT,
    },
    peers::Message,
    postgres::{
        health::{disk_health::DiskHealth, monitor::State},
        replication::handover::HandoverPhase,
    },
};

/// A slow disk must not look like a hung PostgreSQL, so its limit is well above the heartbeats'.
const MIN_HANG_TIMEOUT: Duration = Duration::from_secs(10);
/// A primary that nobody can replace is restarted instead, which costs more than waiting does.
const HANG_TIMEOUT_ALONE: Duration = Duration::from_secs(120);
/// Overload excuses a PostgreSQL that does not answer at all for no longer.
const HANG_TIMEOUT_OVERLOADED: Duration = Duration::from_secs(300);
/// How long kube-proxy takes to act on a new selector: as a rule, and where it rests 10 s between changes.
const REROUTE_DELAY: Duration = Duration::from_secs(2);
const SLOW_REROUTE_DELAY: Duration = Duration::from_secs(12);
/// Longer than it takes to find another API server, when one of several has gone.
const MIN_API_OUTAGE: Duration = Duration::from_secs(10);
/// Samples come every second.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(2);
/// A standby that is asked to stop lingers this long.
const LINGER: Duration = Duration::from_secs(1);
/// That time and [`LEAVE_TIMEOUT`] begin when a primary that stops too has done so, or after this.
const PRIMARY_STOP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Observation {
    pub view: View,
    /// The view's `silence`, exactly.
    pub silence: Duration,
    /// Instances that were heard once, did not leave, and are silent.
    pub vanished: BTreeSet<Ordinal>,
    /// PostgreSQL is a primary, and answered just now.
    pub serves: bool,
    pub streams: bool,
    /// It streams, or did so lately enough that a failover does not take it out of its Service.
    pub streamed: bool,
    pub wal_problem: WalProblem,
    /// The primary Service may still send clients here. A pool would keep such a read-only session for good.
    pub blocks_clients: bool,
    /// It was the primary, and no kube-proxy leads that Service here any more.
    pub rerouted: bool,
    /// Since the last primary, this instance included, was last known to take writes.
    pub pause: Option<Duration>,
    /// It serves, and its commits have the standby that they wait for.
    pub commits: bool,
    /// This standby's replay must not wait for readers: it has a primary to follow, or will soon have a new one.
    pub must_replay: bool,
    pub primary_lacks_api: bool,
}

#[derive(Default)]
pub struct Observer {
    lead: Since<Option<(Term, Option<Member>)>>,
    contact: Duration,
    asked_to_stop: Since<bool>,
    leaving: Since<bool>,
    cut_off: Since<bool>,
    overloaded: Since<u64>,
    served_at: Option<Duration>,
    /// The count of signs of life, and whether a server runs.
    alive: Since<(u64, bool)>,
    standbys: Standbys,
    wal_wait: WalWait,
    streamed_at: Option<Duration>,
    selected_at: Option<Duration>,
    /// It has admitted clients since then, and the next failover does not shut it again.
    has_opened: bool,
}

impl Observer {
    pub fn observe(&mut self, machine: &Machine, node: &str, inputs: &Inputs) -> Observation {
        let (Inputs { now, kube, database, peers, stopping }, config) = (inputs, &inputs.kube.setup.config);
        let (now, sample, run) = (*now, &database.sample, &database.postmaster);
        let (timeout, record) = (config.timeout(), machine.record());
        let alone =
            record.is_some_and(|record| record.voters.is_empty()) && machine.server() == Server::Primary;
        let hang_timeout = match database.disk {
            _ if alone => HANG_TIMEOUT_ALONE.max(3 * timeout),
            DiskHealth::Failed(_) => timeout,
            _ => MIN_HANG_TIMEOUT.max(3 * timeout),
        };
        let lead_age = self.lead.note(record.map(|record| (record.term, record.primary())), now);

        let fresh: Vec<_> = peers.fresh.iter().map(|(message, at)| (&**message, *at)).collect();
        let contact = record.and_then(|record| last_contact(machine.member(), record, &fresh, now));
        self.contact = self.contact.max(self.lead.at).max(contact.unwrap_or_default());
        let silence = now - self.contact;

        let is_new_sample = self.alive.value.0 != sample.count;
        let unresponsive = self.alive.note((sample.count, run.pid.is_some()), now);
        let answers =
            run.pid.is_some() && matches!(sample.state, State::Standby { .. } | State::Primary { .. });
        let unexplained = self.overloaded.note(sample.overloaded, now).min(unresponsive);
        // A restart frees no disk, and would only cost a standby all that it has replayed since its last restartpoint.
        let awaits_disk = machine.server() == Server::Standby && database.disk == DiskHealth::Stalled;
        let is_hung =
            unexplained >= hang_timeout || unresponsive >= hang_timeout.max(HANG_TIMEOUT_OVERLOADED);
        let postgres = match run.pid {
            Some(_) if is_hung && !awaits_disk => Health::Hung,
            None if unresponsive >= timeout => Health::Hung,
            _ if answers && unresponsive < SAMPLE_TIMEOUT => Health::Answers,
            _ => Health::Busy,
        };
        let current = (sample.epoch == run.epoch).then_some(&sample.state);
        match (machine.server(), current) {
            (Server::Primary, Some(State::Primary { flushed, senders })) if is_new_sample => {
                self.standbys.note(now, *flushed, senders);
            }
            (Server::Primary, _) => {}
            _ => self.standbys = Standbys::default(),
        }

        let peer = |&(message, _): &(&Message, _)| Peer {
            beat: message.beat.clone(),
            distance: distance(config, node, &message.node),
            progress: self.standbys.progress(message.beat.member, 2 * timeout),
        };
        let message_of = |member| fresh.iter().find(|(message, _)| message.beat.member == member);
        let primary = record.and_then(Record::primary).and_then(message_of);
        let leading = primary.map(|(message, _)| *message).filter(|it| it.beat.stance == Stance::Primary);
        let voters = record.map_or(&[][..], |record| &record.voters);
        let voters_reach_api =
            voters.iter().all(|&voter| message_of(voter).is_some_and(|(it, _)| it.reaches_api == Some(true)));
        let is_cut_off = kube.reaches_api == Some(false) && !voters.is_empty() && voters_reach_api;
        let awaits_primary = leading.is_some_and(|primary| primary.beat.leaving);
        // An upgrade stops all pods, but not at one moment. A standby that took over in between would write WAL
        // which no logical consumer is there to confirm, and `pg_upgrade` would refuse the slots.
        let awaits_standbys = config.upgrading
            && machine.server() == Server::Primary
            && fresh.iter().any(|(message, _)| !message.beat.leaving);
        let mut view = View {
            policy: config.policy(),
            record: kube.record.seen.clone(),
            api: kube.api,
            cut_off: self.cut_off.note(is_cut_off, now) >= MIN_API_OUTAGE.max(3 * timeout) && is_cut_off,
            peers: fresh.iter().map(peer).collect(),
            pvcs: kube.pvcs.clone(),
            silence: age(silence, timeout),
            lead_age: age(lead_age, timeout),
            leaving: self.leaving(*stopping, machine.server(), awaits_primary, awaits_standbys, now),
            postgres,
            replay_lag: replay_lag(&sample.state),
            replaced: kube.record.replaced(),
            restart: database.maintenance.lowers_limits,
            collation_changed: database.restriction.is_some(),
            ..View::default()
        };

        let follows = machine.heartbeat(&view).stance == Stance::Following && silence < timeout;
        // Not before, since a standby goes on following for the hours in which its rebuild is prepared.
        view.rebuild = config.rebuild;
        let upstream_info = primary.and_then(|(message, _)| message.upstream_info.as_ref());
        let state = current.filter(|_| follows);
        // Whoever cannot write waits for the disk, and not for WAL.
        let waiting = state.filter(|_| !database.disk.is_faulty());
        let wal_problem = self.wal_wait.note(now, waiting, upstream_info.and_then(|info| info.oldest_wal));
        let probe = database.maintenance.probe_primary.as_ref().map(Result::is_ok);
        view.cannot_stream = self.wal_wait.confirms(wal_problem, probe, now, now - unresponsive);

        let responsive = answers && unexplained < timeout.max(Duration::from_secs(3));
        let streams = responsive
            && matches!(state, Some(State::Standby { streaming: true, .. }))
            && !upstream_info.is_some_and(|info| info.stalled.contains(&machine.member().ordinal));
        self.streamed_at = if streams { Some(now) } else { self.streamed_at.filter(|_| run.pid.is_some()) };
        let streamed = responsive && self.streamed_at.is_some_and(|at| now - at < 2 * timeout);
        let serves = responsive
            && machine.server() == Server::Primary
            && matches!(sample.state, State::Primary { .. });
        let since_selected = self.since_selected(machine, leading.is_some(), now);

        let took_writes =
            |message: &Message| message.beat.answers && message.handover != HandoverPhase::ShuttingDown;
        let by_peer = primary.filter(|_| leading.is_some_and(took_writes)).map(|&(_, at)| at);
        let by_self =
            serves && database.handover != HandoverPhase::ShuttingDown && view.postgres == Health::Answers;
        self.served_at = self.served_at.max(by_peer).max(by_self.then_some(now));
        let awaited = record.map_or(&[][..], Record::guarantors);
        let confirms = |voter: &Member| self.standbys.progress(*voter, 2 * timeout) == Streaming::InSync;
        Observation {
            silence,
            vanished: peers.silent.clone(),
            serves,
            streams,
            streamed,
            wal_problem,
            blocks_clients: since_selected.is_some_and(|since| since < REROUTE_DELAY),
            rerouted: since_selected.is_some_and(|since| since >= SLOW_REROUTE_DELAY),
            pause: self.served_at.map(|at| now - at),
            commits: serves && (awaited.is_empty() || awaited.iter().any(confirms)),
            must_replay: leading
                .is_some_and(|it| follows && (!streams || it.handover != HandoverPhase::Serving)),
            primary_lacks_api: primary.is_some_and(|(message, _)| message.reaches_api == Some(false)),
            view,
        }
    }

    /// How long ago a successor pointed the primary Service away from this instance, if it ever led.
    fn since_selected(&mut self, machine: &Machine, succeeded: bool, now: Duration) -> Option<Duration> {
        let last = machine.record().and_then(Record::last_primary);
        let led_last = last.is_some_and(|last| last.ordinal == machine.member().ordinal);
        self.selected_at = match self.selected_at {
            _ if led_last => Some(now),
            Some(_) if !succeeded && !self.has_opened => Some(now),
            before => before,
        };
        self.has_opened = self.selected_at.is_some_and(|at| now - at >= REROUTE_DELAY);
        self.selected_at.map(|at| now - at)
    }

    /// A primary's checkpoints take their time, and then it must still open the election.
    fn leaving(
        &mut self,
        asked: bool,
        server: Server,
        awaits_primary: bool,
        awaits_standbys: bool,
        now: Duration,
    ) -> Option<Age> {
        let asked_for = self.asked_to_stop.note(asked, now);
        let waits = asked_for < PRIMARY_STOP_TIMEOUT && awaits_primary || server == Server::Primary;
        let since = self.leaving.note(asked && !waits, now);
        let is_deferred = awaits_standbys && asked_for < LEAVE_TIMEOUT;
        (asked && !is_deferred).then_some(match since {
            _ if waits => Age::Fresh,
            _ if since >= LEAVE_TIMEOUT => Age::Overdue,
            _ if since >= LINGER => Age::Brief,
            _ => Age::Fresh,
        })
    }
}

/// A primary listens for its voters, and every other instance for a healthy primary.
fn last_contact(
    me: Member,
    record: &Record,
    heard: &[(&Message, Duration)],
    now: Duration,
) -> Option<Duration> {
    let primary = record.primary()?;
    let counts = |message: &Message| match &message.beat {
        beat if primary == me => record.voters.contains(&beat.member),
        beat => beat.member == primary && beat.is_in(record) && beat.reassures(me, record),
    };
    let needs_nobody = primary == me && record.voters.is_empty();
    heard
        .iter()
        .filter(|(message, _)| counts(message))
        .map(|&(_, at)| at)
        .max()
        .max(needs_nobody.then_some(now))
}

fn distance(config: &Config, ours: &str, theirs: &str) -> Distance {
    match (config.zones.get(ours), config.zones.get(theirs)) {
        _ if ours == theirs => Distance::SameNode,
        (Some(ours), Some(theirs)) if ours == theirs => Distance::SameZone,
        _ => Distance::OtherZone,
    }
}

#[cfg(test)]
mod tests;
