//! Only a holder of the cluster's certificate is a peer.

use std::{net::IpAddr, sync::Arc, time::SystemTime};

use pgkeel_common::agent::{PEER_NAME, REPLICATION_ROLE, keys, pod::PEER_PORT};
use pgkeel_pki::{Identity, Leaf, Usage};
use pgkeel_platform::tls;
use pgkeel_tests::prelude::*;
use rustls::{AlertDescription, ClientConfig};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// The alert with which the agent refuses a client, if it does.
async fn refusal(agent: IpAddr, config: ClientConfig) -> Result<Option<AlertDescription>> {
    let socket = TcpStream::connect((agent, PEER_PORT)).await?;
    let mut stream =
        tokio_rustls::TlsConnector::from(Arc::new(config)).connect(PEER_NAME.try_into()?, socket).await?;
    // In TLS 1.3 the verdict on a client comes after its handshake. An admitted one is let go when it hangs up.
    stream.shutdown().await.ok();
    let error = tokio::time::timeout(Duration::from_secs(60), stream.read(&mut [0])).await?.err();
    Ok(match error.as_ref().and_then(|error| error.get_ref()?.downcast_ref()) {
        Some(rustls::Error::AlertReceived(alert)) => Some(*alert),
        _ => None,
    })
}

#[test]
fn a_peer_without_the_clusters_certificate_is_refused() {
    Test::new("peers").run(async |t| {
        let shop = t.cluster("shop").ready().await?;
        let (agent, ca) = (shop.container("shop-0").await?.ip, shop.secret("agent", keys::CA).await?);
        let ours = Identity {
            certificate: shop.secret("agent", keys::PEER_CERT).await?,
            key: shop.secret("agent", keys::PEER_KEY).await?,
        };
        // The same names, from another authority, as another cluster's agents have.
        let (now, lifetime) = (SystemTime::now(), Duration::from_secs(3600));
        let dns_names = vec![PEER_NAME.into()];
        let leaf =
            Leaf { common_name: REPLICATION_ROLE.into(), dns_names, usage: Usage::ServerAndClient, lifetime };
        let theirs = Identity::new_ca("another cluster", now, lifetime)?.issue(&leaf, now)?;

        assert_eq!(refusal(agent, tls::mutual_client(&ours, &ca)?).await?, None);
        assert_eq!(refusal(agent, tls::client(&ca)?).await?, Some(AlertDescription::CertificateRequired));
        assert_eq!(
            refusal(agent, tls::mutual_client(&theirs, &ca)?).await?,
            Some(AlertDescription::UnknownCA)
        );

        let replication = format!("host={agent} user={REPLICATION_ROLE} replication=true sslmode=require");
        let psql = [
            "exec",
            "shop-0",
            "--container",
            "postgres",
            "--",
            "psql",
            "-w",
            &replication,
            "-c",
            "IDENTIFY_SYSTEM",
        ];
        let complaint = t.try_kubectl(&psql, "").await?.refused()?;
        assert!(complaint.contains("requires a valid client certificate"), "{complaint}");
        Ok(())
    });
}
