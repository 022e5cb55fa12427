//! YAML, with kubectl's own ways: how it splits documents, merges maps and names keys.

use std::collections::{BTreeMap, HashMap};

use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use k8s_openapi::ByteString;
use serde_json::Value;

use super::node::{MAX_DEPTH, Node, NodeKind, ParseError, Span};
use super::scalar;

/// How many bytes the anchors and aliases of one document may copy. A few lines could otherwise fill the memory.
const MAX_COPIED: usize = 16 << 20;

/// The documents from the offset `from` on.
pub fn parse(text: &str, from: usize) -> Result<Vec<Node>, ParseError> {
    let mut nodes = Vec::new();
    let (mut start, mut end) = (from, from);
    for line in text[from..].split_inclusive('\n') {
        if let Some(rest) = line.strip_prefix("---").map(str::trim) {
            if !rest.is_empty() && !rest.starts_with('#') {
                return Err(ParseError::new(end, "kubectl takes only a comment after ---. Start a new line"));
            }
            nodes.extend(document(text, start..end)?);
            start = end + line.len();
        }
        end += line.len();
    }
    nodes.extend(document(text, start..end)?);
    Ok(nodes)
}

fn document(text: &str, part: Span) -> Result<Option<Node>, ParseError> {
    // Files that were joined may each have brought a byte-order mark.
    let own = text[part.clone()].trim_start_matches('\u{feff}');
    let options = granit_parser::options! { emit_comments: false };
    let mut builder = NodeBuilder {
        parser: Parser::new_from_str_with_options(own, options),
        start: part.end - own.len(),
        anchors: HashMap::new(),
        copied: 0,
    };
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(None),
            (event, span) if event.is_node() => {
                let node = builder.node(event, span, 0)?;
                // A fault after the last value shows only here.
                builder.next()?;
                return Ok(Some(node));
            }
            _ => {}
        }
    }
}

struct NodeBuilder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Where the parser's text begins in the file's.
    start: usize,
    anchors: HashMap<usize, Node>,
    copied: usize,
}

impl<'a> NodeBuilder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), ParseError> {
        match self.parser.next() {
            Some(Ok((event, span))) => {
                let bytes = span.byte_range().unwrap_or_default();
                Ok((event, self.start + bytes.start..self.start + bytes.end))
            }
            Some(Err(error)) => {
                let at = self.start + error.marker().byte_offset().unwrap_or_default();
                Err(ParseError::new(at, format!("is not valid YAML: {}", error.info())))
            }
            None => Ok((Event::StreamEnd, self.start..self.start)),
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, ParseError> {
        let (at, anchor) = (span.start, event.anchor_id());
        if depth > MAX_DEPTH {
            return Err(ParseError::too_deep(at));
        }
        let shape = match event {
            Event::Scalar(text, style, _, tag) => read_scalar(&text, style, tag.as_deref(), span)?,
            Event::Alias(id) => self.alias(id, span, depth)?,
            Event::SequenceStart(..) => self.list(depth + 1)?,
            Event::MappingStart(..) => self.map(depth + 1)?,
            _ => return Err(ParseError::new(at, "is not valid YAML: a value is missing")),
        };
        let node = Node { at, shape };
        if let Some(id) = anchor {
            self.copied += node.measure().0;
            self.anchors.insert(id, node.clone());
        }
        if self.copied > MAX_COPIED {
            return Err(ParseError::new(at, "its aliases expand to more than any object can hold"));
        }
        Ok(node)
    }

    fn alias(&mut self, id: usize, span: Span, depth: usize) -> Result<NodeKind, ParseError> {
        let at = span.start;
        let node = self
            .anchors
            .get(&id)
            .ok_or_else(|| ParseError::new(at, "an anchor cannot hold its own alias"))?;
        let (bytes, levels) = node.measure();
        self.copied += bytes;
        if depth + levels > MAX_DEPTH {
            return Err(ParseError::too_deep(at));
        }
        let mut shape = node.shape.clone();
        if let NodeKind::Scalar(_, spans) = &mut shape {
            spans.push(span);
        }
        Ok(shape)
    }

    fn list(&mut self, depth: usize) -> Result<NodeKind, ParseError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(NodeKind::List(items)),
                (event, span) => items.push(self.node(event, span, depth)?),
            }
        }
    }

    /// The last of two equal keys wins. In kubectl that goes for `<<` too, which overrides the keys above it.
    fn map(&mut self, depth: usize) -> Result<NodeKind, ParseError> {
        let mut entries = BTreeMap::new();
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::MappingEnd) {
                return Ok(NodeKind::Map(entries));
            }
            let merges = event.scalar() == Some(("<<", ScalarStyle::Plain));
            let key = self.node(event, span, depth)?;
            let (event, span) = self.next()?;
            let node = self.node(event, span, depth)?;
            if merges {
                merge(&mut entries, node)?;
            } else {
                entries.insert(name(&key)?, Node { at: key.at, ..node });
            }
        }
    }
}

fn merge(entries: &mut BTreeMap<String, Node>, from: Node) -> Result<(), ParseError> {
    let maps = match from.shape {
        NodeKind::List(items) => items,
        shape => vec![Node { at: from.at, shape }],
    };
    // Of several, the first wins.
    for map in maps.into_iter().rev() {
        let NodeKind::Map(more) = map.shape else {
            return Err(ParseError::new(map.at, "<< merges only a map, or a list of maps"));
        };
        entries.extend(more);
    }
    Ok(())
}

fn name(key: &Node) -> Result<String, ParseError> {
    match key.value() {
        Value::String(text) => Ok(text),
        value @ (Value::Bool(_) | Value::Number(_)) => Ok(value.to_string()),
        _ => {
            Err(ParseError::new(key.at, "a key must be text. Put it in quotes, or render the template first"))
        }
    }
}

fn read_scalar(
    text: &str,
    style: ScalarStyle,
    tag: Option<&Tag>,
    span: Span,
) -> Result<NodeKind, ParseError> {
    let parse_error = |message: &str| ParseError::new(span.start, message);
    let core_tag = tag.and_then(Tag::core_suffix);
    let is_typed = matches!(core_tag, Some("int" | "float" | "bool" | "null"));
    let is_binary = tag.is_some_and(|tag| tag.original_parts() == ("!!", "binary"));
    let value = if is_binary {
        let encoded = Value::String(text.split_whitespace().collect());
        let bytes: ByteString = serde_json::from_value(encoded).map_err(|_| parse_error("is not base64"))?;
        Value::String(String::from_utf8_lossy(&bytes.0).into_owned())
    } else if is_typed || tag.is_none() && style == ScalarStyle::Plain {
        scalar::plain(text).ok_or_else(|| parse_error("is a number that JSON lacks. Put it in quotes"))?
    } else {
        text.into()
    };
    let fits_tag = match core_tag {
        Some("int" | "float") => value.is_number(),
        Some("bool") => value.is_boolean(),
        Some("null") => value.is_null(),
        _ => true,
    };
    if !fits_tag {
        return Err(parse_error("does not fit its tag. Remove the tag"));
    }
    // Other text in its place would not fit the tag, or the block's layout.
    let is_fixed = is_typed || is_binary || matches!(style, ScalarStyle::Literal | ScalarStyle::Folded);
    Ok(NodeKind::Scalar(value, if is_fixed { Vec::new() } else { vec![span] }))
}
