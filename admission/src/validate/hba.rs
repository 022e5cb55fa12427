//! Lines of pg_hba.conf. With one bad line PostgreSQL ignores the whole file, or does not start.

use std::net::IpAddr;

use pgkeel_common::agent::{APP, REPLICATION_ROLE};
use pgkeel_common::api::Major;
use pgkeel_common::hba::{Line, Name, parse};

use super::databases::MAX_DATABASES;
use super::{Rule, Subject, Verdict};

pub(super) fn lines(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    for (index, text) in spec.hba.iter().flatten().enumerate() {
        let field = format!("spec.hba[{index}]");
        match parse(text, spec.major().unwrap_or(Major::NEWEST)) {
            Err(message) => verdict.add(Rule::HbaInvalid, field, message),
            Ok(Some(line)) if line.users.iter().any(|user| user.text == REPLICATION_ROLE) => {
                let message =
                    format!("names {REPLICATION_ROLE}, whose access pgkeel manages. Use a role of your own.");
                verdict.add(Rule::HbaReserved, field, message);
            }
            Ok(Some(line)) if line.method == "trust" && line.kind != "local" => {
                let message =
                    "trust lets in whoever reaches the port, with no password. Prefer scram-sha-256.";
                verdict.add(Rule::HbaTrust, field, message);
            }
            Ok(_) => {}
        }
    }
}

/// Warns if the role `app` cannot log in to a database of its own from any other pod.
pub(super) fn admit_app(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let is_refused = verdict.errors.iter().any(|error| error.field.starts_with("spec.hba"));
    let Some(texts) = spec.hba.as_ref().filter(|_| spec.standby.is_none() && !is_refused) else { return };
    let parsed =
        texts.iter().filter_map(|text| parse(text, spec.major().unwrap_or(Major::NEWEST)).transpose());
    let Ok(lines) = parsed.collect::<Result<Vec<_>, _>>() else { return };
    let owned = spec.databases.iter().filter(|it| it.owner.as_deref().is_none_or(|owner| owner == APP));
    let mut databases = owned.map(|database| database.name.as_str()).take(MAX_DATABASES).chain([APP]);
    let admits = |database: &str, other_kind: &str| {
        let applying = lines.iter().filter(|line| line.kind != "local" && line.kind != other_kind);
        applying.filter_map(|line| admits_app(line, database)).next() == Some(true)
    };
    if !databases.any(|database| admits(database, "hostnossl") || admits(database, "hostssl")) {
        let message = format!(
            "lets the role {APP} in from no other pod, so applications cannot connect with its Secret. \
             Add a rule such as \"hostssl {APP} {APP} all scram-sha-256\" before any that rejects it."
        );
        verdict.add(Rule::HbaLocksOut, "spec.hba", message);
    }
}

/// Whether the line may let `app` in, or surely rejects it. `None` if a later line can decide.
fn admits_app(line: &Line, database: &str) -> Option<bool> {
    let is_same = |name: &str| database == APP && ["sameuser", "samerole", "samegroup"].contains(&name);
    let has_database = line
        .databases
        .iter()
        .any(|name| name.is_keyword("all") || name.text == database || is_same(&name.text));
    let has_user =
        line.users.iter().any(|name| name.is_keyword("all") || [APP, "+app"].contains(&name.text.as_str()));
    if line.method == "reject" {
        let is_everywhere = ["all", "0.0.0.0/0"].contains(&line.address.as_str());
        return (has_database && has_user && is_everywhere && line.kind != "hostgssenc").then_some(false);
    }
    // What a group or a regular expression matches is not known here.
    let may_match = |names: &[Name]| names.iter().any(|name| name.text.starts_with(['+', '/']));
    let host = line.address.split('/').next().unwrap_or_default();
    let is_own_pod =
        ["localhost", "samehost"].contains(&host) || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let matches = (has_database || may_match(&line.databases)) && (has_user || may_match(&line.users));
    (matches && !is_own_pod).then_some(true)
}
