//! Runs `pg_upgrade` on the last primary's volume. It may be killed at any point, and then starts over.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use anyhow::{Context, ensure};
use pgkeel_common::agent::{
    FORMAT,
    upgrade::{InitdbOptions, UpgradeResult},
};
use pgkeel_protocol::{Data, InstanceId};
use tokio::time::{Instant, sleep};

use super::{
    failed,
    marker::Marker,
    one_line, relay, replication,
    toolchain::{EXTENSIONS_SCRIPT, Toolchain, printed},
};
use crate::{
    files,
    postgres::{config, layout::control::Control},
    volume::{self, Volume},
};

/// The primary may still be stopping, for as long as its grace period.
const PRIMARY_STOP_TIMEOUT: Duration = Duration::from_secs(90);
/// A binary that fails may only have lost its server.
const MAX_FAILURES: u32 = 3;

/// An error asks for another try, in a pod where nothing is left of this one.
pub async fn run(
    toolchain: &Toolchain,
    copy: InstanceId,
    shape: &InitdbOptions,
) -> anyhow::Result<UpgradeResult> {
    let began = Instant::now();
    let volume = loop {
        match Volume::open(&toolchain.root) {
            Ok(volume) => break volume,
            Err(_) if began.elapsed() < PRIMARY_STOP_TIMEOUT => sleep(relay::POLL).await,
            Err(error) => return Ok(UpgradeResult::Unready(format!("{error:#}"))),
        }
    };
    let marker = match begin(toolchain, &volume, copy).await {
        Ok(marker) => marker,
        Err(error) => return Ok(UpgradeResult::Unready(one_line(&format!("{error:#}")))),
    };
    if marker.ready(&volume).is_none()
        && let Err(error) = convert(toolchain, &volume, marker, shape).await
    {
        if replication::is_undrained(&error) {
            return Ok(UpgradeResult::Unready(one_line(&format!("{error:#}"))));
        }
        let failures = marker.failures + 1;
        let tries_again =
            failures < MAX_FAILURES && Marker { failures, new: None, ..marker }.store(&volume).is_ok();
        return if tries_again { Err(error) } else { Ok(failed(&error)) };
    }
    let script = fs::read_to_string(volume.own_file(EXTENSIONS_SCRIPT)).unwrap_or_default();
    Ok(UpgradeResult::Converted(one_line(&script)))
}

/// Checks whose data this is, and that it has all its WAL in its files.
async fn begin(toolchain: &Toolchain, volume: &Volume, copy: InstanceId) -> anyhow::Result<Marker> {
    let data = volume.load()?.filter(|stored| stored.id == copy).map(|stored| stored.data);
    let Some(Data::Complete(old)) = data else {
        anyhow::bail!("the PVC does not hold the last primary's data")
    };
    let (from, to) = (toolchain.old.major, toolchain.new.major);
    match Marker::load(volume)? {
        Some(marker) if marker.old == old => {
            let is_same = (marker.from, marker.to) == (from, to);
            ensure!(is_same, "an upgrade to {} has not been undone yet", marker.to);
            return Ok(marker);
        }
        Some(earlier) => earlier.retire(volume, from)?,
        None => {}
    }
    ensure!(!toolchain.new.data.try_exists()?, "{} exists already. Remove it", toolchain.new.data.display());
    let Control { system, state, .. } = control(toolchain).await?;
    ensure!(system == old, "{} holds another database", toolchain.old.data.display());
    ensure!(state == "shut down", "the primary did not stop cleanly: its state is {state:?}");
    // An undo could not remove what `pg_upgrade` would put there.
    let tablespace = fs::read_dir(toolchain.old.data.join("pg_tblspc"))?.next();
    ensure!(tablespace.is_none(), "a tablespace was created after the check. Move its contents and drop it");
    let marker = Marker { version: FORMAT, from, to, old, new: None, failures: 0 };
    marker.store(volume)?;
    Ok(marker)
}

async fn convert(
    toolchain: &Toolchain,
    volume: &Volume,
    marker: Marker,
    shape: &InitdbOptions,
) -> anyhow::Result<()> {
    marker.undo(volume)?;
    toolchain.configure(shape)?;
    // `fsGroup` may have opened it up, and the locks prove that no server runs.
    fs::set_permissions(&toolchain.old.data, Permissions::from_mode(0o700))?;
    files::remove(&toolchain.old.data.join("postmaster.pid"))?;
    config::undo_alter_system(&toolchain.old.data)?;
    if control(toolchain).await?.state != "shut down" {
        toolchain.old.recover().await.context("cannot recover from the last try")?;
    }
    toolchain.new.initdb(shape).await?;
    let script = toolchain.pg_upgrade().await?;
    if !script.is_empty() {
        volume::replace_durably(&volume.own_file(EXTENSIONS_SCRIPT), script.as_bytes())?;
    }
    volume::sync(&toolchain.old.data.join("global"))?;
    volume::sync(&toolchain.root)?;
    Marker { new: Some(Control::read(&toolchain.new.data).await?.system), ..marker }.store(volume)
}

/// The old data's system identifier and state, by the old major's own binary.
async fn control(toolchain: &Toolchain) -> anyhow::Result<Control> {
    let mut command = toolchain.old.command("pg_controldata")?;
    command.arg(&toolchain.old.data);
    Control::parse(&printed(command).await?)
}
