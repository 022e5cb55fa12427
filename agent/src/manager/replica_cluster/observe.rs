//! Turns what was heard and sampled, and when, into the view and its problems. It does no I/O.

use std::{sync::Arc, time::Duration};

use pgkeel_common::{agent::Problem, reason::Reason};
use pgkeel_protocol::{
    Heartbeat, Lsn, Member, Ordinal, Relation, Seen, Stored, Term,
    replica_cluster::{CopyState, Fault, Peer, ReplicaStatus, Server, SourceCheck, View},
};

use super::{
    checks::{CopyStatus, SourceStatus, says_wal_is_gone},
    recovery::Recovery,
    report::promote_anyway,
};
use crate::{
    instance::Instance,
    manager::{Inputs, clock::Since, database::LEAVE_TIMEOUT, heartbeats::PeerState, report::problem},
    peers::Message,
    postgres::health::{monitor::State, readers::Replay},
};

/// A PostgreSQL that is silent for this long does not serve, and after the longer time it is restarted.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(10);
const HANG_TIMEOUT: Duration = Duration::from_secs(60);
/// A stream that breaks gets this long to come back before anyone asks why.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Replay that keeps ending its WAL receiver for this long, and does not advance, is sent WAL that does not fit.
const INVALID_WAL: Duration = Duration::from_secs(10);
/// In timeouts. A leader that never heard its successor is likely cut off, and would only take turns with it.
const FORMER_LEADER_TIMEOUTS: u32 = 10;

/// What the controller knows, besides the manager's inputs.
pub struct LocalState<'a> {
    pub me: &'a Instance,
    pub stored: &'a Stored,
    pub role: String,
    pub has_upstream: bool,
    /// The running step copies the source or starts PostgreSQL.
    pub starting: bool,
    pub source_status: Option<&'a SourceStatus>,
    pub copy: &'a CopyState,
    pub copy_status: &'a CopyStatus,
}

pub struct Observation {
    pub view: View,
    pub problems: Vec<Problem>,
    pub streamed: bool,
    /// Since the leader was last of use.
    pub silence: Duration,
}

#[derive(Default)]
pub struct Observer {
    term: Term,
    leader: Since<Option<Ordinal>>,
    contact: Duration,
    led_last: bool,
    leaving: Since<bool>,
    alive: Since<(u64, bool)>,
    overloaded: Since<u64>,
    /// Samples in a row with a stream. One alone may catch an attempt that is about to fail.
    streak: u8,
    streams: Since<(bool, u64)>,
    streamed_at: Option<Duration>,
    replayed: Lsn,
    crash: Option<String>,
    recovery: Recovery,
    rejects: Since<(bool, u64, Lsn)>,
}

