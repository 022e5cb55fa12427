//! What the operator remembers, and cannot read.

use serde_json::json;

use super::{assert_says, condition};
use crate::fixture::Sim;
use crate::kind::Kind;

#[test]
fn an_annotation_that_cannot_be_read_stalls_the_cluster_until_it_is_removed() {
    let newer = r#"{"version":2,"to":18,"target":"","retries":0,"stage":"finishing"}"#;
    for (key, text, fault) in [
        ("pgkeel.dev/accepted-spec", "{", "cannot be read"),
        ("pgkeel.dev/accepted-spec", "", "cannot be read"),
        ("pgkeel.dev/accepted-spec", r#"{"replicas":"secret"}"#, "cannot be read"),
        ("pgkeel.dev/upgrade", r#"{"version":1}"#, "cannot be read"),
        ("pgkeel.dev/upgrade", newer, "has format 2"),
        ("pgkeel.dev/applied-count", "3", "cannot be read"),
    ] {
        let mut sim = Sim::healthy(json!({}));
        sim.settings.agent_image = "pgkeel:2".into();
        sim.tamper(Kind::StatefulSet, "shop", json!({"metadata": {"annotations": {key: text}}}));
        sim.edit(json!({"parameters": {"work_mem": "8MB"}}));
        assert_eq!(sim.planned(), [""; 0], "{key}: {text}");
        let start = format!("True StateUnreadable: The annotation {key} of statefulset shop {fault}");
        assert_says(&sim, "Stalled", &start);
        let said = condition(&sim, "Stalled");
        assert!(
            said.contains(&format!("kubectl annotate statefulset shop {key}-")) && !said.contains("secret")
        );
        assert_says(&sim, "Available", "True");

        sim.tamper(Kind::StatefulSet, "shop", json!({"metadata": {"annotations": {key: null}}}));
        assert_eq!(sim.converge(), [""; 0], "{key}");
        assert_says(&sim, "Ready", "True");
    }
}
