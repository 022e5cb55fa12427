//! Shares a volume between data, WAL and replication slots. Admission and the agent both ask here.
//!
//! Data takes what it needs. Of the rest, a margin stays free, checkpoints get `max_wal_size`, and slots may
//! hold what is left. PostgreSQL applies both limits only at a checkpoint, so `pg_wal` can reach their sum.

use std::collections::BTreeMap;

use crate::parameters;

pub const MEGABYTE: u64 = 1 << 20;
/// What `initdb` chooses. Restored data may have another size.
pub const DEFAULT_SEGMENT: u64 = 16 * MEGABYTE;
/// A new cluster's four databases.
const EMPTY_DATABASE: u64 = 32 * MEGABYTE;
/// An empty database, and two segments each for checkpoints, slots and the margin.
pub const LEAST_VOLUME: u64 = EMPTY_DATABASE + 6 * DEFAULT_SEGMENT;

/// More would seldom be reached within `checkpoint_timeout`.
const LARGEST_DEFAULT_MAX_WAL: u64 = 32 * 1024 * MEGABYTE;
const DEFAULT_MIN_WAL: u64 = 80 * MEGABYTE;
/// PostgreSQL does not start with a larger value in any of the three settings.
const LARGEST_SETTING: u64 = i32::MAX as u64 * MEGABYTE;

const NEARLY_FULL_FROM_PERCENT: u64 = 80;
const NEARLY_FULL_UNTIL_PERCENT: u64 = 70;

/// A volume's size and free space, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub total: u64,
    pub free: u64,
}

impl Space {
    /// Whether this file system holds more than one PVC of `capacity`, as EFS or a node's disk does.
    pub fn is_shared(self, capacity: u64) -> bool {
        self.total > capacity.saturating_add(capacity / 10)
    }

    /// The size while the volume is nearly full, given the last answer. It goes into a report, so it must not flap.
    pub fn nearly_full(self, last: Option<u64>) -> Option<u64> {
        let Self { total, free } = self;
        let used = (u128::from(total.saturating_sub(free)) * 100).checked_div(total.into())?;
        match last.filter(|last| is_same_size(*last, total)) {
            Some(last) => (used >= NEARLY_FULL_UNTIL_PERCENT.into()).then_some(last),
            None => (used >= NEARLY_FULL_FROM_PERCENT.into()).then_some(total),
        }
    }
}

/// Some file systems report a size that drifts.
pub fn is_same_size(before: u64, now: u64) -> bool {
    before.abs_diff(now) <= before / 50
}

/// The size that `autoGrow` gives a volume that is nearly full.
pub fn grown(capacity: u64) -> u64 {
    let megabytes = capacity.div_ceil(MEGABYTE);
    (megabytes + megabytes.div_ceil(2)).saturating_mul(MEGABYTE)
}

/// What a volume has for WAL, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub volume: u64,
    /// The free space plus what WAL takes now. So writing or removing WAL does not change it.
    pub for_wal: u64,
    pub segment: u64,
}

impl Room {
    /// Beside an empty database.
    pub fn of_new_volume(volume: u64) -> Self {
        Self { volume, for_wal: volume.saturating_sub(EMPTY_DATABASE), segment: DEFAULT_SEGMENT }
    }

    /// On a file system that is the volume's alone, where `pg_wal` takes `wal` bytes.
    pub fn of_file_system(Space { total, free }: Space, wal: u64, segment: u64) -> Self {
        Self { volume: total, for_wal: free.saturating_add(wal).min(total), segment }
    }

    /// The part of a shared file system that belongs to a PVC whose files, other than WAL, take `data` bytes.
    pub fn within(self, capacity: u64, data: u64) -> Self {
        // Data that has outgrown the PVC shows that nothing enforces its size. Slots would be given up for nothing.
        let share = capacity.checked_sub(data).unwrap_or(capacity);
        Self { volume: capacity, for_wal: self.for_wal.min(share), ..self }
    }

    /// For data that grows, and WAL that is written, before the next checkpoint has ended.
    pub fn margin(self) -> u64 {
        (self.for_wal / 5).max(self.segment.saturating_mul(3))
    }

    /// The largest `max_wal_size` that fits. The last quarter is the slots'.
    pub fn largest_max_wal(self) -> u64 {
        self.setting(self.usable() / 4 * 3)
    }

    fn usable(self) -> u64 {
        self.for_wal.saturating_sub(self.margin())
    }

    /// In whole megabytes. PostgreSQL does not start with less than two segments.
    fn setting(self, bytes: u64) -> u64 {
        bytes.max(self.segment.saturating_mul(2)).min(LARGEST_SETTING) / MEGABYTE * MEGABYTE
    }
}

/// The limits on WAL, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub max_wal: u64,
    pub min_wal: u64,
    pub slots: u64,
}

impl Budget {
    /// The user's `max_wal_size` and `min_wal_size` count as far as they fit.
    pub fn new(room: Room, given: &BTreeMap<String, String>) -> Self {
        let asked = |name: &str| Some(parameters::wal_bytes(given.get(name)?)?.min(room.largest_max_wal()));
        let by_size = (room.volume / 6).clamp(3 * DEFAULT_SEGMENT, LARGEST_DEFAULT_MAX_WAL);
        let max_wal = room.setting(asked("max_wal_size").unwrap_or(by_size.min(room.usable() / 2)));
        let min_wal = room.setting(asked("min_wal_size").unwrap_or((max_wal / 2).min(DEFAULT_MIN_WAL)));
        Self { max_wal, min_wal, slots: room.setting(room.usable().saturating_sub(max_wal)) }
    }

