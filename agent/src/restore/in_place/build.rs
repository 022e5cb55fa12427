//! Makes the restored copy. Nothing here can harm the data that is being served.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use pgkeel_common::{
    agent::{
        FORMAT,
        backup::{Location, Restore, Target},
        in_place::{InPlaceRequest, NamedBackup},
    },
    budget::{MEGABYTE, Room},
};
use pgkeel_protocol::Lsn;
use pgkeel_repository::{Plan, Repository};
use tokio::{task::spawn_blocking, time::sleep};

use super::{InPlace, staged::Note, system_id};
use crate::{
    backup::own_archive,
    channel::until,
    postgres::{
        checkpoint,
        layout::disk_usage,
        session::{PROBE_COMMIT, Session},
    },
    restore::{RestoreSource, Workspace, restore},
    workers,
};

const ROOM_POLL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);
const CATALOGUE_POLL: Duration = Duration::from_secs(5);
/// The temporary server shares the pod's memory with the primary, so it gets small defaults for these.
const MEMORY_PARAMETERS: [&str; 2] = ["shared_buffers", "maintenance_work_mem"];

/// What stays free for the primary's own WAL and growth.
fn reserve(room: Room) -> u64 {
    room.volume / 20 + 4 * room.segment
}

/// The free space that a restore begins with. The WAL after the backup may add to the data.
fn needed(room: Room, backup_bytes: u64) -> u64 {
    backup_bytes.saturating_add(backup_bytes / 10).saturating_add(reserve(room))
}

impl InPlace {
    pub(super) async fn build_and_offer(&self, request: &InPlaceRequest) -> anyhow::Result<Infallible> {
        let note = self.state.borrow().note.clone();
        if note.as_ref().is_none_or(|note| note.uid != request.uid) {
            self.update(|state| state.note = None);
            self.on_disk(|staged| Ok(staged.keep_partial()?)).await?;
            let note = self.build(request).await?;
            self.update(|state| state.note = Some(note));
        }
        loop {
            self.state.borrow().attempts.check()?;
            self.await_undo().await?;
            // What is left of either would add to the downtime, and the stop itself has a time limit.
            if let Err(error) = checkpoint::take().await {
                tracing::warn!(error = format!("{error:#}"), "cannot take a checkpoint before the switch");
            }
            self.archive_newest_wal().await?;
            self.tell("switching to the restored copy");
            self.update(|state| state.is_ready = true);
            until(self.state.subscribe(), |state| (!state.is_ready).then_some(())).await;
        }
    }

    async fn build(&self, request: &InPlaceRequest) -> anyhow::Result<Note> {
        self.archive_newest_wal().await?;
        let config = self.postgres.setup.borrow().config.clone();
        self.tell("choosing the backup");
        let wanted = self.resolve(request).await?;
        let source = self.find(&wanted, config.major).await?;
        self.check_room(source.base_backup().context("only a base backup is restored in place")?).await?;

        let mut parameters = config.parameters;
        parameters.retain(|name, _| !MEMORY_PARAMETERS.contains(&name.as_str()));
        let workspace = Workspace {
            data: self.staged.copy(),
            run: self.postgres.dir.join("restore"),
            major: config.major,
            parameters,
            workers: workers::beside_database(config.archiving.and_then(|it| it.parallelism)),
            progress: self.progress.clone(),
            disk_lock: Arc::new(self.disk.clone().lock_owned().await),
        };
        let work = async {
            workspace.prepare().await?;
            // The publishers' slots have moved on since the target.
            let resume_subscriptions = false;
            restore(&workspace, source, &wanted.target, resume_subscriptions).await?;
            system_id::renew(&workspace).await
        };
        let system = tokio::select! {
            system = work => system?,
            Err(error) = self.keep_room() => return Err(error),
        };
        drop(workspace);
        let note = Note { version: FORMAT, uid: request.uid.clone(), replaces: request.replaces, system };
        self.on_disk(move |staged| staged.complete(&note).map(|()| note)).await
    }

    pub(super) fn location(&self) -> anyhow::Result<Location> {
        let archiving = self.postgres.setup.borrow().config.archiving.clone();
        Ok(archiving.context("spec.backup was removed. Put it back")?.location)
    }

