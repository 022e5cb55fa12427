//! The results, as Markdown.

use std::{collections::BTreeMap, fmt};

use pgkeel_common::agent::ElectionSummary;
use pgkeel_tests::ledger::Gaps;

use super::fault::Fault;
use crate::{
    contender::System,
    markdown::{header, summary},
};

pub struct Sample {
    pub system: System,
    pub gaps: Gaps,
    pub lost: usize,
    /// With the message of its Event.
    pub election: Option<(ElectionSummary, String)>,
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:<17}{:>7.2} s, {} rows lost",
            self.system.title(),
            self.gaps.longest.as_secs_f64(),
            self.lost
        )?;
        self.election.iter().try_for_each(|(_, event)| write!(f, ". {event}"))
    }
}

pub struct Table {
    systems: Vec<System>,
    rows: BTreeMap<Fault, Vec<Sample>>,
}

impl Table {
    pub fn new(systems: &[System]) -> Self {
        Self { systems: systems.to_vec(), rows: BTreeMap::new() }
    }

    pub fn add(&mut self, fault: Fault, sample: Sample) {
        self.rows.entry(fault).or_default().push(sample);
    }

    pub fn lost(&self, system: System) -> usize {
        self.rows.values().flatten().filter(|sample| sample.system == system).map(|sample| sample.lost).sum()
    }

    fn gaps(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "The longest gap between acknowledged commits: median (worst).\n")?;
        header(f, ["Fault", "Runs"].into_iter().chain(self.systems.iter().map(|system| system.title())))?;
        for (fault, samples) in &self.rows {
            let systems = self.systems.iter().filter(|system| fault.applies_to(**system)).count();
            write!(f, "| {} | {} |", fault.title(), samples.len() / systems)?;
            for system in &self.systems {
                let gaps = samples.iter().filter(|sample| sample.system == *system);
                write!(f, " {} |", summary(gaps.map(|sample| sample.gaps.longest.as_secs_f64())))?;
            }
            writeln!(f)?;
        }
        let lost: String = self.systems.iter().map(|system| format!(" {} |", self.lost(*system))).collect();
        writeln!(f, "| Acknowledged rows lost | |{lost}")
    }

    fn phases(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "\nThe phases of pgkeel's elections. The rest is routing and the client's reconnection.\n"
        )?;
        header(
            f,
            ["Fault", "Stop or detect", "Elect", "Promote, and get a standby", "Rest", "Second longest gap"]
                .into_iter(),
        )?;
        for (fault, samples) in &self.rows {
            let phases: Vec<_> = samples.iter().filter_map(phases).collect();
            if !phases.is_empty() {
                let cells =
                    (0..5).map(|phase| format!(" {} |", summary(phases.iter().map(|all| all[phase]))));
                writeln!(f, "| {} |{}", fault.title(), cells.collect::<String>())?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.gaps(f)?;
        if self.systems.contains(&System::Pgkeel) { self.phases(f) } else { Ok(()) }
    }
}

fn phases(sample: &Sample) -> Option<[f64; 5]> {
    let (election, _) = sample.election.as_ref()?;
    let [detect, elect, promote] = [
        election.detect_millis + election.stop_millis.unwrap_or(0),
        election.elect_millis,
        election.promote_millis + election.standby_millis.unwrap_or(0),
    ]
    .map(|millis| millis as f64 / 1000.0);
    let rest = sample.gaps.longest.as_secs_f64() - detect - elect - promote;
    Some([detect, elect, promote, rest, sample.gaps.second.as_secs_f64()])
}
