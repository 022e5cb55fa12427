//! Measures the volume, for the limits on WAL and for the report. [`pgkeel_common::budget`] shares it out.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use pgkeel_common::budget::{self, Budget, DEFAULT_SEGMENT, Room, Space};
use tokio::{
    sync::watch,
    task::{JoinSet, spawn_blocking},
    time::sleep,
};

use super::{history::WalDir, wal::is_segment};
use crate::postgres::{
    Postgres, bootstrap::partial_clone::PartialClone, checkpoint, maintenance::MaintenanceStatus,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// Space must stay free this long to count, or each large sort would cost two reloads.
const RISE_DELAY: Duration = Duration::from_secs(60);
/// Adding up a PVC's files is slow on a network file system, so it rests this many times as long as it took.
const WALK_REST_FACTOR: u32 = 20;
const LEAST_WALK_REST: Duration = Duration::from_secs(5);

/// The room that the settings are made from. Each change reloads PostgreSQL, so it follows measurements in steps.
#[derive(Clone, Copy, Debug)]
pub struct SteadyRoom {
    room: Room,
    more_since: Option<Instant>,
}

impl SteadyRoom {
    fn new(room: Room) -> Self {
        Self { room, more_since: None }
    }

    /// Less room and another volume count at once. What is ignored is well within the margin.
    fn follow(self, measured: Room, now: Instant) -> Self {
        let Self { room, more_since } = self;
        let step = (room.margin() / 4).max(room.segment);
        if !budget::is_same_size(room.volume, measured.volume) || room.segment != measured.segment {
            Self::new(measured)
        } else if room.for_wal.abs_diff(measured.for_wal) <= step {
            Self::new(room)
        } else if measured.for_wal < room.for_wal || more_since.is_some_and(|since| now >= since + RISE_DELAY)
        {
            Self::new(measured)
        } else {
            Self { room, more_since: more_since.or(Some(now)) }
        }
    }
}

struct Measurement {
    space: Space,
    room: Room,
    /// The size of `pg_wal`.
    wal: u64,
}

/// It reads the disk only before the first measurement, since failovers wait for it.
pub fn room(postgres: &Postgres) -> io::Result<Room> {
    let steady = *postgres.steady_room.borrow();
    steady.map_or_else(|| Ok(measure(postgres, || Ok(0))?.room), |steady| Ok(steady.room))
}

/// What the PVC has free, with what `reusable` takes. On a shared file system, it adds up all files.
pub fn free(postgres: &Postgres, reusable: &Path) -> io::Result<u64> {
    let of_pvc = measure(postgres, || data_size(&postgres.data, &mut None))?.space.free;
    Ok(of_pvc.min(postgres.volume.space()?.free).saturating_add(tree_size(reusable, &postgres.data)?))
}

/// `data` gives the size of all files but WAL. It is called only on a shared file system.
fn measure(postgres: &Postgres, data: impl FnOnce() -> io::Result<u64>) -> io::Result<Measurement> {
    // WAL first: a checkpoint that removes segments in between must not look like data that grew.
    let (wal, segment) = wal_size(&WalDir::of(&postgres.data).0)?;
    let space = postgres.volume.space()?;
    let room = Room::of_file_system(space, wal, segment);
    let capacity = postgres.setup().config.volume_bytes.get(&postgres.me.ordinal.0).copied();
    let Some(total) = capacity.filter(|capacity| space.is_shared(*capacity)) else {
        return Ok(Measurement { space, room, wal });
    };
    let data = data()?;
    let free = total.saturating_sub(data).saturating_sub(wal);
    Ok(Measurement { space: Space { total, free }, room: room.within(total, data), wal })
}

/// Takes a measurement in. Says whether the limits have fallen below what `pg_wal` holds.
fn note_room(postgres: &Postgres, Measurement { room, wal, .. }: &Measurement) -> bool {
    let before = *postgres.steady_room.borrow();
    let after = before.map_or(SteadyRoom::new(*room), |before| before.follow(*room, Instant::now()));
    postgres.steady_room.send_replace(Some(after));
    let Some(before) = before.filter(|before| before.room != after.room) else { return false };
    let budget = Budget::new(after.room, &postgres.setup().config.parameters);
    tracing::info!(settings = ?budget.settings(), "the limits on WAL follow the volume's free space");
    after.room.for_wal < before.room.for_wal && *wal > budget.wal()
}

/// Only a checkpoint applies a lower limit, and the next one may be minutes away.
async fn release_wal(postgres: Arc<Postgres>) {
    let released = async {
        postgres.loaded().await?;
        checkpoint::take().await
    };
    if let Err(error) = released.await {
        tracing::debug!(error = format!("{error:#}"), "cannot release WAL with a checkpoint");
    }
}

/// Keeps [`room`] and the low-disk flag current. It never ends.
pub async fn watch(postgres: Arc<Postgres>, maintenance: watch::Sender<MaintenanceStatus>) {
    let (mut walk, mut checkpoints) = (None, JoinSet::new());
    loop {
        let measuring = postgres.clone();
        let measured = spawn_blocking(move || {
            let measurement = measure(&measuring, || data_size(&measuring.data, &mut walk))?;
            io::Result::Ok((measurement, walk, PartialClone::of(&measuring.volume).exists()))
        });
        match measured.await.map_err(io::Error::from).flatten() {
            Ok((measurement, walked, is_cloning)) => {
                walk = walked;
                // A second copy goes again, and must not make the volumes grow.
                let has_two_copies = postgres.copying.try_lock().is_err()
                    || is_cloning
                    || postgres.volume.own_file(crate::volume::RESTORE).exists();
                maintenance.send_if_modified(|status| {
                    let low = measurement.space.nearly_full(status.low_disk);
                    let low = if has_two_copies { status.low_disk } else { low };
                    std::mem::replace(&mut status.low_disk, low) != low
                });
                while checkpoints.try_join_next().is_some() {}
                // One may have begun under the old limits, so a second can wait behind it.
                if note_room(&postgres, &measurement) && checkpoints.len() < 2 {
                    checkpoints.spawn(release_wal(postgres.clone()));
                }
            }
            Err(error) => tracing::debug!(%error, "cannot measure the volume"),
        }
        sleep(INTERVAL).await;
    }
}

/// The last sum of a volume's files.
#[derive(Clone, Copy)]
struct Walk {
    bytes: u64,
    valid_until: Instant,
}

/// The size of all files on the volume that holds `data`, except its WAL.
fn data_size(data: &Path, last: &mut Option<Walk>) -> io::Result<u64> {
    let started = Instant::now();
    if let Some(walk) = last.filter(|walk| started < walk.valid_until) {
        return Ok(walk.bytes);
    }
    let bytes = tree_size(data.parent().unwrap_or(data), &WalDir::of(data).0)?;
    let rest = (started.elapsed() * WALK_REST_FACTOR).max(LEAST_WALK_REST);
    *last = Some(Walk { bytes, valid_until: Instant::now() + rest });
    Ok(bytes)
}

/// Files come and go meanwhile, and `lost+found` is not ours to read.
fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotFound, PermissionDenied, StaleNetworkFileHandle};
    match result {
        Err(error) if matches!(error.kind(), NotFound | PermissionDenied | StaleNetworkFileHandle) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

fn tree_size(root: &Path, except: &Path) -> io::Result<u64> {
    let (mut directories, mut bytes) = (vec![PathBuf::from(root)], 0_u64);
    while let Some(directory) = directories.pop() {
        for entry in unless_missing(fs::read_dir(directory))?.into_iter().flatten() {
            let Some(entry) = unless_missing(entry)? else { break };
            match unless_missing(entry.metadata())? {
                Some(found) if found.is_dir() => {
                    directories.extend(Some(entry.path()).filter(|it| it != except))
                }
                // An upgrade links each file into a second directory.
                Some(file) => {
                    bytes = bytes.saturating_add(file.blocks().saturating_mul(512) / file.nlink().max(1))
                }
                None => {}
            }
        }
    }
    Ok(bytes)
}

/// The size of all segments, and of one. A slot can hold very many, so only the first few are looked at.
fn wal_size(directory: &Path) -> io::Result<(u64, u64)> {
    const SAMPLES: u64 = 4;
    let (mut count, mut segment) = (0_u64, None);
    for entry in unless_missing(fs::read_dir(directory))?.into_iter().flatten() {
        let Some(entry) = unless_missing(entry)? else { break };
        if entry.file_name().to_str().is_some_and(is_segment) {
            count += 1;
            // A clone may be in the middle of writing one.
            if count <= SAMPLES {
                let length = unless_missing(entry.metadata())?.map(|file| file.len());
                segment = segment.max(length.filter(|it| it.is_power_of_two() && *it >= budget::MEGABYTE));
            }
        }
    }
    let segment = segment.unwrap_or(DEFAULT_SEGMENT);
    Ok((count.saturating_mul(segment), segment))
}

#[cfg(test)]
mod tests {
    use pgkeel_common::budget::MEGABYTE;

    use super::*;

    const VOLUME: u64 = 10 << 30;

    /// The room that is applied after each second's measurement of so many megabytes.
    fn followed(measured: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let (start, new) = (Instant::now(), Room::of_new_volume(VOLUME));
        let mut steady = SteadyRoom::new(new);
        let follow = |(second, megabytes): (u64, u64)| {
            let room = Room { for_wal: megabytes * MEGABYTE, ..new };
            steady = steady.follow(room, start + Duration::from_secs(second));
            steady.room.for_wal / MEGABYTE
        };
        (0..).zip(measured).map(follow).collect()
    }

    fn steps(mut rooms: Vec<u64>) -> Vec<u64> {
        rooms.dedup();
        rooms
    }

    #[test]
    fn noise_and_temporary_files_that_come_and_go_do_not_reload_postgres() {
        assert_eq!(steps(followed((0..1000).map(|second| 5000 + second % 7 * 30))), [5000]);
        assert_eq!(steps(followed((0..1000).map(|second| [3000, 8000][second / 20 % 2]))), [3000]);
    }

    #[test]
    fn data_that_grows_is_followed_in_few_steps_and_within_the_margin() {
        let measured = || (100..10_000).rev();
        let rooms = followed(measured());
        assert!(rooms.iter().zip(measured()).all(|(room, real)| *room <= real + (real / 15).max(16)));
        assert!(steps(rooms).len() < 100);
    }

    #[test]
    fn freed_space_counts_after_a_minute_and_a_grown_volume_at_once() {
        let rooms = followed([1000].into_iter().chain([8000; 61]));
        assert_eq!((rooms[60], rooms[61]), (1000, 8000));
        let grown = Room::of_new_volume(2 * VOLUME);
        assert_eq!(SteadyRoom::new(Room::of_new_volume(VOLUME)).follow(grown, Instant::now()).room, grown);
    }

    #[test]
    fn wal_and_data_are_added_up_apart_and_a_linked_file_counts_once() {
        let volume = tempfile::tempdir().unwrap();
        let (data, content) = (volume.path().join("17"), |size| vec![1; size]);
        let wal = WalDir::of(&data).0;
        assert_eq!(wal_size(&wal).unwrap(), (0, DEFAULT_SEGMENT));
        fs::create_dir_all(&wal).unwrap();
        for name in ["000000010000000000000001", "0000000100000000000000A2", "00000002.history"] {
            fs::write(wal.join(name), content(1 << 20)).unwrap();
        }
        fs::write(data.join("table"), content(4 << 20)).unwrap();
        fs::hard_link(data.join("table"), volume.path().join("link")).unwrap();
        assert_eq!(wal_size(&wal).unwrap(), (2 * MEGABYTE, MEGABYTE));
        assert_eq!(data_size(&data, &mut None).unwrap() / MEGABYTE, 4);
    }
}
