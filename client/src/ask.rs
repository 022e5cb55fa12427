//! Puts the planner's questions to the API server, as dry runs.

use kube::api::ListParams;
use pgkeel_planner::kind::Kind;
use pgkeel_planner::plan::{Answer, QUOTA_REFUSAL, Question};
use pgkeel_planner::size::Amounts;
use pgkeel_planner::world::World;
use serde_json::json;

use crate::read::Reader;
use crate::write::{Mode, Writer};
use crate::{Error, parse};

/// Adds the answer to `world`, with whatever is needed to understand it.
pub async fn ask(
    reader: Reader<'_>,
    writer: Writer<'_>,
    world: &mut World,
    question: Question,
) -> Result<(), Error> {
    let reply = match &question {
        Question::CreatePod(pod) => match writer.create(pod.kind, &pod.name, &pod.body, Mode::DryRun).await {
            // The name is the last thing to be checked, and the old pod still has it.
            Err(error) if error.is_conflict() => Ok(Answer::Accepted),
            reply => reply.map(|()| Answer::Accepted),
        },
        Question::Resize { pod, amounts } => {
            let resized = writer.resize(pod, None, amounts.resources(), Mode::DryRun).await;
            resized.map(|pod| match Amounts::of_database(&json!(pod)["spec"]["containers"]) {
                given if given.include(amounts) => Answer::Accepted,
                given => Answer::Refused(format!("admission changes the resources to {given}")),
            })
        }
        Question::Scale(count) => {
            writer.scale(world.name(), None, *count, Mode::DryRun).await.map(|()| Answer::Accepted)
        }
    };
    let answer = reply.unwrap_or_else(|error| match error.is_refusal() {
        true => Answer::Refused(error.cause()),
        false => Answer::Unknown(error.cause()),
    });
    if matches!(&answer, Answer::Refused(message) if message.contains(QUOTA_REFUSAL)) {
        let quotas = reader.list(Kind::ResourceQuota, &ListParams::default()).await?;
        world.quotas = quotas.iter().map(parse).collect::<Result<_, _>>()?;
    }
    world.answers.push((question, answer));
    Ok(())
}
