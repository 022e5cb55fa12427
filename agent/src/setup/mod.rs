//! The agents' Secret, read into what the agent works with.

#[cfg(test)]
pub mod tests;

use std::{path::Path, sync::Arc};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Secret;
use pgkeel_common::agent::{Config, FORMAT, keys};
use pgkeel_pki::Identity;
use pgkeel_platform::tls;
use rustls::{ClientConfig, ServerConfig};

use crate::files::write_private;

const CACHE: &str = "secret.json";

pub struct Setup {
    /// The Secret's resourceVersion.
    pub revision: String,
    pub config: Config,
    pub ca_bundle: String,
    pub server: Identity,
    pub peer: Identity,
    pub accept: Arc<ServerConfig>,
    pub dial: Arc<ClientConfig>,
}

impl Setup {
    pub fn read(secret: &Secret) -> anyhow::Result<Self> {
        let text = |key: &str| {
            let value = secret.data.as_ref().and_then(|data| data.get(key));
            String::from_utf8(value.with_context(|| format!("it has no key {key}"))?.0.clone())
                .ok()
                .with_context(|| format!("{key} is not text"))
        };
        let identity =
            |certificate, key| anyhow::Ok(Identity { certificate: text(certificate)?, key: text(key)? });
        // The parser's message can quote a password, so only the place is told.
        let config: Config = serde_json::from_str(&text(keys::CONFIG)?).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            anyhow::anyhow!("{} is not valid at line {line}, column {column}", keys::CONFIG)
        })?;
        ensure!(config.version <= FORMAT, "it has format {}, and this agent reads {FORMAT}", config.version);
        let (ca_bundle, peer) = (text(keys::CA)?, identity(keys::PEER_CERT, keys::PEER_KEY)?);
        Ok(Self {
            revision: secret.metadata.resource_version.clone().unwrap_or_default(),
            accept: Arc::new(tls::mutual_server(&peer, &ca_bundle)?),
            dial: Arc::new(tls::mutual_client(&peer, &ca_bundle)?),
            server: identity(keys::SERVER_CERT, keys::SERVER_KEY)?,
            config,
            ca_bundle,
            peer,
        })
    }

    /// Keeps a copy, so that a container that restarts needs no API server.
    pub fn cache(secret: &Secret, dir: &Path) -> anyhow::Result<()> {
        Ok(write_private(&dir.join(CACHE), &serde_json::to_vec(secret)?).map(drop)?)
    }

    pub fn cached(dir: &Path) -> Option<Self> {
        Self::read(&serde_json::from_slice(&std::fs::read(dir.join(CACHE)).ok()?).ok()?).ok()
    }
}

#[cfg(test)]
pub fn example_config() -> Config {
    let least = r#"{"version": 1, "instances": 3, "major": 17, "durability": "Preferred",
        "failoverEnabled": true, "failoverTimeoutSeconds": 3}"#;
    serde_json::from_str(least).unwrap()
}

#[cfg(test)]
pub fn example_setup() -> Setup {
    tests::read(&serde_json::to_string(&example_config()).unwrap())
}
