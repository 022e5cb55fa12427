//! `pgkeel-agent verify`: restores one backup into scratch space, checks it, and leaves a result.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, anyhow};
use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{
    agent::{
        backup::{Location, VerifyOutcome, VerifyResult},
        pod::{DATA_DIR, RUN_DIR},
    },
    conditions::shortened,
};
use pgkeel_protocol::{History, Timeline};
use pgkeel_repository::{
    Archive, ArchiveName, BackupId, Error, Replay, Repository, SegmentSize, Span, Verified, WalFile,
    parse_history, segments_between,
};
use tokio::time::Instant;

use super::{
    Workspace, amcheck, check_major,
    damage::{Damage, blame, is_damage},
    dump,
    offline::ServerFlags,
    physical::Recovery,
    server,
    workspace::remove_dir,
};
use crate::progress::{Meter, kilobytes};

/// The kubelet keeps 4096 bytes, and JSON may double these.
const MESSAGE_BYTES: usize = 1800;

#[derive(clap::Args)]
pub struct Flags {
    /// A file with the repository's location, as JSON.
    #[arg(long, value_name = "FILE")]
    location: PathBuf,
    /// The archive's whole name.
    #[arg(long)]
    archive: ArchiveName,
    /// The id of a backup or a dump.
    #[arg(long, value_name = "ID")]
    backup: BackupId,
    /// A directory with room for the database.
    #[arg(long, value_name = "FOLDER", default_value = DATA_DIR)]
    scratch: PathBuf,
    /// A directory for PostgreSQL's socket.
    #[arg(long, value_name = "FOLDER", default_value = RUN_DIR)]
    run_dir: PathBuf,
    /// Where the result goes, as JSON.
    #[arg(long, value_name = "FILE", default_value = "/dev/termination-log")]
    finding: PathBuf,
    #[command(flatten)]
    server: ServerFlags,
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let result = match open(&flags).await {
        Ok(archive) => verify(&flags, &archive).await,
        Err(error) => result(VerifyOutcome::Inconclusive, &format!("{error:#}")),
    };
    tracing::info!(outcome = ?result.outcome, result = result.message, "verified");
    fs::write(&flags.finding, serde_json::to_vec(&result)?)
        .with_context(|| format!("cannot write {}", flags.finding.display()))
}

async fn open(flags: &Flags) -> anyhow::Result<Archive> {
    let path = flags.location.display();
    let json = fs::read(&flags.location).with_context(|| format!("cannot read {path}"))?;
    // The parser's message can quote the key.
    let location: Location =
        serde_json::from_slice(&json).map_err(|_| anyhow!("{path} holds no location"))?;
    let repository = Repository::open(&location).await?.retrying();
    // Only a listing tells a missing bucket from a missing object.
    repository.archives().await?;
    Ok(repository.archive(flags.archive.clone()))
}

async fn verify(flags: &Flags, archive: &Archive) -> VerifyResult {
    let data = flags.scratch.join("pgkeel-verify");
    let work = async |workspace: &Workspace| check(workspace, archive, &flags.backup).await;
    let found = match flags.server.with_workspace(&data, &flags.run_dir, work).await {
        Ok(done) => result(VerifyOutcome::Sound, &done),
        Err(error) if is_damage(&error) => {
            let noted = note_in_parent(archive, &flags.backup, &error).await;
            let failure = noted.err().map(|it| format!(". That cannot be noted in its full backup: {it}"));
            result(VerifyOutcome::Damaged, &format!("{error:#}{}", failure.unwrap_or_default()))
        }
        Err(error) => result(VerifyOutcome::Inconclusive, &format!("{error:#}")),
    };
    let _only_litter = remove_dir(&data);
    if found.outcome == VerifyOutcome::Inconclusive {
        return found;
    }
    let verified = Verified::new(found.outcome, found.message.clone(), Timestamp::now());
    match (archive.record(&flags.backup, &verified).await, found.outcome) {
        (Ok(()), _) => found,
        // Retention and status go by the repository's note, so this is worth another try.
        (Err(error), VerifyOutcome::Sound) => result(
            VerifyOutcome::Inconclusive,
            &format!("the backup is sound, but that cannot be noted: {error}"),
        ),
        (Err(error), outcome) => {
            result(outcome, &format!("{}. That cannot be noted: {error}", found.message))
        }
    }
}

