//! What an edit of `spec.networkPolicy` does. The policies also follow the operator's flags, which are not known here.

use pgkeel_common::api::PgClusterSpec;

use super::{Impact, Preview};

pub(super) fn effects(old: &PgClusterSpec, new: &PgClusterSpec, preview: &mut Preview) {
    let Some(policy) = new.network_policy.as_ref().filter(|_| old.network_policy != new.network_policy)
    else {
        return;
    };
    let admitted = match policy.clients.is_empty() {
        true => "no client",
        false => "only the clients that spec.networkPolicy lists",
    };
    preview.add(Impact::Update, format!("The cluster's NetworkPolicy admits {admitted}."));
    if old.network_policy.is_none() {
        let note = "The pods then connect only to what pgkeel needs. Subscriptions, foreign servers, LDAP and \
                    sidecars need a NetworkPolicy of your own.";
        preview.notes.push(note.to_owned());
    }
}
