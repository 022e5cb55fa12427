//! Standard output. Nothing uses `println!`, which panics on a closed pipe.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Context, Result};
use console::Alignment;
use itertools::Itertools;
use serde::Serialize;

/// The reader has gone, as `head` does. Passed up with `?`, this ends the program without a word.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct Closed;

/// For `#[arg(short, long, value_name = "FORMAT")] output: Option<Format>`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    /// The value as one document, which ends in a newline.
    pub fn render(self, value: &impl Serialize) -> Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => serde_saphyr::to_string(value)?,
        })
    }

    pub fn print(self, value: &impl Serialize) -> Result<()> {
        print(self.render(value)?)
    }
}

/// Prints the text as it is.
pub fn print(text: impl Display) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match write!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write the output"),
    }
}

/// Prints the text and a newline.
pub fn line(text: impl Display) -> Result<()> {
    print(format_args!("{text}\n"))
}

/// Rows in aligned columns, as kubectl prints them. Cells may be coloured.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| console::measure_text_width(cell)).max().unwrap_or_default()
    };
    let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or_default()).map(width).collect();
    let mut text = String::new();
    for row in rows {
        let cells = row.iter().zip(&widths);
        let mut padded = cells.map(|(cell, width)| console::pad_str(cell, *width, Alignment::Left, None));
        text += padded.join("   ").trim_end();
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_takes_no_room_in_a_table() {
        let red = console::style("no").red().force_styling(true).to_string();
        let rows = [vec!["READY".to_owned(), "NAME".to_owned()], vec![red, "a".to_owned()]];
        assert_eq!(console::strip_ansi_codes(&table(&rows)), "READY   NAME\nno      a\n");
    }
}
