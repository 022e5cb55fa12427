//! The timeline history files in `pg_wal`, and which of their timelines the WAL has really reached.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use pgkeel_protocol::{History, Lsn, Position, Timeline};
use pgkeel_repository::{WalFile, parse_forks};

use super::{control::Control, wal::WalReader};
use crate::volume;

/// Heartbeats carry the history, so it is cut. An instance that is further behind is cloned.
const FORKS_TOLD: usize = 64;

pub struct WalDir(pub PathBuf);

impl WalDir {
    pub fn of(data: &Path) -> Self {
        Self(data.join("pg_wal"))
    }

    fn path(&self, timeline: Timeline) -> PathBuf {
        self.0.join(WalFile::History(timeline).to_string())
    }

    /// Every file that belongs to a timeline: its history, segments and partial segments.
    fn files(&self) -> anyhow::Result<Vec<(Timeline, PathBuf)>> {
        let entries = fs::read_dir(&self.0)?.collect::<Result<Vec<_>, _>>()?;
        let timeline = |name: &str| u32::from_str_radix(name.get(..8)?, 16).ok().map(Timeline);
        Ok(entries
            .iter()
            .filter_map(|entry| Some((timeline(entry.file_name().to_str()?)?, entry.path())))
            .collect())
    }

    /// The timelines that have a real history, and not just a placeholder.
    fn timelines(&self) -> anyhow::Result<Vec<Timeline>> {
        let is_real = |(timeline, path): &(Timeline, PathBuf)| {
            *path == self.path(*timeline) && path.metadata().is_ok_and(|file| file.len() > 0)
        };
        let mut timelines: Vec<_> =
            self.files()?.into_iter().filter(is_real).map(|(timeline, _)| timeline).collect();
        timelines.sort();
        Ok(timelines)
    }

    pub fn newest(&self) -> anyhow::Result<History> {
        self.history(self.timelines()?.pop().unwrap_or(Timeline(1)))
    }

    pub fn history(&self, current: Timeline) -> anyhow::Result<History> {
        if current == Timeline(1) {
            return Ok(History { forks: Vec::new(), current });
        }
        let path = self.path(current);
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let forks = parse_forks(&text).with_context(|| format!("{} is damaged", path.display()))?;
        Ok(History { forks, current })
    }

    /// Where the WAL ends. `replayed` is the end of a record that has been replayed, and saves reading
    /// everything since the last checkpoint.
    pub fn measure(&self, control: &Control, replayed: Option<Lsn>) -> anyhow::Result<(History, Lsn)> {
        let reader = |timeline| WalReader::new(&self.0, control.geometry, timeline);
        let (mut history, mut from) = (self.history(control.start.timeline)?, control.start.lsn);
        // A standby fetches a timeline's history before its WAL, and even if it has diverged from it.
        for timeline in
            self.timelines()?.into_iter().rev().take_while(|&later| later > control.start.timeline)
        {
            let later = self.history(timeline)?;
            let Some(&Position { lsn: fork, .. }) = later.forks.last() else { continue };
            if later.includes(control.start) && reader(timeline).has_record_at(fork)? {
                (history, from) = (later, fork);
                break;
            }
        }
        let replayed = replayed.filter(|&replayed| replayed > from);
        let end = reader(history.current).end_after(replayed.unwrap_or(from))?.or(replayed);
        volume::sync(&self.0)?;
        Ok((history, end.with_context(|| format!("pg_wal lacks the checkpoint at {}", control.start))?))
    }

    /// Whether a running standby may be aiming at a timeline after `current`.
    pub fn knows_later(&self, current: Timeline) -> anyhow::Result<bool> {
        Ok(self.timelines()?.last().is_some_and(|&newest| newest > current))
    }

    /// Removes what belongs to timelines that the WAL never reached. PostgreSQL would name such a timeline
    /// as the parent of the next, or refuse to start.
    pub fn forget_later(&self, current: Timeline) -> anyhow::Result<()> {
        for (_, path) in self.files()?.into_iter().filter(|(timeline, _)| *timeline > current) {
            fs::remove_file(path)?;
        }
        Ok(volume::sync(&self.0)?)
    }

    /// Makes the next promotion pick `timeline`. PostgreSQL takes the first number without a history file,
    /// and a follower asks for every file up to there, including those that a clone never received.
    pub fn reserve(&self, timeline: Timeline) -> anyhow::Result<()> {
        let History { forks, current } = self.newest()?;
        anyhow::ensure!(current < timeline, "timeline {timeline} is not after {current}");
        let ancestors: BTreeMap<_, _> =
            forks.iter().enumerate().map(|(at, fork)| (fork.timeline, &forks[..at])).collect();
        for earlier in (2..timeline.0).map(Timeline).filter(|&earlier| !self.path(earlier).exists()) {
            let text = ancestors.get(&earlier).map(|forks| print(forks)).unwrap_or_default();
            volume::replace_durably(&self.path(earlier), text.as_bytes())?;
        }
        Ok(())
    }
}

pub fn shorten(mut history: History) -> History {
    history.forks.drain(..history.forks.len().saturating_sub(FORKS_TOLD));
    history
}

pub fn print(forks: &[Position]) -> String {
    forks
        .iter()
        .map(|fork| format!("{}\t{}\tno recovery target specified\n", fork.timeline, fork.lsn))
        .collect()
}
