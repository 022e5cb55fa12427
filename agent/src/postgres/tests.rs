//! Holds our reading of PostgreSQL's files against the real programs of each major.

use std::{
    fs,
    io::Write,
    os::unix::{fs::FileExt, fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use pgkeel_protocol::{History, Lsn, Position, Timeline};

use super::{control::Control, history::WalDir, sql::Session};

const NOBODY: u32 = 65534;
const SEGMENT: u64 = 1 << 20;

pub struct Database {
    bin: PathBuf,
    dir: tempfile::TempDir,
}

impl Database {
    pub fn create(major: u32) -> Self {
        let lab = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/lab/lab");
        let found = Command::new(lab).args(["pgbin", &major.to_string()]).output().unwrap();
        assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
        let bin = String::from_utf8(found.stdout).unwrap().trim().into();
        let database = Self { bin, dir: tempfile::tempdir().unwrap() };
        fs::set_permissions(&database.dir, fs::Permissions::from_mode(0o777)).unwrap();
        database.run("initdb", &["--no-sync", "--wal-segsize=1"], "");
        database
    }

    pub fn data(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    fn run(&self, program: &str, arguments: &[&str], input: &str) -> String {
        let mut command = Command::new(self.bin.join(program));
        command.args(arguments).current_dir(&self.dir).env("PGDATA", self.data()).env("LC_ALL", "C");
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap()
    }

    /// Starts a server that listens only on a socket in its own folder.
    pub async fn serve(&self) -> Session {
        self.serve_with(&[]).await
    }

    /// The same, with settings such as `wal_level=logical`.
    pub async fn serve_with(&self, settings: &[&str]) -> Session {
        self.run("postgres", &["--single", "postgres"], "create role tester superuser login\n");
        let mut options =
            format!("-c listen_addresses= -c fsync=off -p 5432 -k {}", self.dir.path().display());
        options.extend(settings.iter().flat_map(|setting| [" -c ", setting]));
        self.run("pg_ctl", &["start", "--wait", "--log=log", "-o", &options], "");
        Session::open_at(self.dir.path(), "tester").await
    }

    pub fn stop(&self) {
        self.run("pg_ctl", &["stop", "--mode=fast"], "");
    }

    pub fn starts_with(&self, settings: impl Iterator<Item = String>) -> bool {
        let settings: Vec<_> = settings.map(|setting| format!("--{setting}")).collect();
        let settings = settings.iter().map(String::as_str);
        let arguments: Vec<_> = ["--single", "-F"].into_iter().chain(settings).chain(["postgres"]).collect();
        self.run("postgres", &arguments, "").contains("backend>")
    }

    pub fn control(&self) -> Control {
        Control::parse(&self.run("pg_controldata", &[], "")).unwrap()
    }

    /// The start and length of each record, as `pg_waldump` reads them.
    fn records_from(&self, from: Lsn) -> Vec<(u64, u64)> {
        let dump = self.run("pg_waldump", &["-p", "data/pg_wal", "-s", &from.to_string()], "");
        let record = |line: &str| {
            let after = |label| line.split_once(label)?.1.split(',').next();
            let length = after("(rec/tot):")?.split('/').nth(1)?.trim().parse().ok()?;
            Some((after(", lsn: ")?.parse::<Lsn>().ok()?.0, length))
        };
        dump.lines().map(|line| record(line).unwrap()).collect()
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

impl Drop for Database {
    fn drop(&mut self) {
        if self.data().join("postmaster.pid").exists() {
            self.run("pg_ctl", &["stop", "--mode=immediate"], "");
        }
    }
}

/// Whether nothing but a page header lies between a record's end and the next one's start.
fn adjoins(end: Lsn, start: u64) -> bool {
    start == end.0 || end.0.is_multiple_of(8192) && [24, 40].contains(&(start - end.0))
}

#[test]
fn the_wal_ends_at_the_last_whole_record_on_every_major() {
    for major in 14..=18 {
        let database = Database::create(major);
        let (before, wal) = (database.control(), WalDir::of(&database.data()));
        let work = "create table t as select generate_series(1, 3000)\n\
            select pg_switch_wal()\n\
            select pg_logical_emit_message(true, 'spans segments', repeat('x', 2500000))\n";
        database.run("postgres", &["--single", "-c", "wal_keep_size=1GB", "postgres"], work);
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
    let database = Database::create(17);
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
