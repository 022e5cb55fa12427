//! TLS for the servers that tests run themselves.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use pgkeel_pki::{Identity, Leaf, Usage};

/// A new authority's certificate, and a server that it vouches for, with the kind of key that pgkeel uses.
pub fn certificate(dns_name: &str) -> Result<(String, Identity)> {
    let (now, lifetime) = (SystemTime::now(), Duration::from_secs(24 * 3600));
    let authority = Identity::new_ca("test", now, lifetime)?;
    let leaf = Leaf {
        common_name: dns_name.into(),
        dns_names: vec![dns_name.into()],
        usage: Usage::Server,
        lifetime,
    };
    let server = authority.issue(&leaf, now)?;
    Ok((authority.certificate, server))
}
