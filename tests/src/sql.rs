//! SQL as an application sends it: over verified TLS, with a password, through a Service.

use std::{
    future::poll_fn,
    net::SocketAddr,
    process::Stdio,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::net::sockopt;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::Child,
    task::JoinHandle,
    time::timeout,
};
use tokio_postgres::{AsyncMessage, NoTls, SimpleQueryMessage, config::SslMode};

use crate::{command::command, wait::eventually};

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
/// How long an unanswered TCP handshake, and then an unanswered segment, is waited for. This is harder on
/// a failover than libpq, whose `tcp_user_timeout` also cuts the handshake short.
const TCP_CONNECT: Duration = Duration::from_secs(2);
const TCP_SILENCE: Duration = Duration::from_secs(1);
const LOGIN: Duration = Duration::from_secs(10);

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

#[derive(Clone, Debug)]
pub enum Route {
    Direct(SocketAddr),
    /// From one of the lab's hosts, so that the session is on that host's side of a cut.
    From {
        host: String,
        address: SocketAddr,
    },
    /// From outside the cluster's network, through `kubectl port-forward` to `service/NAME` or `pod/NAME`.
    Forward {
        namespace: String,
        target: String,
    },
}

/// Where and as whom to connect.
#[derive(Clone)]
pub struct Endpoint {
    pub route: Route,
    /// The CA in PEM, and the name that the server must prove. Without them there is no TLS.
    pub tls: Option<(String, String)>,
    pub user: String,
    pub password: String,
    pub database: String,
}

impl Endpoint {
    pub async fn connect(&self) -> Result<Session> {
        self.connect_within(LOGIN).await
    }

    /// For a login that a pooler may hold.
    pub async fn connect_within(&self, limit: Duration) -> Result<Session> {
        let (address, forwarder) = match &self.route {
            Route::Direct(address) => (*address, None),
            Route::From { host, address } => {
                let (stream, relay) = relay(host, *address)?;
                return self.secure(stream, Some(relay), limit).await;
            }
            Route::Forward { namespace, target } => forward(namespace, target).await?,
        };
        let socket = timeout(TCP_CONNECT, TcpStream::connect(address)).await.context("no answer")??;
        socket.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, TCP_SILENCE)?;
        sockopt::set_tcp_keepintvl(&socket, TCP_SILENCE)?;
        sockopt::set_tcp_user_timeout(&socket, TCP_SILENCE.as_millis().try_into()?)?;
        self.secure(socket, forwarder, limit).await
    }

    /// Runs SQL in a session of its own, and returns the one value that it gives.
    pub async fn value(&self, sql: &str) -> Result<String> {
        self.connect().await?.value(sql).await
    }

    /// Runs SQL in a session of its own.
    pub async fn query(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.connect().await?.query(sql).await
    }

    async fn secure(
        &self,
        socket: impl Stream,
        forwarder: Option<Child>,
        limit: Duration,
    ) -> Result<Session> {
        timeout(limit, self.negotiate(socket, forwarder)).await.context("the login did not end")?
    }

    async fn negotiate(&self, mut socket: impl Stream, forwarder: Option<Child>) -> Result<Session> {
        let Some((ca, name)) = &self.tls else { return self.log_in(socket, forwarder).await };
        socket.write_all(&SSL_REQUEST).await?;
        ensure!(socket.read_u8().await? == b'S', "the server does not offer TLS");
        let config = pgkeel_platform::tls::client(ca)?;
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        self.log_in(connector.connect(ServerName::try_from(name.clone())?, socket).await?, forwarder).await
    }

    async fn log_in(&self, stream: impl Stream, forwarder: Option<Child>) -> Result<Session> {
        let mut config = tokio_postgres::Config::new();
        // Any TLS is already in place, below this library.
        config.user(&self.user).password(&self.password).dbname(&self.database).ssl_mode(SslMode::Disable);
        let (client, mut connection) = config.connect_raw(stream, NoTls).await?;
        let notices = Arc::<Mutex<Vec<String>>>::default();
        let end = Arc::<OnceLock<String>>::default();
        let (sink, ended) = (notices.clone(), end.clone());
        let task = tokio::spawn(async move {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                match message {
                    Ok(AsyncMessage::Notice(notice)) => {
                        sink.lock().unwrap_or_else(PoisonError::into_inner).push(notice.message().to_owned());
                    }
                    Ok(_) => {}
                    Err(error) => return drop(ended.set(format!("{:#}", anyhow!(error)))),
                }
            }
        });
        Ok(Session { client, notices, end, task, _forwarder: forwarder })
    }
}

