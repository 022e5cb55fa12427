//! One attempt at a physical backup or a dump. It may be dropped at any point.

use std::{
    cell::{Cell, OnceCell},
    process::Command,
    sync::atomic::Ordering,
    time::Duration,
};

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{
    agent::{
        JobState,
        backup::{Location, Order},
    },
    api::Method,
};
use pgkeel_protocol::Lsn;
use pgkeel_repository::{
    Archive, ArchiveInfo, BackupId, BackupInfo, Error, Size, Span, VERSION, WalFile, segments_between,
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::{
    Brief, Desk, Identity, Post, orders, ship,
    tap::Tap,
    tools,
    trouble::Trouble,
    word::{Answer, Errand, Stock, Task},
};
use crate::{
    postgres::{checkpoint, sql::Session},
    process::{self, Ending},
    progress::{Meter, SHORTEST_INTERVAL},
};

const POLL: Duration = Duration::from_millis(50);
/// For a checkpoint, and for any progress in its replay or in the archiving of a backlog.
const PATIENCE: Duration = Duration::from_secs(30 * 60);
/// The primary may learn of corrected settings a little later than this instance.
const GRACE: Duration = Duration::from_secs(5);
const LOOKS_AT_ONCE: usize = 8;

pub struct Take<'a> {
    pub desk: &'a Desk,
    pub order: &'a Order,
    pub post: Post,
}

