//! What a verification's pod has of its cluster, and what it must not have.

use k8s_openapi::api::core::v1::Pod;

use super::super::verify::render;
use super::*;
use crate::render::pod::Release;
use crate::settings::Settings;

fn completed(spec: Value) -> Run {
    Run::new().with(|run| run.edit(spec)).complete()
}

fn pod(run: &Run) -> Value {
    let body = render::pods(&run.backup, "b1-verify", &run.snapshot).unwrap().remove(0).body;
    json!(serde_json::from_value::<Pod>(body).unwrap())
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[test]
fn it_verifies_this_backup_once_and_nothing_takes_it_for_an_instance() {
    let parameters = json!({"shared_preload_libraries": "$libdir/x", "my.key": "hidden"});
    let mut run = completed(
        json!({"parameters": parameters, "pod": {"labels": {"app": "shop", "azure.workload.identity/use": "true"}}}),
    );
    let (pod, status) = (pod(&run), run.status());
    let (metadata, spec, container) = (&pod["metadata"], &pod["spec"], &pod["spec"]["containers"][0]);
    assert_eq!(
        metadata["labels"],
        json!({"pgkeel.dev/component": "verification", "pgkeel.dev/verifies": "shop", "pgkeel.dev/task-of": "shop",
            "azure.workload.identity/use": "true"})
    );
    assert_eq!(metadata["ownerReferences"][0]["uid"], "b1");
    let (program, file) = ("/pgkeel/pgkeel-agent", "/pgkeel-location/location.json");
    let command = json!([program, "verify", "--location", file, "--archive", ARCHIVE, "--backup", status.id]);
    assert_eq!(container["command"], command);
    assert_eq!(container["args"], json!(["--parameter=shared_preload_libraries=$$libdir/x"]));
    assert!(!status.journal.unwrap().contains("hidden"));
    assert_eq!(
        (&spec["restartPolicy"], &spec["automountServiceAccountToken"]),
        (&json!("Never"), &json!(false))
    );
    assert!(["ports", "readinessProbe", "livenessProbe"].iter().all(|field| container[field].is_null()));
    assert_eq!(spec["affinity"], json!({}));
    assert!(names(&container["volumeMounts"]).iter().all(|name| names(&spec["volumes"]).contains(name)));
}

#[test]
fn it_is_told_how_many_workers_to_use_only_if_the_spec_says() {
    let args = |spec| pod(&completed(spec))["spec"]["containers"][0]["args"].clone();
    assert_eq!(args(json!({"backup": {"parallelism": 3}})), json!(["--parallelism", "3"]));
    assert_eq!(args(json!({})), json!([]));
}

#[test]
fn a_listings_pod_has_the_repository_and_the_agents_account_but_no_data_and_is_no_instance() {
    let spec = json!({"image": "postgres:17", "storage": {"size": "1Gi"},
        "backup": {"repository": {"volume": {"claimName": "backups"}}}});
    let cluster =
        serde_json::from_value(json!({"metadata": {"name": "shop", "uid": "1"}, "spec": spec})).unwrap();
    let pod = super::super::pod::for_listing(&cluster, &Release::of(&Settings::new("pgkeel:2"))).unwrap();
    let (pod, volumes) =
        (json!(serde_json::from_value::<Pod>(pod.clone()).unwrap()), &pod["spec"]["volumes"]);
    assert_eq!(
        pod["metadata"]["labels"],
        json!({"pgkeel.dev/component": "listing", "pgkeel.dev/task-of": "shop"})
    );
    assert_eq!(pod["spec"]["serviceAccountName"], "shop-agent");
    let pvcs =
        volumes.as_array().unwrap().iter().filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
    assert_eq!(pvcs.collect::<Vec<_>>(), ["backups"]);
    assert!(
        names(&pod["spec"]["containers"][0]["volumeMounts"]).iter().all(|it| names(volumes).contains(it))
    );
}

#[test]
fn it_passes_the_restricted_level() {
    let pod = pod(&completed(json!({})));
    let spec = &pod["spec"];
    assert_eq!(spec["securityContext"]["runAsNonRoot"], true);
    assert_eq!(spec["securityContext"]["seccompProfile"]["type"], "RuntimeDefault");
    for container in [&spec["initContainers"][0], &spec["containers"][0]] {
        assert_eq!(container["securityContext"]["allowPrivilegeEscalation"], false);
        assert_eq!(container["securityContext"]["capabilities"]["drop"], json!(["ALL"]));
    }
}

#[test]
fn it_has_the_clusters_identity_and_placement_but_not_its_sidecars_claims_or_priority() {
    let settings = json!({
        "env": [{"name": "AWS_ROLE_ARN", "value": "role"}],
        "nodeSelector": {"pool": "db"},
        "tolerations": [{"key": "db"}],
        "imagePullSecrets": [{"name": "pull"}],
        "securityContext": {"runAsUser": 5},
        "priorityClassName": "high",
        "sidecars": [{"name": "exporter", "image": "exporter"}],
        "volumes": [{"name": "token", "projected": {}}, {"name": "own", "persistentVolumeClaim": {"claimName": "c"}}],
        "volumeMounts": [{"name": "token", "mountPath": "/token"}, {"name": "own", "mountPath": "/tmp"}],
    });
    let pod = pod(&completed(json!({"pod": settings})));
    let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
    for field in ["nodeSelector", "tolerations", "imagePullSecrets"] {
        assert_eq!(spec[field], settings[field]);
    }
    assert_eq!(
        (&spec["serviceAccountName"], &spec["securityContext"]["runAsUser"]),
        (&json!("shop-agent"), &json!(5))
    );
    assert!(names(&container["env"]).contains(&"AWS_ROLE_ARN") && spec["priorityClassName"].is_null());
    assert_eq!(names(&spec["containers"]), ["postgres"]);
    for list in [names(&spec["volumes"]), names(&container["volumeMounts"])] {
        assert!(
            list.contains(&"token") && list.contains(&"pgkeel-tmp") && !list.contains(&"own"),
            "{list:?}"
        );
    }
}

#[test]
fn it_keeps_the_limits_and_asks_for_little() {
    let limits = json!({"cpu": "8", "memory": "64Gi"});
    let pod = pod(&completed(json!({"resources": {"requests": {"cpu": "50m"}, "limits": limits}})));
    let wanted = json!({"requests": {"cpu": "50m", "memory": "512Mi"}, "limits": limits});
    assert_eq!(pod["spec"]["containers"][0]["resources"], wanted);
}

#[test]
fn it_asks_for_no_huge_pages_in_any_form() {
    let limits = json!({"memory": "4Gi", "hugepages-2Mi": "1Gi"});
    let settings = json!({"volumes": [{"name": "pages", "emptyDir": {"medium": "HugePages-2Mi"}}],
        "volumeMounts": [{"name": "pages", "mountPath": "/pages"}]});
    let run = completed(json!({"resources": {"requests": limits, "limits": limits}, "pod": settings}));
    let forms = render::pods(&run.backup, "b1-verify", &run.snapshot).unwrap();
    assert_eq!(forms.len(), 6);
    for form in forms {
        assert!(!form.body.to_string().to_lowercase().contains("pages"), "{:#}", form.body);
    }
}

#[test]
fn its_scratch_space_is_like_the_claim_that_was_read() {
    let spec = json!({"storageClassName": "fast", "resources": {"requests": {"storage": "3Gi"}}});
    let pvc = serde_json::from_value(json!({"metadata": {"name": "data-shop-2"}, "spec": spec})).unwrap();
    let pod = pod(&Run::new().with(|run| run.snapshot.pvcs = vec![pvc]).complete());
    let scratch =
        &pod["spec"]["volumes"].as_array().unwrap().last().unwrap()["ephemeral"]["volumeClaimTemplate"];
    assert_eq!(
        (&scratch["spec"]["resources"], &scratch["spec"]["storageClassName"]),
        (&spec["resources"], &json!("fast"))
    );
    assert_eq!(scratch["metadata"]["labels"]["pgkeel.dev/verifies"], "shop");
}

#[test]
fn it_mounts_the_claim_that_the_backup_went_to() {
    let volume = serde_json::from_value(json!({"volume": {"claimName": "old"}})).unwrap();
    let place = super::super::BackupLocation {
        repository: volume,
        archive: ARCHIVE.into(),
        id: "1".into(),
        method: Method::Dump,
    };
    let pod = pod(&Run::new().with(|run| run.backup = fixture::complete("b1", place)));
    let volumes = pod["spec"]["volumes"].as_array().unwrap();
    assert!(volumes.iter().any(|volume| volume["persistentVolumeClaim"]["claimName"] == "old"));
    assert!(pod["spec"]["affinity"]["podAffinity"].is_object());
}

#[test]
fn it_has_the_clusters_image_unless_that_has_another_major_or_the_cluster_has_gone() {
    let after = |change: Change| pod(&completed(json!({})).with(change))["spec"].clone();
    assert_eq!(
        after(|run| run.edit(json!({"image": "postgres:17.9"})))["containers"][0]["image"],
        "postgres:17.9"
    );
    assert_eq!(
        after(|run| run.edit(json!({"image": "postgres:18"})))["containers"][0]["image"],
        "postgres:17"
    );
    let orphan = after(Run::delete_cluster);
    assert!(orphan["containers"][0]["image"] == "postgres:17" && orphan["serviceAccountName"].is_null());
}

#[test]
fn its_secret_goes_with_it_and_its_name_is_a_host_name() {
    let backup = fixture::backup(&"a.".repeat(120), Method::Physical, NOW);
    let name = render::name(&backup, 1);
    assert!(name.len() <= 63 && !name.contains('.'), "{name}");
    let pod = serde_json::from_value(json!({"metadata": {"name": name, "uid": "pod"}})).unwrap();
    let secret = render::secret(&backup, &pod, &location());
    assert_eq!((&secret.name, &secret.body["metadata"]["ownerReferences"][0]["uid"]), (&name, &json!("pod")));
}
