//! `bootstrap.initdb`.

use super::*;

#[test]
fn the_first_sql_runs_once_whatever_went_wrong_before() {
    Test::new("first-sql").elections(1).run(async |t| {
        let initdb = json!({"encoding": "LATIN1", "locale": "C", "sqlConfigMapRef": {"name": "first"}});
        let spec = json!({"bootstrap": {"initdb": initdb}, "databases": [{"name": "sales", "owner": "Zoë"}],
            "roles": [{"name": "Zoë", "passwordSecretRef": {"name": "zoe"}}]});
        put_secret(t, "zoe", json!({"password": "sésame"})).await?;
        let shop = t.cluster("shop").replicas(2).spec(spec).create().await?;
        let missing = says(&shop, "Ready", &["sqlConfigMapRef: ConfigMap first does not exist"]).await?;
        assert_eq!(missing.reason, "InitialiseFailed");

        // It would fail on data that an earlier attempt has left, and it cannot run in one transaction.
        let first = "CREATE TABLE runs (word text);\nCOPY runs FROM stdin;\ncafé\n\\.\nVACUUM runs;\n\
            GRANT SELECT ON runs TO app;\n\\connect sales\nCREATE TABLE orders ();";
        let put = async |last: &str| put_config_map(t, "first", json!({"2.sql": last, "1.sql": first})).await;
        put("SELECT 1;\nINSERT INTO nowhere VALUES ('hush-hush');").await?;
        let failed =
            says(&shop, "Ready", &["key 2.sql", "line 2", "relation \"nowhere\" does not exist"]).await?;
        assert!(!(failed.message + &t.kubectl(&["logs", "shop-0"]).await?).contains("hush-hush"));
        assert!(!shop.condition("Available").await?.holds);

        put("SELECT pg_sleep(3600);").await?;
        eventually("the second script is running", async || {
            ensure!(
                shop.psql("shop-0", "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").await?
                    == "1"
            );
            Ok(())
        })
        .await?;
        put("INSERT INTO runs VALUES ('done');").await?;
        eventually("the agents have the last version", async || {
            ensure!(shop.secret("agent", "config.json").await?.contains("'done'"));
            Ok(())
        })
        .await?;
        t.delete(Kind::POD, "shop-0").await?;
        let roles = shop.healthy().await?;

        let words = "SELECT string_agg(word, ' ') FROM runs";
        let app = shop.app().await?;
        assert_eq!(app.value(words).await?, "café done");
        assert_eq!(shop.direct("app", &roles.standbys[0]).await?.value(words).await?, "café done");
        let zoe = Endpoint {
            user: "Zoë".into(),
            password: "sésame".into(),
            database: "sales".into(),
            ..app.clone()
        };
        let made = "SELECT concat_ws(' ', pg_encoding_to_char(encoding), datcollate, 'orders'::regclass) \
            FROM pg_database WHERE datname = current_database()";
        assert_eq!(zoe.value(made).await?, "LATIN1 C orders");

        t.delete(Kind::CONFIG_MAP, "first").await?;
        shop.switch_to(&roles.standbys[0]).await?;
        assert_eq!(app.value(words).await?, "café done");
        Ok(())
    });
}
