//! What applications get from a cluster of one.

use super::*;

async fn refusal(endpoint: &Endpoint) -> Result<String> {
    Ok(format!("{:#}", endpoint.connect().await.err().context("it let the client in")?))
}

#[test]
fn clients_need_tls_and_a_password_and_passwords_follow_their_secrets() {
    Test::new("clients").run(async |t| {
        let odd = "O'Neil \"x\"; --";
        let roles =
            json!([{"name": "report"}, {"name": odd, "passwordSecretRef": {"name": "mine", "key": "word"}}]);
        let shop = t.cluster("shop").spec(json!({"roles": roles})).create().await?;
        let wait = shop.not_ready_because("PasswordMissing").await?;
        assert!(wait.contains("key word of the Secret mine"), "{wait}");
        assert_eq!(shop.condition("Durable").await?.reason, "SingleInstance");

        let app = shop.app().await?;
        let tls = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        assert_eq!(eventually("the Service leads to it", async || app.value(tls).await).await?, "t");
        let stored = "SELECT left(rolpassword, 13) FROM pg_authid WHERE rolname = 'app'";
        assert_eq!(shop.superuser().await?.value(stored).await?, "SCRAM-SHA-256");
        let plain = refusal(&Endpoint { tls: None, ..app.clone() }).await?;
        assert!(plain.contains("no encryption"), "{plain}");
        let wrong = refusal(&Endpoint { password: "wrong".into(), ..app.clone() }).await?;
        assert!(wrong.contains("password authentication failed"), "{wrong}");

        let by_uri = async |login| {
            let uri = shop.secret(login, "uri").await?;
            shop.exec("shop-0", &["psql", &uri, "-Atc", "SELECT current_user"]).await
        };
        assert_eq!((by_uri("app").await?, by_uri("role-report").await?), ("app".into(), "report".into()));

        let pods = shop.uids().await?;
        for password in ["first 'word'", "p@ss/wörd:\\"] {
            t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mine"},
                "stringData": {"word": password}}))
                .await?;
            t.patch(Kind::SECRET, "shop-app", json!({"stringData": {"password": password}})).await?;
            for user in [odd, "app"] {
                let login = Endpoint { user: user.into(), password: password.into(), ..app.clone() };
                assert_eq!(
                    eventually("the password works", async || login.value("SELECT current_user").await)
                        .await?,
                    user
                );
            }
            assert_eq!(by_uri("app").await?, "app");
        }
        assert!(refusal(&app).await?.contains("password authentication failed"));

        // New certificates reach the server and the clients' Secret, and nothing restarts.
        t.delete(Kind::SECRET, "shop-authority").await?;
        eventually("a new authority is in use", async || {
            let renewed = shop.app().await?;
            ensure!(renewed.tls != app.tls, "ca.crt is the old one");
            renewed.value("SELECT 1").await
        })
        .await?;
        shop.ready().await?;
        assert_eq!(shop.uids().await?, pods);

        let operator = [
            "logs",
            "-n",
            installation::NAMESPACE,
            "-l",
            "app.kubernetes.io/component=operator",
            "--tail=-1",
        ];
        let public = [
            kubectl(&operator).await?,
            t.kubectl(&["logs", "shop-0"]).await?,
            t.kubectl(&["get", "pgc,events,pods", "-oyaml"]).await?,
        ];
        for password in [app.password.as_str(), "p@ss/w", &shop.secret("superuser", "password").await?] {
            assert!(!public.concat().contains(password), "a password is in a log, an Event or a status");
        }
        Ok(())
    });
}

#[test]
fn a_single_instance_keeps_its_data_through_eviction_growth_hibernation_and_recreation() {
    Test::new("single").run(async |t| {
        let shop = t.cluster("shop").ready().await?;
        let app = shop.app().await?;
        eventually("it takes writes", async || app.query("CREATE TABLE kept AS SELECT 7").await).await?;
        let is_whole = async || {
            shop.ready().await?;
            let now = Endpoint { route: shop.app().await?.route, ..app.clone() };
            assert_eq!(eventually("it answers", async || now.value("TABLE kept").await).await?, "7");
            Ok::<_, anyhow::Error>(())
        };

        // What `kubectl drain` sends. The disruption budget must let the only instance go.
        let before = shop.uids().await?;
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "shop-0"}})
            .to_string();
        let path = format!("/api/v1/namespaces/{}/pods/shop-0/eviction", t.name());
        eventually("it is evicted", async || {
            t.try_kubectl(&["create", "--raw", &path, "-f", "-"], &eviction).await?.ok()
        })
        .await?;
        eventually("it has a new pod", async || {
            ensure!(shop.uids().await?.get("shop-0").is_some_and(|uid| *uid != before["shop-0"]));
            Ok(())
        })
        .await?;
        is_whole().await?;

        let before = shop.uids().await?;
        shop.edit(json!({"storage": {"size": "2Gi"}})).await?;
        is_whole().await?;
        assert_eq!(t.get(Kind::CLAIM, "data-shop-0").await?["status"]["capacity"]["storage"], "2Gi");
        assert_eq!(shop.uids().await?, before);

        t.kubectl(&["scale", "pgc/shop", "--replicas=0"]).await?;
        assert_eq!(shop.becomes("Ready", true).await?.reason, "Hibernated");
        assert_eq!(shop.pods().await?.len(), 0);
        t.kubectl(&["scale", "pgc/shop", "--replicas=1"]).await?;
        is_whole().await?;

        t.kubectl(&["delete", "pgc/shop", "--cascade=foreground"]).await?;
        assert_eq!(t.find(Kind::STATEFUL_SET, "shop").await?, None);
        t.cluster("shop").spec(json!({"storage": {"size": "2Gi"}})).create().await?;
        is_whole().await
    });
}
