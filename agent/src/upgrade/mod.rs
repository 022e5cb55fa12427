//! Major upgrades. See `docs/upgrades.md`.
//!
//! Two pods of the operator's do the work, each with a container of either image: one [`preflight`] while the
//! cluster serves, and one [`conversion`] of the last primary's volume once it has stopped. Neither decides
//! anything. The instance that then opens that volume commits the result or undoes it, on its [`commit`].

pub mod commit;
mod conversion;
mod downtime;
mod marker;
pub mod post_upgrade;
mod preflight;
mod relay;
mod replication;
mod toolchain;

use std::{fs, path::PathBuf};

use anyhow::Context;
use pgkeel_common::{
    agent::{
        pod::{DATA_DIR, RUN_DIR},
        upgrade::{InitdbOptions, UpgradeRequest, UpgradeResult},
    },
    conditions::shortened,
};
use pgkeel_protocol::InstanceId;
use serde::de::DeserializeOwned;

use self::toolchain::Toolchain;
use crate::process;

/// The kubelet keeps 4096 bytes, and JSON may double these.
const MESSAGE_BYTES: usize = 1800;

#[derive(clap::Subcommand)]
pub enum Task {
    /// In the old image: run its programs for the container of the new one.
    Serve(Directories),
    /// Run one of those programs.
    Relay {
        #[arg(long)]
        socket: PathBuf,
        #[arg(last = true, required = true)]
        line: Vec<String>,
    },
    /// Rehearse the upgrade on a copy of a running cluster's schema.
    Check {
        #[command(flatten)]
        flags: Flags,
        /// A connection string for the primary, without a database or a password.
        #[arg(long)]
        source: String,
    },
    /// Upgrade a stopped primary's data, and leave the old data usable.
    Convert {
        #[command(flatten)]
        flags: Flags,
        /// The id that the volume must have.
        #[arg(long)]
        copy: InstanceId,
        /// What the check has found, as JSON.
        #[arg(long, value_parser = json::<InitdbOptions>)]
        shape: InitdbOptions,
    },
}

/// Both containers have them at the same paths.
#[derive(clap::Args)]
pub struct Directories {
    /// The volume, or scratch space for a check.
    #[arg(long, value_name = "FOLDER", default_value = DATA_DIR)]
    data_dir: PathBuf,
    /// A directory for sockets and small files.
    #[arg(long, value_name = "FOLDER", default_value = RUN_DIR)]
    run_dir: PathBuf,
}

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    directories: Directories,
    /// The two majors and their settings, as JSON.
    #[arg(long, value_parser = json::<UpgradeRequest>)]
    order: UpgradeRequest,
    /// Where the result goes, as JSON.
    #[arg(long, value_name = "FILE", default_value = "/dev/termination-log")]
    finding: PathBuf,
}

fn json<T: DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    serde_json::from_str(text)
}

pub async fn run(task: Task) -> anyhow::Result<()> {
    match task {
        Task::Serve(directories) => relay::serve(&directories).await,
        Task::Relay { socket, line } => std::process::exit(relay::call(&socket, line).await?),
        Task::Check { flags, source } => {
            let check = async |toolchain: &Toolchain| {
                let checked = preflight::run(toolchain, &source).await;
                Ok(checked.map_or_else(|error| failed(&error), UpgradeResult::Passed))
            };
            flags.carry_out(check).await
        }
        Task::Convert { flags, copy, shape } => {
            let convert = async |toolchain: &Toolchain| conversion::run(toolchain, copy, &shape).await;
            flags.carry_out(convert).await
        }
    }
}

impl Flags {
    /// An error leaves no result, and the operator then starts another pod.
    async fn carry_out(
        self,
        work: impl AsyncFnOnce(&Toolchain) -> anyhow::Result<UpgradeResult>,
    ) -> anyhow::Result<()> {
        process::start_reaping()?;
        let result = match Toolchain::open(self.directories, self.order).await {
            Ok(toolchain) => work(&toolchain).await,
            Err(error) => Ok(failed(&error)),
        };
        relay::kill_servers().await;
        let result = result?;
        tracing::info!(?result, "the upgrade task has ended");
        fs::write(&self.finding, serde_json::to_vec(&result)?)
            .with_context(|| format!("cannot write {}", self.finding.display()))
    }
}

fn failed(error: &anyhow::Error) -> UpgradeResult {
    UpgradeResult::Failed(one_line(&format!("{error:#}")))
}

/// Short enough for a result.
fn one_line(text: &str) -> String {
    let line = text.replace(char::is_control, " ").split_whitespace().collect::<Vec<_>>().join(" ");
    shortened(&line, MESSAGE_BYTES)
}
