//! Answers the kubelet, and Prometheus.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use anyhow::Context;
use axum::{Router, extract::State, http::StatusCode, routing::get};
use pgkeel_common::agent::pod::{LIVENESS_PATH, PROBE_PORT, READINESS_PATH};
use tokio::{net::TcpListener, sync::watch};

use crate::k8s::pod::Pulse;

/// The driver turns several times a second, whatever its steps wait for.
const STUCK_AFTER: Duration = Duration::from_secs(30);

pub async fn serve() -> anyhow::Result<watch::Sender<Pulse>> {
    let (sender, pulse) = watch::channel(Pulse::default());
    let listener = listen(PROBE_PORT).await?;
    let check = |passes: fn(Pulse) -> bool| {
        get(move |State(pulse): State<watch::Receiver<Pulse>>| async move {
            if passes(*pulse.borrow()) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
        })
    };
    let routes = Router::new()
        .route(LIVENESS_PATH, check(|pulse| pulse.at.is_none_or(|at| at.elapsed() < STUCK_AFTER)))
        .route(READINESS_PATH, check(|pulse| pulse.ready && !pulse.report_is_stale))
        .route(pgkeel_common::metrics::PATH, crate::metrics::route())
        .with_state(pulse);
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
