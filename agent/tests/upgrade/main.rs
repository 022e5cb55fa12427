//! The two pods of an upgrade as plain processes, with real PostgreSQL 16 or 17, and 18.
#![allow(clippy::unwrap_used, reason = "helpers fail tests too")]

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use pgkeel_common::agent::upgrade::{InitdbOptions, UpgradeResult};
use serde_json::json;

const NOBODY: u32 = 65534;
const COPY: &str = "0000000100000002";

/// A volume with data of an old major, without checksums and with small WAL segments.
struct Machine {
    dir: tempfile::TempDir,
    old: usize,
    programs: [PathBuf; 2],
}

fn programs(major: &str) -> PathBuf {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/lab/lab");
    run(Command::new(lab).args(["pgbin", major])).into()
}

fn logical() -> serde_json::Value {
    json!({"wal_level": "logical"})
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

impl Machine {
    fn start(old: usize) -> Self {
        Self::with_segments(old, 1)
    }

    fn with_segments(old: usize, megabytes: u32) -> Self {
        let programs = [old, 18].map(|major| programs(&major.to_string()));
        let machine = Self { dir: tempfile::tempdir().unwrap(), old, programs };
        fs::copy(env!("CARGO_BIN_EXE_pgkeel-agent"), machine.path("agent")).unwrap();
        machine.make("volume/pgkeel");
        run(machine.command(old, "initdb").args([
            "--no-sync",
            &format!("--wal-segsize={megabytes}"),
            "-E",
            "UTF8",
            "-U",
            "postgres",
        ]));
        machine.serve(old);
        machine.sql("create extension pg_trgm version '1.5'; create table notes as select 42 as number");
        let system = machine.sql("select system_identifier from pg_control_system()");
        let state = json!({"version": 1, "id": COPY, "data": {"whole": system}, "list": "off"});
        fs::write(machine.path("volume/pgkeel/state.json"), state.to_string()).unwrap();
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// An empty folder. PostgreSQL does not run as root, so all goes to the user that it does run as.
    fn make(&self, name: &str) -> PathBuf {
        fs::remove_dir_all(self.path(name)).ok();
        fs::create_dir_all(self.path(name)).unwrap();
        if rustix::process::geteuid().is_root() {
            let owner = format!("{NOBODY}:{NOBODY}");
            Command::new("chown").args(["-Rf", &owner]).arg(self.dir.path()).status().unwrap();
        }
        self.path(name)
    }

    /// As in the image of that major.
    fn command(&self, major: usize, program: impl AsRef<Path>) -> Command {
        let programs = &self.programs[usize::from(major != self.old)];
        let mut command = Command::new(programs.join(program));
        command.current_dir(self.dir.path()).env_clear().env("LC_ALL", "C").env("PGUSER", "postgres");
        command.env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
        command.env("PGDATA", self.path(&format!("volume/{major}"))).env("PGHOST", self.dir.path());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn serve(&self, major: usize) {
        // The converted data admits nobody, since an agent brings rules of its own.
        fs::write(self.path("hba"), "local all all trust\n").unwrap();
        let dir = self.dir.path().display();
        let options = format!(
            "-c wal_level=logical -c listen_addresses= -c unix_socket_directories={dir} -c hba_file={dir}/hba"
        );
        run(self.command(major, "pg_ctl").args(["start", "-l", "log", "-o", &options]));
    }

    fn stop(&self, mode: &str) {
        run(self.command(self.old, "pg_ctl").args(["stop", "-m", mode]));
    }

    fn sql(&self, sql: &str) -> String {
        run(self.command(18, "psql").args(["-XAtq", "-c", sql]))
    }

    /// Streams from the slot `feed`, and ends with the server.
    fn consume(&self) -> Child {
        let arguments =
            ["--start", "--no-loop", "--slot=feed", "-d", "postgres", "-f", "-", "-F", "1", "-s", "1"];
        let consumer =
            self.command(18, "pg_recvlogical").args(arguments).stdout(Stdio::null()).spawn().unwrap();
        while self.sql("select count(*) from pg_replication_slots where active") == "0" {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        consumer
    }

    /// Runs both containers of a pod.
    fn pod(&self, data: &Path, parameters: serde_json::Value, task: &[&str]) -> UpgradeResult {
        let run_dir = self.make("run");
        let container = |major: usize, task: &[&str]| {
            let mut command = self.command(major, self.path("agent"));
            command.arg("upgrade").args(task).arg("--data-dir").arg(data).arg("--run-dir").arg(&run_dir);
            command
        };
        let mut old = container(self.old, &["serve"]).spawn().unwrap();
        let order = json!({"old": {"major": self.old, "parameters": logical()}, "new": {"major": 18, "parameters": parameters}});
        let result = run_dir.join("finding");
        run(container(18, task).arg(format!("--order={order}")).arg("--finding").arg(&result));
        assert!(old.wait().unwrap().success());
        serde_json::from_slice(&fs::read(result).unwrap()).unwrap()
    }

    fn check(&self, parameters: serde_json::Value) -> UpgradeResult {
        let source = format!("--source=host={}", self.dir.path().display());
        self.pod(&self.make("scratch"), parameters, &["check", &source])
    }

    fn convert(&self, copy: &str, shape: &InitdbOptions) -> UpgradeResult {
        self.pod(
            &self.path("volume"),
            logical(),
            &["convert", "--copy", copy, "--shape", &json!(shape).to_string()],
        )
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        for major in [self.old, 18] {
            self.command(major, "pg_ctl").args(["stop", "-m", "immediate"]).output().ok();
        }
    }
}

#[track_caller]
fn assert_says(result: &UpgradeResult, words: &[&str]) {
    assert!(words.iter().all(|word| format!("{result:?}").contains(word)), "{result:?}");
}

#[test]
fn the_check_names_an_incompatible_column_a_missing_library_and_a_closed_database() {
    let machine = Machine::start(17);
    assert_says(
        &machine.check(json!({"shared_preload_libraries": "absent"})),
        &["Failed", "spec.parameters", "absent"],
    );
    machine.sql("create table odd (handler regproc)");
    assert_says(&machine.check(json!({})), &["Failed", "reg*", "public.odd.handler"]);
    machine.sql("create database shut allow_connections false");
    assert_says(&machine.check(json!({})), &["Failed", "Database shut takes no connections"]);
}

#[test]
fn only_the_last_primarys_data_at_rest_is_converted_and_an_interrupted_conversion_starts_over() {
    let machine = Machine::start(17);
    let checked = machine.check(json!({}));
    let UpgradeResult::Passed(shape) = &checked else { panic!("{checked:?}") };
    assert_eq!((shape.checksums, shape.segment_megabytes), (false, 1));

    machine.stop("immediate");
    assert_says(&machine.convert(COPY, shape), &["Unready", "did not stop cleanly"]);
    machine.serve(17);
    machine.stop("fast");
    assert_says(&machine.convert("0000000300000004", shape), &["Unready", "last primary"]);
    assert!(!machine.path("volume/18").exists());
    assert_says(&machine.convert(COPY, shape), &["Converted", "ALTER EXTENSION", "pg_trgm"]);

    // As if it had been killed after linking the files.
    let path = machine.path("volume/pgkeel/upgrade.json");
    let mut note: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    assert!(note["new"].take().is_string());
    fs::write(&path, note.to_string()).unwrap();
    assert_says(&machine.convert(COPY, shape), &["Converted"]);
    machine.serve(18);
    assert_eq!(
        machine.sql("select number, current_setting('server_version_num')::int / 10000 from notes"),
        "42|18"
    );
}

const CREATE_SLOT: &str = "select pg_create_logical_replication_slot('feed', 'test_decoding')";

#[test]
fn before_17_a_slot_a_subscription_and_an_origin_fail_the_check() {
    let machine = Machine::start(16);
    machine.sql(CREATE_SLOT);
    machine.sql("create subscription inflow connection '' publication p with (connect = false)");
    machine.sql("select pg_replication_origin_create('theirs')");
    let words = [
        "Failed",
        "cannot keep the logical slot feed",
        "subscription inflow in database postgres",
        "'theirs'",
    ];
    assert_says(&machine.check(logical()), &words);
}

#[test]
fn a_slot_needs_a_consumer_and_the_new_settings_and_is_carried_over_only_once_it_is_drained() {
    let machine = Machine::start(17);
    machine.sql(CREATE_SLOT);
    assert_says(&machine.check(logical()), &["Failed", "Nothing streams from the logical slot feed"]);

    machine.sql("insert into notes values (43)");
    machine.stop("fast");
    let (encoding, collate, ctype) = ("UTF8".into(), "C".into(), "C".into());
    let shape =
        InitdbOptions { encoding, collate, ctype, checksums: false, segment_megabytes: 1, downtime: None };
    assert_says(&machine.convert(COPY, &shape), &["Unready", "feed", "has not consumed"]);

    machine.serve(17);
    let mut consumer = machine.consume();
    assert_says(&machine.check(json!({})), &["Failed", "wal_level"]);
    machine.sql("insert into notes values (44)");
    machine.stop("fast");
    consumer.wait().unwrap();
    assert_says(&machine.convert(COPY, &shape), &["Converted"]);
    machine.serve(18);
    machine.sql("insert into notes values (45)");
    let changes = "select data from pg_logical_slot_get_changes('feed', null, null) where data like 'table%'";
    assert_eq!(machine.sql(changes), "table public.notes: INSERT: number[integer]:45");
}

#[test]
fn large_wal_segments_are_upgraded_and_the_check_counts_large_objects_and_a_late_tablespace_is_refused() {
    let machine = Machine::with_segments(17, 64);
    machine.sql("select count(lo_create(0)) from generate_series(1, 300)");
    let checked = machine.check(json!({}));
    let UpgradeResult::Passed(shape) = &checked else { panic!("{checked:?}") };
    assert_says(&checked, &["segment_megabytes: 64", "relations: 1,", "large_objects: 300"]);

    machine.sql(&format!("create tablespace fast location '{}'", machine.make("fast").display()));
    machine.stop("fast");
    assert_says(&machine.convert(COPY, shape), &["Unready", "tablespace"]);
    machine.serve(17);
    machine.sql("drop tablespace fast");
    machine.stop("fast");
    assert_says(&machine.convert(COPY, shape), &["Converted"]);
    machine.serve(18);
    assert_eq!(machine.sql("select count(*) from pg_largeobject_metadata"), "300");
}
