//! Schedules, lengths of time and points in time, as people write them.
//!
//! Each error goes on from the text that it is about: `"14" has no unit...`.

mod instant;
mod maintenance;
mod schedule;
mod window;

pub use instant::{InstantError, instant};
pub use maintenance::{MaintenanceWindow, Opening, WindowDuration, WindowDurationError, Zone, ZoneError};
pub use schedule::{Schedule, ScheduleError};
pub use window::{Window, WindowError};
