//! Carries out the steps. It makes no choices.

use std::{rc::Rc, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use pgkeel_common::{agent::standby::Source, reason::Reason};
use pgkeel_platform::random;
use pgkeel_protocol::{
    Data, Relation, Stored,
    replica_cluster::{CopyState, Step, is_forced},
};
use tokio::time::sleep;

use super::{copy_state, promotion};
use crate::{
    backoff::{self, Backoff},
    kube::record::{RecordSnapshot, RecordStore},
    manager::{
        database::{EXIT_DELAY, STANDBY_SHUTDOWN_TIMEOUT},
        retries::Retry,
    },
    postgres::{
        Postgres,
        bootstrap::{clone, clone_source, remove_partial},
        replication::{
            source,
            upstream::{self, UpstreamConfig},
        },
    },
};

const RETRY: Backoff = Backoff::doubling(Duration::from_secs(1), Duration::from_secs(2));
/// Each attempt may cost the source a lot.
const COPY_RETRY: Backoff = Backoff::doubling(Duration::from_secs(1), Duration::from_secs(60));

/// What a step needs from the moment in which it was decided.
pub struct StepInput {
    pub step: Step,
    pub stored: Stored,
    pub record: Rc<RecordSnapshot>,
    pub upstream: UpstreamConfig,
    /// The last that the spec had.
    pub source: Option<Source>,
    pub rebuilds: u32,
    /// The last attempt at a promotion found commits missing.
    pub was_blocked: bool,
}

/// Returns what is on the volume afterwards.
pub async fn perform(
    input: StepInput,
    postgres: Arc<Postgres>,
    records: Arc<RecordStore>,
) -> anyhow::Result<Stored> {
    let StepInput { step, stored: before, record, upstream, source, rebuilds, was_blocked } = input;
    let mut stored = before.clone();
    // A copy that was abandoned, or died with its agent, may hold most of the volume.
    if matches!(step, Step::Start | Step::SetUpstream | Step::Clone(_)) {
        remove_partial(&postgres).await?;
    }
    match step {
        Step::WriteLead(lead) => {
            records.swap_lead(&record, &lead).await.context("cannot write the leader record")?
        }
        Step::CopySource(system) | Step::Rebuild(system) => {
            let (source, is_rebuild) =
                (source.context("there is no source")?, matches!(step, Step::Rebuild(_)));
            if before.data.is_complete() && !is_rebuild {
                let (_, relation) =
                    source::compare(&postgres, &source, &upstream::wal_end(&postgres).await?).await?;
                ensure!(
                    relation == Relation::Includes,
                    "the source lacks WAL of this copy, which is therefore kept"
                );
            }
            // The copy needs the source's slot.
            upstream::set(&postgres, UpstreamConfig::default()).await?;
            clone_source::run(&postgres, &source, system).await.context("cannot copy the source")?;
            let rebuilds = rebuilds.saturating_add(is_rebuild.into());
            copy_state::store(&postgres.volume, &CopyState { rebuilds, ..CopyState::default() })?;
            stored.data = Data::Complete(system);
            if is_rebuild {
                stored.id.nonce = u32::from_ne_bytes(random::bytes()?);
            }
        }
        Step::Discard => {
            (stored.data, stored.id.nonce) = (Data::Absent, u32::from_ne_bytes(random::bytes()?))
        }
        Step::Clone(leader) => {
            upstream::set(&postgres, upstream).await?;
            stored.data = Data::Complete(clone::run(&postgres, leader).await?);
        }
        Step::Start => {
            source.iter().try_for_each(|source| source::trust(&postgres, source))?;
            upstream::start_with(&postgres, upstream).await?;
        }
        Step::SetUpstream => {
            source.iter().try_for_each(|source| source::trust(&postgres, source))?;
            upstream::set(&postgres, upstream).await?;
        }
        Step::Stop => {
            let _hold = postgres.hold_poolers().await;
            postgres.stop(sleep(STANDBY_SHUTDOWN_TIMEOUT)).await
        }
        Step::Promote(first) => {
            let reached = match is_forced(&first) {
                true => source.filter(|source| !source.user.is_empty()),
                false => promotion::catch_up(&postgres, source, stored.data.system(), was_blocked).await?,
            };
            upstream::set(&postgres, UpstreamConfig::default()).await?;
            upstream::pass_on(&postgres).await?;
            records.end_lead(&record, &first).await.context("cannot write the leader record")?;
            if let Some(source) = reached {
                source::drop_slot(&postgres, &source).await;
            }
        }
        Step::EnterHa => {
            source::forget_source(&postgres)?;
            remove_partial(&postgres).await?;
        }
        Step::Exit => sleep(EXIT_DELAY).await,
    }
    // With no wait after it, so that a step that is abandoned has stored nothing.
    if stored != before {
        postgres.volume.store(&stored)?;
    }
    Ok(stored)
}

pub fn copies(step: &Step) -> bool {
    step.copies_source() || matches!(step, Step::Clone(_))
}

impl Retry for Step {
    fn describe(&self) -> &'static str {
        match self {
            Self::WriteLead(_) => "naming the leader",
            Self::CopySource(_) | Self::Rebuild(_) => "copying the source",
            Self::Discard => "giving up the copy",
            Self::Clone(_) => "cloning the leader",
            Self::Start => "starting PostgreSQL",
            Self::SetUpstream => "changing the upstream",
            Self::Stop => "stopping PostgreSQL",
            Self::Promote(_) => "promoting the cluster",
            Self::EnterHa => "handing over to the failover protocol",
            Self::Exit => "ending the agent",
        }
    }

    fn after_failure(&self, error: &anyhow::Error, failures: u32, took: Duration) -> (Reason, Duration) {
        if copies(self) {
            let delay = COPY_RETRY.delay(failures).max(backoff::after_copy(failures, took));
            return (Reason::CloneFailed, delay);
        }
        let reason =
            if error.is::<promotion::Blocked>() { Reason::PromotionBlocked } else { Reason::StepFailed };
        (reason, RETRY.delay(failures))
    }
}
