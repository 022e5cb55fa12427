//! `switchover`, `failover`, `restart` and `rebuild`: each creates a PgOperation, and follows it.
//!
//! The term and the id are read before the question. So if the cluster moves on while the user thinks, the
//! operation fails, and does nothing that the user has not agreed to.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use pgkeel_common::api::{
    ForcedFailover, PgCluster, PgOperation, PgOperationSpec, Rebuild, Restart, Switchover,
};
use pgkeel_common::conditions::{self, AVAILABLE};
use pgkeel_common::reason::Reason;

use crate::commands::status::live::{self, Lag};
use crate::connection::Connection;
use crate::instance;
use crate::task::{self, Flags};
use crate::terminal::Consent;
use crate::wait::Step;

/// Long enough to look back at an incident.
const KEPT_SECONDS: i64 = 7 * 24 * 3600;

#[derive(clap::Args)]
pub struct SwitchoverArgs {
    /// The PgCluster
    cluster: String,
    /// The standby that takes over, such as shop-1 or 1. By default pgkeel chooses
    instance: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct RestartArgs {
    /// The PgCluster
    cluster: String,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct ForceArgs {
    /// The PgCluster
    cluster: String,
    /// Its instance, such as shop-1 or 1
    instance: String,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    flags: Flags,
}

pub async fn switchover(args: SwitchoverArgs, connection: &Connection) -> Result<()> {
    let cluster = instance::awake(connection.cluster(&args.cluster).await?)?;
    let target = args.instance.map(|given| instance::find(&cluster, &given)).transpose()?;
    let switchover = Some(Switchover { instance: target.map(|target| target.name.clone()) });
    let spec = PgOperationSpec { switchover, ..spec_for(&cluster) };
    create_and_follow(connection, &manifest("switchover", spec), args.flags).await.map(drop)
}

pub async fn restart(args: RestartArgs, connection: &Connection) -> Result<()> {
    let cluster = instance::awake(connection.cluster(&args.cluster).await?)?;
    let spec = PgOperationSpec { restart: Some(Restart {}), ..spec_for(&cluster) };
    create_and_follow(connection, &manifest("restart", spec), args.flags).await.map(drop)
}

pub async fn failover(args: ForceArgs, connection: &Connection) -> Result<()> {
    let cluster = instance::awake(connection.cluster(&args.cluster).await?)?;
    let target = instance::find(&cluster, &args.instance)?.name.clone();
    let is_primary = instance::primary(&cluster) == Some(target.as_str()) && !is_promoting(&cluster);
    ensure!(!is_primary, "{target} is the primary already");
    let term = cluster.status.as_ref().and_then(|status| status.term);
    let term = term.with_context(|| format!("{} has never had a primary to take over from", args.cluster))?;
    let lag = live::read(connection, &cluster).await.get(&target).and_then(|figures| figures.lag);
    let question = format!("Force {target} to be the primary?");
    args.consent.confirm(&failover_warning(&cluster, &target, lag), &question)?;
    let failover = Some(ForcedFailover { instance: target, term, accept_data_loss: true });
    create_and_follow(
        connection,
        &manifest("failover", PgOperationSpec { failover, ..spec_for(&cluster) }),
        args.flags,
    )
    .await
    .map(drop)
}

pub async fn rebuild(args: ForceArgs, connection: &Connection) -> Result<()> {
    let cluster = instance::awake(connection.cluster(&args.cluster).await?)?;
    let target = instance::find(&cluster, &args.instance)?;
    let name = &target.name;
    let warning = rebuild_warning(&cluster, name)?;
    let id = target.id.clone();
    let id =
        id.with_context(|| format!("the agent of {name} has not reported yet. Its pod must run first"))?;
    args.consent.confirm(&warning, &format!("Erase {name}?"))?;
    let rebuild = Some(Rebuild { instance: name.clone(), id });
    create_and_follow(
        connection,
        &manifest("rebuild", PgOperationSpec { rebuild, ..spec_for(&cluster) }),
        args.flags,
    )
    .await
    .map(drop)
}

pub fn spec_for(cluster: &PgCluster) -> PgOperationSpec {
    PgOperationSpec {
        cluster: cluster.name_any(),
        ttl_seconds_after_finished: Some(KEPT_SECONDS),
        ..Default::default()
    }
}

fn is_promoting(cluster: &PgCluster) -> bool {
    let available =
        cluster.status.as_ref().and_then(|status| conditions::find(&status.conditions, AVAILABLE));
    available.is_some_and(|available| available.reason == Reason::Promoting)
}

fn failover_warning(cluster: &PgCluster, target: &str, lag: Option<Lag>) -> String {
    if is_promoting(cluster) {
        return format!(
            "{} will be promoted without the source's commits that it has not received.",
            cluster.name_any()
        );
    }
    let mut lines = vec![format!(
        "Commits that {target} has not received will be lost for good, even if they were acknowledged."
    )];
    lines.extend(lag.map(|lag| format!("Its lag is now {lag}.")));
    let awaited = cluster.status.as_ref().map(|status| status.awaited.join(", ")).unwrap_or_default();
    lines.push(match instance::primary(cluster) {
        Some(primary) => format!(
            "{primary} still serves, so a switchover would lose nothing. {} {target}",
            instance::command(cluster, "switchover")
        ),
        None if awaited.is_empty() => {
            "No instance is awaited, so an election may yet end unaided.".to_owned()
        }
        None => format!("Such commits may be on {awaited}. If that can be brought back, nothing is lost."),
    });
    lines.join("\n")
}

fn rebuild_warning(cluster: &PgCluster, target: &str) -> Result<String> {
    let primary = instance::primary(cluster);
    if primary == Some(target) && (cluster.spec.standby.is_some() || is_promoting(cluster)) {
        return Ok("Every instance's data will be replaced by a new copy of the source. Commits that the source lacks will be lost for good.".to_owned());
    }
    ensure!(
        primary != Some(target),
        "{target} is the primary, whose data is never erased. Move the primary first. {}",
        instance::command(cluster, "switchover")
    );
    let source = primary.unwrap_or("the next primary");
    let others = instance::all(cluster).iter().filter(|other| other.ready && other.name != target).count();
    let risk =
        if others < 2 { format!(" Until that ends, {source} has the only copy.") } else { String::new() };
    let backup = if cluster.spec.backup.is_some() { " or its backups" } else { "" };
    Ok(format!("All data on {target} will be erased, and cloned again from {source}{backup}.{risk}"))
}

pub fn manifest(verb: &str, spec: PgOperationSpec) -> PgOperation {
    let metadata =
        ObjectMeta { generate_name: Some(format!("{}-{verb}-", spec.cluster)), ..Default::default() };
    PgOperation { metadata, spec, status: None }
}

pub async fn create_and_follow(
    connection: &Connection,
    operation: &PgOperation,
    flags: Flags,
) -> Result<PgOperation> {
    let mut operation = flags.create(connection, operation).await?;
    if flags.wait.wait {
        let name = operation.name_any();
        operation = flags.wait.until(&format!("{name} ends"), async || poll(connection, &name).await).await?;
    }
    let message = operation.status.as_ref().and_then(|status| status.message.clone());
    flags.finish(operation.clone(), message.as_deref()).map(|()| operation)
}

async fn poll(connection: &Connection, name: &str) -> Result<Step<PgOperation>> {
    let operation = connection.api::<PgOperation>().get(name).await?;
    let status = operation.status.clone().unwrap_or_default();
    if let Step::Waiting(text) = task::progress(name, &status.conditions, status.message.as_deref())? {
        return Ok(Step::Waiting(text));
    }
    // The cluster's status is written apart from the operation's, and a script's next command will read it.
    let moves_the_primary = operation.spec.switchover.is_some() || operation.spec.failover.is_some();
    if moves_the_primary && status.term.is_some() {
        let cluster = connection.cluster(&operation.spec.cluster).await?.status.unwrap_or_default();
        if cluster.term <= status.term || cluster.primary.is_none() {
            return Ok(Step::Waiting("The cluster's status has yet to show the new primary.".to_owned()));
        }
    }
    Ok(Step::Done(operation))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::instance::example;

    #[test]
    fn a_failover_says_what_is_lost_and_how_to_lose_nothing() {
        let lag = Lag { bytes: 2048, seconds: None };
        let serving = failover_warning(&example(json!({})), "shop-1", Some(lag));
        assert!(serving.contains("lost for good") && serving.contains("2.00 KiB"), "{serving}");
        assert!(serving.ends_with("kubectl pgkeel switchover -n prod shop shop-1"), "{serving}");
        let down = example(json!({"status": {"primary": null, "awaited": ["shop-2"]}}));
        assert!(failover_warning(&down, "shop-1", None).contains("may be on shop-2"));
    }

    #[test]
    fn a_rebuild_of_a_standby_clusters_leader_says_that_every_copy_goes() {
        let copy =
            example(json!({"spec": {"standby": {"host": "old", "credentialsSecretRef": {"name": "old"}}}}));
        assert!(
            rebuild_warning(&copy, "shop-0").unwrap().contains("Commits that the source lacks will be lost")
        );
    }

    #[test]
    fn a_rebuild_spares_the_primary_and_warns_of_a_last_copy() {
        let mut shop = example(json!({}));
        assert!(
            rebuild_warning(&shop, "shop-0").unwrap_err().to_string().starts_with("shop-0 is the primary")
        );
        assert!(rebuild_warning(&shop, "shop-1").unwrap().ends_with("cloned again from shop-0."));
        shop.status.as_mut().unwrap().instances[2].ready = false;
        assert!(rebuild_warning(&shop, "shop-1").unwrap().ends_with("shop-0 has the only copy."));
    }
}
