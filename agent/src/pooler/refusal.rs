//! Stands where the primary would once a hold has run out, so that a login gets an error that says why.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use pgkeel_common::agent::pooler::RUN_DIR;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixListener,
    time::{sleep, timeout},
};

use super::{Pooler, config::REFUSAL_PORT};

/// `connection_failure`. At `cannot_connect_now`, PgBouncer would keep its clients waiting.
const SQLSTATE: &str = "08006";

pub fn start(pooler: Arc<Pooler>) -> anyhow::Result<()> {
    let path = PathBuf::from(format!("{RUN_DIR}/.s.PGSQL.{REFUSAL_PORT}"));
    crate::files::remove(&path)?;
    let listener =
        UnixListener::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
    let fields = format!(
        "SFATAL\0C{SQLSTATE}\0Mcluster {} has no primary that this pooler reaches\0\0",
        pooler.cluster
    );
    let response = [b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes()].concat();
    tokio::spawn(async move {
        loop {
            let refuse = async {
                let (mut stream, _) = listener.accept().await?;
                let _startup = timeout(Duration::from_secs(1), stream.read(&mut [0; 1024])).await??;
                stream.write_all(&response).await
            };
            if refuse.await.is_err() {
                sleep(Duration::from_millis(10)).await;
            }
        }
    });
    Ok(())
}
