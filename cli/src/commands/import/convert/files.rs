//! The ConfigMaps' keys: settings, rules and scripts.

use std::collections::BTreeMap;

use serde_json::json;

use super::KubegresSource;
use super::conf::{self, Line};
use super::draft::Draft;
use super::passwords::{self, KnownPasswords};
use crate::kubegres::{BASE_CONFIG, Files, REPLICATION_ROLE, RULES_FILE, SETTINGS_FILE};

const ALTERED_FILE: &str = "postgresql.auto.conf";
const INIT_SCRIPT: &str = "primary_init_script.sh";
const BACKUP_SCRIPT: &str = "backup_database.sh";
/// The scripts with which Kubegres replicates.
const OPERATOR_SCRIPTS: [&str; 3] = [
    "primary_create_replication_role.sh",
    "copy_primary_data_to_replica.sh",
    "promote_replica_to_primary.sh",
];
/// What the rules that Kubegres ships come to.
const DEFAULT_RULES: [&str; 2] = ["local all all md5", "host all all all md5"];

/// The applied settings, each with the file that sets it last.
pub struct Settings {
    values: BTreeMap<String, (&'static str, String)>,
    unreadable: Vec<String>,
}

impl Settings {
    pub fn of(source: &KubegresSource) -> Self {
        let (mut values, mut unreadable) = (BTreeMap::new(), Vec::new());
        let altered = source.server.as_ref().map(|server| server.altered.as_str());
        for (file, text) in [(SETTINGS_FILE, source.files.get(SETTINGS_FILE)), (ALTERED_FILE, altered)] {
            for line in conf::settings(text.unwrap_or_default()) {
                match line {
                    Line::Setting { name, value } => values.extend([(name, (file, value))]),
                    Line::Unreadable(number) => unreadable.push(format!("{file}, line {number}")),
                }
            }
        }
        Self { values, unreadable }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|(_, value)| value.as_str())
    }

    pub fn copy_to(&self, passwords: &KnownPasswords, draft: &mut Draft) {
        for line in &self.unreadable {
            draft
                .note(line, "left out, because it is not `name = value`. Add it to spec.parameters by hand.");
        }
        let mut refused = Vec::new();
        for (name, (file, value)) in &self.values {
            let about = format!("{file}, {name}");
            let is_custom = name.contains('.');
            let is_secret = name == "ssl_passphrase_command" || is_custom && passwords::is_secret_name(name);
            if !pgkeel_common::parameters::is_owned(name)
                && (is_secret || passwords::holds_password(value) || is_custom && passwords.covers(value))
            {
                draft.note(
                    about,
                    "left out, because it may hold a password. Add it to spec.parameters by hand.",
                );
            } else if draft.try_set(&["parameters", name], json!(value)).is_err() {
                refused.push((about, name, value));
            }
        }
        // One setting can make room for another that came before it.
        for (about, name, value) in refused {
            if let Err(reason) = draft.try_set(&["parameters", name], json!(value)) {
                draft.refused(&about, &reason);
            }
        }
        // Kubegres runs with PostgreSQL's built-in default. With ours, searches would miss what is indexed.
        const SEARCH: &str = "default_text_search_config";
        if self.get(SEARCH).is_none() {
            draft.set(SEARCH, &["parameters", SEARCH], json!("pg_catalog.simple"));
        }
    }
}

pub fn absent(source: &KubegresSource, draft: &mut Draft) {
    for file in [SETTINGS_FILE, RULES_FILE].into_iter().filter(|file| source.files.get(file).is_none()) {
        let advice = format!(
            "not found, so the defaults are assumed. If you edited ConfigMap {BASE_CONFIG}, give it too."
        );
        draft.note(file, advice);
    }
    if source.server.is_none() {
        draft.note(
            ALTERED_FILE,
            "not read, because no running primary was asked. Add what ALTER SYSTEM has set to spec.parameters.",
        );
    }
}

pub fn rules(files: &Files, draft: &mut Draft) {
    let Some(text) = files.get(RULES_FILE) else {
        return draft.set(RULES_FILE, &["hba"], json!(DEFAULT_RULES));
    };
    // With no list at all, pgkeel's default would let in those whom these rules keep out.
    if let Err(reason) = draft.try_set(&["hba"], json!([])) {
        draft.refused(RULES_FILE, &reason);
    }
    const FALLS_THROUGH: &str =
        "Until it is back in spec.hba, the rules after it judge the clients that it matched.";
    for (number, rule) in conf::rules(text) {
        let about = format!("{RULES_FILE}, line {number}");
        if rule.split(' ').skip(1).take(2).eq(["replication", REPLICATION_ROLE]) && !rule.ends_with(" reject")
        {
            draft.note(about, "left out, because pgkeel's instances replicate with certificates. Add it to spec.hba only if something else logs in as that role.");
        } else if passwords::holds_password(&rule) {
            draft.note(about, format!("left out, because it holds a password. {FALLS_THROUGH}"));
        } else if let Err(reason) = draft.try_append(&["hba"], json!(rule)) {
            draft.refused(&about, &format!("{reason} {FALLS_THROUGH}"));
        } else if rule.contains(" map=") {
            draft.note(
                about,
                "kept, but pgkeel has no pg_ident.conf, so it lets nobody in. Use another method.",
            );
        } else if rule.split(' ').any(|word| word == "cert" || word.starts_with("clientcert=")) {
            draft.note(about, "kept, but clients' certificates must now come from the new cluster's authority. Use a password if they cannot.");
        }
    }
}

pub fn scripts(files: &Files, draft: &mut Draft) {
    let keys: std::collections::BTreeSet<_> = files.base.keys().chain(files.custom.keys()).collect();
    for key in keys {
        let does_something = files
            .get(key)
            .unwrap_or_default()
            .lines()
            .any(|line| !conf::is_blank(line) && !line.trim_start().starts_with("set -"));
        let advice = match key.as_str() {
            SETTINGS_FILE | RULES_FILE => continue,
            _ if !does_something => continue,
            INIT_SCRIPT => {
                "not run again, since what it made is in the copied data. For new clusters, use spec.roles, spec.databases or spec.bootstrap."
            }
            BACKUP_SCRIPT => "not carried over. Use spec.backup.",
            script if OPERATOR_SCRIPTS.contains(&script) => {
                "not needed, because pgkeel clones and promotes by itself."
            }
            _ => "not carried over. If the database needs this file, mount it with spec.pod.volumes.",
        };
        draft.note(key, advice);
    }
}
