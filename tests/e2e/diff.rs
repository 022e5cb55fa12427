//! What `kubectl pgkeel diff` predicts for a running cluster comes true.

use pgkeel_tests::{
    prelude::*,
    preview::{marks, predicts, with},
};

#[test]
fn diff_writes_nothing_and_its_predictions_come_true() {
    Test::new("diff").elections(1).run(async |t| {
        let cpu = |amount: Value| json!({"requests": {"cpu": amount}});
        let spec = json!({"replicas": 2, "resources": cpu(json!(0.02)), "parameters": {"work_mem": "8MB"}});
        let first = t.cluster("shop").spec(spec).manifest()?;
        t.apply(&first).await?;
        let shop = Cluster::named(t, "shop");
        shop.ready().await?;
        t.rest().await?;

        let before = marks(&shop).await?;
        predicts(t, &first, 0, "Nothing").await?;
        for (spec, impact) in [
            (json!({"parameters": {"work_mem": "8192kB"}}), "Nothing"),
            // Only the last applied manifest tells that this is a removal.
            (json!({"parameters": null}), "Reload"),
            (json!({"storage": {"size": "2Gi"}}), "Growth"),
            (json!({"replicas": 3}), "Scale"),
            (json!({"pod": {"labels": {"team": "db"}}}), "Restart"),
        ] {
            predicts(t, &with(&first, spec), 1, impact).await?;
        }
        assert_eq!(marks(&shop).await?, before);

        let resized = with(&first, json!({"resources": cpu(json!("30m"))}));
        predicts(t, &resized, 1, "Resize").await?;
        let apply = async |manifest: &Value| {
            t.apply(manifest).await?;
            shop.ready().await
        };
        let ((), replaced) = shop.witness(apply(&resized)).await?;
        assert_eq!(replaced, [""; 0]);
        for pod in shop.pods().await? {
            assert_eq!(pod["status"]["containerStatuses"][0]["resources"], cpu(json!("30m")));
        }

        let primary = shop.primary().await?;
        let restarted = with(&resized, json!({"parameters": {"shared_buffers": "64MB"}}));
        let said = predicts(t, &restarted, 1, "Restart").await?;
        let ((), replaced) = shop.witness(apply(&restarted)).await?;
        let message = text(&said["effects"][0]["message"]);
        assert!(
            message.starts_with(&format!("Replaces {},", replaced.join(", then "))),
            "{message}: {replaced:?}"
        );
        assert!(message.contains(&format!("{primary} goes last, with a switchover")), "{message}");
        assert_ne!(shop.primary().await?, primary);
        predicts(t, &restarted, 0, "Nothing").await?;

        let (primary, started) = (shop.primary().await?, "SELECT pg_postmaster_start_time()");
        let lowered = with(&restarted, json!({"parameters": {"max_connections": 50}}));
        let said = predicts(t, &lowered, 1, "Restart").await?;
        let ((), replaced) = shop.witness(apply(&lowered)).await?;
        let [first, second] = [0, 1].map(|at| text(&said["effects"][at]["message"]));
        assert!(first.starts_with(&format!("The primary {primary} restarts first, in place")), "{first}");
        assert!(
            second.starts_with(&format!("Replaces {},", replaced.join(", then "))),
            "{second}: {replaced:?}"
        );
        assert_eq!(shop.primary().await?, primary);
        assert_eq!(shop.psql(&primary, "SHOW max_connections").await?, "50");
        let later = format!("{started} > '{}'", shop.psql(&primary, started).await?);
        assert_eq!(shop.psql(&replaced[0], &later).await?, "t");
        Ok(())
    });
}
