//! Random chains of full, incremental and resumed backups, while the database changes and fails over.
//!
//! `PGKEEL_SEED` repeats a chain's choices.

use std::{
    fs,
    io::Write,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::SystemTime,
};

use pgkeel_common::agent::backup::VerifyOutcome;

use crate::{
    copies::Copy,
    packs::Attempt,
    source::{Source, text},
};

/// Of every table in a database.
const DIGEST: &str = "select relname, md5(query_to_xml(format('select * from %I order by 1', relname), true, false, '')::text)
    from pg_class where relkind = 'r' and relpersistence = 'p' and relnamespace = 'public'::regnamespace order by 1";
const DATABASES: &str = "select datname from pg_database where not datistemplate order by 1";

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % limit
    }

    fn change(&mut self, source: &Source) {
        for _ in 0..3 {
            let (table, rows, database) = (format!("t{}", self.below(3)), self.below(20_000), self.below(2));
            let fill = format!(
                "create table if not exists {table} (n serial primary key, v text);
                 insert into {table} (v) select md5(random()::text) from generate_series(1, {rows})"
            );
            let statements = match self.below(8) {
                0 => vec![fill, format!("update {table} set v = reverse(v) where n % 500 = 0")],
                1 => vec![fill, format!("truncate {table}")],
                2 => vec![format!("drop table if exists {table}"), "checkpoint".into()],
                3 => {
                    vec![fill, format!("delete from {table} where n > {rows} / 4"), format!("vacuum {table}")]
                }
                4 => vec![
                    format!("drop database if exists d{database}"),
                    format!("create database d{database}"),
                ],
                5 => vec![format!("drop database if exists d{database}")],
                6 => vec![
                    format!("create unlogged table if not exists u{database} as select 1"),
                    "checkpoint".into(),
                ],
                _ => vec![fill],
            };
            let commands = statements.iter().flat_map(|sql| ["-c", sql]);
            source
                .tool("psql", &Vec::from_iter(["-Xq", "-v", "ON_ERROR_STOP=1"].into_iter().chain(commands)));
        }
    }
}

fn content(sql: impl Fn(&str, &str) -> String) -> Vec<(String, String)> {
    sql("postgres", DATABASES).lines().map(|database| (database.to_owned(), sql(database, DIGEST))).collect()
}

/// Commits to the ledger without a pause while a backup is taken.
async fn back_up(source: &mut Source, dice: &mut Dice, id: &str, attempt: Attempt) -> bool {
    let mut writer = source.spawn(&source.bin.join("psql"), &["-Xq", "-v", "ON_ERROR_STOP=1"]);
    let mut input = writer.stdin.take().unwrap();
    static INSERT: &[u8] = b"insert into ledger select max(n) + 1 from ledger;\n";
    let is_done = std::sync::Arc::new(AtomicBool::new(false));
    let stops = is_done.clone();
    let feeder = thread::spawn(move || {
        while !stops.load(Ordering::Relaxed) {
            input.write_all(INSERT).unwrap();
            thread::sleep(std::time::Duration::from_millis(2));
        }
    });
    let taken = source.back_up(id, attempt, |source| dice.change(source)).await;
    is_done.store(true, Ordering::Relaxed);
    feeder.join().unwrap();
    assert!(writer.wait().unwrap().success());
    taken.is_some_and(|info| info.packs.unwrap().reused_bytes > 0)
}

/// The successor lacks the last commits, and writes other pages with the same LSNs.
async fn fail_over_with_loss(source: &mut Source, dice: &mut Dice, id: &str) {
    source.tool("pg_ctl", &["stop"]);
    assert!(
        Command::new("cp")
            .arg("-a")
            .args([source.path("source"), source.path("behind")])
            .status()
            .unwrap()
            .success()
    );
    source.tool("pg_ctl", &["start", "-l", "log"]);
    back_up(source, dice, id, Attempt::default()).await;
    source.tool("pg_ctl", &["stop"]);
    fs::remove_dir_all(source.path("source")).unwrap();
    fs::rename(source.path("behind"), source.path("source")).unwrap();
    fs::write(source.path("source/standby.signal"), "").unwrap();
    source.hand_over();
    source.tool("pg_ctl", &["start", "-l", "log"]);
    source.tool("pg_ctl", &["promote"]);
}

/// Returns how many backups built on something.
async fn chain(seed: u64, major: u32, length: u64) -> u64 {
    println!("PGKEEL_SEED={seed}, PostgreSQL {major}");
    let (mut dice, mut source, mut reusing) = (Dice(seed), Source::start(major).await, 0);
    for link in 0..length {
        if dice.below(6) == 0 && !source.path("key").exists() {
            source.encrypt().await;
        }
        let id = format!("b{link}");
        let mut attempt = Attempt { incremental: dice.below(4) > 0, ..Attempt::default() };
        loop {
            dice.change(&source);
            match dice.below(if link == 0 { 2 } else { 4 }) {
                1 => source.fork(),
                2 => {
                    fail_over_with_loss(&mut source, &mut dice, &format!("lost{link}-{}", attempt.resumes))
                        .await
                }
                _ => {}
            }
            attempt.is_killed = dice.below(3) == 0;
            reusing += u64::from(back_up(&mut source, &mut dice, &id, attempt).await);
            if !attempt.is_killed {
                break;
            }
            attempt.resumes += 1;
        }
        let expected =
            content(|database, sql| text(&source.tool("psql", &["-XAt", "-d", database, "-c", sql])));
        source.ship().await;
        let result = source.verify(&id);
        assert_eq!(result.outcome, VerifyOutcome::Sound, "{id}: {result:?}");
        // Onto the last restore, or into nothing.
        let to = if dice.below(2) == 0 { "copy" } else { &id };
        let copy = Copy::restore(&source, to, &["--delta", "--backup", &id]);
        assert_eq!(content(|database, sql| copy.sql(database, sql)), expected, "{id}");
    }
    reusing
}

#[tokio::test]
async fn each_backup_of_a_chain_is_sound_and_restores_exactly_the_rows() {
    assert!(chain(1, 17, 4).await > 1);
}

async fn long_chain(major: u32) {
    let clock = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + u64::from(major);
    let seed = std::env::var("PGKEEL_SEED").map_or_else(|_| clock(), |seed| seed.parse().unwrap());
    assert!(chain(seed, major, 10).await > 1);
}

/// One test for each major, so that they run side by side.
macro_rules! long_chains {
    ($($name:ident: $major:literal),*) => {$(
        #[tokio::test]
        #[ignore = "takes minutes: make soak-repository"]
        async fn $name() {
            long_chain($major).await;
        }
    )*};
}

long_chains!(long_on_14: 14, long_on_15: 15, long_on_16: 16, long_on_17: 17, long_on_18: 18);
