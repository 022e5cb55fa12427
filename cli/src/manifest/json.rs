//! JSON: one object, or a stream of them.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::node::{MAX_DEPTH, Node, NodeKind, ParseError};
use super::{scalar, yaml};

/// As in kubectl, what is not JSON by its second value is tried as YAML, which may start with a brace too.
pub fn parse(text: &str) -> Result<Vec<Node>, ParseError> {
    let (mut nodes, mut end) = (Vec::new(), 0);
    for raw in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let error = match raw {
            Ok(raw) => {
                let found = node(text, raw, 0)?;
                end = found.at + raw.get().len();
                nodes.push(found);
                continue;
            }
            Err(error) => error,
        };
        let at = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let parse_error = ParseError::new(at, format!("is not valid JSON: {error}"));
        let quotes_keys = text.trim_start().trim_start_matches('{').trim_start().starts_with('"');
        match yaml::parse(text, end) {
            Ok(rest) if nodes.len() < 2 => nodes.extend(rest),
            Err(as_yaml) if !quotes_keys => return Err(as_yaml),
            _ => return Err(parse_error),
        }
        break;
    }
    Ok(nodes)
}

fn node(text: &str, raw: &RawValue, depth: usize) -> Result<Node, ParseError> {
    let own = raw.get();
    // A raw value borrows from the text.
    let at = own.as_ptr().addr() - text.as_ptr().addr();
    if depth > MAX_DEPTH {
        return Err(ParseError::too_deep(at));
    }
    let parse_error =
        |error: serde_json::Error| ParseError::new(at, format!("is not valid JSON: {error} of this value"));
    let shape = if own.starts_with('{') {
        let mut entries = BTreeMap::new();
        for (key, raw) in serde_json::from_str::<BTreeMap<String, &RawValue>>(own).map_err(parse_error)? {
            entries.insert(key, node(text, raw, depth + 1)?);
        }
        NodeKind::Map(entries)
    } else if own.starts_with('[') {
        let items = serde_json::from_str::<Vec<&RawValue>>(own).map_err(parse_error)?;
        NodeKind::List(items.into_iter().map(|raw| node(text, raw, depth + 1)).collect::<Result<_, _>>()?)
    } else {
        let value = match own.parse::<f64>() {
            Ok(number) if number.is_finite() && own.parse::<i64>().is_err() => scalar::float(number),
            _ => serde_json::from_str::<Value>(own).map_err(parse_error)?,
        };
        let span = at..at + own.len();
        NodeKind::Scalar(value, vec![span])
    };
    Ok(Node { at, shape })
}
