//! Stands before MinIO, and answers as another store would.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    body::{Body, to_bytes},
    extract::Request,
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use object_store::{
    ClientOptions,
    aws::{AwsAuthorizer, AwsCredential},
    client::{HttpClient, HttpConnector, HttpRequest, ReqwestConnector},
};
use parking_lot::Mutex;

use crate::minio::{Minio, SECRET, USER};

/// It may change a request, or refuse it with a status and a code.
pub type Rule = fn(&mut Parts) -> Option<(StatusCode, &'static str)>;

pub struct Proxy {
    pub address: SocketAddr,
    /// The codes that the rule has given.
    pub refusals: Arc<Mutex<Vec<&'static str>>>,
    _minio: Minio,
}

impl Proxy {
    pub async fn start(rule: Rule) -> Self {
        let (minio, listener) =
            (Minio::start().await, tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (server, client) = (minio.address, client());
        let proxy = Self { address: listener.local_addr().unwrap(), refusals: Arc::default(), _minio: minio };
        let refusals = proxy.refusals.clone();
        let handle = async move |request: Request| {
            let (mut head, body) = request.into_parts();
            let body = to_bytes(body, usize::MAX).await.unwrap();
            if let Some((status, code)) = rule(&mut head) {
                refusals.lock().push(code);
                return (status, format!("<Error><Code>{code}</Code></Error>")).into_response();
            }
            forward(&client, server, HttpRequest::from_parts(head, body.into())).await
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        proxy
    }
}

fn client() -> HttpClient {
    let options = ClientOptions::new().with_allow_http(true).with_no_system_certificates(true);
    ReqwestConnector::default().connect(&options).unwrap()
}

/// A rule that changes a signed header removes the signature, and the request is then signed again.
async fn forward(client: &HttpClient, server: SocketAddr, mut request: HttpRequest) -> Response {
    *request.uri_mut() =
        format!("http://{server}{}", request.uri().path_and_query().unwrap()).parse().unwrap();
    if !request.headers().contains_key(header::AUTHORIZATION) {
        let key = AwsCredential { key_id: USER.into(), secret_key: SECRET.into(), token: None };
        AwsAuthorizer::new(&key, "s3", "us-east-1").try_authorize(&mut request, None).unwrap();
    }
    let (head, body) = client.execute(request).await.unwrap().into_parts();
    Response::from_parts(head, Body::from(body.bytes().await.unwrap()))
}
