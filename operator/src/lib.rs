//! The operator's process: it runs the planner against the API server.

mod backup;
mod cluster;
mod controller;
#[cfg(feature = "crash-test")]
mod crash;
mod flags;
mod health;
mod leader;
mod metrics;
mod operation;
mod queue;
mod task;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;

use anyhow::{Context, bail};
pub use flags::Flags;
use kube::client::ClientBuilder;
use tokio::net::TcpListener;
use tower::layer::layer_fn;

use crate::health::Readiness;
use crate::leader::Candidate;

const HEALTH_PORT: u16 = 8080;

/// The life of the process: stand by, lead, and hand over.
pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let mut stop = pin!(pgkeel_platform::signal::shutdown()?);
    let config = pgkeel_platform::client::config().await?;
    let client = ClientBuilder::try_from(config)?.with_layer(&layer_fn(metrics::Counted)).build();
    #[cfg(feature = "crash-test")]
    crash::read_limit()?;

    // The first takes both families. The second is for hosts without IPv6.
    let everywhere: [SocketAddr; 2] =
        [(Ipv6Addr::UNSPECIFIED, HEALTH_PORT).into(), (Ipv4Addr::UNSPECIFIED, HEALTH_PORT).into()];
    let addresses = flags.health_address.map_or(everywhere.to_vec(), |address| vec![address]);
    let listener = TcpListener::bind(addresses.as_slice()).await.context("cannot listen for probes")?;
    let readiness = Readiness::default();
    tokio::spawn(health::serve(listener, readiness.clone()));

    let mut candidate = Candidate::new(client.clone(), flags.identity.clone());
    let acquired = tokio::select! {
        acquired = candidate.acquire(&readiness) => acquired,
        () = &mut stop => return Ok(()),
    };
    tracing::info!(identity = flags.identity, "became the leader");
    metrics::lead();

    // Work is dropped wherever it stands, because every write can be repeated.
    tokio::select! {
        () = controller::run(client, flags) => bail!("the controllers ended"),
        () = candidate.hold(acquired) => bail!("lost the Lease, and exits so that another replica can lead"),
        () = &mut stop => {}
    }
    candidate.release().await;
    Ok(())
}
