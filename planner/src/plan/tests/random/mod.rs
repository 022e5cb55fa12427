//! Random edits and faults, in any order with the steps of the operator, Kubernetes and the agents.
//!
//! The seed is fixed. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` try others.

mod invariants;
mod model;

use k8s_openapi::jiff::SignedDuration;
use model::{FORBIDDEN, MISSING_IMAGE, MOST, Model, TOO_MUCH_CPU, WRONG_MAJOR};
use pgkeel_common::conditions::{READY, is_true};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::kind::Kind;
use crate::plan::Action;

#[derive(Clone, Debug)]
enum Happening {
    Edit(&'static str, Value),
    GrowStorage,
    DirectScale(u16),
    LosePod(u16),
    LoseObject(Kind, &'static str),
    FillVolume(u16),
    UpgradeOperator,
    /// The operator plans, and only the steps with a bit in this mask land.
    Operator(u8),
    Pod(u16),
    /// Everybody takes this many turns.
    Rounds(u8),
}

fn edit() -> impl Strategy<Value = Happening> {
    let field = |name, values: Vec<Value>| select(values).prop_map(move |value| Happening::Edit(name, value));
    let cpu = |cpu| json!({"requests": {"cpu": cpu}});
    let limits = |cpu| json!({"limits": {"cpu": cpu, "memory": "2Gi"}});
    let label = |value| json!({"labels": {"kind": value}});
    prop_oneof![
        3 => field("replicas", (0..=MOST).map(Value::from).collect()),
        2 => field("image", ["postgres:17", "postgres:17.9", MISSING_IMAGE, WRONG_MAJOR].map(Value::from).into()),
        4 => field("resources", vec![json!({}), cpu("1"), cpu("0.5"), cpu("2"), cpu(TOO_MUCH_CPU), limits("1"), limits("2")]),
        2 => field("pod", vec![json!({}), label("a"), label(FORBIDDEN)]),
        2 => field("parameters", vec![json!({}), json!({"shared_buffers": "64MB"}), json!({"work_mem": "8MB"})]),
        1 => field("paused", vec![json!(true), json!(false), json!(false)]),
    ]
}

fn happening() -> impl Strategy<Value = Happening> {
    let objects =
        vec![(Kind::StatefulSet, "shop"), (Kind::Secret, "shop-agent"), (Kind::Service, "shop-replica")];
    prop_oneof![
        8 => edit(),
        1 => Just(Happening::GrowStorage),
        2 => (0..=MOST).prop_map(Happening::DirectScale),
        2 => (0..MOST).prop_map(Happening::LosePod),
        1 => select(objects).prop_map(|(kind, name)| Happening::LoseObject(kind, name)),
        1 => (0..MOST).prop_map(Happening::FillVolume),
        1 => Just(Happening::UpgradeOperator),
        4 => any::<u8>().prop_map(Happening::Operator),
        3 => (0..MOST).prop_map(Happening::Pod),
        8 => (1..7u8).prop_map(Happening::Rounds),
    ]
}

/// Returns whether the cluster is ready, with nothing to do and nothing to wait for.
fn operate(model: &mut Model, mask: u8) -> bool {
    let plan = model.sim.plan();
    let ready = is_true(&model.sim.status_with(&plan).conditions, READY);
    assert_eq!(
        invariants::broken_by(model, &plan, ready),
        [""; 0],
        "{plan:#?}\n{:#?}",
        model.sim.snapshot.topology
    );
    let landing = plan.actions.iter().enumerate().filter(|(index, _)| mask >> (index % 8) & 1 == 1);
    landing.for_each(|(_, step)| model.take(&step.action));
    ready && plan.actions.is_empty() && plan.waits.is_empty()
}

fn round(model: &mut Model) -> bool {
    (0..MOST).for_each(|ordinal| model.step(ordinal));
    model.sim.now += SignedDuration::from_secs(5);
    operate(model, u8::MAX)
}

fn apply(model: &mut Model, happening: Happening) {
    match happening {
        Happening::Edit(field, value) => model.set(field, value),
        Happening::GrowStorage => model.sim.edit(json!({"storage": {"size": "3Gi"}})),
        Happening::DirectScale(count) if model.sim.snapshot.stateful_set.is_some() => {
            model.sim.tamper(Kind::StatefulSet, "shop", json!({"spec": {"replicas": count}}));
        }
        Happening::DirectScale(_) => {}
        Happening::LosePod(ordinal) => model.lose_pod(ordinal),
        Happening::LoseObject(kind, name) => {
            model.sim.snapshot.objects.remove(&(kind, name.to_owned()));
            model.sim.snapshot.stateful_set.take_if(|_| kind == Kind::StatefulSet);
        }
        Happening::FillVolume(ordinal) => model.fill_volume(ordinal),
        Happening::UpgradeOperator => model.sim.settings.agent_image += "1",
        Happening::Operator(mask) => _ = operate(model, mask),
        Happening::Pod(ordinal) => model.step(ordinal),
        Happening::Rounds(rounds) => (0..rounds).for_each(|_| _ = round(model)),
    }
}

/// Takes back what can never work, as a person would, and nothing else.
fn revert(model: &mut Model) {
    let spec = json!(model.sim.snapshot.cluster.spec);
    for (field, bad, good) in [
        ("image", MISSING_IMAGE, json!("postgres:17")),
        ("image", WRONG_MAJOR, json!("postgres:17")),
        ("resources", TOO_MUCH_CPU, json!({"requests": {"cpu": "1"}})),
        ("pod", FORBIDDEN, json!({})),
        ("paused", "true", json!(false)),
    ] {
        if spec[field].to_string().contains(bad) {
            model.set(field, good);
        }
    }
}

#[test]
fn the_checker_faults_a_plan_that_takes_the_primary_first_and_a_ready_that_comes_early() {
    let mut model = Model::new();
    model.set("image", json!("postgres:17.9"));
    operate(&mut model, u8::MAX);
    let mut plan = model.sim.plan();
    plan.actions[0].action =
        Action::DeletePod { name: "shop-0".into(), uid: model.sim.instance(0).uid.clone() };
    assert_eq!(
        invariants::broken_by(&model, &plan, true),
        ["the primary goes last", "Ready: the image", "Ready: the strategy that waiters expect"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(5),
        max_shrink_iters: 150,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_history_converges_safely_and_planning_again_changes_nothing(
        history in prop::collection::vec(happening(), 1..30),
    ) {
        let mut model = Model::new();
        history.into_iter().for_each(|happening| apply(&mut model, happening));
        revert(&mut model);
        let converged = (0..100).any(|_| round(&mut model));
        prop_assert!(converged, "{:#?}\n{:#?}", model.sim.plan(), model.sim.status());
        model.sim.now += SignedDuration::from_hours(1);
        prop_assert!(round(&mut model), "{:#?}", model.sim.plan());
    }
}
