//! Catalogues for tests. Segment N is written during hour N, and stored at its end.

use std::ops::RangeInclusive;

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{agent::backup::VerifyOutcome, api::Method};
use pgkeel_protocol::{Lsn, Position, SystemId, Timeline};

use super::{Backup, Catalogue};
use crate::{ArchiveInfo, ArchiveName, BackupInfo, Packs, Segment, SegmentSize, Span, VERSION, Verified};

pub fn hour(number: u64) -> Timestamp {
    Timestamp::from_second(number as i64 * 3600).unwrap()
}

pub fn during(number: u64) -> Timestamp {
    Timestamp::from_second(number as i64 * 3600 + 1800).unwrap()
}

pub fn at(number: u64, offset: u64) -> Lsn {
    Lsn(number * SegmentSize::DEFAULT.bytes() + offset)
}

pub fn segment(timeline: u32, number: u64) -> Segment {
    Segment::containing(Timeline(timeline), at(number, 0), SegmentSize::DEFAULT)
}

pub fn archive() -> Catalogue {
    archive_of("shop", 1)
}

pub fn archive_of(cluster: &str, system_id: u64) -> Catalogue {
    let info = ArchiveInfo {
        version: VERSION,
        system_id: SystemId(system_id),
        major: 18,
        namespace: "prod".into(),
        cluster: cluster.into(),
        wal_segment_size: SegmentSize::DEFAULT,
    };
    Catalogue::empty(ArchiveName::new("prod", cluster, SystemId(system_id), None).unwrap(), info)
}

impl Catalogue {
    pub(super) fn wal(mut self, timeline: u32, numbers: RangeInclusive<u64>) -> Self {
        self.segments.extend(numbers.map(|number| (segment(timeline, number), hour(number + 1))));
        self
    }

    /// The fork lies early in the segment, before any backup in it.
    pub(super) fn fork(mut self, parent: u32, child: u32, number: u64) -> Self {
        let mut history = self.history(Timeline(parent)).unwrap();
        history.forks.push(Position { timeline: Timeline(parent), lsn: at(number, 100) });
        history.current = Timeline(child);
        self.histories.insert(Timeline(child), history);
        self
    }

    pub(super) fn backup(self, id: &str, timeline: u32, number: u64) -> Self {
        let span =
            Span { start_lsn: at(number, 200), end_lsn: at(number, 300), timeline: Timeline(timeline) };
        self.add(id, number, Method::Physical, Some(span))
    }

    /// A full backup if there is no parent for it.
    pub(super) fn increment(self, id: &str, timeline: u32, number: u64) -> Self {
        let parent = self.parent(&[]).map(|parent| parent.id.clone());
        let mut catalogue = self.backup(id, timeline, number);
        if parent.is_some() {
            let info = &mut catalogue.backups.last_mut().unwrap().info;
            (info.method, info.packs) = (Method::Incremental, Some(Packs { parent, ..Packs::default() }));
        }
        catalogue
    }

    pub(super) fn dump(self, id: &str, number: u64) -> Self {
        self.add(id, number, Method::Dump, None)
    }

    pub(super) fn found(mut self, id: &str, outcome: VerifyOutcome) -> Self {
        let backup = self.backups.iter_mut().find(|backup| backup.info.id.as_str() == id).unwrap();
        backup.verified = Some(Verified::new(outcome, String::new(), backup.info.end_time));
        self
    }

    fn add(mut self, id: &str, number: u64, method: Method, wal: Option<Span>) -> Self {
        let begun = BackupInfo::begun(id.parse().unwrap(), &format!("name-{id}"), method, 18, hour(number));
        let info =
            BackupInfo { end_time: during(number), wal, packs: wal.map(|_| Packs::default()), ..begun };
        self.backups.push(Backup { info, verified: None });
        self.backups.sort_by_key(|backup| backup.info.end_time);
        self
    }
}
