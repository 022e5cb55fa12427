//! Answers the kubelet, and Prometheus.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use anyhow::Context;
use axum::{
    Router,
    extract::State,
    http::StatusCode,
    routing::{MethodRouter, get},
};
use pgkeel_common::agent::pod::{LIVENESS_PATH, PROBE_PORT, READINESS_PATH};
use tokio::{net::TcpListener, sync::watch};

use crate::kube::pod::ProbeState;

/// The manager runs several times a second, whatever its steps wait for.
const STUCK_AFTER: Duration = Duration::from_secs(30);

pub async fn serve(
    metrics: MethodRouter<watch::Receiver<ProbeState>>,
) -> anyhow::Result<watch::Sender<ProbeState>> {
    let (sender, probe_state) = watch::channel(ProbeState::default());
    let listener = listen(PROBE_PORT).await?;
    let check = |passes: fn(ProbeState) -> bool| {
        get(move |State(probe_state): State<watch::Receiver<ProbeState>>| async move {
            if passes(*probe_state.borrow()) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
        })
    };
    let routes = Router::new()
        .route(LIVENESS_PATH, check(|state| state.at.is_none_or(|at| at.elapsed() < STUCK_AFTER)))
        .route(READINESS_PATH, check(|state| state.ready && !state.report_is_stale))
        .route(pgkeel_common::metrics::PATH, metrics)
        .with_state(probe_state);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(sender)
}

/// On both address families, where the pod has IPv6 at all.
pub async fn listen(port: u16) -> anyhow::Result<TcpListener> {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(listener) => Ok(listener),
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
    }
    .with_context(|| format!("cannot listen on port {port}"))
}
