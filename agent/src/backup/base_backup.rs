//! One attempt at a physical backup or a dump. It may be dropped at any point.

use std::{
    cell::{Cell, OnceCell},
    convert::Infallible,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{
    agent::{
        JobState,
        backup::{BackupReport, BackupRequest, Location},
    },
    api::Method,
};
use pgkeel_protocol::Lsn;
use pgkeel_repository::{
    Archive, ArchiveInfo, BackupId, BackupInfo, Error, Size, Span, WalFile,
    pack::{CONTROL_FILE, CopyOptions, LABEL_FILE, TABLESPACE_MAP, Uploaded},
    segments_between,
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::{
    BackupContext, BackupInput, Identity, PostgresRole, commands,
    counting_reader::CountingReader,
    failure::ArchiveError,
    messages::{ArchiveProgress, PrimaryReply, PrimaryRequest, Task},
    requests, upload_wal,
};
use crate::{
    postgres::{
        backup_session::{BackupEnd, BackupSession},
        checkpoint,
        layout::tablespaces,
        session::{Endpoint, Session},
    },
    process::{self, ExitReport},
    progress::{Meter, SHORTEST_INTERVAL},
    workers,
};

const POLL: Duration = Duration::from_millis(50);
/// For a checkpoint, and for any progress in its replay or in the archiving of a backlog.
const STALL_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// The primary may learn of corrected settings a little later than this instance.
const GRACE: Duration = Duration::from_secs(5);
const LOOKS_AT_ONCE: usize = 8;

pub struct Attempt<'a> {
    pub context: &'a BackupContext,
    pub order: &'a BackupRequest,
    pub role: PostgresRole,
}

impl Attempt<'_> {
    /// `begun` is set before a dump is written, which a failure should remove. Packs stay for the next attempt.
    pub async fn run(
        &self,
        location: &Location,
        begun: &OnceCell<(Archive, BackupId)>,
    ) -> Result<(Archive, BackupInfo), ArchiveError> {
        let identity = self.context.identify().await?;
        let archive = identity.archive(location).await?.retrying();
        let waiting = async {
            loop {
                sleep(SHORTEST_INTERVAL).await;
                if let Some(cause) = archive.outage() {
                    self.report_status(&format!("Waiting for the repository: {cause}."));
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
    ) -> Result<(Archive, BackupInfo), ArchiveError> {
        let id = requests::directory(self.order)?;
        archive.create(&identity.info).await?;
        match archive.backup(&id).await {
            Err(Error::Missing { .. }) => {}
            // The note of it went with this instance's volume, or an earlier attempt has ended after all.
            done => return Ok((archive, done?)),
        };
        let BackupRequest { name, method, .. } = self.order;
        let info = BackupInfo::begun(id, name, *method, identity.info.major, Timestamp::now());
        let info = if method.is_physical() {
            self.physical(&archive, info, &identity.info).await?
        } else {
            begun.get_or_init(|| (archive.clone(), info.id.clone()));
            self.refuse_closed_databases().await?;
            let size = self.dump(&archive, &info.id).await?;
            let info = BackupInfo { size, end_time: Timestamp::now(), ..info };
            archive.finish(&info).await?;
            info
        };
        Ok((archive, info))
    }

    async fn physical(
        &self,
        archive: &Archive,
        backup: BackupInfo,
        info: &ArchiveInfo,
    ) -> Result<BackupInfo, ArchiveError> {
        let parent = match self.order.incremental {
            true => archive.catalogue().await?.parent(&archive.keys().recipients()).cloned(),
            false => None,
        };
        self.prepare_checkpoint().await?;
        let (uploaded, span) = self.copy(archive, &backup.id, parent.as_ref()).await?;
        let end_time = self.await_wal(archive, span, info).await?;
        let backup = BackupInfo { end_time, ..backup.with_packs(&uploaded, span) };
        match archive.finish_packs(&backup, uploaded).await {
            // An attempt that was taken for lost has come first.
            Err(Error::Conflict { .. }) => Ok(archive.backup(&backup.id).await?),
            finished => Ok(finished.map(|()| backup)?),
        }
    }

    async fn prepare_checkpoint(&self) -> Result<(), ArchiveError> {
        if self.role.leads {
            self.wait("archiving to begin", || None, self.primary(|progress| progress.archived)).await?;
        } else {
            let checkpoint =
                self.wait("a checkpoint on the primary", || None, self.ask(Task::Checkpoint)).await?;
            let reached = Cell::new(None);
            let replay = self.replayed(checkpoint.position.lsn, &reached);
            self.wait("this standby to replay the checkpoint", || reached.get(), replay).await?;
        }
        // That leaves little for the backup's own, which would hold up commits.
        let taken = checkpoint::take().await;
        taken
            .map(drop)
            .map_err(|error| ArchiveError::passing(&format!("cannot take a checkpoint: {error:#}")))
    }

    async fn copy(
        &self,
        archive: &Archive,
        id: &BackupId,
        parent: Option<&BackupInfo>,
    ) -> Result<(Uploaded, Span), ArchiveError> {
        let (data, progress) = (&self.context.postgres.data, &AtomicU64::new(0));
        let parallelism =
            self.context.backup_inputs.borrow().archiving.as_ref().and_then(|it| it.parallelism);
        let (attempt, workers) =
            (self.order.resumes.as_ref().map_or(1, |it| it.attempt), workers::beside_database(parallelism));
        tracing::info!(%id, attempt, workers, parent = parent.map(|it| it.id.as_str()), "copying the database");
        let session = BackupSession::start(&Endpoint::local(), id.as_str()).await?;
        let options =
            CopyOptions { data, id, attempt, parent, checksums: session.checksums, workers, progress };
        let copied = tokio::select! {
            copied = archive.copy_files(options) => copied?,
            never = self.report_progress(archive, progress) => match never {},
        };
        let root = data.clone();
        let map = tokio::task::spawn_blocking(move || tablespaces::map(&root))
            .await
            .map_err(anyhow::Error::from)??;
        let BackupEnd { control, label, span } = session.stop(data).await?;
        let last =
            [(CONTROL_FILE, Some(control)), (LABEL_FILE, Some(label.into_bytes())), (TABLESPACE_MAP, map)];
        let last = last.into_iter().filter_map(|(name, content)| Some((name.into(), content?))).collect();
        Ok((copied.complete(last, span).await?, span))
    }

    /// Returns a time after which the backup holds no commit.
    async fn await_wal(
        &self,
        archive: &Archive,
        span: Span,
        info: &ArchiveInfo,
    ) -> Result<Timestamp, ArchiveError> {
        // A standby's backup may end before commits that it has replayed, so the primary says how far to wait.
        let PrimaryReply { position: sealed, time, .. } =
            self.wait("the primary to finish a segment", || None, self.ask(Task::Seal)).await?;
        if sealed.timeline != span.timeline || sealed.lsn < span.end_lsn {
            return Err(ArchiveError::passing(&format!(
                "the backup does not lead to the primary's WAL at {sealed}"
            )));
        }
        let is_archived = |progress: &ArchiveProgress| (progress.archived >= Some(sealed.lsn)).then_some(());
        let archived = || self.context.backup_inputs.borrow().archive_progress.as_ref()?.archived;
        self.wait("the backup's WAL to be archived", archived, self.primary(is_archived)).await?;

        let history = self.context.history(span.timeline).await?;
        upload_wal::store_history(archive, &history).await?;
        let mut looks =
            stream::iter(segments_between(&history, span.start_lsn, sealed.lsn, info.wal_segment_size))
                .map(|segment| archive.has_wal(WalFile::Segment(segment)).map_ok(move |has| (segment, has)))
                .buffered(LOOKS_AT_ONCE);
        while let Some((segment, has)) = looks.try_next().await? {
            if !has {
                return Err(ArchiveError::passing(&format!(
                    "the repository lacks WAL segment {segment}, which the backup needs"
                )));
            }
        }
        Ok(time)
    }

    /// `pg_dumpall` would leave them out without a word.
    async fn refuse_closed_databases(&self) -> Result<(), ArchiveError> {
        let ask = "select quote_ident(datname) from pg_database where not datallowconn and not datistemplate order by 1";
        match self.context.session().await?.texts(ask).await?.join(", ") {
            names if names.is_empty() => Ok(()),
            names => Err(ArchiveError::lasting(&format!(
                "a dump cannot hold the databases {names}, which allow no connections. Alter them with \
                 ALLOW_CONNECTIONS true, or take a physical backup"
            ))),
        }
    }

    async fn dump(&self, archive: &Archive, id: &BackupId) -> Result<Size, ArchiveError> {
        let piped = process::pipe_from(commands::dump().await?);
        let (output, end) = piped.map_err(|error| ArchiveError::lasting(&format!("{error:#}")))?;
        let (succeed, success) = oneshot::channel();
        let reader = CountingReader::new(output, success);
        let count = reader.count.clone();
        let supervise = async {
            match end.await? {
                ExitReport { status: Some(0), .. } => succeed.send(()).or(Ok(())),
                ExitReport { status, printed } => Err(commands::failure(status, &printed)),
            }
        };
        // The binary is asked first, since its failure is also the upload's, and it knows the cause.
        tokio::select! {
            both = futures::future::try_join(supervise, archive.upload(id, Method::Dump, reader).err_into()) => Ok(both?.1),
            never = self.report_progress(archive, &count) => match never {},
        }
    }

    async fn report_progress(&self, archive: &Archive, count: &AtomicU64) -> Infallible {
        let mut meter = Meter::new(Instant::now());
        sleep(SHORTEST_INTERVAL).await;
        let total = self.expected_bytes().await;
        loop {
            let (done, now) = (count.load(Ordering::Relaxed), Instant::now());
            let progress = match total {
                Some(total) => meter.share(done, total, now),
                None => meter.read(now, |_| format!("{} MB so far", done >> 20)),
            };
            let report = requests::report(self.order, JobState::Running, &format!("Copying: {progress}."));
            self.context.report_status(|status| {
                // The count goes only with new words, since each change is a write to the API server.
                if archive.outage().is_none()
                    && status.order.as_ref().is_none_or(|it| it.message != report.message)
                {
                    status.order = Some(BackupReport { stored_bytes: total.map(|_| done), ..report });
                }
            });
            sleep(SHORTEST_INTERVAL).await;
        }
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

    fn report_status(&self, message: &str) {
        self.context.report_status(|status| {
            status.order = Some(requests::report(self.order, JobState::Running, message))
        });
    }

    /// Tells what it waits for, if that takes a while. It gives up once `reached` has long stood still.
    async fn wait<T>(
        &self,
        what: &str,
        reached: impl Fn() -> Option<Lsn>,
        work: impl Future<Output = Result<T, ArchiveError>>,
    ) -> Result<T, ArchiveError> {
        let watch = async {
            let (mut furthest, mut since) = (reached(), Instant::now());
            loop {
                sleep(SHORTEST_INTERVAL).await;
                let error = self.context.backup_inputs.borrow().archive_error().cloned();
                let why = error.map(|error| format!(": {}", error.problem.message)).unwrap_or_default();
                self.report_status(&format!("Waiting for {what}{why}."));
                if reached() > furthest {
                    (furthest, since) = (reached(), Instant::now());
                } else if since.elapsed() >= STALL_TIMEOUT {
                    return ArchiveError::passing(&format!("it has waited too long for {what}{why}"));
                }
            }
        };
        tokio::select! {
            done = work => done,
            archive_error = watch => Err(archive_error),
        }
    }

    /// Waits for the primary's word, unless its archiving needs someone to act first.
    async fn primary<T>(&self, find: impl Fn(&ArchiveProgress) -> Option<T>) -> Result<T, ArchiveError> {
        let lasting = |input: &BackupInput| input.archive_error().filter(|error| error.lasting).cloned();
        let stuck = async {
            loop {
                let archive_error = self.context.until(lasting).await;
                let passes = self.context.until(|input| lasting(input).is_none().then_some(()));
                if timeout(GRACE, passes).await.is_err() {
                    return archive_error.during("WAL is not archived");
                }
            }
        };
        tokio::select! {
            found = self.context.until(|input| find(input.archive_progress.as_ref()?)) => Ok(found),
            archive_error = stuck => Err(archive_error),
        }
    }

    async fn ask(&self, task: Task) -> Result<PrimaryReply, ArchiveError> {
        let primary_request = PrimaryRequest { order: self.order.id.clone(), task };
        self.context.report_status(|status| status.primary_request = Some(primary_request.clone()));
        self.primary(|progress| {
            progress.answer.clone().filter(|answer| answer.primary_request == primary_request)
        })
        .await
    }

    /// Waits until the record that begins at `start` has been replayed.
    async fn replayed(&self, start: Lsn, reached: &Cell<Option<Lsn>>) -> Result<(), ArchiveError> {
        loop {
            reached.set(Some(self.context.session().await?.value("select pg_last_wal_replay_lsn()").await?));
            if reached.get() > Some(start) {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }
}