    pub fn settings(self) -> [(&'static str, String); 3] {
        [
            ("max_wal_size", self.max_wal),
            ("min_wal_size", self.min_wal),
            ("max_slot_wal_keep_size", self.slots),
        ]
        .map(|(name, bytes)| (name, format!("{}MB", bytes / MEGABYTE)))
    }

    /// The most that `pg_wal` should hold.
    pub fn wal(self) -> u64 {
        self.max_wal.saturating_add(self.slots)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIGABYTE: u64 = 1 << 30;

    /// A volume of which data takes this percentage.
    fn filled(volume: u64, percent: u64) -> Room {
        Room { for_wal: volume / 100 * (100 - percent), ..Room::of_new_volume(volume) }
    }

    fn asking(max_wal_size: &str) -> BTreeMap<String, String> {
        [("max_wal_size".to_owned(), max_wal_size.to_owned())].into()
    }

    #[test]
    fn wal_and_slots_never_take_the_last_of_a_volume() {
        for volume in [LEAST_VOLUME, 256 * MEGABYTE, GIGABYTE, 10 * GIGABYTE, 4096 * GIGABYTE, u64::MAX] {
            for room in (0..=100).map(|percent| filled(volume, percent)) {
                for parameters in [BTreeMap::new(), asking("32MB"), asking("4GB"), asking("1000TB")] {
                    let budget = Budget::new(room, &parameters);
                    let is_least = budget.wal() == 4 * DEFAULT_SEGMENT;
                    assert!(
                        is_least || budget.wal() + room.margin() / 2 <= room.for_wal,
                        "{room:?} {budget:?}"
                    );
                    for bytes in [budget.max_wal, budget.min_wal, budget.slots] {
                        assert!((2 * DEFAULT_SEGMENT..=LARGEST_SETTING).contains(&bytes), "{budget:?}");
                    }
                }
            }
        }
    }

    #[test]
    fn slots_get_over_a_quarter_where_there_is_room_and_less_where_there_is_not() {
        for volume in [512 * MEGABYTE, 10 * GIGABYTE, 1024 * GIGABYTE] {
            let slots = |percent| Budget::new(filled(volume, percent), &BTreeMap::new()).slots;
            assert!(slots(10) > volume / 2 && slots(78) < volume / 5, "{volume}");
        }
    }

    #[test]
    fn checkpoints_get_a_sixth_of_the_volume_up_to_32_gigabytes() {
        let max_wal =
            |volume| Budget::new(filled(volume * GIGABYTE, 10), &BTreeMap::new()).max_wal / GIGABYTE;
        assert_eq!([6, 60, 1024].map(max_wal), [1, 10, 32]);
    }

    #[test]
    fn a_users_max_wal_size_counts_while_it_fits() {
        let max_wal = |percent| Budget::new(filled(10 * GIGABYTE, percent), &asking("4GB")).max_wal;
        assert_eq!(max_wal(20), 4 * GIGABYTE);
        assert!(max_wal(80) < 2 * GIGABYTE);
    }

    #[test]
    fn no_setting_is_below_two_segments_of_the_datas_size() {
        let room = Room { segment: 64 * MEGABYTE, ..Room::of_new_volume(GIGABYTE) };
        let budget = Budget::new(room, &asking("32MB"));
        assert_eq!((budget.max_wal, budget.min_wal), (128 * MEGABYTE, 128 * MEGABYTE));
    }

    #[test]
    fn a_shared_file_system_gives_a_pvc_its_own_size_or_what_is_really_free() {
        let efs = Space { total: 8 << 60, free: 7 << 60 };
        assert!(efs.is_shared(GIGABYTE) && !Space { total: GIGABYTE, free: 0 }.is_shared(1_000_000_000));
        let room =
            |space, data| Room::of_file_system(space, MEGABYTE, DEFAULT_SEGMENT).within(GIGABYTE, data);
        assert_eq!(
            room(efs, GIGABYTE / 4),
            Room { for_wal: GIGABYTE / 4 * 3, ..Room::of_new_volume(GIGABYTE) }
        );
        assert_eq!(room(efs, 50 * GIGABYTE).for_wal, GIGABYTE);
        assert_eq!(room(Space { free: 9 * MEGABYTE, ..efs }, 0).for_wal, 10 * MEGABYTE);
    }

    #[test]
    fn a_low_disk_is_told_once_until_it_eases_or_grows() {
        let mut last = None;
        for (total, free, expected) in [
            (0, 0, None),
            (1000, 210, None),
            (1000, 200, Some(1000)),
            (1010, 290, Some(1000)),
            (1000, 310, None),
            (1000, 0, Some(1000)),
            (1500, 100, Some(1500)),
            (1700, 400, None),
        ] {
            last = Space { total, free }.nearly_full(last);
            assert_eq!(last, expected, "{free} of {total} free");
        }
    }
}
