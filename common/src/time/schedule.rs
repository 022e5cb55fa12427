//! Five-field cron.

use std::str::FromStr;

use chrono::{DateTime, Utc};
use croner::{Cron, errors::CronError};
use k8s_openapi::jiff::Timestamp;

/// Each field, and the values that it takes.
const FIELDS: [(&str, &str); 5] = [
    ("minute", "0 to 59"),
    ("hour", "0 to 23"),
    ("day", "1 to 31"),
    ("month", "1 to 12, or JAN to DEC"),
    ("weekday", "0 to 7, or SUN to SAT"),
];
const MAX_LENGTH: usize = 500;

/// The year 4960. croner searches up to 5000, and the calendar repeats within that, so a line that never fires
/// is found out quickly.
const LATE: i64 = 94_355_600_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule(Cron);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    #[error("names a time zone. Schedules are in UTC: remove it, and convert the hour.")]
    Zone,
    #[error("does not have five fields. Give the minute, hour, day, month and weekday, as in \"0 2 * * *\".")]
    Fields,
    #[error("has a bad {field}. Use {values}, with *, lists, ranges and steps such as */2.")]
    Field { field: &'static str, values: &'static str },
    #[error("never fires, because no such date exists. Correct the day or the month.")]
    Never,
}

impl Schedule {
    /// The first scheduled time that is later than `time`.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        from_chrono(self.0.find_next_occurrence(&to_chrono(time)?, false))
    }

    /// The last scheduled time that is not later than `time`.
    pub fn last_by(&self, time: Timestamp) -> Option<Timestamp> {
        from_chrono(self.0.find_previous_occurrence(&to_chrono(time)?, true))
    }
}

fn to_chrono(time: Timestamp) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp(time.as_second(), 0)
}

fn from_chrono(occurrence: Result<DateTime<Utc>, CronError>) -> Option<Timestamp> {
    Timestamp::from_second(occurrence.ok()?.timestamp()).ok()
}

impl FromStr for Schedule {
    type Err = ScheduleError;

    fn from_str(line: &str) -> Result<Self, ScheduleError> {
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_zone =
            |word: &&str| ["UTC", "GMT"].contains(word) || word.split_once('/').is_some_and(is_place);
        if line.contains("TZ=") || fields.get(5).is_some_and(is_zone) {
            return Err(ScheduleError::Zone);
        }
        let is_nickname = matches!(fields[..], [only] if only.starts_with('@'));
        if line.len() > MAX_LENGTH || fields.len() != FIELDS.len() && !is_nickname {
            return Err(ScheduleError::Fields);
        }
        let schedule = Self(line.parse().map_err(|_| faulty_field(&fields))?);
        let occurrence = Timestamp::from_second(LATE).ok().and_then(|late| schedule.next_after(late));
        occurrence.map(|_| schedule).ok_or(ScheduleError::Never)
    }
}

/// As in Europe/Paris.
fn is_place((area, _): (&str, &str)) -> bool {
    area.starts_with(char::is_alphabetic)
}

/// croner does not say which it is, so each is tried alone.
fn faulty_field(fields: &[&str]) -> ScheduleError {
    let fails = |index: usize| {
        let mut alone = ["*"; 5];
        alone[index] = fields[index];
        alone.join(" ").parse::<Cron>().is_err()
    };
    let found =
        FIELDS.into_iter().enumerate().find(|(index, _)| fields.len() == FIELDS.len() && fails(*index));
    found.map_or(ScheduleError::Fields, |(_, (field, values))| ScheduleError::Field { field, values })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The scheduled times before and after a time.
    fn around(line: &str, time: &str) -> [String; 2] {
        let (schedule, time): (Schedule, _) = (line.parse().unwrap(), time.parse().unwrap());
        [schedule.last_by(time), schedule.next_after(time)].map(|occurrence| occurrence.unwrap().to_string())
    }

    fn fault(line: &str) -> ScheduleError {
        line.parse::<Schedule>().unwrap_err()
    }

    #[test]
    fn a_turn_is_the_last_one_from_its_first_instant() {
        let (first, second, third) = ("2026-01-01T02:00:00Z", "2026-01-02T02:00:00Z", "2026-01-03T02:00:00Z");
        assert_eq!(around("0 2 * * *", "2026-01-02T01:59:59.9Z"), [first, second]);
        assert_eq!(around("0 2 * * *", second), [second, third]);
        assert_eq!(around("0 2 * * *", "2026-01-02T02:00:00.5Z"), [second, third]);
    }

    #[test]
    fn names_steps_nicknames_and_rare_days_are_understood() {
        let friday = "2026-01-02T03:04:05Z";
        assert_eq!(around("*/15 * * * *", friday), ["2026-01-02T03:00:00Z", "2026-01-02T03:15:00Z"]);
        for sunday in ["0 0 * * 0", "0 0 * * 7", " 0  0 * * sun ", "@weekly"] {
            assert_eq!(around(sunday, friday), ["2025-12-28T00:00:00Z", "2026-01-04T00:00:00Z"], "{sunday}");
        }
        assert_eq!(around("0 0 29 2 *", friday), ["2024-02-29T00:00:00Z", "2028-02-29T00:00:00Z"]);
    }

    #[test]
    fn a_bad_line_is_refused_for_its_own_reason() {
        for line in ["", "daily", "0 2 * *", "0 0 2 * * *", "0 0 2 * * */2", "@reboot", "@every 1h"] {
            assert_eq!(fault(line), ScheduleError::Fields, "{line}");
        }
        for line in
            ["CRON_TZ=Europe/Paris 0 2 * * *", "TZ=UTC @daily", "0 2 * * * Europe/Paris", "0 2 * * * UTC"]
        {
            assert_eq!(fault(line), ScheduleError::Zone, "{line}");
        }
        for line in ["0 0 30 2 *", "0 0 31 4,6 *"] {
            assert_eq!(fault(line), ScheduleError::Never, "{line}");
        }
        let lines = ["*/0 * * * *", "0 24 * * *", "0 0 32 * *", "0 0 * 13 *", "0 0 * * someday"];
        for (line, (field, values)) in lines.into_iter().zip(FIELDS) {
            assert_eq!(fault(line), ScheduleError::Field { field, values }, "{line}");
        }
    }
}
