//! Rounds of random faults on several clusters at once, each followed by the checks.

use std::{convert::Infallible, time::Instant};

use futures::future::{join_all, try_join_all};
use pgkeel_tests::{
    consumer::Consumer,
    ledger::Ledger,
    prelude::*,
    traffic::{Connections, Traffic},
};
use tokio::time::sleep;

use crate::{
    availability,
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

const SLOT: &str = "feed";

/// The one whose disks can turn read-only. The others are on XFS.
pub const ON_EXT4: &str = "three";

const WITH_POOLER: [&str; 2] = ["three", "two"];

/// The default is an empty database on a disk with no limit.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct Size {
    /// The data in each cluster. With the default limit, a clone takes a minute
    #[arg(long, default_value_t = 1200)]
    pub megabytes: u64,
    /// The limit of each disk, in bytes a second
    #[arg(long, default_value_t = 20_000_000)]
    pub disk_rate: u64,
}

pub struct Subject {
    pub cluster: Cluster,
    consumer: Consumer,
    /// Two through the Service, and then each round's writer to the primary of its start.
    writers: Vec<Ledger>,
    /// Through the pooler, if the cluster has one.
    pooled: Option<Traffic>,
}

impl Subject {
    pub async fn create(
        t: &Namespace,
        (name, replicas, durability): (&str, u32, &str),
        size: Size,
    ) -> Result<Self> {
        let class = if name == ON_EXT4 { "disk-ext4" } else { "disk" };
        let pooler = WITH_POOLER.contains(&name).then(|| json!({"mode": "Transaction"}));
        let spec = json!({"durability": durability, "pooler": pooler,
            "storage": {"storageClassName": class, "size": format!("{}Mi", 1024 + 3 * size.megabytes)},
            "parameters": {"wal_level": "logical", "max_wal_size": "128MB"}});
        let cluster = t.cluster(name).replicas(replicas).spec(spec).create().await?;
        cluster.healthy().await?;
        if size.megabytes > 0 {
            cluster.app().await?.fill(size.megabytes).await?;
        }
        cluster.healthy().await?;
        cluster.create_slot(SLOT).await?;
        cluster.protects(&[SLOT]).await?;
        for pod in cluster.uids().await?.keys() {
            drop(cluster.disk(pod).await?.leaving_limit(size.disk_rate));
        }
        let (consumer, ledger) = (Consumer::start(&cluster, SLOT).await?, cluster.ledger().await?);
        let pooled = match pooler {
            Some(_) => Some(Traffic::start(&cluster.pooler().await?, &[(Connections::Lasting, 2)]).await?),
            None => None,
        };
        Ok(Self { writers: vec![ledger, Ledger::join(cluster.app().await?)], pooled, consumer, cluster })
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
        try_join_all(self.writers[..2].iter().map(Ledger::verify)).await?;
        if let Some(pooled) = &self.pooled {
            pooled.advances().await.context("the writer through the pooler")?;
            pooled.verify_at(&self.cluster.app().await?).await.context("the writer through the pooler")?;
        }
        ensure!(self.consumer.is_running(), "the consumer has given up");
        self.cluster.protects(&[SLOT]).await
    }

    pub async fn finish(&self) -> Result<()> {
        self.writers.iter().for_each(Ledger::stop);
        self.pooled.iter().for_each(Traffic::stop);
        let (roles, app) = (self.cluster.agrees().await?, self.cluster.app().await?);
        let mut commits = 0;
        for writer in &self.writers {
            commits += writer.tally_at(&app).await?.whole()?.acknowledged;
        }
        if let Some(pooled) = &self.pooled {
            let name = &self.cluster.name;
            println!(
                "{name}: {} commits through the pooler, none lost or repeated",
                pooled.verify_at(&app).await?
            );
        }
        self.consumer.has_every_row().await?;
        for pod in self.cluster.uids().await?.keys() {
            drop(self.cluster.disk(pod).await?);
        }
        self.cluster.amcheck(&roles).await?;
        let (name, term) = (&self.cluster.name, roles.term);
        println!(
            "{name}: term {term}, {commits} commits acknowledged, none lost or missed by the consumer, equal rows, pg_amcheck clean"
        );
        Ok(())
    }
}

pub async fn run(t: &Namespace, seed: u64, count: usize, size: Size, timeline: &Timeline) -> Result<()> {
    let mut subjects = Vec::new();
    // One at a time, since loading them all at once would starve the agents.
    for cluster in CLUSTERS {
        subjects.push(Subject::create(t, cluster, size).await?);
    }
    let (mut plan, mut caused, started) = (Plan::new(seed, subjects.len()), 0, Instant::now());
    while caused < count {
        try_join_all(subjects.iter_mut().map(Subject::begin_round)).await?;
        tokio::select! {
            happened = round(&subjects, &mut plan, size, timeline) => caused += happened?,
            Err(error) = watch_status(&subjects) => return Err(error),
        }
        println!("{:>5.0?}  {caused} faults", started.elapsed());
    }
    try_join_all(subjects.iter().map(Subject::finish)).await.map(drop)
}

/// Returns how many faults happened.
async fn round(subjects: &[Subject], plan: &mut Plan, size: Size, timeline: &Timeline) -> Result<usize> {
    let clusters: Vec<_> = subjects.iter().map(|subject| subject.cluster.clone()).collect();
    // Every fault gets to its end, even if another could not be ended.
    let steps = plan.next_round().into_iter().map(|step| carry_out(step, &clusters, size, timeline));
    let happened = join_all(steps).await.into_iter().collect::<Result<Vec<_>>>()?;
    try_join_all(subjects.iter().map(async |subject| {
        subject.end_round(timeline).await.with_context(|| format!("cluster {}", subject.cluster.name))
    }))
    .await?;
    Ok(happened.into_iter().filter(|happened| *happened).count())
}

async fn watch_status(subjects: &[Subject]) -> Result<Infallible> {
    let mut claims: Vec<_> = subjects.iter().map(|_| availability::Claim::default()).collect();
    loop {
        sleep(Duration::from_secs(1)).await;
        for (subject, claim) in subjects.iter().zip(&mut claims) {
            claim.check(&subject.cluster, &subject.writers).await?;
        }
    }
}
