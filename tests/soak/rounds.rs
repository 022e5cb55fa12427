//! Rounds of random faults on several clusters at once, each followed by the checks.

use std::time::Instant;

use futures::future::{join_all, try_join_all};
use pgkeel_tests::{ledger::Ledger, prelude::*};

use crate::{
    inject::{Timeline, carry_out},
    plan::Plan,
};

/// `Asynchronous` is absent, because it does not make the promise that is checked here.
pub const CLUSTERS: [(&str, u32, &str); 4] = [
    ("three", 3, "Preferred"),
    ("required", 3, "Required"),
    ("two", 2, "Preferred"),
    ("five", 5, "Preferred"),
];

/// The one whose disks can turn read-only. The others are on XFS.
pub const ON_EXT4: &str = "three";

pub struct Subject {
    pub cluster: Cluster,
    /// Two through the Service, and then each round's writer to the primary of its start.
    writers: Vec<Ledger>,
}

impl Subject {
    pub async fn create(t: &Namespace, (name, replicas, durability): (&str, u32, &str)) -> Result<Self> {
        let class = if name == ON_EXT4 { "disk-ext4" } else { "disk" };
        let spec = json!({"durability": durability, "storage": {"storageClassName": class}});
        let builder = t.cluster(name).replicas(replicas).spec(spec);
        let (cluster, _, ledger) = builder.under_ledger().await?;
        Ok(Self { writers: vec![ledger, Ledger::join(cluster.app().await?)], cluster })
    }

    /// Adds a writer that stays with today's primary, on its side of any cut, whoever leads later.
    pub async fn begin_round(&mut self) -> Result<()> {
        let roles = self.cluster.healthy().await?;
        self.writers.push(Ledger::join(self.cluster.beside(&roles.primary).await?));
        Ok(())
    }

    pub async fn end_round(&self, timeline: &Timeline) -> Result<()> {
        let roles = self.cluster.healthy().await?;
        timeline.note(format_args!(
            "{} is healthy under {} in term {}",
            self.cluster.name, roles.primary, roles.term
        ));
        let straight = self.writers.last().context("there is no writer")?;
        straight.stop();
        straight
            .tally_at(&self.cluster.app().await?)
            .await?
            .whole()
            .context("the writer to the old primary")?;
        try_join_all(self.writers[..2].iter().map(Ledger::verify)).await.map(drop)
    }

    pub async fn finish(&self) -> Result<()> {
        self.writers.iter().for_each(Ledger::stop);
        let (roles, app) = (self.cluster.agrees().await?, self.cluster.app().await?);
        let mut commits = 0;
        for writer in &self.writers {
            commits += writer.tally_at(&app).await?.whole()?.acknowledged;
        }
        self.cluster.amcheck(&roles).await?;
        let (name, term) = (&self.cluster.name, roles.term);
        println!(
            "{name}: term {term}, {commits} commits acknowledged, none lost, equal rows, pg_amcheck clean"
        );
        Ok(())
    }
}

pub async fn run(t: &Namespace, seed: u64, count: usize, timeline: &Timeline) -> Result<()> {
    let mut subjects = try_join_all(CLUSTERS.map(|cluster| Subject::create(t, cluster))).await?;
    let (mut plan, mut caused, started) = (Plan::new(seed, subjects.len()), 0, Instant::now());
    while caused < count {
        try_join_all(subjects.iter_mut().map(Subject::begin_round)).await?;
        let clusters: Vec<_> = subjects.iter().map(|subject| subject.cluster.clone()).collect();
        // Every fault gets to its end, even if another could not be ended.
        for happened in
            join_all(plan.next_round().into_iter().map(|step| carry_out(step, &clusters, timeline))).await
        {
            caused += usize::from(happened?);
        }
        let ended = Instant::now();
        try_join_all(subjects.iter().map(async |subject| {
            subject.end_round(timeline).await.with_context(|| format!("cluster {}", subject.cluster.name))
        }))
        .await?;
        println!("{:>5.0?}  {caused} faults; all healed after {:.1?}", started.elapsed(), ended.elapsed());
    }
    try_join_all(subjects.iter().map(Subject::finish)).await.map(drop)
}
