//! `spec.monitoring.queries`. They run one at a time, each in a new session, so that none can affect another.

mod failure;
mod fetch;
mod series;
mod supervise;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use pgkeel_common::api::CustomQuery;
use pgkeel_platform::metrics::{Metric, Page};
use tokio::time::Instant;

use self::{failure::Failure, series::Series};
use super::background::Background;
use crate::postgres::session::{Endpoint, Session};

const UP: Metric = Metric("pgkeel_custom_query_up", "Whether a custom query's last run succeeded.");
const ERROR: Metric = Metric("pgkeel_custom_query_error", "Why it failed. The log has the message.");
const SECONDS: Metric = Metric("pgkeel_custom_query_seconds", "How long that run took.");

struct Run {
    query: CustomQuery,
    took: Duration,
    result: Result<Vec<Series>, Failure>,
}

/// The last run of each query, by its name.
type Runs = Arc<Mutex<BTreeMap<String, Run>>>;

#[derive(Default)]
pub struct CustomQueries {
    background: Background,
    runs: Runs,
}

impl CustomQueries {
    pub async fn refresh(
        &mut self,
        endpoint: &Endpoint,
        agent: &Session,
        wanted: &[CustomQuery],
        deadline: Instant,
    ) {
        let work = run_all(endpoint.clone(), agent.clone(), wanted.to_vec(), self.runs.clone());
        // However often someone scrapes, they run for half of the time at most.
        self.background.refresh(deadline, |took| took, work).await;
    }

    pub fn add_to(&self, page: &mut Page, wanted: &[CustomQuery]) {
        let mut runs = self.runs.lock();
        runs.retain(|_, run| wanted.contains(&run.query));
        for (name, Run { took, result, .. }) in runs.iter() {
            let query = ("query", name.as_str());
            page.add(UP, &[query], result.is_ok());
            page.add(SECONDS, &[query], took.as_secs_f64());
            match result {
                Ok(all) => {
                    for Series { labels, value } in all {
                        page.add_named(format!("pgkeel_query_{name}"), "A custom query.", labels, *value);
                    }
                }
                // The message may quote data, and the metrics' port asks for no password.
                Err(Failure { reason, sqlstate, .. }) => {
                    page.add(ERROR, &[query, ("reason", &format!("{reason:?}")), ("sqlstate", sqlstate)], 1);
                }
            }
        }
    }
}

async fn run_all(endpoint: Endpoint, agent: Session, mut queries: Vec<CustomQuery>, runs: Runs) {
    // The quick ones then reach the scrape that has started them.
    queries.sort_by_cached_key(|query| runs.lock().get(&query.name).map(|run| run.took));
    for query in queries.into_iter().take_while(|_| !agent.is_closed()) {
        let started = Instant::now();
        let result = supervise::run(&endpoint, &agent, &query).await;
        let (name, mut runs) = (query.name.clone(), runs.lock());
        match (runs.get(&name).and_then(|run| run.result.as_ref().err()), &result) {
            (before, Err(failure)) if before != Some(failure) => {
                let (reason, error) = (failure.reason, failure.message.as_str());
                tracing::warn!(query = name, ?reason, error, "a custom query has failed");
            }
            (Some(_), Ok(_)) => tracing::info!(query = name, "a custom query works again"),
            _ => {}
        }
        runs.insert(name, Run { query, took: started.elapsed(), result });
    }
}
