//! Who gets through a pooler, and what its own identity can do.

use std::{sync::Arc, time::SystemTime};

use futures::future::try_join_all;
use pgkeel_common::agent::{PEER_NAME, REPLICATION_ROLE, keys, pod::PEER_PORT, pooler};
use pgkeel_pki::{Identity, Leaf, Usage};
use pgkeel_tests::sql::Route;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::*;

const ROLE: &str = r#""it's ""odd""""#;

#[test]
fn logins_rules_and_certificates_are_postgresqls_and_a_pooler_is_no_peer() {
    Test::new("pooled-logins").run(async |t| {
        let shop = t.cluster("shop").poolers(2).ready().await?;
        let traffic = shop.pooled_traffic().await?;
        let pgbouncer = shop.pgbouncer(0).await?;
        roles_made_in_sql_follow_their_passwords_and_locks(&shop).await?;
        a_cancel_request_finds_its_session_through_another_pod(&shop).await?;
        busy_pools_together_stay_within_the_pods_share(&shop).await?;
        its_certificate_neither_replicates_nor_votes(&shop).await?;
        rules_apply_to_the_clients_own_address(&shop).await?;
        new_roles_do_not_harm_server_logins_that_are_under_way(&shop).await?;
        traffic.has_no_errors().await?;
        drop(traffic);
        a_new_certificate_ends_no_session(&shop).await?;
        pgbouncer.resident_memory().context("PgBouncer has restarted").map(drop)
    });
}

async fn roles_made_in_sql_follow_their_passwords_and_locks(shop: &Cluster) -> Result<()> {
    let (admin, pooler) = (shop.superuser().await?.connect().await?, shop.pooler_at(0).await?);
    let with = |password: &str| Endpoint {
        user: r#"it's "odd""#.into(),
        password: password.into(),
        ..pooler.clone()
    };
    admin.query(&format!("create role {ROLE} login password 'first'")).await?;
    let session = gets_in(&with("first")).await?;
    is_refused(&Endpoint { tls: None, ..with("first") }, "no authentication method").await?;

    admin.query(&format!("alter role {ROLE} set work_mem = '7MB'")).await?;
    eventually("the role's setting applies", async || {
        ensure!(session.value("show work_mem").await? == "7MB");
        Ok(())
    })
    .await?;

    admin.query(&format!("alter role {ROLE} password 'second'")).await?;
    session.ends().await?;
    is_refused(&with("first"), "authentication failed").await?;
    let session = with("second").connect().await?;
    assert_eq!(session.value("select current_user").await?, with("").user);

    admin.query(&format!("alter role {ROLE} nologin")).await?;
    session.ends().await?;
    for password in ["second", ""] {
        is_refused(&with(password), "authentication failed").await?;
    }

    // A role with the name of the console's user is no administrator.
    admin.query("create role pgbouncer login password 'mine'").await?;
    let namesake = Endpoint { user: "pgbouncer".into(), password: "mine".into(), ..pooler };
    assert_eq!(gets_in(&namesake).await?.value("select current_user").await?, "pgbouncer");
    is_refused(&Endpoint { database: "pgbouncer".into(), ..namesake }, "login rejected").await
}

async fn a_cancel_request_finds_its_session_through_another_pod(shop: &Cluster) -> Result<()> {
    let session = shop.pooler_at(0).await?.connect().await?;
    let Route::Direct(other) = shop.pooler_at(1).await?.route else { bail!("this needs the lab") };
    // One that comes before its statement does nothing.
    let cancel = eventually("the statement is cancelled", async || -> Result<()> {
        session.cancel_at(other).await?;
        bail!("it still runs")
    });
    let error = tokio::select! {
        ended = session.query("select pg_sleep(600)") => ended.err().context("it was not cancelled")?,
        failed = cancel => return failed,
    };
    ensure!(format!("{error:#}").contains("canceling statement due to user request"), "{error:#}");
    Ok(())
}

