//! WAL archiving, backups, verification and restores. They need the lab, and its S3 server.

mod backlog;
mod data_loss;
mod defaults;
mod drill;
mod dumps;
mod encryption;
mod failovers;
mod in_place;
mod increments;
mod interruptions;
mod lifetimes;
mod outages;
mod schedulers;
mod segments;
mod targets;
mod troubles;
mod unmountable;
mod verification;
mod volume;

use pgkeel_tests::{bucket::Bucket, cluster::Builder, prelude::*};

const TABLE: &str = "CREATE TABLE IF NOT EXISTS notes (number int PRIMARY KEY)";
const NOTES: &str = "SELECT string_agg(number::text, ' ' ORDER BY number) FROM notes";

/// A cluster that archives within two seconds, and verifies nothing.
fn archiving(t: &Namespace, name: &str, repository: Value) -> Builder {
    t.cluster(name)
        .spec(json!({"backup": {"repository": repository, "verify": false, "archiveTimeoutSeconds": 2}}))
}

fn restoring(t: &Namespace, name: &str, restore: Value) -> Builder {
    t.cluster(name).spec(json!({"bootstrap": {"restore": restore}}))
}

/// Commits one numbered row.
async fn note(cluster: &Cluster, number: u32) -> Result<()> {
    let session = eventually("the cluster answers", async || cluster.app().await?.connect().await).await?;
    session.commit(&format!("{TABLE}; INSERT INTO notes VALUES ({number})")).await
}

/// Waits until the cluster is ready, and fails unless it has exactly these rows.
async fn holds(cluster: &Cluster, notes: &str) -> Result<()> {
    cluster.healthy().await?;
    let found = cluster.app().await?.value(NOTES).await?;
    ensure!(found == notes, "{} holds {found:?}, and not {notes:?}", cluster.name);
    Ok(())
}

/// Waits until a condition is false for this reason, with a message that has all the words.
async fn fails(cluster: &Cluster, condition: &str, reason: &str, words: &[&str]) -> Result<String> {
    eventually(&format!("{condition} gives the reason {reason}, and says {words:?}"), async || {
        let found = cluster.condition(condition).await?;
        let says_all = words.iter().all(|word| found.message.contains(word));
        ensure!(!found.holds && found.reason == reason && says_all, "{found:?}");
        Ok(found.message)
    })
    .await
}

/// Reports every one of several independent failures.
fn all(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(|it| format!("{it:#}")).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

/// Deletes a cluster with all that would outlive it, but for its PgBackups.
async fn destroy(cluster: &Cluster) -> Result<()> {
    cluster.namespace.delete(Kind::CLUSTER, &cluster.name).await?;
    eventually("its pods are gone", async || {
        ensure!(cluster.pods().await?.is_empty(), "they are not");
        Ok(())
    })
    .await?;
    let ours = format!("pgkeel.dev/cluster={}", cluster.name);
    cluster.namespace.kubectl(&["delete", "pvc,configmap,secret", "--selector", &ours]).await.map(drop)
}

/// The `sh` blocks of a page of the manual, from a heading on to the next of its level.
fn blocks<'a>(page: &'a str, heading: &str) -> Result<Vec<&'a str>> {
    let (_, rest) = page.split_once(&format!("\n## {heading}\n")).context("the page lacks that heading")?;
    let section = rest.split("\n## ").next().unwrap_or(rest);
    Ok(section.split("\n```sh\n").skip(1).filter_map(|block| Some(block.split_once("\n```")?.0)).collect())
}

/// A pod in the database image with nothing of pgkeel in it. It makes the claim `backups`, and has it at `/backups`.
struct Toolbox(Namespace);

impl Toolbox {
    async fn start(t: &Namespace) -> Result<Self> {
        let image = settings()?.image(settings()?.major);
        t.apply(include_str!("toolbox.yaml").replace("IMAGE", &image)).await?;
        let toolbox = Self(t.clone());
        eventually("the toolbox runs", async || toolbox.sh("true").await).await?;
        Ok(toolbox)
    }

    fn repository(&self) -> Value {
        json!({"volume": {"claimName": "backups"}})
    }

    async fn sh(&self, script: &str) -> Result<String> {
        self.0.kubectl(&["exec", "toolbox", "--", "sh", "-euc", script]).await
    }
}
