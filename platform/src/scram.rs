//! Whether a stored SCRAM verifier is that of a password (RFC 5802).

use std::{borrow::Cow, num::NonZeroU32};

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};

/// One with more than `max_iterations` does not.
pub fn matches(password: &str, verifier: &str, max_iterations: u32) -> bool {
    with_salt_of(password, verifier, max_iterations).is_some_and(|ours| ours == verifier)
}

fn with_salt_of(password: &str, verifier: &str, max_iterations: u32) -> Option<String> {
    let (iterations, salt) = verifier.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?.0.split_once(':')?;
    let iterations = iterations.parse::<NonZeroU32>().ok().filter(|it| it.get() <= max_iterations)?;
    // As in PostgreSQL, a password that SASLprep refuses is taken as it is.
    let password = stringprep::saslprep(password).unwrap_or(Cow::Borrowed(password));
    let (mut salted, raw_salt) = ([0; digest::SHA256_OUTPUT_LEN], BASE64_STANDARD.decode(salt).ok()?);
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, &raw_salt, password.as_bytes(), &mut salted);
    let key = |label: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &salted), label.as_bytes());
    let stored_key = BASE64_STANDARD.encode(digest::digest(&digest::SHA256, key("Client Key").as_ref()));
    let server_key = BASE64_STANDARD.encode(key("Server Key"));
    Some(format!("SCRAM-SHA-256${iterations}:{salt}${stored_key}:{server_key}"))
}

#[cfg(test)]
mod tests {
    use postgres_protocol::password::{md5, scram_sha_256};

    use super::*;

    #[test]
    fn only_a_passwords_own_scram_verifier_matches() {
        let matches = |password: &str, verifier: &str| matches(password, verifier, 4096);
        for password in ["plain", "I\u{ad}X ª", "refused by SASLprep\n"] {
            let verifier = scram_sha_256(password.as_bytes());
            assert!(matches(password, &verifier) && !matches("other", &verifier), "{password:?}");
            assert!(!matches(password, &verifier.replace("$4096:", "$2147483647:")));
        }
        for verifier in
            ["", "SCRAM-SHA-256$0:$:", "SCRAM-SHA-256$1:$:", "SCRAM-SHA-256$1:!$:", &md5(b"a", "b")]
        {
            assert!(!matches("a", verifier));
        }
    }
}
