//! The admission webhook. The rules are in `pgkeel_admission`; this crate serves them.

mod metrics;

mod routes;
pub mod serve;
mod settings;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
pub use settings::Settings;
use tokio::sync::watch;

use crate::serve::{Limits, Phase, Server};

/// How long a stopping pod goes on serving, while its address leaves every proxy.
const DRAIN: Duration = Duration::from_secs(5);

/// Serves until SIGTERM or SIGINT, then drains.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let shutdown = pgkeel_platform::signal::shutdown().context("cannot handle signals")?;
    let client = pgkeel_platform::client::connect().await?;
    let served = Arc::new(trust::ServedCertificate::default());
    let (reader, follow_classes) = pgkeel_client::related::RelatedReader::new(client.clone());
    let (phase, phases) = watch::channel(Phase::Serving);

    let server = |tls| Server { tls, limits: Limits::default(), phase: phases.clone() };
    let bind = |port| serve::bind(port).with_context(|| format!("cannot listen on port {port}"));
    let tls = Some(trust::acceptor(served.clone())?);
    let admission = server(tls).run(bind(settings.port)?, routes::admission(reader));
    // On a port of their own, so that a flood of reviews cannot fail them.
    let probes = server(None).run(bind(settings.probe_port)?, routes::probes(served.clone(), phases.clone()));

    tokio::spawn(follow_classes);

    let stop = async {
        shutdown.await;
        phase.send_replace(Phase::Draining);
        tokio::time::sleep(DRAIN).await;
        phase.send_replace(Phase::Stopping);
    };
    tokio::select! {
        _ = async { tokio::join!(admission, probes, stop) } => Ok(()),
        never = trust::keep(client, &settings, &served) => match never {},
    }
}
