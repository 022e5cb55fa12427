//! `backup`: creates a PgBackup, and follows it.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use pgkeel_common::api::{self, PgBackup, PgBackupSpec};

use crate::connection::Connection;
use crate::instance;
use crate::task::{self, Flags};
use crate::wait::Step;

#[derive(clap::Args)]
pub struct Args {
    /// The PgCluster
    cluster: String,
    /// The PgBackup's name. By default it is made from the cluster's
    #[arg(long)]
    name: Option<String>,
    /// What to take
    #[arg(long, value_enum, ignore_case = true, default_value = "physical")]
    method: Method,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    /// All the files, which restore to any later point
    Physical,
    /// What has changed in them since the last full backup
    Incremental,
    /// SQL: the roles and every database
    Dump,
}

pub async fn run(Args { cluster, name, method, flags }: Args, connection: &Connection) -> Result<()> {
    let settings = instance::awake(connection.cluster(&cluster).await?)?.spec.backup;
    ensure!(settings.is_some(), "{cluster} has nowhere to keep a backup. Set its spec.backup.repository");
    let generate_name = name.is_none().then(|| format!("{cluster}-backup-"));
    let metadata = ObjectMeta { name, generate_name, ..ObjectMeta::default() };
    let method = Some(match method {
        Method::Physical => api::Method::Physical,
        Method::Incremental => api::Method::Incremental,
        Method::Dump => api::Method::Dump,
    });
    let request = PgBackup { metadata, spec: PgBackupSpec { cluster, method }, status: None };
    let mut backup = flags.create(connection, &request).await?;
    if flags.wait.wait {
        let name = backup.name_any();
        backup = flags.wait.until(&format!("{name} ends"), async || poll(connection, &name).await).await?;
    }
    let message = backup.status.as_ref().and_then(|status| status.message.clone());
    flags.finish(backup, message.as_deref())
}

async fn poll(connection: &Connection, name: &str) -> Result<Step<PgBackup>> {
    let backup = connection.api::<PgBackup>().get(name).await?;
    let status = backup.status.clone().unwrap_or_default();
    Ok(match task::progress(name, &status.conditions, status.message.as_deref())? {
        Step::Done(()) => Step::Done(backup),
        Step::Waiting(text) => Step::Waiting(text),
    })
}