/// If an increment's damage lies in its full backup, no later increment may build on that.
async fn note_in_parent(archive: &Archive, id: &BackupId, damage: &anyhow::Error) -> Result<(), Error> {
    let Some(Error::Damaged { object, .. } | Error::Missing { object }) = damage.downcast_ref() else {
        return Ok(());
    };
    let is_in = |backup: &BackupId| Path::new(object).starts_with(archive.name().backup_dir(backup));
    if is_in(id) {
        return Ok(());
    }
    let backup = archive.backup(id).await?;
    let Some(parent) = backup.parent().filter(|parent| is_in(parent)) else { return Ok(()) };
    let found = result(VerifyOutcome::Damaged, &format!("the verification of {id} found that {damage:#}"));
    archive.record(parent, &Verified::new(found.outcome, found.message, Timestamp::now())).await
}

/// Returns what was done.
async fn check(workspace: &Workspace, archive: &Archive, id: &BackupId) -> anyhow::Result<String> {
    let (info, backup) = (&archive.info().await?, &archive.backup(id).await?);
    check_major(backup.method, backup.major, workspace.major)
        .with_context(|| format!("cannot verify {id}"))?;
    workspace.on_disk(|workspace| remove_dir(&workspace.data)).await?;
    workspace.prepare().await?;
    let mut object = archive.name().data(id, backup.method);
    let (_server, done) = match backup.wal {
        Some(span) => {
            let replay = &replay(archive, span, info.wal_segment_size).await?;
            let recovery = Recovery { workspace, archive, info, backup, replay };
            object = recovery.object();
            recovery.unpack().await?;
            check_manifest(workspace, &object).await?;
            let done = "restored, checked against its manifest, recovered, and checked with pg_amcheck";
            (recovery.become_consistent().await?, done)
        }
        None => {
            let server = dump::load(workspace, &object, archive.download(backup).await?).await?;
            (server, "loaded, and checked with pg_amcheck")
        }
    };
    workspace.tell("checking tables and indexes");
    Ok(format!("{done}{}", amcheck::check(workspace, &object).await?))
}

/// Just the WAL that makes the backup consistent.
async fn replay(archive: &Archive, span: Span, size: SegmentSize) -> anyhow::Result<Replay> {
    let history = match span.timeline {
        current @ Timeline(1) => History { forks: Vec::new(), current },
        current => {
            let file = WalFile::History(current);
            let damaged = || Damage(format!("{} is damaged: it holds no history", archive.name().wal(file)));
            parse_history(current, &String::from_utf8_lossy(&archive.get_wal(file).await?))
                .ok_or_else(damaged)?
        }
    };
    let segments = segments_between(&history, span.start_lsn, span.end_lsn, size);
    Ok(Replay { history, segments, gap: None })
}

/// The WAL is left to recovery, which checks every record.
async fn check_manifest(workspace: &Workspace, object: &str) -> anyhow::Result<()> {
    const DOING: &str = "checking the files against the manifest";
    workspace.tell(DOING);
    let mut command = Command::new("pg_verifybackup");
    let verbosity = if workspace.major >= 16 { "--progress" } else { "--quiet" };
    command.args(["--no-parse-wal", "--exit-on-error", verbosity]).arg(&workspace.data);
    let mut meter = Meter::new(Instant::now());
    let is_progress = |line: &str| {
        let Some((done, total)) = kilobytes(line) else { return false };
        workspace.tell_progress(DOING, meter.share(done, total, Instant::now()), None);
        true
    };
    match server::run_for_errors_without(command, Stdio::null(), is_progress).await? {
        Some(errors) => Err(blame(&format!("{object} does not match its manifest"), &errors)),
        None => Ok(()),
    }
}

fn result(outcome: VerifyOutcome, message: &str) -> VerifyResult {
    let message = message.replace(char::is_control, " ");
    VerifyResult { outcome, message: shortened(&message, MESSAGE_BYTES) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_told_from_a_complaint() {
        assert_eq!(kilobytes("100/2000 kB (5%) verified"), Some((100, 2000)));
        assert_eq!(kilobytes("pg_verifybackup: error: checksum mismatch for file \"1/2 kB (\""), None);
    }

    #[test]
    fn a_finding_fits_a_termination_message_whatever_it_quotes() {
        for text in ["\"", "\u{1}", "é", "a€"] {
            let found = result(VerifyOutcome::Inconclusive, &(text.repeat(5000) + "the cause"));
            let json = serde_json::to_vec(&found).unwrap();
            assert!(found.message.ends_with("the cause"));
            assert!((500..4096).contains(&json.len()), "{text:?}: {}", json.len());
        }
    }
}
