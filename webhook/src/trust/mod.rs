//! Keeps the API server able to trust this pod.
//!
//! Each pass reads the two webhook configurations and the Secret, and fixes whatever differs from what they
//! should be. Every replica does so, and each write carries the resourceVersion that it was decided on.
//! The rule that keeps renewals invisible: a CA is published before anything signed by it is served.

mod ca;
mod provided;
mod registration;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, stream};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use parking_lot::RwLock;
use pgkeel_pki::{self as pki, Certificate, Identity, Leaf, Usage};
use pgkeel_platform::tls;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::ca::Ca;
use self::registration::Registrations;
use crate::Settings;

/// How long the API servers get to see a new bundle before we rely on it.
const SETTLE: Duration = Duration::from_secs(2);
const PASS_DEADLINE: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(1);

/// What this pod shows to clients.
#[derive(Debug, Default)]
pub struct ServedCertificate {
    key: RwLock<Option<Arc<CertifiedKey>>>,
    trusted: AtomicBool,
}

impl ServedCertificate {
    pub fn is_trusted(&self) -> bool {
        self.trusted.load(Ordering::Relaxed)
    }
}

impl ResolvesServerCert for ServedCertificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.key.read().clone()
    }
}

pub fn acceptor(served: Arc<ServedCertificate>) -> Result<TlsAcceptor, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(served);
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// A certificate, and the CAs of which a bundle needs one to vouch for it.
#[derive(Clone, Debug, PartialEq)]
struct Credential {
    identity: Identity,
    anchors: Vec<String>,
}

impl Credential {
    fn leaf(&self) -> Result<Certificate, pki::Error> {
        Certificate::from_pem(&self.identity.certificate)
    }
}

struct CertificateManager<'a> {
    settings: &'a Settings,
    served: &'a ServedCertificate,
    secrets: Api<Secret>,
    registrations: Registrations,
    current: Option<Credential>,
    /// The CA of `current`, if we issued it.
    signer: Option<Ca>,
}

pub async fn keep(client: Client, settings: &Settings, served: &ServedCertificate) -> Infallible {
    let secrets = Api::namespaced(client.clone(), &settings.namespace);
    let registrations = Registrations::new(client, &settings.configuration);
    let secret = settings.certificate_secret.as_ref().unwrap_or(&settings.authority_secret);
    let watches = registrations.apis().map(|api| changes(api, &settings.configuration));
    let mut changes = stream::select_all(watches.chain([changes(secrets.clone(), secret)])).ready_chunks(64);
    // Often enough for any renewal, and to outlast a watch that died silently.
    let period =
        Duration::from_secs(settings.certificate_seconds.min(settings.authority_seconds).min(900)) / 15;

    let mut manager =
        CertificateManager { settings, served, secrets, registrations, current: None, signer: None };
    let mut last_error = String::new();
    loop {
        let outcome = timeout(PASS_DEADLINE, manager.pass())
            .await
            .unwrap_or_else(|_| Err(anyhow!("the API server is silent")));
        // Losing a write to the other replica is the ordinary course of things.
        let lost_race = matches!(
            outcome.as_ref().map_err(anyhow::Error::downcast_ref),
            Err(Some(kube::Error::Api(status))) if status.code == 409
        );
        let error = outcome.err().map(|error| format!("{error:#}")).unwrap_or_default();
        if !error.is_empty() && !lost_race && error != last_error {
            tracing::warn!(error, "cannot bring the certificate and its trust up to date");
        }
        let _ = timeout(if error.is_empty() { period } else { RETRY }, changes.next()).await;
        last_error = error;
        // Bounds the rate of writes if something else keeps overwriting ours.
        sleep(Duration::from_millis(100)).await;
    }
}

/// Yields whenever the named object may have changed.
fn changes<K>(api: Api<K>, name: &str) -> stream::BoxStream<'static, ()>
where
    K: Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    watcher(api, config).default_backoff().map(drop).boxed()
}

fn text_data(secret: Option<&Secret>) -> BTreeMap<String, String> {
    let entries = secret.into_iter().flat_map(|secret| secret.data.iter().flatten());
    entries.map(|(key, value)| (key.clone(), String::from_utf8_lossy(&value.0).into_owned())).collect()
}

