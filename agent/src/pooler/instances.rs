//! A pooler's links to the instances, by pod IP.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io,
    net::IpAddr,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::StreamExt;
use pgkeel_common::agent::{pod::POSTGRES_PORT, pooler::RUN_DIR};
use pgkeel_protocol::Ordinal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsConnector;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::{
    Pooler,
    console::Pool,
    hold::{Heard, SILENT},
};
use crate::{
    channel::send_if_changed,
    kube::call,
    peer_link::{connect, send},
    pooler_link::{INTERVAL, InstanceMessage, Logins, PoolerMessage},
};

const RECONNECT_DELAY: Duration = Duration::from_millis(100);
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// An instance that stays away is looked up less often.
const QUICK_LOOKUPS: u32 = 120;
/// The logins of some hundred thousand roles.
const LINE_BYTES: usize = 64 << 20;
/// Early enough for an answer before the silence counts.
const PROBE_AFTER: Duration = Duration::from_millis(400);
const UNREACHABLE_AFTER: Duration = Duration::from_secs(3);

pub struct Instance {
    pub address: IpAddr,
    /// Its last, without the logins.
    pub message: InstanceMessage,
    pub logins: Option<Arc<Logins>>,
    pub at: Instant,
    hold_requested_at: Instant,
    probe: Option<Probe>,
}

/// What became of the probes of PostgreSQL's port.
#[derive(Clone, Copy, Default)]
struct Probe {
    answered_at: Option<Instant>,
    unreachable_since: Option<Instant>,
}

impl Instance {
    pub fn is_heard(&self) -> bool {
        self.at.elapsed() < SILENT
    }

    pub fn heard(&self) -> Heard {
        let InstanceMessage { system, term, serves, hold, .. } = self.message;
        Heard {
            address: self.address,
            system,
            term,
            serves,
            hold_requested: hold.map(|_| self.hold_requested_at.elapsed()),
            silence: self.at.elapsed(),
            postgres_answers: self
                .probe
                .and_then(|it| it.answered_at)
                .is_some_and(|at| at.elapsed() < SILENT),
        }
    }

    /// An agent that is killed takes PostgreSQL with it. So the silence counts at once, and no earlier probe does.
    fn disconnect(&mut self) {
        if self.is_heard() {
            (self.at, self.probe) = (Instant::now().checked_sub(SILENT).unwrap_or(self.at), None);
        }
    }

    /// Its agent says that it serves, and no connection to PostgreSQL gets through.
    pub fn is_unreachable(&self) -> bool {
        let since = self.probe.and_then(|probe| probe.unreachable_since);
        self.message.serves && self.is_heard() && since.is_some_and(|it| it.elapsed() >= UNREACHABLE_AFTER)
    }
}

/// Keeps a link to each instance that should run.
pub async fn follow(pooler: Arc<Pooler>) {
    let (mut setups, mut tasks, mut links) = (pooler.setup.clone(), JoinSet::new(), Vec::new());
    loop {
        let count = setups.borrow_and_update().config.instances;
        while links.len() < count.into() {
            links.push(tasks.spawn(keep(pooler.clone(), Ordinal(links.len() as u16))));
        }
        links.drain(usize::from(count)..).for_each(|link| link.abort());
        pooler.instances.send_modify(|all| all.retain(|ordinal, _| ordinal.0 < count));
        while tasks.try_join_next().is_some() {}
        if setups.changed().await.is_err() {
            return;
        }
    }
}

async fn keep(pooler: Arc<Pooler>, ordinal: Ordinal) {
    // A container that restarts then needs no API server.
    let cache = Path::new(RUN_DIR).join(format!("instance-{ordinal}"));
    let address = watch::Sender::new(std::fs::read_to_string(&cache).ok().and_then(|text| text.parse().ok()));
    let dial = async {
        let mut moves = address.subscribe();
        loop {
            let Some(to) = *moves.borrow_and_update() else {
                let _never_closed = moves.changed().await;
                continue;
            };
            let _only_a_cache = std::fs::write(&cache, IpAddr::to_string(&to));
            tokio::select! {
                Err(error) = converse(&pooler, ordinal, to) => {
                    tracing::debug!(%ordinal, error = format!("{error:#}"), "cannot reach an instance");
                    pooler.instances.send_modify(|all| all.get_mut(&ordinal).into_iter().for_each(Instance::disconnect));
                    sleep(RECONNECT_DELAY).await;
                }
                _ = moves.changed() => {}
            }
        }
    };
    tokio::join!(dial, look_up(&pooler, ordinal, &address), probe(&pooler, ordinal));
}

/// Asks for an instance's address while it is not heard.
async fn look_up(pooler: &Pooler, ordinal: Ordinal, address: &watch::Sender<Option<IpAddr>>) {
    let mut attempts = 0_u32;
    loop {
        let is_heard = pooler.instances.borrow().get(&ordinal).is_some_and(Instance::is_heard);
        attempts = if is_heard { 0 } else { attempts.saturating_add(1) };
        if !is_heard {
            let found = match call(pooler.pods.get_opt(&pooler.names().pod(ordinal))).await {
                Ok(pod) => pod.and_then(|pod| pod.status?.pod_ip?.parse().ok()),
                Err(_) => told_by_others(&pooler.instances.borrow(), ordinal).or(*address.borrow()),
            };
            send_if_changed(address, found);
        }
        sleep(if attempts < QUICK_LOOKUPS { INTERVAL } else { SILENT }).await;
    }
}

