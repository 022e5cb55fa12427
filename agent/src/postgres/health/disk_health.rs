//! Tells a slow disk from one that has stalled or failed, also while no client writes.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use pgkeel_common::{agent::Problem, reason::Reason};
use rustix::io::Errno;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};

use crate::{channel::send_if_changed, postgres::Postgres};

/// On the volume. What it holds means nothing.
pub const PROBE_FILE: &str = "probe";
const INTERVAL: Duration = Duration::from_secs(2);
const STALLED_AFTER: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DiskHealth {
    #[default]
    Working,
    /// Our write is late, and the device completes others.
    Slow,
    Stalled,
    Failed(String),
}

impl DiskHealth {
    pub fn is_faulty(&self) -> bool {
        matches!(self, Self::Stalled | Self::Failed(_))
    }

    pub fn problem(&self, pvc: &str) -> Option<Problem> {
        let (reason, what) = match self {
            Self::Working | Self::Slow => return None,
            Self::Stalled => (Reason::DiskStalled, "completes no write".to_owned()),
            Self::Failed(error) => (Reason::DiskFailed, format!("cannot be written: {error}")),
        };
        let message = format!(
            "the disk of PVC {pvc} {what}. Check the volume and its node. Deleting the pod mounts it again"
        );
        Some(Problem { reason, message })
    }
}

pub async fn watch(postgres: Arc<Postgres>) {
    loop {
        let path = postgres.volume.own_file(PROBE_FILE);
        let mut probe = spawn_blocking(move || probe(&path));
        let (mut progress, mut advanced) = (DiskProgress::default(), Instant::now());
        let result = loop {
            if let Ok(result) = timeout(INTERVAL / 2, &mut probe).await {
                break result;
            }
            if progress.works(&postgres) {
                advanced = Instant::now();
            }
            let is_stalled = advanced.elapsed() >= STALLED_AFTER;
            let health = if is_stalled { DiskHealth::Stalled } else { DiskHealth::Slow };
            send_if_changed(&postgres.disk_health, health);
        };
        send_if_changed(&postgres.disk_health, judge(result.unwrap_or(Ok(()))));
        sleep(INTERVAL).await;
    }
}

pub fn probe(path: &Path) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    file.write_all_at(&[1; 512], 0)?;
    file.sync_data()
}

/// A full volume, or a lack of file descriptors, is not the disk's fault.
fn judge(result: io::Result<()>) -> DiskHealth {
    const FAULTS: [Errno; 6] =
        [Errno::IO, Errno::ROFS, Errno::SHUTDOWN, Errno::STALE, Errno::UCLEAN, Errno::NOTCONN];
    match result {
        Err(error) if Errno::from_io_error(&error).is_some_and(|errno| FAULTS.contains(&errno)) => {
            DiskHealth::Failed(error.to_string())
        }
        _ => DiskHealth::Working,
    }
}

/// The number of the device that holds a file system. It is looked up once, since that may hang later.
pub fn device_of(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.dev())
}

/// The count of the writes that the volume's device has completed. A volume that is no block device has none.
#[derive(Default)]
pub struct DiskProgress(Option<u64>);

impl DiskProgress {
    /// Whether the count has risen since the last call.
    pub fn works(&mut self, postgres: &Postgres) -> bool {
        let device = (rustix::fs::major(postgres.device), rustix::fs::minor(postgres.device));
        let now =
            fs::read_to_string("/proc/diskstats").ok().and_then(|stats| completed_writes(&stats, device));
        std::mem::replace(&mut self.0, now).is_some_and(|before| Some(before) != now)
    }
}

fn completed_writes(diskstats: &str, (major, minor): (u32, u32)) -> Option<u64> {
    diskstats.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().take(8).collect();
        let [of_major, of_minor, _name, _, _, _, _, writes] = fields[..] else { return None };
        (of_major.parse() == Ok(major) && of_minor.parse() == Ok(minor)).then(|| writes.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_of_the_disk_itself_is_a_failure() {
        let failed = judge(Err(Errno::ROFS.into())).problem("data-shop-0").unwrap();
        assert_eq!(failed.reason, Reason::DiskFailed);
        assert!(
            failed.message.contains("data-shop-0 cannot be written: Read-only file system"),
            "{failed:?}"
        );
        for errno in [Errno::NOSPC, Errno::MFILE, Errno::NOENT] {
            assert_eq!(judge(Err(errno.into())), DiskHealth::Working);
        }
    }

    #[test]
    fn the_count_of_writes_is_that_of_the_volumes_own_device() {
        let stats = "   7       1 loop1 1 2 3 4 55 6 7 8 0 1 2\n   7      10 loop10 1 2 3 4 99 6 7 8 0 1 2\n";
        assert_eq!((completed_writes(stats, (7, 10)), completed_writes(stats, (0, 41))), (Some(99), None));
    }
}
