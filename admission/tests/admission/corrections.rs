//! Where there is no data, any correction is accepted.

use pgkeel_admission::validate::Rule;

use crate::rules::{accepts, refuses, validate};

const RUNNING: &str = "running: ['postgres:17', 17]";
const BOUND: &str = "pvcs: [[fixed, 2Gi, 2Gi]]";

/// Each with the field and the reason for which data refuses it.
const CORRECTIONS: [(&str, &str, &str); 7] = [
    ("storage: {storageClassName: standard}", "spec.storage.storageClassName", "cannot change"),
    ("storage: {size: 1Gi}", "spec.storage.size", "cannot shrink"),
    ("storage: {size: 3Gi}", "spec.storage.size", "cannot grow"),
    ("image: 'postgres:16'", "spec.image", "cannot downgrade"),
    ("image: 'postgres:18'", "spec.image", "cannot change the major"),
    ("image: 'postgres:17-alpine'", "spec.image", "to Alpine"),
    ("bootstrap: {initdb: {locale: C}}", "spec.bootstrap.initdb.locale", "cannot change"),
];

#[test]
fn what_data_refuses_is_accepted_while_no_pvc_is_bound_or_no_instance_has_found_any() {
    for (correction, field, reason) in CORRECTIONS {
        let edit = format!("{RUNNING}, old: {{}}, spec: {{{correction}}}");
        refuses(&format!("{edit}, {BOUND}"), field, reason);
        refuses(&format!("{edit}, pvcs: [[fixed, 2Gi, null], [fixed, 2Gi, 2Gi]]"), field, reason);
        accepts(&format!("{edit}, pvcs: [[fixed, 2Gi, null]]"));

        let verdict = validate(&format!("{edit}, {BOUND}, empty: true"));
        let warned =
            verdict.warnings.iter().any(|it| it.rule == Rule::StorageNotReplaced && it.field == field);
        assert!(verdict.is_accepted() && warned == field.starts_with("spec.storage"), "{verdict:#?}");
    }
}

#[test]
fn a_restore_may_take_the_place_of_initdb_and_be_changed_whatever_the_pvcs() {
    let restore = |name| format!("{{bootstrap: {{restore: {{backupRef: {{name: {name}}}}}}}}}");
    for old in ["{bootstrap: {initdb: {locale: C}}}".to_owned(), restore("first")] {
        accepts(&format!("{RUNNING}, {BOUND}, old: {old}, spec: {}", restore("second")));
    }
}