fn told_by_others(all: &BTreeMap<Ordinal, Instance>, ordinal: Ordinal) -> Option<IpAddr> {
    all.values().filter(|it| it.is_heard()).find_map(|it| it.message.instances.get(&ordinal).copied())
}

async fn converse(pooler: &Pooler, ordinal: Ordinal, address: IpAddr) -> anyhow::Result<()> {
    let connector = TlsConnector::from(pooler.setup.borrow().dial.clone());
    let (reader, mut writer) = tokio::io::split(connect(address, &connector, None).await?);
    let receive = async {
        let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(LINE_BYTES));
        loop {
            let line = timeout(IDLE_TIMEOUT, lines.next()).await?.context("the instance hung up")??;
            // The parser's message could quote a verifier.
            let message: InstanceMessage =
                serde_json::from_str(&line).ok().context("a message cannot be read")?;
            ensure!(message.ordinal == ordinal, "the address is now that of instance {}", message.ordinal);
            pooler.instances.send_modify(|all| note(all.entry(ordinal), address, message));
        }
    };
    let tell = async {
        let mut holds = pooler.drained.subscribe();
        loop {
            let drained = holds.borrow_and_update().get(&ordinal).copied();
            send(
                &mut writer,
                &PoolerMessage { ordinal: pooler.ordinal, healthy: pooler.is_healthy(), drained },
            )
            .await?;
            let _time_for_another = timeout(INTERVAL, holds.changed()).await;
        }
    };
    tokio::select! {
        ended = receive => ended,
        ended = tell => ended,
    }
}

fn note(entry: Entry<'_, Ordinal, Instance>, address: IpAddr, mut message: InstanceMessage) {
    let now = Instant::now();
    let blank = || Instance {
        address,
        message: InstanceMessage::default(),
        logins: None,
        at: now,
        hold_requested_at: now,
        probe: None,
    };
    let known = entry.or_insert_with(blank);
    if known.message.hold != message.hold {
        known.hold_requested_at = now;
    }
    if known.address != address || !message.serves {
        (known.logins, known.probe) = (None, None);
    }
    known.logins = message.logins.take().or(known.logins.take());
    (known.address, known.message, known.at) = (address, message, now);
}

/// Tries a primary's port once, and then while its agent is silent or clients wait for it.
async fn probe(pooler: &Pooler, ordinal: Ordinal) {
    loop {
        sleep(INTERVAL / 2).await;
        let clients_wait = pooler.sample.borrow().pools.iter().any(Pool::is_starved);
        let due = pooler.instances.borrow().get(&ordinal).filter(|it| it.message.serves).and_then(|it| {
            let doubted = it.probe.is_none_or(|probe| {
                let is_old = probe.answered_at.is_none_or(|at| at.elapsed() >= UNREACHABLE_AFTER);
                probe.unreachable_since.is_some() || clients_wait && is_old
            });
            (doubted || it.at.elapsed() >= PROBE_AFTER).then_some(it.address)
        });
        let Some(address) = due else { continue };
        let (began, outcome) = (Instant::now(), try_port(address).await);
        pooler.instances.send_modify(|all| {
            let Some(instance) = all.get_mut(&ordinal).filter(|it| it.address == address) else { return };
            let probe = instance.probe.get_or_insert_default();
            probe.unreachable_since = outcome.is_err().then(|| probe.unreachable_since.unwrap_or(began));
            probe.answered_at = outcome.unwrap_or(false).then(Instant::now).or(probe.answered_at);
        });
    }
}

/// Whether PostgreSQL answers, if a connection gets through. It hangs up on a client that sends nothing, and logs
/// nothing. A kernel alone only accepts.
async fn try_port(address: IpAddr) -> io::Result<bool> {
    let mut stream = timeout(SILENT, TcpStream::connect((address, POSTGRES_PORT))).await??;
    stream.shutdown().await?;
    Ok(timeout(SILENT, stream.read(&mut [0])).await.is_ok())
}

#[cfg(test)]
mod tests {
    use super::{
        super::hold::{Lease, Route},
        *,
    };

    #[test]
    fn clients_are_held_as_soon_as_the_primarys_link_breaks() {
        let (mut all, minute) = (BTreeMap::new(), Duration::from_secs(60));
        note(
            all.entry(Ordinal(0)),
            [10, 0, 0, 1].into(),
            InstanceMessage { serves: true, ..InstanceMessage::default() },
        );
        let primary = all.get_mut(&Ordinal(0)).unwrap();
        primary.probe = Some(Probe { answered_at: Some(Instant::now() + minute), unreachable_since: None });
        let route = |primary: &Instance| Lease::default().decide(Duration::ZERO, &[primary.heard()], minute);
        assert!(matches!(route(primary), Route::To(_)));
        primary.at += minute;
        primary.disconnect();
        assert_eq!(route(primary), Route::Hold);
    }
}
