//! What others may change in the StatefulSet's template.

use pgkeel_tests::installation::{NAMESPACE, OPERATOR};
use pgkeel_tests::prelude::*;

use crate::hibernates;

#[test]
fn others_may_ask_for_a_restart_in_the_template_and_change_nothing_else() {
    Test::new("template").run(async |t| {
        let shop = t.cluster("shop").replicas(0).create().await?;
        hibernates(&shop).await?;
        let patch = async |spec: Value, flag: &str| {
            let patch = json!({"spec": spec}).to_string();
            t.try_kubectl(&["patch", "statefulset/shop", "--patch", &patch, flag], "").await
        };
        let annotated = |key: &str| json!({"template": {"metadata": {"annotations": {key: "1"}}}});
        let container = |fields: Value| json!({"template": {"spec": {"containers": [fields]}}});
        let variable = |variable: Value| container(json!({"name": "postgres", "env": [variable]}));
        let try_only = "--dry-run=server";

        patch(annotated("reloader.stakater.com/last-reloaded-from"), try_only).await?.ok()?;
        patch(variable(json!({"name": "STAKATER_WORDS_SECRET", "value": "1f"})), try_only).await?.ok()?;
        let from_secret = json!({"secretKeyRef": {"name": "words", "key": "word"}});
        for (spec, field) in [
            (annotated("pgkeel.dev/identity"), "spec.template"),
            (variable(json!({"name": "PGDATA", "value": "/other"})), "spec.template"),
            (variable(json!({"name": "STAKATER_WORD", "valueFrom": from_secret})), "spec.template"),
            (container(json!({"name": "postgres", "image": "postgres:17.1"})), "spec.template"),
            (container(json!({"name": "side", "image": "busybox"})), "spec.template"),
            (json!({"template": {"metadata": {"labels": {"a": "b"}}}}), "spec.template"),
            (json!({"template": {"spec": {"nodeName": "n1"}}}), "spec.template"),
            (json!({"updateStrategy": {"rollingUpdate": {"partition": 0}}}), "spec.updateStrategy"),
        ] {
            let refusal = patch(spec.clone(), try_only).await?.refused()?;
            assert!(
                refusal.contains(&format!("{field}: only the pgkeel operator changes it")),
                "{spec}: {refusal}"
            );
        }

        // As an earlier release left it.
        shop.edit(json!({"paused": true})).await?;
        eventually("the operator has seen the pause", async || shop.condition("Ready").await).await?;
        let operator = format!("--as=system:serviceaccount:{NAMESPACE}:{OPERATOR}");
        patch(json!({"replicas": 3, "updateStrategy": {"rollingUpdate": null}}), &operator).await?.ok()?;
        let refusal = t.try_kubectl(&["rollout", "restart", "statefulset/shop"], "").await?.refused()?;
        assert!(refusal.contains("has not updated this StatefulSet yet"), "{refusal}");
        Ok(())
    });
}
