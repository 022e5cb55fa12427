//! How far PostgreSQL has come with the WAL on its own volume: after a crash, a rewind or a clone that took hours.

use std::{fs, path::Path, time::Duration};

use tokio::time::Instant;

use super::process_titles::{self, Title};
use crate::postgres::{
    Postgres,
    copy_progress::ProgressReader,
    layout::{disk_usage, history::WalDir, wal::is_segment},
};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Recovery {
    /// The segments that were left at the first look, without their timelines.
    backlog: Option<(Vec<String>, ProgressReader)>,
    looked: Option<Instant>,
}

impl Recovery {
    /// For a server that neither leads nor streams.
    pub async fn look(&mut self, postgres: &Postgres) -> Option<()> {
        let now = Instant::now();
        if self.looked.is_some_and(|looked| now - looked < INTERVAL) {
            return None;
        }
        self.looked = Some(now);
        let backends = process_titles::backends(postgres).ok()?;
        let segment = backends.iter().find_map(|backend| match Title::of(backend) {
            Title::Startup(segment) => Some(segment?[8..].to_owned()),
            _ => None,
        })?;
        if self.backlog.is_none() {
            let (wal, first) = (WalDir::of(&postgres.data).0, segment.clone());
            let left = tokio::task::spawn_blocking(move || segments_from(&wal, &first)).await.ok()?;
            self.backlog = Some((left, postgres.progress.reader("replaying WAL of at most")));
        }
        let ((left, reader), kilobytes) =
            (self.backlog.as_mut()?, disk_usage::room(postgres).ok()?.segment / 1024);
        let done = left.partition_point(|name| *name < segment) as u64;
        // One that only waits for WAL stays where it was.
        (done > 0).then(|| reader.show(done * kilobytes, left.len() as u64 * kilobytes, now))
    }
}

/// Segments that are recycled for later use cannot be told from the rest by their names.
fn segments_from(wal: &Path, first: &str) -> Vec<String> {
    let names =
        fs::read_dir(wal).into_iter().flatten().flatten().filter_map(|it| it.file_name().into_string().ok());
    let mut left: Vec<_> = names.filter(|name| is_segment(name)).map(|name| name[8..].to_owned()).collect();
    left.retain(|name| name.as_str() >= first);
    left.sort();
    left.dedup();
    left
}
