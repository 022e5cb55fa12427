//! Servers that are nearly S3. Their answers are as their makers document them.

use std::{env, process::Command};

use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair, KeySize},
};
use axum::http::{Method, StatusCode, header, request::Parts};
use base64::prelude::{BASE64_STANDARD, Engine};
use pgkeel_common::{
    agent::backup::{Bucket, GcsBucket, Location},
    api::Addressing,
    reason::Reason,
};
use pgkeel_repository::Repository;
use serde_json::json;

use crate::{
    minio::{DOMAIN, bucket},
    proxy::Proxy,
    refusal, serves_an_archive,
};

#[tokio::test]
async fn googles_s3_interface_has_no_bulk_delete_and_ignores_if_none_match() {
    let proxy = Proxy::start(|request| {
        if request.headers.remove(header::IF_NONE_MATCH).is_some() {
            request.headers.remove(header::AUTHORIZATION);
        }
        let is_bulk = request.method == Method::POST && request.uri.query() == Some("delete");
        // Unlike S3, it also minds the removal of what is not there.
        let is_absent = request.method == Method::DELETE && request.uri.path().ends_with("00000000.zst");
        (is_bulk.then_some((StatusCode::BAD_REQUEST, "InvalidArgument")))
            .or(is_absent.then_some((StatusCode::NOT_FOUND, "NoSuchKey")))
    })
    .await;
    serves_an_archive(&Location::S3(bucket(proxy.address))).await;
    assert_eq!(*proxy.refusals.lock(), ["NoSuchKey"]);
}

#[tokio::test]
async fn backblaze_refuses_if_none_match_and_is_not_asked_again() {
    let proxy = Proxy::start(|request| {
        request
            .headers
            .contains_key(header::IF_NONE_MATCH)
            .then_some((StatusCode::NOT_IMPLEMENTED, "NotImplemented"))
    })
    .await;
    serves_an_archive(&Location::S3(bucket(proxy.address))).await;
    // The first of four new objects is tried four times, as for any server error.
    assert_eq!(*proxy.refusals.lock(), ["NotImplemented"; 4]);
}

/// No DNS knows the bucket's host, so a child process reaches it with the proxy as its HTTP proxy.
#[tokio::test]
async fn a_store_that_refuses_path_style_says_so_and_works_virtual_hosted() {
    const IS_CHILD: &str = "PGKEEL_TEST_BEHIND_PROXY";
    if env::var_os(IS_CHILD).is_some() {
        let message = refusal(&Location::S3(bucket(DOMAIN))).await.to_string();
        assert!(message.ends_with("Set its addressing to VirtualHosted"), "{message}");
        let hosted = Bucket { addressing: Some(Addressing::VirtualHosted), ..bucket(DOMAIN) };
        return serves_an_archive(&Location::S3(hosted)).await;
    }
    let proxy = Proxy::start(|request| {
        let is_hosted = request.headers[header::HOST] == format!("backups.{DOMAIN}");
        (!is_hosted).then_some((StatusCode::FORBIDDEN, "SecondLevelDomainForbidden"))
    })
    .await;
    let mut child = tokio::process::Command::from(Command::new(env::current_exe().unwrap()));
    child.arg("refuses_path_style").env_clear().env(IS_CHILD, "1");
    assert!(child.env("http_proxy", format!("http://{}", proxy.address)).status().await.unwrap().success());
    assert_eq!(*proxy.refusals.lock(), ["SecondLevelDomainForbidden"]);
}

/// GCS's own interface is S3's with other headers. This shows how its client is set up, and nothing of Google.
#[tokio::test]
async fn the_gcs_client_signs_its_own_token_and_stores_an_archive() {
    fn as_s3(request: &mut Parts) -> Option<(StatusCode, &'static str)> {
        if request.headers.remove("x-goog-if-generation-match").is_some() {
            request.headers.insert(header::IF_NONE_MATCH, "*".parse().unwrap());
        }
        let path = [("%2E", "."), ("%2F", "/"), ("%2D", "-")].iter();
        request.uri =
            path.fold(request.uri.to_string(), |uri, (code, sign)| uri.replace(code, sign)).parse().unwrap();
        let token = request.headers.remove(header::AUTHORIZATION);
        let has_token = token.is_some_and(|token| token.as_bytes().starts_with(b"Bearer ey"));
        (!has_token).then_some((StatusCode::UNAUTHORIZED, "AuthenticationRequired"))
    }
    let proxy = Proxy::start(as_s3).await;
    let location = |key: String| {
        let (prefix, endpoint) = (Some("shop".into()), Some(format!("http://{}", proxy.address)));
        Location::Gcs(GcsBucket { name: "backups".into(), prefix, endpoint, key: Some(key.into()) })
    };
    let der = KeyPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap();
    let pem = format!(
        "-----BEGIN {0}-----\n{1}\n-----END {0}-----\n",
        "PRIVATE KEY",
        BASE64_STANDARD.encode(der.as_ref())
    );
    let key = json!({"private_key": pem, "private_key_id": "1", "client_email": "test@example.com"});
    serves_an_archive(&location(key.to_string())).await;

    let error = Repository::open(&location("\"hush\"".into())).await.err().unwrap();
    assert_eq!(error.reason(), Reason::RepositoryUnavailable);
    assert!(error.to_string().contains("service account's key") && !error.to_string().contains("hush"));
}
