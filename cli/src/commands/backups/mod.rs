//! `backups`: what a cluster's repository can restore. The agent reads it in a pod, so no key leaves Kubernetes.

mod pod;
mod view;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use pgkeel_common::agent::pod::{BINARY, CONTAINER};
use pgkeel_common::api::PgCluster;
use pgkeel_common::conditions::{self, AGENT_CURRENT};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::instance;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The PgCluster
    cluster: String,
    /// Print the archives and their backups in place of the table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(Args { cluster: name, output }: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.cluster(&name).await?;
    ensure!(cluster.spec.backup.is_some(), "{name} has no backups. Set its spec.backup.repository");
    let list = async |pod: &str| connection.exec(pod, Some(CONTAINER), &[BINARY, "backups"], "").await;
    let listed = pod::with_any(connection, &cluster, list).await.with_context(|| failure(&cluster))?;
    let unreadable = "cannot read the agent's answer. Use the plugin of the operator's release";
    let archives: Value = serde_json::from_str(&listed).context(unreadable)?;
    let current = cluster.status.as_ref().and_then(|status| Some(status.backup.as_ref()?.archive.as_str()));
    match output {
        Some(format) => format.print(&json!({"cluster": name, "archive": current, "archives": archives})),
        None => {
            output::print(view::all(&name, serde_json::from_value(archives).context(unreadable)?, current))
        }
    }
}

fn failure(cluster: &PgCluster) -> String {
    let agents =
        cluster.status.as_ref().and_then(|status| conditions::find(&status.conditions, AGENT_CURRENT));
    let hint = agents
        .filter(|current| current.status == "False")
        .map(|_| format!(", which runs another release's agent ({})", instance::command(cluster, "restart")));
    format!("cannot list the backups of {}{}", cluster.name_any(), hint.unwrap_or_default())
}
