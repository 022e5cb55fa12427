//! Replaces PGDATA with a new copy, from the primary or from the repository.
//!
//! The old one may hold the last good copy of a page. So it stays until the new one is complete. Where the volume has no
//! room for both, it stays until the primary has been read through once without an error.

mod new_copy;

use std::{convert::Infallible, fs, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use pgkeel_common::{agent::CorrectionKind, budget::Room};
use pgkeel_protocol::{Ordinal, SystemId};
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    task::spawn_blocking,
    time::sleep,
};

use self::new_copy::NewCopy;
use super::{
    base_backup,
    carry_wal::carry_wal,
    copy_source::{self, CopySource},
    erase,
    partial_clone::PartialClone,
};
use crate::{
    postgres::{
        Postgres,
        layout::{control::Control, disk_usage, history::WalDir, tablespaces},
    },
    volume,
};

/// On the volume: the id of the last backup that a copy there came from.
const USED_BACKUP: &str = "cloned-backup";

/// No further attempt can succeed until someone acts.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CannotCopy(String);

impl CannotCopy {
    pub(super) fn damaged(postgres: &Postgres, origin: &CopySource, cause: &anyhow::Error) -> Self {
        Self(format!(
            "the data of {} is damaged: {cause:#}. Switch over to a standby that has a good copy, and rebuild \
             that instance instead",
            postgres.me.names().pod(origin.ordinal)
        ))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the volume has no room for a second copy")]
pub(super) struct NoRoom;

/// What lets the old copy go.
pub enum Replacement {
    Copied(NewCopy),
    SourceChecked,
}

/// The most data that fits beside the old copy. It grows meanwhile, and so does the WAL of both.
fn room_beside(room: Room, free: u64) -> u64 {
    free.min(room.for_wal).saturating_sub(2 * reserve(room)) / 11 * 10
}

fn reserve(room: Room) -> u64 {
    room.volume / 40 + 3 * room.segment
}

pub async fn run(postgres: &Postgres, primary: Ordinal) -> anyhow::Result<SystemId> {
    let cloner = Cloner::lock(postgres, true).await;
    let origin = copy_source::wait_for_clone(postgres, primary).await?;
    let prepared = postgres.rebuild.take();
    let has_streamed_on = prepared.is_some();
    let replacement = match prepared {
        Some(replacement) => replacement,
        None => cloner.prepare_replacement(&origin).await?,
    };
    let NewCopy { source, backup, mapping } = match replacement {
        Replacement::Copied(copy) => copy,
        Replacement::SourceChecked => {
            erase(postgres).await?;
            cloner.copy(&origin, u64::MAX).await?
        }
    };
    let new = cloner.partial.data();
    if has_streamed_on {
        let new = new.clone();
        let carried = postgres.on_disk(move |_, old| Ok(carry_wal(&old.0, &WalDir::of(&new).0)?)).await;
        carried.unwrap_or_else(|error| tracing::warn!(%error, "cannot keep the old copy's last WAL"));
    }
    erase(postgres).await?;
    let (lock, used) = (cloner.thread_lock().await, postgres.volume.own_file(USED_BACKUP));
    postgres
        .on_disk(move |data, _| {
            let _lock = lock;
            backup.map_or(Ok(()), |id| volume::replace_durably(&used, id.as_str().as_bytes()))?;
            fs::rename(new, data)?;
            data.parent().map_or(Ok(()), volume::sync)?;
            tablespaces::move_into_place(data, &mapping).context("cannot move a tablespace into place")?;
            tablespaces::link_within(data)?;
            tablespaces::move_out(data)
        })
        .await?;
    cloner.discard().await?;
    let system = Control::read(&postgres.data).await?.system;
    let message = format!("{} was cloned from {source}.", postgres.me.pod());
    tracing::info!("{message}");
    postgres.note_event(CorrectionKind::Cloned, &message);
    Ok(system)
}

/// Whoever has one is alone to work on the partial clone.
pub struct Cloner<'a> {
    postgres: &'a Postgres,
    partial: PartialClone,
    /// The instance's lock on copying, for one thread at a time.
    lock: Arc<Mutex<OwnedMutexGuard<()>>>,
    /// An old copy that goes on streaming needs this instance's slot for itself.
    own_slot: bool,
}

impl<'a> Cloner<'a> {
    pub async fn lock(postgres: &'a Postgres, own_slot: bool) -> Self {
        let lock = Arc::new(Mutex::new(postgres.copying.clone().lock_owned().await));
        Self { postgres, partial: PartialClone::of(&postgres.volume), lock, own_slot }
    }

