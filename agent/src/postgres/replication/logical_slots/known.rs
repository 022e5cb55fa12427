//! What an instance remembers of the cluster's logical slots. It tells a slot that was dropped from one that was lost,
//! and a copy from a slot that a user has made on a standby.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::ensure;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pgkeel_common::{
    agent::{FORMAT, slots::LostSlot},
    conditions,
};
use pgkeel_protocol::{Lsn, Term};
use serde::{Deserialize, Serialize};

use super::list::{Slot, SlotList, TermLsn};
use crate::{files::if_present, volume};

pub const FILE: &str = "logical-slots.json";
/// Peers hang up on a heartbeat above 64 KiB.
const LIST_BYTES: usize = 32 * 1024;
const MAX_LOST_SLOTS: usize = 32;
const LOSS_RETENTION: SignedDuration = SignedDuration::from_hours(24);
const NOT_COPIED: &str = "the primary changed before the new one had a copy";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KnownSlots {
    /// The last list that this instance has made or heard.
    pub list: SlotList,
    /// It made that list, as the primary.
    pub own: bool,
    /// Slots that have left the list, and whose copies here may not be dropped yet.
    pub dropped: BTreeSet<String>,
    pub lost: Vec<LostSlot>,
}

#[derive(Serialize, Deserialize)]
struct KnownSlotsFile {
    version: u32,
    #[serde(flatten)]
    known: serde_json::Value,
}

impl KnownSlots {
    /// One that cannot be read counts as empty. No slot is dropped on that basis.
    pub fn load(path: &Path) -> Self {
        let read = || {
            let Some(text) = if_present(fs::read(path))? else { return Ok(Self::default()) };
            let KnownSlotsFile { version, known } = serde_json::from_slice(&text)?;
            ensure!(version <= FORMAT, "it has format {version}");
            Ok(serde_json::from_value(known)?)
        };
        read().unwrap_or_else(|error| {
            tracing::warn!(error = format!("{error:#}"), "cannot read {}", path.display());
            Self::default()
        })
    }

    pub fn store(&self, path: &Path) -> anyhow::Result<()> {
        let stored = KnownSlotsFile { version: FORMAT, known: serde_json::to_value(self)? };
        Ok(volume::replace_durably(path, &serde_json::to_vec(&stored)?)?)
    }

    pub fn differs_beyond_positions(&self, other: &Self) -> bool {
        let same = |(a, b): (&Slot, &Slot)| (&a.name, a.since, &a.invalid) == (&b.name, b.since, &b.invalid);
        let (ours, theirs) = (&self.list, &other.list);
        (ours.at.term, ours.slots.len()) != (theirs.at.term, theirs.slots.len())
            || !ours.slots.iter().zip(&theirs.slots).all(same)
            || (self.own, &self.dropped, &self.lost) != (other.own, &other.dropped, &other.lost)
    }

    /// Makes the list of the primary of `found.at.term`, from the slots that its PostgreSQL has.
    pub fn lead(&mut self, mut found: SlotList, now: Timestamp) {
        let before = std::mem::take(&mut self.list);
        let goes_on = self.own && before.at.term == found.at.term;
        if goes_on {
            (found.inherited, found.restart_turn) = (before.inherited, before.restart_turn);
            found.at = found.at.max(before.at);
        } else {
            found.inherited = before.at;
        }
        for slot in &mut found.slots {
            match before.get(&slot.name).filter(|it| it.definition == slot.definition) {
                Some(listed) => slot.since = listed.since,
                None => {
                    // Later than any list without it, even if no WAL was written in between.
                    found.at.lsn = Lsn(found.at.lsn.0.saturating_add(1));
                    slot.since = found.at;
                }
            }
        }
        for slot in before.slots.iter().filter(|slot| found.get(&slot.name).is_none()) {
            if goes_on {
                self.resolve(&slot.name);
            } else if slot.invalid.is_none() {
                self.note_loss(&slot.name, NOT_COPIED, now);
            }
        }
        for slot in &found.slots {
            match &slot.invalid {
                Some(cause) => self.note_loss(&slot.name, cause, now),
                None => self.resolve(&slot.name),
            }
        }
        self.merge_losses(&[], now);
        fit(&mut found);
        (self.list, self.own) = (found, true);
        self.dropped.clear();
    }

