//! The API server's refusal of a dry run, field by field.

use kube::core::Status;

use crate::commands::check::report::Diagnostic;

const RULE: &str = "Server";

/// Whether the fault is the manifest's, and not the connection's or the user's rights.
pub fn is_refusal(code: u16) -> bool {
    matches!(code, 400 | 409 | 422)
}

pub fn diagnostics(status: &Status) -> Vec<Diagnostic> {
    // These come as prose, after a copy of the whole object.
    let unknown = status.message.split("unknown field \"").skip(1).filter_map(|rest| rest.split('"').next());
    let mut diagnostics: Vec<_> =
        unknown.map(|field| Diagnostic::new(RULE, field, "unknown field.")).collect();
    if diagnostics.is_empty() {
        let causes = status.details.iter().flat_map(|details| &details.causes);
        diagnostics.extend(causes.map(|cause| {
            let field = if cause.field == "<nil>" { "" } else { cause.field.trim_start_matches('.') };
            Diagnostic::new(RULE, field, cause.message.as_str())
        }));
    }
    if diagnostics.is_empty() {
        diagnostics.push(Diagnostic::new(RULE, "", status.message.as_str()));
    }
    diagnostics
}
