//! What an image's name tells about the PostgreSQL inside.

use derive_more::{Display, From};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A supported major version of PostgreSQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct Major(u8);

impl Major {
    pub const OLDEST: Self = Self(14);
    pub const NEWEST: Self = Self(18);

    pub fn new(number: i32) -> Option<Self> {
        Self::all().find(|major| i32::from(major.0) == number)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (Self::OLDEST.0..=Self::NEWEST.0).map(Self)
    }

    pub fn get(self) -> u32 {
        self.0.into()
    }
}

/// The distribution under an image. The two sort text differently, and give `postgres` different uids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Debian,
    Alpine,
}

const DEBIAN_RELEASES: [&str; 5] = ["buster", "bullseye", "bookworm", "trixie", "forky"];

// An image reference: `[registry[:port]/]path[:tag][@digest]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, From)]
#[from(&str)]
#[serde(transparent)]
pub struct Image(pub String);

impl Image {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The repository, the tag and the digest.
    fn parts(&self) -> (&str, Option<&str>, Option<&str>) {
        let (rest, digest) = self.0.split_once('@').map_or((self.as_str(), None), |(a, b)| (a, Some(b)));
        match rest.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag), digest),
            _ => (rest, None, digest),
        }
    }

    fn base_name(&self) -> &str {
        self.parts().0.rsplit('/').next().unwrap_or_default()
    }

    fn tag_words(&self) -> impl Iterator<Item = &str> {
        self.parts().1.unwrap_or_default().split(['-', '_'])
    }

    /// Whether a container runtime could parse it.
    pub fn is_well_formed(&self) -> bool {
        let (repository, tag, digest) = self.parts();
        let path = match repository.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) => {
                if !host.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c)) {
                    return false;
                }
                path
            }
            _ => repository,
        };
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let component = |part: &str| {
            part.starts_with(plain)
                && part.ends_with(plain)
                && part.chars().all(|c| plain(c) || "._-".contains(c))
        };
        let good_tag = |tag: &str| {
            (1..=128).contains(&tag.len())
                && !tag.starts_with(['.', '-'])
                && tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let good_digest = |digest: &str| {
            let length = |algorithm| match algorithm {
                "sha256" => Some(64),
                "sha384" => Some(96),
                "sha512" => Some(128),
                _ => None,
            };
            digest.split_once(':').is_some_and(|(algorithm, hex)| {
                length(algorithm) == Some(hex.len()) && hex.chars().all(|c| c.is_ascii_hexdigit())
            })
        };
        repository.len() <= 255
            && path.split('/').all(component)
            && tag.is_none_or(good_tag)
            && digest.is_none_or(good_digest)
    }

    /// The major that the tag states beyond doubt: `pg17` anywhere, or the first number on a stock image.
    pub fn stated_major(&self) -> Option<i32> {
        let marked = self.tag_words().find_map(|word| {
            ["postgresql", "postgres", "pg"].iter().find_map(|mark| leading_version(word.strip_prefix(mark)?))
        });
        let stock = matches!(self.base_name(), "postgres" | "postgis");
        marked.or_else(|| self.likely_major().filter(|_| stock))
    }

    /// The tag's first number, which on other images may be the version of something else.
    pub fn likely_major(&self) -> Option<i32> {
        leading_version(self.tag_words().next()?)
    }

    /// `None` where the name does not tell.
    pub fn flavor(&self) -> Option<Flavor> {
        if self.tag_words().any(|word| word.starts_with("alpine")) {
            return Some(Flavor::Alpine);
        }
        if self.debian_release().is_some() {
            return Some(Flavor::Debian);
        }
        match self.base_name() {
            "timescaledb" => Some(Flavor::Alpine),
            "postgres" | "postgis" | "pgvector" if self.stated_major().is_some() => Some(Flavor::Debian),
            _ => None,
        }
    }

    pub fn debian_release(&self) -> Option<&str> {
        self.tag_words().find(|word| DEBIAN_RELEASES.contains(word))
    }
}

/// Reads `17`, `17.2` and `18beta1`, but no date, commit hash or number too small to be PostgreSQL's.
fn leading_version(word: &str) -> Option<i32> {
    let (digits, rest) = word.split_at(word.bytes().take_while(u8::is_ascii_digit).count());
    let ends_there = rest.is_empty() || [".", "beta", "rc", "devel"].iter().any(|end| rest.starts_with(end));
    digits.parse().ok().filter(|major| ends_there && (8..100).contains(major))
}

#[cfg(test)]
mod tests {
    use super::{Flavor::*, *};

    #[test]
    fn real_tags_give_their_major_and_flavor() {
        let digest = format!("@sha256:{}", "17".repeat(32));
        for (reference, major, flavor) in [
            ("postgres:17", Some(17), Some(Debian)),
            ("postgres:17.2-bookworm", Some(17), Some(Debian)),
            ("postgres:17-alpine", Some(17), Some(Alpine)),
            ("postgres:16.4-alpine3.20", Some(16), Some(Alpine)),
            ("postgres:18beta1", Some(18), Some(Debian)),
            ("postgres:9.6", Some(9), Some(Debian)),
            ("postgis/postgis:17-3.5", Some(17), Some(Debian)),
            ("pgvector/pgvector:pg17", Some(17), Some(Debian)),
            ("pgvector/pgvector:0.8.0-pg16", Some(16), Some(Debian)),
            ("timescale/timescaledb:2.17.2-pg17", Some(17), Some(Alpine)),
            ("timescale/timescaledb-ha:pg16.4-ts2.17.1", Some(16), None),
            ("registry.example:5000/postgres:15", Some(15), Some(Debian)),
            ("registry.example:17/postgres", None, None),
            ("postgres:latest", None, None),
            ("postgres:alpine", None, Some(Alpine)),
            ("postgres:20240117", None, None),
            ("postgres:17ab3f0", None, None),
            ("example/db:15.1", None, None),
            (&format!("postgres:14{digest}"), Some(14), Some(Debian)),
            (&format!("postgres{digest}"), None, None),
        ] {
            let image = Image::from(reference);
            assert!(image.is_well_formed(), "{image}");
            assert_eq!((image.stated_major(), image.flavor()), (major, flavor), "{image}");
        }
    }

    #[test]
    fn references_that_no_runtime_can_parse_are_not_well_formed() {
        for reference in ["", "postgres:", "Postgres:17", "postgres:17 ", "a//b", "postgres@sha256:12", ":17"]
        {
            assert!(!Image::from(reference).is_well_formed(), "{reference:?}");
        }
    }
}