fn relay(host: &str, address: SocketAddr) -> Result<(impl Stream + use<>, Child)> {
    let network = format!("--net=/run/netns/lab-{host}");
    let (ip, port) = (address.ip().to_string(), address.port().to_string());
    let mut nc = command("nsenter", &[&network, "busybox", "nc", "-w", "2", &ip, &port])?;
    let mut child = nc.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (output, input) = child.stdout.take().zip(child.stdin.take()).context("the relay has no pipes")?;
    Ok((tokio::io::join(output, input), child))
}

/// One forwarder for each connection, so that each finds the pod that the Service selects now.
async fn forward(namespace: &str, target: &str) -> Result<(SocketAddr, Option<Child>)> {
    let args = ["port-forward", "--namespace", namespace, "--address", "127.0.0.1", target, ":5432"];
    let mut child = command("kubectl", &args)?.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut line = String::new();
    timeout(LOGIN, BufReader::new(child.stdout.as_mut().context("no output")?).read_line(&mut line))
        .await??;
    let address = line.split_whitespace().find_map(|word| word.parse().ok());
    Ok((address.with_context(|| format!("cannot forward a port to {target}"))?, Some(child)))
}

pub struct Session {
    client: tokio_postgres::Client,
    notices: Arc<Mutex<Vec<String>>>,
    /// Why the connection broke. A statement itself is only told that it is closed.
    end: Arc<OnceLock<String>>,
    task: JoinHandle<()>,
    _forwarder: Option<Child>,
}

impl Session {
    /// The rows of every statement, as text. NULL is the empty string, as in psql.
    pub async fn query(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        let messages = self.client.simple_query(sql).await.with_context(|| match self.end.get() {
            Some(cause) => format!("cannot run `{sql}`, after {cause}"),
            None => format!("cannot run `{sql}`"),
        })?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap_or_default().to_owned()).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    pub async fn value(&self, sql: &str) -> Result<String> {
        match <[String; 1]>::try_from(self.query(sql).await?.concat()) {
            Ok([value]) => Ok(value),
            Err(values) => Err(anyhow!("`{sql}` gave {values:?}, not one value")),
        }
    }

    /// Runs a statement, and succeeds only if its commit is acknowledged.
    ///
    /// PostgreSQL also reports success when its wait for a standby is cancelled, and then it warns.
    pub async fn commit(&self, sql: &str) -> Result<()> {
        self.query(sql).await?;
        let notices = std::mem::take(&mut *self.notices.lock().unwrap_or_else(PoisonError::into_inner));
        let cancelled = notices.iter().find(|notice| notice.contains("wait for synchronous replication"));
        ensure!(cancelled.is_none(), "the commit was not acknowledged: {cancelled:?}");
        Ok(())
    }

    /// Sends its cancel request to this address.
    pub async fn cancel_at(&self, address: SocketAddr) -> Result<()> {
        // As libpq does, it leaves the hanging up to the server. PgBouncer drops the request of a client that has left.
        let mut request = Vec::new();
        self.client
            .cancel_token()
            .cancel_query_raw(tokio::io::join(tokio::io::empty(), &mut request), NoTls)
            .await?;
        let mut socket = TcpStream::connect(address).await?;
        socket.write_all(&request).await?;
        Ok(socket.read_to_end(&mut Vec::new()).await.map(drop)?)
    }

    /// Waits until the server has ended this session.
    pub async fn ends(&self) -> Result<()> {
        eventually("the session is ended", async || {
            ensure!(self.client.is_closed(), "it is open");
            Ok(())
        })
        .await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.task.abort();
    }
}
