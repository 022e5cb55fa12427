//! The frame of one test: what it may disturb, its namespace, what a failure prints, and the cleaning up.

use std::panic::AssertUnwindSafe;

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;

use crate::{
    diagnostics,
    disruptions::{self, Allowed},
    installation::{self, OPERATOR},
    lab,
    namespace::Namespace,
    plane::Plane,
    schedule::{Lock, Sharing},
    settings::{self, settings},
};

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Namespace,
    Operator,
    Installation,
    Hosts,
}

#[must_use]
pub struct Test {
    name: String,
    reach: Reach,
    allowed: Allowed,
}

impl Test {
    /// `name` starts the name of the test's namespace, so it is short and in lower case.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), reach: Reach::Namespace, allowed: Allowed::default() }
    }

    /// The most elections that it causes, after each cluster's first.
    pub fn elections(mut self, count: usize) -> Self {
        self.allowed.elections = count;
        self
    }

    /// The most times that a clone replaces an instance's data.
    pub fn clones(mut self, count: usize) -> Self {
        self.allowed.clones = count;
        self
    }

    /// The most pods in which a container restarts.
    pub fn restarts(mut self, count: usize) -> Self {
        self.allowed.restarts = count;
        self
    }

    /// For random faults and for benchmarks.
    pub fn any_disruption(self) -> Self {
        self.elections(usize::MAX).clones(usize::MAX).restarts(usize::MAX)
    }

    /// Runs while the release's operator is stopped, beside other tests that bring a `LocalOperator`.
    pub fn own_operator(self) -> Self {
        Self { reach: Reach::Operator, ..self }
    }

    /// Runs alone, free to break the operator, the webhook and the release. They are put back afterwards.
    pub fn exclusive(self) -> Self {
        Self { reach: Reach::Installation, ..self }
    }

    /// Runs alone, free to kill, cut and drain the lab's hosts too. They are put back afterwards.
    pub fn node_faults(self) -> Self {
        Self { reach: Reach::Hosts, ..self }
    }

    /// Runs the body of a `#[test]`.
    #[track_caller]
    pub fn run(self, body: impl AsyncFnOnce(&Namespace) -> Result<()>) {
        conclude(self.try_run(body));
    }

    /// Runs it on a new API server, with no release yet. The process can reach no other cluster afterwards.
    #[track_caller]
    pub fn run_on_own_plane(self, body: impl AsyncFnOnce(&Namespace, &mut Plane) -> Result<()>) {
        conclude(block_on(async {
            let mut plane = Plane::start().await?;
            settings::redirect(plane.kubeconfig())?;
            let outcome = self.lane(async |t| body(t, &mut plane).await).await;
            outcome.inspect_err(|_| eprintln!("{}", plane.last_words()))
        }));
    }

    pub fn try_run<T>(self, body: impl AsyncFnOnce(&Namespace) -> Result<T>) -> Result<T> {
        let settings = settings()?;
        let sharing = match self.reach {
            Reach::Namespace => Sharing::ReleaseOperator,
            Reach::Operator => Sharing::OwnOperator,
            Reach::Installation => Sharing::None,
            Reach::Hosts => settings.lab().map(|_| Sharing::None)?,
        };
        let lock = Lock::acquire(settings, sharing)?;
        block_on(async {
            match sharing {
                Sharing::ReleaseOperator => self.beside_others(body).await,
                Sharing::OwnOperator => self.without_the_operator(&lock, body).await,
                Sharing::None => self.alone(body).await,
            }
        })
    }

    async fn beside_others<T>(self, body: impl AsyncFnOnce(&Namespace) -> Result<T>) -> Result<T> {
        installation::resume_operator().await?;
        let restarts = installation::restarts().await?;
        let value = self.lane(body).await?;
        let now = installation::restarts().await?;
        let restarted = now.iter().find(|&(pod, count)| count > restarts.get(pod).unwrap_or(&0));
        restarted.map_or(Ok(value), |(pod, _)| Err(anyhow!("{pod} of the release has restarted")))
    }

    async fn without_the_operator<T>(
        self,
        lock: &Lock,
        body: impl AsyncFnOnce(&Namespace) -> Result<T>,
    ) -> Result<T> {
        installation::scale(OPERATOR, 0).await?;
        let outcome = self.lane(body).await;
        cleaned_up(outcome, if lock.is_last() { installation::resume_operator().await } else { Ok(()) })
    }

    async fn alone<T>(self, body: impl AsyncFnOnce(&Namespace) -> Result<T>) -> Result<T> {
        installation::resume_operator().await?;
        let (before, hosts) = (installation::fingerprint().await?, self.reach == Reach::Hosts);
        let and_restore_hosts = async |t: &Namespace| {
            let outcome = attempt(t, body).await;
            cleaned_up(outcome, if hosts { lab::restore().await } else { Ok(()) })
        };
        let outcome = self.lane(and_restore_hosts).await;
        cleaned_up(outcome, installation::restore(&before).await)
    }

    /// Runs `body` in a new namespace. A test that needs a second one calls this itself.
    pub async fn lane<T>(self, body: impl AsyncFnOnce(&Namespace) -> Result<T>) -> Result<T> {
        let namespace = Namespace::create(&self.name).await?;
        let outcome = disruptions::limit(&namespace, self.allowed, attempt(&namespace, body)).await;
        if let Err(error) = &outcome {
            diagnostics::report(&namespace, error).await;
        }
        let removed = if outcome.is_ok() || !settings()?.keep { namespace.remove().await } else { Ok(()) };
        cleaned_up(outcome, removed).with_context(|| format!("in {}", namespace.name()))
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(work)
}

async fn attempt<T>(namespace: &Namespace, body: impl AsyncFnOnce(&Namespace) -> Result<T>) -> Result<T> {
    // A test's future is large, and each frame on the way here would hold a copy on the stack.
    let outcome = AssertUnwindSafe(Box::pin(body(namespace))).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(anyhow!("the test panicked: see above")))
}

fn cleaned_up<T>(outcome: Result<T>, cleanup: Result<()>) -> Result<T> {
    outcome.and_then(|value| cleanup.map(|()| value).context("cannot clean up"))
}

#[track_caller]
#[expect(clippy::panic, reason = "this is how a test fails")]
fn conclude(outcome: Result<()>) {
    if let Err(error) = outcome {
        panic!("{error:#}");
    }
}
