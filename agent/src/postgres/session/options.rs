//! The settings of our sessions. Users give roles and databases defaults with `ALTER ROLE` and `ALTER DATABASE`,
//! and none may reach us. A setting in the startup packet outranks them, and is applied before the first query.

use std::fmt;

use super::{Endpoint, Session, literal};

/// Any role may set these. They are few, because `primary_conninfo` is cut at 1024 bytes.
const UNPRIVILEGED: [(&str, &str); 10] = [
    ("default_transaction_deferrable", "off"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
    ("local_preload_libraries", ""),
    ("lock_timeout", "0"),
    // A parallel worker starts with the defaults, and gets our settings only then.
    ("max_parallel_workers_per_gather", "0"),
    ("post_auth_delay", "0"),
    ("role", "none"),
    ("search_path", "pg_catalog"),
    ("statement_timeout", "0"),
];

/// With those, what we need whatever `spec.parameters` says.
const FIXED: [(&str, &str); 37] = [
    // Nothing waits for a standby, or refuses our work.
    ("synchronous_commit", "local"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("default_table_access_method", "heap"),
    ("default_tablespace", ""),
    ("exit_on_error", "off"),
    ("jit", "off"),
    ("session_preload_libraries", ""),
    ("session_replication_role", "origin"),
    ("temp_file_limit", "-1"),
    ("temp_tablespaces", ""),
    // Damage is never passed over.
    ("ignore_checksum_failure", "off"),
    ("zero_damaged_pages", "off"),
    // Statements and answers mean what they do by default.
    ("array_nulls", "on"),
    ("backslash_quote", "safe_encoding"),
    ("bytea_output", "hex"),
    ("client_min_messages", "error"),
    ("datestyle", "ISO,MDY"),
    ("extra_float_digits", "1"),
    ("gin_fuzzy_search_limit", "0"),
    ("intervalstyle", "postgres"),
    ("lc_messages", "C"),
    ("quote_all_identifiers", "off"),
    ("standard_conforming_strings", "on"),
    ("transform_null_equals", "off"),
    // A statement may hold a password's verifier, so none is recorded.
    ("debug_print_parse", "off"),
    ("debug_print_plan", "off"),
    ("debug_print_rewritten", "off"),
    ("log_duration", "off"),
    ("log_min_duration_sample", "-1"),
    ("log_min_duration_statement", "-1"),
    ("log_min_error_statement", "panic"),
    ("log_statement", "none"),
    ("log_transaction_sample_rate", "0"),
    ("pg_stat_monitor.pgsm_track", "none"),
    ("pg_stat_statements.track", "none"),
    ("pgaudit.log_statement", "off"),
];

/// The value of the row `s` of `pg_settings` in a session without defaults. PostgreSQL sets two defaults
/// only at its start, and shows them nowhere.
const SERVER_VALUE: &str = "coalesce(\
    (select f.setting from pg_file_settings f where lower(f.name) = lower(s.name) and f.error is null \
     order by f.seqno desc limit 1), \
    case s.name when 'max_stack_depth' then '2MB' when 'timezone_abbreviations' then 'Default' \
    else s.boot_val end)";

/// These belong to one session or transaction.
const NOT_HANDED_ON: &str =
    "'application_name', 'transaction_deferrable', 'transaction_isolation', 'transaction_read_only'";
/// These say what the data means, such as a `money` in a dump or the rows of a materialized view. A dump is
/// right only if they stay as each database has them.
const OF_THE_DATA: &str = "'default_text_search_config', 'lc_monetary', 'lc_numeric', 'lc_time', 'timezone', \
    'timezone_abbreviations'";

/// libpq's `options`. Of two values for one name, the later counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options(String);

impl Options {
    /// For a superuser, before the server can be asked. They also suit every later major.
    pub fn fixed(major: u32) -> Self {
        let options = Self::unprivileged(major).with_all(FIXED);
        // A login trigger can turn a superuser away. Early minors of older majors lack the second.
        let newer = [("event_triggers", "off"), ("restrict_nonsystem_relation_kind", "")];
        options.with_all(newer.into_iter().filter(|_| major >= 17))
    }

    /// For the replication role. They need no quoting inside a connection string's quotes.
    pub fn for_peers() -> Self {
        Self::unprivileged(Endpoint::local().major)
    }

    pub(super) fn unprivileged(major: u32) -> Self {
        Self::default().with_all(UNPRIVILEGED).with_all((major >= 17).then_some(("transaction_timeout", "0")))
    }

    /// For a user's own script, which may hold passwords. They change nothing but what is recorded.
    pub fn unrecorded() -> Self {
        let is_recorder =
            |name: &str| name.contains('.') || name.starts_with("log_") || name.starts_with("debug_");
        Self::default().with_all(FIXED.into_iter().filter(|(name, _)| is_recorder(name)))
    }

    /// What [`fmt::Display`] has printed.
    pub fn from_text(text: String) -> Self {
        Self(text)
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.0 += if self.0.is_empty() { "--" } else { " --" };
        for c in name.chars().chain(['=']).chain(value.chars()) {
            self.0.extend((c == '\\' || c.is_whitespace()).then_some('\\').into_iter().chain([c]));
        }
        self
    }

    fn with_all<'a>(self, settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        settings.into_iter().fold(self, |options, (name, value)| options.with(name, value))
    }
}

impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Gives every other setting that came from a role or a database the server's value, an extension's too.
pub(super) fn undo_defaults() -> String {
    format!(
        "select set_config(name, {SERVER_VALUE}, false) from pg_settings s \
         where source in ('global', 'database', 'user', 'database user')"
    )
}

impl Session {
    /// Options that give a client binary this session's settings, in every database. They name all of
    /// PostgreSQL's own, so they also outrank a default that is set later, as by a dump that is being loaded.
    pub async fn options(&self) -> anyhow::Result<Options> {
        // Extensions can have more settings than fit a startup packet, and each database has its own encoding.
        let ask = format!(
            "select name, setting from pg_settings where context in ('user', 'superuser') \
             and lower(name) not in ({NOT_HANDED_ON}, {OF_THE_DATA}) \
             and (strpos(name, '.') = 0 and name <> 'client_encoding' or lower(name) in \
                (select lower(split_part(unnest(setconfig), '=', 1)) from pg_db_role_setting \
                 where setrole = 0 or pg_get_userbyid(setrole) = session_user))"
        );
        let rows = self.rows(&ask).await?;
        let settings: Vec<(String, String)> =
            rows.iter().filter_map(|row| row.get(0).zip(row.get(1))).collect();
        // `pg_settings` shows neither this one, nor those of libraries that are not loaded.
        let hidden = FIXED.into_iter().filter(|(name, _)| name.contains('.')).chain([("role", "none")]);
        Ok(Options::default()
            .with_all(settings.iter().map(|(name, value)| (&**name, &**value)))
            .with_all(hidden))
    }

    /// What a setting is for a user whose role and database have no default for it.
    pub async fn server_value(&self, name: &str) -> anyhow::Result<String> {
        self.value(&format!("select {SERVER_VALUE} from pg_settings s where name = {}", literal(name))).await
    }
}
