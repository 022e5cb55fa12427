//! Changes that disturb nothing: resources in place, growing volumes, refused pods, and a new pgkeel.

mod agent;
mod dry_run;
mod growth;
mod in_place;
mod settings;

use pgkeel_tests::prelude::*;
