//! What a spec adds to the login Secrets.

use pgkeel_common::login::{self, Template};
use pgkeel_common::text::quoted;

use super::{Rule, Subject, Verdict, pod};

/// Each is listed once more in an annotation of every login Secret.
const MAX_ENTRIES: usize = 64;
const MAX_TEMPLATE_BYTES: usize = 2048;

pub(super) fn settings(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let all = &spec.secrets;
    for (name, map) in [("labels", &all.labels), ("annotations", &all.annotations), ("keys", &all.keys)] {
        if map.len() > MAX_ENTRIES {
            let message = format!("has {} entries, and the limit is {MAX_ENTRIES}. Remove some.", map.len());
            return verdict.add(Rule::TooMany, format!("spec.secrets.{name}"), message);
        }
    }
    pod::own_labels("spec.secrets.labels", &all.labels, verdict);
    pod::annotations("spec.secrets.annotations", &all.annotations, verdict);
    for (key, text) in &all.keys {
        let field = format!("spec.secrets.keys.{key}");
        verdict.data_key(Rule::SecretKeyInvalid, field.clone(), key);
        if login::is_built_in(key) {
            let message = format!("{} is a key that pgkeel writes. Choose another name.", quoted(key));
            verdict.add(Rule::SecretKeyInvalid, &field, message);
        }
        if let Some((rule, message)) = template_fault(text, spec.pooler.is_some()) {
            verdict.add(rule, field, message);
        }
    }
}

fn template_fault(text: &str, has_pooler: bool) -> Option<(Rule, String)> {
    let refusal = |message| Some((Rule::SecretKeyInvalid, message));
    if text.len() > MAX_TEMPLATE_BYTES {
        return refusal(format!(
            "has {} bytes, and the limit is {MAX_TEMPLATE_BYTES}. Shorten it.",
            text.len()
        ));
    }
    match Template::parse(text) {
        Err(error) => refusal(error.to_string()),
        Ok(template) if template.needs_pooler() && !has_pooler => refusal(
            "uses the pooler's address, and there is none. Set spec.pooler, or use {host} and {port}.".into(),
        ),
        Ok(template) if template.escapes_password() && !text.contains("://") => Some((
            Rule::SecretKeyEscaped,
            "is no URI, but {password} is escaped for one. Write {password:raw} for the password as it is."
                .into(),
        )),
        Ok(_) => None,
    }
}
