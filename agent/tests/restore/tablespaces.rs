//! A restore keeps every tablespace inside its directory, since another server may use the location.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use pgkeel_common::{agent::backup::VerifyOutcome, api::Method};
use pgkeel_protocol::Lsn;
use walkdir::WalkDir;

use crate::{
    copies::Copy,
    packs::Attempt,
    source::{Source, text},
};

const SEGMENT: u64 = 1 << 20;
const LOCATIONS: &str = "select string_agg(spcname || ' ' || rtrim(pg_tablespace_location(oid), '0123456789'), ', ' \
    order by spcname) from pg_tablespace where spcname !~ '^pg_'";

impl Source {
    pub fn tablespace(&self, name: &str, dir: &str) {
        let location = self.path(dir).display().to_string();
        assert!(self.run("mkdir".as_ref(), &["-p", &location], "").status.success());
        self.sql(&format!("create tablespace {name} location '{location}'"));
    }

    /// Writes WAL until this many bytes are left in a segment, on its last page. Returns that place.
    fn fill_segment(&self, left: u64) -> u64 {
        let gap = format!("{SEGMENT} - {left} - (pg_current_wal_insert_lsn() - '0/0') % {SEGMENT}");
        let emit =
            |bytes| format!("perform pg_logical_emit_message(false, 'p', repeat('x', ({bytes})::int))");
        let (half, rest) = (emit(format!("abs({gap}) / 2 + 500")), emit(format!("{gap} - 55")));
        let fill =
            format!("do $$ begin while {gap} not between 400 and 3000 loop {half}; end loop; {rest}; end $$");
        self.sql(&format!("{fill}; select pg_current_wal_insert_lsn()")).parse::<Lsn>().unwrap().0
    }

    /// Creates and drops a tablespace, whose record has `cut` bytes in one segment. Returns where the next begins.
    fn tablespace_across_segments(&self, cut: u64) -> u64 {
        // The catalog's records come first.
        let mut lead = 0;
        for _ in 0..10 {
            let start = self.fill_segment(lead + cut);
            self.tablespace("cut", "theirs");
            self.sql("drop tablespace cut");
            let from = format!("--start={}", Lsn(start));
            let found = text(&self.tool("pg_waldump", &["--rmgr=Tablespace", "--limit=1", &from]));
            let record =
                found.split_once("lsn: ").unwrap().1.split(',').next().unwrap().parse::<Lsn>().unwrap().0;
            if (record + cut).is_multiple_of(SEGMENT) {
                return record + cut;
            }
            lead = if record / SEGMENT == start / SEGMENT { record - start } else { 4000 };
        }
        panic!("no record begins {cut} bytes before a segment's end");
    }
}

/// Any write, and any change of a mode, shows in it. The tests' own change of owners does not.
fn state(dir: &Path) -> Vec<(PathBuf, u32, std::time::SystemTime)> {
    let entries = WalkDir::new(dir).sort_by_file_name().into_iter().map(Result::unwrap);
    let with_metadata = entries.map(|entry| (entry.metadata().unwrap(), entry.into_path()));
    with_metadata.map(|(metadata, path)| (path, metadata.mode(), metadata.modified().unwrap())).collect()
}

#[tokio::test]
async fn the_wal_and_a_dump_create_their_tablespaces_inside_and_leave_the_sources_alone() {
    let mut source = Source::start(14).await;
    let long = format!("theirs/{}", "x".repeat(250));
    source.store("before", Method::Physical, &source.base_backup()).await;
    source.sql("select pg_create_restore_point('none')");
    let mut to_create = vec![("long", long.as_str()), ("fast", "theirs/fast")];
    let create =
        |source: &Source| to_create.pop().into_iter().for_each(|(name, dir)| source.tablespace(name, dir));
    source.back_up("during", Attempt::default(), create).await;
    source.sql("alter table ledger set tablespace fast; insert into ledger values (2)");
    source.sql("create database shop tablespace long");
    source.store("dump", Method::Dump, &source.tool("pg_dumpall", &[])).await;
    source.ship().await;
    source.sql("insert into ledger values (3)");
    source.tool("pg_ctl", &["stop"]);
    fs::set_permissions(source.path("theirs/fast"), Permissions::from_mode(0o750)).unwrap();
    let theirs = state(&source.path("theirs"));

    for id in ["before", "during", "dump"] {
        let flag = format!("--backup={id}");
        let copy = Copy::restore(&source, id, &[&flag]);
        assert_eq!(state(&source.path("theirs")), theirs, "{id}");
        assert_eq!(
            copy.sql("shop", LOCATIONS),
            "fast ../pgkeel.tablespaces/, long ../pgkeel.tablespaces/",
            "{id}"
        );
        assert_eq!(copy.sql("postgres", "select array_agg(n order by n) from ledger"), "{1,2}", "{id}");
    }
    let map = fs::read_to_string(source.path("before/pgkeel.tablespace_map")).unwrap();
    assert!(map.contains("/theirs/fast\"") && map.contains(&long), "a cluster would misplace them: {map}");
    for id in ["during", "dump"] {
        let result = source.verify(id);
        assert_eq!(result.outcome, VerifyOutcome::Sound, "{result:?}");
    }
    assert_eq!(source.restore("early", &["--backup=before", "--target-name=none"]).unwrap(), "1");
    assert_eq!(fs::read_dir(source.path("early/pg_tblspc")).unwrap().count(), 0);
    assert_eq!(state(&source.path("theirs")), theirs);
}

#[tokio::test]
async fn a_record_is_changed_wherever_a_segment_cuts_it_also_if_recovery_has_read_the_next_one_first() {
    let mut source = Source::start(18).await;
    source.sql("create table dirty as select generate_series(1, 100000)");
    let flags = ["--pgdata=-", "--format=tar", "--wal-method=none", "--checkpoint=spread"];
    let backup = source.spawn(&source.bin.join("pg_basebackup"), &flags);
    while source.sql("select count(*) from pg_stat_activity where wait_event = 'CheckpointWriteDelay'") == "0"
    {
        thread::sleep(Duration::from_millis(10));
    }
    // Before the record's kind, after its header, and within its location.
    let last = [8, 16, 32, 24].map(|cut| source.tablespace_across_segments(cut))[3];
    source.sql("checkpoint");
    let tar = backup.wait_with_output().unwrap().stdout;
    let label = text(&tar[..1024]);
    let checkpoint = label.split_once("CHECKPOINT LOCATION: ").unwrap().1.lines().next().unwrap();
    assert_eq!(checkpoint.parse::<Lsn>().unwrap().0 / SEGMENT, last / SEGMENT);
    source.store("b1", Method::Physical, &tar).await;
    source.sql("insert into ledger values (2)");
    source.ship().await;

    fs::remove_dir(source.path("theirs")).unwrap();
    assert_eq!(source.restore("copy", &[]).unwrap(), "1,2");
    assert!(!source.path("theirs").exists());
}
