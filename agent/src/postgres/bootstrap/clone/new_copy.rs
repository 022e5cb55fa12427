//! Completes the partial clone, from the repository or from the primary.

use std::{io, ops::ControlFlow, path::PathBuf};

use anyhow::{Context, ensure};
use pgkeel_common::agent::CorrectionKind;
use pgkeel_repository::{ArchiveName, BackupId};
use tokio::time::Instant;

use super::{CannotCopy, Cloner, NoRoom, USED_BACKUP, reserve};
use crate::{
    files::if_present,
    low_priority,
    postgres::{
        bootstrap::{
            base_backup,
            copy_source::{self, CopySource},
            from_repository::{Built, FromRepository, Outcome, SMALL_BYTES},
            partial_clone::PartialClone,
            transfer::{Peer, Received, Receiver, SourceError, Summary},
        },
        copy_progress::{SYNCING, size},
    },
    workers,
};

/// A [`PartialClone`] that is complete and durable.
#[derive(Default)]
pub struct NewCopy {
    /// Where it came from, for the Event.
    pub source: String,
    pub backup: Option<BackupId>,
    /// Each tablespace that `pg_basebackup` has copied: where it is now, and where it belongs.
    pub mapping: Vec<(PathBuf, PathBuf)>,
}

impl Cloner<'_> {
    /// `most_bytes` is the room for its data.
    pub(super) async fn copy(&self, origin: &CopySource, most_bytes: u64) -> anyhow::Result<NewCopy> {
        let postgres = self.postgres;
        if !origin.upstream_info.sends_blocks {
            self.discard().await?;
            let mapping =
                base_backup::copy(postgres, origin, &self.partial, self.own_slot, most_bytes).await?;
            return Ok(NewCopy { source: postgres.me.names().pod(origin.ordinal), backup: None, mapping });
        }
        let receiver = Receiver {
            source: Peer { address: origin.address, connector: postgres.setup().dial.clone().into() },
            needs_primary: postgres.mode.borrow().relay.is_none(),
            slot_of: self.own_slot.then_some(postgres.me.ordinal),
        };
        let summary = copy_source::unless_moved(postgres, origin, receiver.summary()).await?;
        ensure!(summary.bytes <= most_bytes, NoRoom);
        let cause = match self.on_partial(PartialClone::cause_for_primary).await? {
            Some(cause) => cause,
            None => match self.try_repository(origin, &receiver, &summary, most_bytes).await? {
                ControlFlow::Break(copy) => return self.sync().await.map(|()| copy),
                ControlFlow::Continue(cause) => {
                    self.on_partial(move |partial| partial.turn_to_primary(&cause).map(|()| cause)).await?
                }
            },
        };
        let copy = self.transfer(origin, receiver, &summary, &cause).await?;
        self.sync().await.map(|()| copy)
    }

    async fn sync(&self) -> anyhow::Result<()> {
        let _shown = self.postgres.progress.doing(SYNCING);
        self.on_partial(PartialClone::sync).await
    }

    /// Gives the copy, or else the cause for copying the primary. That is empty if nobody would expect otherwise.
    async fn try_repository(
        &self,
        origin: &CopySource,
        receiver: &Receiver<Peer>,
        summary: &Summary,
        most_bytes: u64,
    ) -> anyhow::Result<ControlFlow<NewCopy, String>> {
        let (postgres, setup) = (self.postgres, self.postgres.setup());
        let is_worth_it = receiver.needs_primary && summary.bytes >= SMALL_BYTES;
        let Some(archiving) = setup.config.archiving.as_ref().filter(|_| is_worth_it) else {
            return Ok(ControlFlow::Continue(String::new()));
        };
        let (room, free) = self.room().await?;
        let (me, used) = (&postgres.me, postgres.volume.own_file(USED_BACKUP));
        let build = FromRepository {
            location: archiving.location.clone(),
            archive: ArchiveName::new(&me.namespace, &me.cluster, summary.system, summary.origin.as_deref())?,
            primary: receiver.clone(),
            summary: summary.clone(),
            partial: self.partial.clone(),
            room: most_bytes.min(free.saturating_sub(reserve(room))),
            used: if_present(tokio::fs::read_to_string(used).await)?,
            workers: workers::beside_database(archiving.parallelism),
            progress: postgres.progress.clone(),
        };
        let build = low_priority::run("clone", self.thread_lock().await, async move || build.run().await);
        match copy_source::unless_moved(postgres, origin, build).await? {
            Outcome::Built(Built { backup, fetched, kept, wal_of_primary }) => {
                let [fetched, kept, wal] = [fetched, kept, wal_of_primary].map(size);
                let source = format!(
                    "backup {backup} in the repository. It fetched {fetched} of data, and {kept} had arrived before. \
                     The primary sent {wal} of WAL"
                );
                Ok(ControlFlow::Break(NewCopy { source, backup: Some(backup), mapping: Vec::new() }))
            }
            Outcome::PrimaryIsBetter(cause) => Ok(ControlFlow::Continue(cause.to_owned())),
            Outcome::Failed(error) => {
                let message = format!("{} copies the primary, and not the repository: {error:#}.", me.pod());
                tracing::warn!("{message}");
                postgres.note_event(CorrectionKind::CloneFellBack, &message);
                Ok(ControlFlow::Continue("it cannot use the repository".to_owned()))
            }
        }
    }

    /// `cause` says why the repository is not used, and may be empty.
    async fn transfer(
        &self,
        origin: &CopySource,
        receiver: Receiver<Peer>,
        summary: &Summary,
        cause: &str,
    ) -> anyhow::Result<NewCopy> {
        let (postgres, data, total) = (self.postgres, self.partial.data(), summary.bytes);
        let (pod, because) = match (postgres.me.names().pod(origin.ordinal), cause) {
            (pod, "") => (pod, String::new()),
            (pod, cause) => (pod, format!(", because {cause}")),
        };
        let mut meter = postgres.progress.reader(format!("copying {pod}'s")).with_remark(&because);
        let show = move |it: Received| meter.show((it.sent + it.kept) >> 10, total >> 10, Instant::now());
        let transfer = async {
            copy_source::request_checkpoint(postgres, origin).await;
            low_priority::run("clone", self.thread_lock().await, async move || {
                receiver.copy(&data, show).await
            })
            .await
        };
        let Received { sent, kept, wal } = match copy_source::unless_moved(postgres, origin, transfer).await {
            Err(error) if matches!(error.downcast_ref(), Some(SourceError::Damaged(_))) => {
                self.on_partial(PartialClone::turn_from_primary).await?;
                return Err(CannotCopy::damaged(postgres, origin, &error).into());
            }
            Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::StorageFull) => {
                self.on_partial(move |partial| partial.make_room(total)).await?;
                return Err(error);
            }
            received => received.with_context(|| format!("cannot copy {pod}"))?,
        };
        let [sent, kept, wal] = [sent, kept, wal].map(size);
        let source =
            format!("{pod}{because}. It sent {sent} of data and {wal} of WAL, and {kept} had arrived before");
        Ok(NewCopy { source, ..NewCopy::default() })
    }
}
