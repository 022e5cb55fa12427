//! A repository's keys. No message repeats one, since it may be a secret key in the wrong place.

use itertools::Itertools;
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::encryption::{MAX_KEYS, Recipient, is_secret};

use super::{Rule, Subject, Verdict};

pub(super) fn keys(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    for (field, repository) in spec.repositories() {
        let Some(encryption) = &repository.encryption else { continue };
        let mut refuse = |part: &str, fault: &str| {
            verdict.add(Rule::EncryptionInvalid, format!("{field}.encryption.{part}"), format!("{fault}."));
        };
        if is_secret(&encryption.key_secret_ref.name) {
            refuse(
                "keySecretRef.name",
                "is a secret key. Put it in a Secret's key identity, and name that Secret",
            );
        }
        if encryption.recipients.len() > MAX_KEYS {
            refuse("recipients", &format!("has over {MAX_KEYS} keys. Keep fewer"));
            continue;
        }
        let recipients = encryption.recipients.iter().enumerate().filter_map(|(index, text)| {
            text.parse().inspect_err(|fault: &&str| refuse(&format!("recipients[{index}]"), fault)).ok()
        });
        let recipients: Vec<Recipient> = recipients.collect();
        if !recipients.iter().map(Recipient::is_post_quantum).all_equal() {
            refuse("recipients", "mixes post-quantum keys with others, which age refuses. Use one kind");
        }
    }
}

pub(super) fn removed(Subject { spec, context, .. }: &Subject, verdict: &mut Verdict) {
    let is_encrypted = |spec: &PgClusterSpec| Some(spec.backup.as_ref()?.repository.encryption.is_some());
    if context.previous.and_then(is_encrypted) == Some(true) && is_encrypted(spec) == Some(false) {
        let message = "is removed, so new WAL and backups are stored unencrypted. Keep the key: the earlier ones \
                       need it.";
        verdict.add(Rule::EncryptionRemoved, "spec.backup.repository.encryption", message);
    }
}
