//! Certificates and passwords rotate under a client that keeps writing, and nothing restarts.

use std::time::SystemTime;

use pgkeel_pki::{Certificate, Identity, Leaf, Usage};
use pgkeel_tests::ledger::Ledger;

use super::*;

const DAY: Duration = Duration::from_secs(86_400);

fn authority(name: &str, age_in_days: u32) -> Result<Identity> {
    Ok(Identity::new_ca(name, SystemTime::now() - age_in_days * DAY, 3650 * DAY)?)
}

fn issue(authority: &Identity, name: &str, usage: Usage, age_in_days: u32) -> Result<Identity> {
    let leaf = Leaf { common_name: name.into(), dns_names: vec![name.into()], usage, lifetime: 730 * DAY };
    Ok(authority.issue(&leaf, SystemTime::now() - age_in_days * DAY)?)
}

/// Waits until every instance proves `name` to a client that trusts only `authority`.
async fn shows(shop: &Cluster, authority: &str, name: &str) -> Result<()> {
    for pod in ["shop-0", "shop-1"] {
        lets_in(&Endpoint { tls: Some((authority.into(), name.into())), ..shop.direct("app", pod).await? })
            .await?;
    }
    Ok(())
}

/// An open stream would hide that the standby and the primary no longer trust each other.
async fn replication_reconnects(shop: &Cluster, primary: &str, ledger: &Ledger) -> Result<()> {
    shop.ready().await?;
    let old = shop.psql(primary, "SELECT pid FROM pg_stat_replication").await?;
    assert_eq!(shop.psql(primary, &format!("SELECT pg_terminate_backend({old})")).await?, "t");
    eventually("the standby streams over a new connection", async || {
        let new = shop.psql(primary, "SELECT pid FROM pg_stat_replication WHERE state = 'streaming'").await?;
        ensure!(!new.is_empty() && new != old, "the WAL sender is {new:?}");
        Ok(())
    })
    .await?;
    ledger.advances().await
}

#[test]
fn a_users_certificate_and_the_passwords_rotate_with_no_restart() {
    Test::new("own-tls").run(async |t| {
        let put = async |server: &Identity, root: &str| {
            put_secret(t, "mine", json!({"tls.crt": server.certificate, "tls.key": server.key, "ca.crt": root})).await
        };
        let (first, second) = (authority("first", 0)?, authority("second", 0)?);
        let host = format!("shop.{}.svc", t.name());
        put(&issue(&first, &host, Usage::Server, 0)?, &first.certificate).await?;
        let spec = json!({"tls": {"serverSecretRef": {"name": "mine"}}, "durability": "Required"});
        let (shop, roles, ledger) = t.cluster("shop").replicas(2).spec(spec).under_slow_ledger().await?;
        let (started, open) = (shop.lives().await?, shop.app().await?.connect().await?);
        shows(&shop, &first.certificate, &host).await?;

        // That authority vouches for the server, and not for a standby.
        let peer = issue(&first, "pgkeel_replication", Usage::Client, 0)?;
        let script = r#"umask 77; printf %s "$1" >/tmp/crt; printf %s "$2" >/tmp/key
            psql "host=localhost user=pgkeel_replication dbname=postgres sslmode=require sslcert=/tmp/crt sslkey=/tmp/key" \
                -c '' 2>&1 || true"#;
        let answer = shop.exec(&roles.primary, &["sh", "-c", script, "sh", &peer.certificate, &peer.key]).await?;
        assert!(answer.contains("unknown ca") || answer.contains("valid client certificate"), "{answer}");

        let next = issue(&second, &host, Usage::Server, 0)?;
        put(&Identity { key: peer.key, ..next.clone() }, &second.certificate).await?;
        let faulty = says(&shop, "Ready", &["spec.tls.serverSecretRef", "key does not belong"]).await?;
        assert_eq!(faulty.reason, "CertificateUnusable");
        shows(&shop, &first.certificate, &host).await?;

        put(&next, "").await?;
        put_secret(t, "root", json!({"root.pem": second.certificate})).await?;
        shop.edit(json!({"tls": {"caSecretRef": {"name": "root", "key": "root.pem"}}})).await?;
        shows(&shop, &second.certificate, &host).await?;
        replication_reconnects(&shop, &roles.primary, &ledger).await?;
        lets_in(&shop.app().await?).await?;

        // What most people make first: a self-signed RSA certificate, with no ca.crt.
        let make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout /tmp/key -out /tmp/crt";
        shop.exec("shop-0", &["sh", "-c", make]).await?;
        let read = async |file| anyhow::Ok(shop.exec("shop-0", &["cat", file]).await? + "\n");
        put(&Identity { certificate: read("/tmp/crt").await?, key: read("/tmp/key").await? }, "").await?;
        shop.edit(json!({"tls": {"caSecretRef": null}})).await?;
        replication_reconnects(&shop, &roles.primary, &ledger).await?;
        let password = shop.secret("app", "password").await?;
        let verified = format!("postgresql://app:{password}@localhost/app?sslmode=verify-full&sslrootcert=/tmp/crt");
        shop.exec("shop-0", &["psql", &verified, "-c", ""]).await?;

        shop.edit(json!({"tls": null})).await?;
        shows(&shop, &shop.secret("authority", "ca.crt").await?, &host).await?;
        replication_reconnects(&shop, &roles.primary, &ledger).await?;
        ledger.verify().await?;

        for login in ["app", "superuser"] {
            let old = shop.direct(login, &roles.standbys[0]).await?;
            t.patch(Kind::SECRET, &format!("shop-{login}"), json!({"stringData": {"password": "n:e\\w 'é'"}})).await?;
            lets_in(&shop.direct(login, &roles.standbys[0]).await?).await?;
            assert!(refusal(&old).await?.contains("password authentication failed"));
        }
        open.commit("CREATE TABLE still_open ()").await?;
        assert_eq!((shop.healthy().await?.term, shop.lives().await?), (roles.term, started));
        Ok(())
    });
}

