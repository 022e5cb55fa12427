//! Azure Blob Storage, as Azurite emulates it in memory. It ends when it is dropped.

use std::{
    net::{IpAddr, TcpListener},
    path::Path,
    process::Stdio,
    time::Duration,
};

use anyhow::{Result, ensure};
use axum::http::{Request, header};
use object_store::{
    ClientOptions,
    azure::{AzureAccessKey, AzureAuthorizer, AzureCredential},
    client::{HttpConnector, HttpRequestBody, ReqwestConnector},
};
use tokio::process::{Child, Command};

pub const ACCOUNT: &str = "test";
/// "only-for-this-test", in Base64.
pub const KEY: &str = "b25seS1mb3ItdGhpcy10ZXN0";
/// It exists, and is empty.
pub const CONTAINER: &str = "backups";

pub struct Azurite {
    pub endpoint: String,
    _process: Child,
}

impl Azurite {
    /// `program` is what `lab which azurite` prints, and `ip` is this machine's.
    pub async fn start(program: &Path, ip: IpAddr) -> Result<Self> {
        let address = TcpListener::bind((ip, 0))?.local_addr()?;
        let mut process = Command::new(program)
            .args(["--silent", "--inMemoryPersistence", "--blobHost", &ip.to_string()])
            .args(["--blobPort", &address.port().to_string()])
            .env_clear()
            .env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{KEY}"))
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let endpoint = format!("http://{address}/{ACCOUNT}");
        let client = ReqwestConnector::default().connect(&Self::client_options())?;
        let key = AzureCredential::AccessKey(AzureAccessKey::try_new(KEY)?);
        loop {
            let create = Request::put(format!("{endpoint}/{CONTAINER}?restype=container"));
            let mut create = create.header(header::CONTENT_LENGTH, 0).body(HttpRequestBody::empty())?;
            AzureAuthorizer::new(&key, ACCOUNT).try_authorize(&mut create)?;
            if let Ok(answer) = client.execute(create).await {
                ensure!(answer.status().is_success(), "Azurite makes no container: {answer:?}");
                return Ok(Self { endpoint, _process: process });
            }
            ensure!(process.try_wait()?.is_none(), "Azurite has ended");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn client_options() -> ClientOptions {
        ClientOptions::new().with_allow_http(true).with_no_system_certificates(true)
    }
}
