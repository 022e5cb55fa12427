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
    peers::{
        Supply,
        files::{Remote, Source, TABLESPACES},
    },
    process,
};

pub(super) struct Origin {
    pub ordinal: Ordinal,
    pub address: IpAddr,
    pub conninfo: String,
    pub supply: Supply,
}

impl Postgres {
    /// Waits until the primary is ready to be copied.
    pub(super) async fn origin(
        &self,
        ordinal: Ordinal,
        ready: impl Fn(&Supply) -> bool,
    ) -> anyhow::Result<Origin> {
        let has_slot = |supply: &Supply| supply.slots.contains_key(&self.me.ordinal) && ready(supply);
        let (address, supply) =
            self.peers.supplier(ordinal, has_slot).await.context("the primary has no address")?;
        self.render()?;
        let as_role =
            |role: &str| conf::conninfo(&self.dir, &self.me, &self.setup().config, address, Link::Copy, role);
        let conninfo = match self.mode.borrow().relay {
            Some(_) => as_role(&stand_in::role()),
            // On old news, this may be a standby by now. Its data would be thrown away again as soon as it was here.
            None => format!("{} target_session_attrs=primary", as_role(REPLICATION_ROLE)),
        };
        Ok(Origin { ordinal, address, conninfo, supply })
    }

    /// The same, for a clone. The tablespaces in its heartbeats are seconds old, and one may just have been dropped.
    pub(super) async fn origin_of_clone(&self, ordinal: Ordinal) -> anyhow::Result<Origin> {
        let (mut origin, mut lines) = (self.origin(ordinal, |_| true).await?, Vec::new());
        if !origin.supply.tablespaces.is_empty() && self.mode.borrow().relay.is_none() {
            self.files_of(&origin).download(TABLESPACES, &mut lines).await?;
            origin.supply.tablespaces = String::from_utf8_lossy(&lines).lines().map(PathBuf::from).collect();
        }
        Ok(origin)
    }

    pub(super) fn files_of(&self, origin: &Origin) -> Remote {
        Remote { address: origin.address, connector: self.setup().dial.clone().into() }
    }

    /// Ends when the primary has a new pod, so that nothing waits out a connection to the old one.
    pub(super) async fn moves(&self, origin: &Origin) {
        let mut addresses = self.peers.addresses.subscribe();
        let _never_closed =
            addresses.wait_for(|all| all.get(&origin.ordinal) != Some(&origin.address)).await.is_ok();
    }

    /// Succeeds if the primary would let this instance stream.
    pub(super) async fn knock(&self, primary: Ordinal) -> anyhow::Result<()> {
        let conninfo = format!("{} replication=true", self.origin(primary, |_| true).await?.conninfo);
        let mut command = Command::new("psql");
        command.args(["-X", "-w", "-c", "IDENTIFY_SYSTEM", "-d", &conninfo]);
        process::run(command).await.map(drop)
    }
}
