//! A test's own folder on the lab's S3 server, as a cluster's spec names it and as objects.

use std::{fs, net::SocketAddr};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use object_store::{
    Certificate, ClientOptions, ObjectStore, ObjectStoreExt,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{link::Link, namespace::Namespace, settings::settings};

pub const BUCKET: &str = "backups";
/// A bucket of the plain server whose quota leaves room for nothing.
pub const FULL_BUCKET: &str = "full";
/// The Secret that holds the key and the CA.
pub const SECRET: &str = "s3";

/// What `lab s3` wrote.
#[derive(Deserialize)]
pub struct Server {
    pub http: SocketAddr,
    pub https: SocketAddr,
    /// Its name in DNS, and in the certificate.
    pub name: String,
    pub id: String,
    pub secret: String,
    pub ca: String,
}

impl Server {
    pub fn of_lab() -> Result<Self> {
        let file = fs::read(settings()?.s3()?).context("the lab has no S3 server. Run `make fixtures`")?;
        Ok(serde_json::from_slice(&file)?)
    }
}

pub struct Bucket {
    pub server: Server,
    pub endpoint: String,
    pub prefix: String,
    store: AmazonS3,
}

impl Bucket {
    /// A folder on the server that speaks plain HTTP. The namespace gets the key.
    pub async fn plain(namespace: &Namespace) -> Result<Self> {
        Self::open(namespace, |server| format!("http://{}:{}", server.name, server.http.port())).await
    }

    /// A folder on the server that has a private CA. The namespace gets the key and the CA.
    pub async fn secure(namespace: &Namespace) -> Result<Self> {
        Self::open(namespace, |server| format!("https://{}:{}", server.name, server.https.port())).await
    }

    /// Like `plain`, but clusters reach it over a link that the test controls. The test's own requests go round it.
    pub async fn over_link(namespace: &Namespace) -> Result<(Self, Link)> {
        let direct = Self::plain(namespace).await?;
        let link = Link::to(direct.server.http).await?;
        Ok((
            Self { endpoint: format!("http://{}:{}", direct.server.name, link.address.port()), ..direct },
            link,
        ))
    }

    async fn open(namespace: &Namespace, endpoint: impl FnOnce(&Server) -> String) -> Result<Self> {
        let server = Server::of_lab()?;
        let endpoint = endpoint(&server);
        let options = ClientOptions::new()
            .with_allow_http(true)
            .with_no_system_certificates(true)
            .with_root_certificate(Certificate::from_pem(server.ca.as_bytes())?);
        let store = AmazonS3Builder::new()
            .with_client_options(options)
            .with_endpoint(&endpoint)
            .with_bucket_name(BUCKET)
            .with_access_key_id(&server.id)
            .with_secret_access_key(&server.secret)
            .build()?;
        let bucket = Self { server, endpoint, prefix: namespace.name().to_owned(), store };
        bucket.grant(namespace).await?;
        Ok(bucket)
    }

    /// Writes the Secret that `repository` refers to.
    pub async fn grant(&self, namespace: &Namespace) -> Result<()> {
        let Server { id, secret, ca, .. } = &self.server;
        let keys = json!({"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": secret, "ca.crt": ca});
        let object =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "stringData": keys});
        namespace.apply(object).await
    }

    /// The value of `spec.backup.repository`.
    pub fn repository(&self) -> Value {
        let mut s3 = json!({"bucket": BUCKET, "prefix": self.prefix, "endpoint": self.endpoint,
            "credentialsSecretRef": {"name": SECRET}});
        if self.endpoint.starts_with("https:") {
            s3["caSecretRef"] = json!({"name": SECRET});
        }
        json!({"s3": s3})
    }

    /// Every object's path below the test's folder, in order.
    pub async fn list(&self) -> Result<Vec<String>> {
        let objects: Vec<_> = self.store.list(Some(&Path::from(self.prefix.as_str()))).try_collect().await?;
        let below = |path: &str| Some(path.split_once('/')?.1.to_owned());
        let mut paths: Vec<_> = objects.iter().filter_map(|object| below(object.location.as_ref())).collect();
        paths.sort();
        Ok(paths)
    }

    /// The size of all objects below a directory.
    pub async fn bytes(&self, dir: &str) -> Result<u64> {
        let objects: Vec<_> = self.store.list(Some(&self.path(dir))).try_collect().await?;
        Ok(objects.iter().map(|object| object.size).sum())
    }

    /// Removes all objects below a directory.
    pub async fn clear(&self, dir: &str) -> Result<()> {
        let paths = self.store.list(Some(&self.path(dir))).map_ok(|object| object.location);
        Ok(self.store.delete_stream(Box::pin(paths)).map_ok(drop).try_collect().await?)
    }

    /// Whether an object was a multipart upload, which its ETag tells.
    pub async fn came_in_parts(&self, path: &str) -> Result<bool> {
        Ok(self.store.head(&self.path(path)).await?.e_tag.is_some_and(|tag| tag.contains('-')))
    }

    pub async fn get(&self, path: &str) -> Result<Vec<u8>> {
        Ok(self.store.get(&self.path(path)).await?.bytes().await?.into())
    }

    pub async fn put(&self, path: &str, content: Vec<u8>) -> Result<()> {
        self.store.put(&self.path(path), content.into()).await?;
        Ok(())
    }

    pub async fn remove(&self, path: &str) -> Result<()> {
        Ok(self.store.delete(&self.path(path)).await?)
    }

    fn path(&self, path: &str) -> Path {
        Path::from(format!("{}/{path}", self.prefix))
    }
}
