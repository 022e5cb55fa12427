//! PostgreSQL's settings: whether the server would take them, and whether pgkeel can keep its promise.

use std::collections::{BTreeSet, HashSet};

use pgkeel_common::parameters::{self, Catalogue, Fault, Setting};
use pgkeel_common::text::quoted;

use super::{Rule, Subject, Verdict};

/// Settings whose other values can lose an acknowledged commit: the safe values, and what goes wrong.
const DURABILITY_SETTINGS: [(&str, &[&str], &str); 3] = [
    ("fsync", &["on"], "a crash could corrupt the data"),
    (
        "full_page_writes",
        &["on"],
        "a crash could corrupt the data, and a former primary could not be rewound",
    ),
    ("synchronous_commit", &["on", "remote_apply"], "an acknowledged commit could be lost"),
];

/// Values that hide a lost commit or the cause of a crash: the value, what goes wrong, and the nearest safe one.
const HIDES_FAILURES: [(&str, &str, &str, &str); 2] = [
    (
        "client_min_messages",
        "error",
        "it hides the warning that a cancelled commit may be on no standby",
        "warning",
    ),
    ("log_min_messages", "panic", "it hides why PostgreSQL stops, also from status", "fatal"),
];

/// Debugging aids that delay every login, until standbys and the agent give up.
const LOGIN_DELAYS: [&str; 2] = ["pre_auth_delay", "post_auth_delay"];

/// Tools for rescuing damaged data.
const RISKY: [&str; 3] = ["zero_damaged_pages", "ignore_checksum_failure", "ignore_invalid_pages"];

/// Looking for a near name costs far more than any other check.
const MAX_PARAMETERS: usize = 1000;

/// PostgreSQL's own limit, less a margin for the processes that it adds.
const MAX_PROCESSES: i64 = 262_000;

pub(super) fn each(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    if spec.parameters.len() > MAX_PARAMETERS {
        let message =
            format!("has {} entries, and the limit is {MAX_PARAMETERS}. Remove some.", spec.parameters.len());
        return verdict.add(Rule::TooMany, "spec.parameters", message);
    }
    let catalogue = Catalogue::for_spec(spec);
    let mut seen = HashSet::new();
    for (key, value) in &spec.parameters {
        let (field, name) = (format!("spec.parameters.{key}"), catalogue.canonical_name(key));
        if parameters::is_owned(&name) {
            let message = format!("is managed by pgkeel, and cannot be set. {}", alternative(&name));
            verdict.add(Rule::ParameterOwned, field, message);
        } else if !seen.insert(name.clone()) {
            verdict.add(Rule::Duplicate, field, format!("{} is given twice. Remove one.", quoted(&name)));
        } else {
            match catalogue.read(key, value) {
                Ok(value) => check_safety(&name, &value.to_string(), field, verdict),
                Err(Fault::Unknown(message)) => verdict.add(Rule::ParameterUnknown, field, message),
                Err(Fault::ReadOnly(message)) => verdict.add(Rule::ParameterReadOnly, field, message),
                Err(Fault::Value(message)) => verdict.add(Rule::ParameterValue, field, message),
            }
        }
    }
}

fn alternative(owned: &str) -> &'static str {
    match owned {
        "synchronous_standby_names" => "Use spec.durability.",
        _ if owned.starts_with("archive_") => "Use spec.backup.",
        _ if owned.starts_with("recovery_target") || owned == "restore_command" => {
            "Use spec.bootstrap.restore."
        }
        "hba_file" => "Use spec.hba.",
        "include" | "include_dir" | "include_if_exists" => "List the settings here instead.",
        _ => "Remove it.",
    }
}

fn check_safety(name: &str, value: &str, field: String, verdict: &mut Verdict) {
    if let Some((_, safe, harm)) =
        DURABILITY_SETTINGS.iter().find(|(guarded, safe, _)| *guarded == name && !safe.contains(&value))
    {
        let message = format!("{value} is unsafe: {harm}. Use {}.", safe.join(" or "));
        verdict.add(Rule::ParameterUnsafe, field, message);
    } else if let Some((_, _, harm, safe)) = HIDES_FAILURES.iter().find(|it| (it.0, it.1) == (name, value)) {
        let message = format!("{value} is unsafe: {harm}. Use {safe} or a lower level.");
        verdict.add(Rule::ParameterUnsafe, field, message);
    } else if LOGIN_DELAYS.contains(&name) && value != "0" {
        let harm = "it delays the logins of standbys and of the agent, which stops replication and failovers";
        verdict.add(Rule::ParameterUnsafe, field, format!("{value} is unsafe: {harm}. Remove it."));
    } else if name == "session_replication_role" && value == "replica" {
        let message =
            "replica turns off foreign keys and triggers in every session. Set it in the one that needs it.";
        verdict.add(Rule::ParameterRisky, field, message);
    } else if name == "wal_level" && value == "minimal" {
        let message = "minimal is unsafe: no standby could follow. Use replica or logical.";
        verdict.add(Rule::ParameterUnsafe, field, message);
    } else if RISKY.contains(&name) && value == "on" {
        let message = "on hides damage to the data, and can spread it. Remove it after the rescue.";
        verdict.add(Rule::ParameterRisky, field, message);
    } else if name == "idle_replication_slot_timeout" && value != "0" {
        let harm =
            "also ends the slots of the archive and of absent standbys, which leaves a hole in the archive";
        verdict.add(Rule::ParameterRisky, field, format!("{value} {harm}. Remove it."));
    }
}