impl Observer {
    pub fn observe(&mut self, inputs: &Inputs, local: &LocalState) -> Observation {
        let (now, run) = (inputs.now, &inputs.database.postmaster);
        let (config, record) = (&inputs.kube.setup.config, &inputs.kube.record);
        let (own, unresponsive) = self.own(inputs, local);
        let is_disconnected = self.streams.note((own.status.streams, run.epoch), now) >= RECONNECT_TIMEOUT
            && !own.status.streams;
        let copy_status = (local.copy_status.epoch == run.epoch).then_some(local.copy_status);
        let source_status =
            local.source_status.filter(|status| Some(&status.asked) == config.standby.as_ref());
        let relation =
            source_status.and_then(|it| it.relation).filter(|(epoch, _)| *epoch == run.epoch).map(|it| it.1);
        let wal_is_gone = is_disconnected && run.fatal.as_deref().is_some_and(says_wal_is_gone);
        let wal_is_invalid = self.rejects_wal(inputs, local, is_disconnected);
        let as_peer = |(message, _): &(Arc<Message>, _)| {
            Some(Peer { beat: message.beat.clone(), status: message.standby.clone()? })
        };
        let mut view = View {
            rebuild: config.rebuild == Some(own.beat.member),
            own,
            peers: inputs.peers.fresh.iter().filter_map(as_peer).collect(),
            policy: config.policy(),
            lead: record.lead.clone(),
            has_source: config.followed().is_some(),
            promotion_requested: config.standby.as_ref().is_some_and(|source| source.promote),
            promoted: matches!(record.seen, Seen::Holds(_)),
            server: match run.pid {
                None => Server::Stopped,
                Some(_) if unresponsive >= HANG_TIMEOUT || copy_status.is_some_and(|it| it.outgrown) => {
                    Server::NeedsRestart
                }
                Some(_) if local.has_upstream => Server::Running,
                Some(_) => Server::WrongUpstream,
            },
            source_system: source_status.and_then(|status| status.system.as_ref().ok().copied()),
            source_includes_copy: relation == Some(Relation::Includes),
            fault: None,
            pvcs: inputs.kube.pvcs.as_ref().map(|pvcs| pvcs.iter().map(|pvc| pvc.ordinal).collect()),
            handover_timed_out: self.leaving.note(inputs.stopping, now) >= LEAVE_TIMEOUT,
        };
        view.source_system =
            view.source_system.filter(|offered| view.system().is_none_or(|ours| ours == *offered));
        if let Some(source) = &config.standby {
            let evidence = SourceCheck { source: &source.address(), relation, wal_is_gone, wal_is_invalid };
            view.own.status.copy = local.copy.next(&view, evidence);
        }
        // The source's own answer is better than the timelines that this copy has learned of.
        let has_forked = is_disconnected && relation.is_none() && copy_status.is_some_and(|it| it.diverged);
        view.fault = view.current_fault(wal_is_gone, has_forked);
        self.term = view.record().map_or(self.term, |record| record.term);
        let silence = self.silence(&view, now);
        let timeout = config.timeout()
            * if self.led_last && view.leader().is_some() { FORMER_LEADER_TIMEOUTS } else { 1 };
        (view.own.beat.term, view.own.beat.lost_primary) = (self.term, silence >= timeout);

        let secret = config.followed().and_then(|source| source.fault.as_deref());
        let locked_out = copy_status.and_then(|it| it.locked_out.as_ref()).filter(|_| view.leads()).map(|cause| {
            format!("cannot log in to the copy: {cause}. The source needs a superuser and the database postgres")
        });
        let problems = [
            record.error.as_deref().map(|error| problem(Reason::RecordUnreadable, error)),
            fault_problem(&view, local.me),
            (view.leads() && !view.has_source && view.fault.is_some() && !local.starting)
                .then(|| problem(Reason::PromotionBlocked, promote_anyway(local.me))),
            secret.filter(|_| view.leads()).map(|fault| problem(Reason::SourceSecretUnusable, fault)),
            source_status
                .and_then(|status| status.system.clone().err())
                .filter(|_| view.leads() && view.has_source),
            self.crash
                .as_ref()
                .map(|why| problem(Reason::PostgresFailing, format!("PostgreSQL has stopped: {why}"))),
            locked_out.map(|message| problem(Reason::SourceUnusable, message)),
            stream_problem(&view, run.fatal.as_deref().filter(|_| is_disconnected)),
            lost_standby(&view, local.me, &inputs.peers),
        ];
        let streamed = self.streamed_at.is_some_and(|at| now - at < 3 * config.timeout());
        Observation { view, problems: problems.into_iter().flatten().collect(), streamed, silence }
    }

    /// Also returns for how long PostgreSQL has given no sign of life.
    fn own(&mut self, inputs: &Inputs, local: &LocalState) -> (Peer, Duration) {
        let (now, stored) = (inputs.now, local.stored);
        let (run, sample) = (&inputs.database.postmaster, &inputs.database.sample);
        let is_new = self.alive.value.0 != sample.count;
        let unresponsive = self.alive.note((sample.count, run.pid.is_some()), now);
        let unresponsive = unresponsive.min(self.overloaded.note(sample.overloaded, now));
        let answers = run.pid.is_some()
            && stored.data.is_complete()
            && unresponsive < SAMPLE_TIMEOUT
            && matches!(sample.state, State::Standby { .. });
        let streaming = matches!(sample.state, State::Standby { streaming: true, .. });
        let streaming = streaming && answers && local.has_upstream && sample.epoch == run.epoch;
        self.streak = if streaming { self.streak.saturating_add(is_new.into()) } else { 0 };
        let streams = self.streak >= 2;
        self.streamed_at = if streams { Some(now) } else { self.streamed_at.filter(|_| answers) };
        if let State::Standby { replayed, .. } = sample.state {
            self.replayed = replayed;
        }
        if answers || !stored.data.is_complete() {
            self.crash = None;
        } else if run.crashed {
            self.crash = Some(run.cause.clone().unwrap_or_else(|| "its log may say why".into()));
        }
        let beat = Heartbeat {
            member: Member { ordinal: local.me.ordinal, id: stored.id },
            data: stored.data,
            answers,
            leaving: inputs.stopping,
            ..Heartbeat::default()
        };
        let replayed = if answers { self.replayed } else { Lsn::default() };
        let locked_out = local.copy_status.epoch == run.epoch && local.copy_status.locked_out.is_some();
        let failing =
            self.crash.is_some() || locked_out || run.pid.is_some() && unresponsive >= SAMPLE_TIMEOUT;
        let advances = self.recovery.advances(run.pid, &sample.state, local.starting, now);
        let recovers = advances && stored.data.is_complete() && !answers && !failing;
        let status =
            ReplicaStatus { streams, recovers, replayed, role: local.role.clone(), copy: local.copy.clone() };
        (Peer { beat, status }, unresponsive)
    }

