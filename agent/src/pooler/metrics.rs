//! A pooler's metrics, from its last sample. A scrape never waits for PgBouncer.

use pgkeel_platform::metrics::{Metric, Page};

use super::{Pooler, hold::Route};

const UP: Metric = Metric("pgkeel_pooler_up", "Whether PgBouncer answers.");
const SERVING: Metric = Metric("pgkeel_pooler_serving", "Whether it sends clients to a primary.");
const HOLDS: Metric = Metric("pgkeel_pooler_holds_total", "How often it has held its clients for a primary.");
const HELD: Metric =
    Metric("pgkeel_pooler_hold_seconds_total", "For how long, in the holds that have ended.");
const MAX_CLIENTS: Metric = Metric("pgkeel_pooler_max_clients", "The setting max_client_conn.");
const CLIENTS: Metric =
    Metric("pgkeel_pooler_clients", "Clients that are connected, and those that wait for a server.");
const SERVERS: Metric = Metric("pgkeel_pooler_servers", "Connections to PostgreSQL.");
const WAIT: Metric =
    Metric("pgkeel_pooler_longest_wait_seconds", "How long the first client in line has waited.");
const TRANSACTIONS: Metric = Metric("pgkeel_pooler_transactions_total", "Transactions that were passed on.");
const QUERIES: Metric = Metric("pgkeel_pooler_queries_total", "Statements that were passed on.");
const WAITED: Metric =
    Metric("pgkeel_pooler_wait_seconds_total", "How long clients have waited for a server.");

pub fn page(pooler: &Pooler) -> Page {
    let (mut page, sample, holds) = (Page::default(), pooler.sample.borrow(), pooler.holds.lock());
    page.add(UP, &[], sample.answers);
    page.add(SERVING, &[], sample.answers && matches!(pooler.applied.borrow().route, Some(Route::To(_))));
    page.add(HOLDS, &[], holds.count);
    page.add(HELD, &[], holds.total.as_secs_f64());
    if let Some(most) = pooler.setup.borrow().config.parameters.get("max_client_conn") {
        page.add(MAX_CLIENTS, &[], most.parse::<f64>().unwrap_or_default());
    }
    if !sample.answers {
        return page;
    }
    page.add(TRANSACTIONS, &[], sample.totals.transactions as f64);
    page.add(QUERIES, &[], sample.totals.queries as f64);
    page.add(WAITED, &[], sample.totals.waited.as_secs_f64());
    for pool in &sample.pools {
        let [database, role] = [("database", pool.database.as_str()), ("role", pool.role.as_str())];
        for (metric, state, count) in [
            (CLIENTS, "active", pool.active_clients),
            (CLIENTS, "waiting", pool.waiting_clients),
            (SERVERS, "active", pool.active_servers),
            (SERVERS, "idle", pool.idle_servers),
        ] {
            page.add(metric, &[database, role, ("state", state)], count);
        }
        page.add(WAIT, &[database, role], pool.longest_wait.as_secs_f64());
    }
    page
}
