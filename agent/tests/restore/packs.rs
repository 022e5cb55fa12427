//! Backups in packs, of a running server.

use std::{fs, os::unix::fs::FileExt, sync::atomic::AtomicU64};

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{agent::backup::VerifyOutcome, api::Method};
use pgkeel_repository::{
    BackupInfo, Span,
    pack::{CONTROL_FILE, Checksums, CopyOptions, LABEL_FILE},
};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::{
    assert_says,
    copies::Copy,
    source::{Source, program, text},
    with_damage,
};

const MANUAL: &str = include_str!("../../../docs/repository.md");

#[derive(Clone, Copy, Default)]
pub struct Attempt {
    /// How many came before it.
    pub resumes: u32,
    pub incremental: bool,
    /// It stops when the files are copied, and loses its last index.
    pub is_killed: bool,
}

impl Source {
    /// `meanwhile` runs before and after the files are copied.
    pub async fn back_up(
        &mut self,
        id: &str,
        attempt: Attempt,
        mut meanwhile: impl FnMut(&Self),
    ) -> Option<BackupInfo> {
        let mut config = tokio_postgres::Config::new();
        let (client, connection) =
            config.host_path(self.path("")).user("postgres").connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        let ask = async |sql| match client.simple_query(sql).await.unwrap().swap_remove(1) {
            SimpleQueryMessage::Row(row) => row,
            other => panic!("{other:?}"),
        };
        let [start, stop] = match self.major {
            14 => ["select pg_start_backup('', true, false)", "select * from pg_stop_backup(false, false)"],
            _ => ["select pg_backup_start('', true)", "select * from pg_backup_stop(false)"],
        };
        let catalogue = self.archive.catalogue().await.unwrap();
        let parent = catalogue.parent(&self.archive.keys().recipients()).filter(|_| attempt.incremental);
        let start_lsn = ask(start).await.get(0).unwrap().parse().unwrap();
        self.from = Some(self.from.unwrap_or(start_lsn).min(start_lsn));
        meanwhile(self);
        let (data, id, progress) = (&self.path("source"), &id.parse().unwrap(), &AtomicU64::new(0));
        let (checksums, number) = (Some(Checksums { backup_start: start_lsn }), attempt.resumes + 1);
        let options = CopyOptions { data, id, attempt: number, parent, checksums, workers: 2, progress };
        let copied = self.archive.copy_files(options).await.unwrap();
        meanwhile(self);
        if attempt.is_killed {
            fs::remove_file(self.object(&format!("backups/{id}/index.{number}.000001.zst"))).unwrap();
            return None;
        }
        let (control, end) = (fs::read(data.join(CONTROL_FILE)).unwrap(), ask(stop).await);
        let span =
            Span { start_lsn, end_lsn: end.get(0).unwrap().parse().unwrap(), timeline: self.timeline() };
        let last = vec![(CONTROL_FILE.into(), control), (LABEL_FILE.into(), end.get(1).unwrap().into())];
        let uploaded = copied.complete(last, span).await.unwrap();
        self.ship().await;
        let info = BackupInfo::begun(id.clone(), id.as_str(), Method::Physical, self.major, Timestamp::now())
            .with_packs(&uploaded, span);
        self.archive.finish_packs(&info, uploaded).await.unwrap();
        Some(info)
    }

    async fn full(&mut self, id: &str) -> BackupInfo {
        self.back_up(id, Attempt::default(), |_| {}).await.unwrap()
    }

    pub async fn increment(&mut self, id: &str) -> BackupInfo {
        self.back_up(id, Attempt { incremental: true, ..Attempt::default() }, |_| {}).await.unwrap()
    }

    /// Runs the manual's script, and returns the ledger's rows.
    fn restore_by_hand(&self, id: &str) -> String {
        let (_, section) = MANUAL.split_once("\n## Restoring with standard tools\n").unwrap();
        let steps = section.split("\n```sh\n").skip(1).map(|block| block.split_once("\n```").unwrap().0);
        let [root, archive, age] =
            [self.path(""), self.object(""), program(&["which", "age"]).with_file_name("")];
        let [root, archive, age] = [root.display(), archive.display(), age.display()];
        let script = format!(
            "mkdir -p {root}/sockets; export PATH={age}:$PATH PGDATA={root}by-hand-{id}
             ARCHIVE={archive} BACKUP={id} KEY={root}key; trap 'pg_ctl -s stop --mode=immediate' EXIT\n{}",
            Vec::from_iter(steps).join("\n").replace("/tmp", &format!("{root}sockets"))
        );
        self.hand_over();
        let ask = format!(
            "psql -XAt -h {root}sockets -c \"select string_agg(n::text, ',' order by n) from ledger\""
        );
        let output = self.run("/bin/sh".as_ref(), &["-euc", &format!("{script}\n{ask}")], "");
        assert!(output.status.success(), "{}{}", text(&output.stdout), text(&output.stderr));
        text(&output.stdout).lines().last().unwrap().to_owned()
    }
}

