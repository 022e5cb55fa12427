//! What each major's `pg_settings` says. `catalogue/generate` writes the files from real servers.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::{Unit, Value, value};
use crate::api::{Major, ParameterValue, PgClusterSpec};
use crate::text::{nearest, quoted};

const FILES: [&str; 5] = [
    include_str!("../../catalogue/14.txt"),
    include_str!("../../catalogue/15.txt"),
    include_str!("../../catalogue/16.txt"),
    include_str!("../../catalogue/17.txt"),
    include_str!("../../catalogue/18.txt"),
];

static CATALOGUES: LazyLock<Vec<Catalogue>> = LazyLock::new(|| {
    let read = |file: &'static str| file.lines().filter_map(Definition::parse).map(|d| (d.name, d)).collect();
    Major::all().zip(FILES).map(|(major, file)| Catalogue { major, definitions: read(file) }).collect()
});

/// Old names that PostgreSQL still takes, where the new one exists.
const RENAMED: [(&str, &str); 3] =
    [("sort_mem", "work_mem"), ("vacuum_mem", "maintenance_work_mem"), ("ssl_ecdh_curve", "ssl_groups")];

/// These belong to one transaction, whatever their context says.
const TRANSIENT: [&str; 3] = ["transaction_isolation", "transaction_read_only", "transaction_deferrable"];

#[derive(Debug)]
pub struct Catalogue {
    major: Major,
    definitions: BTreeMap<&'static str, Definition>,
}

#[derive(Debug)]
pub struct Definition {
    /// In lower case.
    pub name: &'static str,
    /// When it can change: `internal`, `postmaster`, `sighup` and so on.
    pub context: &'static str,
    pub kind: Kind,
}

#[derive(Debug)]
pub enum Kind {
    Bool,
    Integer {
        unit: Option<Unit>,
        min: i64,
        max: i64,
        default: i64,
    },
    Real {
        unit: Option<Unit>,
        min: f64,
        max: f64,
    },
    /// Each spelling, with the value that it stands for.
    Enum(Vec<(&'static str, &'static str)>),
    Text,
}

/// Why PostgreSQL would not take a setting, as a message for the user.
#[derive(Debug, PartialEq)]
pub enum Fault {
    Unknown(String),
    ReadOnly(String),
    Value(String),
}

impl Definition {
    fn parse(line: &'static str) -> Option<Self> {
        let columns: Vec<_> = line.split('|').collect();
        let [name, context, kind, ref rest @ ..] = columns[..] else { return None };
        let unit = |name: &str| if name.is_empty() { Some(None) } else { Unit::named(name).map(Some) };
        let kind = match (kind, rest) {
            ("bool", []) => Kind::Bool,
            ("string", []) => Kind::Text,
            ("integer", [name, min, max, default]) => Kind::Integer {
                unit: unit(name)?,
                min: min.parse().ok()?,
                max: max.parse().ok()?,
                default: default.parse().ok()?,
            },
            ("real", [name, min, max]) => {
                Kind::Real { unit: unit(name)?, min: min.parse().ok()?, max: max.parse().ok()? }
            }
            ("enum", words) => {
                Kind::Enum(words.iter().map(|word| word.split_once('=').unwrap_or((word, word))).collect())
            }
            _ => return None,
        };
        Some(Self { name, context, kind })
    }

    pub fn is_read_only(&self) -> bool {
        self.context == "internal" || TRANSIENT.contains(&self.name)
    }
}

/// `extension.setting`. A configuration file cannot hold a name with more dots.
fn is_extension_setting(name: &str) -> bool {
    let is_word = |word: &str| {
        word.len() <= 63
            && word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    name.split_once('.').is_some_and(|(extension, setting)| is_word(extension) && is_word(setting))
}

/// Gaps within a range, which PostgreSQL checks in code and `pg_settings` does not show.
fn gap(name: &str, value: &Value) -> Option<&'static str> {
    let Value::Integer(number, _) = *value else { return None };
    match name {
        "commit_timestamp_buffers"
        | "multixact_member_buffers"
        | "multixact_offset_buffers"
        | "notify_buffers"
        | "serializable_buffers"
        | "subtransaction_buffers"
        | "transaction_buffers" => (number % 16 != 0).then_some("a multiple of 128kB"),
        "vacuum_buffer_usage_limit" => (1..128).contains(&number).then_some("0, or at least 128kB"),
        "io_max_concurrency" => (number == 0).then_some("-1, or at least 1"),
        _ => None,
    }
}

