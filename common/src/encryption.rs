//! Reads age's keys. No message quotes a secret one.
#![allow(deprecated, reason = "age prefers its post-quantum keys, and most age-keygens cannot make them yet")]

use std::fmt;
use std::str::FromStr;

use age::secrecy::ExposeSecret;
use age::{pq, x25519};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::text::decoded;

/// The keys of a repository, as agents get them.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Encryption {
    /// The secret keys that objects are read with.
    pub identities: Vec<String>,
    /// The public keys that new objects are encrypted to, sorted.
    pub recipients: Vec<String>,
}

impl Encryption {
    /// New objects are encrypted to each of `current`, so that their order in a file does not matter.
    pub fn new(current: &[Identity], further: &[Recipient]) -> Result<Self, &'static str> {
        let recipients: Vec<_> = current.iter().map(Identity::recipient).chain(further.to_vec()).collect();
        if !recipients.iter().map(Recipient::is_post_quantum).all_equal() {
            return Err("post-quantum keys are mixed with others, which age refuses. Use one kind");
        }
        let recipients = recipients.iter().map(Recipient::to_string).sorted().dedup().collect();
        Ok(Self { identities: Vec::new(), recipients }.also_reading(current))
    }

    /// With keys that nothing new is encrypted to.
    #[must_use]
    pub fn also_reading(mut self, identities: &[Identity]) -> Self {
        let all = self.identities.into_iter().chain(identities.iter().map(Identity::secret));
        self.identities = all.sorted().dedup().collect();
        self
    }

    /// The public keys of the identities.
    pub fn held(&self) -> Vec<String> {
        let identities = self.identities.iter().filter_map(|text| text.parse::<Identity>().ok());
        identities.map(|identity| identity.recipient().to_string()).collect()
    }
}

impl fmt::Debug for Encryption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encryption").finish_non_exhaustive()
    }
}

/// A secret key.
#[derive(Clone)]
pub enum Identity {
    Classic(x25519::Identity),
    PostQuantum(Box<pq::Identity>),
}

impl Identity {
    /// Reads a file as `age-keygen` writes it, or several joined. The error follows the file's name.
    pub fn read_all(file: &[u8]) -> Result<Vec<Self>, String> {
        let text = decoded(file);
        let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()).zip(1..);
        // With `2>&1`, age-keygen's note to the terminal is in the file too.
        let is_comment = |line: &str| line.starts_with('#') || line.starts_with("Public key: ");
        let keys = lines.filter(|(line, _)| !line.is_empty() && !is_comment(line));
        let found: Vec<_> = keys
            .map(|(line, number)| line.parse().map_err(|fault| format!("has in line {number} {fault}")))
            .try_collect()?;
        match found.len() {
            0 => Err("holds no age identity. Make one with age-keygen".to_owned()),
            1..=MAX_KEYS => Ok(found),
            _ => Err(format!("holds over {MAX_KEYS} identities. Remove those that no backup needs")),
        }
    }

    pub fn recipient(&self) -> Recipient {
        match self {
            Self::Classic(key) => Recipient::Classic(key.to_public()),
            Self::PostQuantum(key) => Recipient::PostQuantum(Box::new(key.to_public())),
        }
    }

    pub fn as_age(&self) -> &dyn age::Identity {
        match self {
            Self::Classic(key) => key,
            Self::PostQuantum(key) => &**key,
        }
    }

    fn secret(&self) -> String {
        let text = match self {
            Self::Classic(key) => key.to_string(),
            Self::PostQuantum(key) => key.to_string(),
        };
        text.expose_secret().to_owned()
    }
}

/// Of identities in a file, and of further recipients. Each adds to the header of every object.
pub const MAX_KEYS: usize = 32;
const SECRET_PREFIX: &str = "AGE-SECRET-KEY-";

/// Whether a secret key is somewhere in `text`, which must then not be shown.
pub fn is_secret(text: &str) -> bool {
    text.to_ascii_uppercase().contains(SECRET_PREFIX)
}

impl FromStr for Identity {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let post_quantum = |_| text.parse().map(|key| Self::PostQuantum(Box::new(key)));
        text.parse().map(Self::Classic).or_else(post_quantum).map_err(|_| match text {
            _ if text.starts_with(SECRET_PREFIX) => "an identity that is cut short or mistyped. Copy it again",
            _ if text.starts_with("age1") => "a public key. Give the whole file that age-keygen wrote",
            _ => "something other than an identity from age-keygen. Passphrases, SSH keys and plugins do not work",
        })
    }
}

