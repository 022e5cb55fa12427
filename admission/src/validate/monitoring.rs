//! Custom queries. Only PostgreSQL can judge their SQL.

use pgkeel_common::text::quoted;

use super::{Rule, Subject, Verdict};

/// They run one after another.
const MAX_QUERIES: usize = 32;

pub(super) fn queries(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let (list, queries) = ("spec.monitoring.queries", &spec.monitoring.queries);
    if queries.len() > MAX_QUERIES {
        let count = queries.len();
        let message = format!(
            "has {count} items, and the limit is {MAX_QUERIES}. Join some, and tell them apart by a label."
        );
        return verdict.add(Rule::TooMany, list, message);
    }
    for (index, query) in queries.iter().enumerate() {
        let (field, name) = (|key| format!("{list}[{index}].{key}"), query.name.as_str());
        if !(1..=63).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            let message = format!(
                "{} cannot end a metric's name. Use 1 to 63 letters, digits and underscores.",
                quoted(name)
            );
            verdict.add(Rule::QueryInvalid, field("name"), message);
        } else if let Some(gauge) = queries.iter().find(|it| name.strip_suffix("_total") == Some(&it.name)) {
            let (counter, gauge) = (quoted(name), quoted(&gauge.name));
            let message =
                format!("the counter {counter} and the gauge {gauge} would be one metric. Rename one.");
            verdict.add(Rule::QueryInvalid, field("name"), message);
        }
        verdict.sql_name(Rule::DatabaseName, field("database"), query.database(), "a database");
        if query.sql.trim().is_empty() || query.sql.contains('\0') {
            let message = "is empty, or has a NUL. Give one SELECT with a column named value.";
            verdict.add(Rule::QueryInvalid, field("sql"), message);
        }
    }
    verdict.unique(list, "name", queries.iter().map(|query| &query.name));
}
