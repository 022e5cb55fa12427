//! An instance's end of its links to the poolers, and their removal from the pooler's Service.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures::StreamExt;
use pgkeel_common::api::MAX_POOLERS;
use pgkeel_protocol::{Ordinal, Stance};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::Peers;
use crate::{
    channel::send_if_changed,
    peer_link::{Hello, VERSION, send},
    pooler_link::{INTERVAL, InstanceMessage, PoolerMessage},
    setup::Setup,
};

const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const LINE_BYTES: usize = 1024;

pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peers: &Peers,
    mut setup: watch::Receiver<Arc<Setup>>,
    me: Ordinal,
) -> anyhow::Result<()> {
    let (reader, writer) = tokio::io::split(stream);
    let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(LINE_BYTES));
    let mut next =
        async || anyhow::Ok(timeout(IDLE_TIMEOUT, lines.next()).await?.context("the pooler hung up")??);
    let hello: Hello = serde_json::from_str(&next().await?)?;
    ensure!(hello.version <= VERSION, "the pooler speaks version {}", hello.version);
    let mut heard = None;
    let receive = async {
        loop {
            let message: PoolerMessage = serde_json::from_str(&next().await?)?;
            ensure!(message.ordinal.0 < MAX_POOLERS, "there is no pooler {}", message.ordinal);
            heard = Some(message.ordinal);
            peers.topology.poolers.receive(hello.address, message);
        }
    };
    let ended = tokio::select! {
        biased;
        // A certificate outlasts the pooler that it was made for.
        _ = setup.wait_for(|setup| setup.config.poolers.is_none()) => Err(anyhow::anyhow!("there is no pooler")),
        ended = receive => ended,
        ended = tell(writer, peers, &hello, me) => ended,
    };
    heard.into_iter().for_each(|ordinal| peers.topology.poolers.disconnected(ordinal));
    ended
}

async fn tell(
    mut writer: impl AsyncWrite + Unpin,
    peers: &Peers,
    hello: &Hello,
    me: Ordinal,
) -> anyhow::Result<()> {
    let poolers = &peers.topology.poolers;
    let (mut offers, mut holds, mut beats) =
        (poolers.offer.subscribe(), poolers.hold.subscribe(), peers.outgoing.subscribe());
    let mut sent = None;
    loop {
        let offer = offers.borrow_and_update().clone();
        let offer = offer.filter(|offer| offer.admitted.values().any(|address| *address == hello.address));
        let (beat, logins) =
            (beats.borrow_and_update().beat.clone(), offer.as_ref().map(|it| it.logins.clone()));
        let message = InstanceMessage {
            ordinal: me,
            system: beat.system,
            term: offer.as_ref().map_or(beat.term, |offer| offer.term),
            serves: offer.is_some(),
            hold: *holds.borrow_and_update(),
            instances: peers.topology.addresses.borrow().clone(),
            poolers: poolers.addresses.borrow().clone(),
            logins: logins.clone().filter(|_| logins != sent),
        };
        sent = logins;
        send(&mut writer, &message).await?;
        tokio::select! {
            Ok(()) = offers.changed() => {}
            Ok(()) = holds.changed() => {}
            _ = beats.wait_for(|it| it.beat.term != beat.term) => {}
            () = sleep(INTERVAL) => {}
        }
    }
}

/// Ages what was heard. On a primary, it names the poolers that should leave their Service.
pub async fn watch(
    peers: Arc<Peers>,
    setup: watch::Receiver<Arc<Setup>>,
    lost: watch::Sender<BTreeSet<Ordinal>>,
) {
    let (poolers, mut setup, mut ticks) = (&peers.topology.poolers, setup, 0_u32);
    loop {
        if setup.borrow().config.poolers.is_none() && poolers.addresses.borrow().is_empty() {
            ticks = 0;
            if setup.wait_for(|setup| setup.config.poolers.is_some()).await.is_err() {
                return;
            }
        }
        sleep(INTERVAL).await;
        poolers.tick();
        ticks = ticks.saturating_add(1);
        let all = (0..setup.borrow().config.poolers.unwrap_or(0)).map(Ordinal);
        let (gone, serving): (BTreeSet<_>, BTreeSet<_>) =
            all.partition(|&ordinal| poolers.is_lost(ordinal, ticks));
        let own = peers.outgoing.borrow().clone();
        let leads = own.beat.stance == Stance::Primary || poolers.offer.borrow().is_some();
        // A primary that hears nobody is itself cut off, and the poolers hold their clients for its successor.
        let hears_others =
            !serving.is_empty() || !peers.wanted.borrow().heard.is_empty() && !own.beat.hears_no_voter;
        send_if_changed(&lost, if leads && hears_others { gone } else { BTreeSet::new() });
    }
}
