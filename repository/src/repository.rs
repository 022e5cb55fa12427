//! A bucket or a directory, and the archives in it.

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::agent::backup::{Location, Restore};

use crate::{Archive, ArchiveName, Catalogue, Download, Error, Plan, Result, store::Store};

#[derive(Clone)]
pub struct Repository {
    store: Store,
}

impl Repository {
    /// A directory must exist. A bucket is not asked yet.
    pub async fn open(location: &Location) -> Result<Self> {
        Ok(Self { store: Store::open(location).await? })
    }

    /// A copy whose requests wait out an outage of some minutes. Downloads do that in any case.
    #[must_use]
    pub fn retrying(&self) -> Self {
        Self { store: self.store.retrying() }
    }

    /// It need not exist yet.
    pub fn archive(&self, name: ArchiveName) -> Archive {
        Archive { store: self.store.clone(), name }
    }

    pub async fn archives(&self) -> Result<Vec<ArchiveName>> {
        let mut names = Vec::new();
        for dir in self.store.dirs_in("").await? {
            // Other tools' directories may lie beside ours, and we may have no right to read them.
            let is_ours = dir.split('.').nth(2).is_some_and(|system_id| system_id.parse::<u64>().is_ok());
            let Some(name) = dir.parse::<ArchiveName>().ok().filter(|_| is_ours) else { continue };
            if self.store.exists(&name.descriptor()).await? {
                names.push(name);
            }
        }
        names.sort();
        Ok(names)
    }

    /// Reads the archive of that name, or else those whose names begin so, or else, without `wanted`, all.
    /// A `wanted` that fits none is an error.
    pub async fn catalogues(&self, wanted: Option<&str>) -> Result<Vec<Catalogue>> {
        let mut catalogues = Vec::new();
        for name in select(self.archives().await?, wanted)? {
            catalogues.push(self.archive(name).catalogue().await?);
        }
        Ok(catalogues)
    }

    /// Chooses what to restore. It does not look at `dump_file`: see [`Self::read_file`].
    pub async fn plan(&self, restore: &Restore) -> Result<Plan> {
        let catalogues = self.catalogues(restore.archive.as_deref()).await?;
        Plan::choose(&catalogues, restore.backup.as_deref(), &restore.target)
    }

    /// The archive whose primary is still sending the WAL up to a restore's target, if there is one. A target
    /// that is no time was written before the restore was `asked` for.
    pub async fn awaited(&self, restore: &Restore, asked: Timestamp) -> Result<Option<ArchiveName>> {
        for name in select(self.archives().await?, restore.archive.as_deref())? {
            let archive = self.archive(name);
            let watermark = archive.watermark().await?;
            if watermark.is_some_and(|it| it.expects(&restore.target, asked, Timestamp::now())) {
                return Ok(Some(archive.name));
            }
        }
        Ok(None)
    }

    /// Any file below the prefix or the directory. It is decrypted, and not decompressed.
    pub async fn read_file(&self, path: &str) -> Result<Download> {
        Download::raw(&self.store, path).await
    }
}

fn select(names: Vec<ArchiveName>, wanted: Option<&str>) -> Result<Vec<ArchiveName>> {
    let Some(wanted) = wanted else { return Ok(names) };
    if let Some(exact) = names.iter().find(|name| name.as_str() == wanted) {
        return Ok(vec![exact.clone()]);
    }
    let fitting: Vec<_> = names.iter().filter(|name| name.begins_with(wanted)).cloned().collect();
    if fitting.is_empty() {
        return Err(Error::not_held(format!("archive {wanted}"), names.iter().map(ArchiveName::to_string)));
    }
    Ok(fitting)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(wanted: &str) -> Result<Vec<String>> {
        let names = ["prod.shop.1", "prod.shop.1.ab", "prod.shop2.2"].map(|name| name.parse().unwrap());
        Ok(select(names.into(), Some(wanted))?.iter().map(ArchiveName::to_string).collect())
    }

    #[test]
    fn a_whole_name_does_not_also_select_its_restored_copies() {
        assert_eq!(selected("prod.shop.1").unwrap(), ["prod.shop.1"]);
        assert_eq!(selected("prod.shop").unwrap(), ["prod.shop.1", "prod.shop.1.ab"]);
    }

    #[test]
    fn a_name_that_fits_nothing_is_answered_with_what_there_is() {
        let message = selected("dev.shop").unwrap_err().to_string();
        assert!(message.contains("dev.shop") && message.contains("prod.shop2.2"), "{message}");
    }
}