    /// A thread keeps it for as long as it may write, also after its work was dropped.
    async fn thread_lock(&self) -> impl Send + use<> {
        self.lock.clone().lock_owned().await
    }

    pub async fn discard(&self) -> anyhow::Result<()> {
        self.on_partial(PartialClone::remove).await.context("cannot remove a partial clone")
    }

    async fn on_partial<T: Send + 'static>(
        &self,
        work: impl FnOnce(&PartialClone) -> std::io::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (partial, lock) = (self.partial.clone(), self.thread_lock().await);
        let work = move || {
            let _lock = lock;
            work(&partial)
        };
        Ok(spawn_blocking(work).await??)
    }

    /// It touches nothing of the old copy, which may go on streaming.
    pub async fn prepare_replacement(&self, origin: &CopySource) -> anyhow::Result<Replacement> {
        let postgres = self.postgres;
        if let Some(location) =
            origin.upstream_info.tablespaces.iter().find(|it| !tablespaces::is_on_volume(it, &postgres.data))
        {
            let location = location.display();
            return Err(CannotCopy(format!(
                "the primary has a tablespace at {location}, which is not on the data volume. Move its tables to \
                 another tablespace, and drop it"
            ))
            .into());
        }
        if !tokio::fs::try_exists(&postgres.data).await? {
            return Ok(Replacement::Copied(self.copy(origin, u64::MAX).await?));
        }
        let (room, free) = self.room().await?;
        let copied = tokio::select! {
            copied = self.copy(origin, room_beside(room, free)) => copied,
            Err(error) = self.keep_room() => Err(error),
        };
        match copied {
            Err(error) if error.is::<NoRoom>() => self.discard().await?,
            copied => return copied.map(Replacement::Copied),
        }
        tracing::info!("checking the primary first, since the volume has no room for two copies");
        base_backup::check_source(postgres, origin).await?;
        Ok(Replacement::SourceChecked)
    }

    /// Ends when the old copy needs the room that the new one takes.
    pub async fn keep_room(&self) -> anyhow::Result<Infallible> {
        let least = reserve(disk_usage::room(self.postgres)?);
        loop {
            sleep(Duration::from_millis(100)).await;
            ensure!(self.postgres.volume.space()?.free >= least, NoRoom);
        }
    }

    /// The volume's room and its free space, as they would be without the partial clone.
    async fn room(&self) -> anyhow::Result<(Room, u64)> {
        let (room, held) = (disk_usage::room(self.postgres)?, self.on_partial(|it| Ok(it.bytes())).await?);
        let free = self.postgres.volume.space()?.free.saturating_add(held);
        Ok((Room { for_wal: room.for_wal.saturating_add(held), ..room }, free))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_copy_needs_room_for_its_data_and_for_the_wal_of_both() {
        const GB: u64 = 1 << 30;
        let fits = |volume: u64, data: u64| {
            let room = Room { volume, for_wal: volume - data, segment: 16 << 20 };
            data <= room_beside(room, room.for_wal - GB / 4)
        };
        assert!(fits(5000 * GB, 2000 * GB) && fits(GB, GB / 10));
        assert!(!fits(4100 * GB, 2000 * GB) && !fits(GB, GB / 2));
    }
}
