//! One measurement of each row.

use std::{fmt, process::Stdio, time::Instant};

use clap::ValueEnum;
use pgkeel_tests::{
    lab::{self, lab},
    ledger::Ledger,
    prelude::*,
    sql::Route,
};
use tokio::{process::Child, time::sleep};

use crate::{
    contender::{Contender, Layout, System},
    failover::AFTERMATH,
};

/// pgbench dirties buffers for so long before each change.
const WARM_UP: Duration = Duration::from_secs(8);
const SLOT: &str = "feed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Row {
    AtATenth,
    Switchover,
    Reader,
    Consumer,
    PowerCut,
    PowerCutInOneSecond,
}

pub struct Sample {
    pause: Duration,
    /// From the boot of the old primary's node.
    streams_after: Option<Duration>,
    event: Option<String>,
}

impl Sample {
    pub fn figures(&self) -> impl Iterator<Item = f64> {
        [self.pause].into_iter().chain(self.streams_after).map(|span| span.as_secs_f64())
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "writes paused for {:.2?}", self.pause)?;
        self.streams_after
            .iter()
            .try_for_each(|span| write!(f, ", and it streamed again after {span:.2?}"))?;
        self.event.iter().try_for_each(|event| write!(f, ". {event}"))
    }
}

impl Row {
    /// Of its figures, in their order.
    pub fn titles(self) -> &'static [&'static str] {
        match self {
            Self::AtATenth => &["Switchover, with a tenth of the data and tables"],
            Self::Switchover => &["Switchover"],
            Self::Reader => &["Switchover, with a reader in the way"],
            Self::Consumer => &["Switchover, with a logical consumer 60 MB behind"],
            Self::PowerCut => &["The primary's node loses power", "Then the old primary streams again"],
            Self::PowerCutInOneSecond => &["The node loses power, with `timeoutSeconds: 1`"],
        }
    }

    pub fn applies_to(self, system: System) -> bool {
        system == System::Pgkeel || !matches!(self, Self::AtATenth | Self::PowerCutInOneSecond)
    }

    pub async fn measure(self, contender: &Contender) -> Result<Sample> {
        if let (Self::PowerCutInOneSecond, Some(cluster)) = (self, contender.pgkeel()) {
            cluster.edit_and_wait(json!({"failover": {"timeoutSeconds": 1}})).await?;
        }
        let before = contender.healthy().await?;
        let _consumer = if self == Self::Consumer { Some(lagging_consumer(contender).await?) } else { None };
        let ledger = Ledger::start(contender.endpoint().await?).await?;
        sleep(WARM_UP).await;
        let _reader =
            if self == Self::Reader { Some(reader_in_the_way(contender, &before).await?) } else { None };

        let (struck, node) = (Instant::now(), contender.node_of(&before.primary).await?);
        let cuts_power = matches!(self, Self::PowerCut | Self::PowerCutInOneSecond);
        if cuts_power {
            lab(&["powercut", &node]).await?;
        } else if let Err(error) = contender.switch(&before.primary, &before.standbys[0]).await {
            // Patroni answers with an error when it has waited for 20 s, and goes on.
            ensure!(contender.system != System::Pgkeel, error);
        }
        ledger.advances().await?;
        sleep(AFTERMATH).await;
        ledger.advances().await?;
        let pause = ledger.longest_gap_since(struck);
        let streams_after =
            if cuts_power { Some(boot(contender, &node, &before.primary).await?) } else { None };

        ensure!(contender.healthy().await?.primary != before.primary, "the primary is the same");
        ledger.verify().await?;
        Ok(Sample { pause, streams_after, event: contender.election(&before).await?.map(|(_, event)| event) })
    }

    pub async fn clean_up(self, contender: &Contender) -> Result<()> {
        let drop = format!(
            "select pg_drop_replication_slot(slot_name) from pg_replication_slots where slot_name = '{SLOT}'"
        );
        eventually("the slot is dropped", async || {
            contender.superuser().await?.query(&drop).await.map(|_| ())
        })
        .await
    }
}

async fn boot(contender: &Contender, node: &str, pod: &str) -> Result<Duration> {
    let (booted, admin) = (Instant::now(), contender.superuser().await?);
    lab(&["start", node]).await?;
    let streams = format!(
        "select 1 from pg_stat_replication where split_part(application_name, ':', 1) = '{pod}' and state = 'streaming'"
    );
    eventually("the old primary streams", async || admin.value(&streams).await).await?;
    let took = booted.elapsed();
    lab::restore().await.map(|()| took)
}

/// An open read on the successor, of a table that the primary has altered since.
async fn reader_in_the_way(contender: &Contender, layout: &Layout) -> Result<Session> {
    let (writer, pod) =
        (contender.endpoint().await?, contender.namespace.get(Kind::POD, &layout.standbys[0]).await?);
    let route = Route::Direct((text(&pod["status"]["podIP"]).parse::<std::net::IpAddr>()?, 5432).into());
    let reader = Endpoint { route, ..writer.clone() }.connect().await?;
    reader.query("begin; table small_0").await?;
    writer.query("alter table small_0 alter id set default 1").await?;
    sleep(Duration::from_secs(2)).await;
    Ok(reader)
}

/// Nobody reads what it prints, so it stops reading too.
async fn lagging_consumer(contender: &Contender) -> Result<Child> {
    let admin = Endpoint { database: contender.endpoint().await?.database, ..contender.superuser().await? };
    // Patroni's Service can lead to its former primary for a moment more.
    let session = eventually("the Service leads to the primary", async || {
        let session = admin.connect().await?;
        ensure!(session.value("select pg_is_in_recovery()").await? == "f", "it leads to a standby");
        Ok(session)
    })
    .await?;
    let absent = format!("where not exists (select from pg_replication_slots where slot_name = '{SLOT}')");
    session
        .query(&format!("select pg_create_logical_replication_slot('{SLOT}', 'test_decoding') {absent}"))
        .await?;
    if let Some(cluster) = contender.pgkeel() {
        cluster.protects(&[SLOT]).await?;
    }
    let arguments = ["--start", "--no-loop", "--slot", SLOT, "--file=-", "--dbname", &admin.database];
    let consumer = admin
        .client("pg_recvlogical", &arguments)
        .await?
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    for _ in 0..60 {
        session.query("select pg_logical_emit_message(true, 'bench', repeat('x', 1000000))").await?;
    }
    session
        .value(&format!("select 1 from pg_replication_slots where slot_name = '{SLOT}' and active"))
        .await?;
    Ok(consumer)
}
