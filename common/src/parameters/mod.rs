//! PostgreSQL's settings: which exist in each major, what their values mean, and which are pgkeel's.

mod catalogue;
mod number;
pub mod pgbouncer;
mod value;

use std::collections::BTreeMap;

pub use catalogue::{Catalogue, Definition, Fault, Kind};
pub use value::{Unit, Value};

use crate::api::PgClusterSpec;

/// Settings that pgkeel writes or relies on, and that a spec therefore cannot set.
pub const OWNED: &[&str] = &[
    "allow_alter_system",
    "archive_cleanup_command",
    "archive_command",
    "archive_library",
    "archive_mode",
    "cluster_name",
    "config_file",
    "data_directory",
    "data_sync_retry",
    "external_pid_file",
    "hba_file",
    "hot_standby",
    "ident_file",
    "include",
    "include_dir",
    "include_if_exists",
    "listen_addresses",
    "log_destination",
    "logging_collector",
    "max_slot_wal_keep_size",
    "port",
    "primary_conninfo",
    "primary_slot_name",
    "promote_trigger_file",
    "recovery_end_command",
    "recovery_min_apply_delay",
    "recovery_target",
    "recovery_target_action",
    "recovery_target_inclusive",
    "recovery_target_lsn",
    "recovery_target_name",
    "recovery_target_time",
    "recovery_target_timeline",
    "recovery_target_xid",
    "restart_after_crash",
    "restore_command",
    "ssl",
    "ssl_ca_file",
    "ssl_cert_file",
    "ssl_key_file",
    "sync_replication_slots",
    "synchronized_standby_slots",
    "synchronous_standby_names",
    "unix_socket_directories",
    "unix_socket_permissions",
    "wal_keep_size",
    "wal_log_hints",
    "wal_receiver_create_temp_slot",
    "wal_receiver_status_interval",
    "wal_retrieve_retry_interval",
];

/// The settings that a standby needs at or above its primary's, with pgkeel's defaults.
pub const STANDBY_LIMITS: [(&str, u32); 5] = [
    ("max_connections", 100),
    ("max_worker_processes", 8),
    ("max_wal_senders", 32),
    ("max_prepared_transactions", 0),
    ("max_locks_per_transaction", 64),
];

pub fn is_owned(name: &str) -> bool {
    OWNED.iter().any(|owned| owned.eq_ignore_ascii_case(name))
}

/// The spec's valid parameters, spelt so that equal meanings are equal text: names in lower case, `on` and
/// `off`, and numbers in their largest exact unit. PostgreSQL takes each value as it is, once quoted.
pub fn canonical(spec: &PgClusterSpec) -> BTreeMap<String, String> {
    Settings::of(spec).given.into_iter().map(|(name, setting)| (name, setting.value.to_string())).collect()
}

/// The meaning of a value of `max_wal_size` or `min_wal_size`. It loads no catalogue.
pub fn wal_bytes(text: &str) -> Option<u64> {
    bytes("MB", text)
}

/// The same for `work_mem` and its like.
pub fn memory_bytes(text: &str) -> Option<u64> {
    bytes("kB", text)
}

fn bytes(unit: &str, text: &str) -> Option<u64> {
    let kind = Kind::Integer { unit: Unit::named(unit), min: 0, max: i32::MAX.into(), default: 0 };
    value::parse(&kind, text).ok()?.bytes()
}

/// The valid parameters of one spec.
pub struct Settings<'a> {
    catalogue: &'static Catalogue,
    given: BTreeMap<String, Setting<'a>>,
}

pub struct Setting<'a> {
    /// The name as the user spelt it.
    key: &'a str,
    pub value: Value,
}

impl Setting<'_> {
    pub fn field(&self) -> String {
        format!("spec.parameters.{}", self.key)
    }
}

impl<'a> Settings<'a> {
    pub fn of(spec: &'a PgClusterSpec) -> Self {
        let catalogue = Catalogue::for_spec(spec);
        let valid = spec.parameters.iter().filter(|(key, _)| !is_owned(key) && catalogue.has(key));
        let given = valid.filter_map(|(key, value)| {
            Some((catalogue.canonical_name(key), Setting { key, value: catalogue.read(key, value).ok()? }))
        });
        Self { catalogue, given: given.collect() }
    }

    pub fn get(&self, name: &str) -> Option<&Setting<'a>> {
        self.given.get(name)
    }

    /// In the setting's own unit: the value given, or else PostgreSQL's default, or 0 if this major lacks it.
    pub fn integer(&self, name: &str) -> i64 {
        match (self.get(name), self.catalogue.get(name).map(|definition| &definition.kind)) {
            (Some(Setting { value: Value::Integer(number, _), .. }), _) => *number,
            (_, Some(Kind::Integer { default, .. })) => *default,
            _ => 0,
        }
    }
}
