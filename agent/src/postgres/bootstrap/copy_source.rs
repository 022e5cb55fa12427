//! The primary, as what a clone or a rewind copies from.

use std::{net::IpAddr, path::PathBuf, process::Command};

use anyhow::Context;
use pgkeel_common::agent::REPLICATION_ROLE;
use pgkeel_protocol::Ordinal;

use crate::{
    postgres::{
        Postgres,
        config::{self, Link},
        replication::{
            file_transfer::{CHECKPOINT, FileSource, Remote, TABLESPACES},
            topology::UpstreamInfo,
        },
        superuser,
    },
    process,
};

pub struct CopySource {
    pub ordinal: Ordinal,
    pub address: IpAddr,
    pub conninfo: String,
    pub upstream_info: UpstreamInfo,
}

/// Waits until the primary is ready to be copied.
pub async fn origin(
    postgres: &Postgres,
    ordinal: Ordinal,
    ready: impl Fn(&UpstreamInfo) -> bool,
) -> anyhow::Result<CopySource> {
    let has_slot = |info: &UpstreamInfo| info.slots.contains_key(&postgres.me.ordinal) && ready(info);
    let (address, upstream_info) =
        postgres.topology.wait_for_upstream(ordinal, has_slot).await.context("the primary has no address")?;
    postgres.render()?;
    let as_role = |role: &str| {
        config::conninfo(&postgres.dir, &postgres.me, &postgres.setup().config, address, Link::Copy, role)
    };
    let conninfo = match postgres.mode.borrow().relay {
        Some(_) => as_role(&superuser::role()),
        // On old news, this may be a standby by now. Its data would be thrown away again as soon as it was here.
        None => format!("{} target_session_attrs=primary", as_role(REPLICATION_ROLE)),
    };
    Ok(CopySource { ordinal, address, conninfo, upstream_info })
}

/// The same, for a clone. The tablespaces in its heartbeats are seconds old, and one may just have been dropped.
pub async fn wait_for_clone(postgres: &Postgres, ordinal: Ordinal) -> anyhow::Result<CopySource> {
    let (mut origin, mut lines) = (origin(postgres, ordinal, |_| true).await?, Vec::new());
    if !origin.upstream_info.tablespaces.is_empty() && postgres.mode.borrow().relay.is_none() {
        files_of(postgres, &origin).download(TABLESPACES, &mut lines).await?;
        origin.upstream_info.tablespaces =
            String::from_utf8_lossy(&lines).lines().map(PathBuf::from).collect();
    }
    Ok(origin)
}

/// The checkpoint that begins a base backup would stall the primary's commits. After this one it has little to write.
pub async fn request_checkpoint(postgres: &Postgres, origin: &CopySource) {
    if postgres.mode.borrow().relay.is_none()
        && let Err(error) = files_of(postgres, origin).download(CHECKPOINT, &mut tokio::io::sink()).await
    {
        tracing::warn!(error = format!("{error:#}"), "cloning without a paced checkpoint");
    }
}

pub fn files_of(postgres: &Postgres, origin: &CopySource) -> Remote {
    Remote { address: origin.address, connector: postgres.setup().dial.clone().into() }
}

/// Ends when the primary has a new pod, so that nothing waits out a connection to the old one.
pub async fn moves(postgres: &Postgres, origin: &CopySource) {
    let mut addresses = postgres.topology.addresses.subscribe();
    let _never_closed =
        addresses.wait_for(|all| all.get(&origin.ordinal) != Some(&origin.address)).await.is_ok();
}

pub async fn unless_moved<T>(
    postgres: &Postgres,
    origin: &CopySource,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    tokio::select! {
        done = work => done,
        () = moves(postgres, origin) => anyhow::bail!("the primary has moved to a new pod"),
    }
}

/// Succeeds if the primary would let this instance stream.
pub async fn probe_primary(postgres: &Postgres, primary: Ordinal) -> anyhow::Result<()> {
    let conninfo = format!("{} replication=true", origin(postgres, primary, |_| true).await?.conninfo);
    process::run(psql(&conninfo, "IDENTIFY_SYSTEM")).await.map(drop)
}

/// It prints bare rows.
pub fn psql(conninfo: &str, statement: &str) -> Command {
    let mut command = Command::new("psql");
    command.args(["-X", "-w", "-A", "-t", "-c", statement, "-d", conninfo]);
    command
}
