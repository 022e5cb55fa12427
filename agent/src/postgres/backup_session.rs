//! The session within which a running server's files may be copied. Dropping it gives the backup up.

use std::path::Path;

use anyhow::{Context, bail};
use pgkeel_protocol::{Lsn, Position};
use pgkeel_repository::{
    Span,
    pack::{CONTROL_FILE, Checksums},
};

use super::{
    layout::control::{backup_start, checksum_at},
    session::{Endpoint, Session, explain, literal},
};

const CONTROL_READS: usize = 100;

pub struct BackupSession {
    session: Session,
    major: u32,
    /// Present if pages can be checked.
    pub checksums: Option<Checksums>,
    pub start_lsn: Lsn,
}

/// What a copy needs besides the walk's files.
pub struct BackupEnd {
    pub control: Vec<u8>,
    pub label: String,
    pub span: Span,
}

impl BackupSession {
    /// It takes an immediate checkpoint, which holds up commits unless [`super::checkpoint::take`] came just before.
    pub async fn start(endpoint: &Endpoint, label: &str) -> anyhow::Result<Self> {
        let (session, major, label) =
            (endpoint.open().await.map_err(explain)?, endpoint.major, literal(label));
        let start = match major {
            ..=14 => format!("select pg_start_backup({label}, true, false)"),
            _ => format!("select pg_backup_start({label}, true)"),
        };
        let start_lsn = session.value(&start).await?;
        let has_checksums = "select from pg_control_init() where data_page_checksum_version = 1 \
            and database_block_size = 8192 and blocks_per_segment = 131072";
        let checksums = session.any(has_checksums).await?.then_some(Checksums { backup_start: start_lsn });
        Ok(Self { session, major, checksums, start_lsn })
    }

    /// Call it once every other file has been read. It fails if the server has restarted or was promoted meanwhile.
    pub async fn stop(self, data: &Path) -> anyhow::Result<BackupEnd> {
        let control = read_control(data).await?;
        let stop = match self.major {
            ..=14 => "select lsn, labelfile from pg_stop_backup(false, false)",
            _ => "select lsn, labelfile from pg_backup_stop(false)",
        };
        let row = self.session.row(stop).await?;
        let (end_lsn, label): (Lsn, String) =
            row.get(0).zip(row.get(1)).context("PostgreSQL did not tell where the backup ends")?;
        let Position { timeline, lsn: start_lsn } = backup_start(&label)?;
        Ok(BackupEnd { control, label, span: Span { start_lsn, end_lsn, timeline } })
    }
}

/// A read can overlap PostgreSQL's write.
async fn read_control(data: &Path) -> anyhow::Result<Vec<u8>> {
    for _ in 0..CONTROL_READS {
        let control = tokio::fs::read(data.join(CONTROL_FILE)).await.context("cannot read pg_control")?;
        if checksum_at(&control).is_some() {
            return Ok(control);
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    bail!("pg_control fails its checksum")
}
