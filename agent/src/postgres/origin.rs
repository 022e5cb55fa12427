//! The primary, as what a clone or a rewind copies from.

use std::{net::IpAddr, path::PathBuf, process::Command};

use anyhow::Context;
use pgkeel_common::agent::REPLICATION_ROLE;
use pgkeel_protocol::Ordinal;

use super::{
    Postgres,
    conf::{self, Link},
    stand_in,
};
use crate::{
    postgres::{
        file_transfer::{Remote, Source, TABLESPACES},
        topology::Supply,
    },
    process,
};

pub struct Origin {
    pub ordinal: Ordinal,
    pub address: IpAddr,
    pub conninfo: String,
    pub supply: Supply,
}

/// Waits until the primary is ready to be copied.
pub async fn origin(
    postgres: &Postgres,
    ordinal: Ordinal,
    ready: impl Fn(&Supply) -> bool,
) -> anyhow::Result<Origin> {
    let has_slot = |supply: &Supply| supply.slots.contains_key(&postgres.me.ordinal) && ready(supply);
    let (address, supply) =
        postgres.topology.supplier(ordinal, has_slot).await.context("the primary has no address")?;
    postgres.render()?;
    let as_role = |role: &str| {
        conf::conninfo(&postgres.dir, &postgres.me, &postgres.setup().config, address, Link::Copy, role)
    };
    let conninfo = match postgres.mode.borrow().relay {
        Some(_) => as_role(&stand_in::role()),
        // On old news, this may be a standby by now. Its data would be thrown away again as soon as it was here.
        None => format!("{} target_session_attrs=primary", as_role(REPLICATION_ROLE)),
    };
    Ok(Origin { ordinal, address, conninfo, supply })
}

/// The same, for a clone. The tablespaces in its heartbeats are seconds old, and one may just have been dropped.
pub async fn origin_of_clone(postgres: &Postgres, ordinal: Ordinal) -> anyhow::Result<Origin> {
    let (mut origin, mut lines) = (origin(postgres, ordinal, |_| true).await?, Vec::new());
    if !origin.supply.tablespaces.is_empty() && postgres.mode.borrow().relay.is_none() {
        files_of(postgres, &origin).download(TABLESPACES, &mut lines).await?;
        origin.supply.tablespaces = String::from_utf8_lossy(&lines).lines().map(PathBuf::from).collect();
    }
    Ok(origin)
}

pub fn files_of(postgres: &Postgres, origin: &Origin) -> Remote {
    Remote { address: origin.address, connector: postgres.setup().dial.clone().into() }
}

/// Ends when the primary has a new pod, so that nothing waits out a connection to the old one.
pub async fn moves(postgres: &Postgres, origin: &Origin) {
    let mut addresses = postgres.topology.addresses.subscribe();
    let _never_closed =
        addresses.wait_for(|all| all.get(&origin.ordinal) != Some(&origin.address)).await.is_ok();
}

/// Succeeds if the primary would let this instance stream.
pub async fn knock(postgres: &Postgres, primary: Ordinal) -> anyhow::Result<()> {
    let conninfo = format!("{} replication=true", origin(postgres, primary, |_| true).await?.conninfo);
    let mut command = Command::new("psql");
    command.args(["-X", "-w", "-c", "IDENTIFY_SYSTEM", "-d", &conninfo]);
    process::run(command).await.map(drop)
}
