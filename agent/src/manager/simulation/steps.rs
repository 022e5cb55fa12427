//! What each step does, and how long it takes. One that is abandoned has had part of its effect.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use pgkeel_protocol::{
    History, Lsn, Member, Ordinal, SyncList, SystemId, Timeline,
    ha::{Rewind, Step, StepResult},
};

use super::{
    env::Handle,
    faults::Fault,
    postgres::{Role, Upstream, Wal},
    world::{STEP, World},
};
use crate::manager::ha::StepInput;

const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
/// A copy outlasts this much silence from the primary.
const COPY_TIMEOUT: Duration = Duration::from_secs(120);
const SLOW_CLONE: Duration = Duration::from_secs(40);

pub async fn perform(node: Handle, input: StepInput) -> anyhow::Result<StepResult> {
    let i = node.index;
    let standby_of =
        |from: Ordinal, confirms_as| Role::Standby(Some(Upstream { node: from.0.into(), confirms_as }));
    node.wait(STEP).await;
    match input.step {
        Step::Store(stored) => {
            node.disk().await?;
            node.with(|world| world.store(i, stored));
        }
        Step::Initialise => {
            node.wait(Duration::from_secs(2)).await;
            let wal = Wal {
                system: SystemId(1),
                history: History { forks: Vec::new(), current: Timeline(1) },
                end: 1,
            };
            node.with(|world| (world.nodes[i].wal, world.nodes[i].synced) = (Some(wal), 1));
            return Ok(StepResult::Built(SystemId(1)));
        }
        Step::Clone(primary) => return node.clone_from_primary(primary).await.map(StepResult::Built),
        Step::Rewind(primary) => node.rewind(input.me, primary).await?,
        Step::Fence => {
            node.with(|world| world.change_upstream(i, Role::Standby(None)));
            node.disk().await?;
            let wal = node.with(|world| world.nodes[i].wal.clone()).context("there is no data")?;
            node.with(|world| world.nodes[i].synced = wal.end);
            return Ok(StepResult::Measured { history: wal.history, end: Lsn(wal.end) });
        }
        Step::StartFenced => node.start(Role::Standby(None)).await?,
        Step::Follow(primary) => {
            let role = standby_of(primary.ordinal, Some(input.me));
            if !node.with(|world| world.change_upstream(i, role.clone())) {
                node.start(role).await?;
            }
        }
        Step::Fetch { from, goal } => {
            let deadline = node.with(|world| world.now) + FETCH_TIMEOUT;
            node.with(|world| world.change_upstream(i, standby_of(from, None)));
            let has_all = |world: &World| world.nodes[i].wal.as_ref().map(Wal::position) >= Some(goal);
            node.until(|world| has_all(world) || world.now >= deadline).await;
            ensure!(node.with(|world| has_all(world)), "no WAL comes");
        }
        Step::Promote { timeline, list } => {
            node.while_running(|world| {
                world.disk_works(i) && world.nodes[i].server.replayed == world.wal_end(i)
            })
            .await?;
            return Ok(StepResult::Leads(node.with(|world| world.promote(i, timeline, list))));
        }
        Step::Resume(list) => {
            node.start(Role::Primary(list)).await?;
            return Ok(StepResult::Leads(node.with(|world| world.begin_to_lead(i))));
        }
        Step::Reload(list) => node.with(|world| {
            if let Role::Primary(loaded) = &mut world.nodes[i].server.role {
                *loaded = list;
            }
        }),
        Step::CloseGate => node.while_running(|world| world.disk_works(i)).await?,
        Step::Barrier(voter) => {
            let end = node.with(|world| world.nodes[i].synced);
            node.while_running(|world| world.senders(i).any(|(name, lsn)| name == voter && lsn >= end))
                .await?;
        }
        Step::StepDown(_) => {
            let checkpoints = node.with(|world| world.random.between(STEP, Duration::from_secs(20)));
            node.wait(checkpoints).await;
            if node.with(|world| world.is_up(i)) {
                node.with(|world| world.nodes[i].server.role = Role::ShuttingDown);
                node.wait(5 * STEP).await;
            }
            node.stop().await;
        }
        Step::Stop => node.stop().await,
        Step::Exit => {}
        Step::ArchiveWal | Step::Switch(_) | Step::Install => unreachable!("no restore is simulated"),
        Step::Write(_) => unreachable!("it goes to Kubernetes"),
    }
    Ok(StepResult::Done)
}

impl Handle {
    async fn disk(&self) -> anyhow::Result<()> {
        self.until(|world| !world.has(Fault::DiskStalls(self.index))).await;
        ensure!(self.with(|world| world.disk_works(self.index)), "Read-only file system");
        Ok(())
    }

