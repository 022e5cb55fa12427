//! `pgkeel-agent restore` and `verify` with real PostgreSQL, and no Kubernetes.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "helpers fail tests too")]

mod chains;
mod copies;
mod keys;
mod packs;
mod source;
mod tablespaces;
mod verification;

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
};

use flate2::{Compression, write::GzEncoder};
use pgkeel_common::{agent::backup::VerifyOutcome, api::Method};
use source::{Source, text};

#[track_caller]
fn assert_says(message: &str, words: &[&str]) {
    assert!(words.iter().all(|words| message.contains(words)), "{words:?} in {message}");
}

/// Runs `during` while a byte in the middle of the file is wrong.
fn with_damage<T>(file: &Path, during: impl FnOnce() -> T) -> T {
    let sound = fs::read(file).unwrap();
    let mut damaged = sound.clone();
    damaged[sound.len() / 2] ^= 0xFF;
    fs::write(file, damaged).unwrap();
    let outcome = during();
    fs::write(file, sound).unwrap();
    outcome
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn each_kind_of_target_keeps_exactly_its_rows_across_timelines_and_a_raised_limit() {
    let mut source = Source::start(14).await;
    source.store("b1", Method::Physical, &source.base_backup()).await;
    source.sql("insert into ledger values (2)");
    let time = source.sql("select now()");
    source.sql("insert into ledger values (3)");
    source.sql("select pg_create_restore_point('it''s 100%')");
    source.configure("max_prepared_transactions = 3\n");
    source.fork();
    source.sql("begin; insert into ledger values (4); prepare transaction 'four'");
    source.sql("commit prepared 'four'");
    let lsn = source.sql("select pg_current_wal_insert_lsn()");
    source.fork();
    source.sql("insert into ledger values (5)");
    let late = source.sql("select now()");
    source.ship().await;

    assert_eq!(source.restore("latest", &[]).unwrap(), "1,2,3,4,5");
    assert_eq!(source.restore("lsn", &["--target-lsn", &lsn]).unwrap(), "1,2,3,4");
    assert_eq!(source.restore("name", &["--target-name", "it's 100%"]).unwrap(), "1,2,3");
    let refusal = source.restore("time", &["--target-time", &late]).unwrap_err();
    assert_says(&refusal, &["cannot be reached", "the last commit is at 2", "may not be archived yet"]);
    assert_eq!(source.restore("time", &["--target-time", &time]).unwrap(), "1,2");

    let control = text(&source.tool("pg_controldata", &["time"])).replace(' ', "");
    assert_says(&control, &["checkpoint'sTimeLineID:4\n"]);
    let history = fs::read_to_string(source.path("name/pg_wal/00000004.history")).unwrap();
    assert_eq!(Vec::from_iter(history.lines().filter_map(|line| line.split_whitespace().next())), ["1"]);
    let origin = |folder| fs::read_to_string(source.path(folder).join("pgkeel.origin")).unwrap();
    assert_ne!(origin("latest"), origin("time"));

    let again = source.agent(&["restore", "--folder=repository", "--to=latest"]);
    assert_says(&text(&again.stderr), &["never overwritten"]);
    assert!(!again.status.success() && source.path("latest/pgkeel.origin").exists());
}

#[tokio::test]
async fn a_time_just_past_waits_for_its_wal_and_one_after_the_last_commit_is_reached() {
    let mut source = Source::start(17).await;
    source.store("b1", Method::Physical, &source.base_backup()).await;
    source.ship().await;
    source.set_watermark(true).await;
    source.sql("insert into ledger values (2)");
    let time = source.sql("select now()");

    let mut restore = source.begin_restore("idle", &["--target-time", &time]);
    let mut log = BufReader::new(restore.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("waiting for the WAL")), "it did not wait");
    source.ship().await;
    source.set_watermark(true).await;
    let rest: String = log.collect();
    assert!(restore.wait().unwrap().success(), "{rest}");
    assert_eq!(source.rows("idle"), "1,2");

    source.sql("insert into ledger values (3)");
    let time = source.sql("select now()");
    source.ship_partial().await;
    assert_eq!(source.restore("stopped", &["--target-time", &time]).unwrap(), "1,2,3");
    assert_eq!(source.restore("latest", &[]).unwrap(), "1,2,3");
}

