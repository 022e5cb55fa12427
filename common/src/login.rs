//! The keys of a login Secret, and the templates that give their values.

use itertools::Itertools;

use crate::text::quoted;

pub const PASSWORD_KEY: &str = "password";
pub const REPLICA_HOST_KEY: &str = "replica-host";
pub const CA_KEY: &str = "ca.crt";

/// The keys that every login Secret has, besides [`CA_KEY`].
pub const KEYS: [(&str, &str); 9] = [
    ("username", "{username:raw}"),
    (PASSWORD_KEY, "{password:raw}"),
    ("host", "{host}"),
    ("port", "{port}"),
    ("dbname", "{dbname:raw}"),
    (
        "uri",
        "postgresql://{username}:{password}@{host}:{port}/{dbname}\
         ?sslmode=require&connect_timeout=2&target_session_attrs=read-write",
    ),
    (
        "jdbc-uri",
        "jdbc:postgresql://{host}:{port}/{dbname}\
         ?user={username}&password={password}&sslmode=require&connectTimeout=2&targetServerType=primary",
    ),
    (REPLICA_HOST_KEY, "{replica-host}"),
    // asyncpg would send a `connect_timeout` to the server, which refuses it.
    (
        "replica-uri",
        "postgresql://{username}:{password}@{replica-host}:{replica-port}/{dbname}?sslmode=require",
    ),
];

/// They have no timeout, because a login waits out a hold too.
pub const POOLER_KEYS: [(&str, &str); 3] = [
    ("pooler-host", "{pooler-host}"),
    ("pooler-uri", "postgresql://{username}:{password}@{pooler-host}:{pooler-port}/{dbname}?sslmode=require"),
    (
        "pooler-jdbc-uri",
        "jdbc:postgresql://{pooler-host}:{pooler-port}/{dbname}?user={username}&password={password}&sslmode=require",
    ),
];

/// Whether pgkeel writes this key itself.
pub fn is_built_in(key: &str) -> bool {
    key == CA_KEY || KEYS.iter().chain(&POOLER_KEYS).any(|(name, _)| *name == key)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Username,
    Password,
    Dbname,
    Host(Service),
    Port(Service),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Primary,
    Replica,
    Pooler,
}

const FIELDS: [(&str, Field); 9] = [
    ("username", Field::Username),
    ("password", Field::Password),
    ("dbname", Field::Dbname),
    ("host", Field::Host(Service::Primary)),
    ("port", Field::Port(Service::Primary)),
    ("replica-host", Field::Host(Service::Replica)),
    ("replica-port", Field::Port(Service::Replica)),
    ("pooler-host", Field::Host(Service::Pooler)),
    ("pooler-port", Field::Port(Service::Pooler)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part<'a> {
    Text(&'a str),
    Escaped(Field),
    Raw(Field),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error(
        "{} is no placeholder. Use one of {}, or write {{{{ and }}}} for braces.",
        quoted(&format!("{{{}}}", .0)),
        FIELDS.iter().map(|(name, _)| format!("{{{name}}}")).join(", ")
    )]
    Unknown(String),
    #[error("has a lone {0}. Write {0}{0} for a brace.")]
    LoneBrace(char),
}

#[derive(Debug)]
pub struct Template<'a>(Vec<Part<'a>>);

impl<'a> Template<'a> {
    pub fn parse(mut rest: &'a str) -> Result<Self, TemplateError> {
        let mut parts = Vec::new();
        while let Some((text, braced)) = rest.find(['{', '}']).and_then(|at| rest.split_at_checked(at)) {
            let (part, after) = if let Some(after) = braced.strip_prefix("{{") {
                (Part::Text("{"), after)
            } else if let Some(after) = braced.strip_prefix("}}") {
                (Part::Text("}"), after)
            } else {
                let inner = braced.strip_prefix('{').ok_or(TemplateError::LoneBrace('}'))?;
                let (name, after) = inner.split_once('}').ok_or(TemplateError::LoneBrace('{'))?;
                (placeholder(name).ok_or_else(|| TemplateError::Unknown(name.to_owned()))?, after)
            };
            parts.extend([Part::Text(text), part]);
            rest = after;
        }
        parts.push(Part::Text(rest));
        Ok(Self(parts))
    }

    pub fn needs_pooler(&self) -> bool {
        let of_pooler = [Field::Host(Service::Pooler), Field::Port(Service::Pooler)];
        of_pooler.iter().any(|&it| self.0.contains(&Part::Escaped(it)) || self.0.contains(&Part::Raw(it)))
    }

    pub fn escapes_password(&self) -> bool {
        self.0.contains(&Part::Escaped(Field::Password))
    }

    /// `None` if a field has no value. A value is never read as a template.
    pub fn fill(&self, value: impl Fn(Field) -> Option<String>) -> Option<String> {
        let fill = |part: &Part| match *part {
            Part::Text(text) => Some(text.to_owned()),
            Part::Escaped(field) => Some(escape(&value(field)?)),
            Part::Raw(field) => value(field),
        };
        self.0.iter().map(fill).collect()
    }
}

fn placeholder(text: &str) -> Option<Part<'static>> {
    let field = |wanted| FIELDS.iter().find(|(name, _)| *name == wanted).map(|(_, field)| *field);
    match text.strip_suffix(":raw") {
        Some(name) => field(name).map(Part::Raw),
        None => field(text).map(Part::Escaped),
    }
}

/// Leaves only RFC 3986's unreserved characters, so the result fits any part of a URI.
fn escape(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}
