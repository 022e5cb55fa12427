//! Archives the last WAL of a primary that stops with no successor, as for hibernation or a major upgrade.
//!
//! It runs after PostgreSQL's shutdown, so no commit can follow it, and no client or standby waits for it.

use std::{
    io::{self, Read},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use k8s_openapi::jiff::Timestamp;
use pgkeel_common::agent::{
    FORMAT,
    backup::{ArchiveReport, FinalArchive, Location},
};
use pgkeel_protocol::{History, Lsn, Member, Position, Record};
use pgkeel_repository::{
    Archive, PackedWal, Segment, SegmentSize, VERSION, WalFile, Watermark, segments_between,
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{BackupInput, Identity, failure::ArchiveError, segment::SegmentReader, upload_wal, wal_switch};
use crate::{
    channel::until,
    kube::record::RecordStore,
    postgres::{
        Postgres,
        layout::{control::Control, history::WalDir},
    },
};

/// Together with PostgreSQL's shutdown, these stay inside the pod's grace period.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(8);
const LIST_TIMEOUT: Duration = Duration::from_secs(2);
const NOTE_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(5);

/// For the agent's exit. It notes the outcome beside the leader record.
pub async fn archive_last_wal(
    postgres: &Postgres,
    records: &RecordStore,
    backup_input: BackupInput,
    record: Option<&Record>,
    me: Member,
) {
    let led_last = record.filter(|record| backup_input.last_to_leave && record.last_primary() == Some(me));
    let Some((record, location)) = led_last.zip(backup_input.location()) else { return };
    let Some(system) = record.system else { return };

    let late = format!("the repository did not take it within {} s", UPLOAD_TIMEOUT.as_secs());
    let stored = timeout(UPLOAD_TIMEOUT, upload_last_wal(postgres, location)).await;
    let mut report = ArchiveReport { location: Some(location.fingerprint()), ..ArchiveReport::default() };
    match stored.unwrap_or_else(|_| Err(ArchiveError::passing(&late))) {
        Ok(archive) => {
            let catalogue = timeout(LIST_TIMEOUT, archive.catalogue()).await.ok().and_then(Result::ok);
            report.contents = catalogue.map(|catalogue| catalogue.status_with(archive.keys()).0);
            tracing::info!("the last WAL is archived");
        }
        Err(ArchiveError { problem, .. }) => {
            tracing::warn!(error = problem.message, "the last WAL is not archived");
            report.problem = Some(problem);
        }
    }
    let note = FinalArchive { version: FORMAT, system, primary: me, timeline: record.timeline, report };
    let patch = json!({"data": {FinalArchive::KEY: json!(note).to_string()}});
    if let Err(error) =
        timeout(NOTE_TIMEOUT, records.map.patch(patch)).await.unwrap_or_else(|late| Err(late.into()))
    {
        tracing::warn!(error = format!("{error:#}"), "cannot note what became of the last WAL");
    }
}

/// The note no longer holds once this instance takes writes.
pub async fn remove_note(records: Arc<RecordStore>, backup_inputs: watch::Receiver<BackupInput>) {
    until(backup_inputs, |input| input.role.filter(|role| role.leads)).await;
    let maps = records.map.subscribe();
    let is_there =
        || maps.borrow().iter().flat_map(|map| &map.data).any(|it| it.contains_key(FinalArchive::KEY));
    while is_there() && records.map.patch(json!({"data": {FinalArchive::KEY: null}})).await.is_err() {
        sleep(RETRY).await;
    }
}

pub async fn upload_last_wal(postgres: &Postgres, location: &Location) -> Result<Archive, ArchiveError> {
    let control = Control::read(&postgres.data).await?;
    if control.state != "shut down" {
        return Err(ArchiveError::passing("PostgreSQL did not shut down cleanly"));
    }
    let (wal, identity) = (WalDir::of(&postgres.data), Identity::on_disk(postgres, &control).await?);
    let size = identity.info.wal_segment_size;
    let (archive, history) = (identity.open(location).await?, wal.history(control.start.timeline)?);
    store_rest(&archive, &wal, &history, control.start.lsn, size).await?;
    Ok(archive)
}

/// Stores what the archive lacks of the WAL before the shutdown checkpoint, which begins at `end`.
async fn store_rest(
    archive: &Archive,
    wal: &WalDir,
    history: &History,
    end: Lsn,
    size: SegmentSize,
) -> Result<(), ArchiveError> {
    let open = Segment::containing(history.current, end, size);
    let is_local = |segment| SegmentReader::open(&wal.0, segment, size).is_ok_and(|source| source.is_some());
    let (mut lacking, mut from) = (Vec::new(), open.start(size));
    while let Some(segment) =
        segments_between(history, Lsn(from.0.saturating_sub(size.bytes())), from, size).pop()
        && is_local(segment)
        && !archive.has_wal(WalFile::Segment(segment)).await?
    {
        lacking.push(segment);
        from = segment.start(size);
    }
    upload_wal::store_history(archive, history).await?;
    for segment in lacking.into_iter().rev() {
        let packed = upload_wal::pack(WalDir(wal.0.clone()), segment, size)
            .await?
            .context("a segment has left pg_wal")?;
        upload_wal::put(archive, wal, segment, size, packed).await?;
    }

    let mut lsn = open.start(size);
    if wal_switch::has_work(&wal.0, open, size, end).context("cannot read the last segment")? {
        let source =
            SegmentReader::open(&wal.0, open, size).ok().flatten().context("cannot read the last segment")?;
        // What follows in a recycled file is old WAL, which compresses badly.
        let content = source.take(end.0 - lsn.0).chain(io::repeat(0)).take(size.bytes());
        archive.put_partial(PackedWal::new(WalFile::Segment(open), content).await?).await?;
        lsn = open.end(size);
    }
    // Status has whole seconds, and no primary starts within this one.
    let time = Timestamp::from_second(Timestamp::now().as_second() + 1).context("the clock is wrong")?;
    let position = Position { timeline: history.current, lsn };
    Ok(archive.set_watermark(&Watermark { version: VERSION, time, position, expires: None }).await?)
}

#[cfg(test)]
mod tests {
    use std::{fs::File, os::unix::fs::FileExt};

    use pgkeel_protocol::{SystemId, Timeline};
    use pgkeel_repository::{ArchiveInfo, Repository};

    use super::*;

    const BYTES: u64 = 1 << 20;

    #[tokio::test]
    async fn the_backlog_and_the_open_segment_are_stored_and_that_segment_can_be_finished_later() {
        let (folder, pg_wal) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (size, wal) = (SegmentSize::new(BYTES).unwrap(), WalDir(pg_wal.path().to_owned()));
        let segment = |number: u64| Segment::containing(Timeline(1), Lsn(number * BYTES), size);
        for number in 2..=5 {
            let file = File::create(wal.0.join(segment(number).to_string())).unwrap();
            file.write_all_at(&vec![7; BYTES as usize], 0).unwrap();
            file.write_all_at(&(number * BYTES).to_ne_bytes(), 8).unwrap();
        }
        let location = Location::Directory(folder.path().display().to_string());
        let archive = Repository::open(&location).await.unwrap().archive("prod.shop.7".parse().unwrap());
        let (namespace, cluster, system_id) = ("prod".into(), "shop".into(), SystemId(7));
        let info = ArchiveInfo {
            version: VERSION,
            system_id,
            major: 17,
            namespace,
            cluster,
            wal_segment_size: size,
        };
        archive.create(&info).await.unwrap();
        archive.put_wal(WalFile::Segment(segment(3)), vec![1; BYTES as usize]).await.unwrap();

        let (history, stopped) = (History { forks: Vec::new(), current: Timeline(1) }, Timestamp::now());
        store_rest(&archive, &wal, &history, Lsn(5 * BYTES + 500), size).await.unwrap();
        let catalogue = archive.catalogue().await.unwrap();
        assert_eq!(Vec::from_iter(catalogue.segments.into_keys()), [3, 4, 5].map(segment));
        assert_eq!(catalogue.partial_segment, Some(segment(5)));
        let Watermark { time, position, expires, .. } = catalogue.watermark.unwrap();
        assert!(time > stopped && position.lsn == Lsn(6 * BYTES) && expires.is_none());

        store_rest(&archive, &wal, &history, Lsn(6 * BYTES), size).await.unwrap();
        let catalogue = archive.catalogue().await.unwrap();
        assert_eq!((catalogue.partial_segment, catalogue.leftovers.len()), (None, 1));
    }
}
