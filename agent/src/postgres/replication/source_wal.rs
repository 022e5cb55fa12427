//! Compares the last WAL of a standby cluster's copy with the source's, byte for byte.
//!
//! A source that went back on its timeline, and has written past the copy's end since, shows in nothing else. A WAL
//! receiver would overwrite the copy's last segment before PostgreSQL noticed.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
    time::{Duration, Instant},
};

use pgkeel_common::agent::standby::Source;
use pgkeel_protocol::{Lsn, Position};
use tokio::time::timeout;

use super::{source, upstream};
use crate::{
    postgres::{
        Postgres,
        layout::{control::Control, history::WalDir},
    },
    process,
};

/// A source that does not stream is asked every few seconds, and each comparison moves up to a segment.
const VALID_FOR: Duration = Duration::from_secs(30);

const TRANSFER: Duration = Duration::from_secs(300);

/// The last comparison that found no difference.
pub struct WalMatch {
    address: String,
    end: Position,
    at: Instant,
}

/// Only a difference counts. A source that has removed that WAL sends none, and one that streams was compared.
pub async fn differs_from(postgres: &Postgres, source: &Source, end: Position) -> bool {
    let upstream = postgres.mode.borrow().relay.as_ref().and_then(|relay| relay.upstream.clone());
    if upstream == source::upstream(postgres, source).ok()
        && upstream::received(postgres).await.is_ok_and(|(_, live)| live.is_some())
    {
        return false;
    }
    let compared = timeout(TRANSFER, compare_wal(postgres, source, end)).await.map_err(anyhow::Error::from);
    compared.flatten().unwrap_or_else(|error| {
        tracing::warn!(error = format!("{error:#}"), "cannot compare the last WAL with the source's");
        false
    })
}

async fn compare_wal(postgres: &Postgres, source: &Source, end: Position) -> anyhow::Result<bool> {
    let mut last = postgres.source_match.lock().await;
    let geometry = Control::read(&postgres.data).await?.geometry;
    let (segment, length) = (end.lsn.0 / geometry.segment, end.lsn.0 % geometry.segment);
    let is_known =
        |it: &WalMatch| it.address == source.address() && it.end == end && it.at.elapsed() < VALID_FOR;
    if length == 0 || last.as_ref().is_some_and(is_known) {
        return Ok(false);
    }
    let (scratch, name) = (postgres.dir.join("source-wal"), geometry.file_name(end.timeline, segment));
    let _usually_absent = fs::remove_dir_all(&scratch);
    fs::create_dir(&scratch)?;
    // `pg_receivewal` begins after the last segment that it finds.
    File::create(scratch.join(geometry.file_name(end.timeline, segment.saturating_sub(1))))?
        .set_len(geometry.segment)?;
    let mut receive = source::client(postgres, "pg_receivewal", source)?;
    receive.arg("-D").arg(&scratch).args(["--no-loop", "--no-sync"]);
    receive.arg(format!("--endpos={}", Lsn(end.lsn.0 - 1)));
    let differs = match process::run(receive).await {
        Err(error) if error.to_string().contains(&name[8..]) => Ok(false),
        Err(error) => Err(error),
        Ok(_) => {
            let (ours, complete) = (WalDir::of(&postgres.data).0.join(&name), scratch.join(&name));
            let theirs = if complete.exists() { complete } else { complete.with_extension("partial") };
            Ok(tokio::task::spawn_blocking(move || differ(&ours, &theirs, length)).await??)
        }
    };
    fs::remove_dir_all(&scratch)?;
    *last =
        matches!(differs, Ok(false)).then(|| WalMatch { address: source.address(), end, at: Instant::now() });
    differs
}

fn differ(one: &Path, other: &Path, length: u64) -> io::Result<bool> {
    let (mut one, mut other) = (File::open(one)?, File::open(other)?);
    let (mut ours, mut theirs) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    for start in (0..length).step_by(ours.len()) {
        let bytes = ours.len().min((length - start) as usize);
        one.read_exact(&mut ours[..bytes])?;
        other.read_exact(&mut theirs[..bytes])?;
        if ours[..bytes] != theirs[..bytes] {
            return Ok(true);
        }
    }
    Ok(false)
}