/// Each alone is within PgBouncer's own limits, and together they would take 60 of this pod's 43 connections.
async fn busy_pools_together_stay_within_the_pods_share(shop: &Cluster) -> Result<()> {
    let (admin, pooler) = (shop.superuser().await?.connect().await?, shop.pooler_at(1).await?);
    let mut sessions = Vec::new();
    for tenant in ["one", "two", "three"] {
        admin.query(&format!("create role {tenant} login password 'x'")).await?;
        admin.query(&format!("create database {tenant}")).await?;
        let login =
            Endpoint { user: tenant.into(), password: "x".into(), database: tenant.into(), ..pooler.clone() };
        for _ in 0..21 {
            sessions.push(gets_in(&login).await?);
        }
    }
    let load = try_join_all(sessions.iter().map(async |session| -> Result<()> {
        loop {
            session.query("select pg_sleep(0.3)").await?;
        }
    }));
    let held = "select count(*) from pg_stat_activity where usename in ('one', 'two', 'three')";
    let fits = async || {
        let count: u32 = admin.value(held).await?.parse()?;
        ensure!((30..=43).contains(&count), "they hold {count}");
        Ok(())
    };
    let stays = eventually("they share the connections", async || {
        consistently(Duration::from_secs(2), "they fit", &fits).await
    });
    tokio::select! {
        failed = load => failed.map(drop),
        stayed = stays => stayed,
    }
}

/// With no lifetime for server connections, one is nearly always in its TLS handshake when PgBouncer reloads.
async fn new_roles_do_not_harm_server_logins_that_are_under_way(shop: &Cluster) -> Result<()> {
    let (admin, pooler) = (shop.superuser().await?.connect().await?, shop.pooler_at(0).await?);
    let set_lifetime = async |to: Value| {
        shop.edit_and_wait(json!({"pooler": {"parameters": {"server_lifetime": to}}})).await
    };
    set_lifetime(json!(0)).await?;
    let session = pooler.connect().await?;
    let load = async {
        loop {
            session.query("select 1").await?;
        }
    };
    let roles = async {
        for user in ["four", "five", "six", "seven"] {
            admin.query(&format!("create role {user} login password 'x'")).await?;
            gets_in(&Endpoint { user: user.into(), password: "x".into(), ..pooler.clone() }).await?;
        }
        set_lifetime(Value::Null).await.map(drop)
    };
    tokio::select! {
        failed = load => failed,
        done = roles => done,
    }
}

async fn its_certificate_neither_replicates_nor_votes(shop: &Cluster) -> Result<()> {
    let (t, address) = (&shop.namespace, shop.container("shop-0").await?.ip);
    let secret = async |key| shop.secret("pooler", key).await;
    let own = Identity {
        certificate: secret(pooler::keys::CLIENT_CERT).await?,
        key: secret(pooler::keys::CLIENT_KEY).await?,
    };
    let script = format!(
        r#"umask 077; printf %s "$1" >/tmp/crt; printf %s "$2" >/tmp/key
        psql -w "host={address} user={REPLICATION_ROLE} replication=true sslcert=/tmp/crt sslkey=/tmp/key" -c IDENTIFY_SYSTEM"#
    );
    let psql =
        ["exec", "shop-0", "-c", "postgres", "--", "sh", "-c", &script, "sh", &own.certificate, &own.key];
    let complaint = t.try_kubectl(&psql, "").await?.refused()?;
    ensure!(complaint.contains("certificate authentication failed"), "{complaint}");

    // A peer that asks for this file gets it. A pooler is only ever told who serves.
    let config = pgkeel_platform::tls::mutual_client(&own, &secret(keys::CA).await?)?;
    let socket = TcpStream::connect((address, PEER_PORT)).await?;
    let mut link =
        tokio_rustls::TlsConnector::from(Arc::new(config)).connect(PEER_NAME.try_into()?, socket).await?;
    link.write_all(
        format!("{}\n", json!({"version": 1, "address": address, "file": "PG_VERSION"})).as_bytes(),
    )
    .await?;
    let answer: Value =
        serde_json::from_str(&BufReader::new(link).lines().next_line().await?.context("no answer")?)?;
    ensure!(answer["serves"] == false && answer["logins"].is_null(), "{answer}");

    let may = async |what: &str| {
        let account = format!("--as=system:serviceaccount:{}:shop-pooler", t.name());
        let args: Vec<_> = ["auth", "can-i", &account].into_iter().chain(what.split(' ')).collect();
        anyhow::Ok(t.try_kubectl(&args, "").await?.success)
    };
    ensure!(may("get secret/shop-pooler").await?);
    for what in
        ["get secret/shop-agent", "patch configmap/shop-leader", "patch pod/shop-0", "patch service/shop"]
    {
        ensure!(!may(what).await?, "a pooler may {what}");
    }
    let account = format!("--as=system:serviceaccount:{}:shop-pooler", t.name());
    let image = t
        .try_kubectl(&["set", "image", &account, "pod/shop-pooler-0", "pgbouncer=other"], "")
        .await?
        .refused()?;
    ensure!(image.contains("spec: a pgkeel agent may change only"), "{image}");
    Ok(())
}