#[test]
#[ignore = "waits for certificates to age: make soak-repeats"]
fn our_own_authority_and_certificates_are_renewed_before_they_expire_with_no_restart() {
    Test::new("renewal").run(async |t| {
        // A young authority does not sign yet, so the cluster starts on the old one.
        let (old, young) = (authority("old", 7 * 365)?, authority("young", 0)?);
        let keys = json!({"ca.crt": young.certificate, "ca.key": young.key,
            "previous-ca.crt": old.certificate, "previous-ca.key": old.key});
        let metadata = json!({"name": "shop-authority", "labels": {"pgkeel.dev/cluster": "shop"}});
        t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys})).await?;
        let spec = json!({"durability": "Required"});
        let (shop, roles, ledger) = t.cluster("shop").replicas(2).spec(spec).under_slow_ledger().await?;
        let (started, host) = (shop.lives().await?, shop.secret("app", "host").await?);
        let set = async |keys: Value| t.patch(Kind::SECRET, "shop-authority", json!({"stringData": keys})).await;

        // As years later: the authority and both certificates are due, and none has expired.
        let server = issue(&old, &host, Usage::Server, 700)?;
        let peer = issue(&old, "peer.pgkeel.internal", Usage::ServerAndClient, 700)?;
        set(json!({"ca.crt": old.certificate, "ca.key": old.key, "previous-ca.crt": "", "previous-ca.key": "",
            "server.crt": server.certificate, "server.key": server.key, "peer.crt": peer.certificate, "peer.key": peer.key}))
            .await?;
        eventually("every instance has the renewed ones", async || {
            let renewed = shop.secret("authority", "ca.crt").await?;
            ensure!(renewed != old.certificate && shop.secret("app", "ca.crt").await?.contains(&renewed));
            for (pod, file) in ["shop-0", "shop-1"].into_iter().flat_map(|pod| [(pod, "server.crt"), (pod, "peer.crt")]) {
                let held = shop.exec(pod, &["cat", &format!("/var/run/postgresql/pgkeel/{file}")]).await?;
                ensure!(held.trim() == shop.secret("authority", file).await?.trim(), "{pod} has another {file}");
                ensure!(Certificate::from_pem(&held)?.not_after > SystemTime::now() + 700 * DAY);
            }
            Ok(())
        })
        .await?;
        shows(&shop, &old.certificate, &host).await?;
        replication_reconnects(&shop, &roles.primary, &ledger).await?;

        // As half a year after that: the new authority takes over the signing.
        let settled = authority("settled", 181)?;
        set(json!({"ca.crt": settled.certificate, "ca.key": settled.key})).await?;
        shows(&shop, &settled.certificate, &host).await?;
        replication_reconnects(&shop, &roles.primary, &ledger).await?;
        ledger.tally_at(&shop.app().await?).await?.whole()?;
        assert_eq!((shop.healthy().await?.term, shop.lives().await?), (roles.term, started));
        Ok(())
    });
}
