//! The operator's metrics: its own work, and while it leads, the clusters in its cache.

mod clusters;
mod requests;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use pgkeel_client::Error;
use pgkeel_planner::kind::Kind;
use pgkeel_platform::metrics::{Metric, Page, durations};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
pub use requests::Counted;

use crate::controller::Context;

const LEADER: Metric = Metric("pgkeel_operator_leader", "Whether this replica leads.");

static LEADS: AtomicBool = AtomicBool::new(false);
static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);
static SCOPES: Mutex<Vec<Weak<Context>>> = Mutex::new(Vec::new());

type By<const N: usize, M> = Family<[(&'static str, String); N], M>;

struct Metrics {
    registry: Registry,
    reconciliations: By<2, Counter>,
    seconds: By<1, Histogram>,
    requests: By<2, Counter>,
}

impl Metrics {
    fn new() -> Self {
        let (reconciliations, requests) = (By::<2, Counter>::default(), By::<2, Counter>::default());
        let seconds = By::<1, Histogram>::new_with_constructor(durations);
        let mut registry = Registry::default();
        registry.register("pgkeel_operator_reconciliations", "Those that ended", reconciliations.clone());
        registry.register("pgkeel_operator_reconciliation_seconds", "How long they took", seconds.clone());
        registry.register("pgkeel_operator_api_requests", "Requests to the API server", requests.clone());
        Self { registry, reconciliations, seconds, requests }
    }
}

/// A replica that loses the Lease exits, so nothing undoes this.
pub fn lead() {
    LEADS.store(true, Ordering::Relaxed);
}

/// Shows the clusters of a cache for as long as it lives.
pub fn follow(context: &Arc<Context>) {
    SCOPES.lock().push(Arc::downgrade(context));
}

pub async fn measure<T>(kind: Kind, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let began = Instant::now();
    let result = work.await;
    let outcome = match &result {
        Ok(_) => "done",
        Err(error) if error.is_stale() => "stale",
        Err(_) => "failed",
    };
    METRICS.seconds.get_or_create(&[("kind", kind.to_string())]).observe(began.elapsed().as_secs_f64());
    METRICS
        .reconciliations
        .get_or_create(&[("kind", kind.to_string()), ("outcome", outcome.to_owned())])
        .inc();
    result
}

/// It unpacks every cluster, so it belongs on a thread that may block. The lock allows one scrape at a time.
pub fn page() -> String {
    let mut page = Page::default();
    page.add(LEADER, &[], LEADS.load(Ordering::Relaxed));
    for context in SCOPES.lock().iter().filter_map(Weak::upgrade) {
        clusters::describe_all(&mut page, &context.cache);
    }
    page.render(Some(&METRICS.registry))
}
