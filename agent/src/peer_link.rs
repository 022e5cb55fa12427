//! A connection to another agent: mutual TLS by pod IP, and then lines of JSON, of which the first is a [`Hello`].

use std::{net::IpAddr, time::Duration};

use pgkeel_common::agent::{PEER_NAME, pod::PEER_PORT};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
/// TCP's own backoff would keep a healed link silent for as long again as it was cut.
const UNACKNOWLEDGED_MILLIS: u32 = 2000;
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    /// The sender's own, since a service mesh may hide it.
    pub address: IpAddr,
    /// The sender wants this file, and sends no heartbeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

/// Opens a connection for heartbeats, or for one file.
pub async fn connect(
    address: IpAddr,
    connector: &TlsConnector,
    file: Option<&str>,
) -> anyhow::Result<TlsStream<TcpStream>> {
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect((address, PEER_PORT))).await??;
    stream.set_nodelay(true)?;
    rustix::net::sockopt::set_tcp_user_timeout(&stream, UNACKNOWLEDGED_MILLIS)?;
    let hello = Hello { version: VERSION, address: stream.local_addr()?.ip(), file: file.map(str::to_owned) };
    let mut stream = timeout(HANDSHAKE_TIMEOUT, connector.connect(PEER_NAME.try_into()?, stream)).await??;
    send(&mut stream, &hello).await?;
    Ok(stream)
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> anyhow::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    stream.write_all(&line).await?;
    Ok(stream.flush().await?)
}
