use pgkeel_tests::prelude::*;

use super::{dry_run, operation, paused};

/// `kubectl apply`, which must succeed. Returns its warnings.
async fn apply(t: &Namespace, manifest: &Value, flags: &[&str]) -> Result<String> {
    let output =
        t.try_kubectl(&[&["apply", "--filename", "-"], flags].concat(), &manifest.to_string()).await?;
    ensure!(output.success, "{}", output.stderr);
    Ok(output.stderr)
}

#[test]
fn applying_twice_changes_only_quantities_and_keeps_the_generation() {
    Test::new("apply-twice").run(async |t| {
        for (name, flag) in [("client", "--server-side=false"), ("server", "--server-side")] {
            let sent = json!({"replicas": null, "storage": {"size": "1.5Gi"}, "resources": {"requests": {"cpu": 0.5}},
                "parameters": {"jit": false, "max_connections": 200, "random_page_cost": 1.1, "Work_Mem": "8192kB"},
                "pod": {"sidecars": [{"name": "side", "image": "busybox", "ports": [{"containerPort": 80}]}]}});
            let manifest = paused(t, name).spec(sent).manifest()?;
            let mut expected = manifest["spec"].clone();
            json_patch::merge(
                &mut expected,
                &json!({"replicas": 3, "storage": {"size": "1536Mi"}, "resources": {"requests": {"cpu": "500m"}}}),
            );
            for _ in 0..2 {
                apply(t, &manifest, &[flag]).await?;
                let stored = t.get(Kind::CLUSTER, name).await?;
                assert_eq!(stored["spec"], expected);
                assert_eq!(stored["metadata"]["generation"], 1);
            }
        }
        let minimal = t.cluster("minimal").spec(json!({"replicas": null})).manifest()?;
        assert_eq!(apply(t, &minimal, &["--dry-run=server"]).await?, "");
        let stored = dry_run(t, &minimal).await?;
        assert_eq!(stored["spec"], json!({"replicas": 3, "image": minimal["spec"]["image"], "storage": {"size": "1Gi"}}));
        assert_eq!(t.find(Kind::CLUSTER, "minimal").await?, None);
        Ok(())
    });
}

#[test]
fn a_quantity_is_stored_canonically_and_respelling_it_is_no_change() {
    Test::new("respell").run(async |t| {
        for (cpu, stored, generation, warning) in [
            (json!("0.5"), "500m", 1, r#"Warning: spec.resources.requests.cpu: "0.5" is stored as "500m"."#),
            (json!("0.4"), "400m", 2, r#"Warning: spec.resources.requests.cpu: "0.4" is stored as "400m"."#),
            (json!("400m"), "400m", 2, ""),
            (json!(0.4), "400m", 2, r#"Warning: spec.resources.requests.cpu: 0.4 is stored as "400m"."#),
        ] {
            let manifest =
                paused(t, "shop").spec(json!({"resources": {"requests": {"cpu": cpu}}})).manifest()?;
            assert_eq!(apply(t, &manifest, &[]).await?.trim(), warning);
            let cluster = t.get(Kind::CLUSTER, "shop").await?;
            assert_eq!(cluster["spec"]["resources"]["requests"]["cpu"], stored);
            assert_eq!(cluster["metadata"]["generation"], generation);
        }
        Ok(())
    });
}

#[test]
fn every_recorded_quantity_is_stored_as_in_a_pod_or_refused() {
    Test::new("quantities").run(async |t| {
        let lines = include_str!("../../../admission/tests/admission/quantities.jsonl").lines();
        let cases: Vec<Value> = lines.map(serde_json::from_str).collect::<Result<_, _>>()?;
        let (valid, invalid): (Vec<_>, Vec<_>) = cases.iter().partition(|case| !case["out"].is_null());
        // No rule has an opinion on the amount of a resource that it does not know.
        let limits = |cases: &[&Value], side: &str| -> Value {
            cases
                .iter()
                .enumerate()
                .map(|(n, case)| (format!("example.com/r{n}"), case[side].clone()))
                .collect()
        };
        let manifest =
            |cases| paused(t, "shop").spec(json!({"resources": {"limits": limits(cases, "in")}})).manifest();
        assert_eq!(
            dry_run(t, &manifest(&valid)?).await?["spec"]["resources"]["limits"],
            limits(&valid, "out")
        );

        let fields: Vec<_> =
            (0..invalid.len()).map(|n| format!("spec.resources.limits.example.com/r{n}")).collect();
        let causes: Vec<_> = fields.iter().map(|field| (field.as_str(), "\" is ")).collect();
        super::refused(dry_run(t, &manifest(&invalid)?).await, &causes)
    });
}

#[test]
fn an_object_created_from_a_dump_loses_its_status_with_a_warning() {
    Test::new("dump").run(async |t| {
        let cluster = paused(t, "shop").manifest()?;
        let switchover = operation("again", json!({"cluster": "shop", "switchover": {}}));
        for (kind, condition, object) in [(Kind::CLUSTER, "Ready", cluster), (Kind::OPERATION, "Complete", switchover)] {
            let name = text(&object["metadata"]["name"]);
            let mut dump = t.post(kind, &object).await?;
            dump["status"] = json!({"observedGeneration": 1, "phase": condition, "conditions": [{"type": condition,
                "status": "True", "reason": "Done", "message": "", "lastTransitionTime": "2026-01-02T03:04:05Z"}]});
            t.kubectl(&["delete", text(&object["kind"]), name]).await?;

            let created = t.try_kubectl(&["create", "--filename", "-", "--output", "json"], &dump.to_string()).await?;
            ensure!(created.stderr.contains("Warning: status: dropped"), "{}", created.stderr);
            let created: Value = serde_json::from_str(&created.ok()?)?;
            assert_eq!(created["status"], json!({"observedGeneration": -1}));
        }
        Ok(())
    });
}

#[test]
fn what_is_missing_or_will_restart_is_only_a_warning() {
    Test::new("warnings").run(async |t| {
        t.kubectl(&["create", "secret", "generic", "present"]).await?;
        let role = |name| json!({"name": name, "passwordSecretRef": {"name": name}});
        let spec =
            json!({"storage": {"storageClassName": "later"}, "roles": [role("present"), role("absent")]});
        let warnings = apply(t, &paused(t, "early").spec(spec).manifest()?, &[]).await?;
        assert_eq!(warnings.lines().count(), 2, "{warnings}");
        assert!(
            warnings.contains("spec.storage.storageClassName: StorageClass later does not exist"),
            "{warnings}"
        );
        assert!(
            warnings.contains("spec.roles[1].passwordSecretRef.name: Secret absent does not exist"),
            "{warnings}"
        );

        apply(t, &paused(t, "shop").manifest()?, &[]).await?;
        let tuned =
            paused(t, "shop").spec(json!({"parameters": {"max_connections": 200, "work_mem": "8MB"}}));
        let warnings = apply(t, &tuned.manifest()?, &[]).await?;
        assert_eq!(warnings.lines().count(), 1, "{warnings}");
        assert!(warnings.contains("spec.parameters.max_connections: is read only at start"), "{warnings}");
        Ok(())
    });
}
