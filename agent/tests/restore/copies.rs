//! What a restored copy holds, as a server on it sees that.

use std::fs;

use pgkeel_common::{agent::backup::VerifyOutcome, api::Method};

use crate::source::{Source, text};

/// A server on a restored directory, beside the source's.
pub struct Copy<'a>(&'a Source, &'a str);

impl<'a> Copy<'a> {
    pub fn restore(source: &'a Source, to: &'a str, flags: &[&str]) -> Self {
        source.restore(to, flags).unwrap();
        Self::start(source, to)
    }

    pub fn start(source: &'a Source, to: &'a str) -> Self {
        let (sockets, rules) = (source.path(""), source.path("source/pg_hba.conf"));
        let options = format!(
            "-p 5433 -k {} -c hba_file={} -c listen_addresses= -c fsync=off -c max_logical_replication_workers=0",
            sockets.display(),
            rules.display()
        );
        source.tool("pg_ctl", &["start", "-D", to, "-l", "copy.log", "-o", &options]);
        Self(source, to)
    }

    pub fn sql(&self, database: &str, sql: &str) -> String {
        text(&self.0.tool("psql", &["-XAtq", "-p", "5433", "-d", database, "-c", sql]))
    }
}

impl Drop for Copy<'_> {
    fn drop(&mut self) {
        self.0.tool("pg_ctl", &["stop", "-D", self.1, "--mode=immediate"]);
    }
}

#[tokio::test]
async fn a_copy_leaves_the_slots_of_the_originals_subscription_alone() {
    const SUBSCRIBER: &str = "-sub scriber";
    const STATE: &str = "select subenabled, subslotname from pg_subscription";
    const SLOTS: &str = "select count(*) from pg_replication_slots";
    let mut source = Source::start(14).await;
    // The table's first copy never ends.
    source.configure("wal_level = logical\nmax_sync_workers_per_subscription = 0\n");
    source.tool("pg_ctl", &["restart", "-l", "log"]);
    source.sql(&format!("create database \"{SUBSCRIBER}\""));
    source.sql("create publication orders for table ledger");
    source.sql("select pg_create_logical_replication_slot('orders', 'pgoutput')");
    let in_subscriber = |sql: &str| text(&source.tool("psql", &["-XAtq", "-d", SUBSCRIBER, "-c", sql]));
    let publisher = format!("host={} port=5432 user=postgres dbname=postgres", source.path("").display());
    in_subscriber(&format!(
        "create table ledger (n int primary key);
         create subscription orders connection '{publisher}' publication orders with (create_slot = false)"
    ));
    let tablesync = in_subscriber(
        "select format('pg_%s_sync_%s_%s', srsubid, srrelid, system_identifier)
         from pg_subscription_rel, pg_control_system()",
    );
    source.sql(&format!("select pg_create_logical_replication_slot('{tablesync}', 'pgoutput')"));
    source.store("b1", Method::Physical, &source.base_backup()).await;
    source.store("d1", Method::Dump, &source.tool("pg_dumpall", &[])).await;
    source.ship().await;

    // With the original disabled, only a restore or a verification could use the slot.
    source.tool("psql", &["-Xq", "-d", SUBSCRIBER, "-c", "alter subscription orders disable"]);
    let connections =
        || fs::read_to_string(source.path("log")).unwrap().matches("starting logical decoding").count();
    let before = connections();
    assert_eq!(source.verify("b1").outcome, VerifyOutcome::Sound);
    for (to, flags) in [("physical", &[][..]), ("dump", &["--backup=d1"])] {
        let copy = Copy::restore(&source, to, flags);
        assert_eq!(copy.sql(SUBSCRIBER, STATE), "f|", "{to}");
        copy.sql(SUBSCRIBER, "drop subscription orders");
        assert_eq!(source.sql(SLOTS), "2", "{to}");
    }
    assert_eq!(connections(), before);
    let resumed = Copy::restore(&source, "resumed", &["--resume-subscriptions"]);
    assert_eq!(resumed.sql(SUBSCRIBER, STATE), "t|orders");
}

#[tokio::test]
async fn a_dump_from_windows_restores_the_same_roles_and_text() {
    const TEXTS: &str = r"select convert_to(concat(prosrc, obj_description(oid), (select note from notes)), 'UTF8'),
        pg_has_role('member', 'team', 'member') from pg_proc where proname = 'lines'";
    let source = Source::start(17).await;
    source.sql(
        r"create role boss; create role team; create role member in role team;
          create table notes as select E'a\r\nb\r' note;
          create function lines() returns int language sql as E'select\n1\r\n';
          comment on function lines is E'one\ntwo\r\nthree'",
    );
    // As before 16, when a grantor needed no ADMIN OPTION.
    let dump = text(&source.tool("pg_dumpall", &[]))
        .replace("WITH INHERIT TRUE GRANTED BY postgres", "GRANTED BY boss");
    assert!(dump.contains("GRANT team TO member GRANTED BY boss;\n"), "{dump}");
    fs::write(source.path("repository/all.sql"), format!("\u{feff}{dump}\n").replace('\n', "\r\n")).unwrap();
    let copy = Copy::restore(&source, "copy", &["--dump-file=all.sql"]);
    assert_eq!(copy.sql("postgres", TEXTS), source.sql(TEXTS));
}
