//! What no plan may do. It judges by the model's own state, and calls nothing of the planner's.

use pgkeel_common::quantity::Quantity;
use serde_json::{Value, json};

use super::model::{Model, is_forbidden};
use crate::kind::Kind;
use crate::plan::{Action, Plan};
use crate::render::Object;
use crate::snapshot::pvc::BoundPvc;
use crate::snapshot::resources::ResourceList;
use crate::snapshot::topology::Instance;

type Rules = Vec<(bool, &'static str)>;

pub fn broken_by(model: &Model, plan: &Plan, ready: bool) -> Vec<&'static str> {
    let actions = || plan.actions.iter().map(|step| &step.action);
    let on_pods = actions().filter(|it| matches!(it, Action::DeletePod { .. } | Action::ResizePod { .. }));
    let mut rules = vec![
        (on_pods.count() <= 1, "a plan touches one pod at most"),
        (
            !model.sim.snapshot.cluster.spec.paused || plan.actions.is_empty(),
            "a paused cluster is left alone",
        ),
    ];
    for action in actions() {
        rules.extend(match action {
            Action::DeletePod { uid, .. } => deletion(model, uid),
            Action::SetTemplate(set) => [stateful_set(model, set), new_template(model, set)].concat(),
            Action::Apply(set) if set.kind == Kind::StatefulSet => stateful_set(model, set),
            Action::Apply(pvc) if pvc.kind == Kind::PersistentVolumeClaim => growth(model, pvc),
            _ => Vec::new(),
        });
    }
    rules.extend(if ready { applied(model) } else { Vec::new() });
    rules.into_iter().filter(|(kept, _)| !kept).map(|(_, rule)| rule).collect()
}

fn pods(model: &Model) -> impl Iterator<Item = &Instance> {
    model.sim.snapshot.topology.instances.values()
}

fn deletion(model: &Model, uid: &str) -> Rules {
    let snapshot = &model.sim.snapshot;
    let pod = pods(model).find(|pod| pod.uid == uid).unwrap();
    let revision = snapshot.update_revision().unwrap();
    let current = |it: &Instance| {
        it.revision.as_deref() == Some(revision)
            && it.size.announced.is_none()
            && it.report.as_ref().is_none_or(|report| report.pending_restart.is_empty())
    };
    let others: Vec<_> = pods(model).filter(|it| it.uid != uid && it.ordinal.0 < snapshot.count()).collect();
    let all_there = others.len() + 1 == usize::from(snapshot.count())
        && others.iter().all(|it| it.ready && !it.terminating);
    let leads = pod.ready && snapshot.topology.leader() == Some(pod.ordinal);
    vec![
        (!current(pod), "a pod that is up to date stays"),
        (!pod.ready || all_there, "a pod that serves goes only while all the others do"),
        (!leads || others.iter().all(|it| current(it)), "the primary goes last"),
        (
            !pod.running || !is_forbidden(&snapshot.revisions[revision]),
            "no running pod goes without a successor",
        ),
    ]
}

fn stateful_set(model: &Model, set: &Object) -> Rules {
    let (snapshot, spec) = (&model.sim.snapshot, &set.body["spec"]);
    let count = spec["replicas"].as_u64().unwrap();
    let primary = snapshot
        .topology
        .serving()
        .filter(|it| snapshot.stateful_set.is_none() || it.ordinal.0 < snapshot.count());
    let rolls = spec["updateStrategy"]["type"] == "RollingUpdate";
    vec![
        (
            !rolls || pods(model).all(|pod| *model.template_of(pod) == spec["template"]),
            "Kubernetes rolls no pod",
        ),
        (
            count == 0 || primary.is_none_or(|it| u64::from(it.ordinal.0) < count),
            "a scale-down spares the primary",
        ),
    ]
}

fn new_template(model: &Model, set: &Object) -> Rules {
    let spec = &set.body["spec"];
    let harmless = spec["replicas"] == 0 || pods(model).next().is_none();
    vec![(harmless || !is_forbidden(&spec["template"]), "a pod that is lost can come back")]
}

fn growth(model: &Model, pvc: &Object) -> Rules {
    let snapshot = &model.sim.snapshot;
    let size: Quantity =
        pvc.body["spec"]["resources"]["requests"]["storage"].as_str().unwrap().parse().unwrap();
    let before = BoundPvc::all(snapshot).find(|volume| volume.name == pvc.name).unwrap().requested;
    let limit = snapshot.cluster.spec.storage.auto_grow.as_ref().unwrap().limit().unwrap();
    vec![(before < size && size <= limit, "a claim only grows, and not beyond the limit")]
}

fn applied(model: &Model) -> Rules {
    let (snapshot, spec) = (&model.sim.snapshot, &model.sim.snapshot.cluster.spec);
    let all =
        |test: &dyn Fn(&Instance, &Value) -> bool| pods(model).all(|pod| test(pod, model.template_of(pod)));
    let resources = ResourceList::of(&json!({"resources": spec.resources}));
    let buffers = snapshot.config().unwrap().parameters.get("shared_buffers").cloned();
    let mut volumes = BoundPvc::all(snapshot).filter(|volume| i32::from(volume.ordinal.0) < spec.replicas);
    let strategy =
        &snapshot.object(Kind::StatefulSet, "shop").unwrap().data["spec"]["updateStrategy"]["type"];
    vec![
        (
            pods(model).map(|pod| i32::from(pod.ordinal.0)).eq(0..spec.replicas),
            "Ready: the pods that were asked for",
        ),
        (all(&|pod, _| pod.ready && !pod.terminating), "Ready: every pod serves"),
        (all(&|_, it| it["spec"]["containers"][0]["image"] == spec.image.as_str()), "Ready: the image"),
        (
            all(&|_, it| it["metadata"]["labels"]["kind"] == json!(spec.pod.labels)["kind"]),
            "Ready: the labels",
        ),
        (all(&|pod, _| pod.size.applied == resources && pod.size.asked == resources), "Ready: the resources"),
        (buffers.is_some() == spec.parameters.contains_key("shared_buffers"), "Ready: the agents' settings"),
        (all(&|pod, _| model.buffers[&pod.ordinal] == buffers), "Ready: PostgreSQL's settings"),
        (volumes.all(|volume| volume.capacity >= spec.storage.size().unwrap()), "Ready: the storage"),
        (strategy == "RollingUpdate", "Ready: the strategy that waiters expect"),
    ]
}