    /// Waits until all that is committed now is in the repository.
    async fn archive_newest_wal(&self) -> anyhow::Result<()> {
        const DOING: &str = "archiving the newest WAL";
        self.location()?;
        self.tell(DOING);
        let seal = async || {
            let session = Session::open().await?;
            session.run(PROBE_COMMIT).await?;
            session.value::<Lsn>("select pg_switch_wal()").await
        };
        let end = loop {
            match seal().await {
                Ok(end) => break end,
                // It turns sessions away while it starts.
                Err(error) => self.tell(format!("{DOING}: {error:#}")),
            }
            sleep(RETRY).await;
        };
        let archived = until(self.backups.clone(), |status| {
            let progress = status.archive_progress.as_ref()?;
            match &progress.archive_error {
                Some(error) if error.lasting => return Some(Err(error.problem.message.clone())),
                Some(error) => self.tell(format!("{DOING}: {}", error.problem.message)),
                None => {}
            }
            (progress.archived >= Some(end)).then_some(Ok(()))
        });
        archived.await.map_err(|cause| {
            anyhow!("the newest WAL cannot be archived, so nothing could undo the restore: {cause}")
        })
    }

    /// Each restore begins a new archive, and their times do not overlap. An LSN or a name could be in several.
    async fn resolve(&self, request: &InPlaceRequest) -> anyhow::Result<Restore> {
        let (location, me) = (self.location()?, &self.postgres.me);
        let (archive, target) = match (&request.backup, &request.target) {
            (Some(NamedBackup { archive, id }), Target::Latest) => {
                let stored = Repository::open(&location).await?.archive(archive.parse()?);
                (archive.clone(), Target::Time(stored.backup(&id.parse()?).await?.end_time))
            }
            (Some(backup), target) => (backup.archive.clone(), target.clone()),
            (None, target @ Target::Time(_)) => (format!("{}.{}", me.namespace, me.cluster), target.clone()),
            (None, target) => (own_archive(&self.postgres).await?.to_string(), target.clone()),
        };
        let backup = request.backup.as_ref().map(|backup| backup.id.clone());
        Ok(Restore { location, archive: Some(archive), backup, dump_file: None, target })
    }

    async fn find(&self, wanted: &Restore, major: u32) -> anyhow::Result<RestoreSource> {
        let error = match RestoreSource::find(wanted, major, &self.progress).await {
            Ok(source) => return Ok(source),
            Err(error) => error,
        };
        // Its advice to change the image is for a new cluster.
        match Repository::open(&wanted.location).await?.plan(wanted).await {
            Ok(Plan { backup, .. }) if backup.major != major => bail!(
                "the target lies before the upgrade from PostgreSQL {} to {major}. Restore it into a new cluster",
                backup.major
            ),
            _ => Err(error),
        }
    }

    async fn check_room(&self, plan: &Plan) -> anyhow::Result<()> {
        let (postgres, partial) = (self.postgres.clone(), self.staged.copy());
        let free = spawn_blocking(move || disk_usage::free(&postgres, &partial)).await??;
        let needed = needed(disk_usage::room(&self.postgres)?, plan.backup.size.raw_bytes);
        ensure!(
            free >= needed,
            "PVC {} has {} MiB free, and the restored copy needs {} MiB beside the present data. Raise \
             spec.storage.size, or restore into a new cluster",
            self.pvc(),
            free / MEGABYTE,
            needed.div_ceil(MEGABYTE)
        );
        Ok(())
    }

    async fn keep_room(&self) -> anyhow::Result<Infallible> {
        let least = reserve(disk_usage::room(&self.postgres)?) / 2;
        loop {
            sleep(ROOM_POLL).await;
            ensure!(
                self.postgres.volume.space()?.free >= least,
                "the restored copy was about to fill PVC {}. Raise spec.storage.size, or restore into a new cluster",
                self.pvc()
            );
        }
    }

    fn pvc(&self) -> String {
        self.postgres.me.names().pvc(self.postgres.me.ordinal)
    }

    /// Waits until the repository alone could bring the present data back.
    async fn await_undo(&self) -> anyhow::Result<()> {
        loop {
            self.archive_newest_wal().await?;
            let archive = own_archive(&self.postgres).await?;
            let catalogue =
                Repository::open(&self.location()?).await?.retrying().archive(archive).catalogue().await?;
            let Err(cause) = Plan::choose(&[catalogue], None, &Target::Latest) else {
                return Ok(());
            };
            self.tell(format!(
                "waiting for a base backup of the present data, to undo the restore with: {cause}"
            ));
            let seen = self.backups.borrow().archive.clone();
            until(self.backups.clone(), |status| (status.archive != seen).then_some(())).await;
            sleep(CATALOGUE_POLL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terabyte_needs_a_volume_of_two_and_a_quarter() {
        const GB: u64 = 1 << 30;
        let fits = |volume: u64, data: u64| needed(Room::of_new_volume(volume), data) <= volume - data;
        assert!(fits(2250 * GB, 1000 * GB) && fits(GB, GB / 4));
        assert!(!fits(2200 * GB, 1000 * GB) && !fits(GB, GB / 2));
    }
}
