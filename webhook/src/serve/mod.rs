//! An HTTP/1.1 server on which no client can hold more than its share. The API server speaks nothing newer
//! to a Service.

mod body;
mod connections;

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use axum::Router;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request};
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use self::connections::{Connections, Slot};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub body_bytes: usize,
    /// All large bodies together. Small ones are bounded by the number of connections.
    pub buffered_bytes: usize,
    pub header_bytes: usize,
    pub connections: usize,
    /// From connecting to the end of the first headers, and from any headers to the end of their body.
    pub slow_client: Duration,
    /// Between requests.
    pub idle: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // A review holds two objects, and the API server takes none above 3 MiB.
            body_bytes: 8 << 20,
            buffered_bytes: 32 << 20,
            header_bytes: 32 << 10,
            connections: 512,
            slow_client: Duration::from_secs(10),
            // The API server closes first, after 90 seconds, so that no request meets a closing connection.
            idle: Duration::from_secs(120),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Serving,
    /// Still answers, and asks each client to reconnect.
    Draining,
    /// Finishes the requests that have begun.
    Stopping,
}

/// Two threads, so that a large review holds up no others. On one core they would only wake each other.
pub fn runtime() -> io::Result<Runtime> {
    let threads = thread::available_parallelism().map_or(1, |cores| cores.get().min(2));
    runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()
}

/// Listens on IPv6 and IPv4, or on IPv4 where the pod has nothing else.
pub fn bind(port: u16) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
        .or_else(|_| std::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

#[derive(Clone)]
pub struct Server {
    pub tls: Option<TlsAcceptor>,
    pub limits: Limits,
    pub phase: watch::Receiver<Phase>,
}

/// What all connections of a server share.
struct Shared {
    server: Server,
    router: Router,
    buffer: Semaphore,
}

impl Server {
    /// Returns once the phase is [`Phase::Stopping`] and the last request is answered.
    pub async fn run(self, listener: TcpListener, router: Router) {
        let connections = Connections::new(self.limits.connections);
        let shared = Arc::new(Shared {
            buffer: Semaphore::new(self.limits.buffered_bytes),
            router,
            server: self.clone(),
        });
        let mut tasks = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => drop(tasks.spawn(shared.clone().connection(stream, connections.admit()))),
                    Err(error) => {
                        // Out of file descriptors, most likely. Some will be free soon.
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
                Some(_) = tasks.join_next() => {}
                () = self.stopping() => break,
            }
        }
        drop(listener);
        let _ = timeout(self.limits.slow_client, async { while tasks.join_next().await.is_some() {} }).await;
    }

    async fn stopping(&self) {
        let _ = self.phase.clone().wait_for(|phase| *phase == Phase::Stopping).await;
    }
}

impl Shared {
    async fn connection(self: Arc<Self>, stream: TcpStream, slot: Slot) {
        let _ = stream.set_nodelay(true);
        let serve = async {
            match &self.server.tls {
                None => self.requests(stream, &slot).await,
                Some(tls) => match tls.accept(stream).await {
                    Ok(stream) => self.requests(stream, &slot).await,
                    Err(error) => tracing::debug!(%error, "a handshake failed"),
                },
            }
        };
        let Limits { slow_client, idle, .. } = self.server.limits;
        tokio::select! {
            () = serve => {}
            () = slot.expired(slow_client, slow_client + idle) => {}
        }
    }

    async fn requests(&self, stream: impl AsyncRead + AsyncWrite + Unpin, slot: &Slot) {
        let limits = self.server.limits;
        let answer = service_fn(|request: Request<Incoming>| async move {
            slot.touch();
            let mut response = match body::read(request, limits, &self.buffer).await {
                Ok((request, _held)) => self.router.clone().oneshot(request).await.into_response(),
                Err(refusal) => refusal.into_response(),
            };
            if *self.server.phase.borrow() != Phase::Serving {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(limits.idle)
            .max_buf_size(limits.header_bytes)
            .serve_connection(TokioIo::new(stream), answer);
        let mut connection = std::pin::pin!(connection);
        tokio::select! {
            _ = connection.as_mut() => return,
            () = self.server.stopping() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}