impl Take<'_> {
    /// `begun` is set before anything is written that a failure should remove.
    pub async fn run(
        &self,
        location: &Location,
        begun: &OnceCell<(Archive, BackupId)>,
    ) -> Result<(Archive, BackupInfo), Trouble> {
        let identity = self.desk.identify().await?;
        let archive = identity.archive(location).await?.patient();
        let waiting = async {
            loop {
                sleep(SHORTEST_INTERVAL).await;
                if let Some(cause) = archive.outage() {
                    self.tell(&format!("Waiting for the repository: {cause}."));
                }
            }
        };
        tokio::select! {
            taken = self.take(archive.clone(), &identity, begun) => taken,
            never = waiting => never,
        }
    }

    async fn take(
        &self,
        archive: Archive,
        identity: &Identity,
        begun: &OnceCell<(Archive, BackupId)>,
    ) -> Result<(Archive, BackupInfo), Trouble> {
        let id = self.order.id.parse::<BackupId>()?;
        archive.create(&identity.info).await?;
        match archive.backup(&id).await {
            Err(Error::Missing { .. }) => begun.get_or_init(|| (archive.clone(), id.clone())),
            // The note of it went with this instance's volume.
            done => return Ok((archive, done?)),
        };
        let (major, start_time) = (identity.info.major, Timestamp::now());
        let (size, wal, end_time) = match self.order.method {
            Method::Physical => self.physical(&archive, &id, &identity.info).await?,
            Method::Dump => {
                self.refuse_closed_databases().await?;
                (self.stream(&archive, &id, tools::dump().await?).await?.0, None, Timestamp::now())
            }
        };
        let (name, method) = (self.order.name.clone(), self.order.method);
        let info = BackupInfo { version: VERSION, id, name, method, major, start_time, end_time, wal, size };
        archive.finish(&info).await?;
        Ok((archive, info))
    }

    async fn physical(
        &self,
        archive: &Archive,
        id: &BackupId,
        info: &ArchiveInfo,
    ) -> Result<(Size, Option<Span>, Timestamp), Trouble> {
        self.refuse_tablespaces().await?;
        if self.post.leads {
            self.wait("archiving to begin", || None, self.primary(|stock| stock.archived)).await?;
        } else {
            let checkpoint =
                self.wait("a checkpoint on the primary", || None, self.ask(Task::Checkpoint)).await?;
            let reached = Cell::new(None);
            let replay = self.replayed(checkpoint.position.lsn, &reached);
            self.wait("this standby to replay the checkpoint", || reached.get(), replay).await?;
        }
        // That leaves little for the one of `pg_basebackup`, which would hold up commits.
        checkpoint::take()
            .await
            .map_err(|error| Trouble::passing(&format!("cannot take a checkpoint: {error:#}")))?;
        let (size, tail) = self.stream(archive, id, tools::base_backup(id.as_str(), info.major)).await?;
        let span = tools::span(&tail)
            .ok_or_else(|| Trouble::passing("the manifest names no single range of WAL"))?;

        // A standby's backup may end before commits that it has replayed, so the primary says how far to wait.
        let Answer { position: sealed, time, .. } =
            self.wait("the primary to finish a segment", || None, self.ask(Task::Seal)).await?;
        if sealed.timeline != span.timeline || sealed.lsn < span.end_lsn {
            return Err(Trouble::passing(&format!(
                "the backup does not lead to the primary's WAL at {sealed}"
            )));
        }
        let is_archived = |stock: &Stock| (stock.archived >= Some(sealed.lsn)).then_some(());
        let archived = || self.desk.briefs.borrow().stock.as_ref()?.archived;
        self.wait("the backup's WAL to be archived", archived, self.primary(is_archived)).await?;

        let history = self.desk.history(span.timeline).await?;
        ship::store_history(archive, &history).await?;
        let mut looks =
            stream::iter(segments_between(&history, span.start_lsn, sealed.lsn, info.wal_segment_size))
                .map(|segment| archive.has_wal(WalFile::Segment(segment)).map_ok(move |has| (segment, has)))
                .buffered(LOOKS_AT_ONCE);
        while let Some((segment, has)) = looks.try_next().await? {
            if !has {
                return Err(Trouble::passing(&format!(
                    "the repository lacks WAL segment {segment}, which the backup needs"
                )));
            }
        }
        Ok((size, Some(span), time))
    }

    async fn refuse_tablespaces(&self) -> Result<(), Trouble> {
        let ask = "select quote_ident(spcname) from pg_tablespace where spcname not in ('pg_default', 'pg_global') order by 1";
        match self.desk.session().await?.texts(ask).await?.join(", ") {
            names if names.is_empty() => Ok(()),
            names => Err(Trouble::lasting(&format!(
                "a physical backup cannot hold the tablespaces {names}. Move what is in them to pg_default and \
                 drop them, or take a dump"
            ))),
        }
    }

    /// `pg_dumpall` would leave them out without a word.
    async fn refuse_closed_databases(&self) -> Result<(), Trouble> {
        let ask = "select quote_ident(datname) from pg_database where not datallowconn and not datistemplate order by 1";
        match self.desk.session().await?.texts(ask).await?.join(", ") {
            names if names.is_empty() => Ok(()),
            names => Err(Trouble::lasting(&format!(
                "a dump cannot hold the databases {names}, which allow no connections. Alter them with \
                 ALLOW_CONNECTIONS true, or take a physical backup"
            ))),
        }
    }

    /// Stores a program's output, and also returns the end of it.
    async fn stream(
        &self,
        archive: &Archive,
        id: &BackupId,
        command: Command,
    ) -> Result<(Size, Vec<u8>), Trouble> {
        let program = command.get_program().display().to_string();
        let (output, end) =
            process::pipe_from(command).map_err(|error| Trouble::lasting(&format!("{error:#}")))?;
        let (succeed, success) = oneshot::channel();
        let mut tap = Tap::new(output, success);
        let count = tap.count.clone();
        let supervise = async {
            match end.await? {
                Ending { status: Some(0), .. } => succeed.send(()).or(Ok(())),
                Ending { status, printed } => Err(tools::failure(&program, status, &printed)),
            }
        };
        let upload = archive.upload(id, self.order.method, &mut tap).err_into();
        let inform = async {
            let mut meter = Meter::new(Instant::now());
            sleep(SHORTEST_INTERVAL).await;
            let total = self.expected_bytes().await;
            loop {
                let (done, now) = (count.load(Ordering::Relaxed), Instant::now());
                let progress = match total {
                    Some(total) => meter.share(done, total, now),
                    None => meter.read(now, |_| format!("{} MB so far", done >> 20)),
                };
                if archive.outage().is_none() {
                    self.tell(&format!("Copying: {progress}."));
                }
                sleep(SHORTEST_INTERVAL).await;
            }
        };
        // The program is asked first, since its failure is also the upload's, and it knows the cause.
        let ((), size) = tokio::select! {
            both = futures::future::try_join(supervise, upload) => both?,
            never = inform => never,
        };
        Ok((size, tap.tail))
    }

    /// Nothing foretells the size of a dump.
    async fn expected_bytes(&self) -> Option<u64> {
        if self.order.method == Method::Dump {
            return None;
        }
        // It looks at every file, so it has a session of its own.
        let ask = "select sum(pg_database_size(oid)) from pg_database";
        Session::open().await.ok()?.value(ask).await.ok()
    }

    fn tell(&self, message: &str) {
        self.desk.tell(|news| news.order = Some(orders::report(self.order, JobState::Running, message)));
    }

    /// Tells what it waits for, if that takes a while. It gives up once `reached` has long stood still.
    async fn wait<T>(
        &self,
        what: &str,
        reached: impl Fn() -> Option<Lsn>,
        work: impl Future<Output = Result<T, Trouble>>,
    ) -> Result<T, Trouble> {
        let watch = async {
            let (mut furthest, mut since) = (reached(), Instant::now());
            loop {
                sleep(SHORTEST_INTERVAL).await;
                let trouble =
                    self.desk.briefs.borrow().stock.as_ref().and_then(|stock| stock.trouble.clone());
                let why = trouble.map(|trouble| format!(": {}", trouble.problem.message)).unwrap_or_default();
                self.tell(&format!("Waiting for {what}{why}."));
                if reached() > furthest {
                    (furthest, since) = (reached(), Instant::now());
                } else if since.elapsed() >= PATIENCE {
                    return Trouble::passing(&format!("it has waited too long for {what}{why}"));
                }
            }
        };
        tokio::select! {
            done = work => done,
            trouble = watch => Err(trouble),
        }
    }

    /// Waits for the primary's word, unless its archiving needs someone to act first.
    async fn primary<T>(&self, find: impl Fn(&Stock) -> Option<T>) -> Result<T, Trouble> {
        let lasting = |brief: &Brief| brief.stock.as_ref()?.trouble.clone().filter(|trouble| trouble.lasting);
        let stuck = async {
            loop {
                let trouble = self.desk.until(lasting).await;
                let passes = self.desk.until(|brief| lasting(brief).is_none().then_some(()));
                if timeout(GRACE, passes).await.is_err() {
                    return trouble.during("WAL is not archived");
                }
            }
        };
        tokio::select! {
            found = self.desk.until(|brief| find(brief.stock.as_ref()?)) => Ok(found),
            trouble = stuck => Err(trouble),
        }
    }

    async fn ask(&self, task: Task) -> Result<Answer, Trouble> {
        let errand = Errand { order: self.order.id.clone(), task };
        self.desk.tell(|news| news.errand = Some(errand.clone()));
        self.primary(|stock| stock.answer.clone().filter(|answer| answer.errand == errand)).await
    }

    /// Waits until the record that begins at `start` has been replayed.
    async fn replayed(&self, start: Lsn, reached: &Cell<Option<Lsn>>) -> Result<(), Trouble> {
        loop {
            reached.set(Some(self.desk.session().await?.value("select pg_last_wal_replay_lsn()").await?));
            if reached.get() > Some(start) {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }
}
