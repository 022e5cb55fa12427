//! A TCP proxy that stands for the network between a cluster and a server, and can be slow, stalled or down.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{Mutex, watch},
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep, sleep_until},
};

const CHUNK: usize = 16 << 10;
/// A timer is too coarse for single chunks, so a throttled connection may catch up by this much.
const CATCH_UP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkState {
    Up,
    /// All connections and both directions share the rate.
    Slow {
        bytes_per_second: u32,
    },
    /// Each connection gets the rate, in each direction, as an object store gives it.
    Throttled {
        bytes_per_second: u32,
    },
    /// Connections open and stay open, and nothing passes.
    Stalled,
    /// Connections are reset.
    Down,
}

pub struct Link {
    pub address: SocketAddr,
    state: watch::Sender<LinkState>,
    task: JoinHandle<()>,
}

#[derive(Clone)]
struct Wire {
    state: watch::Receiver<LinkState>,
    busy: Arc<Mutex<()>>,
}

impl Link {
    /// Listens on another port of the server's address, which must be this machine's.
    pub async fn to(server: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind((server.ip(), 0)).await?;
        let (address, (state, receiver)) = (listener.local_addr()?, watch::channel(LinkState::Up));
        let wire = Wire { state: receiver, busy: Arc::default() };
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(wire.clone().carry(client, server));
            }
        });
        Ok(Self { address, state, task })
    }

    /// Also for the connections that are open.
    pub fn set(&self, state: LinkState) {
        self.state.send_replace(state);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Wire {
    async fn carry(self, mut client: TcpStream, server: SocketAddr) -> Result<()> {
        let (mut server, mut state) = (TcpStream::connect(server).await?, self.state.clone());
        let ((requests, to_client), (responses, to_server)) = (client.split(), server.split());
        let both =
            async { tokio::try_join!(self.copy(requests, to_server), self.copy(responses, to_client)) };
        tokio::select! {
            biased;
            _ = state.wait_for(|state| *state == LinkState::Down) => {}
            ended = both => return ended.map(drop),
        }
        Ok(client.set_zero_linger()?)
    }

    async fn copy(&self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> Result<()> {
        let (mut state, mut chunk) = (self.state.clone(), vec![0; CHUNK]);
        let mut due = Instant::now();
        loop {
            let length = from.read(&mut chunk).await?;
            let now = *state.wait_for(|state| *state != LinkState::Stalled).await?;
            if length == 0 {
                return Ok(to.shutdown().await?);
            }
            if let LinkState::Slow { bytes_per_second } = now {
                let _busy = self.busy.lock().await;
                sleep(Duration::from_secs(length as u64) / bytes_per_second.max(1)).await;
            }
            if let LinkState::Throttled { bytes_per_second } = now {
                due = due.max(Instant::now() - CATCH_UP)
                    + Duration::from_secs(length as u64) / bytes_per_second.max(1);
                if due > Instant::now() {
                    sleep_until(due).await;
                }
            }
            to.write_all(&chunk[..length]).await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{io::ErrorKind, time::Instant};

    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn an_open_connection_is_slowed_held_and_reset() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let link = Link::to(listener.local_addr().unwrap()).await.unwrap();
        let mut client = TcpStream::connect(link.address).await.unwrap();
        let (mut server, mut received) = (listener.accept().await.unwrap().0, [0; 1000]);

        link.set(LinkState::Slow { bytes_per_second: 5000 });
        let sent = Instant::now();
        client.write_all(&[1; 1000]).await.unwrap();
        server.read_exact(&mut received).await.unwrap();
        assert!(sent.elapsed() >= Duration::from_millis(200) && received == [1; 1000]);

        link.set(LinkState::Throttled { bytes_per_second: 5000 });
        let sent = Instant::now();
        server.write_all(&[3; 1000]).await.unwrap();
        client.read_exact(&mut received).await.unwrap();
        assert!(sent.elapsed() + CATCH_UP >= Duration::from_millis(200) && received == [3; 1000]);

        link.set(LinkState::Stalled);
        server.write_u8(2).await.unwrap();
        assert!(timeout(Duration::from_millis(200), client.read_u8()).await.is_err());
        link.set(LinkState::Up);
        assert_eq!(client.read_u8().await.unwrap(), 2);

        link.set(LinkState::Down);
        assert_eq!(client.read_u8().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}