    /// Takes up the list of the primary of `term`, or a later one of the primary that it has last heard.
    pub fn hear(&mut self, list: &SlotList, term: Term, now: Timestamp) {
        if ![term, self.list.at.term].contains(&list.at.term) {
            return;
        }
        let before = std::mem::replace(&mut self.list, list.clone());
        for slot in before.slots.into_iter().filter(|slot| list.get(&slot.name).is_none()) {
            // That primary never knew of it, so nobody has dropped it there.
            if slot.since > list.inherited && slot.since.term < list.at.term && slot.invalid.is_none() {
                self.note_loss(&slot.name, NOT_COPIED, now);
            }
            self.dropped.insert(slot.name);
        }
        self.dropped.retain(|name| list.get(name).is_none());
        self.own = false;
    }

    /// Brings a primary's last list up to date from the slots' files, once PostgreSQL cannot be asked.
    pub fn note_files(&mut self, files: Vec<Slot>) {
        let list = &mut self.list;
        if !self.own || list.omitted > 0 {
            return;
        }
        list.slots.retain(|slot| files.iter().any(|file| file.name == slot.name));
        for file in files {
            match list.slots.iter_mut().find(|slot| slot.name == file.name) {
                Some(slot) => slot.confirmed = slot.confirmed.max(file.confirmed),
                None => {
                    let lsn = file.confirmed.max(Lsn(list.at.lsn.0.saturating_add(1)));
                    list.at = TermLsn { lsn, ..list.at };
                    list.slots.push(Slot { since: list.at, ..file });
                }
            }
        }
        fit(list);
    }

    /// Every instance passes on the losses that it knows, so that they outlast a failover.
    pub fn merge_losses(&mut self, heard: &[LostSlot], now: Timestamp) {
        for loss in heard {
            match self.lost.iter_mut().find(|it| it.name == loss.name) {
                Some(ours) if (&ours.at, ours.resolved) < (&loss.at, loss.resolved) => *ours = loss.clone(),
                Some(_) => {}
                None => self.lost.push(loss.clone()),
            }
        }
        self.lost.retain(|loss| now.duration_since(loss.at.0) < LOSS_RETENTION);
        self.lost.sort_by(|a, b| (&b.at, &a.name).cmp(&(&a.at, &b.name)));
        self.lost.truncate(MAX_LOST_SLOTS);
    }

    pub fn note_loss(&mut self, name: &str, cause: &str, now: Timestamp) {
        let earlier = self.lost.iter().find(|it| it.name == name);
        if earlier.is_none_or(|it| it.resolved) {
            // Only a later time replaces the earlier loss on the other instances.
            let after = earlier.and_then(|it| it.at.0.checked_add(SignedDuration::from_secs(1)).ok());
            let at = conditions::time(now.max(after.unwrap_or(now)));
            let loss = LostSlot { name: name.into(), cause: cause.into(), at, resolved: false };
            self.merge_losses(&[loss], now);
        }
    }

    fn resolve(&mut self, name: &str) {
        self.lost.iter_mut().filter(|loss| loss.name == name).for_each(|loss| loss.resolved = true);
    }
}