#[tokio::test]
async fn damage_is_named_and_never_passes_for_the_end_of_the_wal() {
    let mut source = Source::start(18).await;
    let mut tar = source.base_backup();
    source.store("b1", Method::Physical, &tar).await;
    source.sql("insert into ledger values (2)");
    let segments = source.ship().await;
    let wal = |segment: &String| source.object(&format!("wal/{segment}.zst"));
    let (first, last) = (&segments[0], segments.last().unwrap());

    assert_eq!(source.verify("b1").outcome, VerifyOutcome::Sound, "{:?}", source.verify("b1"));
    assert_says(&fs::read_to_string(source.object("backups/b1/verified.json")).unwrap(), &["Sound"]);
    for (file, name) in [(source.object("backups/b1/base.tar.zst"), "base.tar.zst"), (wal(first), first)] {
        let result = with_damage(&file, || source.verify("b1"));
        assert_eq!(result.outcome, VerifyOutcome::Damaged, "{result:?}");
        assert_says(&result.message, &[name]);
    }
    // The last finding counts, and a restore passes over a damaged backup.
    assert_says(&source.restore("new", &[]).unwrap_err(), &["no sound physical backup"]);
    assert_eq!(source.verify("b1").outcome, VerifyOutcome::Sound);
    assert_says(&with_damage(&wal(last), || source.restore("new", &[])).unwrap_err(), &[last, "damaged"]);

    // A segment that was damaged before it was stored has a sound checksum.
    let mut segment = zstd::decode_all(fs::read(wal(last)).unwrap().as_slice()).unwrap();
    segment[64] ^= 0xFF;
    fs::write(wal(last), zstd::encode_all(segment.as_slice(), 1).unwrap()).unwrap();
    assert_says(&source.restore("new", &[]).unwrap_err(), &[last, "cannot read"]);

    let setting = tar.windows(11).position(|bytes| bytes == b"fsync = off").unwrap();
    tar[setting] = b'#';
    source.store("b2", Method::Physical, &tar).await;
    let result = source.verify("b2");
    assert_eq!(result.outcome, VerifyOutcome::Damaged, "{result:?}");
    assert_says(&result.message, &["manifest", "postgresql.conf"]);

    fs::rename(source.path("repository"), source.path("unmounted")).unwrap();
    assert_eq!(source.verify("b1").outcome, VerifyOutcome::Inconclusive);
}

#[tokio::test]
async fn an_index_whose_function_needs_a_search_path_is_no_damage() {
    let mut source = Source::start(14).await;
    source.sql(
        "create function inner_one(n int) returns int immutable language plpgsql as 'begin return n; end';
         create function outer_one(n int) returns int immutable language plpgsql as 'begin return inner_one(n); end';
         create index on ledger (outer_one(n))",
    );
    source.store("b1", Method::Physical, &source.base_backup()).await;
    source.ship().await;
    let result = source.verify("b1");
    assert_eq!(result.outcome, VerifyOutcome::Sound, "{result:?}");
    assert_says(&result.message, &["not its indexes against their tables", "outer_one"]);
}

#[tokio::test]
async fn a_dump_loads_only_if_it_is_whole_and_has_no_error() {
    let mut source = Source::start(17).await;
    source.sql("create role replication replication login password 'md5a0123456789abcdef0123456789abcde'");
    source.sql("create database shop owner replication");
    source.store("d1", Method::Dump, &source.tool("pg_dumpall", &[])).await;
    assert_eq!(source.verify("d1").outcome, VerifyOutcome::Sound, "{:?}", source.verify("d1"));
    assert_eq!(source.restore("ours", &["--backup=d1"]).unwrap(), "1");

    let dump = text(&source.tool("pg_dumpall", &["--clean"]));
    let restore = |content: &[u8]| {
        fs::write(source.path("repository/old.sql.gz"), content).unwrap();
        source.restore("theirs", &["--dump-file=old.sql.gz"])
    };
    let (whole, cut) = (gzip(dump.as_bytes()), dump.find("FROM stdin").unwrap());
    assert_says(&restore(&whole[..whole.len() / 2]).unwrap_err(), &["old.sql.gz is truncated"]);
    assert_says(&restore(&gzip(&dump.as_bytes()[..cut])).unwrap_err(), &["old.sql.gz is truncated"]);
    let wrong = dump.replace("ledger OWNER TO postgres", "ledger OWNER TO nobody");
    let line = wrong.lines().position(|line| line.ends_with("TO nobody;")).unwrap() + 1;
    assert_says(&restore(wrong.as_bytes()).unwrap_err(), &[&format!("line {line}: "), "\"nobody\""]);
    assert_eq!(restore(&whole).unwrap(), "1");
}

async fn restores_and_verifies_with_segments_of(megabytes: u64) {
    let mut source = Source::with_segments(17, megabytes).await;
    source.store("b1", Method::Physical, &source.base_backup()).await;
    source.sql("insert into ledger values (2)");
    source.ship().await;
    assert_eq!(source.restore("copy", &[]).unwrap(), "1,2");
    let result = source.verify("b1");
    assert_eq!(result.outcome, VerifyOutcome::Sound, "{result:?}");
}

#[tokio::test]
async fn data_with_large_wal_segments_restores_and_verifies() {
    restores_and_verifies_with_segments_of(64).await;
}

#[tokio::test]
#[ignore = "it writes many gigabytes"]
async fn data_with_the_largest_wal_segments_restores_and_verifies() {
    restores_and_verifies_with_segments_of(1024).await;
}
