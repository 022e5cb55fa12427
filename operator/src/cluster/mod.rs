//! Reconciles one PgCluster: observe, decide, act, and say what is true.
//!
//! The planner makes every choice. This module and [`act`] do the I/O.

mod act;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use pgkeel_client::read::Source;
use pgkeel_client::{Error, ask, cache, observe, parse};
use pgkeel_common::api::PgCluster;
use pgkeel_common::conditions::{self, ARCHIVING, READY, RECONCILING};
use pgkeel_common::reason::Reason;
use pgkeel_planner::kind::Kind;
use pgkeel_planner::{corrections, notices, plan, status};

use crate::controller::Context;

/// Some writes need the results of others, so one reconciliation plans several times.
const ROUNDS: usize = 5;
/// For what no watch reports: other people's objects, refused writes, and the passing of time.
/// The queue stretches it while nothing changes.
const WHILE_UNREADY: Duration = Duration::from_secs(3);
/// The same, for a cluster that waits for a person.
const WHILE_STOPPED: Duration = Duration::from_secs(10);
/// For certificates. It reads only the cache.
const AT_REST: Duration = Duration::from_secs(600);

/// Returns when to look again, if nothing changes before then.
pub async fn reconcile(context: &Context, namespace: &str, name: &str) -> Result<Option<Duration>, Error> {
    let (mut reader, writer) = (context.reader(namespace), context.writer(namespace));
    let mut failures = Vec::new();
    let mut rounds = 0;
    loop {
        let Some(object) = reader.get(Kind::PgCluster, name).await? else { return Ok(None) };
        if object.metadata.deletion_timestamp.is_some() {
            return Ok(None);
        }
        // An edit nearly always needs a write, which the cache could not justify.
        if reader.source == Source::Cache && cache::is_edited(&object) {
            reader = reader.live();
            continue;
        }
        let cluster: PgCluster = match parse(&object) {
            Ok(cluster) => cluster,
            Err(error) => {
                let status = status::unreadable(&object.metadata, &error);
                if object.data["status"] != serde_json::to_value(&status)? {
                    writer.status(Kind::PgCluster, &object.metadata, &status).await?;
                }
                return Ok(None);
            }
        };
        let mut world = observe::world(reader, cluster).await?;
        let now = Timestamp::now();
        let mut plan = plan::plan(&world, &context.settings, now);
        if reader.source == Source::Cache && plan.question.is_some() {
            reader = reader.live();
            continue;
        }
        while let Some(question) = plan.question {
            ask::ask(reader, writer, &mut world, question).await?;
            plan = plan::plan(&world, &context.settings, now);
        }
        let status = status::status(&world, &plan, &context.settings, &failures, now);
        let (metadata, stored) = (&world.cluster.metadata, world.cluster.status.as_ref());
        let ready = conditions::is_true(&status.conditions, READY);

        // The cache lags, so it never justifies an action, or the news that all is well.
        let stored_now = stored.filter(|stored| stored.observed_generation == metadata.generation);
        let turns_ready =
            ready && !stored_now.is_some_and(|stored| conditions::is_true(&stored.conditions, READY));
        if reader.source == Source::Cache && (turns_ready || !plan.actions.is_empty()) {
            reader = reader.live();
            continue;
        }
        if !plan.actions.is_empty() && rounds < ROUNDS {
            let outcome = act::act(writer, &world, &plan.actions, now).await;
            rounds = if outcome.progressed { rounds + 1 } else { ROUNDS };
            failures = outcome.failures;
            continue;
        }

        let reported = [notices::of_elections(&world, now), status::slots::events(&world, now)];
        for event in reported.iter().flatten().chain(&notices::of_status(stored, &status)) {
            writer.record(Kind::PgCluster, metadata, event).await;
        }
        for event in corrections::events(&world, now) {
            writer.record(Kind::PgCluster, metadata, &event).await;
        }
        if stored != Some(&status) {
            writer.status(Kind::PgCluster, metadata, &status).await?;
        }
        let moving = conditions::is_true(&status.conditions, RECONCILING);
        let lacks_claim = conditions::find(&status.conditions, ARCHIVING)
            .is_some_and(|it| it.reason == Reason::ClaimMissing);
        return Ok(Some(if ready && !lacks_claim {
            AT_REST
        } else if moving {
            WHILE_UNREADY
        } else {
            WHILE_STOPPED
        }));
    }
}
