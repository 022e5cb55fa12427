//! Follows the agents' Secret. A missing or broken one leaves the last good setup applied.

use std::{path::Path, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{Cluster, ObjectWatch, RETRY};
use crate::setup::Setup;

pub struct SetupSource {
    pub current: watch::Receiver<Arc<Setup>>,
    /// Why the newest Secret is not applied.
    pub error: watch::Receiver<Option<String>>,
    doubt: Arc<Notify>,
}

impl SetupSource {
    /// Waits for the first setup: the API server's, or else the one cached in `dir`.
    pub async fn start(cluster: &Cluster, dir: &Path) -> Self {
        let secret = Arc::new(ObjectWatch::<Secret>::new(cluster.api(), cluster.me.names().agent()));
        let (mut versions, doubt) = (secret.subscribe(), Arc::new(Notify::new()));
        tokio::spawn(follow(secret, doubt.clone()));
        let (errors, dir) = (watch::Sender::new(None), dir.to_owned());
        let (error, mut cached) = (errors.subscribe(), Setup::cached(&dir));

        let first = loop {
            match timeout(2 * RETRY, next(&mut versions, &dir, &errors)).await.ok().or_else(|| cached.take())
            {
                Some(setup) => break setup,
                None => tracing::warn!("waiting for the agents' Secret"),
            }
        };
        let (setups, current) = watch::channel(Arc::new(first));
        tokio::spawn(async move {
            loop {
                setups.send_replace(Arc::new(next(&mut versions, &dir, &errors).await));
            }
        });
        Self { current, error, doubt }
    }

    /// A peer has a newer one, so the watch may be dead.
    pub fn doubt(&self) {
        self.doubt.notify_waiters();
    }
}

async fn follow(secret: Arc<ObjectWatch<Secret>>, doubt: Arc<Notify>) {
    let reread = async {
        loop {
            doubt.notified().await;
            let _doubted_again_soon = secret.read().await;
            sleep(2 * RETRY).await;
        }
    };
    tokio::join!(secret.follow(), reread);
}

async fn next(
    versions: &mut watch::Receiver<Option<Arc<Secret>>>,
    dir: &Path,
    errors: &watch::Sender<Option<String>>,
) -> Setup {
    while versions.changed().await.is_ok() {
        let Some(secret) = versions.borrow_and_update().clone() else { continue };
        match Setup::read(&secret) {
            Ok(setup) => {
                errors.send_replace(None);
                if let Err(error) = Setup::cache(&secret, dir) {
                    tracing::warn!(error = format!("{error:#}"), "cannot cache the agents' Secret");
                }
                return setup;
            }
            Err(error) => {
                let message =
                    format!("the agents' Secret cannot be used: {error:#}. The operator rewrites it");
                tracing::error!(message);
                errors.send_replace(Some(message));
            }
        }
    }
    std::future::pending().await
}
