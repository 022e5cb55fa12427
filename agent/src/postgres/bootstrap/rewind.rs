//! Brings a copy that has diverged back onto the primary's history, with `pg_rewind`.
//!
//! An attempt that fails before it has changed anything is repeated, and one that has ended outlasts a crash. Only one
//! that is cut short half way leaves nothing but a clone.

use std::{
    io,
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, ensure};
use pgkeel_common::agent::CorrectionKind;
use pgkeel_protocol::{InstanceId, Ordinal, Timeline, ha::Rewind};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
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
            wal::{Geometry, is_segment},
        },
        replication::{file_transfer::FileSource, handover::REWIND_APPLICATION},
        temp_server,
    },
    process,
    volume::{self, Volume},
};

const FILE: &str = "rewind.json";
const FORMAT: u32 = 1;
/// Failures count only while the primary is in reach, since a clone would fail as well otherwise.
const ATTEMPTS: u32 = 5;
/// The state of a PGDATA whose WAL ends with its last checkpoint.
const SHUT_DOWN: &str = "shut down";
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// It holds for one id, which changes whenever a copy is given up.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct RewindFile {
    version: u32,
    id: InstanceId,
    rewind: Rewind,
}

pub struct Rewinds {
    path: PathBuf,
    /// `None` if the file cannot be read, so that nothing is known.
    note: watch::Sender<Option<RewindFile>>,
    failures: AtomicU32,
}

