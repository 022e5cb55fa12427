//! Keeps a copy of every permanent logical slot on every standby, in the same way on each major.
//!
//! The primary lists its slots in its heartbeats. A standby that lacks one downloads its files into a staging
//! directory. PostgreSQL reads slots only when it starts, so the standby then restarts it, when the primary gives it
//! the turn. From there on it advances the copy as far as the consumer has confirmed. A standby that wins an election
//! with a slot still staged restarts before its promotion.

mod catalog;
mod drain;
mod known;
mod list;
mod plan;
mod primary;
mod promotion;
mod report;
mod staging;
mod standby;
mod state_file;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use pgkeel_common::agent::{Config, slots::LostSlot};
use pgkeel_protocol::{
    Member, Ordinal, Stance, SystemId, Term,
    ha::{Machine, Server, Streaming, View},
};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::sleep};

pub use self::{
    drain::{drains_slots, limit_drain},
    primary::{await_slot_copies, note_slots_on_disk},
    promotion::{prepare_slots_for_promotion, skip_overrun},
    report::slots_report,
    staging::install_staged_slots,
};
use self::{
    known::KnownSlots,
    list::{SlotList, TermLsn},
    staging::Staging,
};
use crate::{channel::send_if_changed, postgres::Postgres, volume::Volume};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct LogicalSlots {
    role: watch::Sender<Role>,
    /// On a primary, the instances that could win an election.
    standbys: watch::Sender<Vec<Standby>>,
    known: watch::Sender<KnownSlots>,
    copies: watch::Sender<Option<Copies>>,
    staging: Staging,
    /// This standby has the turn, and is ready for its restart.
    restart: watch::Sender<bool>,
    resets_feedback: AtomicBool,
    /// The names of the slots that this copy is known to have. It outlasts the term, for the election.
    held: watch::Sender<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Role {
    me: Member,
    system: Option<SystemId>,
    term: Term,
    work: Duty,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Duty {
    #[default]
    None,
    Primary,
    Standby,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Standby {
    ordinal: Ordinal,
    voter: bool,
    streams: bool,
}

/// What an instance says of logical slots in its heartbeats.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Announcement {
    /// From the primary, and from a former one until it has heard its successor's.
    list: Option<SlotList>,
    copies: Option<Copies>,
    lost: Vec<LostSlot>,
}

/// A standby's copies of the slots of the primary of `term`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Copies {
    term: Term,
    slots: BTreeMap<String, (TermLsn, CopyState)>,
    wants_restart: bool,
    error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum CopyState {
    /// Its files are on the volume, and PostgreSQL reads them at its next start.
    Staged,
    Loaded,
    /// The primary keeps the catalog rows that it needs.
    Ready,
}

impl LogicalSlots {
    pub fn new(volume: &Volume) -> Self {
        Self {
            role: watch::Sender::default(),
            standbys: watch::Sender::default(),
            known: watch::Sender::new(KnownSlots::load(&volume.own_file(known::FILE))),
            copies: watch::Sender::default(),
            staging: Staging::at(volume.own_file("staged-slots")),
            restart: watch::Sender::default(),
            resets_feedback: AtomicBool::default(),
            held: watch::Sender::default(),
        }
    }

    /// Takes in what the instance now is.
    pub fn observe(&self, machine: &Machine, view: &View) {
        let (own, record) = (machine.heartbeat(view), machine.record());
        let work = match own.stance {
            Stance::Primary => Duty::Primary,
            Stance::Following if own.data.is_complete() => Duty::Standby,
            _ => Duty::None,
        };
        let before = *self.role.borrow();
        if before.me != own.member {
            // The id changes before a rewind or a clone, after which the staged slots fit no longer.
            self.staging.clear();
            self.held.send_replace(Vec::new());
        } else if let Some(copies) = self.copies.borrow().as_ref() {
            let known = self.known.borrow();
            let held = known.list.valid().filter(|slot| copies.have(slot, CopyState::Staged));
            send_if_changed(&self.held, held.map(|slot| slot.name.clone()).collect());
        }
        if (before.me, before.term) != (own.member, own.term) {
            self.copies.send_replace(None);
        }
        if work != Duty::Standby {
            send_if_changed(&self.restart, false);
            self.resets_feedback.store(false, Ordering::Relaxed);
        }
        send_if_changed(&self.role, Role { me: own.member, system: own.system, term: own.term, work });

        let voters = record.map_or(&[][..], |record| &record.voters);
        let silent = voters.iter().map(|it| Standby { ordinal: it.ordinal, voter: true, streams: false });
        let heard =
            view.peers.iter().filter(|it| it.beat.data == own.data && !it.beat.leaving).map(|it| Standby {
                ordinal: it.beat.member.ordinal,
                voter: voters.contains(&it.beat.member),
                streams: it.beat.stance == Stance::Following
                    && it.beat.answers
                    && it.progress == Streaming::InSync,
            });
        let standbys: BTreeMap<_, _> = silent.chain(heard).map(|it| (it.ordinal, it)).collect();
        send_if_changed(&self.standbys, standbys.into_values().collect());
    }

    pub fn names(&self) -> Vec<String> {
        let known = self.known.borrow();
        known.list.valid().filter(|slot| !slot.is_for_table_sync()).map(|slot| slot.name.clone()).collect()
    }

    pub fn lose_all(&self, cause: &str) {
        let (names, now) = (self.names(), k8s_openapi::jiff::Timestamp::now());
        self.known.send_modify(|known| names.iter().for_each(|name| known.note_loss(name, cause, now)));
    }

    fn lacks_any(&self) -> bool {
        let (known, held) = (self.known.borrow(), self.held.borrow());
        !known.own && known.list.valid().any(|slot| !slot.is_for_table_sync() && !held.contains(&slot.name))
    }

    pub fn announcement(&self) -> Announcement {
        let known = self.known.borrow();
        Announcement {
            list: known.own.then(|| known.list.clone()),
            copies: self.copies.borrow().clone(),
            lost: known.lost.clone(),
        }
    }

    /// Without feedback the primary would vacuum catalog rows that a copy still needs.
    pub fn require_feedback(&self, config: &mut Config) {
        if !self.known.borrow().list.slots.is_empty() {
            let value = if self.resets_feedback.load(Ordering::Relaxed) { "off" } else { "on" };
            config.parameters.insert("hot_standby_feedback".into(), value.into());
        }
    }
}

/// Has the protocol restart a standby that has the turn, and make no change of primary that loses a slot needlessly.
pub fn adjust_for_slots(postgres: &Postgres, machine: &Machine, view: &mut View) {
    view.lacks_slots = postgres.logical_slots.lacks_any();
    match machine.server() {
        Server::Standby => view.restart = *postgres.logical_slots.restart.borrow(),
        _ => {
            view.policy.switchover =
                view.policy.switchover.filter(|it| report::may_hand_over(postgres, it.target))
        }
    }
}

pub async fn run(postgres: Arc<Postgres>) {
    primary::note_slots_on_disk(&postgres).await;
    tokio::join!(work(&postgres), listen(&postgres), store(&postgres));
}

async fn work(postgres: &Postgres) {
    let mut roles = postgres.logical_slots.role.subscribe();
    let mut restarts = standby::Restarts::default();
    loop {
        let role = *roles.borrow_and_update();
        let work = async {
            match role.work {
                Duty::Primary => primary::run(postgres, role.term).await,
                Duty::Standby => standby::run(postgres, role, &mut restarts).await,
                Duty::None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = roles.changed() => {}
            () = work => {}
        }
        if role.work == Duty::Primary {
            primary::note_slots_on_disk(postgres).await;
        }
    }
}

/// Keeps the last list that was heard, since a primary that has failed tells no more.
async fn listen(postgres: &Postgres) {
    let (slots, mut heard) = (&postgres.logical_slots, postgres.topology.heard.subscribe());
    while heard.changed().await.is_ok() {
        let role = *slots.role.borrow();
        let heard = heard.borrow_and_update();
        let peers = heard.values().filter(|it| it.beat.system == role.system);
        let mut known = slots.known.borrow().clone();
        let now = k8s_openapi::jiff::Timestamp::now();
        for announcement in peers.filter_map(|peer| peer.logical_slots.as_ref()) {
            known.merge_losses(&announcement.lost, now);
            if let Some(list) = announcement.list.as_ref().filter(|_| role.work != Duty::Primary) {
                known.hear(list, role.term, now);
            }
        }
        send_if_changed(&slots.known, known);
    }
}

async fn store(postgres: &Postgres) {
    let mut known = postgres.logical_slots.known.subscribe();
    let mut stored = KnownSlots::default();
    loop {
        let Ok(next) = known.wait_for(|it| it.differs_beyond_positions(&stored)).await.map(|it| it.clone())
        else {
            return;
        };
        let path = postgres.volume.own_file(known::FILE);
        let written = tokio::task::spawn_blocking(move || next.store(&path).map(|()| next)).await;
        match written.map_err(anyhow::Error::from).flatten() {
            Ok(next) => stored = next,
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "cannot store the list of logical slots");
                sleep(10 * RETRY_PAUSE).await;
            }
        }
    }
}
