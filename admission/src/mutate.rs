//! The only rewrites: quantities become canonical, a new object loses its status, and a promotion is noted.

use json_patch::jsonptr::PointerBuf;
use json_patch::{Patch, PatchOperation, RemoveOperation, ReplaceOperation};
use pgkeel_common::{crd, quantity};

use crate::review::{Operation, Request};

#[derive(Debug, Default)]
pub struct Mutation {
    pub patch: Patch,
    /// One for each change of what was sent.
    pub warnings: Vec<String>,
}

pub fn mutate(request: &Request) -> Mutation {
    let mut mutation = Mutation::default();
    // Respelling an untouched spec would raise its generation.
    if !request.is_ours() || request.keeps_spec() {
        return mutation;
    }

    // The API server has put the schema's default into every new object already.
    let status = &request.object["status"];
    if request.operation == Operation::Create && !status.is_null() && *status != crd::default_status() {
        let path = PointerBuf::from_tokens(["status"]);
        mutation.patch.0.push(PatchOperation::Remove(RemoveOperation { path }));
        mutation
            .warnings
            .push("status: dropped, because a new object has none. pgkeel writes its own.".to_owned());
    }

    if request.kind.kind == "PgCluster" {
        mutation.patch.0.extend(crate::promotion::annotate(request));
        for rewrite in quantity::rewrites(&request.object["spec"]) {
            let Ok(path) = PointerBuf::parse(format!("/spec{}", rewrite.place.pointer())) else { continue };
            let warning =
                format!("{}: {} is stored as \"{}\".", rewrite.place.field(), rewrite.old, rewrite.new);
            // The API server drops a warning that has a control character.
            mutation.warnings.push(warning.replace(char::is_control, "?"));
            mutation
                .patch
                .0
                .push(PatchOperation::Replace(ReplaceOperation { path, value: rewrite.new.into() }));
        }
    }
    mutation
}