impl Rewinds {
    pub fn load(volume: &Volume) -> Self {
        let path = volume.own_file(FILE);
        let note = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Some(RewindFile::default()),
            text => text.ok().and_then(|text| serde_json::from_slice::<RewindFile>(&text).ok()),
        };
        let note = watch::Sender::new(note.filter(|note| note.version <= FORMAT));
        Self { path, note, failures: 0.into() }
    }

    pub fn of(&self, id: InstanceId) -> Rewind {
        match *self.note.borrow() {
            Some(note) if note.id == id => note.rewind,
            Some(_) => Rewind::Possible,
            None => Rewind::Impossible,
        }
    }

    /// Of an attempt, or of a PostgreSQL on the rewound copy.
    pub fn failed(&self, id: InstanceId) {
        if self.failures.fetch_add(1, Ordering::Relaxed) + 1 >= ATTEMPTS {
            self.set(id, Rewind::Impossible);
        }
    }

    fn set(&self, id: InstanceId, rewind: Rewind) {
        self.failures.store(0, Ordering::Relaxed);
        self.note.send_replace(Some(RewindFile { version: FORMAT, id, rewind }));
    }

    async fn store(&self, id: InstanceId, rewind: Rewind) -> anyhow::Result<()> {
        let (path, text) =
            (self.path.clone(), serde_json::to_vec(&RewindFile { version: FORMAT, id, rewind })?);
        let stored = tokio::task::spawn_blocking(move || volume::replace_durably(&path, &text)).await?;
        stored.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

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
        let geometry = recover_from_crash(&postgres).await?;
        let origin = copy_source::origin(&postgres, primary, |info| info.checkpointed == timeline).await?;
        tablespaces::create_tablespace_directories(&postgres).await?;
        // If the step is abandoned, the task still finds out whether PGDATA was changed.
        let ((_while_wanted, abandoned), postgres) = (oneshot::channel(), postgres.clone());
        tokio::spawn(async move {
            let _lock = lock;
            run_pg_rewind(&postgres, id, &origin, geometry, abandoned).await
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

/// For an Event, once, when a clone takes the place of a rewind.
pub fn report_if_failed(postgres: &Postgres, id: InstanceId) {
    let is_reported =
        postgres.events.borrow().last().is_some_and(|it| it.kind == CorrectionKind::RewindFailed);
    if postgres.rewinds.of(id) == Rewind::Impossible && !is_reported {
        let message = format!(
            "{} is cloned, because pg_rewind was interrupted while it changed files, or the rewind kept failing.",
            postgres.me.pod()
        );
        postgres.note_event(CorrectionKind::RewindFailed, &message);
    }
}

/// `pg_rewind` would do this itself, but its checkpoint would remove the WAL that it then needs. And of a standby
/// that was shut down, it would see only the WAL that was replayed.
async fn recover_from_crash(postgres: &Postgres) -> anyhow::Result<Geometry> {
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
    Ok(control.geometry)
}

async fn run_pg_rewind(
    postgres: &Postgres,
    id: InstanceId,
    origin: &CopySource,
    geometry: Geometry,
    abandoned: oneshot::Receiver<()>,
) -> anyhow::Result<()> {
    let mut command = Command::new("pg_rewind");
    command.env("LC_ALL", "C").arg("-D").arg(&postgres.data);
    let conninfo = format!("{} application_name={REWIND_APPLICATION}", origin.conninfo);
    command.args(["--no-ensure-shutdown", "--progress", "--source-server", &conninfo]);
    let (mut meter, mut printed) = (postgres.progress.reader("copying"), RewindOutput::default());
    let unwanted = async {
        tokio::select! {
            _ = abandoned => {}
            () = copy_source::moves(postgres, origin) => {}
        }
    };
    postgres.rewinds.store(id, Rewind::Impossible).await?;
    let take = |line: &str| {
        printed.take(line);
        meter.take(line)
    };
    let ran = process::run_reading(command, take, unwanted).await;
    if ran.is_err() && !printed.has_begun {
        postgres.rewinds.store(id, Rewind::Possible).await?;
        if let Some(missing) = printed.missing_segment {
            download_wal(postgres, origin, geometry, &missing).await?;
        }
        return ran;
    }
    let end = async {
        ran?;
        // The histories say that it has diverged, so a rewind that did nothing has not helped.
        ensure!(printed.has_begun, "pg_rewind found nothing to rewind");
        let end = control::consistent_at(&postgres.data).await?;
        postgres.rewinds.store(id, Rewind::Done(end)).await.map(|()| end)
    };
    let end = end.await.inspect_err(|_| postgres.rewinds.set(id, Rewind::Impossible))?;
    postgres.rewinds.set(id, Rewind::Done(end));
    let (pod, primary) = (postgres.me.pod(), postgres.me.names().pod(origin.ordinal));
    let fork = printed.fork.map(|fork| format!(" after {fork}")).unwrap_or_default();
    let message = format!("{pod} had WAL{fork} that {primary} lacks, and was rewound to follow it.");
    tracing::info!("{message}");
    postgres.note_event(CorrectionKind::Rewound, &message);
    Ok(())
}

/// `pg_rewind` reads back to the last checkpoint before the fork, which a later one may have removed here. The
/// primary keeps that WAL in this instance's slot.
async fn download_wal(
    postgres: &Postgres,
    origin: &CopySource,
    geometry: Geometry,
    last: &str,
) -> anyhow::Result<()> {
    let primary = copy_source::files_of(postgres, origin);
    let kept_from = origin.upstream_info.slots.get(&postgres.me.ordinal).copied().unwrap_or_default();
    let first = geometry.file_name(Timeline(0), kept_from.0 / geometry.segment);
    let (wal, mut names) = (WalDir::of(&postgres.data).0, Vec::new());
    primary.download("pg_wal/", &mut names).await?;
    let is_needed = |name: &&str| is_segment(name) && name[8..] >= first[8..] && *name <= last;
    for name in String::from_utf8_lossy(&names).lines().filter(is_needed) {
        let partial = postgres.volume.own_file("segment.partial");
        if !tokio::fs::try_exists(wal.join(name)).await? {
            let mut file = tokio::fs::File::create(&partial).await?;
            if primary.download(&format!("pg_wal/{name}"), &mut file).await? {
                file.sync_all().await?;
                tokio::fs::rename(partial, wal.join(name)).await?;
            }
        }
    }
    Ok(())
}

/// What `pg_rewind --progress` has said so far.
#[derive(Debug, Default, PartialEq)]
struct RewindOutput {
    fork: Option<String>,
    /// It says how much it will copy just before it changes the first file.
    has_begun: bool,
    missing_segment: Option<String>,
}

impl RewindOutput {
    fn take(&mut self, line: &str) {
        self.has_begun |= line.contains("need to copy");
        if let Some((_, fork)) = line.split_once("servers diverged at WAL location ") {
            self.fork = Some(fork.trim().to_owned());
        }
        let missing = line.split_once("/pg_wal/").and_then(|(_, rest)| rest.split_once("\": No such file"));
        if let Some((name, _)) = missing.filter(|(name, _)| is_segment(name)) {
            self.missing_segment = Some(name.to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::{session::testing::TestServer, test_data::TestData};

    #[tokio::test]
    async fn pg_rewind_tells_the_wal_that_it_lacks_and_when_it_begins_to_change_files() {
        for major in [14, 18] {
            let old = TestServer::new(major, "wal_log_hints = on\nmin_wal_size = 2MB\nmax_wal_size = 1GB");
            let (copy, sockets) = (TestData::empty(major), old.dir.path().to_str().unwrap());
            copy.run(
                "pg_basebackup",
                &["-h", sockets, "-U", "postgres", "-D", "data", "-R", "-N", "-c", "fast"],
            );
            let new = TestServer::on(copy, major, "wal_log_hints = on\nwal_keep_size = 1GB");
            // As in a cluster, a slot holds the WAL that the standby has not got.
            let hold = "select pg_create_physical_replication_slot('standby', true); \
                select pg_replication_slot_advance('standby', pg_current_wal_flush_lsn())";
            old.session().await.run(hold).await.unwrap();
            new.session().await.run("select pg_promote()").await.unwrap();
            new.session().await.run("checkpoint").await.unwrap();
            old.session().await.run("create table public.t (); select pg_switch_wal()").await.unwrap();
            old.stop();

            let rewind = || {
                let source = format!("host={} user=postgres", new.dir.path().display());
                let arguments = ["-D", "data", "-N", "--progress", "--source-server", &source];
                let (output, mut printed) =
                    (old.output(Command::new("pg_rewind").args(arguments), ""), RewindOutput::default());
                String::from_utf8_lossy(&output.stderr).lines().for_each(|line| printed.take(line));
                (output.status.success(), printed)
            };
            let (wal, mut lacked) = (|server: &TestServer| server.data().join("pg_wal"), 0);
            loop {
                let (succeeded, printed) = rewind();
                assert!(printed.fork.is_some() && printed.has_begun == succeeded, "{major}: {printed:?}");
                if succeeded {
                    break;
                }
                let name = printed.missing_segment.unwrap();
                let (from, to) = (wal(&new).join(&name), wal(&old).join(&name));
                old.run("cp", &[from.to_str().unwrap(), to.to_str().unwrap()]);
                lacked += 1;
            }
            assert!(lacked > 0, "{major}: the shutdown checkpoint has removed no WAL");
        }
    }
}
