//! Archives WAL, takes backups, and keeps the repository tidy.
//!
//! It runs on a thread of its own, so no repository can hold up the protocol. Only the exit of the last instance
//! waits a few seconds for it. The driver hands over a [`Brief`] in each turn, and reads the [`News`].

mod backlog;
mod lag;
mod orders;
mod reign;
mod report;
mod segment;
mod ship;
mod shutdown;
mod slot;
mod survey;
mod switch;
mod take;
mod tap;
mod tools;
mod trouble;
mod watermark;
pub mod word;

use std::{convert::Infallible, fs, io, path::Path, sync::Arc, thread};

use anyhow::Context;
use pgkeel_common::agent::backup::{ArchiveReport, Archiving, Location, Order, OrderReport};
use pgkeel_protocol::{History, Ordinal, Term, Timeline};
use pgkeel_repository::{Archive, ArchiveInfo, ArchiveName, Repository, SegmentSize, VERSION};
use tokio::{runtime, sync::watch};
use tracing::Instrument;

use self::trouble::Trouble;
pub use self::{
    shutdown::archive_last_wal,
    word::{Errand, Stock},
};
use crate::{
    channel::modify_if_changed,
    k8s::record::RecordStore,
    postgres::{Postgres, history::WalDir, sql::Session},
};

/// In PGDATA. A restore writes it, since a restored copy keeps its system identifier.
pub const ORIGIN: &str = "pgkeel.origin";
/// Under a CPU limit, heartbeats go first.
const NICENESS: i32 = 19;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Brief {
    pub archiving: Option<Archiving>,
    pub post: Option<Post>,
    /// PostgreSQL is about to stop.
    pub stopping: bool,
    /// No other instance stays to archive what this one leaves behind.
    pub last_to_leave: bool,
    /// What the instance that has the order asks of the primary.
    pub errand: Option<Errand>,
    /// The primary's, which may be this instance.
    pub stock: Option<Stock>,
}

/// PostgreSQL runs as the primary of a term, or follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Post {
    pub term: Term,
    pub primary: Ordinal,
    pub leads: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct News {
    pub errand: Option<Errand>,
    pub stock: Option<Stock>,
    pub order: Option<OrderReport>,
    pub archive: Option<ArchiveReport>,
}

impl Brief {
    fn location(&self) -> Option<&Location> {
        self.archiving.as_ref().map(|archiving| &archiving.location)
    }

    pub fn order(&self) -> Option<&Order> {
        self.archiving.as_ref()?.order.as_ref()
    }
}

pub fn start(
    postgres: Arc<Postgres>,
    records: Arc<RecordStore>,
    briefs: watch::Receiver<Brief>,
    news: watch::Sender<News>,
) {
    tokio::spawn(shutdown::remove_note(records, briefs.clone()));
    let (desk, span) =
        (Desk { postgres, main: runtime::Handle::current(), briefs, news }, tracing::Span::current());
    let started = thread::Builder::new().name("backup".into()).spawn(move || {
        // On Linux this is for the calling thread, and for those that it starts to compress.
        if let Err(error) = rustix::process::setpriority_process(None, NICENESS) {
            tracing::warn!(%error, "cannot lower the priority of backups");
        }
        let work = async { tokio::join!(desk.archive(), orders::run(&desk)) };
        match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => drop(runtime.block_on(work.instrument(span))),
            Err(error) => tracing::error!(%error, "cannot run backups"),
        }
    });
    if let Err(error) = started {
        tracing::error!(%error, "cannot run backups");
    }
}

struct Desk {
    postgres: Arc<Postgres>,
    main: runtime::Handle,
    briefs: watch::Receiver<Brief>,
    news: watch::Sender<News>,
}

/// Which database this is, to a repository.
struct Identity {
    name: ArchiveName,
    info: ArchiveInfo,
}

impl Desk {
    async fn archive(&self) -> Infallible {
        let key = |brief: &Brief| (brief.post, brief.location().cloned());
        loop {
            let held = key(&self.briefs.borrow());
            let work = async {
                match &held {
                    (None, _) => {}
                    (Some(_), None) => slot::remove(self).await,
                    (Some(Post { leads: true, .. }), Some(location)) => {
                        match reign::run(self, location).await {}
                    }
                    (Some(_), Some(location)) => match backlog::follow(self, location).await {},
                }
                std::future::pending::<Infallible>().await
            };
            self.unless(|brief| key(brief) != held, work).await;
            self.tell(|news| (news.stock, news.archive) = (None, None));
        }
    }

    /// Waits for a brief in which `find` finds something.
    async fn until<T>(&self, find: impl Fn(&Brief) -> Option<T>) -> T {
        until(self.briefs.clone(), find).await
    }

    /// Drops `work` as soon as a brief `ends` it.
    async fn unless<T>(&self, ends: impl Fn(&Brief) -> bool, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.until(|brief| ends(brief).then_some(())) => None,
            done = work => Some(done),
        }
    }

    fn tell(&self, change: impl FnOnce(&mut News)) {
        modify_if_changed(&self.news, change);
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
        let me = &self.postgres.me;
        let info = || {
            Some(ArchiveInfo {
                version: VERSION,
                system_id: pgkeel_protocol::SystemId(row.get::<i64>(0)?.cast_unsigned()),
                major: row.get(1)?,
                namespace: me.namespace.clone(),
                cluster: me.cluster.clone(),
                wal_segment_size: SegmentSize::new(row.get(2)?)?,
            })
        };
        let info = info().context("PostgreSQL does not tell which database it holds")?;
        let name = archive_name(&self.postgres.data, &info).await?;
        Ok(Identity { name, info })
    }
}

async fn archive_name(data: &Path, info: &ArchiveInfo) -> anyhow::Result<ArchiveName> {
    let path = data.join(ORIGIN);
    let origin = match tokio::task::spawn_blocking(|| fs::read_to_string(path)).await? {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        origin => Some(origin.with_context(|| format!("cannot read {ORIGIN}"))?),
    };
    Ok(ArchiveName::new(&info.namespace, &info.cluster, info.system_id, origin.as_deref().map(str::trim))?)
}

impl Identity {
    /// It refuses an archive that another database has made.
    async fn open(&self, location: &Location) -> Result<Archive, Trouble> {
        let archive = self.archive(location).await?;
        archive.create(&self.info).await?;
        Ok(archive)
    }

    async fn archive(&self, location: &Location) -> Result<Archive, Trouble> {
        Ok(Repository::open(location).await?.archive(self.name.clone()))
    }
}

async fn until<V, T>(mut values: watch::Receiver<V>, find: impl Fn(&V) -> Option<T>) -> T {
    loop {
        let found = find(&values.borrow_and_update());
        if let Some(found) = found {
            return found;
        } else if values.changed().await.is_err() {
            // The agent is on its way out.
            return std::future::pending().await;
        }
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
