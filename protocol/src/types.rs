//! The numbers and names of the protocol, each with its own type. Those that JSON readers would round are stored
//! as text.

use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl $name {
            #[must_use]
            pub fn plus(self, step: $inner) -> Self {
                Self(self.0.saturating_add(step))
            }
        }
    };
}

pub(crate) use number;

number! {
    /// Raised by each election. A term has at most one primary.
    Term(u64)
}
number! {
    /// Raised by each write of the record.
    Serial(u64)
}
number! {
    /// An instance's number in its StatefulSet.
    Ordinal(u16)
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.to_owned(), expected }
    }
}

/// PostgreSQL's system identifier: which database a volume holds.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, SerializeDisplay, DeserializeFromStr,
)]
pub struct SystemId(pub u64);

impl FromStr for SystemId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse().map(Self).map_err(|_| ParseError::new(text, "a system identifier"))
    }
}

/// A digest of a PVC's UID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PvcId(pub u32);

/// One copy of the data. It changes whenever that copy may have lost WAL: at a clone, at a rewind,
/// and when the volume turns up under another PVC.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    SerializeDisplay,
    DeserializeFromStr,
)]
#[display("{nonce:08x}{:08x}", pvc.0)]
pub struct InstanceId {
    pub nonce: u32,
    pub pvc: PvcId,
}

impl FromStr for InstanceId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let half = |half| u32::from_str_radix(half, 16).ok();
        text.split_at_checked(8)
            .filter(|(_, pvc)| pvc.len() == 8)
            .and_then(|(nonce, pvc)| Some(Self { nonce: half(nonce)?, pvc: PvcId(half(pvc)?) }))
            .ok_or_else(|| ParseError::new(text, "an instance id of 16 hexadecimal digits"))
    }
}

/// An instance together with the copy of the data that it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Member {
    pub ordinal: Ordinal,
    pub id: InstanceId,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_survives_its_text_and_refuses_other_text() {
        let id = InstanceId { nonce: 7, pvc: PvcId(0xDEAD_BEEF) };
        assert_eq!(id.to_string().parse(), Ok(id));
        assert!("0000000é0000000".parse::<InstanceId>().is_err());
    }
}
