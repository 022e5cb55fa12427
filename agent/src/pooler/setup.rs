//! Follows the pooler's Secret. A missing or broken one leaves the last good setup applied.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Secret;
use pgkeel_common::agent::{
    FORMAT, keys,
    pooler::{self, Config, RUN_DIR},
};
use pgkeel_pki::Identity;
use rustls::ClientConfig;
use tokio::sync::watch;

use super::config::POOL_SIZE;
use crate::{files::write_private, kube::ObjectWatch};

/// A container that restarts then needs no API server.
const CACHE: &str = "secret.json";
const PEM: [&str; 5] = [
    keys::SERVER_CERT,
    keys::SERVER_KEY,
    pooler::keys::SERVER_CA,
    pooler::keys::CLIENT_CERT,
    pooler::keys::CLIENT_KEY,
];

pub struct Setup {
    /// The Secret's resourceVersion.
    pub revision: String,
    pub config: Config,
    /// PgBouncer's certificates and keys, by the names of their files.
    pub pem: BTreeMap<&'static str, String>,
    pub dial: Arc<ClientConfig>,
}

impl Setup {
    pub fn pool_size(&self) -> Option<u32> {
        self.config.parameters.get(POOL_SIZE)?.parse().ok()
    }

    fn read(secret: &Secret) -> anyhow::Result<Self> {
        let text = |key: &str| {
            let value = secret.data.as_ref().and_then(|data| data.get(key));
            anyhow::Ok(String::from_utf8(value.with_context(|| format!("it has no key {key}"))?.0.clone())?)
        };
        let config: Config = serde_json::from_str(&text(keys::CONFIG)?).context(keys::CONFIG)?;
        ensure!(config.version <= FORMAT, "it has format {}, and this agent reads {FORMAT}", config.version);
        let client =
            Identity { certificate: text(pooler::keys::CLIENT_CERT)?, key: text(pooler::keys::CLIENT_KEY)? };
        Ok(Self {
            revision: secret.metadata.resource_version.clone().unwrap_or_default(),
            config,
            pem: PEM.into_iter().map(|key| Ok((key, text(key)?))).collect::<anyhow::Result<_>>()?,
            dial: Arc::new(pgkeel_platform::tls::mutual_client(&client, &text(keys::CA)?)?),
        })
    }
}

/// Waits for the first setup.
pub async fn follow(secret: ObjectWatch<Secret>) -> watch::Receiver<Arc<Setup>> {
    let mut versions = secret.subscribe();
    tokio::spawn(async move { secret.follow().await });
    let cache = Path::new(RUN_DIR).join(CACHE);
    let cached =
        std::fs::read(&cache).ok().and_then(|bytes| Setup::read(&serde_json::from_slice(&bytes).ok()?).ok());
    let first = match cached {
        Some(cached) => cached,
        None => next(&mut versions, &cache).await,
    };
    let (setups, current) = watch::channel(Arc::new(first));
    tokio::spawn(async move {
        loop {
            setups.send_replace(Arc::new(next(&mut versions, &cache).await));
        }
    });
    current
}

async fn next(versions: &mut watch::Receiver<Option<Arc<Secret>>>, cache: &Path) -> Setup {
    while versions.changed().await.is_ok() {
        let Some(secret) = versions.borrow_and_update().clone() else { continue };
        match Setup::read(&secret) {
            Ok(setup) => {
                if let Err(error) = write_private(cache, serde_json::json!(secret).to_string().as_bytes()) {
                    tracing::warn!(%error, "cannot cache the pooler's Secret");
                }
                return setup;
            }
            Err(error) => tracing::error!(error = format!("{error:#}"), "cannot use the pooler's Secret"),
        }
    }
    std::future::pending().await
}
