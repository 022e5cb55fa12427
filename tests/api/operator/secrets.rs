//! `spec.secrets`, against the API server's own rules for who owns a field.

use pgkeel_tests::prelude::*;

use crate::hibernates;

/// The names in one of a Secret's maps that start with `my`.
fn mine(map: &Value) -> Vec<&str> {
    map.as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| key.as_str())
        .filter(|key| key.starts_with("my"))
        .collect()
}

#[test]
fn entries_follow_the_spec_and_the_password_and_what_others_added_stays() {
    Test::new("secrets").run(async |t| {
        let entries = |value: Value| {
            let map = json!({"my-first": value, "my-second": "b"});
            json!({"secrets": {"labels": map, "annotations": map, "keys": map}})
        };
        let shop = t.cluster("shop").replicas(0).spec(entries(json!("a"))).create().await?;
        let has = async |names: &[&str]| {
            hibernates(&shop).await?;
            let secret = t.get(Kind::SECRET, "shop-app").await?;
            for map in [&secret["data"], &secret["metadata"]["labels"], &secret["metadata"]["annotations"]] {
                let mut found = mine(map);
                found.sort_unstable();
                assert_eq!(found, names);
            }
            anyhow::Ok(secret)
        };
        has(&["my-first", "my-second"]).await?;
        assert_eq!(shop.secret("superuser", "my-first").await?, "a");
        assert_eq!(mine(&t.get(Kind::SECRET, "shop-agent").await?["metadata"]["labels"]), [""; 0]);

        let own = json!({"my-own": "c"});
        t.patch(
            Kind::SECRET,
            "shop-app",
            json!({"stringData": own, "metadata": {"labels": own, "annotations": own}}),
        )
        .await?;
        shop.edit(entries(Value::Null)).await?;
        has(&["my-own", "my-second"]).await?;

        shop.edit(json!({"secrets": {"keys": {"my-second": "x://{username}:{password}@"}}})).await?;
        t.patch(Kind::SECRET, "shop-app", json!({"stringData": {"password": "a@/é"}})).await?;
        eventually("the key follows the password", async || {
            let value = shop.secret("app", "my-second").await?;
            ensure!(value == "x://app:a%40%2F%C3%A9@", "{value}");
            Ok(())
        })
        .await?;

        shop.edit(json!({"secrets": null})).await?;
        assert_eq!(has(&["my-own"]).await?["metadata"]["annotations"], own);
        assert_eq!(shop.secret("app", "password").await?, "a@/é");
        Ok(())
    });
}
