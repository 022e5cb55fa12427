//! The names of archives and backups, and the path of each object. No name can leave its directory.

use std::str::FromStr;

use derive_more::Display;
use pgkeel_common::api::Method;
use pgkeel_protocol::SystemId;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, WalFile};

pub(crate) const BACKUP_JSON: &str = "backup.json";
pub(crate) const VERIFIED_JSON: &str = "verified.json";
/// After the name of a segment that PostgreSQL had not finished when it stopped.
pub(crate) const PARTIAL: &str = ".partial";

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                plain($what, text).map(Self)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                text.to_owned().try_into()
            }
        }
    };
}

name! {
    /// `<namespace>.<cluster>.<system id>[.<origin>]`: the directory of one database.
    ArchiveName, "the archive name"
}
name! {
    /// The directory of a backup.
    BackupId, "the backup id"
}

fn plain(what: &'static str, text: String) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.len() <= 255 && text.chars().all(allowed)
    {
        return Ok(text);
    }
    let rule =
        "it takes up to 255 letters, digits, dots, dashes and underscores, and begins with a letter or digit";
    Err(Error::Invalid { what, text, rule })
}

impl ArchiveName {
    /// `origin` tells a restored copy from its source, whose system id it keeps.
    pub fn new(namespace: &str, cluster: &str, system_id: SystemId, origin: Option<&str>) -> Result<Self> {
        let origin = origin.map(|origin| format!(".{}", origin.trim())).unwrap_or_default();
        format!("{namespace}.{cluster}.{system_id}{origin}").try_into()
    }

    /// Whether `wanted` is this name, or its first parts.
    pub(crate) fn begins_with(&self, wanted: &str) -> bool {
        self.0.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    pub(crate) fn descriptor(&self) -> String {
        format!("{self}/archive.json")
    }

    pub(crate) fn watermark(&self) -> String {
        format!("{self}/watermark.json")
    }

    pub(crate) fn partial_wal(&self, file: WalFile) -> String {
        format!("{self}/wal/{file}{PARTIAL}.zst")
    }

    pub(crate) fn wal_dir(&self) -> String {
        format!("{self}/wal")
    }

    pub fn wal(&self, file: WalFile) -> String {
        format!("{self}/wal/{file}.zst")
    }

    pub(crate) fn backups_dir(&self) -> String {
        format!("{self}/backups")
    }

    pub fn backup_dir(&self, id: &BackupId) -> String {
        format!("{self}/backups/{id}")
    }

    pub(crate) fn backup_file(&self, id: &BackupId, file: &str) -> String {
        format!("{self}/backups/{id}/{file}")
    }

    pub fn data(&self, id: &BackupId, method: Method) -> String {
        match method {
            Method::Physical | Method::Incremental => self.backup_file(id, "base.tar.zst"),
            Method::Dump => self.backup_file(id, "dump.sql.zst"),
        }
    }
}

/// The objects of a long stream sort in their order, so that `cat NAME*` joins them.
pub(crate) fn piece(object: &str, index: u32) -> String {
    if index == 0 { object.to_owned() } else { format!("{object}.{index:04}") }
}

/// The packs of a tar sort in their order too.
pub(crate) fn pack_file(is_tar: bool, attempt: u32, number: u32) -> String {
    if is_tar { format!("base.tar.zst.{number:06}") } else { format!("changes.{attempt}.{number:06}.zst") }
}

/// What the packs of one attempt have in common.
pub(crate) fn series(pack: &str) -> &str {
    pack.trim_end_matches(".zst").trim_end_matches(|c: char| c.is_ascii_digit())
}

pub(crate) fn index_file(attempt: u32, number: u32) -> String {
    format!("index.{attempt}.{number:06}.zst")
}

/// The attempt that wrote a file, if that is an index.
pub(crate) fn index_attempt(file: &str) -> Option<u32> {
    file.strip_prefix("index.")?.strip_suffix(".zst")?.split_once('.')?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restored_copy_has_another_name_than_its_source() {
        let name = |origin| ArchiveName::new("prod", "shop", SystemId(7), origin).unwrap().to_string();
        assert_eq!(name(None), "prod.shop.7");
        assert_eq!(name(Some("1f2e\n")), "prod.shop.7.1f2e");
    }

    #[test]
    fn a_name_cannot_leave_its_folder() {
        for text in ["", ".", "..", "../x", "a/b", "/a", "a\\b", "a%2Fb", "a#1", "a\n", "-a"] {
            assert!(matches!(text.parse::<BackupId>(), Err(Error::Invalid { .. })), "{text:?}");
            assert!(serde_json::from_value::<BackupId>(text.into()).is_err(), "{text:?}");
        }
        assert!(ArchiveName::new("prod", "shop", SystemId(7), Some("../x")).is_err());
    }

    #[test]
    fn a_short_name_matches_whole_parts_only() {
        let name: ArchiveName = "prod.shop2.7".parse().unwrap();
        assert!(name.begins_with("prod.shop2") && name.begins_with("prod.shop2.7"));
        assert!(!name.begins_with("prod.shop"));
    }
}
