//! The temporary server's whole configuration. Nothing is taken from the files in the backup.

use std::{collections::BTreeMap, path::Path};

use pgkeel_common::{
    agent::{backup::Target, pod::POSTGRES_PORT},
    budget::{Budget, Room},
};
use pgkeel_protocol::Timeline;

use super::wal_prefetch::RESTORE_COMMAND;
use crate::postgres::{
    config::{HBA_FILE, IDENT_FILE, is_name, setting},
    layout::limits::{LIMITS, Limits},
    temp_server::LOG_LINE_PREFIX,
};

pub type Parameters = BTreeMap<String, String>;

/// The user's settings that WAL or a dump can depend on, or that make them faster. So can an extension's.
const HEEDED: [&str; 7] = [
    "maintenance_work_mem",
    "max_connections",
    "max_locks_per_transaction",
    "max_prepared_transactions",
    "shared_buffers",
    "shared_preload_libraries",
    "track_commit_timestamp",
];
/// Prepared transactions need these as their source had them. Without hot standby, no other limit matters.
const INHERITED: [&str; 2] = ["max_locks_per_transaction", "max_prepared_transactions"];

const FIXED: [(&str, &str); 17] = [
    ("autovacuum", "off"),
    ("checkpoint_completion_target", "0"),
    // Everything is synced once, at the end.
    ("fsync", "off"),
    ("hot_standby", "off"),
    ("huge_pages", "off"),
    ("listen_addresses", ""),
    // The log is read, and its end may reach status, so it must quote no statement.
    ("lc_messages", "C"),
    ("log_line_prefix", LOG_LINE_PREFIX),
    ("log_min_error_statement", "panic"),
    ("log_min_messages", "log"),
    ("log_timezone", "UTC"),
    // No subscription or extension's scheduler may act for the source.
    ("max_logical_replication_workers", "0"),
    ("max_worker_processes", "0"),
    ("max_wal_senders", "0"),
    ("restart_after_crash", "off"),
    ("wal_log_hints", "on"),
    ("wal_recycle", "off"),
];

pub struct Inputs<'a> {
    pub run: &'a Path,
    pub major: u32,
    pub parameters: &'a Parameters,
    pub room: Room,
    pub purpose: Purpose<'a>,
}

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Work,
    Recover { timeline: Timeline, target: &'a Target, floor: Limits },
}

pub fn preloads(parameters: &Parameters, library: &str) -> bool {
    parameters.get("shared_preload_libraries").is_some_and(|libraries| libraries.contains(library))
}

/// The inherited limits that `floor` raises above the user's.
pub fn raised(parameters: &Parameters, floor: Limits) -> Vec<(&'static str, u32)> {
    let wanted = |name, default| parameters.get(name).and_then(|value| value.parse().ok()).unwrap_or(default);
    let limits = LIMITS.into_iter().zip(floor.0);
    limits
        .filter(|&((name, default), floor)| INHERITED.contains(&name) && floor > wanted(name, default))
        .map(|((name, _), floor)| (name, floor))
        .collect()
}

impl Inputs<'_> {
    pub fn render(&self) -> String {
        let path = |name| self.run.join(name).display().to_string();
        let heeded = |name: &str| HEEDED.contains(&name) || name.contains('.') && is_name(name);
        let users = self.parameters.iter().filter(|(name, _)| heeded(name));
        let origins =
            if self.major >= 18 { "max_active_replication_origins" } else { "max_replication_slots" };

        let mut settings = BTreeMap::from([("shared_buffers", "64MB".to_owned())]);
        settings.extend(users.map(|(name, value)| (name.as_str(), value.clone())));
        settings.extend(Budget::new(self.room, self.parameters).settings());
        settings.extend(FIXED.map(|(name, value)| (name, value.to_owned())));
        settings.extend([
            ("hba_file", path(HBA_FILE)),
            ("ident_file", path(IDENT_FILE)),
            // Recovery panics without a place for each replication origin.
            (origins, "1024".to_owned()),
            ("port", POSTGRES_PORT.to_string()),
            ("unix_socket_directories", format!("\"{}\"", self.run.display())),
        ]);
        if let Purpose::Recover { timeline, target, floor } = self.purpose {
            settings
                .extend(raised(self.parameters, floor).into_iter().map(|(name, to)| (name, to.to_string())));
            settings.extend([
                ("recovery_target_action", "promote".to_owned()),
                ("recovery_target_timeline", timeline.to_string()),
                ("restore_command", RESTORE_COMMAND.to_owned()),
            ]);
            settings.extend(stop_at(target));
            if self.major >= 15 && *target != Target::Latest {
                // Reading ahead would stumble over damage that lies after the target.
                settings.insert("recovery_prefetch", "off".to_owned());
            }
        }
        settings.iter().map(|(name, value)| setting(name, value)).collect()
    }
}

fn stop_at(target: &Target) -> Option<(&'static str, String)> {
    Some(match target {
        Target::Latest => return None,
        // Cut to microseconds, since PostgreSQL would round, and so might keep a later commit.
        Target::Time(time) => ("recovery_target_time", time.strftime("%Y-%m-%d %H:%M:%S%.6f+00").to_string()),
        Target::Lsn(lsn) => ("recovery_target_lsn", lsn.to_string()),
        Target::Name(name) => ("recovery_target_name", name.clone()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(parameters: &[(&str, &str)], target: &Target, floor: Limits) -> String {
        let parameters = &parameters.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let purpose = Purpose::Recover { timeline: Timeline(7), target, floor };
        Inputs { run: Path::new("/run"), major: 17, parameters, room: Room::of_new_volume(1 << 30), purpose }
            .render()
    }

    #[test]
    fn a_target_name_stays_one_value() {
        let settings = render(&[], &Target::Name("a'\nfsync = on".into()), Limits::default());
        assert!(settings.contains("recovery_target_name = 'a''\\nfsync = on'\n"), "{settings}");
        assert!(settings.contains("recovery_target_timeline = '7'\n"), "{settings}");
    }

    #[test]
    fn a_time_is_never_rounded_up() {
        let target = Target::Time("2026-01-02T04:04:05.0000019+01:00".parse().unwrap());
        let settings = render(&[], &target, Limits::default());
        assert!(settings.contains("recovery_target_time = '2026-01-02 03:04:05.000001+00'"), "{settings}");
    }

    #[test]
    fn libraries_and_their_settings_come_along_and_nothing_that_opens_the_server() {
        let given = [
            ("shared_preload_libraries", "pg_cron"),
            ("cron.database_name", "app"),
            ("listen_addresses", "*"),
            ("archive_mode", "on"),
            ("a.b = 1\ninclude", "x"),
        ];
        let settings = render(&given, &Target::Latest, Limits::default());
        assert!(settings.contains("= 'pg_cron'") && settings.contains("cron.database_name = 'app'"));
        assert!(settings.contains("listen_addresses = ''"));
        assert!(!settings.contains("archive_mode") && !settings.contains("include"));
    }

    #[test]
    fn only_the_limits_of_prepared_transactions_follow_the_source_and_only_upwards() {
        let floor = Limits([500, 50, 50, 20, 128]);
        let settings = render(&[("max_locks_per_transaction", "256")], &Target::Latest, floor);
        assert!(settings.contains("max_prepared_transactions = '20'"));
        assert!(
            settings.contains("max_locks_per_transaction = '256'") && !settings.contains("max_connections")
        );
    }
}
