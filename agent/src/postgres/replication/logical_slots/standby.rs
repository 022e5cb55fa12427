//! A standby keeps its copies in line with the primary's list.

use std::{collections::BTreeMap, sync::atomic::Ordering, time::Duration};

use anyhow::Context;
use pgkeel_protocol::{Lsn, Member, Term};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Copies, CopyState, RETRY_PAUSE, Role,
    catalog::{self, Catalog},
    known::KnownSlots,
    list::{RestartTurn, TermLsn},
    plan::{self, CopyChange, goal, restart_delay},
};
use crate::{
    channel::send_if_changed,
    postgres::{
        Postgres, checkpoint,
        replication::{file_transfer::Remote, slots::SlotState},
        session::Session,
    },
};

const SHORT_INTERVAL: Duration = Duration::from_millis(200);
const LONG_INTERVAL: Duration = Duration::from_secs(1);
/// Each advance decodes again from `restart_lsn`, so the pause is this many times as long as the work.
const PAUSE_FACTOR: u32 = 10;
const ERROR_BYTES: usize = 512;

/// How often PostgreSQL was restarted for each slot, by this copy of the data and in this term.
#[derive(Default)]
pub struct Restarts {
    during: (Member, Term),
    counts: BTreeMap<String, u32>,
}

struct SlotCopier<'a> {
    postgres: &'a Postgres,
    role: Role,
    restarts: &'a mut Restarts,
    goals: BTreeMap<(String, TermLsn), Lsn>,
    next_advance: Instant,
}

pub async fn run(postgres: &Postgres, role: Role, restarts: &mut Restarts) {
    let slots = &postgres.logical_slots;
    if restarts.during != (role.me, role.term) {
        *restarts = Restarts { during: (role.me, role.term), ..Restarts::default() };
    }
    let mut follower =
        SlotCopier { postgres, role, restarts, goals: BTreeMap::new(), next_advance: Instant::now() };
    let (mut lists, mut last_error) = (slots.known.subscribe(), None);
    loop {
        let is_current = |known: &KnownSlots| known.list.at.term == role.term && !known.own;
        let Ok(known) = lists.wait_for(is_current).await.map(|known| known.clone()) else { return };
        let Ok(session) = postgres.session().await else {
            sleep(SHORT_INTERVAL).await;
            continue;
        };
        let result = follower.round(&session, &known).await;
        let error = result.as_ref().err().filter(|_| !session.is_closed()).map(|error| format!("{error:#}"));
        let error = error.map(|text| text[..text.floor_char_boundary(ERROR_BYTES)].to_owned());
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            tracing::warn!(error, "cannot copy the logical slots");
        }
        slots.copies.send_modify(|copies| copies.iter_mut().for_each(|copies| copies.error = error.clone()));
        last_error = error;

        let is_news = |next: &KnownSlots| {
            next.differs_beyond_positions(&known) || next.list.restart_turn != known.list.restart_turn
        };
        let pause = match result {
            Ok(Pace::Idle) => Duration::MAX,
            Ok(Pace::Steady) => LONG_INTERVAL,
            Ok(Pace::Copying) => SHORT_INTERVAL,
            Err(_) => RETRY_PAUSE,
        };
        let _either_is_a_reason = timeout(pause, lists.wait_for(is_news)).await.is_ok();
    }
}

enum Pace {
    /// There are no slots.
    Idle,
    Steady,
    Copying,
}

