//! Azure Blob Storage, as Azurite emulates it.

use std::net::Ipv4Addr;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use pgkeel_common::{
    agent::backup::{AzureContainer, AzureCredential, Location},
    reason::Reason,
};

use crate::{
    azurite::{ACCOUNT, Azurite, KEY},
    minio::which,
    refusal, serves_an_archive,
};

/// For the container, as the portal shows it.
fn sas_token(permissions: &str) -> AzureCredential {
    let (expiry, version) = ("2100-01-01T00:00:00Z", "2022-11-02");
    let signed =
        format!("{permissions}\n\n{expiry}\n/blob/{ACCOUNT}/backups\n\n\n\n{version}\nc\n\n\n\n\n\n\n");
    let signature = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, &BASE64_STANDARD.decode(KEY).unwrap()),
        signed.as_bytes(),
    );
    let signature = BASE64_STANDARD.encode(signature).replace('+', "%2B").replace('=', "%3D");
    AzureCredential::SasToken(
        format!("?sp={permissions}&se={expiry}&sv={version}&sr=c&sig={signature}\n").into(),
    )
}

#[tokio::test]
async fn a_container_holds_an_archive_and_a_wrong_key_or_name_is_told() {
    let azurite = Azurite::start(&which("azurite"), Ipv4Addr::LOCALHOST.into()).await.unwrap();
    let location = |container: &str, prefix: &str, credential| {
        Location::Azure(AzureContainer {
            account: ACCOUNT.into(),
            container: container.into(),
            prefix: Some(prefix.into()),
            endpoint: Some(format!("{}/", azurite.endpoint)),
            credential: Some(credential),
            authorities: None,
        })
    };
    let key = |key: String| AzureCredential::AccountKey(key.into());
    serves_an_archive(&location("backups", "/by key/", key(KEY.into()))).await;
    serves_an_archive(&location("backups", "by-token", sas_token("rcwdl"))).await;
    for (container, credential, reason) in [
        ("backups", key(BASE64_STANDARD.encode("wrong")), Reason::CredentialsRefused),
        ("backups", sas_token("rl"), Reason::CredentialsRefused),
        ("nowhere", key(KEY.into()), Reason::BucketMissing),
    ] {
        assert_eq!(refusal(&location(container, "refused", credential)).await.reason(), reason);
    }
}
