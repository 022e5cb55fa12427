//! The baseline: the webhook's own server, with a handler that looks at nothing.

use std::{net::Ipv4Addr, sync::Arc};

use axum::{Router, http::header::CONTENT_TYPE, routing::post};
use pgkeel_tests::prelude::*;
use pgkeel_webhook::serve::{self, Limits, Phase, Server};
use serde::{Deserialize, Serialize};
use tokio::{net::TcpListener, sync::watch};

use super::{review, server};
use pgkeel_tests::certificate::certificate;

/// The one line that the server prints, once it listens.
#[derive(Deserialize, Serialize)]
pub struct Greeting {
    pub port: u16,
    pub authority: String,
}

pub fn serve() -> Result<()> {
    let (authority, identity) = certificate(&server::dns_name())?;
    let tls = Some(Arc::new(pgkeel_platform::tls::server(&identity)?).into());
    let answer: &'static str = review::allowed().to_string().leak();
    let handler = move || async move { ([(CONTENT_TYPE, "application/json")], answer) };
    let router = Router::new().route("/validate", post(handler));
    let (_serving, phase) = watch::channel(Phase::Serving);
    serve::runtime()?.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        println!("{}", json!(Greeting { port: listener.local_addr()?.port(), authority }));
        Server { tls, limits: Limits::default(), phase }.run(listener, router).await;
        Ok(())
    })
}
