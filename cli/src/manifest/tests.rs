//! The expected values are what kubectl 1.34 makes of the same text.

use std::path::Path;

use serde_json::json;

use super::*;

fn documents(text: impl AsRef<[u8]>) -> Result<Vec<Document>, FileError> {
    ManifestFile::new(Path::new("a.yaml"), text.as_ref().to_vec()).documents()
}

fn value(yaml: &str) -> Value {
    documents(format!("kind: X\n{yaml}\n")).unwrap().remove(0).value["s"].take()
}

fn kinds(text: &str) -> Vec<String> {
    documents(text).unwrap().iter().map(|document| document.kind().to_owned()).collect()
}

fn fault(text: &str) -> String {
    documents(text).err().unwrap().to_string()
}

#[test]
fn scalars_follow_yaml_1_1() {
    assert_eq!(
        value("s: [off, Off, oFF, y, 'y', ~, Null]"),
        json!([false, false, "oFF", true, "y", null, null])
    );
    assert_eq!(
        value("s: [0755, 0o17, 089, 0x1F, -0b11, 1_000, +1, 0]"),
        json!([493, 15, 89, 31, -3, 1000, 1, 0])
    );
    assert_eq!(value("s: [1e3, 1.0, .5, 5., 1e21]"), json!([1000, 1, 0.5, 5, 1e21]));
    for text in ["1:30", "2001-01-01", "1e400", "_1", "1Gi", "inf", "nan", "1.2.3"] {
        assert_eq!(value(&format!("s: {text}")), text);
    }
    assert_eq!(value("s: [!!str 1, !!int '1', !foo 12, !!binary aGk=]"), json!(["1", 1, "12", "hi"]));
    assert_eq!(value("s: {on: 1, 0x10: 2, a: 3, a: 4}"), json!({"true": 1, "16": 2, "a": 4}));
}

#[test]
fn a_value_that_does_not_fit_its_tag_is_refused() {
    for text in ["!!int abc", "!!float abc", "!!bool oFF", "!!null a"] {
        let fault = fault(&format!("kind: X\ns: {text}\n"));
        assert!(fault.contains("a.yaml:2:") && fault.contains("does not fit its tag"), "{fault}");
    }
}

#[test]
fn a_merge_key_overrides_only_the_keys_above_it() {
    let merged = |map: &str| value(&format!("b: &b {{a: 1, c: 1}}\nd: &d {{a: 3, e: 1}}\ns: {map}"));
    assert_eq!(merged("{a: 2, <<: *b}"), json!({"a": 1, "c": 1}));
    assert_eq!(merged("{<<: *b, a: 2}"), json!({"a": 2, "c": 1}));
    assert_eq!(merged("{<<: [*b, *d]}"), json!({"a": 1, "c": 1, "e": 1}));
    assert_eq!(merged("{'<<': *b}"), json!({"<<": {"a": 1, "c": 1}}));
}

#[test]
fn documents_lists_and_streams_give_their_objects() {
    assert_eq!(kinds("\n---\n# c\n---\nnull\n--- # d\nkind: A\r\n---\r\n\u{feff}kind: B\n---"), ["A", "B"]);
    assert_eq!(kinds("kind: List\nitems:\n- kind: A\n- {kind: BList, items: [{}]}\n"), ["A", "B"]);
    assert_eq!(kinds("{\"kind\":\"A\"}{\"kind\":\"B\"}\n\t{\"kind\":\"\\u0043\"}"), ["A", "B", "C"]);
    assert_eq!(kinds("{\"kind\":\"A\"}\n---\n{\"kind\":\"B\"}\n"), ["A", "B"]);
    assert_eq!(kinds("{kind: A}"), ["A"]);
}

#[test]
fn a_field_is_found_on_its_line() {
    let text = "kind: A\n---\n# é\nkind: B\nspec:\n  a: 1\n  A.b: 2\n  roles:\n  - name: x\n  - {}\n";
    let found = documents(text).unwrap().remove(1);
    let fields = ["", "spec.a", "spec.a.b", "spec.roles[0].name", "spec.roles[1].name", "spec.absent"];
    assert_eq!(fields.map(|field| found.line(field)), [4, 6, 7, 9, 10, 5]);
    let found = documents("{\n\"kind\": \"A\",\n\"spec\": {\n\"a\": 1}}").unwrap().remove(0);
    assert_eq!(found.line("spec.a"), 4);
}

#[test]
fn what_kubectl_refuses_is_refused_with_its_line() {
    for (text, start) in [
        ("kind: A\na: &a 1\n---\nkind: B\nb: *a\n", "a.yaml:5: is not valid YAML"),
        ("kind: A\n--- {kind: B}\n", "a.yaml:2: kubectl takes only a comment"),
        ("kind: A\n---\na: 1\n", "a.yaml:3: has no kind"),
        ("- kind: A\n", "a.yaml:1: is not a Kubernetes object"),
        ("kind: A\na: .inf\n", "a.yaml:2: is a number that JSON lacks"),
        ("kind: A\na: &a [*a]\n", "a.yaml:2: an anchor cannot hold its own alias"),
        ("{\"kind\": \"A\",\n\"a\": [}\n", "a.yaml:2: is not valid JSON"),
    ] {
        assert!(fault(text).starts_with(start), "{}", fault(text));
    }
}

#[test]
fn no_text_exhausts_the_memory_or_the_stack() {
    let doubling: String = (1..60).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    assert!(fault(&format!("a0: &a0 x\n{doubling}")).contains("aliases expand"));
    let nested = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    assert!(fault(&format!("{{\"a\": {nested}}}")).contains("levels deep"));
    assert!(fault(&format!("a: {nested}")).starts_with("a.yaml:1: "));
}
