//! What the text of a setting means.

use std::fmt;

use itertools::Itertools;

use super::{Kind, number};
use crate::text::{nearest, quoted};

type Scale = &'static [(&'static str, i64)];

/// From the largest to the smallest.
const MEMORY: Scale = &[("TB", 1 << 40), ("GB", 1 << 30), ("MB", 1 << 20), ("kB", 1 << 10), ("B", 1)];
const TIME: Scale = &[
    ("d", 86_400_000_000),
    ("h", 3_600_000_000),
    ("min", 60_000_000),
    ("s", 1_000_000),
    ("ms", 1000),
    ("us", 1),
];

const MAX_TEXT_LENGTH: usize = 8192;
const MAX_NUMBER_LENGTH: usize = 64;

/// What a bare number counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unit {
    scale: Scale,
    /// In bytes or microseconds.
    size: i64,
}

impl Unit {
    /// Reads `pg_settings.unit`.
    pub(super) fn named(name: &str) -> Option<Self> {
        let (count, name) = name.strip_prefix('8').map_or((1, name), |name| (8, name));
        [MEMORY, TIME].into_iter().find_map(|scale| {
            scale.iter().find(|(known, _)| *known == name).map(|(_, size)| Self { scale, size: size * count })
        })
    }

    /// Like PostgreSQL, rounds a fraction to a whole number of the next smaller unit.
    fn convert(self, number: f64, from: &str) -> Option<f64> {
        let index = self.scale.iter().position(|(name, _)| *name == from)?;
        let factor = |index: usize| self.scale.get(index).map(|(_, size)| *size as f64 / self.size as f64);
        let converted = number * factor(index)?;
        Some(factor(index + 1).map_or(converted, |step| (converted / step).round_ties_even() * step))
    }

    /// The unit that a misspelling meant.
    fn respell(self, wrong: &str) -> Option<&'static str> {
        let wrong = wrong.to_ascii_lowercase();
        let stem = if self.scale == MEMORY { wrong.get(..1)? } else { wrong.as_str() };
        let names = || self.scale.iter().map(|(name, _)| *name);
        let exact = names().find(|name| name.eq_ignore_ascii_case(stem));
        exact.or_else(|| {
            names()
                .find(|name| name.to_ascii_lowercase().starts_with(stem) || stem.starts_with(name))
                .filter(|_| wrong.len() <= 7)
        })
    }
}

/// A setting's meaning. It displays in one spelling that PostgreSQL reads back as the same.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Integer(i64, Option<Unit>),
    Real(f64),
    /// A boolean, as `on` or `off`, an enum's value, or a string.
    Text(String),
}

impl Value {
    pub fn bytes(&self) -> Option<u64> {
        match self {
            Self::Integer(number, Some(unit)) if unit.scale == MEMORY => (number * unit.size).try_into().ok(),
            _ => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number @ 1.., Some(unit)) => {
                let amount = number * unit.size;
                let (name, size) = unit.scale.iter().find(|(_, size)| amount % size == 0).unwrap_or(&("", 1));
                write!(f, "{}{name}", amount / size)
            }
            Self::Integer(number, _) => number.fmt(f),
            Self::Real(number) if *number == 0.0 => f.write_str("0"),
            Self::Real(number) if (1e-6..1e15).contains(&number.abs()) => number.fmt(f),
            Self::Real(number) => write!(f, "{number:e}"),
            Self::Text(text) => f.write_str(text),
        }
    }
}

/// The error is a message for the user.
pub(super) fn parse(kind: &Kind, text: &str) -> Result<Value, String> {
    // A string may hold a secret, so these two do not repeat it.
    if text.len() > MAX_TEXT_LENGTH {
        return Err(format!("has {} bytes. Use at most {MAX_TEXT_LENGTH}.", text.len()));
    }
    if text.contains(|c: char| c.is_control() && c != '\t') {
        return Err("has a line break or another control character. Write it on one line.".to_owned());
    }
    let out_of_range =
        |min: Value, max: Value| format!("{} is out of range. Use {min} to {max}.", quoted(text));
    match *kind {
        Kind::Text => Ok(Value::Text(text.to_owned())),
        Kind::Bool => {
            boolean(text).ok_or_else(|| format!("{} is not a boolean. Use on or off.", quoted(text)))
        }
        Kind::Enum(ref spellings) => choice(spellings, text),
        Kind::Integer { unit, min, max, .. } => {
            let number = amount(text, number::integer, unit)?.round_ties_even();
            let valid =
                (min as f64..=max as f64).contains(&number).then_some(Value::Integer(number as i64, unit));
            valid.ok_or_else(|| out_of_range(Value::Integer(min, unit), Value::Integer(max, unit)))
        }
        Kind::Real { unit, min, max } => {
            let number = amount(text, number::real, unit)?;
            let valid = (min..=max).contains(&number).then_some(Value::Real(number));
            valid.ok_or_else(|| out_of_range(Value::Real(min), Value::Real(max)))
        }
    }
}

/// Any prefix that tells the words apart will do.
fn boolean(text: &str) -> Option<Value> {
    let text = text.to_ascii_lowercase();
    let among = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&text));
    match (among(["true", "yes", "on", "1"]), among(["false", "no", "off", "0"])) {
        (true, false) => Some(Value::Text("on".to_owned())),
        (false, true) => Some(Value::Text("off".to_owned())),
        _ => None,
    }
}

fn choice(spellings: &[(&str, &str)], text: &str) -> Result<Value, String> {
    if let Some((_, value)) = spellings.iter().find(|(spelling, _)| spelling.eq_ignore_ascii_case(text)) {
        return Ok(Value::Text((*value).to_owned()));
    }
    let values: Vec<_> =
        spellings.iter().filter(|(a, b)| a == b && !a.is_empty()).map(|(_, value)| *value).collect();
    let guess = nearest(text, values.iter().copied()).map(|value| format!(" Did you mean {value}?"));
    Err(format!(
        "{} is not one of {}.{}",
        quoted(text),
        values.join(", "),
        guess.as_deref().unwrap_or(" Use one of them.")
    ))
}

/// A number with an optional unit, in the setting's own unit.
fn amount(text: &str, read: fn(&str) -> Option<(f64, &str)>, unit: Option<Unit>) -> Result<f64, String> {
    let Some((number, rest)) = Some(text).filter(|text| text.len() <= MAX_NUMBER_LENGTH).and_then(read)
    else {
        return Err(format!("{} is not a number. Write one in digits.", quoted(text)));
    };
    match (rest.trim_matches(number::is_space), unit) {
        ("", _) => Ok(number),
        (_, None) => Err(format!(
            "{} is not a plain number, and this setting has no unit. Write only the number.",
            quoted(text)
        )),
        (given, Some(unit)) => unit.convert(number, given).ok_or_else(|| {
            let way_out = match unit.respell(given) {
                Some(right) => format!("Did you mean {}{right}?", text[..text.len() - rest.len()].trim()),
                None => format!("Use one of {}.", unit.scale.iter().map(|(name, _)| *name).join(", ")),
            };
            format!("{} has a unit that PostgreSQL does not take here. {way_out}", quoted(text))
        }),
    }
}
