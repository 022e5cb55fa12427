//! Holds our reading of PostgreSQL's files against the real binaries of each major.

use std::{fs, os::unix::fs::FileExt, process::Command};

use pgkeel_protocol::{History, Lsn, Position, Timeline};

use super::{
    layout::{control::Control, history::WalDir},
    test_data::TestData,
};

const SEGMENT: u64 = 1 << 20;

impl TestData {
    pub fn control(&self) -> Control {
        Control::parse(&self.run("pg_controldata", &[])).unwrap()
    }

    /// The start and length of each record, as `pg_waldump` reads them.
    fn records_from(&self, from: Lsn) -> Vec<(u64, u64)> {
        let dump =
            self.output(Command::new("pg_waldump").args(["-p", "data/pg_wal", "-s", &from.to_string()]), "");
        let record = |line: &str| {
            let after = |label| line.split_once(label)?.1.split(',').next();
            let length = after("(rec/tot):")?.split('/').nth(1)?.trim().parse().ok()?;
            Some((after(", lsn: ")?.parse::<Lsn>().ok()?.0, length))
        };
        String::from_utf8_lossy(&dump.stdout).lines().map(|line| record(line).unwrap()).collect()
    }

    fn flip(&self, lsn: u64) {
        let name = format!("00000001{:08X}{:08X}", lsn >> 32, (lsn & 0xFFFF_FFFF) / SEGMENT);
        let file =
            fs::File::options().read(true).write(true).open(self.data().join("pg_wal").join(name)).unwrap();
        let mut byte = [0];
        file.read_exact_at(&mut byte, lsn % SEGMENT).unwrap();
        file.write_all_at(&[!byte[0]], lsn % SEGMENT).unwrap();
    }
}

/// Whether nothing but a page header lies between a record's end and the next one's start.
fn adjoins(end: Lsn, start: u64) -> bool {
    start == end.0 || end.0.is_multiple_of(8192) && [24, 40].contains(&(start - end.0))
}

#[test]
fn the_wal_ends_at_the_last_whole_record_on_every_major() {
    for major in 14..=18 {
        let database = TestData::initdb(major);
        let (before, wal) = (database.control(), WalDir::of(&database.data()));
        let work = "create table t as select generate_series(1, 3000)\n\
            select pg_switch_wal()\n\
            select pg_logical_emit_message(true, 'spans segments', repeat('x', 2500000))\n";
        database
            .try_run(Command::new("postgres").args(["--single", "-c", "wal_keep_size=1GB", "postgres"]), work)
            .unwrap();
        let records = database.records_from(before.start.lsn);
        let measure = |hint| wal.measure(&before, hint).unwrap().1;

        let &(last, length) = records.last().unwrap();
        let end = measure(None);
        assert_eq!(Lsn(last), database.control().start.lsn, "{major}");
        assert!((0..48).contains(&(end.0 - last - length)), "{major}: {end}");
        assert_eq!((measure(Some(Lsn(last))), measure(Some(end))), (end, end), "{major}");

        let &(large, length) = records.iter().max_by_key(|(_, length)| length).unwrap();
        assert!(length > 2 * SEGMENT && records.len() > 3000, "{major}");
        for (start, damage) in [(large, large + length - 1), (records[100].0, records[100].0 + 4)] {
            database.flip(damage);
            assert!(adjoins(measure(None), start), "{major}: {} for {}", measure(None), Lsn(start));
        }
    }
}

#[test]
fn a_history_that_the_wal_never_reached_does_not_count_and_is_forgotten() {
    let database = TestData::initdb(17);
    let (control, wal) = (database.control(), WalDir::of(&database.data()));
    let (_, end) = wal.measure(&control, None).unwrap();
    fs::write(wal.0.join("00000002.history"), format!("1\t{end}\tno recovery target specified\n")).unwrap();

    let first = History { forks: Vec::new(), current: Timeline(1) };
    assert_eq!(wal.measure(&control, None).unwrap(), (first.clone(), end));
    assert!(wal.knows_later(Timeline(1)).unwrap());
    wal.forget_later(Timeline(1)).unwrap();
    assert_eq!(wal.newest().unwrap(), first);
}

#[test]
fn reserving_a_timeline_restores_the_ancestors_and_leaves_placeholders_for_the_rest() {
    let dir = tempfile::tempdir().unwrap();
    let wal = WalDir(dir.path().to_owned());
    fs::write(dir.path().join("00000004.history"), "1\t0/10\tx\n\n# note\n2\t0/20\tx\n").unwrap();
    wal.reserve(Timeline(6)).unwrap();

    let length = |timeline: u32| {
        dir.path().join(format!("{timeline:08X}.history")).metadata().ok().map(|file| file.len())
    };
    assert_eq!(wal.history(Timeline(2)).unwrap().forks, [Position { timeline: Timeline(1), lsn: Lsn(0x10) }]);
    assert_eq!([3, 5, 6].map(length), [Some(0), Some(0), None]);
    assert_eq!(wal.newest().unwrap().current, Timeline(4));
    assert!(wal.reserve(Timeline(4)).unwrap_err().to_string().contains("not after 4"));
}
