//! A real PostgreSQL on a loopback port, for tests of what libpq and the server do over TCP.

use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant, SystemTime},
};

use pgkeel_platform::pki::{Identity, Leaf, Usage};

use super::files::write_private;

const NOBODY: u32 = 65534;
const HOUR: Duration = Duration::from_secs(3600);

pub fn authority() -> Identity {
    Identity::new_authority("public", SystemTime::now(), HOUR).unwrap()
}

pub fn certificate(authority: &Identity, common_name: &str, dns_names: &[&str]) -> Identity {
    let dns_names = dns_names.iter().map(|&name| name.to_owned()).collect();
    let leaf = Leaf { common_name: common_name.into(), dns_names, usage: Usage::Server, lifetime: HOUR };
    authority.issue(&leaf, SystemTime::now()).unwrap()
}

pub fn bin(major: u32) -> PathBuf {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/lab/lab");
    let found = Command::new(lab).args(["pgbin", &major.to_string()]).output().unwrap();
    assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
    String::from_utf8(found.stdout).unwrap().trim().into()
}

/// What psql prints for one command, or its error.
pub fn psql(bin: &Path, conninfo: &str, sql: &str) -> Result<String, String> {
    let mut psql = Command::new(bin.join("psql"));
    let output = psql.env_clear().args(["-XAtqw", "-d", conninfo, "-c", sql]).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

pub struct TestServer {
    pub bin: PathBuf,
    pub dir: tempfile::TempDir,
    pub port: u16,
}

impl TestServer {
    pub fn create(major: u32) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self { bin: bin(major), dir: tempfile::tempdir().unwrap(), port };
        fs::set_permissions(&server.dir, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(server.run("initdb", &["--no-sync", "--wal-segsize=1", "--username=postgres"]));
        server
    }

    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        let mut command = Command::new(self.bin.join(program));
        command.args(arguments).current_dir(&self.dir).env("PGDATA", "data").env("LC_ALL", "C");
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.output().unwrap().status.success()
    }

    /// Replaces a file in the data directory.
    pub fn write(&self, name: &str, content: &str) {
        let path = self.dir.path().join("data").join(name);
        write_private(&path, content.as_bytes()).unwrap();
        if rustix::process::geteuid().is_root() {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    pub fn start(&self, settings: &str) {
        let (dir, port) = (self.dir.path().display(), self.port);
        let own = format!("listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = '{dir}'");
        self.write("postgresql.conf", &format!("{own}\nfsync = off\nshared_buffers = 1MB\n{settings}\n"));
        assert!(self.run("pg_ctl", &["start", "--log=log"]), "{}", self.log());
    }

    pub fn start_with_tls(&self, identity: &Identity) {
        self.write("server.crt", &identity.certificate);
        self.write("server.key", &identity.key);
        self.start("ssl = on");
    }

    pub fn sql(&self, sql: &str) -> String {
        let local = format!("host={} port={} user=postgres", self.dir.path().display(), self.port);
        psql(&self.bin, &local, sql).unwrap()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    pub fn awaits_log(&self, words: &str) {
        let began = Instant::now();
        while !self.log().contains(words) {
            assert!(began.elapsed() < Duration::from_secs(180), "no {words:?} in {}", self.log());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }
}
