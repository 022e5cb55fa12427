//! Carries out a plan. It makes keys and passwords, and no choices.

use k8s_openapi::jiff::Timestamp;
use pgkeel_client::write::{Mode, Writer};
use pgkeel_common::agent::pod::PRIMARY_GRACE_SECONDS;
use pgkeel_common::annotations::RESIZING;
use pgkeel_planner::kind::Kind;
use pgkeel_planner::plan::{Action, ResizeStage, Step};
use pgkeel_planner::render::{Object, secrets};
use pgkeel_planner::snapshot::ClusterSnapshot;
use pgkeel_planner::snapshot::topology::REVISION_LABEL;
use pgkeel_planner::status::Failure;
use pgkeel_platform::random;
use serde_json::json;

const PASSWORD_LENGTH: usize = 32;
const TEMPLATE_FIELDS: [&str; 5] = [
    "/metadata/resourceVersion",
    "/metadata/annotations",
    "/spec/replicas",
    "/spec/updateStrategy",
    "/spec/template",
];

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Write(#[from] pgkeel_client::Error),
    #[error(transparent)]
    Issue(#[from] pgkeel_pki::Error),
    #[error(transparent)]
    Generate(#[from] random::Error),
}

#[derive(Default)]
pub struct Executed {
    /// Whether anything changed, by our hand or another's.
    pub progressed: bool,
    pub failures: Vec<Failure>,
}

/// Takes every step, whatever became of the ones before: the planner never relies on their success.
pub async fn execute(
    writer: Writer<'_>,
    snapshot: &ClusterSnapshot,
    steps: &[Step],
    now: Timestamp,
) -> Executed {
    let mut outcome = Executed::default();
    for Step { action, event, .. } in steps {
        match execute_action(writer, snapshot, action, now).await {
            Ok(()) => {
                tracing::info!(%action, "applied a change");
                outcome.progressed = true;
                if let Some(event) = event {
                    writer.record(Kind::PgCluster, &snapshot.cluster.metadata, event).await;
                }
            }
            Err(Error::Write(error)) if error.is_stale() => outcome.progressed = true,
            Err(error) => {
                tracing::warn!(%action, %error, "cannot apply a change");
                let refused = matches!(&error, Error::Write(error) if error.is_refusal());
                outcome.failures.push(Failure { refused, message: error.to_string() });
            }
        }
    }
    outcome
}

async fn execute_action(
    writer: Writer<'_>,
    snapshot: &ClusterSnapshot,
    action: &Action,
    now: Timestamp,
) -> Result<(), Error> {
    let write = async |object: &Object| match object.resource_version() {
        None => writer.create(object, Mode::Real).await,
        Some(_) => writer.apply(object).await,
    };
    match action {
        Action::Create(object) => writer.create(object, Mode::Real).await?,
        Action::Apply(object) => writer.apply(object).await?,
        Action::Patch(object) => writer.merge(object.kind, &object.name, &object.body).await?,
        Action::RenewCertificates { secret, current, wanted } => {
            let renewed = current.renewed(snapshot.name(), wanted, now.into())?;
            write(&secret.clone().with_data(renewed.data())).await?;
        }
        Action::GeneratePassword { secret, login } => {
            let data = secrets::login_data(login, &random::token(PASSWORD_LENGTH)?);
            write(&secret.clone().with_data(data)).await?;
        }
        Action::SetTemplate(set) => writer.overwrite(set, &TEMPLATE_FIELDS).await?,
        Action::ScaleCluster(count) => {
            let version = snapshot.cluster.metadata.resource_version.as_deref();
            writer.scale(snapshot.name(), version, *count, Mode::Real).await?;
        }
        Action::ResizePod { name, version, stage } => resize(writer, name, version, stage).await?,
        Action::DeletePod { name, uid } => {
            let serves = snapshot.topology.serving().is_some_and(|primary| primary.name == *name);
            writer.delete(Kind::Pod, name, uid, serves.then_some(PRIMARY_GRACE_SECONDS)).await?
        }
        Action::Delete { kind, name, version, orphan } => {
            writer.delete_at(*kind, name, version, *orphan).await?
        }
    }
    Ok(())
}

async fn resize(
    writer: Writer<'_>,
    pod: &str,
    version: &str,
    stage: &ResizeStage,
) -> Result<(), pgkeel_client::Error> {
    let mut metadata = match stage {
        ResizeStage::Announce(amounts) => json!({"annotations": {RESIZING.key: amounts.to_string()}}),
        ResizeStage::Resize(amounts) => {
            return writer.resize(pod, Some(version), amounts.resources(), Mode::Real).await.map(drop);
        }
        ResizeStage::Finish(revision) => {
            json!({"annotations": {RESIZING.key: null}, "labels": {REVISION_LABEL: revision}})
        }
    };
    metadata["resourceVersion"] = version.into();
    writer.merge(Kind::Pod, pod, &json!({"metadata": metadata})).await
}
