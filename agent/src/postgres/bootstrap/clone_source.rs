//! A standby cluster's base backup of its source.

use std::{path::Path, time::Duration};

use anyhow::ensure;
use pgkeel_common::agent::standby::Source;
use pgkeel_protocol::SystemId;
use tokio::time::sleep;

use super::{base_backup, clone::Cloner, remove_partial, require_major, swap};
use crate::{
    postgres::{Postgres, config::Link, layout::control::Control, replication::source},
    process,
};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Replaces PGDATA with a copy of the source. Until that is complete, PostgreSQL serves what it has.
pub async fn run(postgres: &Postgres, source: &Source, system: SystemId) -> anyhow::Result<()> {
    require_major(postgres, postgres.setup().config.major)?;
    let partial = postgres.volume.own_file(swap::PARTIAL);
    let copy = async {
        Cloner::lock(postgres, true).await.discard().await?;
        remove_partial(postgres).await?;
        copy_to(postgres, source, &partial).await?;
        ensure!(Control::read(&partial).await?.system == system, "the copy is of another database");
        postgres.stop(sleep(SHUTDOWN_TIMEOUT)).await;
        let volume = postgres.volume.clone();
        postgres.on_disk(move |data, _| Ok(swap::install(&volume, data)?)).await
    };
    let copied = copy.await;
    copied.and(remove_partial(postgres).await)
}

async fn copy_to(postgres: &Postgres, source: &Source, to: &Path) -> anyhow::Result<()> {
    let attempt = async |slot: Option<String>| {
        source::trust(postgres, source)?;
        // Of two values for one keyword, the later counts.
        let (timeouts, options) = (Link::Copy.timeouts(), Link::Copy.options());
        let conninfo =
            format!("{} {timeouts} options='{options}'", source::upstream(postgres, source)?.conninfo);
        let (mut command, mut meter) = (base_backup::command(&conninfo), postgres.progress.reader("copying"));
        command.arg("-D").arg(to).arg("--wal-method=stream").args(slot);
        process::run_reading(command, |line| meter.take(line), std::future::pending()).await
    };
    // A slot that has lost its WAL is of no more use.
    source::drop_slot(postgres, source).await;
    source::create_slot(postgres, source).await;
    match attempt(source.slot.as_ref().map(|slot| format!("--slot={slot}"))).await {
        // The source has no slot to spare, even for the time of the copy.
        Err(error) if source.slot.is_none() && error.to_string().contains("slot") => {
            remove_partial(postgres).await?;
            attempt(Some("--no-slot".to_owned())).await
        }
        result => result,
    }
}
