//! `spec.maintenance`: what is refused, and when a window is open.

use pgkeel_common::api::Maintenance;
use serde_json::json;

use crate::rules::{accepts, refuses};

/// When the window next opens, or `open`.
fn at(schedule: &str, duration: &str, zone: &str, now: &str) -> String {
    let window =
        Maintenance { schedule: schedule.into(), duration: duration.into(), time_zone: Some(zone.into()) };
    accepts(&format!("spec: {}", json!({"maintenance": window})));
    window.closed_until(now.parse().unwrap()).map_or("open".to_owned(), |opening| opening.at.to_string())
}

#[test]
fn each_bad_field_of_a_window_is_refused_by_name() {
    for (field, value, words) in [
        ("schedule", "sundays", "does not have five fields"),
        ("schedule", "0 25 * * 0", "has a bad hour"),
        ("schedule", "0 3 30 2 *", "never fires"),
        ("schedule", "CRON_TZ=Europe/Oslo 0 3 * * 0", "Move that to spec.maintenance.timeZone"),
        ("duration", "", "is not a length of time"),
        ("duration", "2", "is not a length of time"),
        ("duration", "1mo", "is not a length of time"),
        ("duration", "0s", "is out of range"),
        ("duration", "-2h", "is out of range"),
        ("duration", "400d", "is out of range"),
        ("timeZone", "", "is not a time zone"),
        ("timeZone", "+01:00", "is not a time zone"),
        ("timeZone", "Local", "is not a time zone"),
    ] {
        let mut window = json!({"schedule": "0 3 * * 0", "duration": "2h"});
        window[field] = value.into();
        let example = format!("spec: {}", json!({"maintenance": window}));
        refuses(&example, &format!("spec.maintenance.{field}"), words);
    }
}

#[test]
fn a_window_is_open_from_its_first_instant_for_its_duration() {
    let sunday = |now| at("0 23 * * 0", "1h30m", "UTC", now);
    assert_eq!(sunday("2026-01-04T22:59:59.9Z"), "2026-01-04T23:00:00Z");
    assert_eq!(sunday("2026-01-04T23:00:00Z"), "open");
    assert_eq!(sunday("2026-01-05T00:29:59Z"), "open");
    assert_eq!(sunday("2026-01-05T00:30:00Z"), "2026-01-11T23:00:00Z");
    assert_eq!(at("@daily", "1d", "UTC", "2026-01-05T00:00:00Z"), "open");
    assert_eq!(at("0 3 * * 1", "1h", "Pacific/Auckland", "2026-01-04T00:00:00Z"), "2026-01-04T14:00:00Z");
}

#[test]
fn a_window_follows_daylight_saving_and_opens_once_on_the_days_that_it_changes() {
    let oslo = |now| at("30 2 * * 0", "20m", "Europe/Oslo", now);
    assert_eq!(oslo("2026-03-21T00:00:00Z"), "2026-03-22T01:30:00Z");
    assert_eq!(oslo("2026-04-04T00:00:00Z"), "2026-04-05T00:30:00Z");
    // The clock goes from 02:00 to 03:00, so it opens at 03:30.
    assert_eq!(oslo("2026-03-29T01:25:00Z"), "2026-03-29T01:30:00Z");
    assert_eq!(oslo("2026-03-29T01:49:00Z"), "open");
    // The clock shows 02:30 twice.
    assert_eq!(oslo("2026-10-25T00:35:00Z"), "open");
    assert_eq!(oslo("2026-10-25T01:35:00Z"), "2026-11-01T01:30:00Z");
}
