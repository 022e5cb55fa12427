//! Hears the other agents.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures::StreamExt;
use pgkeel_common::agent::{REPLICATION_ROLE, pooler};
use pgkeel_pki::Certificate;
use pgkeel_protocol::Ordinal;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::{Message, Peers};
use crate::{
    low_priority,
    peer_link::{HANDSHAKE_TIMEOUT, Hello, VERSION},
    postgres::{bootstrap::transfer, replication::file_transfer, session::Endpoint},
    setup::Setup,
};

/// Strangers can use these up, but not the connections that peers already have.
const MAX_HANDSHAKES: usize = 64;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const LINE_BYTES: usize = 64 * 1024;

pub async fn accept(
    listener: TcpListener,
    peers: Arc<Peers>,
    setup: watch::Receiver<Arc<Setup>>,
    me: Ordinal,
) {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(permit) = handshakes.clone().try_acquire_owned() else { continue };
        let (peers, setup) = (peers.clone(), setup.clone());
        let acceptor = TlsAcceptor::from(setup.borrow().accept.clone());
        tokio::spawn(async move {
            let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await;
            drop(permit);
            match stream {
                Ok(Ok(stream)) => {
                    let ended = match common_name(&stream).as_deref() {
                        Some(REPLICATION_ROLE) => receive_heartbeats(stream, &peers, me).await,
                        Some(pooler::COMMON_NAME) => {
                            let _only_slower_without = stream.get_ref().0.set_nodelay(true);
                            super::poolers::serve(stream, &peers, setup, me).await
                        }
                        name => {
                            return tracing::warn!(%from, name, "refused a certificate that is no agent's");
                        }
                    };
                    if let Err(error) = ended {
                        tracing::debug!(%from, error = format!("{error:#}"), "lost a peer's connection");
                    }
                }
                Ok(Err(error)) => tracing::warn!(%from, %error, "refused a peer"),
                Err(_) => tracing::debug!(%from, "a handshake took too long"),
            }
        });
    }
}

fn common_name(stream: &TlsStream<TcpStream>) -> Option<String> {
    Certificate::from_der(stream.get_ref().1.peer_certificates()?.first()?).ok()?.common_name
}

async fn receive_heartbeats(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peers: &Peers,
    me: Ordinal,
) -> anyhow::Result<()> {
    let mut lines = FramedRead::new(stream, LinesCodec::new_with_max_length(LINE_BYTES));
    let mut next =
        async || anyhow::Ok(timeout(IDLE_TIMEOUT, lines.next()).await?.context("the peer hung up")??);
    let hello: Hello = serde_json::from_str(&next().await?)?;
    ensure!(hello.version <= VERSION, "the peer speaks version {}", hello.version);
    if let Some(file) = hello.file {
        let data = peers.topology.served.get().context("no files are served")?;
        let stream = lines.into_inner();
        if file == transfer::CLONE {
            let source = transfer::Source { data: data.clone(), endpoint: Endpoint::local() };
            return low_priority::run("clone source", (), async move || source.serve(stream).await).await;
        }
        return file_transfer::send(stream, data, &file).await;
    }
    let mut last: Option<Arc<Message>> = None;
    let ended = loop {
        let message: Arc<Message> = match next().await {
            Ok(line) => Arc::new(serde_json::from_str(&line)?),
            Err(error) => break error,
        };
        let ordinal = message.beat.member.ordinal;
        ensure!(ordinal != me, "the peer has this instance's own ordinal");
        peers.locate(ordinal, hello.address);
        last = Some(message.clone());
        peers.receive(message);
    };
    last.iter().for_each(|last| peers.disconnected(last));
    Err(ended)
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use futures::FutureExt;
    use pgkeel_protocol::{Data, Lsn, Position, Serial, Stance, SystemId, Term, Timeline};
    use tokio::io::{AsyncReadExt, duplex, join, sink};

    use super::*;
    use crate::released::FIRST;

    /// What instance 0 has heard of instance 1, while that stays connected.
    fn heard(line: &str) -> Arc<Message> {
        let (peers, lines) = (Peers::default(), format!("{}\n{line}\n", FIRST.text("hello/hello.json")));
        let (_peer, silence) = duplex(1);
        let ended = receive_heartbeats(join(Cursor::new(lines).chain(silence), sink()), &peers, Ordinal(0))
            .now_or_never();
        assert!(ended.is_none(), "{ended:?}");
        assert_eq!(peers.topology.addresses.borrow()[&Ordinal(1)].to_string(), "192.0.2.1");
        peers.heard.borrow()[&Ordinal(1)].message.clone()
    }

    #[tokio::test]
    async fn released_heartbeats_open_whole() {
        FIRST.open("hello", |text| serde_json::from_str::<Hello>(text).unwrap());
        let messages = FIRST.open("heartbeat", heard);
        let at = |lsn| Position { timeline: Timeline(4), lsn: Lsn(lsn) };
        for (name, stance) in [
            ("primary", Stance::Primary),
            ("following", Stance::Following),
            ("fenced", Stance::Fenced(at(0x901_3570))),
            ("fetching", Stance::Fetching(at(0x900_0000))),
            ("diverged", Stance::Diverged),
            ("standby-cluster", Stance::Other),
        ] {
            assert_eq!(messages[name].beat.stance, stance);
        }
        let Message { beat, node, revision, upstream_info, archive_progress, .. } =
            (*messages["primary"]).clone();
        assert_eq!((beat.term, beat.serial, beat.timeline), (Term(3), Serial(15), Timeline(4)));
        assert_eq!((beat.data, beat.history.forks.len()), (Data::Complete(SystemId(7725561645155262483)), 1));
        assert_eq!((node.as_str(), revision.as_str()), ("n2", "4355"));
        let (upstream_info, archive_progress) = (upstream_info.unwrap(), archive_progress.unwrap());
        assert!(!upstream_info.sends_blocks);
        assert_eq!(
            (upstream_info.slots[&Ordinal(2)], upstream_info.stalled),
            (Lsn(0x800_0000), vec![Ordinal(2)])
        );
        assert_eq!(
            (archive_progress.archived, archive_progress.answer.unwrap().position),
            (Some(Lsn(0x600_0000)), at(0x901_3570))
        );

        let fenced = &messages["fenced"].beat;
        assert!(
            fenced.healthy && !fenced.answers && fenced.lost_primary && messages["diverged"].beat.leaving
        );
        assert_eq!(
            messages["following"].primary_request.as_ref().unwrap().order,
            "20261231T200608Z-f4b061e7"
        );
        let note = messages["standby-cluster"].standby.as_ref().unwrap();
        assert_eq!((note.streams, note.replayed, note.role.as_str()), (true, Lsn(0x304_5350), "admin"));
    }

    #[test]
    fn heartbeats_of_older_and_newer_agents_are_read() {
        let mut json = serde_json::to_value(Message::default()).unwrap();
        assert!(json.get("errand").is_none() && json.get("stock").is_none());
        assert_eq!(serde_json::from_value::<Message>(json.clone()).unwrap(), Message::default());

        json["errand"] = serde_json::json!({"order": "a", "task": "AddedLater"});
        let primary_request = serde_json::from_value::<Message>(json).unwrap().primary_request;
        assert_eq!(
            primary_request.map(|primary_request| primary_request.task),
            Some(crate::backup::messages::Task::Unknown)
        );
    }
}
