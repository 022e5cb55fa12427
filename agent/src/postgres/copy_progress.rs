//! How far a clone, a rewind or a recovery has come, for the report.

use tokio::{sync::watch, time::Instant};

use crate::{
    channel::send_if_changed,
    progress::{Meter, SHORTEST_INTERVAL, kilobytes},
};

/// What the page cache has taken in can take the disk much longer.
pub const SYNCING: &str = "waiting for the disk to take the rest";

#[derive(Clone, Default)]
pub struct CopyProgress(watch::Sender<Option<String>>);

impl CopyProgress {
    pub fn get(&self) -> Option<String> {
        self.0.borrow().clone()
    }

    /// `verb` is such as "copying".
    pub fn reader(&self, verb: impl Into<String>) -> ProgressReader {
        ProgressReader { shown: self.0.clone(), verb: verb.into(), remark: String::new(), began: None }
    }

    /// Shown until the result is dropped.
    pub fn doing(&self, what: &str) -> ProgressReader {
        self.0.send_replace(Some(what.to_owned()));
        self.reader(what)
    }
}

pub fn size(bytes: u64) -> String {
    match bytes >> 20 {
        megabytes @ ..10_000 => format!("{megabytes} MiB"),
        megabytes => format!("{} GiB", megabytes >> 10),
    }
}

/// The progress is withdrawn when this is dropped.
pub struct ProgressReader {
    shown: watch::Sender<Option<String>>,
    verb: String,
    remark: String,
    /// The first line comes after the primary's checkpoint, whose time says nothing of the rate.
    began: Option<(Instant, Meter)>,
}

impl ProgressReader {
    /// `remark` follows the estimate.
    pub fn with_remark(mut self, remark: &str) -> Self {
        remark.clone_into(&mut self.remark);
        self
    }

    /// Says whether the line, of `pg_basebackup` or `pg_rewind`, told its progress.
    pub fn take(&mut self, line: &str) -> bool {
        self.take_at(line, Instant::now())
    }

    fn take_at(&mut self, line: &str, now: Instant) -> bool {
        let Some((done, total)) = kilobytes(line) else { return false };
        if done < total {
            self.show(done, total, now);
        } else {
            send_if_changed(&self.shown, Some(SYNCING.to_owned()));
        }
        true
    }

    /// In kilobytes.
    pub fn show(&mut self, done: u64, total: u64, now: Instant) {
        let (began, meter) = self.began.get_or_insert_with(|| (now, Meter::new(now)));
        if now - *began >= SHORTEST_INTERVAL {
            let (size, share) = (size(total.saturating_mul(1024)), meter.share(done, total, now));
            send_if_changed(&self.shown, Some(format!("{} {size}, {share}{}", self.verb, self.remark)));
        }
    }
}

impl Drop for ProgressReader {
    fn drop(&mut self) {
        self.shown.send_replace(None);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_long_copy_shows_an_estimate_until_it_ends_and_a_short_one_nothing() {
        let progress = CopyProgress::default();
        let mut reader = progress.reader("copying");
        assert!(!reader.take("waiting for checkpoint") && reader.take("     0/2147483648 kB (0%) copied"));
        assert_eq!(progress.get(), None);

        reader.take_at(
            "73242188/2147483648 kB (3%), 0/2 tablespaces",
            Instant::now() + Duration::from_secs(600),
        );
        assert_eq!(progress.get().unwrap(), "copying 2048 GiB, 3%, about 4.7 h left");
        drop(reader);
        assert_eq!(progress.get(), None);
    }
}