    /// A copy that ends with its segment has no WAL to compare, so a source that went back may show only in this.
    fn rejects_wal(&mut self, inputs: &Inputs, local: &LocalState, is_disconnected: bool) -> bool {
        let (run, sample) = (&inputs.database.postmaster, &inputs.database.sample);
        let is_ended = run.fatal.as_ref().is_some_and(|it| it.contains("terminating walreceiver process"));
        let rejects = is_ended && is_disconnected && local.has_upstream && !local.copy.has_diverged();
        let lasts = self.rejects.note((rejects, run.epoch, self.replayed), inputs.now) >= INVALID_WAL;
        rejects
            && lasts
            && matches!(sample.state, State::Standby { streaming: false, replay: Replay::WaitsForWal, .. })
    }

    fn silence(&mut self, view: &View, now: Duration) -> Duration {
        self.leader.note(view.leader(), now);
        let leader = view.leading_peer().filter(|leader| !view.is_foreign(leader));
        self.led_last = view.leads() || self.led_last && leader.is_none();
        if view.has_useful_leader() {
            self.contact = now;
        }
        now - self.contact.max(self.leader.at)
    }
}

/// Their own reports still say that they stream, and Kubernetes is slow to notice a dead node.
fn lost_standby(view: &View, me: &Instance, peers: &PeerState) -> Option<Problem> {
    let has_moved_on = peers.fresh.iter().filter(|(message, _)| message.standby.is_none());
    let lost =
        has_moved_on.map(|(message, _)| message.beat.member.ordinal).chain(peers.silent.iter().copied());
    let first = lost.filter(|ordinal| view.leads() && ordinal.0 < view.policy.instances).min()?;
    let message = format!("{} does not hear {}. Check the pod and its node", me.pod(), me.names().pod(first));
    Some(problem(Reason::StandbyLost, message))
}

/// Why streaming cannot bring the copy any further, and the way out.
fn fault_problem(view: &View, me: &Instance) -> Option<Problem> {
    const DIVERGED: &str = "the source has given up WAL that this copy holds";
    const GONE: &str = "the source no longer has the WAL that comes next";
    let rebuild = format!("run `kubectl pgkeel rebuild {} {}`", me.cluster, me.pod());
    let blocked = |cause: &str| format!("it is not promoted, because {cause}. {}", promote_anyway(me));
    Some(match (view.fault?, view.leads(), view.has_source) {
        (Fault::WalGone, true, false) => problem(Reason::SourceWalGone, blocked(GONE)),
        (Fault::WalGone, true, true) => problem(
            Reason::SourceWalGone,
            format!(
                "{GONE}, which spec.standby.slotName prevents. A new copy is made beside the old one, so the volume \
                 needs room for both"
            ),
        ),
        (Fault::WalGone, false, _) => return None,
        (_, true, false) => problem(Reason::SourceDiverged, blocked(DIVERGED)),
        (_, true, true) => problem(
            Reason::SourceDiverged,
            format!(
                "{DIVERGED}, so the copy is kept and does not follow. To give up those commits and copy the source \
                 again, {rebuild}. To keep them, remove spec.standby and force a failover"
            ),
        ),
        // The leader's own problem says more, and its rebuild replaces this copy too.
        (_, false, _) if !view.leading_peer()?.status.streams => return None,
        (_, false, _) => problem(
            Reason::SourceDiverged,
            format!("{DIVERGED}, and the other instances lack it too. To give up those commits, {rebuild}"),
        ),
    })
}

/// Why no WAL comes. A leader that does not stream always says so, since it is ready all the same.
fn stream_problem(view: &View, fatal: Option<&str>) -> Option<Problem> {
    if view.own.status.streams || !view.own.beat.answers || !view.has_source {
        return None;
    }
    Some(match (view.leads(), view.fault, fatal) {
        (true, None, Some(fatal)) => {
            problem(Reason::SourceNotStreaming, format!("no WAL comes from the source: {fatal}"))
        }
        (true, None, None) => problem(Reason::SourceNotStreaming, "it is connecting to the source"),
        (false, Some(Fault::WalGone), _) => {
            problem(Reason::WalGone, "it cannot catch up, and is cloned again once the leader streams")
        }
        (false, None, fatal) => {
            problem(Reason::PrimaryUnreachable, format!("cannot stream from the leader: {}", fatal?))
        }
        (_, Some(_), _) => return None,
    })
}
