//! PostgreSQL: logs that fork, streaming, and commits that wait for a list which takes effect late.

use pgkeel_protocol::{History, Lsn, Member, Position, SyncList, SystemId, Timeline};

use crate::{faults::Trouble, promises::Breach, world::World};

/// One WAL record. Two promotions that pick the same timeline still write different records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub timeline: u8,
    pub promotion: u8,
}

/// PGDATA. A record's LSN is its number, from one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Files {
    pub system: Option<SystemId>,
    pub log: Vec<Entry>,
    /// It was rewound, and has not streamed since.
    pub inconsistent: bool,
    /// The WAL that it needs next is gone.
    pub cannot_stream: bool,
}

impl Files {
    pub fn end(&self) -> Position {
        let timeline = self.log.last().map_or(0, |entry| entry.timeline);
        Position { timeline: Timeline(timeline.into()), lsn: Lsn(self.log.len() as u64) }
    }

    pub fn history(&self) -> History {
        let forks = (self.log.windows(2).zip(1..))
            .filter(|(pair, _)| pair[0].timeline != pair[1].timeline)
            .map(|(pair, lsn)| Position { timeline: Timeline(pair[0].timeline.into()), lsn: Lsn(lsn) });
        History { forks: forks.collect(), current: self.end().timeline }
    }

    /// Judged by timeline numbers alone, as PostgreSQL and `pg_rewind` do.
    pub fn continues(&self, other: &Self) -> bool {
        let ours = other.log.len().checked_sub(1).and_then(|last| self.log.get(last));
        self.system == other.system
            && ours.zip(other.log.last()).is_some_and(|(a, b)| a.timeline == b.timeline)
    }

    pub fn append(&mut self) {
        self.log.extend(self.log.last().copied());
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Postgres {
    #[default]
    Stopped,
    Standby(Option<Source>),
    Primary(Primary),
}

/// It names an address, so it reaches whatever server runs there now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub node: usize,
    pub confirms_as: Option<Member>,
}

/// A reload takes effect at the worst time: at once where it lets more commits through, and as late as
/// it can where it holds more back.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Primary {
    pub list: SyncList,
    /// The checkpointer's flag still says that commits do not wait.
    pub gate_open: bool,
    /// The standbys whose WAL senders may release a commit.
    pub releasers: Vec<Member>,
    pub shutting_down: bool,
    /// Which standbys got the last commit, and whether it was acknowledged.
    pub last_commit: Option<(u8, bool)>,
}

impl Primary {
    pub fn new(list: &SyncList) -> Self {
        let mut primary = Self {
            list: SyncList::Nobody,
            gate_open: false,
            releasers: Vec::new(),
            shutting_down: false,
            last_commit: None,
        };
        primary.reload(list);
        primary
    }

    pub fn reload(&mut self, list: &SyncList) {
        self.list = list.clone();
        self.gate_open |= *list == SyncList::Off;
        if let SyncList::Of(members) = list {
            self.releasers.extend(members);
            self.releasers.sort();
            self.releasers.dedup();
        }
    }

    pub fn checkpointer_catches_up(&mut self) {
        self.gate_open = self.list == SyncList::Off;
    }

    pub fn senders_catch_up(&mut self) {
        self.releasers.retain(|member| matches!(&self.list, SyncList::Of(list) if list.contains(member)));
    }
}

impl World {
    pub fn runs(&self, i: usize) -> bool {
        self.nodes[i].postgres != Postgres::Stopped && self.nodes[i].hung.is_none()
    }

    /// The source that this standby has a working connection to.
    pub fn upstream(&self, i: usize) -> Option<Source> {
        let node = &self.nodes[i];
        let Postgres::Standby(Some(source)) = node.postgres else { return None };
        let works = self.runs(i)
            && self.runs(source.node)
            && self.linked(i, source.node)
            && !node.files.cannot_stream
            && self.nodes[source.node].files.continues(&node.files);
        works.then_some(source)
    }

    pub fn receives_from(&self, i: usize) -> Option<Source> {
        self.upstream(i).filter(|_| !self.has(Trouble::Lag(i)))
    }

    /// Clients commit on every server that takes writes, and WAL flows wherever it can. A commit that
    /// would fare just as the last one did shows nothing new, so it is left out.
    pub fn flow(&mut self) {
        self.replicate();
        for i in 0..self.nodes.len() {
            let Postgres::Primary(primary) = &self.nodes[i].postgres else { continue };
            if primary.shutting_down || !self.runs(i) {
                continue;
            }
            let (mut receivers, mut confirmed) = (0, false);
            for j in 0..self.nodes.len() {
                if let Some(source) = self.receives_from(j).filter(|source| source.node == i) {
                    receivers |= 1 << j;
                    confirmed |= source.confirms_as.is_some_and(|name| primary.releasers.contains(&name));
                }
            }
            let (alone, acknowledged) = (primary.gate_open, primary.gate_open || confirmed);
            let fate = Some((receivers, acknowledged));
            if primary.last_commit != fate {
                self.nodes[i].primary().last_commit = fate;
                self.nodes[i].files.append();
                self.replicate();
            }
            if acknowledged {
                self.acknowledge(i, alone);
            }
        }
    }

    fn replicate(&mut self) {
        for i in 0..self.nodes.len() {
            let Some(source) = self.receives_from(i) else { continue };
            let (ours, theirs) = (&self.nodes[i].files.log, &self.nodes[source.node].files.log);
            if !theirs.starts_with(ours) {
                self.breach(Breach::StreamsOntoOtherWal);
            } else if theirs.len() > ours.len() {
                self.nodes[i].files.log = theirs.clone();
            }
            self.nodes[i].files.inconsistent = false;
        }
    }
}
