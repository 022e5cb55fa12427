use pgkeel_admission::validate::Rule::{MetadataInvalid, NetworkPeerInvalid};
use serde_json::json;

use crate::examples::Example;

#[test]
fn a_peer_that_the_api_server_would_refuse_is_refused_by_its_field() {
    let block = |cidr: &str, except: &[&str]| json!({"ipBlock": {"cidr": cidr, "except": except}});
    let expression = |operator: &str, values: &[&str]| json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": operator, "values": values}]}});
    let (cidr, except) = ("ipBlock.cidr", "ipBlock.except[0]");
    for (peer, rule, field, words) in [
        (
            json!({"ipBlock": {"cidr": "::/0"}, "podSelector": {}}),
            NetworkPeerInvalid,
            "ipBlock",
            "with a selector",
        ),
        (block("10.0.0.7", &[]), NetworkPeerInvalid, cidr, "is not a network"),
        (block("10.0.0.7/8", &[]), NetworkPeerInvalid, cidr, "its first address"),
        (block("10.0.0.0/33", &[]), NetworkPeerInvalid, cidr, "is not a network"),
        (block("10.0.0.0/+8", &[]), NetworkPeerInvalid, cidr, "is not a network"),
        (block("::ffff:10.0.0.0/104", &[]), NetworkPeerInvalid, cidr, "is not a network"),
        (block("10.0.0.0/8", &["11.0.0.0/16"]), NetworkPeerInvalid, except, "not a part of 10.0.0.0/8"),
        (block("10.0.0.0/8", &["10.0.0.0/8"]), NetworkPeerInvalid, except, "smaller"),
        (block("0.0.0.0/0", &["fd00::/8"]), NetworkPeerInvalid, except, "not a part"),
        (
            expression("Gt", &["1"]),
            NetworkPeerInvalid,
            "podSelector.matchExpressions[0].operator",
            "not known",
        ),
        (expression("In", &[]), NetworkPeerInvalid, "podSelector.matchExpressions[0].values", "at least one"),
        (
            expression("In", &["a b"]),
            MetadataInvalid,
            "podSelector.matchExpressions[0].values[0]",
            "label's value",
        ),
    ] {
        for list in ["clients", "monitoring"] {
            let example: Example =
                serde_json::from_value(json!({"spec": {"networkPolicy": {list: [peer]}}})).unwrap();
            let (errors, field) =
                (example.validate().errors, format!("spec.networkPolicy.{list}[0].{field}"));
            let is_it = matches!(&errors[..], [it] if it.rule == rule && it.field == field && it.message.contains(words));
            assert!(is_it, "{peer}: {errors:#?}");
        }
    }
}
