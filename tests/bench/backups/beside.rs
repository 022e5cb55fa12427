//! The rows that both systems have. They take turns, so that a slow spell of the machine meets them both.

use pgkeel_tests::prelude::*;

use super::{Row, System, data};
use crate::markdown::{Rows, Spread, summary};

#[derive(Clone, Copy)]
enum Figure {
    Time(Duration),
    Bytes(u64),
}

/// One run's figures, each with its title and its target as a multiple of pgBackRest's.
type Run = Vec<(&'static str, Option<f64>, Figure)>;

pub async fn measure(
    ours: &mut impl System,
    theirs: &mut impl System,
    rows: &[Row],
    runs: u32,
) -> Result<()> {
    let titles = ["What", "pgkeel", "pgBackRest", "Multiple", "Target"];
    let table = Rows::begin(&format!("Median (worst) of {runs}."), titles);
    let with_increment = rows.contains(&Row::Increment);
    if with_increment || rows.contains(&Row::Full) {
        let mut all = Vec::new();
        for round in 0..runs {
            let round = with_increment.then_some(round);
            all.push([plain(ours, round).await?, plain(theirs, round).await?]);
        }
        print(&table, &all);
    }
    if rows.contains(&Row::Encrypted) {
        tokio::try_join!(ours.encrypt(), theirs.encrypt())?;
        let (mut all, titles) = (Vec::new(), ["Encrypted backup", "Its bytes", "Its restore"]);
        for _ in 0..runs {
            all.push([full(ours, titles).await?, full(theirs, titles).await?]);
        }
        print(&table, &all);
    }
    Ok(())
}

async fn plain(system: &mut impl System, change: Option<u32>) -> Result<Run> {
    let mut run = full(system, ["Full backup", "Its bytes", "Its restore"]).await?;
    if let Some(round) = change {
        system.pod().sql(&data::change(round)).await?;
        let titles = ["Increment", "Its bytes", "Its restore onto existing data"];
        run.extend(
            titles
                .into_iter()
                .zip([1.0, 1.2, 1.0])
                .zip(both_ways(system, true).await?)
                .map(|((title, target), figure)| (title, Some(target), figure)),
        );
    }
    Ok(run)
}

async fn full(system: &mut impl System, [backup, bytes, restore]: [&'static str; 3]) -> Result<Run> {
    system.pod().remove_copy().await?;
    let [time, stored, restored] = both_ways(system, false).await?;
    Ok(vec![(backup, Some(0.7), time), (bytes, None, stored), (restore, Some(0.7), restored)])
}

/// A backup's time and bytes, and the time of its restore. An increment is restored onto the copy that is there.
async fn both_ways(system: &mut impl System, incremental: bool) -> Result<[Figure; 3]> {
    system.settle().await?;
    system.pod().flush().await?;
    let taken = system.back_up(incremental).await?;
    system.pod().flush().await?;
    let restored = system.restore(incremental).await?;
    system.pod().check_copy().await?;
    Ok([Figure::Time(taken.time), Figure::Bytes(taken.bytes), Figure::Time(restored)])
}

fn print(table: &Rows<5>, runs: &[[Run; 2]]) {
    let Some([first, _]) = runs.first() else { return };
    for (place, (title, target, kind)) in first.iter().enumerate() {
        let values = |system: usize| {
            runs.iter().map(move |run| match run[system][place].2 {
                Figure::Time(time) => time.as_secs_f64(),
                Figure::Bytes(bytes) => bytes as f64 / f64::from(1 << 20),
            })
        };
        let median = |system| values(system).collect::<Spread>().median();
        let [ours, theirs] = [0, 1].map(|system| match kind {
            Figure::Time(_) => summary(values(system)),
            Figure::Bytes(_) => format!("{:.2} MiB", median(system)),
        });
        let target = target.map(|target| format!("{target:.1}")).unwrap_or_default();
        table.add([title, &ours, &theirs, &format!("{:.2}", median(0) / median(1)), &target]);
    }
}
