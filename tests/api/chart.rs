//! What the chart renders, and the rights that it gives.

use pgkeel_tests::{
    command::run,
    installation::{NAMESPACE, OPERATOR, WEBHOOK},
    plane::CHART,
    prelude::*,
};

use crate::hibernates;

#[test]
fn a_release_with_a_namespace_list_has_neither_work_nor_rights_elsewhere() {
    Test::new("listed").run_on_own_plane(async |t, plane| {
        let elsewhere = Namespace::create("unlisted").await?;
        plane.install(&["--set", &format!("watchNamespaces={{default,{}}}", t.name())]).await?;
        let ignored = elsewhere.cluster("shop").create().await?;
        hibernates(&t.cluster("shop").replicas(0).create().await?).await?;
        assert_eq!(ignored.status().await?, json!({"observedGeneration": -1}));

        let operator = format!("--as=system:serviceaccount:{NAMESPACE}:{OPERATOR}");
        for (namespace, answer) in [(t, "yes"), (&elsewhere, "no")] {
            let said = namespace.try_kubectl(&["auth", "can-i", "get", "secrets", &operator], "").await?;
            assert_eq!(said.stdout.trim(), answer, "in {}", namespace.name());
        }
        let notes = plane.apply_chart(&[])?;
        assert!(notes.contains("manages PostgreSQL in every namespace"), "{notes}");
        Ok(())
    });
}

#[test]
fn values_that_cannot_work_are_refused_by_name() {
    Test::new("values").run(async |_| {
        for (values, words) in [
            ("logLevel=info", "image.repository: is required"),
            ("image.repository=r,watchNamespace=a", "'watchNamespace' not allowed"),
            ("image.repository=r,watchNamespaces={Shop}", "/watchNamespaces/0"),
            ("image.repository=r,operator.replicas=two", "/operator/replicas"),
            (
                "image.repository=r,webhook.hostNetwork=true,webhook.port=10250",
                "webhook.port: with hostNetwork, 10250 is the kubelet's",
            ),
            ("image.repository=r,webhook.port=8080", "webhook.port: 8080 is also webhook.healthPort"),
        ] {
            let args = ["template", CHART, "--kube-version=1.33.0", "--set", values];
            let refusal = run("helm", &args, "").await?.refused()?;
            assert!(refusal.contains(words), "{values}: {refusal}");
        }
        Ok(())
    });
}

#[test]
fn the_default_memory_limit_never_meets_a_request_of_the_users() {
    Test::new("memory").run(async |_| {
        for (value, requested, limit) in [
            ("requests.cpu=100m", "32Mi", json!("512Mi")),
            ("limits.memory=48Mi", "32Mi", json!("48Mi")),
            ("requests.memory=1Gi", "1Gi", Value::Null),
        ] {
            let values = format!("--set=image.repository=r,operator.resources.{value}");
            let only = "--show-only=templates/operator/deployment.yaml";
            let text =
                run("helm", &["template", CHART, "--kube-version=1.33.0", only, &values], "").await?.ok()?;
            let line = text.lines().find_map(|line| line.trim().strip_prefix("resources: "));
            let resources: Value = serde_json::from_str(line.context("the container has no resources")?)?;
            assert_eq!(resources["requests"], json!({"cpu": "100m", "memory": requested}), "{value}");
            assert_eq!(resources["limits"]["memory"], limit, "{value}");
        }
        Ok(())
    });
}

#[test]
fn with_cert_manager_the_webhook_serves_the_secret_that_the_certificate_names() {
    Test::new("cert-manager").run(async |_| {
        let flags = [
            "--namespace",
            NAMESPACE,
            "--kube-version=1.33.0",
            "--set=image.repository=r",
            "--set",
            "webhook.tls.certManager.enabled=true",
        ];
        let rendered = helm(&[&["template", "pgkeel", CHART], &flags[..]].concat()).await?;
        let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered)?;
        let find = |kind: &str| {
            objects
                .iter()
                .find(|object| object["kind"] == kind && object["metadata"]["name"] == WEBHOOK)
                .context(kind.to_owned())
        };
        let certificate = &find("Certificate")?["spec"];
        assert_eq!(certificate["dnsNames"], json!([format!("{WEBHOOK}.{NAMESPACE}.svc")]));
        assert_eq!(certificate["issuerRef"]["name"], find("Issuer")?["metadata"]["name"]);
        let args = items(&find("Deployment")?["spec"]["template"]["spec"]["containers"][0]["args"]);
        assert!(
            args.contains(&json!(format!("--certificate-secret={}", text(&certificate["secretName"])))),
            "{args:?}"
        );
        Ok(())
    });
}
