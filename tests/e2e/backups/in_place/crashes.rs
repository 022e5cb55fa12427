//! A restore in place whose agent or volume is lost at one of its steps.

use std::{fs, path::Path, thread, time::Instant};

use pgkeel_tests::{
    operator::LocalOperator,
    outage::Outage,
    process::{Process, Signal},
};

use super::*;

/// What shows on the primary's volume that a restore has come to a step, given the volume and PGDATA.
pub type Step = (&'static str, fn(&Path, &Path) -> bool);

pub const STEPS: [Step; 7] = [
    ("unpacking", |volume, _| volume.join("pgkeel/restore/data/base").exists()),
    ("replaying", |volume, _| volume.join("pgkeel/restore/data/postmaster.pid").exists()),
    ("complete", |volume, _| volume.join("pgkeel/restore/complete.json").exists()),
    ("stopped", |_, data| !data.join("postmaster.pid").exists()),
    ("archived", |volume, _| {
        fs::read_to_string(volume.join("pgkeel/state.json"))
            .is_ok_and(|state| state.contains(r#""reign":null"#))
    }),
    ("installing", |volume, _| volume.join("pgkeel/restore/replaced").exists()),
    ("starting", |volume, data| {
        volume.join("pgkeel/restore/replaced").exists() && data.join("standby.signal").exists()
    }),
];

/// It blocks, since some steps take a millisecond.
pub fn await_step(agent: &Process, (name, has_come): Step) -> Result<()> {
    let volume = agent.root().join("pgdata");
    let (data, began) = (volume.join(settings()?.major.to_string()), Instant::now());
    while !has_come(&volume, &data) {
        ensure!(began.elapsed() < Duration::from_secs(180), "the restore has not come to the step {name}");
        thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

/// The container ends with its agent.
pub fn kill_at(agent: &Process, step: Step) -> Result<()> {
    await_step(agent, step)?;
    agent.signal(Signal::KILL)
}

/// Each restore undoes the one before, so it also shows that the last commit was archived.
#[test]
#[ignore = "takes minutes: make soak-repeats"]
fn own_operator_restores_in_place_once_though_it_and_the_agent_are_killed_at_each_step() {
    Test::new("in-place-crash").any_disruption().own_operator().run(async |t| {
        let operator = LocalOperator::new(t).await?;
        let shop = archiving(t, "shop", Bucket::plain(t).await?.repository()).replicas(2).create().await?;
        operator.until(async { shop.scheduled("first", "Physical").await?.completes().await }).await?;
        note(&shop, 0).await?;
        let (mut target, mut expected) = (now(&shop).await?, "0".to_owned());
        let only = std::env::var("PGKEEL_TEST_SCENARIO").unwrap_or_default();
        for (step, number) in
            STEPS.into_iter().filter(|(name, _)| only.is_empty() || only.contains(name)).zip(1..)
        {
            let primary = operator.until(shop.healthy()).await?.primary;
            note(&shop, number).await?;
            let present = shop.app().await?.value(NOTES).await?;
            let agent = shop.container(&primary).await?.first()?;
            let killer = tokio::task::spawn_blocking(move || kill_at(&agent, step));
            let operation = request(&shop, target).await?;
            let kill = async {
                killer.await??;
                // A new pod starts at once, where the kubelet would back off.
                t.delete(Kind::POD, &primary).await
            };
            let (_, (ended, _)) =
                tokio::try_join!(kill, operator.harried_until(async || completes(&shop, &operation).await))?;
            operator.until(holds(&shop, &expected)).await.context(step.0)?;
            (target, expected) = (ended.1, present);
            let history = t.get(Kind::CONFIG_MAP, "shop-leader").await?["data"]["restores"].take();
            assert_eq!(text(&history).matches("undoTime").count(), number as usize, "{history}");
        }
        Ok(())
    });
}

#[test]
#[ignore = "takes minutes: make soak-repeats"]
fn the_old_data_outlasts_the_loss_of_the_only_restored_copy() {
    Test::new("in-place-lost").any_disruption().run(async |t| {
        let shop = archiving(t, "shop", Bucket::plain(t).await?.repository()).replicas(2).ready().await?;
        shop.scheduled("first", "Physical").await?.completes().await?;
        note(&shop, 1).await?;
        let (primary, target) = (shop.healthy().await?.primary, now(&shop).await?);
        note(&shop, 2).await?;
        let (outage, agent) =
            (Outage::prepare(&shop, &primary).await?, shop.container(&primary).await?.first()?);
        let killer = tokio::task::spawn_blocking(move || kill_at(&agent, STEPS[5]));
        let operation = request(&shop, target).await?;
        killer.await??;
        t.kubectl(&["delete", &format!("pvc/data-{primary}"), &format!("pod/{primary}")]).await?;
        outage.end().await?;
        eventually("status names the way out", async || {
            let status = shop.status().await?;
            ensure!(status["instances"].to_string().contains("delete ConfigMap shop-leader"), "{status}");
            Ok(())
        })
        .await?;

        t.delete(Kind::CONFIG_MAP, "shop-leader").await?;
        let (_, undo) = completes(&shop, &operation).await?;
        holds(&shop, "1").await?;
        completes(&shop, &request(&shop, undo).await?).await?;
        holds(&shop, "1 2").await
    });
}
