//! A temporary data directory, and the real binaries of one major that work on it.

use std::{
    fs,
    io::Write,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

/// PostgreSQL does not run as root.
const NOBODY: u32 = 65534;

pub fn bin(major: u32) -> PathBuf {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/lab/lab");
    let found = Command::new(lab).args(["pgbin", &major.to_string()]).output().unwrap();
    assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
    String::from_utf8(found.stdout).unwrap().trim().into()
}

/// A server that is still running stops when this is dropped.
pub struct TestData {
    pub bin: PathBuf,
    /// It holds PGDATA, the log and the socket.
    pub dir: tempfile::TempDir,
}

impl TestData {
    /// PGDATA does not exist yet.
    pub fn empty(major: u32) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o777)).unwrap();
        Self { bin: bin(major), dir }
    }

    /// With the superuser `postgres`, and WAL segments of 1 MB.
    pub fn initdb(major: u32) -> Self {
        let data = Self::empty(major);
        data.run(
            "initdb",
            &["--no-sync", "--wal-segsize=1", "--auth=trust", "--encoding=UTF8", "-U", "postgres"],
        );
        data
    }

    pub fn data(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    pub fn output(&self, command: &mut Command, input: &str) -> Output {
        command.current_dir(&self.dir).env("PGDATA", self.data()).env("LC_ALL", "C");
        command.env("PATH", format!("{}:/usr/bin:/bin", self.bin.display()));
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    /// Returns the binary's output, or its errors if it fails.
    pub fn try_run(&self, command: &mut Command, input: &str) -> Result<String, String> {
        let output = self.output(command, input);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        let ran = self.try_run(Command::new(program).args(arguments), "");
        ran.unwrap_or_else(|error| panic!("{program}: {error} {}", self.log()))
    }

    /// It listens only on its socket, unless `settings`, which are lines of `postgresql.conf`, say otherwise.
    pub fn configure(&self, settings: &str) {
        let sockets = self.dir.path().display();
        let own = format!(
            "listen_addresses = ''\nunix_socket_directories = '{sockets}'\nfsync = off\nautovacuum = off"
        );
        fs::write(self.data().join("postgresql.conf"), format!("{own}\n{settings}\n")).unwrap();
    }

    pub fn start(&self) {
        // The test itself may have written files there.
        if rustix::process::geteuid().is_root() {
            Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(self.data()).status().unwrap();
        }
        self.run("pg_ctl", &["start", "--log=log"]);
    }

    pub fn stop(&self) {
        self.run("pg_ctl", &["stop"]);
    }
}

impl Drop for TestData {
    fn drop(&mut self) {
        self.output(Command::new("pg_ctl").args(["stop", "--mode=immediate"]), "");
    }
}
