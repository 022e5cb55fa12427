//! Unpacks a physical backup, replays WAL on it, and promotes it.

use std::{io::Write, path::Path, pin::pin, sync::Arc};

use anyhow::{Context, bail};
use pgkeel_common::agent::backup::Target;
use pgkeel_protocol::History;
use pgkeel_repository::{Archive, ArchiveInfo, BackupInfo, Plan, Replay, WalFile, pack::UnpackOptions};
use tokio::time::{Instant, timeout};

use super::{
    Workspace,
    damage::{Damage, blame},
    server,
    settings::{Purpose, raised},
    target_check,
    unpack::unpack,
    wal_prefetch::WalPrefetch,
    workspace::{PROGRESS_POLL, cannot_unpack, create_file, remove_dir},
};
use crate::{
    files,
    postgres::{
        layout::{
            control::Control,
            history::{self, WalDir},
            tablespaces,
        },
        temp_server::{ServerLog, TempServer},
    },
    progress::Meter,
};

pub struct Recovery<'a> {
    pub workspace: &'a Workspace,
    pub archive: &'a Archive,
    pub info: &'a ArchiveInfo,
    pub backup: &'a BackupInfo,
    pub replay: &'a Replay,
}

impl Recovery<'_> {
    pub fn object(&self) -> String {
        match self.backup.packs {
            Some(_) => self.archive.name().backup_dir(&self.backup.id),
            None => self.archive.name().data(&self.backup.id, self.backup.method),
        }
    }

    /// Leaves exactly what the manifest lists.
    pub async fn unpack(&self) -> anyhow::Result<()> {
        let doing = format!("unpacking backup {}", self.backup.id);
        if self.backup.packs.is_some() {
            self.unpack_packs(&doing).await?;
        } else {
            let (download, object) = (self.archive.download(self.backup).await?, self.object());
            self.workspace.empty().await?;
            self.workspace.consume(download, &doing, move |it, tar| unpack(&object, tar, &it.data)).await?;
        }
        let system = Control::read(&self.workspace.data).await?.system;
        if system != self.info.system_id {
            bail!(Damage(format!("{} is of another database, with the system id {system}", self.object())));
        }
        Ok(())
    }

    async fn unpack_packs(&self, doing: &str) -> anyhow::Result<()> {
        let Workspace { data, workers, disk_lock, .. } = self.workspace;
        self.workspace.on_disk(|it| Ok(tablespaces::unlink_within(&it.data)?)).await?;
        let (progress, mut meter) = (&Arc::default(), Meter::new(Instant::now()));
        let options = UnpackOptions { data, workers: *workers, progress, lock: disk_lock.clone() };
        let mut work = pin!(self.archive.unpack(self.backup, options));
        let total = self.backup.size.raw_bytes;
        loop {
            self.workspace.tell_progress(
                doing,
                meter.share(progress.done(), total, Instant::now()),
                self.archive.outage(),
            );
            match timeout(PROGRESS_POLL, &mut work).await {
                Err(_) => {}
                Ok(Ok(())) => break,
                Ok(Err(error)) => return Err(cannot_unpack(error)),
            }
        }
        tracing::info!(workers, kept_bytes = progress.kept(), total_bytes = total, "the backup is unpacked");
        Ok(())
    }

    /// Unpacks, recovers to the target, promotes and shuts down. Every tablespace is then inside PGDATA.
    pub async fn run(&self, target: &Target, plan: &Plan) -> anyhow::Result<()> {
        self.unpack().await?;
        let mut prefetch = self.prepare().await?;
        self.reach(&mut prefetch, target, plan).await?.stop().await?;
        let created = prefetch.into_tablespaces();
        self.workspace.on_disk(|it| tablespaces::add_to_map(&it.data, created)).await
    }

    /// Recovers to the target, and not short of it.
    async fn reach(
        &self,
        prefetch: &mut WalPrefetch<'_>,
        target: &Target,
        plan: &Plan,
    ) -> anyhow::Result<TempServer> {
        let outcome = self.recover(prefetch, target).await?;
        let size = self.info.wal_segment_size;
        let unread = target_check::unread(self.replay, plan.partial_segment, prefetch.furthest, size);
        match (outcome, unread) {
            (Ok(_), Some(segment)) if *target == Target::Latest => {
                bail!(target_check::stopped_within(&self.archive.name().wal(WalFile::Segment(segment))))
            }
            (Ok(server), _) => Ok(server),
            // PostgreSQL sees that a time has passed only at a later commit. There is none, so all is to be kept.
            (Err(server_log), None) if plan.covers_target && target_check::ran_out_of_wal(&server_log) => {
                self.recover(prefetch, &Target::Latest).await?.map_err(|server_log| self.failure(&server_log))
            }
            (Err(server_log), unread) => {
                let obstacle = unread.or(self.replay.gap);
                match target_check::missed(target, &server_log, self.backup, &plan.range, obstacle) {
                    Some(message) => bail!(target_check::TargetMissed(message)),
                    None => Err(self.failure(&server_log)),
                }
            }
        }
    }

    /// Replays what the plan holds. PostgreSQL itself refuses to end before the backup is consistent.
    pub async fn become_consistent(&self) -> anyhow::Result<TempServer> {
        let mut prefetch = self.prepare().await?;
        self.recover(&mut prefetch, &Target::Latest).await?.map_err(|server_log| self.failure(&server_log))
    }

    fn failure(&self, server_log: &ServerLog) -> anyhow::Error {
        if server_log.lacks_in_place_tablespaces() {
            anyhow::anyhow!(
                "the WAL creates a tablespace, which needs PostgreSQL 14.5 or later. Use a newer minor"
            )
        } else if server_log.began {
            blame(&format!("{} does not recover with its WAL", self.object()), server_log.cause())
        } else {
            anyhow::anyhow!("PostgreSQL does not start: {}", server_log.cause())
        }
    }

    async fn prepare(&self) -> anyhow::Result<WalPrefetch<'_>> {
        let (workspace, history) = (self.workspace, self.replay.history.clone());
        workspace.on_disk(move |it| prepare(&it.data, &history)).await.context("cannot prepare recovery")?;
        WalPrefetch::new(workspace, self.archive, self.info.wal_segment_size, &self.replay.segments).await
    }

    async fn recover(
        &self,
        prefetch: &mut WalPrefetch<'_>,
        target: &Target,
    ) -> anyhow::Result<Result<TempServer, ServerLog>> {
        tokio::select! {
            Err(error) = prefetch.serve() => Err(error),
            outcome = self.promote(target) => outcome,
        }
    }

    async fn promote(&self, target: &Target) -> anyhow::Result<Result<TempServer, ServerLog>> {
        let Workspace { data, parameters, .. } = self.workspace;
        let (timeline, mut floor) = (self.replay.history.current, Control::read(data).await?.limits);
        loop {
            let outcome = server::start(self.workspace, Purpose::Recover { timeline, target, floor }).await?;
            // The source may have raised a limit on the way. Recovery notes that, and fails when it matters.
            let Err(server_log) = &outcome else { return Ok(outcome) };
            let (before, now) = (floor, Control::read(data).await?.limits);
            floor.0 = std::array::from_fn(|at| before.0[at].max(now.0[at]));
            if !server_log.lacks_room() || raised(parameters, floor) == raised(parameters, before) {
                return Ok(outcome);
            }
        }
    }
}

fn prepare(data: &Path, history: &History) -> anyhow::Result<()> {
    // A backup of a standby has its signal file, with which recovery would never end.
    for name in ["standby.signal", "promote"] {
        files::remove(&data.join(name))?;
    }
    for name in ["postgresql.auto.conf", "recovery.signal"] {
        create_file(&data.join(name))?;
    }
    for name in ["pg_replslot", "pg_wal"] {
        remove_dir(&data.join(name))?;
        files::create_dir(&data.join(name))?;
    }
    tablespaces::link_within(data)?;
    // The target may lie on an ancestor, whose history is then the start of the new timeline's.
    let wal = WalDir::of(data);
    if !history.forks.is_empty() {
        let path = wal.0.join(WalFile::History(history.current).to_string());
        create_file(&path)?.write_all(history::print(&history.forks).as_bytes())?;
    }
    wal.reserve(history.current.plus(1))
}
