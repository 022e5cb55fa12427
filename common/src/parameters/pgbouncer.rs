//! PgBouncer's settings, as of 1.24: which a spec may set, what they take, and our defaults.

use std::collections::BTreeMap;

use super::Settings;
use crate::api::{ParameterValue, PgClusterSpec, PoolMode, Pooler};
use crate::text::{nearest, quoted};

#[derive(Clone, Copy)]
enum Kind {
    /// A whole number, from this one up.
    Count(u32),
    Seconds,
    Switch,
    Text,
    Choice(&'static [&'static str]),
}

const SETTABLE: [(&str, Kind); 44] = [
    ("application_name_add_host", Kind::Switch),
    ("autodb_idle_timeout", Kind::Seconds),
    ("cancel_wait_timeout", Kind::Seconds),
    ("client_idle_timeout", Kind::Seconds),
    ("client_tls_protocols", Kind::Choice(&["secure", "tlsv1.2", "tlsv1.3"])),
    ("default_pool_size", Kind::Count(1)),
    ("idle_transaction_timeout", Kind::Seconds),
    ("ignore_startup_parameters", Kind::Text),
    ("listen_backlog", Kind::Count(1)),
    ("log_connections", Kind::Switch),
    ("log_disconnections", Kind::Switch),
    ("log_pooler_errors", Kind::Switch),
    ("log_stats", Kind::Switch),
    ("max_client_conn", Kind::Count(1)),
    ("max_db_client_connections", Kind::Count(0)),
    ("max_db_connections", Kind::Count(0)),
    ("max_packet_size", Kind::Count(8192)),
    ("max_prepared_statements", Kind::Count(0)),
    ("max_user_client_connections", Kind::Count(0)),
    ("max_user_connections", Kind::Count(0)),
    ("min_pool_size", Kind::Count(0)),
    ("pkt_buf", Kind::Count(4096)),
    ("query_timeout", Kind::Seconds),
    ("reserve_pool_size", Kind::Count(0)),
    ("reserve_pool_timeout", Kind::Seconds),
    ("sbuf_loopcnt", Kind::Count(1)),
    ("server_check_delay", Kind::Seconds),
    ("server_check_query", Kind::Text),
    ("server_connect_timeout", Kind::Count(1)),
    ("server_fast_close", Kind::Switch),
    ("server_idle_timeout", Kind::Seconds),
    ("server_lifetime", Kind::Seconds),
    ("server_reset_query", Kind::Text),
    ("server_reset_query_always", Kind::Switch),
    ("server_round_robin", Kind::Switch),
    ("server_tls_protocols", Kind::Choice(&["secure", "tlsv1.2", "tlsv1.3"])),
    ("stats_period", Kind::Count(1)),
    ("tcp_keepalive", Kind::Switch),
    ("tcp_keepcnt", Kind::Count(0)),
    ("tcp_keepidle", Kind::Count(0)),
    ("tcp_keepintvl", Kind::Count(0)),
    ("tcp_socket_buffer", Kind::Count(0)),
    ("tcp_user_timeout", Kind::Count(0)),
    ("track_extra_parameters", Kind::Text),
];

/// PgBouncer reads these only when it starts.
pub const AT_START: [&str; 3] = ["listen_backlog", "pkt_buf", "track_extra_parameters"];

/// The starts of the names that pgkeel manages, each with what to do instead.
const OWNED: [(&[&str], &str); 6] = [
    (&["pool_mode"], "Set spec.pooler.mode."),
    (&["query_wait_timeout", "client_login_timeout"], "Set spec.pooler.holdSeconds."),
    (&["auth_", "admin_users", "stats_users"], "Logins follow PostgreSQL's roles and spec.hba."),
    (&["client_tls_", "server_tls_"], "The certificate follows spec.tls."),
    (&["listen_"], "Set spec.services.pooler."),
    (
        &[
            "conffile",
            "dns_",
            "job_name",
            "logfile",
            "peer_id",
            "pidfile",
            "resolv_conf",
            "server_login_retry",
            "service_name",
            "so_reuseport",
            "suspend_timeout",
            "syslog",
            "unix_socket_",
            "user",
            "disable_pqexec",
            "tcp_defer_accept",
            "verbose",
        ],
        "Remove it.",
    ),
];

/// The kernel refuses more, and PgBouncer then drops each connection.
const MOST: [(&str, u32); 4] =
    [("pkt_buf", 1 << 20), ("tcp_keepcnt", 127), ("tcp_keepidle", 32_767), ("tcp_keepintvl", 32_767)];
const LONGEST_TEXT: usize = 1024;
/// Connections that the poolers leave for backups, migrations and people.
const DIRECT_CONNECTIONS: i64 = 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    Owned(String),
    Unknown(String),
    Value(String),
}

