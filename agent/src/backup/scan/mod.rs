//! Reads what the archive holds, fixes what it can, and removes what retention no longer needs.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::reason::Reason;
use pgkeel_protocol::{History, Lsn, Position};
use pgkeel_repository::{Archive, Backup, Catalogue, Error, Segment, segments_between};
use tokio::time::{Instant, sleep};

use super::{
    BackupInput,
    archiver::Archiver,
    failure::{ArchiveError, Failures},
    requests, upload_wal,
};

/// A scan lists every segment, so without a cause it comes once a window, within these bounds.
const MIN_SCAN_INTERVAL: Duration = Duration::from_secs(60);
const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(3600);
/// Another pod writes the verification results. They are read this often for a while, if the newest backup has none.
const VERIFICATION_POLL: Duration = Duration::from_secs(2);
const VERIFICATION_POLL_DURATION: Duration = Duration::from_secs(600);
const WATCHED: usize = 3;

fn window(backup_input: &BackupInput) -> Option<Duration> {
    backup_input.archiving.as_ref()?.window_seconds.map(Duration::from_secs)
}

impl Archiver<'_> {
    pub async fn scan(&self) -> Infallible {
        // Also if the repository takes no WAL: it may be full, and retention the cure.
        self.until(|state| (state.opened || state.upload_failures.reported().is_some()).then_some(())).await;
        tokio::select! {
            never = self.notice_changes() => never,
            never = self.scan_repeatedly() => never,
        }
    }

    /// An order that has left the configuration may have left a backup.
    async fn notice_changes(&self) -> Infallible {
        let key = |input: &BackupInput| (input.order().map(|order| order.id.clone()), window(input));
        let mut seen = key(&self.context.backup_inputs.borrow());
        loop {
            let next = self.context.until(|input| Some(key(input)).filter(|next| *next != seen)).await;
            if seen.0.is_some() || seen.1 != next.1 {
                self.stale.notify_one();
            }
            seen = next;
        }
    }

    async fn scan_repeatedly(&self) -> Infallible {
        let (mut has_filled_gaps, mut looks, mut newest) = (false, 0_u32, (None, Instant::now()));
        loop {
            let result = self.scan_once(&mut has_filled_gaps).await;
            self.update(|state| match &result {
                Ok(_) => state.scan_failures = Failures::default(),
                Err(archive_error) => state.scan_failures.extend(archive_error.clone()),
            });
            let is_broken = self.state.borrow().scanned.as_ref().is_some_and(|&(_, broken)| broken);
            let pause = match &result {
                // A standby may be filling the gap.
                Ok(_) if is_broken => {
                    looks += 1;
                    VERIFICATION_POLL.saturating_mul(looks).min(MIN_SCAN_INTERVAL)
                }
                Ok(_) => window(&self.context.backup_inputs.borrow())
                    .unwrap_or(MAX_SCAN_INTERVAL)
                    .clamp(MIN_SCAN_INTERVAL, MAX_SCAN_INTERVAL),
                Err(archive_error) if archive_error.lasting => MIN_SCAN_INTERVAL,
                Err(_) => self.state.borrow().scan_failures.pause(),
            };
            let verification = async {
                let Ok((archive, backups)) = &result else { return std::future::pending().await };
                let id = backups.last().map(|backup| backup.info.id.clone());
                if id != newest.0 {
                    newest = (id, Instant::now());
                }
                new_verification(archive, backups, newest.1 + VERIFICATION_POLL_DURATION).await;
            };
            tokio::select! {
                () = sleep(pause) => {}
                () = self.stale.notified() => {}
                () = verification => {}
            }
        }
    }

    async fn scan_once(&self, has_filled_gaps: &mut bool) -> Result<(Archive, Vec<Backup>), ArchiveError> {
        let archive = self.identity.archive(self.location).await?;
        let order = || requests::directory(self.context.backup_inputs.borrow().order()?).ok();
        // A backup that ends while the catalogue is read is in neither that nor the later input.
        let running_before = order();
        let (mut catalogue, mut archived) = self.read(&archive).await?;
        let mut outcome = Ok(());
        if !*has_filled_gaps {
            // This instance's slot may be younger than what the last primary left unarchived.
            outcome = self.fill_gaps(&archive, &mut catalogue, archived).await;
            *has_filled_gaps = outcome.is_ok();
        }
        let (window, running) = (window(&self.context.backup_inputs.borrow()), running_before.or_else(order));
        let pruning = catalogue.pruning(Timestamp::now(), window, running.as_ref());
        if !pruning.is_empty() {
            tracing::info!(backups = ?pruning.backups, segments = pruning.segments.len(), "applying retention");
            let explain =
                |error| ArchiveError::from(error).during("retention fails").because(Reason::RetentionFailed);
            outcome = outcome.and(archive.prune(&pruning).await.map_err(explain));
            (catalogue, archived) = self.read(&archive).await?;
        }
        self.update(|state| {
            expect(&mut catalogue, &self.history, archived, state.finished);
            let (status, keys) = catalogue.status_with(archive.keys());
            (state.scanned, state.keys) = (Some((status, catalogue.is_broken())), keys);
        });
        outcome.map(|()| (archive, catalogue.backups))
    }

    /// Also returns how far the catalogue should have all the WAL.
    async fn read(&self, archive: &Archive) -> Result<(Catalogue, Lsn), ArchiveError> {
        let archived = self.until(|state| state.archived).await;
        let mut catalogue = match archive.catalogue().await {
            // Someone has emptied the repository.
            Err(Error::Missing { .. }) => self.open().await?.catalogue().await?,
            catalogue => catalogue?,
        };
        // A primary that runs owes the archive the whole segment.
        if let Some(partial) = catalogue.partial_segment.take() {
            catalogue.segments.remove(&partial);
        }
        let (name, ours) = (archive.name(), self.history.current);
        let refusal = match catalogue.histories.keys().next_back() {
            _ if catalogue.info.system_id != self.identity.info.system_id => {
                "holds another database".to_owned()
            }
            Some(&theirs) if theirs > ours => format!(
                "has reached timeline {theirs}, and the database is on {ours}, as when volumes are rolled back"
            ),
            _ => return Ok((catalogue, archived)),
        };
        let message = format!("archive {name} {refusal}. Give spec.backup.repository another prefix or PVC");
        Err(ArchiveError::lasting(&message).because(Reason::ForeignArchive))
    }

    async fn fill_gaps(
        &self,
        archive: &Archive,
        catalogue: &mut Catalogue,
        archived: Lsn,
    ) -> Result<(), ArchiveError> {
        // The newest first: older ones are recycled sooner, and are worth nothing without it.
        for segment in lacking(catalogue, &self.history, archived).into_iter().rev() {
            let Some(packed) = upload_wal::pack(self.context.wal(), segment, self.size()).await? else {
                tracing::warn!(%segment, "the archive lacks a segment, and pg_wal no longer has it");
                break;
            };
            upload_wal::put(archive, &self.context.wal(), segment, self.size(), packed).await?;
            catalogue.segments.insert(segment, Timestamp::now());
        }
        Ok(())
    }
}

