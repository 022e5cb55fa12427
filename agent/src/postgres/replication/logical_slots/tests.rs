//! Copies a slot between real servers of each major.

use pgkeel_protocol::Lsn;
use tokio::io::AsyncWrite;

use super::{
    catalog::{self, Catalog},
    promotion::{self, Overrun},
    staging::Staging,
    state_file,
};
use crate::postgres::{
    POLL,
    replication::file_transfer::{self, FileSource},
    session::{Session, testing::TestServer},
    test_data::TestData,
};

const SETTINGS: &str = "wal_level = logical\nshared_buffers = 4MB";
const USER: &str = "postgres";
const CHANGES: &str = "select substring(data from ']:([0-9]+)') from pg_logical_slot_get_changes('feed', null, null) \
    where data like 'table public.t:%'";

impl FileSource for TestServer {
    async fn download(&self, path: &str, to: &mut (impl AsyncWrite + Unpin + Send)) -> anyhow::Result<bool> {
        let mut sent = Vec::new();
        file_transfer::send(&mut sent, &self.data(), path).await?;
        file_transfer::receive(&sent[..], to).await
    }
}

async fn run_each(session: &Session, statements: &[&str]) {
    for statement in statements {
        session.run(statement).await.unwrap();
    }
}

async fn replays_all(standby: &Session, primary: &Session) {
    let end: Lsn = primary.value("select pg_current_wal_flush_lsn()").await.unwrap();
    while catalog::replayed(standby).await.unwrap() < end {
        tokio::time::sleep(POLL).await;
    }
}

async fn a_copy_decodes_every_unread_change(major: u32) {
    let (first, second) = (TestServer::new(major, SETTINGS), TestData::empty(major));
    let primary = first.session().await;
    let create = "select pg_create_logical_replication_slot('feed', 'test_decoding')";
    run_each(&primary, &["create table public.t (n int)", create]).await;

    // The slot comes to restart at a point where a transaction was open, which takes its saved snapshot.
    let (early, late) = (first.session().await, first.session().await);
    early.run("begin; insert into public.t values (1)").await.unwrap();
    primary.run("checkpoint").await.unwrap();
    late.run("begin; insert into public.t values (2)").await.unwrap();
    early.run("commit").await.unwrap();
    run_each(&primary, &["checkpoint", CHANGES, "checkpoint", CHANGES]).await;
    late.run("commit").await.unwrap();
    // Then a rewritten catalog, and more WAL than a clone gets.
    let alters =
        "alter table public.t add m int; insert into public.t values (3); alter table public.t drop m";
    let rewrites = "vacuum full pg_attribute";
    run_each(&primary, &[alters, "select pg_switch_wal()", rewrites, "insert into public.t values (4)"])
        .await;

    let (host, data) = (first.dir.path().to_str().unwrap(), second.data());
    let clone = ["-h", host, "-p", "5432", "-U", USER, "-RN", "-c", "fast", "-D", data.to_str().unwrap()];
    second.run("pg_basebackup", &clone);
    let second = TestServer::on(second, major, SETTINGS);
    let standby = second.session().await;
    primary.run("checkpoint").await.unwrap();
    replays_all(&standby, &primary).await;
    standby.run("checkpoint").await.unwrap();

    let listed = Catalog::read(&primary).await.unwrap().logical.remove(0).slot;
    let on_disk = state_file::read_all(&first.data()).unwrap().remove(0);
    assert_eq!((&on_disk.definition, on_disk.restart), (&listed.definition, listed.restart), "{major}");
    let staging = Staging::at(second.dir.path().join("staged"));
    let refusal = staging.stage(&standby, &first, "feed", 0).await.unwrap_err().to_string();
    assert!(refusal.contains("no room") && staging.changes.lock().is_empty(), "{major}: {refusal}");
    staging.stage(&standby, &first, "feed", u64::MAX).await.unwrap();
    staging.changes.lock().slots.values_mut().for_each(|staged| staged.state.confirm(listed.confirmed));
    second.stop();
    staging.take().unwrap()(&second.data()).unwrap();

    second.start();
    let standby = second.session().await;
    assert!(Catalog::read(&standby).await.unwrap().copy_of(&listed).is_some(), "{major}");
    replays_all(&standby, &primary).await;
    catalog::advance(&standby, "feed", listed.confirmed).await.unwrap();
    standby.run("select pg_promote()").await.unwrap();
    assert_eq!(standby.texts(CHANGES).await.unwrap(), ["2", "3", "4"], "{major}");

    // The old primary goes on, and a consumer reads that far.
    primary.run("insert into public.t select generate_series(1, 500)").await.unwrap();
    let read: Lsn = primary.value("select pg_current_wal_flush_lsn()").await.unwrap();
    let goal = Lsn(read.0 + (1 << 20));
    promotion::skip(&standby, Overrun::EndsAt(goal)).await.unwrap();
    standby.run("insert into public.t values (5)").await.unwrap();
    catalog::advance(&standby, "feed", goal).await.unwrap();
    assert_eq!(standby.texts(CHANGES).await.unwrap(), ["5"], "{major}");
}

#[test]
fn a_copy_on_a_later_clone_decodes_every_unread_change_on_every_major() {
    std::thread::scope(|threads| {
        for major in 14..=18 {
            threads.spawn(move || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
                runtime.block_on(a_copy_decodes_every_unread_change(major));
            });
        }
    });
}
