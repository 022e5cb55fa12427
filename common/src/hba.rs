//! Reads a line of pg_hba.conf.
//!
//! A line may hold an LDAP or RADIUS secret, so no message repeats a line, or any text after an `=`.

use std::net::IpAddr;

use crate::api::Major;
use crate::text::{nearest, quoted};

const TYPES: [&str; 6] = ["local", "host", "hostssl", "hostnossl", "hostgssenc", "hostnogssenc"];

/// Each method, with the options that are its own.
const METHODS: [(&str, &str); 13] = [
    ("scram-sha-256", ""),
    ("md5", ""),
    ("password", ""),
    ("trust", ""),
    ("reject", ""),
    ("cert", "map"),
    ("peer", "map"),
    ("ident", "map"),
    ("gss", "map include_realm krb_realm"),
    ("pam", "pamservice pam_use_hostname"),
    ("radius", "radiusservers radiussecrets radiusports radiusidentifiers"),
    ("oauth", "map issuer scope validator delegate_ident_mapping"),
    (
        "ldap",
        "ldapserver ldapport ldapscheme ldaptls ldapurl ldapprefix ldapsuffix ldapbasedn ldapbinddn ldapbindpasswd \
         ldapsearchattribute ldapsearchfilter",
    ),
];

/// A rule that PostgreSQL would load.
pub struct Line {
    pub kind: String,
    pub databases: Vec<Name>,
    pub users: Vec<Name>,
    /// Empty on a `local` line.
    pub address: String,
    pub mask: Option<IpAddr>,
    pub method: String,
    pub has_options: bool,
}

impl Line {
    /// Whether it can match a pooler's client, who comes over TCP with no GSSAPI, and does not replicate.
    pub fn applies_to_pooler(&self) -> bool {
        !["local", "hostgssenc"].contains(&self.kind.as_str())
            && self.databases.iter().any(|name| !name.is_keyword("replication"))
    }
}

/// One item of a field.
#[derive(Default)]
pub struct Name {
    pub text: String,
    /// It begins with a quotation mark, so it is no keyword.
    pub is_quoted: bool,
}

impl Name {
    pub fn is_keyword(&self, keyword: &str) -> bool {
        !self.is_quoted && self.text == keyword
    }
}

fn shown(word: &str) -> String {
    quoted(word.split_inclusive('=').next().unwrap_or_default())
}

/// Splits a line into fields, each a list with commas between its items.
fn split(text: &str) -> Result<Vec<Vec<Name>>, String> {
    let (mut fields, mut items, mut word) = (Vec::new(), Vec::new(), None::<Name>);
    let mut in_quotes = false;
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '"' if in_quotes && chars.next_if_eq(&'"').is_some() => {
                word.get_or_insert_default().text.push('"')
            }
            '"' => {
                in_quotes = !in_quotes;
                word.get_or_insert(Name { is_quoted: true, ..Name::default() });
            }
            _ if in_quotes => word.get_or_insert_default().text.push(c),
            '#' => break,
            ',' => items.extend(word.take()),
            // After a comma, the list goes on.
            ' ' | '\t' if word.is_none() => {}
            ' ' | '\t' => {
                items.extend(word.take());
                fields.push(std::mem::take(&mut items));
            }
            '@' if word.is_none() => {
                return Err("reads names from a file, with @. List the names instead.".to_owned());
            }
            _ => word.get_or_insert_default().text.push(c),
        }
    }
    if in_quotes {
        return Err("has a quotation mark that is not closed. Close it.".to_owned());
    }
    items.extend(word);
    fields.extend((!items.is_empty()).then_some(items));
    Ok(fields)
}

/// `None` for a blank line or a comment.
pub fn parse(text: &str, major: Major) -> Result<Option<Line>, String> {
    if text.contains(|c: char| c.is_control() && c != '\t') || text.trim_end().ends_with('\\') {
        return Err(
            "spans lines, or has a control character. Give each rule as one item, on one line.".to_owned()
        );
    }
    if text.len() > 4096 {
        return Err(format!("has {} bytes. Use at most 4096.", text.len()));
    }
    let mut fields = split(text)?.into_iter().peekable();
    if fields.peek().is_none() {
        return Ok(None);
    }
    let mut list = |what: &str| {
        fields.next().ok_or_else(|| {
            format!("ends before its {what}. Write it like \"hostssl all all 10.0.0.0/8 scram-sha-256\".")
        })
    };
    let single = |what: &str, list: Vec<Name>| match <[Name; 1]>::try_from(list) {
        Ok([word]) => Ok(word.text),
        Err(_) => Err(format!("has a list as its {what}. Write one line for each.")),
    };

    let kind = single("type", list("type")?)?;
    if !TYPES.contains(&kind.as_str()) {
        return Err(unknown(&kind, "a connection type", &TYPES));
    }
    let databases = list("database")?;
    let users = list("user")?;
    let (mut address, mut mask) = (String::new(), None);
    if kind != "local" {
        address = single("address", list("address")?)?;
        if let Ok(ip) = address.parse::<IpAddr>() {
            mask = single("mask", list("mask")?)?.parse::<IpAddr>().ok();
            if mask.is_none_or(|mask| mask.is_ipv4() != ip.is_ipv4()) {
                return Err(format!("{ip} has no mask. For this one address, write {ip}/{}.", bits(ip)));
            }
        } else {
            range_or_name(&address)?;
        }
    }
    let method = single("method", list("method")?)?;
    let options: Vec<_> = fields.flatten().map(|option| option.text).collect();
    authentication(&kind, &method, &options, major)?;
    Ok(Some(Line { kind, databases, users, address, mask, method, has_options: !options.is_empty() }))
}