/// Ends when the verification result of one of the newest backups is no longer the one in `backups`.
async fn new_verification(archive: &Archive, backups: &[Backup], eager_until: Instant) {
    let is_awaited = backups.last().is_some_and(|newest| newest.verified.is_none());
    loop {
        sleep(if is_awaited && Instant::now() < eager_until { VERIFICATION_POLL } else { MIN_SCAN_INTERVAL })
            .await;
        for backup in backups.iter().rev().take(WATCHED) {
            if archive.verified(&backup.info.id).await.is_ok_and(|found| found != backup.verified) {
                return;
            }
        }
    }
}

/// The segments that are missing between the oldest backup on `history` and `archived`.
fn lacking(catalogue: &Catalogue, history: &History, archived: Lsn) -> Vec<Segment> {
    let spans = catalogue.backups.iter().filter_map(|backup| backup.info.wal);
    let ours = spans.filter(|span| history.includes(Position { timeline: span.timeline, lsn: span.end_lsn }));
    let from = ours.map(|span| span.start_lsn).min().unwrap_or(archived);
    let mut segments = segments_between(history, from, archived, catalogue.info.wal_segment_size);
    segments.retain(|segment| !catalogue.segments.contains_key(segment));
    segments
}

/// Adds what is still on its way, up to the open segment. Then the catalogue is judged against the present: WAL
/// that is missing at its very end is a gap too, and a backlog is none.
fn expect(catalogue: &mut Catalogue, history: &History, archived: Lsn, finished: Lsn) {
    let coming = segments_between(history, archived, Lsn(finished.0 + 1), catalogue.info.wal_segment_size);
    catalogue.segments.extend(coming.into_iter().map(|segment| (segment, Timestamp::UNIX_EPOCH)));
    catalogue.histories.insert(history.current, history.clone());
}

#[cfg(test)]
mod tests;
