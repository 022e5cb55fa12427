//! Transfers between real servers.

use std::{
    fs,
    os::unix::fs::{FileExt, PermissionsExt, symlink},
    path::Path,
};

use pgkeel_repository::pack::TABLESPACE_MAP;
use tokio::{io::duplex, sync::Notify};

use super::*;
use crate::{
    low_priority,
    postgres::{
        session::{Session, testing::TestServer},
        test_data::TestData,
    },
};

const TABLES: [&str; 5] = ["kept", "emptied", "shortened", "near", "added"];

impl Connect for Source {
    async fn connect(&self) -> anyhow::Result<impl AsyncRead + AsyncWrite> {
        let ((ours, theirs), source) = (duplex(1 << 18), self.clone());
        tokio::spawn(low_priority::run("source", (), async move || source.serve(theirs).await));
        Ok(ours)
    }
}

pub fn primary(major: u32) -> TestServer {
    let data = TestData::empty(major);
    data.run(
        "initdb",
        &["--no-sync", "--data-checksums", "--wal-segsize=1", "--auth=trust", "-U", "postgres"],
    );
    TestServer::on(data, major, "min_wal_size = 2MB\nmax_wal_size = 64MB")
}

pub fn receiver(server: &TestServer) -> Receiver<Source> {
    let source = Source { data: server.data(), endpoint: server.endpoint.clone() };
    Receiver { source, needs_primary: true, slot_of: None }
}

/// Each statement in a transaction of its own.
pub async fn run(session: &Session, statements: &str) {
    session.run("set search_path = public").await.unwrap();
    for statement in statements.split(';') {
        session.run(statement).await.unwrap();
    }
}

pub fn table(name: &str, options: &str, rows: u32) -> String {
    format!(
        "create table {name} (id int primary key, body text) {options}; \
         insert into {name} select n, repeat(md5(n::text), 20) from generate_series(1, {rows}) n"
    )
}

pub async fn rows(server: &TestServer, table: &str) -> String {
    let digest =
        format!("select count(*) || ' ' || md5(string_agg(t::text, '' order by id)) from public.{table} t");
    server.session().await.value(&digest).await.unwrap()
}

/// Its tablespaces stay in `pg_tblspc`, since their locations are the source's.
pub fn start(copy: TestData, major: u32, settings: &str) -> TestServer {
    TestServer::on(copy, major, &format!("allow_in_place_tablespaces = on\n{settings}"))
}

pub fn amcheck(server: &TestServer) {
    let sockets = server.dir.path().to_str().unwrap();
    server.run(
        "pg_amcheck",
        &["-h", sockets, "-U", "postgres", "--install-missing", "--heapallindexed", "postgres"],
    );
}

async fn cut_at_nine_tenths(receiver: &Receiver<Source>, data: &Path) -> u64 {
    let (total, late) = (receiver.summary().await.unwrap().bytes, Notify::new());
    let progress = |it: Received| {
        if it.sent + it.kept > total / 10 * 9 {
            late.notify_one();
        }
    };
    tokio::select! {
        biased;
        () = late.notified() => assert!(!data.join("global/pg_control").exists()),
        ended = receiver.copy(data, progress) => panic!("{ended:?}"),
    }
    total
}

fn overwrite(path: &Path, offset: u64) {
    fs::File::options().write(true).open(path).unwrap().write_all_at(&[7; 64], offset).unwrap();
}