fn unknown(word: &str, what: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(guess) => format!("{} is not {what}. Did you mean {guess}?", shown(word)),
        None if known.is_empty() => format!("{} is not {what}. Remove it.", shown(word)),
        None => format!("{} is not {what}. Use one of {}.", shown(word), known.join(", ")),
    }
}

fn bits(ip: IpAddr) -> u8 {
    if ip.is_ipv4() { 32 } else { 128 }
}

fn range_or_name(address: &str) -> Result<(), String> {
    let valid = match address.split_once('/') {
        Some((ip, length)) => {
            ip.parse().is_ok_and(|ip| length.parse::<u8>().is_ok_and(|length| length <= bits(ip)))
        }
        None => {
            address.contains(|c: char| c.is_ascii_alphabetic())
                && address.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        }
    };
    let fault = || {
        format!("{} is not an address. Use a range such as 10.0.0.0/8, a host name, or all.", shown(address))
    };
    valid.then_some(()).ok_or_else(fault)
}

fn authentication(kind: &str, method: &str, options: &[String], major: Major) -> Result<(), String> {
    let methods = || METHODS.iter().filter(|(name, _)| *name != "oauth" || major.get() >= 18);
    let Some((_, own)) = methods().find(|(name, _)| *name == method) else {
        return Err(unknown(
            method,
            "an authentication method",
            &methods().map(|(name, _)| *name).collect::<Vec<_>>(),
        ));
    };
    let needed = match method {
        "peer" if kind != "local" => Some("local"),
        "cert" if kind != "hostssl" => Some("hostssl"),
        "gss" if kind == "local" => Some("host"),
        _ => None,
    };
    if let Some(needed) = needed {
        return Err(format!("{method} does not work on a {kind} line. Use {needed}, or another method."));
    }

    let mut known: Vec<_> = own.split_whitespace().collect();
    known.extend(["clientcert", "clientname"].iter().filter(|_| kind == "hostssl"));
    let mut given = Vec::new();
    for option in options {
        let Some((name, value)) = option.split_once('=') else {
            return Err("has an option that is not name=value. Quote a value that holds a space or a comma."
                .to_owned());
        };
        let values: &[&str] = match name {
            _ if !known.contains(&name) => {
                return Err(unknown(name, &format!("an option of {method} on a {kind} line"), &known));
            }
            "clientcert" if method == "cert" => &["verify-full"],
            "clientcert" => &["verify-full", "verify-ca"],
            "clientname" => &["CN", "DN"],
            _ => &[],
        };
        if !values.is_empty() && !values.contains(&value) {
            return Err(format!("{name} has a value that it cannot take here. Use {}.", values.join(" or ")));
        }
        given.push(name);
    }
    required_options(method, &given)
}

fn required_options(method: &str, given: &[&str]) -> Result<(), String> {
    let any = |names: &str| names.split(' ').any(|name| given.contains(&name));
    let groups: &[&str] = match method {
        "ldap" => &["ldapserver ldapurl", "ldapbasedn ldapprefix ldapsuffix ldapurl"],
        "radius" => &["radiusservers", "radiussecrets"],
        "oauth" => &["issuer", "scope"],
        _ => &[],
    };
    if let Some(group) = groups.iter().find(|group| !any(group)) {
        return Err(format!("{method} lacks an option that it needs. Add {}.", group.replace(' ', " or ")));
    }
    if any("ldapprefix ldapsuffix")
        && any("ldapbasedn ldapbinddn ldapbindpasswd ldapsearchattribute ldapsearchfilter")
    {
        return Err("mixes ldapprefix or ldapsuffix with the options of a search. Keep one kind.".to_owned());
    }
    if any("ldapsearchattribute") && any("ldapsearchfilter") {
        return Err("has both ldapsearchattribute and ldapsearchfilter. Keep one.".to_owned());
    }
    Ok(())
}
