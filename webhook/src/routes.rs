//! The endpoints.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use pgkeel_admission::mutate;
use pgkeel_admission::review::Request;
use pgkeel_admission::target::AdmissionTarget;
use pgkeel_client::related::RelatedReader;
use serde_json::Value;
use tokio::sync::watch;

use crate::metrics;
use crate::serve::Phase;
use crate::trust::ServedCertificate;

type ReviewResult = Result<Json<Value>, (StatusCode, String)>;

pub fn admission(reader: RelatedReader) -> Router {
    Router::new()
        .route("/mutate", post(|reader, body| metrics::measure("mutate", mutate(reader, body))))
        .route("/validate", post(|reader, body| metrics::measure("validate", validate(reader, body))))
        // The server has limited the body already.
        .layer(DefaultBodyLimit::disable())
        .with_state(Arc::new(reader))
}

/// Takes the body, so that a large one is freed before any wait.
fn parse(body: Bytes) -> Result<Request, (StatusCode, String)> {
    Request::parse(&body).map_err(|error| {
        (
            StatusCode::BAD_REQUEST,
            format!("the body is not an AdmissionReview with a request: {:.200}\n", error.to_string()),
        )
    })
}

async fn mutate(State(reader): State<Arc<RelatedReader>>, body: Bytes) -> ReviewResult {
    let request = parse(body)?;
    let target = AdmissionTarget::of(&request);
    if target.fails_the_schema() {
        let related = reader.read(&request.namespace, &target).await.unwrap_or_default();
        return Ok(Json(request.respond(&target.validate(&related))));
    }
    let mutation = mutate::mutate(&request);
    Ok(Json(request.patched(&mutation.patch, &mutation.warnings)))
}

async fn validate(State(reader): State<Arc<RelatedReader>>, body: Bytes) -> ReviewResult {
    let request = parse(body)?;
    let target = AdmissionTarget::of(&request);
    let (kind, namespace, name) = (&request.kind.kind, &request.namespace, request.name());
    let cluster = request.cluster();
    Ok(Json(match reader.read(namespace, &target).await {
        Ok(related) => {
            let verdict = target.validate(&related);
            if let Some(first) = verdict.errors.first() {
                // Messages quote the user's values, so only the rule is logged.
                let errors = verdict.errors.len();
                tracing::info!(kind, namespace, name, cluster, rule = ?first.rule, errors, "refused a request");
            }
            request.respond(&verdict)
        }
        Err(error) => {
            tracing::warn!(kind, namespace, name, cluster, %error, "cannot validate a request");
            request.undecided(&error)
        }
    }))
}

pub fn probes(served: Arc<ServedCertificate>, phase: watch::Receiver<Phase>) -> Router {
    let metered = Router::new().route(pgkeel_common::metrics::PATH, metrics::route(served.clone()));
    let ready = async move || match *phase.borrow() {
        Phase::Serving if served.is_trusted() => (StatusCode::OK, "ready\n"),
        Phase::Serving => {
            (StatusCode::SERVICE_UNAVAILABLE, "the API server cannot trust this pod yet: see its log\n")
        }
        Phase::Draining | Phase::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
    };
    metered.route("/healthz", get(async || "alive\n")).route("/readyz", get(ready))
}
