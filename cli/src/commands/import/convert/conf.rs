//! The syntax of postgresql.conf and pg_hba.conf.

use std::{iter::Peekable, str::Chars};

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    /// The name is in lower case.
    Setting { name: String, value: String },
    /// By its number, because its text may hold a password.
    Unreadable(usize),
}

pub fn settings(text: &str) -> Vec<Line> {
    let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !is_blank(line));
    lines.map(|(line, number)| setting(line).unwrap_or(Line::Unreadable(number))).collect()
}

pub fn is_blank(line: &str) -> bool {
    line.trim().is_empty() || line.trim_start().starts_with('#')
}

fn setting(line: &str) -> Option<Line> {
    let end = line.find(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_' && c != '.')?;
    let (name, rest) = line.split_at(end);
    let rest = rest.trim_start();
    let rest = rest.strip_prefix('=').unwrap_or(rest).trim_start();
    let (value, rest) = match rest.strip_prefix('\'') {
        Some(inside) => quoted(inside)?,
        None => {
            let is_bare = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "_-+.:/".contains(c);
            let (value, rest) = rest.split_at(rest.find(|c: char| !is_bare(c)).unwrap_or(rest.len()));
            (!value.is_empty()).then(|| (value.to_owned(), rest.to_owned()))?
        }
    };
    (!name.is_empty() && is_blank(&rest)).then(|| Line::Setting { name: name.to_ascii_lowercase(), value })
}

/// A value after its opening quote, and what follows the closing one.
fn quoted(text: &str) -> Option<(String, String)> {
    let (mut bytes, mut chars) = (Vec::new(), text.chars().peekable());
    loop {
        let c = match chars.next()? {
            '\'' if chars.next_if_eq(&'\'').is_none() => {
                return Some((String::from_utf8(bytes).ok()?, chars.collect()));
            }
            '\\' if chars.peek()?.is_digit(8) => {
                bytes.push(octal(&mut chars)?);
                continue;
            }
            '\\' => match chars.next()? {
                'b' => '\u{8}',
                'f' => '\u{c}',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            other => other,
        };
        bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
    }
}

fn octal(chars: &mut Peekable<Chars<'_>>) -> Option<u8> {
    let digits: String = (0..3).map_while(|_| chars.next_if(|c| c.is_digit(8))).collect();
    u8::from_str_radix(&digits, 8).ok()
}

/// Each rule on one line, without its comment or padding, and with the number of the line that it starts on.
pub fn rules(text: &str) -> Vec<(usize, String)> {
    let (mut rules, mut lines) = (Vec::new(), text.lines().zip(1..));
    while let Some((line, number)) = lines.next() {
        let mut joined = line.to_owned();
        while joined.ends_with('\\') {
            joined.pop();
            let Some((more, _)) = lines.next() else { break };
            joined.push_str(more);
        }
        let rule = tidy(&joined);
        if !rule.is_empty() {
            rules.push((number, rule));
        }
    }
    rules
}

fn tidy(line: &str) -> String {
    let (mut rule, mut in_quotes) = (String::new(), false);
    for c in line.chars() {
        in_quotes ^= c == '"';
        match c {
            _ if in_quotes => rule.push(c),
            '#' => break,
            ' ' | '\t' if rule.ends_with(' ') => {}
            '\t' => rule.push(' '),
            _ => rule.push(c),
        }
    }
    rule.trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_read_as_postgresql_reads_it() {
        for (line, name, value) in [
            ("Work_Mem 8MB", "work_mem", "8MB"),
            ("\ta=-1.5#why\r", "a", "-1.5"),
            ("x.y = 'it''s # \\'in\\' \\\\ \\t\\101\\303\\251'  # not", "x.y", "it's # 'in' \\ \tAé"),
            ("a = ''", "a", ""),
            ("timezone = Europe/Paris", "timezone", "Europe/Paris"),
        ] {
            assert_eq!(settings(line), [Line::Setting { name: name.into(), value: value.into() }], "{line}");
        }
    }

    #[test]
    fn a_line_that_postgresql_would_refuse_is_known_by_its_number() {
        for line in ["a", "a =", "= 1", "a = 'open", "a = one two", "a = x,y", "a = 'x\\", "a = '\\777'"] {
            assert_eq!(settings(&format!("# first\n\n{line}")), [Line::Unreadable(3)], "{line}");
        }
    }

    #[test]
    fn a_rule_may_go_on_over_lines_and_quote_a_hash() {
        let text = "# head\nhost\tall   \"a  #b\" \\\r\n  all md5 # why\n\nlocal all all peer\\";
        assert_eq!(
            rules(text),
            [(2, "host all \"a  #b\" all md5".to_owned()), (5, "local all all peer".to_owned())]
        );
    }
}
