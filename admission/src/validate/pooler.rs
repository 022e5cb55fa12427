//! The pooler's settings, and the rules of `spec.hba` as it applies them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use itertools::Itertools;
use pgkeel_common::api::{HOLD_SECONDS, Major, POOLER_REPLICAS, PgClusterSpec};
use pgkeel_common::hba::{self, Line, Name};
use pgkeel_common::parameters::pgbouncer::{self, Fault};
use pgkeel_common::quantity::Quantity;
use pgkeel_common::text::quoted;

use super::{Rule, Subject, Verdict, pod, resources};

/// The agent, PgBouncer, and some hundreds of clients.
const MIN_MEMORY_LIMIT: Quantity = Quantity::from_bytes(64 << 20);

pub(super) fn settings(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let Some(pooler) = &spec.pooler else { return };
    for (field, value, range) in
        [("replicas", pooler.replicas, POOLER_REPLICAS), ("holdSeconds", pooler.hold_seconds, HOLD_SECONDS)]
    {
        if let Some(value) = value {
            verdict.in_range(Rule::PoolerRange, &format!("spec.pooler.{field}"), value, range);
        }
    }
    if let Some(image) = pooler.image().filter(|image| !image.is_well_formed()) {
        let message =
            format!("{} is not an image reference. Remove it to use the default.", quoted(image.as_str()));
        verdict.add(Rule::ImageMalformed, "spec.pooler.image", message);
    }
    if let Some(limit) = pooler.resources.limit("memory").filter(|limit| *limit < MIN_MEMORY_LIMIT) {
        let message = format!("{limit} is too little for a pooler. Give it at least {MIN_MEMORY_LIMIT}.");
        verdict.add(Rule::MemoryTooSmall, "spec.pooler.resources.limits.memory", message);
    }
    for (name, value) in &pooler.parameters {
        let (rule, message) = match pgbouncer::read(name, value) {
            Ok(_) => continue,
            Err(Fault::Owned(message)) => (Rule::ParameterOwned, message),
            Err(Fault::Unknown(message)) => (Rule::ParameterUnknown, message),
            Err(Fault::Value(message)) => (Rule::ParameterValue, message),
        };
        verdict.add(rule, format!("spec.pooler.parameters.{name}"), message);
    }
}

/// Settings that are valid, and may not do what was meant.
pub(super) fn limits(Subject { spec, settings, .. }: &Subject, verdict: &mut Verdict) {
    let Some(pooler) = spec.pooler.as_ref().filter(|it| POOLER_REPLICAS.contains(&it.replicas().into()))
    else {
        return;
    };
    let effective = pgbouncer::effective(spec, pooler);
    let number = |name| effective.get(name).and_then(|it| it.parse::<f64>().ok()).filter(|it| *it > 0.0);
    let mut warn = |name: &str, message: String| {
        verdict.add(Rule::PoolerLimits, format!("spec.pooler.parameters.{name}"), message);
    };
    let pool =
        number("default_pool_size").unwrap_or_default() + number("reserve_pool_size").unwrap_or_default();
    let cap = ["max_db_connections", "max_user_connections"]
        .into_iter()
        .filter_map(number)
        .fold(f64::MAX, f64::min);
    let (opened, admitted) = (pool.min(cap) * f64::from(pooler.replicas()), pgbouncer::connections(settings));
    if opened > admitted as f64 {
        let message = format!(
            "lets the poolers open {opened} connections for one role, and PostgreSQL admits {admitted}. Lower it, or \
             raise max_connections."
        );
        warn("default_pool_size", message);
    } else if pool > cap && pooler.parameters.contains_key("default_pool_size") {
        let message = format!(
            "is cut to {cap} by max_db_connections or max_user_connections, which default to a pooler's share of \
             max_connections. Lower it, or raise max_connections."
        );
        warn("default_pool_size", message);
    }
    if let Some(least) = number("min_pool_size").filter(|least| *least > pool) {
        warn(
            "min_pool_size",
            format!("{least} is above the pool's size of {pool}. Lower it, or raise default_pool_size."),
        );
    }
    if let Some(seconds) = number("query_timeout").filter(|seconds| *seconds < pooler.hold_seconds().into()) {
        let message = format!(
            "also ends a client that has waited {seconds} s for a primary. Prefer PostgreSQL's statement_timeout."
        );
        warn("query_timeout", message);
    }
}

