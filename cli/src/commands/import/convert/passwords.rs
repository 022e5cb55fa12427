//! Which texts must not reach the manifest, which people print and commit.

use crate::kubegres::{Kubegres, Origin};

const SECRET_NAMES: [&str; 7] = ["pass", "pwd", "psw", "secret", "token", "key", "credential"];
const SECRET_OPTIONS: [&str; 3] = ["password=", "passwd=", "secrets="];

/// The passwords that a resource spells out.
pub struct KnownPasswords<'a>(Vec<&'a str>);

impl<'a> KnownPasswords<'a> {
    pub fn of(kubegres: &'a Kubegres) -> Self {
        let literals = kubegres.variables().filter_map(|(name, origin)| match origin {
            Origin::Literal(text) if is_secret_name(name) && !text.is_empty() => Some(text),
            _ => None,
        });
        Self(literals.collect())
    }

    pub fn covers(&self, value: &str) -> bool {
        self.0.contains(&value) || holds_password(value)
    }
}

pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_NAMES.iter().any(|word| name.contains(word))
}

/// In a connection string, a URL or the options of a rule.
pub fn holds_password(text: &str) -> bool {
    let text = text.to_ascii_lowercase().replace([' ', '"'], "");
    let in_url = |rest: &str| rest.split_once('@').is_some_and(|(login, _)| login.contains(':'));
    SECRET_OPTIONS.iter().any(|option| text.contains(option)) || text.split("://").skip(1).any(in_url)
}