#[tokio::test]
async fn standard_tools_restore_one_tar_and_an_encrypted_increment_with_a_tablespace_from_one_archive() {
    let mut source = Source::start(17).await;
    source.store("tar", Method::Physical, &source.base_backup()).await;
    source.sql("insert into ledger values (2)");
    source.ship().await;
    assert_eq!(source.increment("plain").await.parent(), None, "a tar has no hashes");
    assert_eq!(source.restore_by_hand("tar"), "1,2");

    source.encrypt().await;
    source.tablespace("fast", "fast");
    source.sql("alter table ledger set tablespace fast");
    assert_eq!(source.increment("full").await.parent(), None, "a plain backup is no parent");
    source.sql("insert into ledger values (3)");
    assert_eq!(source.increment("increment").await.parent().unwrap().as_str(), "full");
    source.sql("insert into ledger values (4)");
    source.ship().await;
    source.tool("pg_ctl", &["stop"]);
    fs::remove_dir_all(source.path("fast")).unwrap();

    assert_eq!(source.restore_by_hand("increment"), "1,2,3,4");
    assert_eq!(source.verify("increment").outcome, VerifyOutcome::Sound, "{:?}", source.verify("increment"));
    assert_eq!(source.restore("ours", &[]).unwrap(), "1,2,3,4");
    // From before the tablespace, which replay then creates.
    assert_eq!(source.restore("older", &["--backup=tar"]).unwrap(), "1,2,3,4");
    assert!(!source.path("fast").exists(), "a tablespace stays inside the restored directory");
}

#[tokio::test]
async fn a_bad_page_is_named_and_the_rest_is_restored() {
    let mut source = Source::start(18).await;
    source.sql("create table broken as select generate_series(1, 10000)");
    let file = source.sql("select pg_relation_filepath('broken')");
    assert_eq!(source.full("sound").await.bad_pages(), None);
    source.tool("pg_ctl", &["restart", "-l", "log"]);
    let table = fs::File::options().write(true).open(source.path("source").join(&file)).unwrap();
    table.write_all_at(b"x", 3 * 8192 + 5000).unwrap();
    // Its LSN seems to lie after the backup's start.
    table.write_all_at(&[0xA5; 8192], 5 * 8192).unwrap();
    source.sql("insert into ledger values (2)");

    let named = source.increment("bad").await.bad_pages().unwrap().to_string();
    assert_eq!(named, format!("checksum verification failed in block 3 of {file}, block 5 of {file}"));
    assert_eq!(source.restore("copy", &["--backup=bad"]).unwrap(), "1,2");
    assert_eq!(source.verify("bad").outcome, VerifyOutcome::Damaged);
    assert_eq!(Copy::restore(&source, "best", &[]).sql("postgres", "select count(*) from broken"), "10000");
}

#[tokio::test]
async fn an_increment_is_only_as_sound_as_its_parent_and_a_delta_overwrites_only_its_own_database() {
    let mut source = Source::start(16).await;
    source.full("full").await;
    source.sql("insert into ledger values (2)");
    source.increment("earlier").await;
    assert_eq!(source.verify("earlier").outcome, VerifyOutcome::Sound);
    source.increment("increment").await;
    let result =
        with_damage(&source.object("backups/full/base.tar.zst.000000"), || source.verify("increment"));
    assert_eq!(result.outcome, VerifyOutcome::Damaged, "{result:?}");
    assert_says(&result.message, &["full/base.tar.zst.000000"]);
    // So the operator takes a full backup, and status offers nothing until then.
    let catalogue = source.archive.catalogue().await.unwrap();
    let status = catalogue.status();
    assert_eq!(
        (catalogue.parent(&[]), status.earliest_restore_time, status.last_verified_backup),
        (None, None, None)
    );

    assert_eq!(source.verify("full").outcome, VerifyOutcome::Sound);
    let result =
        with_damage(&source.object("backups/increment/index.1.000000.zst"), || source.verify("increment"));
    assert_eq!(result.outcome, VerifyOutcome::Damaged, "{result:?}");
    assert_eq!(source.archive.catalogue().await.unwrap().parent(&[]).unwrap().id.as_str(), "full");

    assert_eq!(source.restore("copy", &[]).unwrap(), "1,2");
    let log = text(&source.begin_restore("copy", &["--delta"]).wait_with_output().unwrap().stderr);
    let bytes = |name: &str| -> u64 {
        let rest = log.split_once(name).expect(&log).1;
        rest.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok()).unwrap()
    };
    assert!(bytes("kept_bytes") > bytes("total_bytes") / 10 * 9, "{log}");
    assert_eq!(source.rows("copy"), "1,2");

    source.tool("initdb", &["--no-sync", "other"]);
    for (to, cause) in
        [("source", "may be running"), ("other", "another database"), ("repository", "no data directory")]
    {
        let before = fs::read_dir(source.path(to)).unwrap().count();
        let refusal = source.begin_restore(to, &["--delta"]).wait_with_output().unwrap();
        assert_says(&text(&refusal.stderr), &["is left as it is", cause]);
        assert_eq!(
            (refusal.status.success(), fs::read_dir(source.path(to)).unwrap().count()),
            (false, before)
        );
    }
}