/// Leaves out the newest slots, so that none loses the copies that it has.
fn fit(list: &mut SlotList) {
    list.slots.sort_by(|a, b| (a.since, &a.name).cmp(&(b.since, &b.name)));
    let (all, mut bytes) = (list.slots.len(), 0);
    list.slots.retain(|slot| {
        // Positions count at their longest, so that the list does not shrink as they grow.
        let longest = Slot { restart: Lsn(u64::MAX), confirmed: Lsn(u64::MAX), ..slot.clone() };
        bytes += serde_json::to_vec(&longest).map_or(0, |text| text.len());
        bytes <= LIST_BYTES
    });
    list.omitted = all - list.slots.len();
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn slot(name: &str) -> Slot {
        Slot { name: name.into(), ..Slot::default() }
    }

    fn found(term: u64, names: &[&str]) -> SlotList {
        let at = TermLsn { term: Term(term), lsn: Lsn(100) };
        SlotList { at, slots: names.iter().map(|name| slot(name)).collect(), ..SlotList::default() }
    }

    fn open_losses(known: &KnownSlots) -> Vec<&str> {
        known.lost.iter().filter(|loss| !loss.resolved).map(|loss| loss.name.as_str()).collect()
    }

    /// A primary of term 1, and a standby that has heard it.
    fn pair(names: &[&str]) -> (KnownSlots, KnownSlots) {
        let (mut primary, mut standby) = (KnownSlots::default(), KnownSlots::default());
        primary.lead(found(1, names), NOW);
        standby.hear(&primary.list, Term(1), NOW);
        (primary, standby)
    }

    #[test]
    fn a_dropped_slot_goes_everywhere_and_is_no_loss_even_for_a_standby_that_was_away() {
        let (mut primary, mut standby) = pair(&["feed"]);
        let mut absent = standby.clone();
        primary.lead(found(1, &[]), NOW);
        standby.hear(&primary.list, Term(1), NOW);
        assert!(standby.dropped.contains("feed"));
        standby.lead(found(2, &[]), NOW);
        absent.hear(&standby.list, Term(2), NOW);
        assert!(absent.dropped.contains("feed"));
        assert!([primary, standby, absent].iter().all(|known| known.lost.is_empty()));
    }

    #[test]
    fn a_slot_that_the_winner_lacks_is_lost_until_it_is_created_again() {
        let (mut former, mut winner) = pair(&["feed", "kept"]);
        winner.lead(found(2, &["kept"]), NOW);
        former.merge_losses(&winner.lost, NOW);
        former.hear(&winner.list, Term(2), NOW);
        assert_eq!((open_losses(&winner), open_losses(&former)), (vec!["feed"], vec!["feed"]));
        winner.lead(found(2, &["feed", "kept"]), NOW);
        winner.merge_losses(&former.lost, NOW);
        assert!(open_losses(&winner).is_empty() && winner.lost.len() == 1);
        winner.merge_losses(&[], NOW + LOSS_RETENTION);
        assert_eq!(winner.lost, []);
    }

    #[test]
    fn the_former_primary_tells_of_a_slot_that_the_winner_never_heard_of() {
        let (mut former, mut winner) = pair(&[]);
        former.note_files(vec![slot("feed")]);
        winner.lead(found(2, &[]), NOW);
        former.hear(&winner.list, Term(2), NOW);
        winner.merge_losses(&former.lost, NOW);
        assert_eq!(open_losses(&winner), ["feed"]);
        assert!(former.dropped.contains("feed") && !former.own);
    }

    #[test]
    fn an_invalidated_slot_is_lost_once_until_it_is_dropped() {
        let (mut primary, _) = pair(&["feed"]);
        let invalid = Slot { invalid: Some("no WAL".into()), ..slot("feed") };
        for seconds in [0, 5] {
            let list = SlotList { slots: vec![invalid.clone()], ..found(1, &[]) };
            primary.lead(list, NOW + SignedDuration::from_secs(seconds));
            assert!(matches!(&primary.lost[..], [loss] if loss.cause == "no WAL" && loss.at.0 == NOW));
        }
        primary.lead(found(1, &[]), NOW);
        assert!(open_losses(&primary).is_empty());
    }

    #[test]
    fn a_deposed_primarys_list_is_ignored_once_its_successor_is_heard() {
        let (deposed, mut standby) = pair(&["old"]);
        standby.hear(&found(2, &["new"]), Term(2), NOW);
        standby.hear(&deposed.list, Term(2), NOW);
        assert_eq!(standby.list, found(2, &["new"]));
    }

    #[test]
    fn a_list_fits_in_a_heartbeat_and_keeps_its_oldest_slots() {
        let (mut primary, _) = pair(&["old"]);
        let names: Vec<_> = (0..1000).map(|number| format!("{number:063}")).chain(["old".into()]).collect();
        primary.lead(found(1, &names.iter().map(String::as_str).collect::<Vec<_>>()), NOW);
        assert_eq!(primary.list.omitted + primary.list.slots.len(), 1001);
        assert!(
            primary.list.get("old").is_some() && serde_json::to_vec(&primary.list).unwrap().len() < 40_000
        );
    }

    #[test]
    fn the_stored_file_opens_and_a_later_format_counts_as_empty() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(FILE);
        let text = r#"{"version":1,"own":true,"dropped":["old"],"lost":[{"name":"gone","cause":"no WAL",
            "at":"2027-01-15T08:00:00Z","resolved":false}],"list":{"primary":2,"at":{"term":3,"lsn":"0/90"},
            "feedback":{"1":700},"slots":[{"name":"feed","database":"app","since":{"term":1,"lsn":"0/10"},
            "definition":{"databaseOid":16384,"plugin":"pgoutput"},"restart":"0/20","confirmed":"0/30"}]}}"#;
        fs::write(&path, text).unwrap();
        let known = KnownSlots::load(&path);
        assert_eq!((known.list.slots[0].confirmed, open_losses(&known)), (Lsn(0x30), vec!["gone"]));
        known.store(&path).unwrap();
        assert_eq!(KnownSlots::load(&path), known);
        fs::write(&path, text.replace(r#""version":1"#, r#""version":2"#)).unwrap();
        assert_eq!(KnownSlots::load(&path), KnownSlots::default());
    }
}
