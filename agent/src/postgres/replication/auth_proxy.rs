//! Keeps the password from a source that is not verified and asks for it in clear text.
//!
//! libpq before 16 has no `require_auth`, and asking the source beforehand proves nothing of the next connection. So
//! there libpq connects to this proxy on the loopback address, which does the TLS and reads each request for
//! authentication. It holds no credentials.

use std::{io, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use rustix::net::sockopt;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

/// The words of libpq's own refusal.
pub const CLEARTEXT: &str = "server requested a cleartext password";
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
const AUTHENTICATION: u8 = b'R';
const ERROR: u8 = b'E';
const OK: [u8; 4] = 0_u32.to_be_bytes();
const PASSWORD: [u8; 4] = 3_u32.to_be_bytes();
const SASL: [u8; 4] = 10_u32.to_be_bytes();
const BUFFER_BYTES: usize = 64 << 10;
/// Within libpq's own timeout, whose error would name only the loopback address.
const CONNECT: Duration = Duration::from_secs(4);
const FIRST_ANSWER: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub host: String,
    pub port: u16,
    pub ssl_mode: String,
}

/// Serves one target at a time.
#[derive(Default)]
pub struct AuthProxy(Mutex<Option<(Target, u16, JoinSet<()>)>>);

impl AuthProxy {
    /// The loopback port that leads to `target`. Each target gets its own, so that libpq's settings change with it.
    pub fn port(&self, target: Target) -> io::Result<u16> {
        let mut current = self.0.lock();
        if let Some((_, port, _)) = current.as_ref().filter(|(served, ..)| *served == target) {
            return Ok(*port);
        }
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (port, mut task) = (listener.local_addr()?.port(), JoinSet::new());
        task.spawn(accept(TcpListener::from_std(listener)?, target.clone()));
        *current = Some((target, port, task));
        Ok(port)
    }

    pub fn close(&self) {
        self.0.lock().take();
    }
}

async fn accept(listener: TcpListener, target: Target) {
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let target = target.clone();
        tokio::spawn(async move {
            if let Err(error) = serve(&mut client, &target).await {
                let Target { host, port, .. } = target;
                let body = format!("SFATAL\0C08001\0M{host}, port {port}: {error:#}\0\0").into_bytes();
                let _client_is_gone = Message { kind: ERROR, body }.write(&mut client).await;
            }
        });
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// An error means that the client has not been let in.
async fn serve(client: &mut TcpStream, target: &Target) -> anyhow::Result<()> {
    client.set_nodelay(true)?;
    let opened = timeout(FIRST_ANSWER, async { open(target, &read_body(client).await?).await });
    let (server, mut message) = opened.await.context("it does not answer")??;
    let ((mut from_client, mut to_client), (from_server, mut to_server)) =
        (client.split(), tokio::io::split(server));
    let downstream = async {
        let mut from_server = BufReader::with_capacity(BUFFER_BYTES, from_server);
        loop {
            let is_last = message.kind == ERROR || message.kind == AUTHENTICATION && message.body == OK;
            validate(message)?.write(&mut to_client).await?;
            if is_last {
                // The client sees the connection end, as it would without the proxy.
                let _broken = tokio::io::copy_buf(&mut from_server, &mut to_client).await;
                return Ok(());
            }
            message = Message::read(&mut from_server).await?;
        }
    };
    tokio::select! {
        outcome = downstream => outcome,
        _ = tokio::io::copy(&mut from_client, &mut to_server) => Ok(()),
    }
}

/// What libpq may see of a message that comes before the login.
fn validate(mut message: Message) -> anyhow::Result<Message> {
    match message.body.split_first_chunk().filter(|_| message.kind == AUTHENTICATION) {
        Some((&PASSWORD, _)) => bail!(CLEARTEXT),
        // libpq's own connection has no TLS to bind to, and it refuses a server that offers that.
        Some((&SASL, mechanisms)) => {
            let unbound =
                mechanisms.split_inclusive(|&byte| byte == 0).filter(|it| !it.ends_with(b"-PLUS\0"));
            message.body = SASL.iter().chain(unbound.flatten()).copied().collect();
        }
        _ => {}
    }
    Ok(message)
}

/// Sends the startup message, with TLS and without in libpq's order. Returns the server's first answer too.
async fn open(target: &Target, startup: &[u8]) -> anyhow::Result<(Box<dyn Stream>, Message)> {
    let attempt = async |tls| {
        let mut server = connect(target, tls).await?;
        server.write_all(&framed(startup)?).await?;
        server.flush().await?;
        let answer = Message::read(&mut server).await?;
        anyhow::Ok((server, answer))
    };
    let (tls, may_change) = match target.ssl_mode.as_str() {
        "disable" => (false, false),
        "allow" => (false, true),
        "prefer" => (true, true),
        _ => (true, false),
    };
    match attempt(tls).await {
        Ok((server, answer)) if answer.kind != ERROR => Ok((server, answer)),
        Err(error) if error.is::<tokio::time::error::Elapsed>() => Err(error),
        first if may_change => attempt(!tls).await.or_else(|error| first.map_err(|_| error)),
        first => first,
    }
}

async fn connect(Target { host, port, .. }: &Target, tls: bool) -> anyhow::Result<Box<dyn Stream>> {
    let connected = timeout(CONNECT, TcpStream::connect((host.as_str(), *port)));
    let mut socket = connected.await.context("it does not answer")??;
    socket.set_nodelay(true)?;
    // As in the settings of a direct connection.
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, Duration::from_secs(5))?;
    sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(1))?;
    sockopt::set_tcp_user_timeout(&socket, 10_000)?;
    if !tls {
        return Ok(Box::new(socket));
    }
    socket.write_all(&SSL_REQUEST).await?;
    ensure!(socket.read_u8().await? == b'S', "server does not support SSL, but SSL was required");
    let connector = TlsConnector::from(Arc::new(pgkeel_platform::tls::unverified_client()?));
    Ok(Box::new(connector.connect(host.clone().try_into()?, socket).await?))
}

struct Message {
    kind: u8,
    body: Vec<u8>,
}

impl Message {
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<Self> {
        let kind = from.read_u8().await.context("server closed the connection unexpectedly")?;
        Ok(Self { kind, body: read_body(from).await? })
    }

    async fn write(&self, to: &mut (impl AsyncWrite + Unpin)) -> anyhow::Result<()> {
        Ok(to.write_all(&[&[self.kind], framed(&self.body)?.as_slice()].concat()).await?)
    }
}

async fn read_body(from: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<Vec<u8>> {
    let length = usize::try_from(from.read_u32().await?)?.checked_sub(4).filter(|&it| it <= BUFFER_BYTES);
    let mut body = vec![0; length.context("it does not answer as a PostgreSQL does")?];
    from.read_exact(&mut body).await?;
    Ok(body)
}

fn framed(body: &[u8]) -> anyhow::Result<Vec<u8>> {
    Ok([&u32::try_from(body.len() + 4)?.to_be_bytes(), body].concat())
}
