//! Sends the planner's dry runs to the API server.

use kube::api::ListParams;
use pgkeel_planner::kind::Kind;
use pgkeel_planner::plan::{DryRun, DryRunResult, QUOTA_REFUSAL};
use pgkeel_planner::snapshot::ClusterSnapshot;
use pgkeel_planner::snapshot::resources::ResourceList;
use serde_json::json;

use crate::read::Reader;
use crate::write::{Mode, Writer};
use crate::{Result, parse};

/// Adds the result to the snapshot, with whatever is needed to understand it.
pub async fn send(
    reader: Reader<'_>,
    writer: Writer<'_>,
    snapshot: &mut ClusterSnapshot,
    dry_run: DryRun,
) -> Result<()> {
    let reply = match &dry_run {
        DryRun::CreatePod(pod) => match writer.create(pod, Mode::DryRun).await {
            // The name is the last thing to be checked, and the old pod still has it.
            Err(error) if error.is_conflict() => Ok(DryRunResult::Accepted),
            reply => reply.map(|()| DryRunResult::Accepted),
        },
        DryRun::Resize { pod, amounts } => {
            let resized = writer.resize(pod, None, amounts.resources(), Mode::DryRun).await;
            resized.map(|pod| match ResourceList::of_database(&json!(pod)["spec"]["containers"]) {
                given if given.include(amounts) => DryRunResult::Accepted,
                given => DryRunResult::Refused(format!("admission changes the resources to {given}")),
            })
        }
        DryRun::Scale(count) => {
            writer.scale(snapshot.name(), None, *count, Mode::DryRun).await.map(|()| DryRunResult::Accepted)
        }
    };
    let answer = reply.unwrap_or_else(|error| match error.is_refusal() {
        true => DryRunResult::Refused(error.cause()),
        false => DryRunResult::Unknown(error.cause()),
    });
    if matches!(&answer, DryRunResult::Refused(message) if message.contains(QUOTA_REFUSAL)) {
        let quotas = reader.list(Kind::ResourceQuota, &ListParams::default()).await?;
        snapshot.quotas = quotas.iter().map(parse).collect::<Result<_, _>>()?;
    }
    snapshot.dry_runs.push((dry_run, answer));
    Ok(())
}
