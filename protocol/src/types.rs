//! The numbers and names of the protocol, each with its own type.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl $name {
            #[must_use]
            pub fn plus(self, step: $inner) -> Self {
                Self(self.0.saturating_add(step))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

/// Stores a type as its text, for numbers that JSON readers would round.
macro_rules! stored_as_text {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

pub(crate) use number;
pub(crate) use stored_as_text;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SystemId(pub u64);
stored_as_text!(SystemId);

impl fmt::Display for SystemId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for SystemId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse().map(Self).map_err(|_| ParseError::new(text, "a system identifier"))
    }
}

/// A digest of a PVC's UID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClaimId(pub u32);

/// One copy of the data. It changes whenever that copy may have lost WAL: at a clone, at a rewind,
/// and when the volume turns up under another PVC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId {
    pub nonce: u32,
    pub claim: ClaimId,
}
stored_as_text!(InstanceId);

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}{:08x}", self.nonce, self.claim.0)
    }
}

impl FromStr for InstanceId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let half = |half| u32::from_str_radix(half, 16).ok();
        text.split_at_checked(8)
            .filter(|(_, claim)| claim.len() == 8)
            .and_then(|(nonce, claim)| Some(Self { nonce: half(nonce)?, claim: ClaimId(half(claim)?) }))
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
        let id = InstanceId { nonce: 7, claim: ClaimId(0xDEAD_BEEF) };
        assert_eq!(id.to_string().parse(), Ok(id));
        assert!("0000000é0000000".parse::<InstanceId>().is_err());
    }
}