pub(super) fn headroom(Subject { spec, settings, .. }: &Subject, verdict: &mut Verdict) {
    let instances = i64::from(spec.replicas.max(1));
    // A standby that is being cloned uses two senders, and one slot.
    let needs = [("max_wal_senders", 2 * (instances - 1)), ("max_replication_slots", instances)];
    // A backup uses a sender, and archiving a slot.
    let (more, and_backups) = if spec.backup.is_some() { (1, " and for backups") } else { (0, "") };
    for (name, least) in needs.map(|(name, least)| (name, least + more)) {
        if let Some(setting) = settings.get(name).filter(|_| settings.integer(name) < least) {
            let message = format!(
                "{} leaves no room for the replication of {instances} instances{and_backups}. Use at least {least}, or remove it.",
                setting.value
            );
            verdict.add(Rule::ParameterHeadroom, setting.field(), message);
        }
    }
}

/// Values that are valid one by one, but with which PostgreSQL does not start.
pub(super) fn conflicts(Subject { spec, settings, .. }: &Subject, verdict: &mut Verdict) {
    let first_set = |names: &[&str]| names.iter().find_map(|name| settings.get(name));
    let mut refuse = |setting: Option<&Setting>, message: String| {
        if let Some(setting) = setting {
            verdict.add(Rule::ParameterConflict, setting.field(), format!("{} {message}", setting.value));
        }
    };

    let connections = ["max_connections", "superuser_reserved_connections", "reserved_connections"];
    let [most, superuser, others] = connections.map(|name| settings.integer(name));
    if superuser + others >= most {
        let reserved = superuser + others;
        refuse(
            first_set(&connections),
            format!(
                "leaves no connection for clients: {reserved} of {most} are reserved. Raise max_connections."
            ),
        );
    }
    let processes = ["max_connections", "max_worker_processes", "max_wal_senders", "autovacuum_max_workers"];
    if processes.iter().map(|name| settings.integer(name)).sum::<i64>() > MAX_PROCESSES {
        let largest = processes.into_iter().max_by_key(|name| settings.integer(name));
        refuse(
            largest.and_then(|name| settings.get(name)),
            format!("makes more than {MAX_PROCESSES} processes in all. Lower it."),
        );
    }
    for name in ["min_wal_size", "max_wal_size"].into_iter().filter(|name| settings.integer(name) < 32) {
        refuse(settings.get(name), "is less than two WAL segments. Use at least 32MB.".to_owned());
    }
    let on = |name: &&str| settings.get(name).filter(|setting| setting.value.to_string() == "on");
    if let Some(other) =
        ["log_parser_stats", "log_planner_stats", "log_executor_stats"].iter().find(|n| on(n).is_some())
    {
        refuse(on(&"log_statement_stats"), format!("cannot be combined with {other}. Turn one off."));
    }
    if !spec.resources.limits.keys().any(|name| name.starts_with("hugepages-")) {
        refuse(
            on(&"huge_pages"),
            "needs huge pages, and the pod has none. Add hugepages-2Mi to spec.resources.limits, or use try."
                .to_owned(),
        );
    }
    // The versions sort as text, and an empty one means any.
    let oldest =
        settings.get("ssl_min_protocol_version").map_or("TLSv1.2".to_owned(), |s| s.value.to_string());
    let is_older = |version: String| !version.is_empty() && version < oldest;
    let newest = settings.get("ssl_max_protocol_version");
    refuse(
        newest.filter(|newest| is_older(newest.value.to_string())),
        format!("is below ssl_min_protocol_version, {oldest}. Raise it."),
    );
}

pub(super) fn restarts(Subject { spec, context, .. }: &Subject, verdict: &mut Verdict) {
    let Some(previous) = context.previous.filter(|previous| previous.replicas > 0 && spec.replicas > 0)
    else {
        return;
    };
    let catalogue = Catalogue::for_spec(spec);
    let restarts = |(key, _): &(&String, _)| catalogue.needs_restart(&catalogue.canonical_name(key));
    if previous.parameters.iter().filter(restarts).eq(spec.parameters.iter().filter(restarts))
        && previous.major() == spec.major()
    {
        return;
    }
    let (old, new) = (parameters::canonical(previous), parameters::canonical(spec));
    let effect = match spec.replicas {
        1 => "the only instance will restart, and clients must wait",
        _ => "the instances will restart one at a time",
    };
    let when = if spec.maintenance.is_some() { "in the maintenance window " } else { "" };
    for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        if old.get(name) != new.get(name) && catalogue.needs_restart(name) {
            let message = format!("is read only at start, so {when}{effect}.");
            verdict.add(Rule::ParameterRestart, format!("spec.parameters.{name}"), message);
        }
    }
}
