//! Chooses the one replica that acts, with a Lease.
//!
//! No two clocks are compared. A replica takes the Lease when it has seen it unchanged for [`LEASE_DURATION`]
//! on its own monotonic clock, and the holder stops acting after the shorter [`RENEW_DEADLINE`]. Every
//! write carries the resourceVersion that was read.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::health::Readiness;

const NAME: &str = "pgkeel-operator";
const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_PERIOD: Duration = Duration::from_secs(3);
const POLL_PERIOD: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_secs(4);

pub struct Candidate {
    api: Api<Lease>,
    /// The pod's name, so that a restarted container resumes at once.
    identity: String,
    observed: ObservedLease,
}

/// The Lease's latest resourceVersion, and when we first saw it.
#[derive(Default)]
struct ObservedLease(Option<(Option<String>, Instant)>);

impl ObservedLease {
    fn may_take(&mut self, lease: &Lease, identity: &str, now: Instant) -> bool {
        let version = &lease.metadata.resource_version;
        self.0.take_if(|(seen, _)| seen != version);
        let (_, since) = self.0.get_or_insert_with(|| (version.clone(), now));
        holder(lease).is_none_or(|holder| holder == identity) || now.duration_since(*since) >= LEASE_DURATION
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Candidate {
    pub fn new(client: Client, identity: String) -> Self {
        Self { api: Api::default_namespaced(client), identity, observed: ObservedLease::default() }
    }

    /// Waits to become the leader. Returns when the successful attempt began.
    pub async fn acquire(&mut self, readiness: &Readiness) -> Instant {
        loop {
            let began = Instant::now();
            if let Some(held) = self.attempt().await {
                readiness.set();
                if held {
                    return began;
                }
            }
            sleep(POLL_PERIOD).await;
        }
    }

    /// Keeps the Lease. Returns when this replica must stop acting.
    pub async fn hold(&mut self, mut renewed: Instant) {
        loop {
            let renewal = async {
                sleep_until(renewed + RENEW_PERIOD).await;
                loop {
                    let began = Instant::now();
                    match self.attempt().await {
                        Some(held) => return held.then_some(began),
                        None => sleep(POLL_PERIOD).await,
                    }
                }
            };
            match timeout_at(renewed + RENEW_DEADLINE, renewal).await {
                Ok(Some(began)) => renewed = began,
                Ok(None) | Err(_) => return,
            }
        }
    }

    /// Lets the other replica take over without waiting. Call it after all work has stopped.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.api.get(NAME).await?;
            if holder(&lease) == Some(&self.identity) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.api.replace(NAME, &PostParams::default(), &lease).await?;
            }
            Ok(())
        };
        call(release).await;
    }

    /// Whether we hold the Lease now. `None` if the API server did not say.
    async fn attempt(&mut self) -> Option<bool> {
        call(async {
            let mut lease = self.api.get_opt(NAME).await?.unwrap_or_default();
            if !self.observed.may_take(&lease, &self.identity, Instant::now()) {
                return Ok(false);
            }
            lease.metadata.name = Some(NAME.into());
            let spec = lease.spec.get_or_insert_default();
            spec.renew_time = Some(MicroTime(Timestamp::now()));
            spec.lease_duration_seconds = LEASE_DURATION.as_secs().try_into().ok();
            if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
                spec.acquire_time = spec.renew_time.clone();
            }
            match lease.metadata.resource_version {
                Some(_) => self.api.replace(NAME, &PostParams::default(), &lease).await?,
                None => self.api.create(&PostParams::default(), &lease).await?,
            };
            Ok(true)
        })
        .await
    }
}

async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Option<T> {
    match timeout(CALL_DEADLINE, request).await {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) => tracing::warn!(%error, "cannot read or write the Lease"),
        Err(_) => tracing::warn!("the API server did not answer about the Lease in time"),
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(holder: Option<&str>, version: &str) -> Lease {
        let mut lease = Lease::default();
        lease.metadata.resource_version = Some(version.into());
        lease.spec.get_or_insert_default().holder_identity = holder.map(Into::into);
        lease
    }

    #[test]
    fn a_free_lease_and_our_own_are_taken_at_once() {
        for holder in [None, Some(""), Some("me")] {
            assert!(ObservedLease::default().may_take(&lease(holder, "1"), "me", Instant::now()));
        }
    }

    #[test]
    fn a_held_lease_is_taken_only_after_a_whole_duration_without_renewal() {
        let (mut observed, start) = (ObservedLease::default(), Instant::now());
        assert!(!observed.may_take(&lease(Some("other"), "1"), "me", start));
        assert!(!observed.may_take(&lease(Some("other"), "2"), "me", start + LEASE_DURATION));
        assert!(!observed.may_take(
            &lease(Some("other"), "2"),
            "me",
            start + LEASE_DURATION + RENEW_DEADLINE
        ));
        assert!(observed.may_take(&lease(Some("other"), "2"), "me", start + 2 * LEASE_DURATION));
    }
}
