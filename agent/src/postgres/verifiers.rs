//! Finds passwords' verifiers in text that others can read.

use std::{borrow::Cow, ops::Range};

/// The SCRAM verifiers, and the MD5 hashes in quotes.
pub fn find(text: &[u8]) -> Vec<Range<usize>> {
    const SCRAM: &[u8] = b"SCRAM-SHA-256$";
    let found = |at: usize| match &text[at..] {
        rest @ [b'S', ..] => {
            let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/=:$".contains(byte);
            let length = rest.strip_prefix(SCRAM)?.iter().take_while(is_part).count();
            (length > 44).then_some(at..at + SCRAM.len() + length)
        }
        [b'\'', b'm', b'd', b'5', rest @ ..] => {
            let (hash, rest) = rest.split_at_checked(32)?;
            (hash.iter().all(u8::is_ascii_hexdigit) && rest.starts_with(b"'")).then_some(at + 1..at + 36)
        }
        _ => None,
    };
    (0..text.len()).filter(|&at| matches!(text[at], b'S' | b'\'')).filter_map(found).collect()
}

pub fn mask(text: &str) -> Cow<'_, str> {
    let mut masked = Cow::Borrowed(text);
    for found in find(text.as_bytes()) {
        masked.to_mut().replace_range(found.clone(), &"*".repeat(found.len()));
    }
    masked
}

#[cfg(test)]
mod tests {
    use postgres_protocol::password::{md5, scram_sha_256};

    use super::*;

    #[test]
    fn verifiers_are_masked_and_other_text_is_left_alone() {
        for verifier in [scram_sha_256(b"a"), md5(b"a", "b")] {
            let logged = |text: &str| format!("LOG:  statement: ALTER USER é PASSWORD '{text}'; -- é");
            assert_eq!(mask(&logged(&verifier)), logged(&"*".repeat(verifier.len())));
        }
        let other = "select 'SCRAM-SHA-256$%', 'md5', md5('x'), 'S";
        assert_eq!(mask(other), other);
    }
}
