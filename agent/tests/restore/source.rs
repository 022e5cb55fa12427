//! A real database, archived by hand into a folder, and the agent's commands against that.

use std::{
    fs,
    io::{Cursor, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pgkeel_common::{
    agent::backup::{Location, VerifyResult},
    api::Method,
    encryption::{Encryption, Identity},
};
use pgkeel_protocol::{Lsn, Position, SystemId, Timeline};
use pgkeel_repository::{
    Archive, ArchiveInfo, ArchiveName, BackupInfo, PackedWal, Repository, Segment, SegmentSize, Span,
    VERSION, WalFile, Watermark, parse_history, segments_between,
};

const NOBODY: u32 = 65534;
const SETTINGS: &str = "listen_addresses = ''\nfsync = off\nwal_keep_size = 1GB\nshared_buffers = 16MB\n";

pub struct Source {
    pub bin: PathBuf,
    dir: tempfile::TempDir,
    pub major: u32,
    segment_size: SegmentSize,
    pub archive: Archive,
    /// Where the first backup starts.
    pub from: Option<Lsn>,
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().to_owned()
}

/// A path that the lab's script prints.
pub fn program(arguments: &[&str]) -> PathBuf {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/lab/lab");
    let found = Command::new(lab).args(arguments).output().unwrap();
    assert!(found.status.success(), "{}", text(&found.stderr));
    text(&found.stdout).into()
}

impl Source {
    /// It has the table `ledger`, with the row 1.
    pub async fn start(major: u32) -> Self {
        Self::with_segments(major, 1).await
    }

    pub async fn with_segments(major: u32, megabytes: u64) -> Self {
        let segment_size = SegmentSize::new(megabytes << 20).unwrap();
        let bin = program(&["pgbin", &major.to_string()]);
        let dir = tempfile::tempdir().unwrap();
        let folder = dir.path().join("repository");
        fs::create_dir(&folder).unwrap();
        fs::copy(env!("CARGO_BIN_EXE_pgkeel-agent"), dir.path().join("agent")).unwrap();
        let location = Location::Directory(folder.display().to_string());
        fs::write(dir.path().join("location"), serde_json::to_vec(&location).unwrap()).unwrap();
        let name = ArchiveName::new("prod", "shop", SystemId(1), None).unwrap();
        let archive = Repository::open(&location).await.unwrap().archive(name);
        let mut source = Self { bin, dir, major, segment_size, archive, from: None };

        source.hand_over();
        let segments = format!("--wal-segsize={megabytes}");
        source.tool(
            "initdb",
            &["--no-sync", &segments, "--data-checksums", "--username=postgres", "--auth=trust"],
        );
        source.configure(&format!("{SETTINGS}unix_socket_directories = '{}'\n", source.dir.path().display()));
        source.tool("pg_ctl", &["start", "-l", "log"]);
        source.sql("create table ledger (n int primary key); insert into ledger values (1)");
        let system_id = source.sql("select system_identifier from pg_control_system()").parse().unwrap();
        let name = ArchiveName::new("prod", "shop", system_id, None).unwrap();
        source.archive = Repository::open(&location).await.unwrap().archive(name);
        let (namespace, cluster, wal_segment_size) = ("prod".into(), "shop".into(), segment_size);
        let info = ArchiveInfo { version: VERSION, system_id, major, namespace, cluster, wal_segment_size };
        source.archive.create(&info).await.unwrap();
        source
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn object(&self, name: &str) -> PathBuf {
        self.path(&format!("repository/{}/{name}", self.archive.name()))
    }

    /// PostgreSQL does not run as root, so what the test wrote goes to the user that it does run as.
    pub fn hand_over(&self) {
        if rustix::process::geteuid().is_root() {
            let owner = format!("{NOBODY}:{NOBODY}");
            Command::new("chown").args(["-Rf", &owner]).arg(self.dir.path()).status().unwrap();
        }
    }

    pub fn run(&self, program: &Path, arguments: &[&str], input: &str) -> Output {
        let mut child = self.spawn(program, arguments);
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    pub fn spawn(&self, program: &Path, arguments: &[&str]) -> Child {
        let (dir, mut command) = (self.dir.path(), Command::new(program));
        command.args(arguments).current_dir(dir).env_clear().env("LC_ALL", "C").env("PGUSER", "postgres");
        command.env("PATH", format!("{}:/usr/bin:/bin", self.bin.display()));
        command.env("PGDATA", self.path("source")).env("PGHOST", dir).env("TMPDIR", dir);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn tool(&self, program: &str, arguments: &[&str]) -> Vec<u8> {
        let output = self.run(&self.bin.join(program), arguments, "");
        assert!(output.status.success(), "{program} {arguments:?}: {}", text(&output.stderr));
        output.stdout
    }

    pub fn sql(&self, sql: &str) -> String {
        text(&self.tool("psql", &["-XAtq", "-c", sql]))
    }

    pub fn configure(&self, settings: &str) {
        let file = fs::File::options().append(true).open(self.path("source/postgresql.conf"));
        file.unwrap().write_all(settings.as_bytes()).unwrap();
    }

    /// Goes on in the next timeline, as after a failover.
    pub fn fork(&self) {
        fs::write(self.path("source/standby.signal"), "").unwrap();
        self.hand_over();
        self.tool("pg_ctl", &["restart", "-l", "log"]);
        self.tool("pg_ctl", &["promote"]);
    }

    pub fn base_backup(&self) -> Vec<u8> {
        self.tool("pg_basebackup", &["--pgdata=-", "--format=tar", "--wal-method=none", "--checkpoint=fast"])
    }

    /// Stores a tar or a dump as a backup.
    pub async fn store(&mut self, id: &str, method: Method, content: &[u8]) {
        let (id, now) = (id.parse().unwrap(), Timestamp::now());
        let wal = (method == Method::Physical).then(|| {
            let manifest = text(&content[content.len() - 4096..]);
            let lsn = |key| manifest.split_once(key).unwrap().1.split('"').nth(2).unwrap().parse().unwrap();
            Span { start_lsn: lsn("Start-LSN"), end_lsn: lsn("End-LSN"), timeline: Timeline(1) }
        });
        self.from = self.from.or(wal.map(|span| span.start_lsn));
        let size = self.archive.upload(&id, method, content).await.unwrap();
        let info =
            BackupInfo { wal, size, ..BackupInfo::begun(id.clone(), id.as_str(), method, self.major, now) };
        self.archive.finish(&info).await.unwrap();
    }

    /// Archives all WAL since the first backup, and returns the segments' names.
    pub async fn ship(&self) -> Vec<String> {
        let end = self.sql("select pg_switch_wal()").parse::<Lsn>().unwrap();
        let current = self.timeline();
        let read = |file: WalFile| fs::read(self.path(&format!("source/pg_wal/{file}")));
        let history = read(WalFile::History(current)).ok();
        let forks = parse_history(current, &text(history.as_deref().unwrap_or_default())).unwrap();
        if let Some(history) = history {
            self.archive.put_wal(WalFile::History(current), history).await.unwrap();
        }
        let segments = segments_between(&forks, self.from.unwrap(), end, self.segment_size);
        for file in segments.iter().copied().map(WalFile::Segment) {
            if !self.archive.has_wal(file).await.unwrap() {
                self.archive.put_wal(file, read(file).unwrap()).await.unwrap();
            }
        }
        segments.iter().map(ToString::to_string).collect()
    }

    pub fn timeline(&self) -> Timeline {
        let file = self.sql("select pg_walfile_name(pg_current_wal_lsn())");
        file.parse::<Segment>().unwrap().timeline
    }

    fn open_segment(&self) -> Segment {
        let lsn = self.sql("select pg_current_wal_insert_lsn()").parse().unwrap();
        Segment::containing(Timeline(1), lsn, self.segment_size)
    }

    /// Says that every commit so far is archived, by a primary that runs on or by one that stops.
    pub async fn set_watermark(&self, runs: bool) {
        let (open, time) = (self.open_segment(), Timestamp::now());
        let lsn = if runs { open.start(self.segment_size) } else { open.end(self.segment_size) };
        let (position, expires) =
            (Position { timeline: Timeline(1), lsn }, time + SignedDuration::from_mins(3));
        let watermark = Watermark { version: VERSION, time, position, expires: runs.then_some(expires) };
        self.archive.set_watermark(&watermark).await.unwrap();
    }

    /// Archives the open segment, as a primary does that stops.
    pub async fn ship_partial(&self) {
        let file = WalFile::Segment(self.open_segment());
        let content = Cursor::new(fs::read(self.path(&format!("source/pg_wal/{file}"))).unwrap());
        self.archive.put_partial(PackedWal::new(file, content).await.unwrap()).await.unwrap();
        self.set_watermark(false).await;
    }

    pub fn begin_restore(&self, to: &str, flags: &[&str]) -> Child {
        self.hand_over();
        let key = if self.path("key").exists() { &["--identity=key"][..] } else { &[] };
        self.spawn(
            &self.path("agent"),
            &[&["restore", "--folder=repository", "--to", to], key, flags].concat(),
        )
    }

    /// From now on, to the identity in the file `key`.
    pub async fn encrypt(&mut self) {
        self.hand_over();
        assert!(
            self.run(&program(&["which", "age"]).with_file_name("age-keygen"), &["-o", "key"], "")
                .status
                .success()
        );
        let identities = Identity::read_all(&fs::read(self.path("key")).unwrap()).unwrap();
        let location = Location::Directory(self.path("repository").display().to_string());
        let location = location.with_keys(Some(Encryption::new(&identities, &[]).unwrap()));
        fs::write(self.path("location"), serde_json::to_vec(&location).unwrap()).unwrap();
        self.archive = Repository::open(&location).await.unwrap().archive(self.archive.name().clone());
    }

    /// Restores into a new folder. Returns the ledger's rows, or else the error, and then nothing is left.
    pub fn restore(&self, to: &str, flags: &[&str]) -> Result<String, String> {
        let output = self.begin_restore(to, flags).wait_with_output().unwrap();
        if !output.status.success() {
            assert_eq!(fs::read_dir(self.path(to)).map_or(0, Iterator::count), 0, "{}", text(&output.stderr));
            return Err(text(&output.stderr).rsplit("Error: ").next().unwrap().to_owned());
        }
        Ok(self.rows(to))
    }

    /// The ledger's rows in a restored folder.
    pub fn rows(&self, to: &str) -> String {
        let ask = "select string_agg(n::text, ',' order by n) from ledger\n";
        let answer = self.run(&self.bin.join("postgres"), &["--single", "-D", to, "postgres"], ask);
        let printed = text(&answer.stdout) + &text(&answer.stderr);
        printed.split_once("string_agg = \"").expect(&printed).1.split('"').next().unwrap().to_owned()
    }

    pub fn verify(&self, id: &str) -> VerifyResult {
        let places = ["--location=location", "--scratch=.", "--run-dir=.", "--finding=finding"];
        let output = self.agent(
            &[&["verify", "--archive", self.archive.name().as_str(), "--backup", id], &places[..]].concat(),
        );
        assert!(output.status.success(), "{}", text(&output.stderr));
        serde_json::from_slice(&fs::read(self.path("finding")).unwrap()).unwrap()
    }

    pub fn agent(&self, arguments: &[&str]) -> Output {
        self.hand_over();
        self.run(&self.path("agent"), arguments, "")
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.run(&self.bin.join("pg_ctl"), &["stop", "--mode=immediate"], "");
    }
}
