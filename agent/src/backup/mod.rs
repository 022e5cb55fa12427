//! Archives WAL, takes backups, and keeps the repository tidy.
//!
//! It runs on a thread of its own, so no repository can hold up the protocol. Only the exit of the last instance
//! waits a few seconds for it. The manager hands over a [`BackupInput`] in each tick, and reads the [`BackupStatus`].

mod archiver;
mod base_backup;
mod commands;
mod counting_reader;
mod failure;
mod lag;
pub mod messages;
mod report;
mod requests;
mod scan;
mod segment;
mod shutdown;
mod slot;
mod standby_archiver;
mod upload_wal;
mod wal_switch;
mod watermark;

use std::{convert::Infallible, fs, path::Path, sync::Arc};

use anyhow::Context;
use pgkeel_common::agent::backup::{ArchiveReport, Archiving, BackupReport, BackupRequest, Location};
use pgkeel_protocol::{History, Ordinal, SystemId, Term, Timeline};
use pgkeel_repository::{Archive, ArchiveInfo, ArchiveName, Repository, SegmentSize, VERSION};
use tokio::{runtime, sync::watch};
use tracing::Instrument;

use self::failure::ArchiveError;
pub use self::{
    messages::{ArchiveProgress, PrimaryRequest},
    shutdown::{archive_last_wal, upload_last_wal},
};
pub use crate::postgres::layout::ORIGIN;
use crate::{
    channel::{modify_if_changed, until},
    files::if_present,
    instance::Instance,
    kube::record::RecordStore,
    low_priority,
    postgres::{
        Postgres,
        layout::{control::Control, history::WalDir},
        session::Session,
    },
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BackupInput {
    pub archiving: Option<Archiving>,
    pub role: Option<PostgresRole>,
    /// PostgreSQL is about to stop.
    pub stopping: bool,
    /// No other instance stays to archive what this one leaves behind.
    pub last_to_leave: bool,
    /// What the instance that has the order asks of the primary.
    pub primary_request: Option<PrimaryRequest>,
    /// The primary's, which may be this instance.
    pub archive_progress: Option<ArchiveProgress>,
}

/// PostgreSQL runs as the primary of a term, or follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PostgresRole {
    pub term: Term,
    pub primary: Ordinal,
    pub leads: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BackupStatus {
    pub primary_request: Option<PrimaryRequest>,
    pub archive_progress: Option<ArchiveProgress>,
    pub order: Option<BackupReport>,
    pub archive: Option<ArchiveReport>,
}

impl BackupInput {
    fn location(&self) -> Option<&Location> {
        self.archiving.as_ref().map(|archiving| &archiving.location)
    }

    fn archive_error(&self) -> Option<&ArchiveError> {
        self.archive_progress.as_ref()?.archive_error.as_ref()
    }

    pub fn order(&self) -> Option<&BackupRequest> {
        self.archiving.as_ref()?.order.as_ref()
    }
}

pub fn start(
    postgres: Arc<Postgres>,
    records: Arc<RecordStore>,
    backup_inputs: watch::Receiver<BackupInput>,
    backup_status: watch::Sender<BackupStatus>,
) {
    tokio::spawn(shutdown::remove_note(records, backup_inputs.clone()));
    let context = BackupContext { postgres, main: runtime::Handle::current(), backup_inputs, backup_status };
    let work = async move || match tokio::join!(context.archive(), requests::run(&context)).0 {};
    tokio::spawn(
        async {
            let Err(error) = low_priority::run::<Infallible>("backup", (), work).await;
            tracing::error!(error = format!("{error:#}"), "cannot run backups");
        }
        .in_current_span(),
    );
}

struct BackupContext {
    postgres: Arc<Postgres>,
    main: runtime::Handle,
    backup_inputs: watch::Receiver<BackupInput>,
    backup_status: watch::Sender<BackupStatus>,
}

/// Which database this is, to a repository.
struct Identity {
    name: ArchiveName,
    info: ArchiveInfo,
}

impl BackupContext {
    async fn archive(&self) -> Infallible {
        let key = |input: &BackupInput| (input.role, input.location().cloned());
        loop {
            let held = key(&self.backup_inputs.borrow());
            let work = async {
                match &held {
                    (None, _) => {}
                    (Some(_), None) => slot::remove(self).await,
                    (Some(PostgresRole { leads: true, .. }), Some(location)) => {
                        match archiver::run(self, location).await {}
                    }
                    (Some(_), Some(location)) => match standby_archiver::follow(self, location).await {},
                }
                std::future::pending::<Infallible>().await
            };
            self.unless(|input| key(input) != held, work).await;
            self.report_status(|status| (status.archive_progress, status.archive) = (None, None));
        }
    }

    /// Waits for an input in which `find` finds something.
    async fn until<T>(&self, find: impl Fn(&BackupInput) -> Option<T>) -> T {
        until(self.backup_inputs.clone(), find).await
    }

    /// Drops `work` as soon as an input `ends` it.
    async fn unless<T>(
        &self,
        ends: impl Fn(&BackupInput) -> bool,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            () = self.until(|input| ends(input).then_some(())) => None,
            done = work => Some(done),
        }
    }

    fn report_status(&self, change: impl FnOnce(&mut BackupStatus)) {
        modify_if_changed(&self.backup_status, change);
    }

    /// The session for short queries. It is opened on the main thread, since failover relies on it too.
    async fn session(&self) -> anyhow::Result<Session> {
        let postgres = self.postgres.clone();
        Ok(self.main.spawn(async move { postgres.session().await }).await??)
    }

    fn wal(&self) -> WalDir {
        WalDir::of(&self.postgres.data)
    }

    async fn history(&self, timeline: Timeline) -> anyhow::Result<History> {
        let wal = self.wal();
        tokio::task::spawn_blocking(move || wal.history(timeline)).await?
    }

    async fn identify(&self) -> anyhow::Result<Identity> {
        // PostgreSQL shows the identifier as a signed number.
        let ask = "select system_identifier, current_setting('server_version_num')::int / 10000, \
            bytes_per_wal_segment from pg_control_system(), pg_control_init()";
        let row = self.session().await?.row(ask).await?;
        let read = || {
            let system_id = SystemId(row.get::<i64>(0)?.cast_unsigned());
            Some((system_id, row.get(1)?, SegmentSize::new(row.get(2)?)?))
        };
        let (system_id, major, size) = read().context("PostgreSQL does not tell which database it holds")?;
        Identity::new(&self.postgres, system_id, major, size).await
    }
}