/// The checks of a database pod, with their fields moved below `spec.pooler`.
pub(super) fn pod(subject: &Subject, verdict: &mut Verdict) {
    let Some(pooler) = subject.spec.pooler.clone() else { return };
    let spec =
        &PgClusterSpec { pod: pooler.pod.into(), resources: pooler.resources, ..PgClusterSpec::default() };
    let subject = Subject { spec, settings: pgkeel_common::parameters::Settings::of(spec), ..*subject };
    let mut found = Verdict::default();
    for check in [resources::amounts, pod::metadata, pod::scheduling, pod::security] {
        check(&subject, &mut found);
    }
    for violation in found.errors {
        verdict.add(violation.rule, violation.field.replacen("spec.", "spec.pooler.", 1), violation.message);
    }
}

/// PgBouncer skips a rule that it cannot read, and would then let in whom that rule keeps out.
pub(super) fn hba(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    for (index, rule) in rules(spec).filter(|_| spec.pooler.is_some()) {
        if let Err((what, instead)) = rule {
            let message =
                format!("uses {what}, which a pooler cannot apply. {instead}, or remove spec.pooler.");
            verdict.add(Rule::PoolerHba, format!("spec.hba[{index}]"), message);
        }
    }
}

/// The rules for clients, as PgBouncer spells them. They end before the first that it cannot apply, so that none admits
/// more than it should.
pub fn pooler_rules(spec: &PgClusterSpec) -> Vec<String> {
    match spec.hba {
        None => vec!["hostssl all all all scram-sha-256".to_owned()],
        Some(_) => rules(spec).map_while(|(_, rule)| rule.ok()).collect(),
    }
}

/// What a rule uses, and the way out.
type Unsupported = (String, &'static str);

/// Those that can match a pooler's client, with their places in the spec.
fn rules(spec: &PgClusterSpec) -> impl Iterator<Item = (usize, Result<String, Unsupported>)> {
    spec.hba.iter().flatten().enumerate().filter_map(|(index, text)| {
        let mut line = hba::parse(text, spec.major().unwrap_or(Major::NEWEST)).ok()??;
        line.databases.retain(|name| !name.is_keyword("replication"));
        line.applies_to_pooler().then(|| (index, translate(&line)))
    })
}

fn translate(line: &Line) -> Result<String, Unsupported> {
    if !["scram-sha-256", "md5", "reject"].contains(&line.method.as_str()) {
        return Err((format!("the method {}", line.method), "Use scram-sha-256"));
    }
    if line.has_options {
        return Err(("a client certificate".to_owned(), "Remove the option"));
    }
    let kind = if line.kind == "hostnogssenc" { "host" } else { &line.kind };
    let databases = names(&line.databases, &["all", "sameuser"], |name| {
        name.is_keyword("samerole") || name.is_keyword("samegroup")
    })?;
    let users = names(&line.users, &["all"], |name| !name.is_quoted && name.text.starts_with('+'))?;
    Ok(format!("{kind} {databases} {users} {} {}", network(line)?, line.method))
}

fn names(names: &[Name], keywords: &[&str], is_group: fn(&Name) -> bool) -> Result<String, Unsupported> {
    let spell = |name: &Name| match name {
        _ if is_group(name) => Err(("membership of a role".to_owned(), "List the names")),
        _ if name.text.starts_with('/') => Err(("a regular expression".to_owned(), "List the names")),
        _ if keywords.iter().any(|keyword| name.is_keyword(keyword)) => Ok(name.text.clone()),
        _ => Ok(format!("\"{}\"", name.text.replace('"', "\"\""))),
    };
    names.iter().map(spell).process_results(|mut names| names.join(","))
}

/// Unlike PostgreSQL, PgBouncer matches nothing with an address that has bits outside its mask.
fn network(line: &Line) -> Result<String, Unsupported> {
    let (address, length) = line.address.split_once('/').unwrap_or((&line.address, ""));
    let ones =
        |bits: u32| u128::MAX.checked_shl(bits.saturating_sub(length.parse().unwrap_or(bits))).unwrap_or(0);
    match (address.parse(), line.mask) {
        (Ok(IpAddr::V4(ip)), mask) => {
            let mask = if let Some(IpAddr::V4(mask)) = mask { mask } else { Ipv4Addr::from(ones(32) as u32) };
            Ok(format!("{} {mask}", ip & mask))
        }
        (Ok(IpAddr::V6(ip)), mask) => {
            let mask = if let Some(IpAddr::V6(mask)) = mask { mask } else { Ipv6Addr::from(ones(128)) };
            Ok(format!("{} {mask}", ip & mask))
        }
        (Err(_), _) if address == "all" => Ok(address.to_owned()),
        (Err(_), _) => Err((format!("the name {}", quoted(address)), "Use a range such as 10.0.0.0/8")),
    }
}