/// No rule admits the poolers' addresses.
async fn rules_apply_to_the_clients_own_address(shop: &Cluster) -> Result<()> {
    let pooler = shop.pooler_at(0).await?;
    let mine = shop.direct("app", "shop-0").await?.value("select host(inet_client_addr())").await?;
    let through_service = shop.app().await?.value("select host(inet_client_addr())").await?;
    let pooled = shop.pooler().await?.connect().await?;
    let lab = "10.77.0.0/24";
    ensure!(
        [&mine, &through_service].iter().all(|it| it.starts_with("10.77.0.")),
        "{mine}, {through_service}"
    );
    let hba =
        [format!("host all pgbouncer {mine}/32 reject"), format!("hostssl all all {lab} scram-sha-256")];
    shop.edit_and_wait(json!({"hba": hba})).await?;
    is_refused(
        &Endpoint { user: "pgbouncer".into(), password: "mine".into(), ..pooler.clone() },
        "login rejected",
    )
    .await?;

    // This role has no server connection yet.
    let admin = shop.superuser().await?;
    let admin = Endpoint { user: admin.user, password: admin.password, ..pooler };
    let seen = admin.value("select host(inet_client_addr())").await?;
    assert_eq!(seen, shop.pooler_container(0).await?.ip.to_string());
    pooled.value("select 1").await.map(drop)
}

async fn a_new_certificate_ends_no_session(shop: &Cluster) -> Result<()> {
    let (t, pooler) = (&shop.namespace, shop.pooler_at(0).await?);
    let (session, now, lifetime) = (pooler.connect().await?, SystemTime::now(), Duration::from_secs(86_400));
    let dns_names = ["shop", "shop-pooler"].map(|name| format!("{name}.{}.svc", t.name())).to_vec();
    let (ca, name) = (Identity::new_ca("mine", now, 2 * lifetime)?, dns_names[1].clone());
    let server =
        ca.issue(&Leaf { common_name: "shop".into(), dns_names, usage: Usage::Server, lifetime }, now)?;
    let data = json!({"tls.crt": server.certificate, "tls.key": server.key, "ca.crt": ca.certificate});
    t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mine"}, "stringData": data}))
        .await?;
    shop.edit_and_wait(json!({"tls": {"serverSecretRef": {"name": "mine"}}})).await?;

    let trusting = Endpoint { tls: Some((ca.certificate, name)), ..pooler };
    assert_eq!(trusting.value("select 1").await?, "1");
    shop.psql(
        "shop-0",
        "select pg_terminate_backend(pid, 60000) from pg_stat_activity where usename = 'app'",
    )
    .await?;
    session.value("select 1").await.map(drop)
}
