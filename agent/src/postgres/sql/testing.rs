//! A real server for tests, with the superuser and the socket of an instance's own.

use std::{
    fs,
    io::Write,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use pgkeel_common::agent::SUPERUSER;

use super::{Endpoint, Options, Session};

const NOBODY: u32 = 65534;

pub struct TestServer {
    bin: PathBuf,
    dir: tempfile::TempDir,
    pub endpoint: Endpoint,
}

impl TestServer {
    /// `settings` are lines of `postgresql.conf`.
    pub fn new(major: u32, settings: &str) -> Self {
        let lab = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/lab/lab");
        let found = Command::new(lab).args(["pgbin", &major.to_string()]).output().unwrap();
        assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o777)).unwrap();
        let endpoint = Endpoint { sockets: dir.path().into(), user: SUPERUSER.into(), major };
        let server = Self { bin: String::from_utf8(found.stdout).unwrap().trim().into(), dir, endpoint };
        let flags = ["--no-sync", "--wal-segsize=1", "--auth=trust", "--encoding=UTF8", "-U", SUPERUSER];
        server.run(Command::new("initdb").args(flags), "").unwrap();
        let sockets = server.dir.path().display();
        let own = format!("listen_addresses = ''\nunix_socket_directories = '{sockets}'\nfsync = off\n");
        fs::write(server.data().join("postgresql.conf"), format!("{own}autovacuum = off\n{settings}"))
            .unwrap();
        server.start();
        server
    }

    pub fn data(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub fn start(&self) {
        self.run(Command::new("pg_ctl").args(["start", "--log=log"]), "").unwrap();
    }

    pub fn stop(&self) {
        self.run(Command::new("pg_ctl").arg("stop"), "").unwrap();
    }

    /// A session with none of our options, as a user has.
    pub async fn log_in(&self, user: &str, database: &str) -> anyhow::Result<Session> {
        let endpoint = Endpoint { user: user.into(), ..self.endpoint.clone() };
        endpoint.connect(database, &Options::default(), None).await.map_err(super::explain)
    }

    /// Returns the program's output, or its errors if it fails.
    pub fn run(&self, command: &mut Command, input: &str) -> Result<String, String> {
        command.current_dir(&self.dir).env("PGDATA", self.data()).env("LC_ALL", "C");
        command.env("PATH", format!("{}:/usr/bin:/bin", self.bin.display()));
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        let _already_stopped = self.run(Command::new("pg_ctl").args(["stop", "--mode=immediate"]), "");
    }
}
