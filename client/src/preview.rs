//! Reads a cluster and answers dry runs, so that the planner can preview an edit. Nothing is written.

use anyhow::bail;
use k8s_openapi::jiff::Timestamp;
use kube::{Client, ResourceExt};
use pgkeel_common::api::PgCluster;
use pgkeel_planner::plan::DryRunResult;
use pgkeel_planner::preview::Preview;
use pgkeel_planner::preview::simulation::{self, Simulated};
use pgkeel_planner::settings::Settings;

use crate::read::Reader;
use crate::write::Writer;
use crate::{dry_run, observe};

/// How RBAC, as opposed to admission, refuses a dry run.
const NO_RIGHT: [&str; 2] = ["cannot create resource", "cannot patch resource"];

/// `cluster` is the object as it would be stored. It reads what the operator reads, with the client's rights.
pub async fn of(client: &Client, cluster: PgCluster) -> anyhow::Result<Preview> {
    let namespace = cluster.namespace().unwrap_or_default();
    let (reader, writer) = (Reader::uncached(client, &namespace), Writer { client, namespace: &namespace });
    let mut snapshot = observe::snapshot(reader, cluster).await?;
    // The operator's flags are not known here. A newer agent never restarts a pod by itself, so any will do.
    let settings = snapshot.recorded_release().map_or_else(
        || Settings::new("pgkeel"),
        |release| Settings { omits_ids: release.omits_ids, ..Settings::new(&release.agent_image) },
    );
    let (now, mut assumed) = (Timestamp::now(), false);
    loop {
        match simulation::run(&snapshot, &settings, now)? {
            Simulated::NeedsDryRun(dry_run) => dry_run::send(reader, writer, &mut snapshot, dry_run).await?,
            Simulated::Done(mut preview) => {
                let note = "You may not create or resize pods, so it is not known whether the API server would \
                            accept that.";
                preview.notes.extend(assumed.then(|| note.to_owned()));
                return Ok(preview);
            }
        }
        let Some((_, answer)) = snapshot.dry_runs.last_mut() else { continue };
        match answer.clone() {
            DryRunResult::Refused(cause) if NO_RIGHT.into_iter().any(|words| cause.contains(words)) => {
                (*answer, assumed) = (DryRunResult::Accepted, true);
            }
            DryRunResult::Unknown(cause) => bail!("a dry run failed: {cause}"),
            _ => {}
        }
    }
}