impl CertificateManager<'_> {
    async fn pass(&mut self) -> Result<()> {
        // Before the Secret, so that a bundle is never replaced on the strength of an older Secret.
        let registered = self.registrations.read().await?;
        if let Some(current) = &self.current {
            let valid = current.leaf().is_ok_and(|leaf| leaf.is_valid_at(SystemTime::now()));
            self.served.trusted.store(valid && registered.trusts(&current.anchors), Ordering::Relaxed);
        }

        let (next, signer) = match &self.settings.certificate_secret {
            None => {
                let authorities = self.own_cas().await?;
                let bundle: Vec<_> =
                    authorities.iter().map(|authority| authority.identity.certificate.clone()).collect();
                self.registrations.publish(&registered, &bundle, |found| found == bundle).await?;
                let signer = ca::signer(&authorities, SystemTime::now()).context("there is no authority")?;
                (self.issue(signer)?, Some(signer.clone()))
            }
            Some(name) => {
                let secret =
                    self.secrets.get_opt(name).await.context("cannot read the certificate's Secret")?;
                let next =
                    provided::read(&text_data(secret.as_ref()), &self.settings.dns_name(), SystemTime::now());
                // The certificate in use stays trusted, also while the Secret is unusable.
                let both = self.current.iter().chain(&next).flat_map(|credential| credential.anchors.clone());
                let bundle: Vec<_> = both.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
                let holds_all = |found: &[String]| bundle.iter().all(|anchor| found.contains(anchor));
                self.registrations.publish(&registered, &bundle, holds_all).await?;
                (next.with_context(|| format!("Secret {name}"))?, None)
            }
        };

        if self.current.as_ref() != Some(&next) {
            if self.current.is_none() {
                registered.require_both()?;
            }
            if self.current.as_ref().is_none_or(|current| current.anchors != next.anchors) {
                sleep(SETTLE).await;
            }
            let key = Arc::new(tls::certified_key(&next.identity)?);
            *self.served.key.write() = Some(key);
            crate::metrics::note_certificate(next.leaf()?.not_after);
            let expires = next.leaf()?.not_after.duration_since(SystemTime::now()).unwrap_or_default();
            tracing::info!(expires_in_seconds = expires.as_secs(), "serving a new certificate");
            (self.current, self.signer) = (Some(next), signer);
        }
        self.served.trusted.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// The shared CAs, once the Secret holds what it should.
    async fn own_cas(&self) -> Result<Vec<Ca>> {
        let name = &self.settings.authority_secret;
        let secret = self.secrets.get_opt(name).await.context("cannot read the authorities' Secret")?;
        let stored = text_data(secret.as_ref());
        let lifetime = Duration::from_secs(self.settings.authority_seconds);
        let wanted = ca::renew(ca::decode(&stored), self.signer.as_ref(), SystemTime::now(), lifetime)?;
        let data = ca::encode(&wanted);
        if data != stored {
            let exists = secret.is_some();
            let mut secret = secret.unwrap_or_default();
            secret.metadata.name = Some(name.clone());
            secret
                .metadata
                .labels
                .get_or_insert_default()
                .insert("app.kubernetes.io/name".into(), "pgkeel".into());
            secret.data =
                Some(data.into_iter().map(|(key, text)| (key, ByteString(text.into_bytes()))).collect());
            let params = PostParams::default();
            let written = if exists {
                self.secrets.replace(name, &params, &secret).await
            } else {
                self.secrets.create(&params, &secret).await
            };
            written.context("cannot write the authorities' Secret")?;
            tracing::info!(authorities = wanted.len(), "stored the authorities");
        }
        Ok(wanted)
    }

    /// The certificate to serve: the current one, while it is fresh and by `signer`. Its key never leaves the pod.
    fn issue(&self, signer: &Ca) -> Result<Credential> {
        let now = SystemTime::now();
        let anchors = vec![signer.identity.certificate.clone()];
        if let Some(current) = self.current.as_ref().filter(|current| current.anchors == anchors)
            && current.leaf().is_ok_and(|leaf| leaf.is_valid_at(now) && now < leaf.renew_at())
        {
            return Ok(current.clone());
        }
        let leaf = Leaf {
            common_name: self.settings.service.clone(),
            dns_names: vec![self.settings.dns_name()],
            usage: Usage::Server,
            lifetime: Duration::from_secs(self.settings.certificate_seconds),
        };
        Ok(Credential { identity: signer.identity.issue(&leaf, now)?, anchors })
    }
}
