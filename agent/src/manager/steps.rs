//! The one step that runs at a time.

use std::time::Duration;

use futures::future::LocalBoxFuture;

use super::retries::{Retries, Retry};

pub type StepFuture<T> = LocalBoxFuture<'static, anyhow::Result<T>>;

pub struct Steps<S, T> {
    running: Option<(S, Duration, StepFuture<T>)>,
    pub retries: Retries<S>,
    /// When the last step succeeded or failed.
    pub ended_at: Duration,
}

impl<S: Retry, T> Steps<S, T> {
    pub fn new() -> Self {
        Self { running: None, retries: Retries::new(), ended_at: Duration::ZERO }
    }

    pub fn running(&self) -> Option<&S> {
        self.running.as_ref().map(|(step, ..)| step)
    }

    pub fn may_begin(&self, step: &S, now: Duration) -> bool {
        self.running.is_none() && self.retries.allows(step, now)
    }

    pub fn begin(&mut self, step: S, work: StepFuture<T>, now: Duration) {
        tracing::debug!(?step, "began {}", step.describe());
        self.retries.expire(now);
        self.running = Some((step, now, work));
    }

    /// Never ends while no step runs.
    pub async fn result(&mut self) -> anyhow::Result<T> {
        match &mut self.running {
            Some((.., work)) => work.await,
            None => std::future::pending().await,
        }
    }

    pub fn end(&mut self, result: &anyhow::Result<T>, now: Duration) -> Option<S> {
        let (step, began, _) = self.running.take()?;
        let (what, millis) = (step.describe(), (now - began).as_millis() as u64);
        match result {
            Ok(_) => {
                tracing::info!(?step, millis, "finished {what}");
                self.retries.succeeded(&step);
            }
            Err(error) => {
                tracing::warn!(?step, millis, error = format!("{error:#}"), "{what} has failed");
                self.retries.failed(&step, error, now - began, now);
            }
        }
        self.ended_at = now;
        Some(step)
    }

    pub fn abandon_if(&mut self, is_superseded: impl FnOnce(&S) -> bool) -> Option<S> {
        let (step, ..) = self.running.take_if(|(step, ..)| is_superseded(step))?;
        tracing::info!(?step, "abandoned {}", step.describe());
        Some(step)
    }
}
