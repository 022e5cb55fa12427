//! Carries out the protocol's steps. It makes no choices.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use pgkeel_protocol::{
    Cause, Member, Timeline,
    ha::{Intent, Step, StepResult},
};

use crate::{
    kube::{
        Cluster, pod,
        record::{RecordSnapshot, RecordStore},
    },
    postgres::{
        Postgres,
        bootstrap::{self, clone, rewind},
        layout::control::Control,
        replication::{
            handover::{self, Handover},
            primary, standby,
        },
    },
    restore::BootstrapRestore,
};

/// A standby that takes longer over its last restartpoint is stopped at once.
pub const STANDBY_SHUTDOWN: Duration = Duration::from_secs(20);

/// A pod's deletion changes the Service's endpoints, and kube-proxy then holds the next change back for a
/// second. The primary serves through that second, rather than leave clients with nobody.
const PROXY_HOLD: Duration = Duration::from_millis(1100);

/// Until the Service has moved, a pod that is still there refuses a client at once. One that has gone leaves it
/// waiting for its timeout.
const LINGER: Duration = Duration::from_secs(2);

/// What a step needs from the moment in which it was decided.
pub struct StepInput {
    pub step: Step,
    pub me: Member,
    pub record: RecordSnapshot,
    pub timeline: Timeline,
    /// A stop cannot wait: PostgreSQL may take writes, or is hung.
    pub urgent: bool,
    pub blocks_clients: bool,
    /// A standby streams, and is not stopping.
    pub has_successor: bool,
}

pub async fn perform(
    order: StepInput,
    postgres: Arc<Postgres>,
    records: Arc<RecordStore>,
    cluster: Cluster,
    restore: Arc<BootstrapRestore>,
) -> anyhow::Result<StepResult> {
    match order.step {
        Step::Store(stored) => {
            let volume = postgres.volume.clone();
            tokio::task::spawn_blocking(move || volume.store(&stored)).await??;
        }
        Step::Write(record) => {
            records.swap(&order.record, &record).await.context("cannot write the leader record")?
        }
        Step::Initialise => {
            let is_restore = postgres.setup.borrow().config.restore.is_some();
            match is_restore {
                true => restore.run(&postgres).await?,
                false => bootstrap::initialise(&postgres).await?,
            }
            return Ok(StepResult::Built(Control::read(&postgres.data).await?.system));
        }
        Step::Clone(primary) => return clone::run(&postgres, primary.ordinal).await.map(StepResult::Built),
        Step::Rewind(primary) => rewind::run(postgres, order.me.id, primary.ordinal, order.timeline).await?,
        Step::Fence => {
            return standby::fence(&postgres)
                .await
                .map(|(history, end)| StepResult::Measured { history, end });
        }
        Step::StartFenced => standby::start_standby(&postgres, None, order.blocks_clients).await?,
        Step::Fetch { from, goal } => standby::fetch(&postgres, from, goal).await?,
        Step::Follow(primary) => {
            standby::follow(&postgres, primary.ordinal, order.me, order.blocks_clients).await?
        }
        Step::Promote { timeline, list } => {
            return primary::promote(&postgres, timeline, list).await.map(StepResult::Leads);
        }
        Step::Resume(list) => return primary::resume(&postgres, list).await.map(StepResult::Leads),
        Step::Reload(list) => primary::reload(&postgres, list).await?,
        Step::CloseGate => primary::close_gate(&postgres).await?,
        Step::Barrier(voter) => primary::barrier(&postgres, voter).await?,
        Step::StepDown(intent) => {
            let handover = match intent {
                Intent::HandOver { cause, target } => Handover {
                    serve_at_least: if cause == Cause::PrimaryStopped { PROXY_HOLD } else { Duration::ZERO },
                    has_successor: order.has_successor,
                    target,
                },
                Intent::Resume => {
                    Handover { serve_at_least: Duration::ZERO, has_successor: false, target: None }
                }
            };
            handover::step_down(&postgres, handover, pod::grace_period(&cluster)).await
        }
        Step::Stop if order.urgent => postgres.halt().await,
        Step::Stop => postgres.stop(tokio::time::sleep(STANDBY_SHUTDOWN)).await,
        Step::Exit if order.blocks_clients => tokio::time::sleep(LINGER).await,
        // Lets the last heartbeat out: it may hold a position that an election needs.
        Step::Exit => tokio::time::sleep(Duration::from_millis(20)).await,
    }
    Ok(StepResult::Done)
}

/// The step in a few words, for the log.
pub fn describe(step: &Step) -> String {
    match step {
        Step::Store(stored) => {
            let serial = stored.record.as_ref().map(|record| record.serial.0);
            format!(
                "Store(serial {serial:?}, {:?}, reign {:?}, {:?})",
                stored.data, stored.primary_term, stored.list
            )
        }
        Step::Write(record) => format!("Write({})", serde_json::to_string(record).unwrap_or_default()),
        other => format!("{other:?}"),
    }
}
