//! What of an archive the present keys can restore.

use pgkeel_common::{agent::backup::KeyReport, api::ArchiveStatus};

use super::{Backup, Catalogue};
use crate::{Keys, keys::listed};

impl Backup {
    /// Names the key that it needs, if `keys` lack that.
    pub fn missing_key(&self, keys: &Keys) -> Option<String> {
        let (id, to) = (&self.info.id, recipients(self));
        (!to.is_empty() && !keys.holds_any(to)).then(|| {
            format!("backup {id} is encrypted to {}, which encryption.keySecretRef does not hold", listed(to))
        })
    }
}

impl Catalogue {
    /// [`Self::status`], without the times that need a key which `keys` lack.
    pub fn status_with(&self, keys: &Keys) -> (ArchiveStatus, KeyReport) {
        let newest = self.physical().next_back().map(|(backup, _)| recipients(backup));
        let outdated = newest.is_some_and(|had| keys.recipients().iter().any(|key| !had.contains(key)));
        let mut newest_first = self.backups.iter().enumerate().rev();
        let Some((at, missing)) = newest_first.find_map(|(at, it)| Some((at, it.missing_key(keys)?))) else {
            return (self.status(), KeyReport { missing: None, outdated });
        };
        // The WAL of that time has the same keys, so no earlier backup gets past it.
        let later = Self { backups: self.backups[at + 1..].to_vec(), ..self.clone() }.status();
        let ArchiveStatus { earliest_restore_time, latest_restore_time, .. } = later;
        let status = ArchiveStatus { earliest_restore_time, latest_restore_time, ..self.status() };
        (status, KeyReport { missing: Some(missing), outdated })
    }
}

fn recipients(backup: &Backup) -> &[String] {
    backup.info.packs.as_ref().map_or(&[], |packs| &packs.recipients)
}

#[cfg(test)]
mod tests {
    use pgkeel_common::encryption::{Encryption, Identity};

    use super::{super::example::*, *};
    use crate::Packs;

    #[test]
    fn a_backup_counts_only_if_it_and_all_later_ones_can_be_read_and_new_keys_want_a_new_one() {
        let [a, b, c] = [(); 3].map(|()| Identity::PostQuantum(Box::new(age::pq::Identity::generate())));
        let mut catalogue = archive().wal(1, 1..=9).backup("plain", 1, 1).backup("a", 1, 3).backup("b", 1, 5);
        for (backup, key) in catalogue.backups[1..].iter_mut().zip([&a, &b]) {
            backup.info.packs =
                Some(Packs { recipients: vec![key.recipient().to_string()], ..Packs::default() });
        }
        let (a, b, c) = (&[a][..], &[b][..], &[c][..]);
        for (current, retired, earliest, locked, outdated) in [
            (b, a, Some(1), None, false),
            (c, &[a, b].concat()[..], Some(1), None, true),
            (b, &[], Some(5), Some("a"), false),
            (a, &[], None, Some("b"), true),
            (&[], &[], None, Some("b"), false),
        ] {
            let keys = Keys::new(&Encryption::new(current, &[]).unwrap().also_reading(retired)).unwrap();
            let (status, report) = catalogue.status_with(&keys);
            assert_eq!(status.earliest_restore_time.map(|time| time.0.as_second() / 3600), earliest);
            assert_eq!(report.missing.as_ref().and_then(|text| text.split(' ').nth(1)), locked);
            assert_eq!((report.outdated, status.last_backup.unwrap().id), (outdated, "b".to_owned()));
        }
    }
}
