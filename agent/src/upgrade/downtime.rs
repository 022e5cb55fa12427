//! Foretells an upgrade's downtime. The check has timed `pg_upgrade` with every relation, and with no large object.

use std::time::Duration;

use pgkeel_common::agent::upgrade::Downtime;

/// One database's relations that `initdb` did not make, and its large objects.
pub const COUNTS: &str = "select count(*) from pg_class where oid >= 16384 and relpersistence <> 't' \
    and relnamespace <> 'pg_toast'::regnamespace union all select count(*) from pg_largeobject_metadata";

/// To stop the instances, and to start the new primary.
const RESTART: Duration = Duration::from_secs(5);
/// `pg_upgrade` dumps and restores each large object by itself. `docs/performance.md` has the measurement.
const MICROSECONDS_FOR_A_LARGE_OBJECT: u64 = 100;

pub fn estimate(rehearsed: Duration, relations: u64, large_objects: u64) -> Downtime {
    let objects = Duration::from_micros(large_objects.saturating_mul(MICROSECONDS_FOR_A_LARGE_OBJECT));
    Downtime { seconds: (RESTART + rehearsed + objects).as_secs(), relations, large_objects }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn millions_of_large_objects_take_minutes() {
        let told = |large_objects| estimate(Duration::from_secs(4), 12, large_objects).to_string();
        assert_eq!(
            told(0),
            "The expected downtime is about 9 seconds, for 12 relations and 0 large objects."
        );
        assert!(told(2_000_000).contains(" minutes, for 12 relations and 2000000 large objects"));
    }
}
