//! The rows of the benchmark, and one measurement of each.

use std::time::Instant;

use clap::ValueEnum;
use futures::future::try_join_all;
use pgkeel_tests::{
    images::minors,
    installation::{OPERATOR, WEBHOOK, scale},
    lab::{self, NODES, lab},
    ledger::{Gaps, Ledger},
    prelude::*,
    process::{Container, Signal},
};
use tokio::time::sleep;

use super::{AFTERMATH, table::Sample};
use crate::contender::{Contender, Layout, System};

/// A system notices a dead standby only after its timeout, and may stall then. This outlasts Patroni's.
const STANDBY_OUTAGE: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    KillNode,
    CutNode,
    KillPostgres,
    DeletePod,
    Switchover,
    KillStandbyNode,
    ApiOutage,
    MinorUpgrade,
}

/// A contender that is healthy, and takes writes.
struct Subject<'a> {
    contender: &'a Contender,
    layout: Layout,
    ledger: Ledger,
}

impl Fault {
    pub fn title(self) -> &'static str {
        match self {
            Self::KillNode => "The primary's node dies",
            Self::CutNode => "Its node is cut off",
            Self::KillPostgres => "Its PostgreSQL is killed",
            Self::DeletePod => "Its pod is deleted",
            Self::Switchover => "Switchover",
            Self::KillStandbyNode => "A standby's node dies",
            Self::ApiOutage => "The API server is down",
            Self::MinorUpgrade => "A minor upgrade",
        }
    }

    fn is_planned(self) -> bool {
        matches!(self, Self::DeletePod | Self::Switchover | Self::MinorUpgrade)
    }

    fn strikes_a_host(self) -> bool {
        !self.is_planned() && self != Self::KillPostgres
    }

    /// Patroni leaves the replacing of pods to an operator.
    pub fn applies_to(self, system: System) -> bool {
        self != Self::MinorUpgrade || system == System::Pgkeel
    }

    /// Causes the fault once for each contender, after `delay`, and puts everything back.
    pub async fn measure(
        self,
        contenders: &[&Contender],
        delay: Duration,
        outage: Duration,
    ) -> Result<Vec<Sample>> {
        let (node, subjects) = self.prepare(contenders).await?;
        let unattended = !self.is_planned() && contenders.iter().any(|one| one.system == System::Pgkeel);
        if unattended {
            tokio::try_join!(scale(OPERATOR, 0), scale(WEBHOOK, 0))?;
        }
        sleep(Duration::from_secs(1) + delay).await;

        let mut gaps = Vec::new();
        if self.strikes_a_host() {
            let struck = Instant::now();
            self.strike_host(&node, outage).await?;
            try_join_all(subjects.iter().map(Subject::resumes)).await?;
            gaps.extend(subjects.iter().map(|subject| subject.ledger.gaps_since(struck)));
            lab::restore().await?;
        } else {
            // One after another, so that none competes with another's recovery for the processors.
            for subject in &subjects {
                let struck = Instant::now();
                self.strike_pod(subject).await?;
                subject.resumes().await?;
                gaps.push(subject.ledger.gaps_since(struck));
            }
        }
        if unattended {
            tokio::try_join!(scale(OPERATOR, 2), scale(WEBHOOK, 2))?;
        }
        try_join_all(subjects.iter().zip(gaps).map(|(subject, gaps)| subject.sample(gaps))).await
    }

    /// Returns the node of the first contender's primary. For a fault of a node, all primaries are there.
    async fn prepare<'a>(self, contenders: &[&'a Contender]) -> Result<(String, Vec<Subject<'a>>)> {
        let first = contenders.first().context("there is no system to measure")?;
        let node = first.node_of(&first.healthy().await?.primary).await?;
        let subjects = try_join_all(contenders.iter().map(async |&contender| {
            let layout = match self {
                Self::KillNode | Self::CutNode | Self::KillStandbyNode => contender.lead_from(&node).await?,
                Self::MinorUpgrade => contender.run_image(&minors()?.older).await?,
                _ => contender.healthy().await?,
            };
            anyhow::Ok(Subject {
                contender,
                layout,
                ledger: Ledger::start(contender.endpoint().await?).await?,
            })
        }))
        .await?;
        Ok((node, subjects))
    }

    async fn strike_host(self, node: &str, outage: Duration) -> Result<()> {
        match self {
            Self::KillNode => drop(lab(&["kill", node]).await?),
            Self::CutNode => drop(lab(&["cut", node]).await?),
            Self::KillStandbyNode => {
                lab(&["kill", NODES.iter().find(|other| **other != node).context("no other node")?]).await?;
                sleep(STANDBY_OUTAGE).await;
            }
            _ => {
                lab(&["cut", "cp"]).await?;
                sleep(outage).await;
                lab(&["heal", "cp"]).await?;
            }
        }
        Ok(())
    }

    async fn strike_pod(self, Subject { contender, layout, .. }: &Subject<'_>) -> Result<()> {
        let t = &contender.namespace;
        match self {
            Self::KillPostgres => Container::of(t, &layout.primary).await?.signal_postgres(Signal::KILL),
            Self::DeletePod => t.kubectl(&["delete", "pod", &layout.primary]).await.map(drop),
            Self::MinorUpgrade => contender.run_image(&minors()?.newer).await.map(drop),
            _ => contender.switch(&layout.primary, &layout.standbys[0]).await,
        }
    }
}

impl Subject<'_> {
    async fn resumes(&self) -> Result<()> {
        self.ledger.advances().await?;
        sleep(AFTERMATH).await;
        self.ledger.advances().await
    }

    async fn sample(&self, gaps: Gaps) -> Result<Sample> {
        self.contender.healthy().await?;
        let lost = self.ledger.tally().await?.lost.len();
        let election = self.contender.election(&self.layout).await?;
        Ok(Sample { system: self.contender.system, gaps, lost, election })
    }
}
