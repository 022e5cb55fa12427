use pgkeel_common::names::Names;
use serde_json::{Value, json};

use super::mounts::Mounts;
use super::pod::{Release, template};
use super::{digest, secrets};
use crate::fixture::Sim;

fn render(spec: Value) -> Value {
    let release = Release { agent_image: "pgkeel:1".into(), version: 1, omits_ids: false };
    template("shop", &Sim::new(spec).snapshot.wanted_spec(), &release, &Mounts::default())
}

fn every_pod_field() -> Value {
    json!({"pod": {
        "labels": {"team": "marker-labels"},
        "annotations": {"note": "marker-annotations"},
        "env": [{"name": "TZ", "value": "marker-env"}],
        "nodeSelector": {"pool": "marker-nodeSelector"},
        "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "marker-affinity"}]}},
        "tolerations": [{"key": "marker-tolerations"}],
        "topologySpreadConstraints": [
            {"maxSkew": 1, "topologyKey": "marker-topologySpreadConstraints", "whenUnsatisfiable": "DoNotSchedule"},
        ],
        "priorityClassName": "marker-priorityClassName",
        "imagePullSecrets": [{"name": "marker-imagePullSecrets"}],
        "securityContext": {"runAsUser": 26, "seLinuxOptions": {"level": "marker-securityContext"}},
        "containerSecurityContext": {"seLinuxOptions": {"level": "marker-containerSecurityContext"}},
        "volumes": [{"name": "extra", "configMap": {"name": "marker-volumes"}}],
        "volumeMounts": [{"name": "extra", "mountPath": "/tmp", "subPath": "marker-volumeMounts"}],
        "sidecars": [{"name": "side", "image": "marker-sidecars"}],
    }})
}

#[test]
fn version_1_of_the_template_never_changes() {
    // If this fails, upgrading pgkeel would restart every database. Render the change for a new version.
    assert_eq!(
        [digest(&render(json!({}))), digest(&render(every_pod_field()))],
        ["13d4f14ce84fdf13", "330f2cf99b07e4a0"]
    );
}

#[test]
fn every_field_of_pod_reaches_the_template() {
    let (fields, rendered) = (every_pod_field(), render(every_pod_field()).to_string());
    for field in fields["pod"].as_object().unwrap().keys() {
        assert!(rendered.contains(&format!("\"marker-{field}\"")), "{field} is not in {rendered}");
    }
}

#[test]
fn a_users_security_context_is_laid_over_the_restricted_one() {
    let pod = &render(every_pod_field())["spec"];
    assert_eq!(pod["securityContext"]["runAsUser"], 26);
    assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
    for container in [&pod["initContainers"][0], &pod["containers"][0], &pod["containers"][1]] {
        assert_eq!(container["securityContext"]["allowPrivilegeEscalation"], false);
        assert_eq!(container["securityContext"]["capabilities"]["drop"], json!(["ALL"]));
    }
}

#[test]
fn a_users_mount_takes_the_place_of_our_scratch_folder() {
    let pod = &render(every_pod_field())["spec"];
    let mounts = pod["containers"][0]["volumeMounts"].as_array().unwrap();
    let at_tmp: Vec<_> =
        mounts.iter().filter(|mount| mount["mountPath"] == "/tmp").map(|mount| &mount["name"]).collect();
    assert_eq!(at_tmp, ["extra"]);
}

#[test]
fn pods_run_as_the_images_own_user() {
    let uid = |image| render(json!({"image": image}))["spec"]["securityContext"]["runAsUser"].clone();
    assert_eq!((uid("postgres:17"), uid("postgres:17-alpine")), (json!(999), json!(70)));
}

#[test]
fn pods_spread_over_nodes_and_zones_unless_the_user_says_how() {
    let keys = |pod: &Value| -> Vec<Value> {
        pod["topologySpreadConstraints"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["topologyKey"].clone())
            .collect()
    };
    let ours = &render(json!({}))["spec"];
    assert_eq!(keys(ours), ["kubernetes.io/hostname", "topology.kubernetes.io/zone"]);
    assert!(ours["affinity"]["podAntiAffinity"].is_object());
    let theirs = &render(json!({"pod": {"topologySpreadConstraints": []}}))["spec"];
    assert_eq!((keys(theirs).len(), theirs.get("affinity")), (0, None));
}

#[test]
fn every_role_gets_a_valid_secret_name_of_its_own() {
    let mut names =
        ["report", "a_b", "A-B", "a-b", "é'; --", "-"].map(|role| secrets::role_secret(Names("shop"), role));
    assert_eq!(names[0], "shop-role-report");
    for name in &names {
        assert!(
            name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-')) && !name.ends_with('-'),
            "{name}"
        );
    }
    names.sort();
    assert!(names.windows(2).all(|pair| pair[0] != pair[1]), "{names:?}");
}

#[test]
fn only_a_repositorys_claim_changes_the_template_and_the_one_to_restore_from_is_read_only() {
    let release = Release { agent_image: "pgkeel:1".into(), version: 1, omits_ids: false };
    let render =
        |spec, mounts: &Mounts| template("shop", &Sim::new(spec).snapshot.wanted_spec(), &release, mounts);
    let repository = json!({"repository": {"s3": {"bucket": "b"}}});
    let with_buckets = json!({"backup": repository, "bootstrap": {"restore": repository}});
    assert_eq!(render(with_buckets, &Mounts::default()), render(json!({}), &Mounts::default()));

    let mounts = Mounts { repository: Some("new".into()), restore: Some("old".into()) };
    let pod = render(json!({}), &mounts);
    assert_eq!(Mounts::of(&serde_json::from_value(pod.clone()).unwrap()), mounts);
    let all = pod["spec"]["containers"][0]["volumeMounts"].as_array().unwrap();
    let at = |path: &str| all.iter().find(|mount| mount["mountPath"] == path).unwrap();
    assert!(at("/pgrepository")["readOnly"] == false && at("/pgrestore")["readOnly"] == true);
}
