//! From a query's rows to series. Prometheus drops a whole scrape for one bad line, so nothing doubtful passes.

use std::collections::BTreeSet;

use pgkeel_common::text::quoted;

use super::failure::{Failure, Reason};

pub const MAX_ROWS: usize = 1000;
const MAX_LABELS: usize = 16;
const MAX_LABEL_BYTES: usize = 1024;
const VALUE: &str = "value";

/// A result as text. `None` is NULL.
#[derive(Debug, Default)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
}

#[derive(Debug, PartialEq)]
pub struct Series {
    pub labels: Vec<(String, String)>,
    pub value: f64,
}

/// A NULL is no series as a value, and no label as a label.
pub fn of(Table { columns, rows }: Table) -> Result<Vec<Series>, Failure> {
    check_columns(&columns)?;
    if rows.len() > MAX_ROWS {
        return Err(
            Reason::TooLarge.because(format!("it returned over {MAX_ROWS} rows. Group or limit them"))
        );
    }
    let (mut all, mut seen) = (Vec::new(), BTreeSet::new());
    for row in rows {
        let (mut labels, mut value) = (Vec::new(), None);
        for (column, text) in columns.iter().zip(row).filter_map(|(column, text)| Some((column, text?))) {
            if column == VALUE {
                value = Some(number(&text)?);
            } else if text.len() > MAX_LABEL_BYTES {
                let message =
                    format!("the label {column} is over {MAX_LABEL_BYTES} bytes. Shorten it with left()");
                return Err(Reason::TooLarge.because(message));
            } else if !text.is_empty() {
                labels.push((column.clone(), text));
            }
        }
        let Some(value) = value else { continue };
        if !seen.insert(labels.clone()) {
            let message = format!("two rows have the labels {labels:?}. Group them, or add a column");
            return Err(Reason::DuplicateLabels.because(message));
        }
        all.push(Series { labels, value });
    }
    Ok(all)
}

fn check_columns(columns: &[String]) -> Result<(), Failure> {
    if !columns.iter().any(|column| column == VALUE) {
        return Err(Reason::BadColumn.because("it has no column named value. Name one with AS value"));
    }
    if columns.len() > MAX_LABELS + 1 {
        return Err(
            Reason::TooLarge.because(format!("it has over {MAX_LABELS} labels. Return fewer columns"))
        );
    }
    for (at, column) in columns.iter().enumerate() {
        let fault = if !is_label_name(column) {
            "cannot be a label. Give it letters, digits and underscores, starting with neither a digit nor __"
        } else if columns[..at].contains(column) {
            "is there twice. Rename one"
        } else {
            continue;
        };
        return Err(Reason::BadColumn.because(format!("the column {} {fault}", quoted(column))));
    }
    Ok(())
}

fn is_label_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && !name.starts_with("__")
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn number(text: &str) -> Result<f64, Failure> {
    match text {
        "t" => Ok(1.0),
        "f" => Ok(0.0),
        _ => text.parse().map_err(|_| {
            let message =
                format!("the value {} is no number. For a time, use extract(epoch from ...)", quoted(text));
            Reason::BadValue.because(message)
        }),
    }
}
