//! What the commands that change something share: they ask the operator, follow it, and print the result.

use std::fmt::Debug;

use anyhow::{Context, Result, bail};
use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{Resource, ResourceExt};
use pgkeel_common::{
    api::PgCluster,
    conditions::{self, COMPLETE, FAILED, READY},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    connection::{Connection, post_params},
    output::{self, Format},
    terminal,
    wait::{Step, Wait},
};

#[derive(Clone, Copy, clap::Args)]
pub struct Flags {
    #[command(flatten)]
    pub wait: Wait,
    /// Print the object in the end, in place of the messages
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

impl Flags {
    pub async fn create<K>(self, connection: &Connection, object: &K) -> Result<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
            + Clone
            + Debug
            + Serialize
            + DeserializeOwned,
    {
        let created = connection.api::<K>().create(&post_params(), object).await;
        let created = created.with_context(|| format!("cannot create the {}", K::kind(&())))?;
        self.announce(&created, "created")?;
        Ok(created)
    }

    /// Says what was done to an object, as kubectl does.
    pub fn announce<K: Resource<DynamicType = ()>>(self, object: &K, done: &str) -> Result<()> {
        let line = format!("{}.{}/{} {done}", K::kind(&()).to_lowercase(), K::group(&()), object.name_any());
        match self.output {
            Some(_) => terminal::note(line),
            None => output::line(line)?,
        }
        Ok(())
    }

    /// Waits until a cluster that was just changed is Ready, and finishes with it.
    pub async fn settle(self, connection: &Connection, mut cluster: PgCluster) -> Result<()> {
        if self.wait.wait {
            cluster = self.wait.ready(connection, &cluster.name_any()).await?;
        }
        let ready = cluster.status.as_ref().and_then(|status| conditions::find(&status.conditions, READY));
        let message = ready.map(|ready| ready.message.clone());
        self.finish(cluster, message.as_deref())
    }

    /// Prints the object, or else the message of work that was waited for.
    pub fn finish(self, mut object: impl Resource + Serialize, message: Option<&str>) -> Result<()> {
        object.meta_mut().managed_fields = None;
        match (self.output, message.filter(|_| self.wait.wait)) {
            (Some(format), _) => format.print(&object)?,
            (None, Some(message)) => output::line(terminal::printable(message))?,
            (None, None) => {}
        }
        Ok(())
    }
}

/// How far a PgOperation or a PgBackup has come. One that has failed is an error.
pub fn progress(name: &str, all: &[Condition], message: Option<&str>) -> Result<Step<()>> {
    if let Some(failed) = conditions::find_true(all, FAILED) {
        bail!("{name} failed ({}): {}", failed.reason, failed.message);
    }
    if conditions::is_true(all, COMPLETE) {
        return Ok(Step::Done(()));
    }
    Ok(Step::Waiting(message.unwrap_or("The operator has yet to see it.").to_owned()))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use pgkeel_common::conditions::Update;

    use super::*;

    #[test]
    fn a_failure_ends_the_wait_with_its_reason() {
        let update = Update { previous: &[], generation: None, now: Timestamp::UNIX_EPOCH };
        let ended = |type_| [update.condition(type_, true, "NoStandby", "Add one.")];
        assert_eq!(progress("op", &[], Some("Soon.")).unwrap(), Step::Waiting("Soon.".to_owned()));
        assert_eq!(progress("op", &ended(COMPLETE), None).unwrap(), Step::Done(()));
        let failure = progress("op", &ended(FAILED), None).unwrap_err();
        assert_eq!(failure.to_string(), "op failed (NoStandby): Add one.");
    }
}
