//! The death of a node under as many real clusters as the machine holds, which all fail over at once.

use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use pgkeel_protocol::Term;
use pgkeel_tests::{
    lab::{self, NODES, lab},
    ledger::Ledger,
    prelude::*,
};
use tokio::time::sleep;

use crate::{
    failover::AFTERMATH,
    markdown::{Rows, Spread},
};

/// Preparing or checking more at once would only make each wait longer for the processors.
const AT_ONCE: usize = 4;

#[derive(clap::Args)]
#[group(id = "crowd")]
pub struct Options {
    /// How many clusters of three instances run. Each node of the lab takes 110 pods
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=100))]
    crowd_size: u32,
}

/// A cluster that takes writes, as it was before the fault.
struct Member {
    cluster: Cluster,
    ledger: Ledger,
    term: Term,
    /// Of its primary.
    node: String,
}

struct Outcome {
    lost_its_primary: bool,
    gap: Duration,
    elections: u64,
    lost: usize,
}

async fn each<T, U>(all: impl IntoIterator<Item = T>, work: impl AsyncFn(T) -> Result<U>) -> Result<Vec<U>> {
    stream::iter(all).map(|one| async { work(one).await }).buffered(AT_ONCE).try_collect().await
}

pub fn run(options: &Options) -> Result<()> {
    Test::new("crowd").any_disruption().node_faults().try_run(async |t| {
        let members = gather(t, options.crowd_size).await?;
        let led_from = |node: &&str| members.iter().filter(|member| member.node == *node).count();
        let node = NODES.into_iter().max_by_key(led_from).context("the lab has no nodes")?;
        sleep(AFTERMATH).await;

        let struck = Instant::now();
        lab(&["kill", node]).await?;
        each(&members, async |member: &Member| member.ledger.advances().await).await?;
        // Long enough for the others to notice that a standby is gone, too.
        sleep(AFTERMATH * 3).await;
        each(&members, async |member: &Member| member.ledger.advances().await).await?;
        let gaps: Vec<_> = members.iter().map(|member| member.ledger.longest_gap_since(struck)).collect();

        let outcomes = each(members.iter().zip(gaps), async |(member, gap): (&Member, Duration)| {
            let elections = member.cluster.record().await?.term.0.saturating_sub(member.term.0);
            let lost = member.ledger.tally().await?.lost.len();
            Ok(Outcome { lost_its_primary: member.node == node, gap, elections, lost })
        })
        .await?;
        print(&outcomes);

        let booted = Instant::now();
        lab::restore().await?;
        each(&members, async |member: &Member| {
            member.cluster.healthy().await?;
            member.ledger.verify().await
        })
        .await?;
        println!(
            "\nAll were healthy {:.0?} after the node was started, with nothing lost.",
            booted.elapsed()
        );
        Ok(())
    })
}

/// The writers start last, so that they do not slow the making of the clusters.
async fn gather(t: &Namespace, size: u32) -> Result<Vec<Member>> {
    let clusters = each(0..size, async |number: u32| {
        let cluster = t.cluster(&format!("crowd-{number}")).spread(3).ready().await?;
        println!("{} is ready", cluster.name);
        Ok(cluster)
    })
    .await?;
    each(clusters, async |cluster: Cluster| {
        let roles = cluster.healthy().await?;
        let (node, ledger) = (cluster.node_of(&roles.primary).await?, cluster.ledger().await?);
        Ok(Member { cluster, ledger, term: roles.term, node })
    })
    .await
}

fn print(outcomes: &[Outcome]) {
    let rows = Rows::begin(
        &format!(
            "A node dies under {} clusters: the longest gap between acknowledged commits.",
            outcomes.len()
        ),
        ["On that node was", "Clusters", "Shortest", "Median", "p90", "Longest", "Elections", "Rows lost"],
    );
    for (title, primary) in [("The primary", true), ("A standby", false)] {
        let those: Vec<_> = outcomes.iter().filter(|outcome| outcome.lost_its_primary == primary).collect();
        if those.is_empty() {
            continue;
        }
        let gaps: Spread = those.iter().map(|outcome| outcome.gap.as_secs_f64()).collect();
        let [least, median, p90, most] =
            [gaps.least(), gaps.median(), gaps.percentile(90), gaps.most()].map(|gap| format!("{gap:.2} s"));
        let elections = those.iter().map(|outcome| outcome.elections).sum::<u64>().to_string();
        let lost = those.iter().map(|outcome| outcome.lost).sum::<usize>().to_string();
        rows.add([title, &those.len().to_string(), &least, &median, &p90, &most, &elections, &lost]);
    }
}