#[tokio::test]
async fn a_clone_that_is_cut_short_gets_only_what_differs_on_every_major() {
    for major in 14..=18 {
        let (server, copy) = (primary(major), TestData::empty(major));
        let (session, data, location) = (server.session().await, copy.data(), server.dir.path().join("near"));
        server.run("mkdir", &["near"]);
        let tables = [
            format!("create tablespace near location '{}'", location.display()),
            table("kept", "", 8000),
            table("emptied", "", 500),
            table("shortened", "", 500),
            table("dropped", "", 500),
            table("near", "tablespace near", 500),
            table("ledger", "", 1),
            "vacuum freeze; checkpoint".to_owned(),
        ];
        run(&session, &tables.join(";")).await;
        let file = async |table: &str| {
            data.join(
                session.value::<String>(&format!("select pg_relation_filepath('{table}')")).await.unwrap(),
            )
        };
        let receiver = receiver(&server);
        let total = cut_at_nine_tenths(&receiver, &data).await;

        // What a power cut may leave, and what belongs nowhere.
        let (kept, dropped) = (file("kept").await, file("dropped").await);
        overwrite(&kept, 100_000);
        fs::create_dir_all(dropped.parent().unwrap()).unwrap();
        fs::write(&dropped, "rows").unwrap();
        fs::remove_file(data.join("PG_VERSION")).unwrap();
        fs::create_dir_all(data.join("PG_VERSION/a/b")).unwrap();
        fs::write(data.join("pg_twophase"), "no directory").unwrap();
        fs::write(data.join("pg_wal/000000090000000000000001"), "given up").unwrap();
        symlink(server.data(), data.join("link")).unwrap();
        let changes = "truncate emptied; insert into emptied values (1, 'new'); drop table dropped; \
            delete from shortened where id > 10; vacuum shortened; update kept set body = 'new' where id % 1000 = 0";
        run(&session, &format!("{changes}; {}; checkpoint", table("added", "", 500))).await;

        let write = async {
            for id in 2.. {
                run(
                    &session,
                    &format!("insert into ledger values ({id}); select pg_switch_wal(); checkpoint"),
                )
                .await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let received = tokio::select! {
            received = receiver.copy(&data, drop) => received.unwrap(),
            () = write => unreachable!(),
        };
        assert!(
            received.sent < total / 4 && received.kept > total / 4 * 3,
            "{major}: {received:?} of {total}"
        );
        for junk in [dropped, data.join("link"), data.join("pg_wal/000000090000000000000001")] {
            assert!(fs::symlink_metadata(&junk).is_err(), "{major}: {junk:?}");
        }
        assert_eq!(kept.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(fs::read_to_string(data.join(TABLESPACE_MAP)).unwrap().contains(location.to_str().unwrap()));

        let copy = start(copy, major, "");
        for table in TABLES {
            assert_eq!(rows(&copy, table).await, rows(&server, table).await, "{major}: {table}");
        }
        let is_unbroken = "select count(*) > 1 and count(*) = max(id) from public.ledger";
        assert!(copy.session().await.row(is_unbroken).await.unwrap().is(0), "{major}");
        amcheck(&copy);
    }
}

#[tokio::test]
async fn a_clone_goes_on_from_a_standby_and_from_a_new_primary_that_lacks_what_has_arrived() {
    for major in [14, 18] {
        let (old, standby, copy) = (primary(major), TestData::empty(major), TestData::empty(major));
        let session = old.session().await;
        run(&session, &format!("{}; checkpoint", table("kept", "", 2000))).await;
        let first = receiver(&old).copy(&standby.data(), drop).await.unwrap();
        assert_eq!(first.kept, 0);
        fs::write(standby.data().join("standby.signal"), "").unwrap();
        let (new, expected) = (start(standby, major, ""), rows(&old, "kept").await);
        run(&session, "update kept set body = 'lost' where id < 100; checkpoint").await;
        let total = cut_at_nine_tenths(&receiver(&old), &copy.data()).await;

        let refusal = receiver(&new).copy(&copy.data(), drop).await.unwrap_err();
        assert_eq!(refusal.to_string(), "the source is no longer the primary");
        let of_standby = TestData::empty(major);
        Receiver { needs_primary: false, ..receiver(&new) }.copy(&of_standby.data(), drop).await.unwrap();
        assert_eq!(rows(&start(of_standby, major, ""), "kept").await, expected);

        let session = new.session().await;
        run(&session, "select pg_promote(); select pg_create_physical_replication_slot('pgkeel_1', true)")
            .await;
        let slot =
            async || session.value::<Lsn>("select restart_lsn from pg_replication_slots").await.unwrap();
        let (before, receiver) = (slot().await, Receiver { slot_of: Some(Ordinal(1)), ..receiver(&new) });
        let received = receiver.copy(&copy.data(), drop).await.unwrap();
        assert!(received.sent < total / 4 && slot().await > before, "{major}: {received:?} of {total}");
        assert!(copy.data().join("pg_wal/00000002.history").exists());
        let copy = start(copy, major, "");
        assert_eq!(rows(&copy, "kept").await, expected);
        amcheck(&copy);
    }
}

#[tokio::test]
async fn a_damaged_page_is_named_even_if_the_receiver_has_the_same() {
    let (server, copy) = (primary(17), TestData::empty(17));
    let session = server.session().await;
    run(&session, &format!("{}; checkpoint", table("kept", "", 100))).await;
    let (file, receiver): (String, _) =
        (session.value("select pg_relation_filepath('kept')").await.unwrap(), receiver(&server));
    receiver.copy(&copy.data(), drop).await.unwrap();
    for data in [server.data(), copy.data()] {
        overwrite(&data.join(&file), 3 * 8192 + 4000);
    }
    let error = receiver.copy(&copy.data(), drop).await.unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(SourceError::Damaged(_))), "{error}");
    assert_eq!(error.to_string(), format!("checksum verification failed in block 3 of {file}"));
}
