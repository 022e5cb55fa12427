//! The operator and the chart, with real databases wherever the behaviour needs one.

mod access;
mod chart;
mod clients;
mod crashes;
mod stale_reports;
mod status;

use pgkeel_tests::prelude::*;
