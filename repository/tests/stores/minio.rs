//! A real S3 server on loopback.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use pgkeel_common::agent::backup::{AccessKey, Bucket, Location};
use pgkeel_repository::Repository;

pub const USER: &str = "test";
pub const SECRET: &str = "only-for-this-test";
/// MinIO also serves `BUCKET.` before this.
pub const DOMAIN: &str = "s3.localhost";

pub fn which(program: &str) -> PathBuf {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/lab/lab");
    let found = Command::new(lab).args(["which", program]).output().unwrap();
    assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
    String::from_utf8(found.stdout).unwrap().trim().into()
}

/// It has the empty bucket `backups`, and ends when it is dropped.
pub struct Minio {
    pub address: SocketAddr,
    child: Child,
    _dir: tempfile::TempDir,
}

impl Minio {
    pub async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir_all(dir.path().join("data/backups")).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let child = Command::new(which("minio"))
            .args(["server", "--quiet", "--address", &address.to_string(), "data"])
            .current_dir(&dir)
            .env_clear()
            .envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", SECRET), ("MINIO_DOMAIN", DOMAIN)])
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")])
            .envs([("HOME", "."), ("PATH", "/usr/bin:/bin")])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut minio = Self { address, child, _dir: dir };
        let repository = Repository::open(&Location::S3(bucket(address))).await.unwrap();
        while repository.archives().await.is_err() {
            assert_eq!(minio.child.try_wait().unwrap(), None, "MinIO has ended");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        minio
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

pub fn bucket(server: impl std::fmt::Display) -> Bucket {
    let key = Some(AccessKey { id: USER.into(), secret: SECRET.into() });
    Bucket { name: "backups".into(), endpoint: Some(format!("http://{server}")), key, ..Bucket::default() }
}
