//! Kubernetes quantities, with exact arithmetic.

mod parse;
mod paths;
mod spelling;

use std::{cmp::Ordering, fmt};

use k8s_openapi::apimachinery::pkg::api::resource;
pub use parse::Error;
pub use paths::{QUANTITY_PATHS, QuantityPath, Rewrite, Step, find, normalize, rewrites};
pub use spelling::respell;

const DECIMAL_SUFFIXES: [&str; 8] = ["m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An amount that is not negative, rounded up to thousandths as the API server does in a pod's resources.
///
/// Quantities compare as numbers. One displays in canonical form, in the notation that it was written in,
/// and parsing that form gives the same form again.
#[derive(Clone, Copy, Debug)]
pub struct Quantity {
    millis: u128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Notation {
    Decimal,
    Binary,
    Exponent,
}

impl Quantity {
    pub const fn from_bytes(bytes: u64) -> Self {
        Self { millis: bytes as u128 * 1000, notation: Notation::Binary }
    }

    pub fn millis(self) -> u128 {
        self.millis
    }

    /// Whole units, rounded up, and capped at `u64::MAX`.
    pub fn bytes(self) -> u64 {
        self.millis.div_ceil(1000).try_into().unwrap_or(u64::MAX)
    }

    pub fn is_zero(self) -> bool {
        self.millis == 0
    }
}

/// Divides by `base` while that is exact, at most `limit` times. Returns what is left, and how often.
fn factor_out(mut number: u128, base: u128, limit: usize) -> (u128, usize) {
    let mut times = 0;
    while times < limit && number.is_multiple_of(base) {
        number /= base;
        times += 1;
    }
    (number, times)
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_zero() {
            return f.write_str("0");
        }
        if self.notation == Notation::Binary && self.millis.is_multiple_of(1024 * 1000) {
            let (number, power) = factor_out(self.millis / 1000, 1024, BINARY_SUFFIXES.len() - 1);
            return write!(f, "{number}{}", BINARY_SUFFIXES[power]);
        }
        if self.notation == Notation::Exponent {
            return match factor_out(self.millis, 1000, usize::MAX) {
                (number, 0) => write!(f, "{number}e-3"),
                (number, 1) => write!(f, "{number}"),
                (number, power) => write!(f, "{number}e{}", (power - 1) * 3),
            };
        }
        let (number, power) = factor_out(self.millis, 1000, DECIMAL_SUFFIXES.len() - 1);
        write!(f, "{number}{}", DECIMAL_SUFFIXES[power])
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.millis == other.millis
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.millis.cmp(&other.millis)
    }
}

impl TryFrom<&resource::Quantity> for Quantity {
    type Error = Error;

    fn try_from(text: &resource::Quantity) -> Result<Self, Error> {
        text.0.parse()
    }
}
