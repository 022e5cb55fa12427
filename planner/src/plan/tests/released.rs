//! The StatefulSets that a release left behind.

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::ResourceExt;
use pgkeel_common::annotations::APPLIED_COUNT;
use pgkeel_common::api::PgClusterSpec;
use serde_json::json;

use crate::fixture::Sim;
use crate::kind::Kind;
use crate::plan::{Action, Step};
use crate::released::FIRST;
use crate::render::mounts::Mounts;
use crate::render::pod::{self, Release};
use crate::render::stateful_set::has_template;
use crate::snapshot::ClusterSnapshot;

fn accepted(set: &StatefulSet) -> PgClusterSpec {
    ClusterSnapshot { stateful_set: Some(set.clone()), ..ClusterSnapshot::default() }.accepted_spec().unwrap()
}

#[test]
fn released_accepted_specs_open_whole() {
    let specs = FIRST.open("accepted-spec", |text| {
        let set = json!({"metadata": {"annotations": {"pgkeel.dev/accepted-spec": text}}});
        accepted(&serde_json::from_value(set).unwrap())
    });
    let of = |name: &str| specs[name].clone();
    assert_eq!((of("version").replicas, of("version").postgres_version), (3, Some(17)));
    assert_eq!(of("pod").pod.sidecars[0].name, "side");
    assert_eq!(of("contents").roles[0].privileges.connection_limit, Some(7));
    assert_eq!(of("backup").backup.unwrap().window().unwrap().seconds(), 14 * 86_400);
    assert_eq!(of("backup-to-claim").backup.unwrap().repository.pvc(), Some("backups"));
    assert_eq!(of("standby").standby.unwrap().host, "source.example.test");
    assert_eq!(of("initdb").bootstrap.initdb.encoding.as_deref(), Some("LATIN1"));
    assert_eq!(of("restore").bootstrap.restore.unwrap().archive.as_deref(), Some("disaster-r5cl2.shop"));
}

fn sets() -> impl Iterator<Item = (String, StatefulSet)> {
    FIRST.open("statefulset", |text| serde_json::from_str(text).unwrap()).into_iter()
}

#[test]
fn released_pod_templates_are_rendered_again() {
    for (name, set) in sets() {
        let (stored, release) =
            (json!(set.spec.as_ref().unwrap().template), Release::recorded_on(&set.metadata).unwrap());
        assert_eq!(release.version, 1);
        let mounts = Mounts::of(&serde_json::from_value(stored.clone()).unwrap());
        let rendered = pod::template(&set.name_any(), &accepted(&set), &release, &mounts);
        assert!(has_template(&set, &rendered), "{name}: {rendered:#}");
    }
}

#[test]
fn a_released_cluster_is_taken_over_without_a_change_of_its_pods() {
    // The one that is left out is in the middle of a restore.
    for (name, mut set) in sets().filter(|(name, _)| name != "restore-claim") {
        let mut sim = Sim::new(json!({}));
        let cluster = &mut sim.snapshot.cluster;
        cluster.spec = accepted(&set);
        cluster.metadata.namespace = set.namespace();
        cluster.metadata.uid = Some(set.owner_references()[0].uid.clone());
        cluster.metadata.generation = Some(APPLIED_COUNT.get(&set.metadata).unwrap().generation);
        sim.tamper(Kind::PersistentVolumeClaim, "backups", json!({}));
        sim.converge();

        // The simulated controller counts no generations.
        set.metadata.generation = None;
        sim.snapshot.objects.remove(&(Kind::StatefulSet, "shop".into()));
        sim.tamper(Kind::StatefulSet, "shop", json!(set));
        sim.snapshot.topology.instances.clear();
        sim.run_pods();
        assert_ne!(Release::recorded_on(&set.metadata).unwrap().agent_image, sim.settings.agent_image);
        // The only write adds the partition.
        let steps = sim.plan().actions;
        let [Step { action: Action::Apply(applied), .. }] = &steps[..] else { panic!("{name}: {steps:?}") };
        assert!(has_template(&set, &applied.body["spec"]["template"]), "{name}");
        sim.take(&steps[0].action);
        // The simulation takes the loss of the API server's defaults for a new revision.
        sim.snapshot.topology.instances.clear();
        sim.run_pods();
        assert_eq!(sim.planned(), [""; 0], "{name}");
        super::assert_says(&sim, "Ready", "True");
    }
}

#[test]
fn a_template_of_another_version_stays_until_the_spec_needs_a_new_one() {
    let mut sim = Sim::healthy(json!({}));
    let annotations = json!({"pgkeel.dev/template-version": "0", "pgkeel.dev/template-digest": "other"});
    let template = json!({"spec": {"enableServiceLinks": true}});
    let fields = json!({"metadata": {"annotations": annotations}, "spec": {"template": template}});
    sim.tamper(Kind::StatefulSet, "shop", fields);
    sim.snapshot.topology.instances.clear();
    sim.run_pods();
    let stored = |sim: &Sim| {
        let set = sim.snapshot.stateful_set.as_ref().unwrap();
        (
            Release::recorded_on(&set.metadata).unwrap().version,
            json!(set)["spec"]["template"]["spec"]["enableServiceLinks"].take(),
        )
    };

    sim.edit(json!({"parameters": {"work_mem": "8MB"}}));
    assert!(sim.settle().iter().all(|step| !step.starts_with("change the template")));
    assert_eq!(stored(&sim), (0, json!(true)));

    sim.edit(json!({"image": "postgres:17.6"}));
    assert_eq!(sim.converge().len(), 3);
    assert_eq!(stored(&sim), (pod::VERSION, json!(false)));
}