/// The value as PgBouncer spells it.
pub fn read(name: &str, value: &ParameterValue) -> Result<String, Fault> {
    let Some(&(_, kind)) = SETTABLE.iter().find(|(known, _)| *known == name) else {
        let owned = OWNED.iter().find(|(starts, _)| starts.iter().any(|start| name.starts_with(start)));
        return Err(match (owned, nearest(name, SETTABLE.map(|(known, _)| known))) {
            (Some((_, instead)), _) => Fault::Owned(format!("is managed by pgkeel. {instead}")),
            (None, Some(guess)) => {
                Fault::Unknown(format!("is no setting of PgBouncer 1.24. Did you mean {guess}?"))
            }
            (None, None) => Fault::Unknown(
                "is no setting of PgBouncer 1.24. Remove it. PostgreSQL's settings go in spec.parameters."
                    .to_owned(),
            ),
        });
    };
    let text = value.to_string();
    let most = MOST.iter().find(|(limited, _)| *limited == name).map_or(i32::MAX as u32, |(_, most)| *most);
    let (spelt, wanted) = match kind {
        Kind::Count(least) => (
            text.parse::<u32>().ok().filter(|count| (least..=most).contains(count)).map(|it| it.to_string()),
            format!("a whole number from {least} to {most}"),
        ),
        Kind::Seconds => (
            text.parse::<f64>()
                .ok()
                .filter(|it| (0.0..=most.into()).contains(it))
                .map(|it| it.abs().to_string()),
            "a number of seconds, with no unit".to_owned(),
        ),
        Kind::Switch => {
            let is = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
            let on = is(["1", "on", "true"]);
            ((on || is(["0", "off", "false"])).then(|| u8::from(on).to_string()), "1 or 0".to_owned())
        }
        Kind::Text => {
            let fits = value.0.is_string() && text.len() <= LONGEST_TEXT && !text.contains(char::is_control);
            (
                fits.then(|| text.trim().to_owned()),
                format!("one line of text, of at most {LONGEST_TEXT} bytes"),
            )
        }
        Kind::Choice(choices) => {
            (choices.contains(&text.as_str()).then(|| text.clone()), format!("one of {}", choices.join(", ")))
        }
    };
    spelt.ok_or_else(|| Fault::Value(format!("{} is not valid. Use {wanted}.", quoted(&text))))
}

/// How many connections PostgreSQL admits for ordinary roles.
pub fn connections(settings: &Settings) -> i64 {
    let reserved =
        settings.integer("superuser_reserved_connections") + settings.integer("reserved_connections");
    settings.integer("max_connections") - reserved
}

/// Each pod's share of those.
fn share(spec: &PgClusterSpec, pooler: &Pooler) -> i64 {
    let shared = connections(&Settings::of(spec)) - DIRECT_CONNECTIONS;
    (shared / i64::from(pooler.replicas().max(1))).max(1)
}

/// The most connections of all of a pod's pools: its share, or more if the user allows one database or role more.
pub fn total_connections(spec: &PgClusterSpec, pooler: &Pooler) -> Option<u32> {
    let all = effective(spec, pooler);
    let limit = |name: &str| all.get(name)?.parse::<u32>().ok().filter(|limit| *limit > 0);
    let own = limit("max_db_connections")?.max(limit("max_user_connections")?);
    Some(own.max(share(spec, pooler).try_into().ok()?))
}

/// The user's valid settings over our defaults.
pub fn effective(spec: &PgClusterSpec, pooler: &Pooler) -> BTreeMap<String, String> {
    let share = share(spec, pooler);
    // A session keeps its connection, so a smaller pool would only make clients wait.
    let pool_size = if pooler.mode == PoolMode::Session { share } else { share.min(20) };
    let numbers = [
        ("default_pool_size", pool_size),
        ("listen_backlog", 4096),
        ("log_connections", 0),
        ("log_disconnections", 0),
        ("log_stats", 0),
        ("max_client_conn", 10_000),
        ("max_db_connections", share),
        ("max_user_connections", share),
        ("tcp_keepcnt", 3),
        ("tcp_keepidle", 15),
        ("tcp_keepintvl", 5),
    ];
    let mut all: BTreeMap<_, _> = numbers.map(|(name, value)| (name.to_owned(), value.to_string())).into();
    all.extend(pooler.parameters.iter().filter_map(|(name, it)| Some((name.clone(), read(name, it).ok()?))));
    // JDBC sends it. Since PostgreSQL 12 the default loses no digit either.
    let ignored = all.entry("ignore_startup_parameters".to_owned()).or_default();
    *ignored = format!("extra_float_digits,{ignored}").trim_end_matches(',').to_owned();
    all
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn settings(fields: Value) -> BTreeMap<String, String> {
        let mut spec = json!({"image": "postgres:17", "storage": {"size": "1Gi"}});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let spec: PgClusterSpec = serde_json::from_value(spec).unwrap();
        effective(&spec, spec.pooler.as_ref().unwrap())
    }

    #[test]
    fn by_default_the_poolers_together_stay_within_max_connections() {
        let sizes = |fields| {
            ["default_pool_size", "max_db_connections"].map(|it| settings(Value::clone(&fields))[it].clone())
        };
        assert_eq!(sizes(json!({"pooler": {"mode": "Transaction"}})), ["20", "43"]);
        assert_eq!(sizes(json!({"pooler": {"mode": "Session"}})), ["43", "43"]);
        assert_eq!(sizes(json!({"pooler": {"mode": "Transaction", "replicas": 8}})), ["10", "10"]);
        let large = json!({"pooler": {"mode": "Session"}, "parameters": {"max_connections": 413}});
        assert_eq!(sizes(large), ["200", "200"]);
    }

    #[test]
    fn a_users_value_wins_in_pgbouncers_spelling() {
        let given = json!({"log_stats": true, "server_lifetime": 0.5, "ignore_startup_parameters": "jit"});
        let all = settings(json!({"pooler": {"mode": "Session", "parameters": given}}));
        let found = ["log_stats", "server_lifetime", "ignore_startup_parameters"].map(|name| &all[name]);
        assert_eq!(found, ["1", "0.5", "extra_float_digits,jit"]);
    }
}
