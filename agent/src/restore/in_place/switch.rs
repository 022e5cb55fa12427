//! The protocol's three steps for a restore in place. PostgreSQL has stopped.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use pgkeel_common::agent::{CorrectionKind, in_place::Switch};
use pgkeel_protocol::{Record, SystemId};
use tokio::time::timeout;

use super::InPlace;
use crate::{
    backup,
    kube::record::{RecordSnapshot, RecordStore},
};

/// Nothing serves meanwhile. After this the primary starts again.
const ARCHIVE_TIMEOUT: Duration = Duration::from_secs(30);
/// Each costs a restart of the primary.
const MAX_ATTEMPTS: u32 = 3;

/// The stops that did not lead to a switch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attempts {
    count: u32,
    last_error: String,
}

impl Attempts {
    pub fn check(&self) -> anyhow::Result<()> {
        let Self { count, last_error } = self;
        ensure!(
            *count < MAX_ATTEMPTS,
            "the primary stopped {count} times, and its last WAL was not archived: {last_error}"
        );
        Ok(())
    }
}

impl InPlace {
    pub async fn archive_last_wal(&self) -> anyhow::Result<()> {
        let late = || anyhow!("the repository did not take it within {} s", ARCHIVE_TIMEOUT.as_secs());
        let archived = timeout(ARCHIVE_TIMEOUT, self.prepare_switch()).await.unwrap_or_else(|_| Err(late()));
        self.update(|state| match &archived {
            Ok(switch) => state.switch = Some(switch.clone()),
            Err(error) => {
                state.is_ready = false;
                state.attempts =
                    Attempts { count: state.attempts.count + 1, last_error: format!("{error:#}") };
            }
        });
        archived.map(drop)
    }

    async fn prepare_switch(&self) -> anyhow::Result<Switch> {
        let note = self.state.borrow().note.clone().context("the restored copy is gone")?;
        let archive = match backup::upload_last_wal(&self.postgres, &self.location()?).await {
            Ok(archive) => archive,
            Err(error) => bail!(error.problem.message),
        };
        let watermark = archive.watermark().await?.filter(|watermark| watermark.expires.is_none());
        Ok(Switch {
            uid: note.uid,
            from: note.replaces,
            to: note.system,
            archive: archive.name().to_string(),
            undo_time: watermark
                .context("the archive's watermark is not the one that was just written")?
                .time,
            lost_slots: self.postgres.logical_slots.names(),
        })
    }

    pub async fn switch(
        &self,
        records: &RecordStore,
        base: &RecordSnapshot,
        record: &Record,
    ) -> anyhow::Result<()> {
        let switch = self.state.borrow().switch.clone().filter(|switch| Some(switch.to) == record.system);
        records.switch(base, record, switch.context("the last WAL is not archived")?).await
    }

    pub async fn install(&self) -> anyhow::Result<SystemId> {
        let postgres = &self.postgres;
        ensure!(!postgres.is_running(), "PostgreSQL is still running");
        let old_data = postgres.disk.clone().lock_owned().await;
        let install = move |staged: &super::Staged| {
            let _lock = old_data;
            staged.install()
        };
        let system = self.on_disk(install).await?;
        postgres.logical_slots.lose_all("a restore in place replaced the data");
        let undo = self
            .state
            .borrow()
            .switch
            .as_ref()
            .map(|it| format!(" A restore to {} undoes it.", it.undo_time));
        let message = format!("A restore in place replaced the data of {}.", postgres.me.pod());
        postgres.note_event(CorrectionKind::DataRestored, &(message + &undo.unwrap_or_default()));
        Ok(system)
    }
}
