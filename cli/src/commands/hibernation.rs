//! `hibernate` and `wake`: `spec.replicas` goes to 0, and back to what an annotation remembers.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::Patch;
use pgkeel_common::annotations::REPLICAS_WHEN_AWAKE;
use pgkeel_common::api::{MAX_REPLICAS, PgCluster};
use serde_json::json;

use crate::connection::{Connection, patch_params};
use crate::instance;
use crate::task::Flags;

#[derive(clap::Args)]
pub struct HibernateArgs {
    /// The PgCluster
    cluster: String,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct WakeArgs {
    /// The PgCluster
    cluster: String,
    /// The number of instances. By default, as many as it had
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..=i64::from(MAX_REPLICAS)))]
    replicas: Option<i32>,
    #[command(flatten)]
    flags: Flags,
}

pub async fn hibernate(
    HibernateArgs { cluster: name, flags }: HibernateArgs,
    connection: &Connection,
) -> Result<()> {
    let cluster = connection.cluster(&name).await?;
    let done = if cluster.spec.replicas > 0 { "scaled to 0" } else { "unchanged" };
    let cluster = stop(connection, cluster).await?;
    flags.announce(&cluster, done)?;
    flags.settle(connection, cluster).await
}

/// Asks for hibernation, and does not wait for it.
pub async fn stop(connection: &Connection, cluster: PgCluster) -> Result<PgCluster> {
    match cluster.spec.replicas {
        0 => Ok(cluster),
        replicas => scale(connection, &cluster.name_any(), 0, Some(replicas)).await,
    }
}

pub async fn wake(
    WakeArgs { cluster: name, replicas, flags }: WakeArgs,
    connection: &Connection,
) -> Result<()> {
    let mut cluster = connection.cluster(&name).await?;
    let running = cluster.spec.replicas;
    if running > 0 {
        ensure!(
            replicas.is_none_or(|replicas| replicas == running),
            "{name} is awake, with {running} instances. `kubectl scale pgcluster` changes their number"
        );
        flags.announce(&cluster, "unchanged")?;
    } else {
        let replicas = match replicas.or(replicas_when_awake(&cluster)) {
            Some(replicas) => replicas,
            // Something else hibernated it.
            None => i32::try_from(instance::pvcs(connection, &name).await?.len())?.clamp(1, MAX_REPLICAS),
        };
        cluster = scale(connection, &name, replicas, None).await?;
        flags.announce(&cluster, &format!("scaled to {replicas}"))?;
    }
    flags.settle(connection, cluster).await
}

pub fn replicas_when_awake(cluster: &PgCluster) -> Option<i32> {
    let remembered = REPLICAS_WHEN_AWAKE.get(&cluster.metadata);
    [Some(cluster.spec.replicas), remembered].into_iter().flatten().find(|replicas| *replicas > 0)
}

async fn scale(
    connection: &Connection,
    name: &str,
    replicas: i32,
    remember: Option<i32>,
) -> Result<PgCluster> {
    let remember = remember.map(|replicas| replicas.to_string());
    let patch = json!({"metadata": {"annotations": {REPLICAS_WHEN_AWAKE.key: remember}}, "spec": {"replicas": replicas}});
    let patched = connection.api::<PgCluster>().patch(name, &patch_params(), &Patch::Merge(patch)).await;
    patched.with_context(|| format!("cannot scale {name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_usable_count_is_remembered() {
        let count = |replicas: i32, noted: &str| {
            let changes = json!({"metadata": {"annotations": {REPLICAS_WHEN_AWAKE.key: noted}}, "spec": {"replicas": replicas}});
            replicas_when_awake(&instance::example(changes))
        };
        assert_eq!(
            [count(0, "5"), count(2, "5"), count(0, "0"), count(0, "many")],
            [Some(5), Some(2), None, None]
        );
    }
}
