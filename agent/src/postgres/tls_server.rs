//! A real PostgreSQL on a loopback port, for tests of what libpq and the server do over TCP.

use std::{
    net::TcpListener,
    ops::Deref,
    path::Path,
    process::Command,
    time::{Duration, Instant, SystemTime},
};

use pgkeel_pki::{Identity, Leaf, Usage};

use super::test_data::TestData;
use crate::files::write_private;

const HOUR: Duration = Duration::from_secs(3600);

pub fn authority() -> Identity {
    Identity::new_ca("public", SystemTime::now(), HOUR).unwrap()
}

pub fn certificate(authority: &Identity, common_name: &str, dns_names: &[&str]) -> Identity {
    let dns_names = dns_names.iter().map(|&name| name.to_owned()).collect();
    let leaf = Leaf { common_name: common_name.into(), dns_names, usage: Usage::Server, lifetime: HOUR };
    authority.issue(&leaf, SystemTime::now()).unwrap()
}

/// What psql prints for one command, or its error.
pub fn psql(bin: &Path, conninfo: &str, sql: &str) -> Result<String, String> {
    let mut psql = Command::new(bin.join("psql"));
    let output = psql.env_clear().args(["-XAtqw", "-d", conninfo, "-c", sql]).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

pub struct TlsServer {
    data: TestData,
    pub port: u16,
}

impl TlsServer {
    pub fn create(major: u32) -> Self {
        let data = TestData::initdb(major);
        Self { data, port: TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port() }
    }

    /// Replaces a file in the data directory.
    pub fn write(&self, name: &str, content: &str) {
        write_private(&self.data().join(name), content.as_bytes()).unwrap();
    }

    pub fn start(&self, settings: &str) {
        self.configure(&format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nshared_buffers = 1MB\n{settings}",
            self.port
        ));
        self.data.start();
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

    pub fn awaits_log(&self, words: &str) {
        let began = Instant::now();
        while !self.log().contains(words) {
            assert!(began.elapsed() < Duration::from_secs(180), "no {words:?} in {}", self.log());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Deref for TlsServer {
    type Target = TestData;

    fn deref(&self) -> &TestData {
        &self.data
    }
}