/// A public key.
#[derive(Clone, derive_more::Display)]
pub enum Recipient {
    Classic(x25519::Recipient),
    PostQuantum(Box<pq::Recipient>),
}

impl Recipient {
    pub fn is_post_quantum(&self) -> bool {
        matches!(self, Self::PostQuantum(_))
    }

    pub fn as_age(&self) -> &dyn age::Recipient {
        match self {
            Self::Classic(key) => key,
            Self::PostQuantum(key) => &**key,
        }
    }
}

/// Enough of a public key to find it by: all of a classic one. A post-quantum one has some 2,000 characters.
pub fn short(recipient: &str) -> &str {
    recipient.get(..62).unwrap_or(recipient)
}

impl FromStr for Recipient {
    type Err = &'static str;

    /// The error follows the field's name.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if is_secret(text) {
            return Err("is a secret key. Give the public one, which `age-keygen -y` prints");
        }
        let text = text.trim();
        match (text.parse(), text.parse()) {
            (Ok(key), _) if has_identity(text) => Ok(Self::Classic(key)),
            (_, Ok(key)) if has_identity(text) => Ok(Self::PostQuantum(Box::new(key))),
            _ => Err("is not an age public key. Copy what `age-keygen -y` prints, which begins with age1"),
        }
    }
}

/// No secret key gives a point of low order, such as all zeros, and age panics when it encrypts to one. Both
/// kinds of recipient end in an X25519 point.
fn has_identity(recipient: &str) -> bool {
    let point = age_core::primitives::bech32_decode(
        recipient,
        drop,
        |_| Ok(()),
        |_, bytes| bytes.tail(32).collect_array().ok_or(()),
    );
    point.is_ok_and(|point| x25519_dalek::x25519([1; 32], point) != [0; 32])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classic() -> Identity {
        Identity::Classic(x25519::Identity::generate())
    }

    fn file(identity: &Identity) -> String {
        let (public, secret) = (identity.recipient(), identity.secret());
        format!("# created: 2026-01-02T03:04:05Z\n# public key: {public}\n{secret}\n")
    }

    fn read(file: &[u8]) -> Result<Vec<String>, String> {
        Ok(Identity::read_all(file)?.iter().map(Identity::secret).collect())
    }

    #[test]
    fn an_identity_file_reads_the_same_however_it_was_saved() {
        let (old, new) = (classic(), classic());
        let both = file(&old) + &file(&new);
        let windows = format!("\u{feff}{}", both.replace('\n', "\r\n"));
        for saved in [
            both.clone().into_bytes(),
            both.trim_end().into(),
            format!("Public key: {}\n{}\u{feff}{}", old.recipient(), file(&old), file(&new)).into(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            windows.into_bytes(),
        ] {
            assert_eq!(read(&saved), Ok(vec![old.secret(), new.secret()]));
        }
    }

    #[test]
    fn a_bad_identity_is_named_by_its_line_and_never_quoted() {
        let (key, secret) = (classic(), classic().secret());
        for (text, named) in [
            (format!("{}{}", file(&key), &secret[..70]), "line 4 an identity that is cut short"),
            (key.recipient().to_string(), "line 1 a public key"),
            ("hunter2".to_owned(), "Passphrases"),
            ("# nothing\n".to_owned(), "no age identity"),
            (file(&key).repeat(MAX_KEYS + 1), "over 32"),
        ] {
            let message = read(text.as_bytes()).unwrap_err();
            assert!(message.contains(named), "{message}");
            assert!(!message.contains(&secret[20..40]) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn a_recipient_is_a_public_key_that_some_identity_has() {
        let fault = |text: &str| text.parse::<Recipient>().err().unwrap_or_default();
        assert_eq!(fault(&classic().recipient().to_string()), "");
        assert!(fault(&classic().secret()).contains("secret key"));
        let zeros = "age1qqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqq5cu47z";
        assert!(zeros.parse::<x25519::Recipient>().is_ok() && fault(zeros).contains("not an age public key"));
    }

    #[test]
    fn a_retired_identity_only_reads_and_may_be_of_the_other_kind() {
        let (old, new) = (classic(), Identity::PostQuantum(Box::new(pq::Identity::generate())));
        assert!(Encryption::new(&[new.clone(), old.clone()], &[]).unwrap_err().contains("one kind"));
        let keys = Encryption::new(std::slice::from_ref(&new), &[]).unwrap().also_reading(&[old]);
        assert_eq!((keys.held().len(), &keys.recipients), (2, &vec![new.recipient().to_string()]));
        assert!(!format!("{keys:?}").contains(SECRET_PREFIX));
    }
}
