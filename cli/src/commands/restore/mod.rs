//! `restore`: creates a cluster that is like its source, and starts from a backup. The source is not touched.
//! With `--in-place`, see [`in_place`].

mod in_place;
mod manifest;
mod namespace;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use kube::ResourceExt;
use kube::api::ListParams;
use pgkeel_common::api::{MAX_REPLICAS, PgBackup, PgCluster};
use pgkeel_common::conditions::{self, FAILED};
use pgkeel_planner::backup::history::BaseBackup;

use self::manifest::{add_later_key, last_before, manifest, time_before_range};
use crate::connection::{Connection, dry_run_params, is_name};
use crate::output::Format;
use crate::task::Flags;
use crate::terminal::Consent;
use crate::{instance, terminal};

#[derive(Default, clap::Args)]
#[command(group(ArgGroup::new("point").multiple(true)))]
struct Request {
    /// The name of the new PgCluster, or with --in-place the one to take back
    #[arg(value_name = "CLUSTER")]
    name: String,
    /// The PgCluster whose repository to restore from
    #[arg(long, value_name = "CLUSTER", required_unless_present_any = ["backup", "in_place"])]
    from: Option<String>,
    /// The PgBackup to start from. By default, the one that fits the target
    #[arg(long, group = "point")]
    backup: Option<String>,
    /// Keep what was committed by this time, such as 2026-01-02T03:04:05Z. By default, all that was archived
    #[arg(long, group = "point", value_name = "TIME", conflicts_with_all = ["target_lsn", "target_name"])]
    target_time: Option<String>,
    /// Stop at this place in the WAL
    #[arg(long, group = "point", value_name = "LSN", conflicts_with = "target_name")]
    target_lsn: Option<String>,
    /// Stop at this restore point
    #[arg(long, group = "point", value_name = "POINT")]
    target_name: Option<String>,
    /// The number of instances, if not the source's
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..=i64::from(MAX_REPLICAS)))]
    replicas: Option<i32>,
    /// The image, if not the source's
    #[arg(long)]
    image: Option<String>,
    /// The size of each volume, if not the source's
    #[arg(long)]
    size: Option<String>,
    /// Leave out the source's spec.backup, so that a throwaway copy writes nothing to the repository
    #[arg(long)]
    no_backup: bool,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    request: Request,
    /// The namespace of the new cluster, if not its source's. It gets copies of the repository's Secrets
    #[arg(long, value_name = "NAMESPACE")]
    to_namespace: Option<String>,
    /// Take the cluster's own data back to a target or a backup. Later commits are lost, so it asks first
    #[arg(long, requires = "point", conflicts_with_all = ["from", "to_namespace", "replicas", "image", "size", "no_backup"])]
    in_place: bool,
    #[command(flatten)]
    consent: Consent,
    /// Print the manifest, and create nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(
    Args { request, to_namespace, in_place, consent, dry_run, flags }: Args,
    connection: &Connection,
) -> Result<()> {
    if in_place {
        return in_place::run(request, dry_run, consent, flags, connection).await;
    }
    let named = named_backup(connection, &request).await?;
    let (source, base) = source(connection, &request, named.as_ref()).await?;
    let mut copy = manifest(&request, source.as_ref(), base.as_ref())?;
    let namespace = to_namespace.unwrap_or_else(|| connection.namespace.clone());
    ensure!(is_name(&namespace), "--to-namespace: {namespace:?} is not the name of a namespace");
    let target = Connection { namespace, ..connection.clone() };
    let crosses = target.namespace != connection.namespace;
    if crosses {
        namespace::detach(&mut copy.spec, named.as_ref())?.into_iter().for_each(terminal::warn);
    }
    add_later_key(&mut copy, source.as_ref());
    copy.metadata.namespace = Some(target.namespace.clone());
    ensure_unused(&target, &request.name).await?;
    if dry_run {
        return flags.output.unwrap_or(Format::Yaml).print(&copy);
    }
    if crosses {
        let secrets = namespace::missing_secrets(connection, &target, &copy).await?;
        // No key is copied for a cluster that would be refused.
        let judged = target.api::<PgCluster>().create(&dry_run_params(), &copy).await;
        judged.context("cannot create the PgCluster")?;
        namespace::create_secrets(&target, &secrets).await?;
    }
    let copy = flags.create(&target, &copy).await?;
    if copy.spec.backup.is_some() {
        terminal::note(format_args!(
            "{} backs up to its source's repository, in an archive that outlives it. --no-backup leaves that out.",
            request.name
        ));
    }
    flags.settle(&target, copy).await
}

