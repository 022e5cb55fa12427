//! Stands for the webhook's Service. The API server asks it for every connection into the cluster.

use std::{net::Ipv4Addr, path::Path};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpStream, UnixListener, UnixStream},
    sync::watch,
    task::JoinHandle,
};

pub struct Proxy {
    /// The ports of the ready replicas, which get connections in turn.
    pub endpoints: watch::Sender<Vec<u16>>,
    task: JoinHandle<()>,
}

impl Proxy {
    pub fn listen(socket: &Path) -> Result<Self> {
        let (listener, (endpoints, ports)) = (UnixListener::bind(socket)?, watch::channel(Vec::new()));
        let task = tokio::spawn(async move {
            for count in 0.. {
                let Ok((client, _)) = listener.accept().await else { return };
                tokio::spawn(connect(client, ports.borrow().iter().cycle().nth(count).copied()));
            }
        });
        Ok(Self { endpoints, task })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Answers an HTTP `CONNECT`, whatever address it names.
async fn connect(client: UnixStream, port: Option<u16>) -> Result<()> {
    let (mut client, mut line) = (BufReader::new(client), String::new());
    while client.read_line(&mut line).await? > "\r\n".len() {}
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port.context("no replica is ready")?)).await?;
    server.set_nodelay(true)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