impl Catalogue {
    pub fn of(major: Major) -> &'static Self {
        &CATALOGUES[(major.get() - Major::OLDEST.get()) as usize]
    }

    /// A spec with no valid major is refused anyway; its parameters are then validated by the newest.
    pub fn for_spec(spec: &PgClusterSpec) -> &'static Self {
        Self::of(spec.major().unwrap_or(Major::NEWEST))
    }

    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.definitions.values()
    }

    pub fn canonical_name(&self, name: &str) -> String {
        let name = name.to_ascii_lowercase();
        let renamed = RENAMED.iter().find(|(old, new)| *old == name && self.definitions.contains_key(new));
        renamed.map_or(name, |(_, new)| (*new).to_owned())
    }

    pub fn get(&self, name: &str) -> Option<&Definition> {
        self.definitions.get(self.canonical_name(name).as_str())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.get(name).is_some() || is_extension_setting(name)
    }

    /// False for an extension's setting: only the running server knows.
    pub fn needs_restart(&self, name: &str) -> bool {
        self.get(name).is_some_and(|definition| definition.context == "postmaster")
    }

    /// What PostgreSQL would make of `name = 'value'` in its configuration file.
    pub fn read(&self, name: &str, value: &ParameterValue) -> Result<Value, Fault> {
        let kind = match self.get(name) {
            Some(definition) if definition.is_read_only() => {
                return Err(Fault::ReadOnly(
                    "only reports on the server or a transaction, and cannot be set. Remove it.".into(),
                ));
            }
            Some(definition) => &definition.kind,
            None if is_extension_setting(name) => &Kind::Text,
            None => return Err(Fault::Unknown(self.unknown(name))),
        };
        if value.0.is_array() || value.0.is_object() || value.0.is_null() {
            return Err(Fault::Value(
                "is not a string, a number or a boolean. Write a list as one string, with commas.".into(),
            ));
        }
        let value = value::parse(kind, &value.to_string()).map_err(Fault::Value)?;
        match gap(&self.canonical_name(name), &value) {
            Some(way_out) => {
                Err(Fault::Value(format!("{value} is in range, but PostgreSQL refuses it. Use {way_out}.")))
            }
            None => Ok(value),
        }
    }

    fn unknown(&self, name: &str) -> String {
        let majors: Vec<_> =
            CATALOGUES.iter().filter(|other| other.get(name).is_some()).map(|other| other.major).collect();
        let way_out = match (majors.first(), majors.last()) {
            (Some(first), _) if *first > self.major => format!("It came with {first}. Remove it."),
            (_, Some(last)) => format!("The last to have it was {last}. Remove it."),
            _ => match nearest(name, self.definitions.keys().copied()) {
                Some(known) => format!("Did you mean {known}?"),
                None => "Remove it, or write an extension's setting as extension.name.".to_owned(),
            },
        };
        format!("{} is not a setting of PostgreSQL {}. {way_out}", quoted(name), self.major)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_every_major_is_understood() {
        assert_eq!(Major::all().count(), FILES.len());
        for (major, file) in Major::all().zip(FILES) {
            let lines = file.lines().filter(|line| !line.starts_with('#')).count();
            assert!(lines > 300, "PostgreSQL {major} has only {lines} settings");
            assert_eq!(Catalogue::of(major).definitions.len(), lines, "PostgreSQL {major}");
        }
    }

    #[test]
    fn every_owned_setting_exists_in_some_major() {
        for name in crate::parameters::OWNED.iter().filter(|name| !name.starts_with("include")) {
            assert!(CATALOGUES.iter().any(|catalogue| catalogue.get(name).is_some()), "{name}");
        }
    }
}
