//! How the leader record is stored in its ConfigMap.

use k8s_openapi::api::core::v1::ConfigMap;
use pgkeel_protocol::Record;
use serde_json::{Map, Value};

use super::FORMAT;

pub const KEY: &str = "record";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the leader record cannot be read: {0}. Delete its ConfigMap, and the instances will rebuild it")]
    Malformed(#[from] serde_json::Error),
    #[error("the leader record has format {0}, and this release reads {FORMAT}. Upgrade pgkeel")]
    TooNew(u64),
}

fn fields(map: &ConfigMap, key: &str) -> Result<Option<Map<String, Value>>, Error> {
    let text = map.data.as_ref().and_then(|data| data.get(key));
    Ok(text.map(|text| serde_json::from_str(text)).transpose()?)
}

/// The record, or `None` if the ConfigMap is still empty.
pub fn read(map: &ConfigMap) -> Result<Option<Record>, Error> {
    read_key(map, KEY)
}

pub(super) fn read_key(map: &ConfigMap, key: &str) -> Result<Option<Record>, Error> {
    let Some(fields) = fields(map, key)? else { return Ok(None) };
    match fields.get("version").and_then(Value::as_u64) {
        Some(version) if version > u64::from(FORMAT) => Err(Error::TooNew(version)),
        _ => Ok(Some(serde_json::from_value(Value::Object(fields))?)),
    }
}

/// The text that replaces the record in `map`. It keeps the fields that newer releases added.
pub fn write(map: &ConfigMap, record: &Record) -> Result<String, Error> {
    write_key(map, KEY, record)
}

pub(super) fn write_key(map: &ConfigMap, key: &str, record: &Record) -> Result<String, Error> {
    let mut fields = fields(map, key)?.unwrap_or_default();
    if let Value::Object(ours) = serde_json::to_value(record)? {
        fields.extend(ours);
    }
    fields.insert("version".to_owned(), FORMAT.into());
    Ok(serde_json::to_string(&fields)?)
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::{Cause, Durability, Lsn, Ordinal, Position, Serial, SystemId, Term, Timeline};

    use super::*;
    use crate::released::FIRST;

    fn holding(text: &str) -> ConfigMap {
        ConfigMap { data: Some([("record".to_owned(), text.to_owned())].into()), ..ConfigMap::default() }
    }

    #[test]
    fn released_records_open_whole() {
        let records = FIRST.open_with(
            "record",
            |text| read(&holding(text)).unwrap().unwrap(),
            |record| write(&ConfigMap::default(), record).unwrap(),
        );
        let record = &records["switchover"];
        assert_eq!((record.system, record.serial), (Some(SystemId(7725562332265738259)), Serial(4)));
        assert_eq!(record.voters[0].id.to_string(), "04d64f5033fb8c37");
        let election = record.election().unwrap();
        assert_eq!((election.last.unwrap().ordinal, election.target), (Ordinal(0), Some(Ordinal(1))));
        assert_eq!(election.final_position, Some(Position { timeline: Timeline(2), lsn: Lsn(0x300_0520) }));

        let record = &records["required"];
        assert_eq!((record.term, record.timeline), (Term(1), Timeline(2)));
        assert_eq!(record.primary().unwrap().id.to_string(), "a438f579fdc5196e");
        for (name, cause, durability) in [
            ("switchover", Cause::Switchover, Durability::Preferred),
            ("new", Cause::NewCluster, Durability::Required),
            ("lost", Cause::RecordLost, Durability::Preferred),
            ("stopped", Cause::PrimaryStopped, Durability::Required),
            ("forced", Cause::Forced, Durability::Preferred),
            ("unreachable", Cause::PrimaryUnreachable, Durability::Preferred),
            ("asynchronous", Cause::PostgresFailed, Durability::Asynchronous),
        ] {
            assert_eq!(
                (records[name].election().unwrap().cause, records[name].durability),
                (cause, durability)
            );
        }
    }

    #[test]
    fn a_released_record_keeps_unknown_fields() {
        let text = FIRST.text("record/required.json").replacen('{', r#"{"addedLater":true,"#, 1);
        let map = holding(&text);
        let written: Value =
            serde_json::from_str(&write(&map, &read(&map).unwrap().unwrap()).unwrap()).unwrap();
        assert_eq!(written, serde_json::from_str::<Value>(&text).unwrap());
    }

    #[test]
    fn a_record_that_cannot_be_read_is_not_taken_for_an_empty_one() {
        assert!(matches!(read(&holding("{")), Err(Error::Malformed(_))));
        assert!(matches!(read(&holding(r#"{"version":2}"#)), Err(Error::TooNew(2))));
        assert!(matches!(read(&ConfigMap::default()), Ok(None)));
    }
}
