//! Retention for the archives of data that a restore has replaced. The archiver prunes only the present one.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::agent::{
    backup::{ArchiveReport, Location},
    in_place::RestoreHistory,
};
use pgkeel_protocol::{Seen, SystemId};
use pgkeel_repository::{Error, Pruning, Repository};
use tokio::time::sleep;

use super::InPlace;
use crate::kube::record::{RecordSnapshot, RecordStore};

const INTERVAL: Duration = Duration::from_secs(30);

/// Only a primary has a report on its archive, so no other instance removes anything.
pub async fn remove_replaced_archives(in_place: Arc<InPlace>, records: Arc<RecordStore>) {
    let mut removed = BTreeSet::new();
    loop {
        sleep(INTERVAL).await;
        let (archiving, present) = (
            in_place.postgres.setup.borrow().config.archiving.clone(),
            in_place.backups.borrow().archive.clone(),
        );
        let RecordSnapshot { seen: Seen::Holds(record), restores, .. } =
            RecordSnapshot::of(records.map.get())
        else {
            continue;
        };
        let (Some(archiving), Some(present), Some(system)) = (archiving, present, record.system) else {
            continue;
        };
        let window = archiving.window_seconds.map(Duration::from_secs);
        for archive in expired(&restores, system, &present, window, Timestamp::now()) {
            if removed.contains(archive) {
                continue;
            }
            match empty(&archiving.location, archive).await {
                Ok(()) => drop(removed.insert(archive.to_owned())),
                Err(error) => tracing::warn!(archive, %error, "cannot apply retention to a replaced archive"),
            }
        }
    }
}

/// Those that end before the window, once the present data can be restored without them.
fn expired<'a>(
    history: &'a RestoreHistory,
    system: SystemId,
    present: &ArchiveReport,
    window: Option<Duration>,
    now: Timestamp,
) -> Vec<&'a str> {
    let is_restorable =
        !present.broken && present.contents.iter().any(|it| it.earliest_restore_time.is_some());
    let start = window.filter(|_| is_restorable).and_then(|window| now.checked_sub(window).ok());
    let replaced = history.replaced_by(system);
    let ended =
        history.restores.iter().filter(|it| replaced.contains(&it.from) && Some(it.undo_time) < start);
    ended.map(|switch| switch.archive.as_str()).collect()
}

/// Its descriptors and history files stay, which are tiny.
async fn empty(location: &Location, name: &str) -> Result<(), Error> {
    let archive = Repository::open(location).await?.archive(name.parse()?);
    let catalogue = match archive.catalogue().await {
        Err(Error::Missing { .. }) => return Ok(()),
        catalogue => catalogue?,
    };
    let pruning = Pruning {
        // The newest first, so that no increment outlasts its parent.
        backups: catalogue.backups.into_iter().rev().map(|backup| backup.info.id).collect(),
        partial: catalogue.partial.into_iter().map(|partial| partial.id).collect(),
        leftovers: (catalogue.leftovers.into_iter().map(|leftover| leftover.name))
            .chain(catalogue.partial_segment.map(|segment| format!("{segment}.partial.zst")))
            .collect(),
        segments: catalogue
            .segments
            .into_keys()
            .filter(|it| Some(*it) != catalogue.partial_segment)
            .collect(),
    };
    if !pruning.is_empty() {
        tracing::info!(archive = name, "removing a replaced archive, which has left the retention window");
    }
    archive.prune(&pruning).await
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use pgkeel_common::{agent::in_place::Switch, api::ArchiveStatus};

    use super::*;

    #[test]
    fn a_replaced_archive_goes_only_after_the_window_and_once_the_present_can_be_restored() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let switch = |(from, to, second)| Switch {
            uid: String::new(),
            from: SystemId(from),
            to: SystemId(to),
            archive: format!("prod.shop.{from}"),
            undo_time: at(second),
            lost_slots: Vec::new(),
        };
        let switches = [(8, 9, 50), (1, 2, 100), (2, 3, 200)].map(switch);
        let history = switches.into_iter().fold(RestoreHistory::default(), RestoreHistory::with);
        let contents =
            Some(ArchiveStatus { earliest_restore_time: Some(Time(at(210))), ..ArchiveStatus::default() });
        let restorable = ArchiveReport { contents, ..ArchiveReport::default() };
        let gone = |present: &ArchiveReport, window: Option<u64>| {
            expired(&history, SystemId(3), present, window.map(Duration::from_secs), at(300))
        };
        assert_eq!(gone(&restorable, Some(100)), ["prod.shop.1"]);
        assert_eq!(gone(&restorable, Some(99)), ["prod.shop.1", "prod.shop.2"]);
        let broken = ArchiveReport { broken: true, ..restorable.clone() };
        for (present, window) in
            [(&restorable, None), (&broken, Some(1)), (&ArchiveReport::default(), Some(1))]
        {
            assert_eq!(gone(present, window), [""; 0]);
        }
    }
}
