//! Waiting for long work, with progress. The work is the operator's, so it goes on if the wait ends.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use pgkeel_common::api::PgCluster;
use pgkeel_common::conditions::{self, READY, STALLED};

use crate::connection::Connection;
use crate::failure;
use crate::terminal::Progress;

const POLL: Duration = Duration::from_millis(500);

/// For `#[command(flatten)]`.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Wait {
    /// Wait until the work is done. --wait=false returns once it has been asked for
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = true, default_missing_value = "true")]
    pub wait: bool,
    /// How long to wait, such as 90s or 1h30m. 0 is no limit
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration)]
    pub timeout: Duration,
}

/// A duration as kubectl writes it.
pub fn duration(text: &str) -> Result<Duration, String> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let parsed = text.parse::<SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    parsed.ok_or_else(|| "write a number and a unit, such as 90s, 5m or 1h30m".to_owned())
}

/// What one look found.
#[derive(Debug, PartialEq)]
pub enum Step<T> {
    Done(T),
    /// What is going on, for the user.
    Waiting(String),
}

impl Wait {
    /// Looks until it is done, fails, or `--timeout` has passed. `goal` completes "waiting until". An outage
    /// of the API server is waited out. The caller decides what `--wait=false` skips.
    pub async fn until<T>(self, goal: &str, mut poll: impl AsyncFnMut() -> Result<Step<T>>) -> Result<T> {
        let mut progress = Progress::start(goal);
        let looking = async {
            loop {
                match poll().await {
                    Ok(Step::Done(value)) => return Ok(value),
                    Ok(Step::Waiting(text)) => progress.step(&text),
                    Err(error) if failure::is_transient(&error) => progress.step(&failure::describe(&error)),
                    Err(error) => return Err(error),
                }
                tokio::time::sleep(POLL).await;
            }
        };
        if self.timeout.is_zero() {
            return looking.await;
        }
        match tokio::time::timeout(self.timeout, looking).await {
            Ok(outcome) => outcome,
            Err(_) => bail!("timed out after {:?} waiting until {goal}. {}", self.timeout, progress.last()),
        }
    }

    /// Waits until the cluster is Ready at its current generation. It fails if the cluster stalls.
    pub async fn ready(self, connection: &Connection, name: &str) -> Result<PgCluster> {
        self.until(&format!("{name} is Ready"), async || readiness(connection.cluster(name).await?)).await
    }
}

pub fn readiness(cluster: PgCluster) -> Result<Step<PgCluster>> {
    let current = cluster.status.as_ref().filter(|s| s.observed_generation == cluster.metadata.generation);
    let all = current.map(|status| status.conditions.as_slice()).unwrap_or_default();
    if let Some(stalled) = conditions::find_true(all, STALLED) {
        bail!("{} is stalled ({}): {}", cluster.name_any(), stalled.reason, stalled.message);
    }
    Ok(match conditions::find(all, READY) {
        Some(ready) if ready.status == "True" => Step::Done(cluster),
        Some(ready) => Step::Waiting(format!("{}: {}", ready.reason, ready.message)),
        None => Step::Waiting("The operator has yet to see the change.".to_owned()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn poll(observed: i64, type_: &str) -> Result<Step<PgCluster>> {
        let condition = json!({"type": type_, "status": "True", "reason": "Why", "message": "Do this.",
            "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let cluster = json!({"metadata": {"name": "shop", "generation": 2},
            "spec": {"image": "postgres:17", "storage": {"size": "1Gi"}},
            "status": {"observedGeneration": observed, "conditions": [condition]}});
        readiness(serde_json::from_value(cluster).unwrap())
    }

    #[test]
    fn the_status_of_an_older_generation_ends_no_wait() {
        assert!(matches!(poll(1, READY), Ok(Step::Waiting(_))));
        assert!(matches!(poll(1, STALLED), Ok(Step::Waiting(_))));
        assert!(matches!(poll(2, READY), Ok(Step::Done(_))));
        assert_eq!(poll(2, STALLED).unwrap_err().to_string(), "shop is stalled (Why): Do this.");
    }

    #[test]
    fn durations_are_written_as_for_kubectl() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        for bad in ["", "5", "-5s", "soon"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}