async fn named_backup(connection: &Connection, request: &Request) -> Result<Option<PgBackup>> {
    let Some(name) = &request.backup else { return Ok(None) };
    let found = if is_name(name) { connection.api::<PgBackup>().get_opt(name).await? } else { None };
    let backup = found.with_context(|| {
        format!(
            "--backup: there is no PgBackup {name:?} in {}. `kubectl get pgbackups` lists them",
            connection.namespace
        )
    })?;
    let of = &backup.spec.cluster;
    let failed = backup.status.as_ref().is_some_and(|status| conditions::is_true(&status.conditions, FAILED));
    ensure!(!failed, "--backup: {name} has failed. Name another");
    ensure!(
        request.from.as_ref().is_none_or(|from| from == of),
        "--from: {name} is a backup of {of}. Leave out one"
    );
    Ok(Some(backup))
}

/// The cluster, unless the PgBackup has outlived it, and a backup that tells what it was like at the target.
async fn source(
    connection: &Connection,
    request: &Request,
    named: Option<&PgBackup>,
) -> Result<(Option<PgCluster>, Option<BaseBackup>)> {
    if let Some(backup) = named {
        return Ok((
            connection.api::<PgCluster>().get_opt(&backup.spec.cluster).await?,
            BaseBackup::of(backup),
        ));
    }
    let cluster = connection.cluster(request.from.as_deref().unwrap_or_default()).await?;
    let Some(time) = time_before_range(request, &cluster) else { return Ok((Some(cluster), None)) };
    let all = connection.api::<PgBackup>().list(&ListParams::default()).await?.items;
    let own = all.iter().filter(|backup| backup.spec.cluster == cluster.name_any());
    let base = last_before(own.filter_map(BaseBackup::of), time);
    Ok((Some(cluster), base))
}

/// Over volumes that were left behind, the cluster would become Ready with their data, and not the backup's.
async fn ensure_unused(connection: &Connection, name: &str) -> Result<()> {
    ensure!(is_name(name), "{name:?} cannot be a cluster's name. Use lower-case letters, digits and hyphens");
    let exists = connection.api::<PgCluster>().get_opt(name).await?.is_some();
    ensure!(
        !exists,
        "PgCluster {name} exists, and a restore never runs over data. Give the new cluster another name, or pass \
         --in-place to take {name} itself back"
    );
    if let Some(pvc) = instance::pvcs(connection, name).await?.first() {
        bail!("PVC {pvc} is left of an earlier {name}, and a restore never runs over data. Use another name");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn in_place_needs_a_target_and_takes_nothing_that_describes_a_new_cluster() {
        use clap::{Parser, error::ErrorKind};

        let refusal = |flags: &str| {
            let line = format!("pgkeel restore shop --in-place {flags}");
            crate::Cli::try_parse_from(line.split_whitespace()).err().map(|error| error.kind())
        };
        assert_eq!(refusal("--backup b --target-name n --yes"), None);
        assert_eq!(refusal(""), Some(ErrorKind::MissingRequiredArgument));
        for flag in
            ["--from=other", "--to-namespace=n", "--replicas=1", "--image=i", "--size=1Gi", "--no-backup"]
        {
            assert_eq!(
                refusal(&format!("--target-lsn 0/1 {flag}")),
                Some(ErrorKind::ArgumentConflict),
                "{flag}"
            );
        }
    }
}