    async fn while_running(&self, is_done: impl Fn(&World) -> bool) -> anyhow::Result<()> {
        let has_stopped = |world: &World| world.nodes[self.index].server.role == Role::Stopped;
        self.until(|world| has_stopped(world) || world.is_up(self.index) && is_done(world)).await;
        ensure!(!self.with(|world| has_stopped(world)), "PostgreSQL has stopped");
        Ok(())
    }

    async fn start(&self, role: Role) -> anyhow::Result<()> {
        self.disk().await?;
        self.with(|world| {
            let node = &world.nodes[self.index];
            world.require(
                node.wal.is_some() && node.database.postmaster.pid.is_none(),
                "PostgreSQL cannot be started",
            );
            world.start_postgres(self.index, role);
        });
        Ok(())
    }

    /// A process that waits for a disk cannot be killed, but it serves nobody either.
    async fn stop(&self) {
        self.with(|world| world.set_role(self.index, Role::Stopped));
        self.until(|world| !world.has(Fault::DiskStalls(self.index))).await;
        self.with(|world| world.postgres_exits(self.index, false));
    }

    /// Ends with the primary's WAL once that much time has passed in which the two could work.
    async fn copy_for(&self, mut left: Duration, primary: Member) -> anyhow::Result<Wal> {
        let (i, from, mut silence) = (self.index, usize::from(primary.ordinal.0), Duration::ZERO);
        self.with(|world| world.counts.longest_step = world.counts.longest_step.max(left));
        loop {
            self.wait(STEP).await;
            self.disk().await?;
            let world = self.world.borrow();
            let source = &world.nodes[from];
            ensure!(matches!(source.server.role, Role::Primary(_)), "the primary has stopped");
            if world.can_connect(i, from) && world.is_up(from) && world.disk_works(from) {
                (left, silence) = (left.saturating_sub(STEP), Duration::ZERO);
            } else {
                silence += STEP;
            }
            ensure!(silence < COPY_TIMEOUT, "the primary does not answer");
            if let Some(wal) = source.wal.as_ref().filter(|_| left.is_zero()) {
                return Ok(wal.up_to(source.synced));
            }
        }
    }

    async fn clone_from_primary(&self, primary: Member) -> anyhow::Result<SystemId> {
        let (i, fails) = (self.index, self.with(|world| world.has(Fault::ClonesFail)));
        let takes = self.with(|world| match fails || world.has(Fault::SlowClones) {
            true => SLOW_CLONE,
            false => world.random.heavy_tailed(Duration::from_secs(30), world.longest),
        });
        self.with(|world| world.begin_clone(i, primary));
        let copied = self.copy_for(takes, primary).await;
        self.with(|world| world.end_clone(i, fails && copied.is_ok()));
        let wal = copied?;
        if fails {
            bail!("checksum verification failed");
        }
        self.with(|world| world.replace_data(i, wal.clone()));
        Ok(wal.system)
    }

    async fn rewind(&self, me: Member, primary: Member) -> anyhow::Result<()> {
        let i = self.index;
        let takes = self.with(|world| world.random.heavy_tailed(Duration::from_secs(4), world.longest));
        let wal = self.copy_for(takes, primary).await?;
        let end = wal.position();
        self.with(|world| {
            world.replace_data(i, wal);
            (world.nodes[i].rewind, world.counts.rewinds) =
                (Some((me.id, Rewind::Done(end))), world.counts.rewinds + 1);
        });
        Ok(())
    }
}

impl World {
    /// Says whether a standby runs.
    fn change_upstream(&mut self, i: usize, role: Role) -> bool {
        let runs = matches!(self.nodes[i].server.role, Role::Standby(_));
        if runs {
            self.set_role(i, role);
        }
        runs
    }

    fn promote(&mut self, i: usize, timeline: Timeline, list: SyncList) -> History {
        self.nodes[i].wal.iter_mut().for_each(|wal| wal.fork(timeline));
        (self.nodes[i].synced, self.nodes[i].wal_is_gone) = (self.wal_end(i), false);
        self.check_promotion(i, &list);
        self.set_role(i, Role::Primary(list));
        self.begin_to_lead(i)
    }

    /// The clients of earlier commits have gone, so nobody is told of those.
    fn begin_to_lead(&mut self, i: usize) -> History {
        self.nodes[i].server.acknowledged = self.wal_end(i);
        self.nodes[i].wal.as_ref().map(|wal| wal.history.clone()).unwrap_or_default()
    }

    fn replace_data(&mut self, i: usize, wal: Wal) {
        let node = &mut self.nodes[i];
        (node.synced, node.wal, node.wal_is_gone) = (wal.end, Some(wal), false);
    }
}
