//! Rounds of random edits and faults. After each, every cluster must converge and then be quiet.

use std::time::Instant;

use futures::future::{join_all, try_join_all};
use pgkeel_tests::{
    operator::lease_holder,
    prelude::*,
    process::{Container, Signal},
};
use tokio::time::sleep;

use crate::{
    dice::Dice,
    edited::Edited,
    edits::{self, Edit},
    inject::{Timeline, carry_out},
    plan::Plan,
    rounds::Size,
};

const CLUSTERS: [&str; 3] = ["ash", "birch", "cedar"];
const QUIET: Duration = Duration::from_secs(10);

pub async fn run(t: &Namespace, seed: u64, count: usize, timeline: &Timeline) -> Result<()> {
    let mut subjects = try_join_all(CLUSTERS.map(|name| Edited::create(t, name))).await?;
    let clusters = CLUSTERS.map(|name| Cluster::named(t, name));
    let (mut dice, mut faults) = (Dice(!seed), Plan::new(seed, clusters.len()));
    let (mut made, mut caused, started) = (0, 0, Instant::now());
    while made < count {
        let edits = CLUSTERS.map(|_| edits::next_round(&mut dice));
        made += edits.iter().flatten().count();
        // A third of a round of faults, spread over the time that the edits take.
        let mut steps = faults.next_round();
        steps.retain(|_| dice.below(3) == 0);
        steps.iter_mut().for_each(|step| step.start *= 4);
        let operator_dies = (dice.below(2) == 0).then(|| dice.millis(0, 20_000));

        let (edited, struck, killed) = tokio::join!(
            join_all(subjects.iter_mut().zip(edits).map(|(subject, edits)| edit(subject, edits, timeline))),
            join_all(steps.into_iter().map(|step| carry_out(step, &clusters, Size::default(), timeline))),
            kill_operator(operator_dies, timeline),
        );
        edited.into_iter().collect::<Result<()>>()?;
        for happened in struck.into_iter().chain([Ok(killed)]) {
            caused += usize::from(happened?);
        }

        let ended = Instant::now();
        try_join_all(subjects.iter().map(async |subject| {
            subject.converges(timeline).await.with_context(|| format!("cluster {}", subject.cluster.name))
        }))
        .await?;
        let converged = ended.elapsed();
        // A switchover that was asked of a hibernated cluster would end during the quiet, or after it.
        t.kubectl(&["delete", "pgoperations", "--all"]).await?;
        t.rest().await?;
        t.stays_quiet(QUIET).await?;
        println!(
            "{:>5.0?}  {made} edits, {caused} faults; converged after {converged:.1?}",
            started.elapsed()
        );
    }
    try_join_all(subjects.iter().map(Edited::finish)).await.map(drop)
}

async fn edit(subject: &mut Edited, edits: Vec<(Duration, Edit)>, timeline: &Timeline) -> Result<()> {
    for (pause, edit) in edits {
        sleep(pause).await;
        subject.make(edit, timeline).await?;
    }
    Ok(())
}

/// Returns whether it happened. It may not: the leader's node can be down already.
async fn kill_operator(after: Option<Duration>, timeline: &Timeline) -> bool {
    let Some(after) = after else { return false };
    sleep(after).await;
    let kill = async {
        let (system, pod) = (installation::namespace().await?, lease_holder().await?);
        Container::named(&system, &pod, "operator").await?.signal_all(Signal::KILL).map(|()| pod)
    };
    let killed = kill.await;
    match &killed {
        Ok(pod) => timeline.note(format_args!("kill of {pod}")),
        Err(error) => timeline.note(format_args!("left out a kill of the operator: {error:#}")),
    }
    killed.is_ok()
}
