//! The API reference of the manual, from the same schemas that `kubectl explain` reads.

use itertools::Itertools;
use serde_json::Value;

const HEAD: &str = "# API reference

Written by `make generate`. Every kind is namespaced, in `pgkeel.dev/v1`. `kubectl explain` gives the same text, and
[admission](admission.md) has the rules between fields. Fields of Kubernetes' own types are not listed.
";

/// The whole page, for the definitions of [`crd::all`](crate::crd::all).
pub fn page(definitions: &[Value]) -> String {
    definitions.iter().fold(HEAD.to_owned(), |page, definition| page + &section(definition))
}

fn section(definition: &Value) -> String {
    let names = &definition["spec"]["names"];
    let schema = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let mut section = format!(
        "\n## {}\n\n{} Its short name is `{}`.\n",
        text(&names["kind"]),
        text(&schema["description"]),
        text(&names["shortNames"][0])
    );
    for part in ["spec", "status"] {
        section += &format!("\n| Field of `{part}` | Type | Meaning |\n|---|---|---|\n");
        section.extend(rows("", &schema["properties"][part]));
    }
    section
}

fn rows(prefix: &str, parent: &Value) -> Vec<String> {
    let required = parent["required"].as_array().map_or(&[][..], Vec::as_slice);
    let mut all = Vec::new();
    for (name, field) in parent["properties"].as_object().into_iter().flatten() {
        let Some(meaning) = field["description"].as_str() else { continue };
        let need = if required.iter().any(|it| it == name) { ", required" } else { "" };
        let meaning = meaning.replace('|', "\\|").replace('<', "&lt;");
        all.push(format!("| `{prefix}{name}` | {}{need} | {meaning} |\n", type_of(field)));
        match field.get("items") {
            _ if name == "conditions" => {}
            Some(item) => all.extend(rows(&format!("{prefix}{name}[]."), item)),
            None => all.extend(rows(&format!("{prefix}{name}."), field)),
        }
    }
    all
}

fn type_of(field: &Value) -> String {
    if let Some(choices) = field["enum"].as_array() {
        return choices.iter().map(|choice| format!("`{}`", text(choice))).join(" or ");
    }
    let bound = |name| field[name].as_f64();
    match (field["type"].as_str(), field.get("additionalProperties"), bound("minimum").zip(bound("maximum")))
    {
        (Some("array"), ..) => format!("list of {}", type_of(&field["items"])),
        (Some("object"), Some(value), _) => format!("map of {}", type_of(value)),
        (Some(number), _, Some((least, most))) => format!("{number}, {least} to {most}"),
        (Some(plain), ..) => plain.to_owned(),
        (None, ..) => "scalar".to_owned(),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
