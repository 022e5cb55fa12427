//! The webhook's metrics. Nothing in a request becomes a label.

use std::sync::{Arc, LazyLock};
use std::time::{Instant, SystemTime};

use axum::Json;
use axum::routing::{MethodRouter, get};
use parking_lot::Mutex;
use pgkeel_platform::metrics::{HEADERS, Metric, Page, durations, timestamp};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use serde_json::Value;

use crate::trust::ServedCertificate;

const TRUSTED: Metric = Metric("pgkeel_webhook_trusted", "Whether the API server can trust this replica.");
const EXPIRY: Metric =
    Metric("pgkeel_webhook_certificate_expiry_timestamp_seconds", "When its certificate expires.");

static REVIEWS: LazyLock<Reviews> = LazyLock::new(Reviews::new);
static EXPIRES: Mutex<Option<SystemTime>> = Mutex::new(None);

type By<const N: usize, M> = Family<[(&'static str, &'static str); N], M>;

struct Reviews {
    registry: Registry,
    outcomes: By<2, Counter>,
    seconds: By<1, Histogram>,
}

impl Reviews {
    fn new() -> Self {
        let outcomes = By::<2, Counter>::default();
        let seconds = By::<1, Histogram>::new_with_constructor(durations);
        // Reviews are rare, and Prometheus would not see the first of a series as an increase.
        for endpoint in ["mutate", "validate"] {
            seconds.get_or_create_owned(&[("endpoint", endpoint)]);
            for outcome in ["allowed", "refused", "undecided", "malformed"] {
                outcomes.get_or_create_owned(&[("endpoint", endpoint), ("outcome", outcome)]);
            }
        }
        let mut registry = Registry::default();
        registry.register("pgkeel_webhook_reviews", "The reviews that were answered", outcomes.clone());
        registry.register("pgkeel_webhook_review_seconds", "How long they took", seconds.clone());
        Self { registry, outcomes, seconds }
    }
}

pub async fn measure<E>(
    endpoint: &'static str,
    review: impl Future<Output = Result<Json<Value>, E>>,
) -> Result<Json<Value>, E> {
    let began = Instant::now();
    let answer = review.await;
    let outcome = match &answer {
        Ok(Json(review)) if review["response"]["allowed"] == true => "allowed",
        Ok(Json(review)) if review["response"]["status"]["code"] == 503 => "undecided",
        Ok(_) => "refused",
        Err(_) => "malformed",
    };
    REVIEWS.outcomes.get_or_create(&[("endpoint", endpoint), ("outcome", outcome)]).inc();
    REVIEWS.seconds.get_or_create(&[("endpoint", endpoint)]).observe(began.elapsed().as_secs_f64());
    answer
}

pub fn note_certificate(expires: SystemTime) {
    *EXPIRES.lock() = Some(expires);
}

pub fn route(served: Arc<ServedCertificate>) -> MethodRouter {
    get(move || async move {
        let mut page = Page::default();
        page.add(TRUSTED, &[], served.is_trusted());
        if let Some(expires) = *EXPIRES.lock() {
            page.add(EXPIRY, &[], timestamp(expires));
        }
        (HEADERS, page.render(Some(&REVIEWS.registry)))
    })
}
