//! Causes one planned fault, and ends it.

use std::{cell::RefCell, fmt, time::Instant};

use k8s_openapi::jiff::Timestamp;
use pgkeel_tests::{
    disk::Disk,
    lab::lab,
    outage::Outage,
    prelude::*,
    process::{Container, Network, Signal},
};
use tokio::time::{sleep, timeout};

use crate::{
    plan::{Fault, PodFault, Step, Victim},
    rounds::{ON_EXT4, Size},
};

/// A fault that cannot be caused by then, as during an outage of the API server, is left out.
const ATTEMPT: Duration = Duration::from_secs(10);
/// Too little for a checkpoint to pass unnoticed.
const SLOW_DISK: u64 = 200_000;

/// What happened, by the clock that the pods' logs use.
#[derive(Default)]
pub struct Timeline(RefCell<Vec<String>>);

impl Timeline {
    pub fn note(&self, event: impl fmt::Display) {
        self.0.borrow_mut().push(format!("{:.3} {event}", Timestamp::now()));
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.borrow().join("\n"))
    }
}

/// What ends a fault.
enum Cure {
    None,
    Thaw(Container),
    Reconnect(Network),
    Release(Outage),
    Lab(&'static str, &'static str),
    /// Dropping it ends a freeze or a limit.
    Free(Disk),
    PowerCycle(String),
}

/// Returns whether the fault happened. It may not: its victim can be down already.
pub async fn carry_out(step: Step, clusters: &[Cluster], size: Size, timeline: &Timeline) -> Result<bool> {
    sleep(step.start).await;
    let (what, cure) = match begin(step.fault, clusters).await {
        Ok(begun) => begun,
        Err(error) if matches!(step.fault, Fault::Pod { .. }) => {
            timeline.note(format_args!("left out {:?}: {error:#}", step.fault));
            return Ok(false);
        }
        Err(error) => return Err(error),
    };
    timeline.note(&what);
    let began = Instant::now();
    if !matches!(cure, Cure::None) {
        sleep(step.length).await;
        cure.apply(size).await.with_context(|| format!("cannot end {what}"))?;
        timeline.note(format_args!("{what} ends after {:.1?}", began.elapsed()));
    }
    Ok(true)
}

async fn begin(fault: Fault, clusters: &[Cluster]) -> Result<(String, Cure)> {
    let (verb, cure): (&[&str], _) = match fault {
        Fault::Pod { cluster, victim, fault } => {
            let cluster = &clusters[cluster];
            let (pod, others) = timeout(ATTEMPT, choose(cluster, victim)).await??;
            return Ok((
                format!("{fault:?} of {pod} ({victim:?})"),
                strike(fault, cluster, &pod, &others).await?,
            ));
        }
        Fault::KillNode(node) => (&["kill", node], Cure::Lab("start", node)),
        Fault::PowerCut(node) => (&["powercut", node], Cure::Lab("start", node)),
        Fault::ReadOnlyDisk { victim } => {
            let cluster =
                clusters.iter().find(|cluster| cluster.name == ON_EXT4).context("no cluster is on ext4")?;
            let (pod, _) = choose(cluster, victim).await?;
            cluster.disk(&pod).await?.make_read_only().await?;
            return Ok((
                format!("ReadOnlyDisk of {pod} ({victim:?})"),
                Cure::PowerCycle(cluster.node_of(&pod).await?),
            ));
        }
        Fault::Cut(host) => (&["cut", host], Cure::Lab("heal", host)),
        Fault::Split(one, other) => (&["split", one, other], Cure::Lab("heal", one)),
    };
    lab(verb).await?;
    Ok((verb.join(" "), cure))
}

/// The victim, and the other instances.
async fn choose(cluster: &Cluster, victim: Victim) -> Result<(String, Vec<String>)> {
    let primary = cluster.pod_of(cluster.record().await?.last_primary().context("nobody has led")?);
    let mut pods: Vec<_> = cluster.uids().await?.into_keys().filter(|pod| *pod != primary).collect();
    let index = match victim {
        Victim::Primary => pods.len(),
        Victim::Standby(index) => index.checked_rem(pods.len()).context("there is no standby")?,
    };
    pods.push(primary);
    Ok((pods.remove(index), pods))
}

async fn strike(fault: PodFault, cluster: &Cluster, pod: &str, others: &[String]) -> Result<Cure> {
    let t = &cluster.namespace;
    let container = timeout(ATTEMPT, Container::of(t, pod)).await??;
    match fault {
        PodFault::KillPostgres => container.signal_postgres(Signal::KILL).map(|()| Cure::None),
        PodFault::KillAgent => container.first()?.signal(Signal::KILL).map(|()| Cure::None),
        PodFault::KeepDown => cluster.take_down(pod).await.map(Cure::Release),
        PodFault::FreezePostgres => container.signal_postgres(Signal::STOP).map(|()| Cure::Thaw(container)),
        PodFault::FreezeAgent => container.first()?.signal(Signal::STOP).map(|()| Cure::Thaw(container)),
        PodFault::DeletePod => t.delete(Kind::POD, pod).await.map(|()| Cure::None),
        PodFault::Switchover => cluster.request(json!({"switchover": {}})).await.map(|_| Cure::None),
        PodFault::FreezeDisk => {
            let disk = cluster.disk(pod).await?;
            disk.freeze().await.map(|()| Cure::Free(disk))
        }
        PodFault::ThrottleDisk => {
            let disk = cluster.disk(pod).await?;
            disk.throttle(SLOW_DISK).await.map(|()| Cure::Free(disk))
        }
        PodFault::Isolate => {
            let network = container.network()?;
            network.isolate().await.map(|()| Cure::Reconnect(network))
        }
        PodFault::BlockIngress => {
            let network = container.network()?;
            network.block_ingress().await.map(|()| Cure::Reconnect(network))
        }
        PodFault::BlockReplication => {
            let network = container.network()?;
            network.block_replication().await.map(|()| Cure::Reconnect(network))
        }
        PodFault::BlockAllPeers | PodFault::BlockOnePeer => {
            ensure!(!others.is_empty(), "it has no peer");
            let mut peers = Vec::new();
            // The last of the others is the primary, unless that is the victim.
            for other in
                others.iter().rev().take(if fault == PodFault::BlockOnePeer { 1 } else { others.len() })
            {
                peers.push(text(&t.get(Kind::POD, other).await?["status"]["podIP"]).parse()?);
            }
            let network = container.network()?;
            network.block(&peers).await.map(|()| Cure::Reconnect(network))
        }
    }
}

impl Cure {
    async fn apply(self, size: Size) -> Result<()> {
        match self {
            Self::None => Ok(()),
            Self::Thaw(container) => container.signal_all(Signal::CONT),
            Self::Reconnect(network) => network.heal().await,
            Self::Release(outage) => outage.end().await,
            Self::Lab(verb, host) => lab(&[verb, host]).await.map(drop),
            Self::Free(disk) => {
                Ok(tokio::task::spawn_blocking(move || drop(disk.leaving_limit(size.disk_rate))).await?)
            }
            Self::PowerCycle(node) => {
                lab(&["powercut", &node]).await?;
                lab(&["start", &node]).await.map(drop)
            }
        }
    }
}
