use std::{collections::HashSet, fs, os::unix::fs::MetadataExt};

use pgkeel_protocol::{History, Lsn};

use super::*;
use crate::postgres::{session::testing::TestServer, test_data::TestData};

/// A primary, and its standby once that is promoted.
async fn fork(major: u32, before: &str) -> (TestServer, TestServer) {
    let old = TestServer::new(major, "wal_log_hints = on\nmin_wal_size = 2MB\nmax_wal_size = 1GB");
    old.session().await.run(before).await.unwrap();
    let (copy, sockets) = (TestData::empty(major), old.dir.path().to_str().unwrap());
    copy.run("pg_basebackup", &["-h", sockets, "-U", "postgres", "-D", "data", "-R", "-N", "-c", "fast"]);
    let new = TestServer::on(copy, major, "wal_log_hints = on\nwal_keep_size = 1GB");
    // As in a cluster, a slot holds the WAL that the standby has not got.
    let hold = "select pg_create_physical_replication_slot('standby', true); \
        select pg_replication_slot_advance('standby', pg_current_wal_flush_lsn())";
    old.session().await.run(hold).await.unwrap();
    new.session().await.run("select pg_promote()").await.unwrap();
    new.session().await.run("checkpoint").await.unwrap();
    (old, new)
}

fn wal_files(server: &TestServer) -> HashSet<String> {
    let entries = fs::read_dir(WalDir::of(&server.data()).0).unwrap().map(Result::unwrap);
    entries.filter(|it| it.path().is_file()).map(|it| it.file_name().into_string().unwrap()).collect()
}

/// Supplies each segment that `pg_rewind` asks for, and returns how many those were.
fn rewind_to(old: &TestServer, new: &TestServer) -> usize {
    let (source, mut lacked) = (format!("host={} user=postgres", new.dir.path().display()), 0);
    loop {
        let arguments = ["-D", "data", "-N", "--progress", "--source-server", &source];
        let (output, mut printed) =
            (old.output(Command::new("pg_rewind").args(arguments), ""), RewindOutput::default());
        let errors = String::from_utf8_lossy(&output.stderr);
        errors.lines().for_each(|line| printed.take(line));
        assert!(printed.fork.is_some() && printed.has_begun == output.status.success(), "{errors}");
        if printed.has_begun {
            return lacked;
        }
        let name = printed.missing_segment.expect(&errors).to_string();
        let [from, to] = [new, old].map(|server| WalDir::of(&server.data()).0.join(&name));
        old.run("cp", &[from.to_str().unwrap(), to.to_str().unwrap()]);
        lacked += 1;
    }
}

#[tokio::test]
async fn pg_rewind_tells_the_wal_that_it_lacks_and_when_it_begins_to_change_files() {
    for major in [14, 18] {
        let (old, new) = fork(major, "select").await;
        old.session().await.run("create table public.t (); select pg_switch_wal()").await.unwrap();
        old.stop();
        assert!(rewind_to(&old, &new) > 0, "{major}: the shutdown checkpoint has removed no WAL");
    }
}

#[tokio::test]
async fn a_rewind_that_lost_its_writes_is_undone_and_repeated() {
    const TABLES: [&str; 4] = ["updated", "dropped", "shrunk", "untouched"];
    for major in [14, 18] {
        let create =
            TABLES.map(|it| format!("create table public.{it} as select generate_series(1, 5000) n"));
        let (old, new) = fork(major, &create.join(";")).await;
        let session = old.session().await;
        let diverge = "update public.updated set n = -n where n % 100 = 0; drop table public.dropped; \
            delete from public.shrunk where n > 1000; select pg_switch_wal()";
        session.run(diverge).await.unwrap();
        session.run("vacuum public.shrunk").await.unwrap();
        let mut paths = Vec::new();
        for table in TABLES {
            let path =
                new.session().await.value(&format!("select pg_relation_filepath('public.{table}')")).await;
            paths.push(old.data().join::<String>(path.unwrap()));
        }
        old.stop();
        let [updated, dropped, shrunk, untouched] = &paths[..] else { unreachable!() };
        let (short, inode) = (fs::metadata(shrunk).unwrap().len(), fs::metadata(untouched).unwrap().ino());

        let wal = WalDir::of(&new.data());
        let source = SourceWal {
            history: wal.newest().unwrap(),
            files: wal_files(&new),
            segment_size: SegmentSize::new(1 << 20).unwrap(),
        };
        let undo = UndoLog(old.dir.path().join("undo"));
        let owner = fs::metadata(old.data()).unwrap().uid().to_string();
        let before = wal_files(&old);
        undo.save(&old.data(), &source).and_then(|()| undo.apply(&old.data())).unwrap();
        assert_eq!(wal_files(&old), before, "{major}: nothing was overwritten");
        for _ in 0..2 {
            undo.save(&old.data(), &source).unwrap();
            Command::new("chown").args(["-R", &owner]).arg(old.data()).status().unwrap();
            rewind_to(&old, &new);
            // Each file keeps its new length, and loses what was written to it.
            for (path, kept) in [(updated, 0), (dropped, 0), (shrunk, short)] {
                let file = fs::OpenOptions::new().write(true).open(path).unwrap();
                let length = file.metadata().unwrap().len();
                assert!(length > kept, "{major}: {path:?} was not written to");
                file.set_len(kept).and_then(|()| file.set_len(length)).unwrap();
            }
            for name in &source.files {
                fs::write(WalDir::of(&old.data()).0.join(name), "").unwrap();
            }
            undo.apply(&old.data()).unwrap();
            // The next run would copy only those pages of the end that the diverged WAL names.
            assert_eq!(fs::metadata(shrunk).unwrap().len(), short, "{major}");
        }
        Command::new("chown").args(["-R", &owner]).arg(old.data()).status().unwrap();
        rewind_to(&old, &new);

        let upstream = format!("primary_conninfo = 'host={} user=postgres'", new.dir.path().display());
        fs::write(old.data().join("postgresql.auto.conf"), "").unwrap();
        fs::write(old.data().join("standby.signal"), "").unwrap();
        old.configure(&upstream);
        new.session().await.run("checkpoint").await.unwrap();
        old.start();
        for table in TABLES {
            let sum = old.session().await.value::<i64>(&format!("select sum(n) from public.{table}")).await;
            assert_eq!(sum.unwrap(), 5000 * 5001 / 2, "{major}: {table}");
        }
        assert_eq!(fs::metadata(untouched).unwrap().ino(), inode, "{major}: it was copied");
    }
}

#[test]
fn a_rewind_is_repeated_only_against_a_primary_that_has_no_more_of_the_copys_wal() {
    let history = |forks: &[(u32, u64)], current| History {
        forks: forks.iter().map(|&(at, lsn)| Position { timeline: Timeline(at), lsn: Lsn(lsn) }).collect(),
        current: Timeline(current),
    };
    let earlier = history(&[(1, 10), (2, 50)], 4);
    let can_repeat = |own, next: History| undo::can_repeat(Timeline(own), &earlier, &next);
    assert!(can_repeat(2, earlier.clone()));
    assert!(can_repeat(2, history(&[(1, 10), (2, 50), (4, 70)], 5)));
    assert!(can_repeat(2, history(&[(1, 10), (2, 40)], 5)));
    assert!(!can_repeat(2, history(&[(1, 10), (2, 60)], 5)));
    assert!(!can_repeat(3, history(&[(1, 10), (2, 50), (3, 55)], 5)));
    // Its history was cut before the fork.
    assert!(!can_repeat(2, history(&[(4, 70)], 5)));
}