/// The archive of the data that this instance holds.
pub async fn own_archive(postgres: &Postgres) -> anyhow::Result<ArchiveName> {
    Ok(Identity::on_disk(postgres, &Control::read(&postgres.data).await?).await?.name)
}

async fn archive_name(data: &Path, info: &ArchiveInfo) -> anyhow::Result<ArchiveName> {
    let path = data.join(ORIGIN);
    let origin = tokio::task::spawn_blocking(|| if_present(fs::read_to_string(path))).await?;
    let origin = origin.with_context(|| format!("cannot read {ORIGIN}"))?;
    Ok(ArchiveName::new(&info.namespace, &info.cluster, info.system_id, origin.as_deref().map(str::trim))?)
}

impl Identity {
    async fn new(
        postgres: &Postgres,
        system_id: SystemId,
        major: u32,
        wal_segment_size: SegmentSize,
    ) -> anyhow::Result<Self> {
        let Instance { namespace, cluster, .. } = postgres.me.clone();
        let info = ArchiveInfo { version: VERSION, system_id, major, namespace, cluster, wal_segment_size };
        Ok(Self { name: archive_name(&postgres.data, &info).await?, info })
    }

    async fn on_disk(postgres: &Postgres, control: &Control) -> anyhow::Result<Self> {
        let major = fs::read_to_string(postgres.data.join("PG_VERSION"))?;
        let major = major.trim().parse().context("cannot read PG_VERSION")?;
        let size = SegmentSize::new(control.geometry.segment).context("cannot use the WAL segment size")?;
        Self::new(postgres, control.system, major, size).await
    }

    /// It refuses an archive that another database has made.
    async fn open(&self, location: &Location) -> Result<Archive, ArchiveError> {
        let archive = self.archive(location).await?;
        archive.create(&self.info).await?;
        Ok(archive)
    }

    async fn archive(&self, location: &Location) -> Result<Archive, ArchiveError> {
        Ok(Repository::open(location).await?.archive(self.name.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::released::FIRST;

    #[tokio::test]
    async fn a_released_copy_keeps_the_name_of_its_archive() {
        let name = "lifetimes-zlzz4.copy.7725561926389997585.c5c0c0d8817bb413";
        let info = serde_json::from_str(&FIRST.text(&format!("repository/{name}/archive.json"))).unwrap();
        assert_eq!(archive_name(&FIRST.path("pgdata"), &info).await.unwrap().as_str(), name);
    }
}
