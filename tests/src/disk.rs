//! Faults of one volume of the storage class `disk` or `disk-ext4`. They touch no other test.

use std::process::Command;

use anyhow::{Context, Result};

use crate::{
    cluster::Cluster,
    lab::lab,
    namespace::{Kind, Namespace},
    settings::settings,
};

/// Dropping it thaws the disk and lifts its limit. A process that waits for a frozen disk cannot be killed.
pub struct Disk {
    volume: String,
    /// The limit that is left when this is dropped.
    lasting_limit: u64,
}

impl Disk {
    pub async fn of(namespace: &Namespace, claim: &str) -> Result<Self> {
        let volume = namespace.get(Kind::CLAIM, claim).await?["spec"]["volumeName"].take();
        let volume = volume.as_str().with_context(|| format!("{claim} is not bound"))?.to_owned();
        Ok(Self { volume, lasting_limit: 0 })
    }

    /// Dropping it then sets this limit, and does not lift it.
    #[must_use]
    pub fn leaving_limit(mut self, bytes_per_second: u64) -> Self {
        self.lasting_limit = bytes_per_second;
        self
    }

    /// Every write hangs.
    pub async fn freeze(&self) -> Result<()> {
        lab(&["disk", "freeze", &self.volume]).await.map(drop)
    }

    pub async fn thaw(&self) -> Result<()> {
        lab(&["disk", "thaw", &self.volume]).await.map(drop)
    }

    /// Limits reads, and writes. 0 lifts the limit.
    pub async fn throttle(&self, bytes_per_second: u64) -> Result<()> {
        lab(&["disk", "throttle", &self.volume, &bytes_per_second.to_string()]).await.map(drop)
    }

    /// Every write fails, until the node's next power cut. It needs `disk-ext4`.
    pub async fn make_read_only(&self) -> Result<()> {
        lab(&["disk", "read-only", &self.volume]).await.map(drop)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let Ok(lab) = settings().and_then(|settings| settings.lab()) else { return };
        for args in
            [&["thaw", &self.volume][..], &["throttle", &self.volume, &self.lasting_limit.to_string()]]
        {
            let _fails_if_there_is_nothing_to_undo = Command::new(lab).arg("disk").args(args).output();
        }
    }
}

impl Cluster {
    pub async fn disk(&self, pod: &str) -> Result<Disk> {
        Disk::of(&self.namespace, &format!("data-{pod}")).await
    }
}