impl SlotCopier<'_> {
    async fn round(&mut self, session: &Session, known: &KnownSlots) -> anyhow::Result<Pace> {
        let (postgres, slots) = (self.postgres, &self.postgres.logical_slots);
        let (local, replayed) = (Catalog::read(session).await?, catalog::replayed(session).await?);
        let changes = plan::changes(known, &local, replayed);
        self.tidy_staging(session, known, &local, &changes, replayed).await?;
        self.publish(known, &local);
        let feedback = known.list.feedback.get(&postgres.me.ordinal).copied();
        let resets = plan::must_reset_feedback(&known.list, &local, feedback);
        if slots.resets_feedback.swap(resets, Ordering::Relaxed) != resets {
            postgres.configure(|_| ()).await?;
        }
        let is_here = |name: &String| local.logical.iter().any(|it| it.slot.name == *name);
        slots.known.send_if_modified(|now| {
            now.dropped.extract_if(.., |name| known.dropped.contains(name) && !is_here(name)).count() > 0
        });

        // One slot's failure does not hold up the others.
        let (mut failure, began, mut advanced) = (None, Instant::now(), false);
        for change in &changes {
            let result = match change {
                CopyChange::Advance { .. } if began < self.next_advance => Ok(()),
                CopyChange::Stage(name) if slots.staging.changes.lock().slots.contains_key(name) => Ok(()),
                CopyChange::Stage(name) => self.stage(session, known, name).await,
                change => {
                    advanced = true;
                    apply(session, change).await
                }
            };
            failure = failure.or(result.err());
        }
        if advanced {
            self.next_advance = Instant::now() + (PAUSE_FACTOR * began.elapsed()).min(60 * LONG_INTERVAL);
        }
        let copies = self.publish(known, &Catalog::read(session).await?);
        let own_turn = known.list.restart_turn.filter(|turn| turn.standby == postgres.me.ordinal);
        if let Some(turn) = own_turn.filter(|_| copies.wants_restart) {
            self.prepare_restart(session, known, turn).await?;
        }
        failure.map_or(Ok(()), Err)?;
        Ok(if copies.wants_restart || known.list.valid().any(|slot| !copies.have(slot, CopyState::Ready)) {
            Pace::Copying
        } else if known.list.slots.is_empty() && changes.is_empty() {
            Pace::Idle
        } else {
            Pace::Steady
        })
    }

    /// Keeps only what is still to be installed, and the WAL for that.
    async fn tidy_staging(
        &self,
        session: &Session,
        known: &KnownSlots,
        local: &Catalog,
        plan: &[CopyChange],
        replayed: Lsn,
    ) -> anyhow::Result<()> {
        let staging = &self.postgres.logical_slots.staging;
        let oldest = {
            let mut changes = staging.changes.lock();
            changes.slots.retain(|name, staged| {
                let listed = known.list.get(name).filter(|it| it.definition == staged.slot.definition);
                listed.iter().for_each(|slot| staged.state.confirm(slot.confirmed.min(replayed)));
                listed.is_some()
                    && plan.contains(&CopyChange::Stage(name.clone()))
                    && matches!(local.staging_slot, SlotState::Holds(_))
            });
            let removal = |change: &CopyChange| {
                if let CopyChange::Remove(name) = change { Some(name.clone()) } else { None }
            };
            changes.removals = plan.iter().filter_map(removal).collect();
            let missing = known.list.valid().filter(|slot| local.copy_of(slot).is_none());
            missing.map(|slot| changes.slots.get(&slot.name).map_or(slot.restart, |it| it.slot.restart)).min()
        };
        match (local.staging_slot, oldest) {
            (SlotState::Absent, _) => Ok(()),
            (SlotState::Holds(from), Some(oldest)) if from < oldest => {
                catalog::release_wal(session, Some(oldest)).await
            }
            (SlotState::Holds(_), Some(_)) => Ok(()),
            _ => {
                staging.remove_files().await?;
                catalog::release_wal(session, None).await
            }
        }
    }

    async fn stage(&self, session: &Session, known: &KnownSlots, name: &str) -> anyhow::Result<()> {
        let (postgres, setup) = (self.postgres, self.postgres.setup());
        let staging = &postgres.logical_slots.staging;
        let work = async {
            catalog::keep_wal(session).await?;
            let address = postgres.topology.addresses.borrow().get(&known.list.primary).copied();
            let primary = Remote {
                address: address.context("the primary has no address")?,
                connector: setup.dial.clone().into(),
            };
            let space = postgres.volume.space()?;
            staging.stage(session, &primary, name, space.free.saturating_sub(space.total / 10)).await
        };
        work.await.with_context(|| format!("cannot copy the slot {name}"))
    }

    fn publish(&mut self, known: &KnownSlots, local: &Catalog) -> Copies {
        let slots = &self.postgres.logical_slots;
        let (changes, before) = (slots.staging.changes.lock(), std::mem::take(&mut self.goals));
        let feedback = known.list.feedback.get(&self.postgres.me.ordinal).copied();
        let error = slots.copies.borrow().as_ref().and_then(|copies| copies.error.clone());
        let mut copies = Copies { term: self.role.term, error, ..Copies::default() };
        copies.wants_restart = !changes.removals.is_empty();
        self.restarts.counts.retain(|name, _| known.list.get(name).is_some());
        for slot in known.list.valid() {
            let state = if let Some(copy) = local.copy_of(slot) {
                let key = (slot.name.clone(), slot.since);
                let goal = before.get(&key).copied().or_else(|| goal(slot, copy, feedback));
                self.goals.extend(goal.map(|goal| (key, goal)));
                if goal.is_some_and(|goal| copy.slot.confirmed >= goal) {
                    CopyState::Ready
                } else {
                    CopyState::Loaded
                }
            } else if let Some(staged) = changes.slots.get(&slot.name) {
                let delay = restart_delay(self.restarts.counts.get(&slot.name).copied().unwrap_or_default());
                copies.wants_restart |= !slot.is_for_table_sync() && staged.at.elapsed() >= delay;
                CopyState::Staged
            } else {
                continue;
            };
            copies.slots.insert(slot.name.clone(), (slot.since, state));
        }
        send_if_changed(&slots.copies, Some(copies.clone()));
        copies
    }

    /// Does the slow parts while it still streams. The protocol then restarts PostgreSQL, as after any stop.
    async fn prepare_restart(
        &mut self,
        session: &Session,
        known: &KnownSlots,
        turn: RestartTurn,
    ) -> anyhow::Result<()> {
        let slots = &self.postgres.logical_slots;
        if *slots.restart.borrow() {
            return Ok(());
        }
        while catalog::replayed(session).await? < turn.after {
            sleep(SHORT_INTERVAL).await;
        }
        checkpoint::take().await?;
        // That restartpoint has removed rewrite mappings, since PostgreSQL knows of no slot that needs them.
        let names: Vec<_> = slots.staging.changes.lock().slots.keys().cloned().collect();
        for name in &names {
            self.stage(session, known, name).await?;
        }
        if slots.known.borrow().list.restart_turn == Some(turn) {
            tracing::info!(?names, "restarting PostgreSQL to load logical slots");
            names.into_iter().for_each(|name| *self.restarts.counts.entry(name).or_default() += 1);
            slots.restart.send_replace(true);
        }
        Ok(())
    }
}

/// Carries out the changes that need only SQL.
pub async fn apply(session: &Session, change: &CopyChange) -> anyhow::Result<()> {
    match change {
        CopyChange::Drop(name) => {
            tracing::info!(name, "dropping the copy of a logical slot that the primary no longer has");
            catalog::drop_slot(session, name).await.with_context(|| format!("cannot drop the slot {name}"))
        }
        CopyChange::Advance { name, database, to } => {
            let advance = async { catalog::advance(&Session::open_in(database).await?, name, *to).await };
            advance.await.with_context(|| format!("cannot advance the slot {name}"))
        }
        CopyChange::Remove(_) | CopyChange::Stage(_) => Ok(()),
    }
}
