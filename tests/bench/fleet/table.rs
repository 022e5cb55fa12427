//! The figures: a column for each size of fleet. Each is also printed as soon as it is known.

use std::{collections::BTreeMap, fmt, time::Duration};

use crate::markdown::{self, Spread, mebibytes};
use pgkeel_tests::plane::Usage;

#[derive(Default)]
pub struct Table {
    sizes: Vec<String>,
    /// Each title with its cells, by the number of their column.
    rows: Vec<(String, BTreeMap<usize, String>)>,
}

impl Table {
    pub fn begin(&mut self, size: usize) {
        eprintln!("fleet: {size} clusters");
        self.sizes.push(format!("{size} clusters"));
    }

    pub fn add(&mut self, title: &str, cell: String) {
        eprintln!("  {title}: {cell}");
        let column = self.sizes.len();
        match self.rows.iter_mut().find(|(known, _)| known == title) {
            Some((_, cells)) => cells.extend([(column, cell)]),
            None => self.rows.push((title.to_owned(), [(column, cell)].into())),
        }
    }

    pub fn seconds(&mut self, title: &str, time: Duration) {
        self.add(title, format!("{:.1} s", time.as_secs_f64()));
    }

    pub fn memory(&mut self, title: &str, usage: Usage) {
        self.add(title, format!("{} ({})", mebibytes(usage.resident), mebibytes(usage.peak)));
    }

    pub fn delays(&mut self, title: &str, delays: &[Duration]) {
        let millis: Spread = delays.iter().map(|delay| delay.as_secs_f64() * 1000.0).collect();
        let cell = match millis.count() {
            0 => "not measured".to_owned(),
            count => format!("{:.0} ms ({:.0} ms), {count} edits", millis.median(), millis.most()),
        };
        self.add(title, cell);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        markdown::header(f, ["Simulated pods"].into_iter().chain(self.sizes.iter().map(String::as_str)))?;
        for (title, cells) in &self.rows {
            let cells: Vec<_> =
                (1..=self.sizes.len()).map(|column| cells.get(&column).map_or("", String::as_str)).collect();
            writeln!(f, "| {title} | {} |", cells.join(" | "))?;
        }
        writeln!(f, "\nThe API server is real, and the pods' state is simulated.")?;
        writeln!(f, "Memory is resident (peak). The time of an edit is the median (worst).")
    }
}
