//! PgBackups and WAL archiving, seen as their user sees them.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Condition},
    namespace::{Kind, Namespace, text},
    wait::eventually,
};

/// A PgBackup.
pub struct Backup {
    namespace: Namespace,
    pub name: String,
}

/// Where a complete backup is in its repository.
#[derive(Debug)]
pub struct Stored {
    pub archive: String,
    pub id: String,
    /// The pod that it was taken from.
    pub instance: String,
    pub bytes: u64,
}

impl Stored {
    /// The path of one of its files.
    pub fn file(&self, name: &str) -> String {
        format!("{}/backups/{}/{name}", self.archive, self.id)
    }
}

impl Backup {
    /// A handle on a PgBackup that is created in some other way.
    pub fn named(namespace: &Namespace, name: &str) -> Self {
        Self { namespace: namespace.clone(), name: name.to_owned() }
    }

    pub async fn get(&self) -> Result<Value> {
        self.namespace.get(Kind::BACKUP, &self.name).await
    }

    /// Waits until it has ended. The condition holds if it is `Complete`, and not if `Failed`.
    pub async fn outcome(&self) -> Result<Condition> {
        eventually(&format!("{} has ended", self.name), async || {
            let object = self.get().await?;
            let ended = |kind| Condition::of(&object, kind).ok().filter(|condition| condition.holds);
            let failed = ended("Failed").map(|failed| Condition { holds: false, ..failed });
            ended("Complete").or(failed).with_context(|| object["status"].to_string())
        })
        .await
    }

    pub async fn completes(&self) -> Result<Stored> {
        let outcome = self.outcome().await?;
        ensure!(outcome.holds, "{} failed: {outcome:?}", self.name);
        let status = self.get().await?["status"].take();
        let field = |name: &str| status[name].as_str().with_context(|| format!("{status} has no {name}"));
        Ok(Stored {
            archive: field("archive")?.to_owned(),
            id: field("id")?.to_owned(),
            instance: field("instance")?.to_owned(),
            bytes: status["storedBytes"].as_u64().with_context(|| format!("{status} has no size"))?,
        })
    }

    /// Asks for a verification. `occasion` must differ from the last one.
    pub async fn verify_again(&self, occasion: &str) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {"pgkeel.dev/verify": occasion}}});
        self.namespace.patch(Kind::BACKUP, &self.name, patch).await.map(drop)
    }

    /// Waits until `Verified` gives this reason, `Sound` or `Damaged`, with these words in its message.
    pub async fn is_found(&self, reason: &str, words: &str) -> Result<()> {
        eventually(&format!("{} is found {reason}, with the words {words:?}", self.name), async || {
            let found = Condition::of(&self.get().await?, "Verified")?;
            let agrees = found.holds == (reason == "Sound");
            ensure!(agrees && found.reason == reason && found.message.contains(words), "{found:?}");
            Ok(())
        })
        .await
    }
}

impl Cluster {
    /// Creates a PgBackup. The method is `Physical` or `Dump`.
    pub async fn request_backup(&self, name: &str, method: &str) -> Result<Backup> {
        let object = json!({"apiVersion": "pgkeel.dev/v1", "kind": "PgBackup", "metadata": {"name": name},
            "spec": {"cluster": self.name, "method": method}});
        self.namespace.post(Kind::BACKUP, &object).await?;
        Ok(Backup::named(&self.namespace, name))
    }

    /// Takes a physical backup, and waits until it is `Complete`.
    pub async fn back_up(&self, name: &str) -> Result<Stored> {
        self.request_backup(name, "Physical").await?.completes().await
    }

    /// Waits until a schedule has made a PgBackup of this sort (`first`, `turn` or `extra`), and returns the oldest.
    pub async fn scheduled(&self, sort: &str, method: &str) -> Result<Backup> {
        let selector = format!("pgkeel.dev/cluster={},pgkeel.dev/scheduled={sort}", self.name);
        eventually(&format!("the schedule has asked for a {method} backup ({sort})"), async || {
            let all = self.namespace.list(Kind::BACKUP, &selector).await?;
            let found =
                all.iter().find(|backup| backup["status"]["method"] == method).context("it has not")?;
            Ok(Backup::named(&self.namespace, text(&found["metadata"]["name"])))
        })
        .await
    }

    /// Commits once more, and waits until the archive's slot has passed that commit. It switches no segment.
    pub async fn archives_all(&self) -> Result<()> {
        let session =
            eventually("the primary answers", async || self.superuser().await?.connect().await).await?;
        let lsn = session.value("select pg_logical_emit_message(true, 'test', 'archive this')").await?;
        let slot = format!(
            "select restart_lsn > '{lsn}', restart_lsn from pg_replication_slots where slot_name = 'pgkeel_archive'"
        );
        eventually(&format!("the WAL of {} is archived up to {lsn}", self.name), async || {
            let row = session.query(&slot).await?.concat();
            ensure!(row.first().is_some_and(|passed| passed == "t"), "the slot says {row:?}");
            Ok(())
        })
        .await
    }
}
