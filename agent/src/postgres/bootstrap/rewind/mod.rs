//! Brings a copy that has diverged back onto the primary's history, with `pg_rewind`.
//!
//! An attempt that fails or is interrupted is undone and repeated. One that has ended outlasts a crash.

mod state;
#[cfg(test)]
mod tests;
mod undo;

use std::{process::Command, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use futures::FutureExt;
use pgkeel_common::agent::CorrectionKind;
use pgkeel_protocol::{InstanceId, Ordinal, Position, Timeline, ha::Rewind};
use pgkeel_repository::{Segment, SegmentSize};
use tokio::{sync::oneshot, time::timeout};

pub use self::state::Rewinds;
use self::{
    state::Attempt,
    undo::{SourceWal, UndoLog},
};
use super::copy_source::{self, CopySource};
use crate::{
    postgres::{
        Postgres,
        config::{Mode, validate_settings},
        layout::{
            control::{self, Control},
            history::WalDir,
            tablespaces,
        },
        replication::file_transfer::FileSource,
        temp_server,
    },
    process,
};

/// The state of a PGDATA whose WAL ends with its last checkpoint.
const SHUT_DOWN: &str = "shut down";
/// Each download is followed by a run of `pg_rewind` that reads all the WAL so far.
const WAL_BATCH_BYTES: u64 = 128 << 20;
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(
    postgres: Arc<Postgres>,
    id: InstanceId,
    primary: Ordinal,
    timeline: Timeline,
) -> anyhow::Result<()> {
    let lock = postgres.copying.clone().lock_owned().await;
    // An attempt that was abandoned may have come to an end meanwhile.
    if postgres.rewinds.of(id) != Rewind::Possible {
        return Ok(());
    }
    let attempt = async {
        let (origin, source) = prepare(&postgres, id, primary, timeline).await?;
        // If the step is abandoned, the task still notes how far `pg_rewind` came.
        let ((_while_wanted, abandoned), postgres) = (oneshot::channel(), postgres.clone());
        tokio::spawn(async move {
            let _lock = lock;
            rewind(&postgres, id, &origin, &source, abandoned).await
        })
        .await?
    };
    let result = attempt.await;
    if result.is_err()
        && matches!(timeout(PROBE_TIMEOUT, copy_source::probe_primary(&postgres, primary)).await, Ok(Ok(())))
    {
        postgres.rewinds.failed(id);
    }
    result.context("cannot rewind")
}

/// Before a clone. If that takes the place of a rewind, an Event says why.
pub async fn abandon(postgres: &Postgres, id: InstanceId) -> anyhow::Result<()> {
    let cause = match postgres.rewinds.of(id) {
        Rewind::Possible => None,
        Rewind::Done(_) => Some("it cannot get the WAL that completes its rewind"),
        Rewind::Impossible => Some("its rewind kept failing, or cannot be repeated with this primary"),
    };
    if let Some(cause) = cause {
        let message = format!("{} is cloned, because {cause}.", postgres.me.pod());
        postgres.note_event(CorrectionKind::RewindFailed, &message);
    }
    discard_undo_log(postgres).await
}

async fn discard_undo_log(postgres: &Postgres) -> anyhow::Result<()> {
    let undo = UndoLog::of(&postgres.volume);
    postgres
        .on_disk(move |_, _| {
            undo.discard_or_warn();
            Ok(())
        })
        .await
}

/// Leaves a PGDATA that `pg_rewind` can work on, and an undo log of it.
async fn prepare(
    postgres: &Postgres,
    id: InstanceId,
    primary: Ordinal,
    timeline: Timeline,
) -> anyhow::Result<(CopySource, Arc<SourceWal>)> {
    let (undo, unfinished) = (UndoLog::of(&postgres.volume), postgres.rewinds.unfinished(id));
    tablespaces::create_tablespace_directories(postgres).await?;
    if unfinished.is_some() {
        tracing::info!("undoing a rewind that did not finish");
        let undo = undo.clone();
        postgres.on_disk(move |data, _| undo.apply(data)).await.context("cannot undo the last attempt")?;
    }
    let control = recover_from_crash(postgres).await?;
    let origin = copy_source::origin(postgres, primary, |info| info.checkpointed == timeline).await?;
    let history = postgres.topology.heard.borrow().get(&primary).map(|it| it.beat.history.clone());
    let history = history.filter(|it| it.current == timeline).context("the primary has changed")?;
    let earlier = unfinished.and_then(|it| it.source);
    if earlier.is_some_and(|earlier| !undo::can_repeat(control.start.timeline, &earlier, &history)) {
        postgres.rewinds.give_up(id);
        bail!("the last attempt copied from a primary that had less of this instance's WAL");
    }
    let list = "select pg_catalog.pg_ls_dir('pg_wal', false, false)";
    let names = process::run(copy_source::psql(&origin.conninfo, list)).await?;
    let source = Arc::new(SourceWal {
        history,
        files: names.lines().map(str::to_owned).collect(),
        segment_size: SegmentSize::new(control.geometry.segment).context("impossible WAL sizes")?,
    });
    let saved = source.clone();
    postgres.on_disk(move |data, _| undo.save(data, &saved)).await.context("cannot write the undo log")?;
    Ok((origin, source))
}

/// `pg_rewind` would do this itself, but its checkpoint would remove the WAL that it then needs. And of a standby
/// that was shut down, it would see only the WAL that was replayed.
async fn recover_from_crash(postgres: &Postgres) -> anyhow::Result<Control> {
    let control = Control::read(&postgres.data).await?;
    if control.state != SHUT_DOWN {
        postgres.mode.send_replace(Mode { floor: control.limits, ..Mode::default() });
        postgres.tidy(false).await?;
        validate_settings::validate(postgres, true).await?;
        let options = ["--wal_keep_size=1000TB", "--session_preload_libraries="];
        let recovered =
            temp_server::single_user(&postgres.data, &postgres.dir, &options, "template0".as_ref(), "").await;
        // The session that follows the recovery is of no use, and may fail.
        if Control::read(&postgres.data).await?.state != SHUT_DOWN {
            recovered?;
        }
    }
    Control::read(&postgres.data).await
}

async fn rewind(
    postgres: &Postgres,
    id: InstanceId,
    origin: &CopySource,
    source: &SourceWal,
    abandoned: oneshot::Receiver<()>,
) -> anyhow::Result<()> {
    let unwanted = async {
        tokio::select! {
            _ = abandoned => {}
            () = copy_source::moves(postgres, origin) => {}
        }
    };
    let (before, mut printed) =
        (postgres.rewinds.unfinished(id).unwrap_or_default(), RewindOutput::default());
    let attempt = |crashes| Attempt { source: Some(source.history.clone()), crashes };
    postgres.rewinds.store_attempt(id, attempt(before.crashes + 1)).await?;
    let end = match run_pg_rewind(postgres, origin, source, &mut printed, unwanted).await {
        Ok(end) => end,
        Err(error) => {
            let left = if printed.has_begun { attempt(before.crashes) } else { before };
            return postgres.rewinds.store_attempt(id, left).await.and(Err(error));
        }
    };
    postgres.rewinds.store_done(id, end).await?;
    let (pod, primary) = (postgres.me.pod(), postgres.me.names().pod(origin.ordinal));
    let fork = printed.fork.map(|fork| format!(" after {fork}")).unwrap_or_default();
    let message = format!("{pod} had WAL{fork} that {primary} lacks, and was rewound to follow it.");
    tracing::info!("{message}");
    postgres.note_event(CorrectionKind::Rewound, &message);
    discard_undo_log(postgres).await
}

/// Returns where the copy is consistent.
async fn run_pg_rewind(
    postgres: &Postgres,
    origin: &CopySource,
    source: &SourceWal,
    printed: &mut RewindOutput,
    unwanted: impl Future<Output = ()>,
) -> anyhow::Result<Position> {
    let unwanted = unwanted.shared();
    loop {
        let mut command = Command::new("pg_rewind");
        command.env("LC_ALL", "C").arg("-D").arg(&postgres.data);
        command.args(["--no-ensure-shutdown", "--progress", "--source-server", &origin.conninfo]);
        let mut meter = postgres.progress.reader("copying");
        let take = |line: &str| {
            printed.take(line);
            meter.take(line)
        };
        let ran = process::run_reading(command, take, unwanted.clone()).await;
        if let Some(missing) = printed.missing_segment.take().filter(|_| ran.is_err() && !printed.has_begun) {
            tokio::select! {
                has_it = download_wal(postgres, origin, source, missing) => if has_it? { continue },
                () = unwanted.clone() => {}
            }
        }
        ran?;
        // The histories say that it has diverged, so a rewind that did nothing has not helped.
        ensure!(printed.has_begun, "pg_rewind found nothing to rewind");
        let end = control::consistent_at(&postgres.data).await?;
        ensure!(source.history.includes(end), "the primary has changed");
        return Ok(end);
    }
}

/// `pg_rewind` reads back to the last checkpoint before the fork, which a later one may have removed here. The
/// primary keeps that WAL in this instance's slot. Says whether `missing` was among the files that came.
async fn download_wal(
    postgres: &Postgres,
    origin: &CopySource,
    source: &SourceWal,
    missing: Segment,
) -> anyhow::Result<bool> {
    let (primary, wal) = (copy_source::files_of(postgres, origin), WalDir::of(&postgres.data).0);
    let kept_from = origin.upstream_info.slots.get(&postgres.me.ordinal).copied().unwrap_or_default();
    let from = kept_from.0.min(missing.start(source.segment_size).0.saturating_sub(WAL_BATCH_BYTES));
    let is_needed = |it: &Segment| *it <= missing && it.end(source.segment_size).0 > from;
    let mut has_it = false;
    for segment in source.files.iter().filter_map(|name| name.parse().ok()).filter(is_needed) {
        let (partial, path) = (postgres.volume.own_file("segment.partial"), wal.join(segment.to_string()));
        if !tokio::fs::try_exists(&path).await? {
            let mut file = tokio::fs::File::create(&partial).await?;
            if primary.download(&format!("pg_wal/{segment}"), &mut file).await? {
                file.sync_all().await?;
                tokio::fs::rename(partial, path).await?;
                has_it |= segment == missing;
            }
        }
    }
    Ok(has_it)
}

/// What `pg_rewind --progress` has said so far.
#[derive(Debug, Default, PartialEq)]
struct RewindOutput {
    fork: Option<String>,
    /// It says how much it will copy just before it changes the first file.
    has_begun: bool,
    missing_segment: Option<Segment>,
}

impl RewindOutput {
    fn take(&mut self, line: &str) {
        self.has_begun |= line.contains("need to copy");
        if let Some((_, fork)) = line.split_once("servers diverged at WAL location ") {
            self.fork = Some(fork.trim().to_owned());
        }
        let missing = line.split_once("/pg_wal/").and_then(|(_, rest)| rest.split_once("\": No such file"));
        self.missing_segment = missing.and_then(|(name, _)| name.parse().ok()).or(self.missing_segment);
    }
}
