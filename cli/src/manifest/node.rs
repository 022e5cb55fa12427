//! A value, with its place in the text.

use std::collections::BTreeMap;
use std::ops::Range;

use pgkeel_common::quantity::Step;
use serde_json::Value;

/// Far beyond any manifest. It bounds every recursion over a [`Node`].
pub const MAX_DEPTH: usize = 200;

/// Bytes of the text that can be replaced to change a scalar.
pub type Span = Range<usize>;

#[derive(Clone, Debug)]
pub struct Node {
    /// The offset in the text. For an entry of a map, it is that of the key.
    pub at: usize,
    pub(super) shape: NodeKind,
}

#[derive(Clone, Debug)]
pub(super) enum NodeKind {
    /// The spans are where it is spelt out, and then the alias that it came by.
    Scalar(Value, Vec<Span>),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

/// Why a text cannot be read.
#[derive(Debug)]
pub struct ParseError {
    pub at: usize,
    pub message: String,
}

impl ParseError {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }

    pub fn too_deep(at: usize) -> Self {
        Self::new(at, format!("is nested more than {MAX_DEPTH} levels deep"))
    }
}

impl Node {
    pub fn value(&self) -> Value {
        match &self.shape {
            NodeKind::Scalar(value, _) => value.clone(),
            NodeKind::List(items) => items.iter().map(Self::value).collect(),
            NodeKind::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), node.value())).collect(),
        }
    }

    pub fn child(&self, step: &Step) -> Option<&Self> {
        match (&self.shape, step) {
            (NodeKind::Map(entries), Step::Key(key)) => entries.get(key.as_ref()),
            (NodeKind::List(items), Step::Index(index)) => items.get(*index),
            _ => None,
        }
    }

    fn children(&self) -> Vec<&Self> {
        match &self.shape {
            NodeKind::Scalar(..) => Vec::new(),
            NodeKind::List(items) => items.iter().collect(),
            NodeKind::Map(entries) => entries.values().collect(),
        }
    }

    /// Those of every scalar in it, once for each use.
    pub fn spans(&self) -> Vec<Span> {
        match &self.shape {
            NodeKind::Scalar(_, spans) => spans.clone(),
            _ => self.children().into_iter().flat_map(Self::spans).collect(),
        }
    }

    /// About how many bytes a copy takes, and how deep it is.
    pub(super) fn measure(&self) -> (usize, usize) {
        let text = match &self.shape {
            NodeKind::Scalar(value, _) => value.as_str().map_or(0, str::len),
            NodeKind::List(_) => 0,
            NodeKind::Map(entries) => entries.keys().map(String::len).sum(),
        };
        let below = self.children().into_iter().map(Self::measure);
        below.fold((size_of::<Self>() + text, 1), |all, one| (all.0 + one.0, all.1.max(one.1 + 1)))
    }

    /// Keys may hold dots, so the longest one that fits wins. PostgreSQL's settings may differ in case.
    pub(super) fn nearest(&self, field: &str) -> &Self {
        const MARKS: [char; 3] = ['.', '[', ']'];
        let field = field.trim_start_matches(MARKS);
        let next = match &self.shape {
            NodeKind::Scalar(..) => None,
            NodeKind::List(items) => field
                .split_once(']')
                .and_then(|(index, rest)| Some((items.get(index.parse::<usize>().ok()?)?, rest))),
            NodeKind::Map(entries) => {
                let fitting = entries.iter().filter_map(|(key, node)| {
                    let (head, rest) = field.split_at_checked(key.len())?;
                    let is_segment = !key.is_empty() && (rest.is_empty() || rest.starts_with(MARKS));
                    let fit = (key.len(), head == key.as_str());
                    (is_segment && head.eq_ignore_ascii_case(key)).then_some((fit, node, rest))
                });
                fitting.max_by_key(|(fit, ..)| *fit).map(|(_, node, rest)| (node, rest))
            }
        };
        next.map_or(self, |(node, rest)| node.nearest(rest))
    }
}
