//! The rules for `spec.maintenance`.

use pgkeel_common::text::quoted;
use pgkeel_common::time::{Schedule, ScheduleError, WindowDuration, Zone};

use super::{Rule, Subject, Verdict};

pub(super) fn window(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let Some(window) = &spec.maintenance else { return };
    let mut refuse = |field: &str, text: &str, fault: &str| {
        let message = format!("{} {fault}", quoted(text));
        verdict.add(Rule::MaintenanceInvalid, format!("spec.maintenance.{field}"), message);
    };
    match window.schedule.parse::<Schedule>() {
        Ok(_) => {}
        Err(ScheduleError::Zone) => {
            refuse("schedule", &window.schedule, "names a time zone. Move that to spec.maintenance.timeZone.")
        }
        Err(error) => refuse("schedule", &window.schedule, &error.to_string()),
    }
    if let Err(error) = window.duration.parse::<WindowDuration>() {
        refuse("duration", &window.duration, &error.to_string());
    }
    if let Some(zone) = &window.time_zone
        && let Err(error) = zone.parse::<Zone>()
    {
        refuse("timeZone", zone, &error.to_string());
    }
}
