//! Turns what was heard and sampled, and when, into the protocol's view. It does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use pgkeel_common::agent::Config;
use pgkeel_protocol::{
    Age, Api, Claim, Distance, Health, Machine, Member, Ordinal, Peer, Record, Seen, Server, Stance, Term,
    View,
};

use super::{
    clock::{Since, age},
    streams::{Hunger, Plight, Standbys},
};
use crate::{
    peers::{Heard, Message},
    postgres::{
        Run,
        chores::Findings,
        monitor::{Sample, State},
    },
};

/// A slow disk must not look like a hung PostgreSQL, so its limit is well above the heartbeats'.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
/// A primary that nobody can replace is restarted instead, which costs more than waiting does.
const PATIENCE_ALONE: Duration = Duration::from_secs(120);
/// How long kube-proxy may take to act on a new selector.
const REROUTE: Duration = Duration::from_secs(2);
/// Samples come every second.
const LATE: Duration = Duration::from_secs(2);
/// A standby that is asked to stop lingers this long, and waits for others at most the longer time.
const LINGER: Duration = Duration::from_secs(1);
pub const LEAVE: Duration = Duration::from_secs(5);

pub struct Inputs<'a> {
    pub now: Duration,
    pub node: &'a str,
    pub config: &'a Config,
    pub record: &'a Seen,
    pub api: Api,
    pub heard: &'a BTreeMap<Ordinal, Heard>,
    pub claims: Option<Vec<Claim>>,
    pub run: &'a Run,
    pub sample: &'a Sample,
    pub findings: &'a Findings,
    pub collation_changed: bool,
    pub asked_to_stop: bool,
    pub nonce: u32,
}

#[derive(Default)]
pub struct Sensed {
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
    pub plight: Plight,
    /// The primary Service may still send clients here. A pool would keep such a read-only session for good.
    pub shut: bool,
}

#[derive(Default)]
pub struct Senses {
    heard: BTreeMap<Ordinal, Since<u64>>,
    lead: Since<Option<(Term, Option<Member>)>>,
    contact: Duration,
    leaving: Since<bool>,
    /// The count of signs of life, and whether a server runs.
    alive: Since<(u64, bool)>,
    standbys: Standbys,
    hunger: Hunger,
    streamed_at: Option<Duration>,
    selected_at: Option<Duration>,
}

impl Senses {
    pub fn sense(&mut self, machine: &Machine, inputs: Inputs) -> Sensed {
        let Inputs { now, config, sample, run, .. } = inputs;
        let (timeout, record) = (config.timeout(), machine.record());
        let alone =
            record.is_some_and(|record| record.voters.is_empty()) && machine.server() == Server::Primary;
        let patience = if alone { PATIENCE_ALONE } else { LEAST_PATIENCE }.max(3 * timeout);
        let lead_age = self.lead.note(record.map(|record| (record.term, record.primary())), now);

        self.heard.retain(|ordinal, _| inputs.heard.contains_key(ordinal));
        let (mut fresh, mut vanished) = (Vec::new(), BTreeSet::new());
        for (&ordinal, heard) in inputs.heard {
            match self.heard.entry(ordinal).or_default().note(heard.count, now) {
                quiet if quiet < timeout => fresh.push((&*heard.message, now - quiet)),
                _ => drop(vanished.insert(ordinal)),
            }
        }
        let contact = record.and_then(|record| last_contact(machine.member(), record, &fresh, now));
        self.contact = self.contact.max(self.lead.at).max(contact.unwrap_or_default());
        let silence = now - self.contact;

        let is_new_sample = self.alive.value.0 != sample.count;
        let lifeless = self.alive.note((sample.count, run.pid.is_some()), now);
        let answers =
            run.pid.is_some() && matches!(sample.state, State::Standby { .. } | State::Primary { .. });
        let postgres = match run.pid {
            Some(_) if lifeless >= patience => Health::Hung,
            None if lifeless >= timeout => Health::Hung,
            _ if answers && lifeless < LATE => Health::Answers,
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
            distance: distance(config, inputs.node, &message.node),
            progress: self.standbys.progress(message.beat.member, 2 * timeout),
        };
        let mut view = View {
            policy: config.policy(),
            record: inputs.record.clone(),
            api: inputs.api,
            peers: fresh.iter().map(peer).collect(),
            claims: inputs.claims,
            silence: age(silence, timeout),
            lead_age: age(lead_age, timeout),
            leaving: self.leaving(inputs.asked_to_stop, now),
            postgres,
            stranded: false,
            rebuild: config.rebuild,
            restart: inputs.findings.lowers_limits,
            collation_changed: inputs.collation_changed,
            nonce: inputs.nonce,
        };

        let follows = machine.heartbeat(&view).stance == Stance::Following && silence < timeout;
        let primary =
            fresh.iter().find(|(message, _)| Some(message.beat.member) == record.and_then(Record::primary));
        let supply = primary.and_then(|(message, _)| message.supply.as_ref());
        let state = current.filter(|_| follows);
        let plight = self.hunger.note(now, state, supply.and_then(|supply| supply.oldest_wal));
        view.stranded =
            plight == Plight::WalGone || plight == Plight::Stuck && inputs.findings.knock == Some(Ok(()));

        let responsive = answers && lifeless < timeout.max(Duration::from_secs(3));
        let streams = responsive
            && matches!(state, Some(State::Standby { streaming: true, .. }))
            && !supply.is_some_and(|supply| supply.stalled.contains(&machine.member().ordinal));
        self.streamed_at = if streams { Some(now) } else { self.streamed_at.filter(|_| run.pid.is_some()) };
        let streamed = responsive && self.streamed_at.is_some_and(|at| now - at < 2 * timeout);
        let serves = responsive
            && machine.server() == Server::Primary
            && matches!(sample.state, State::Primary { .. });
        let succeeded = primary.is_some_and(|(message, _)| message.beat.stance == Stance::Primary);
        let shut = self.shut(machine, succeeded, now);
        Sensed { view, silence, vanished, serves, streams, streamed, plight, shut }
    }

    fn shut(&mut self, machine: &Machine, succeeded: bool, now: Duration) -> bool {
        let last = machine.record().and_then(Record::last_primary);
        let led_last = last.is_some_and(|last| last.ordinal == machine.member().ordinal);
        self.selected_at = match self.selected_at {
            _ if led_last => Some(now),
            Some(_) if !succeeded => Some(now),
            before => before.filter(|&at| now - at < REROUTE),
        };
        self.selected_at.is_some()
    }

    fn leaving(&mut self, asked: bool, now: Duration) -> Option<Age> {
        let since = self.leaving.note(asked, now);
        asked.then_some(match since {
            _ if since >= LEAVE => Age::Overdue,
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
        beat => beat.member == primary && beat.is_in(record) && beat.healthy,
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
