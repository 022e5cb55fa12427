//! A cluster's own CA and certificates, and when they are renewed.
//!
//! A new CA is trusted for [`CA_OVERLAP`] before it signs anything, so that clients have time to
//! read the new `ca.crt`. The old one is trusted until it expires.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use pgkeel_common::agent::{PEER_NAME, REPLICATION_ROLE, pooler};
use pgkeel_pki::{self as pki, Certificate, Identity, Leaf, Usage};

use crate::snapshot::ClusterSnapshot;

const DAY: Duration = Duration::from_secs(86_400);
const CA_LIFETIME: Duration = DAY.saturating_mul(3650);
/// Long, because databases must go on while the operator is away.
const LEAF_LIFETIME: Duration = DAY.saturating_mul(730);
const CA_OVERLAP: Duration = DAY.saturating_mul(180);

/// What the spec needs certificates for.
#[derive(Clone, Debug, PartialEq)]
pub struct WantedCertificates {
    pub server_names: Vec<String>,
    pub pooler: bool,
}

/// The content of the CA's Secret. What is missing or damaged is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Certificates {
    pub ca: Option<Identity>,
    pub previous_ca: Option<Identity>,
    pub server: Option<Identity>,
    pub peer: Option<Identity>,
    pub pooler: Option<Identity>,
}

impl Certificates {
    pub fn of(snapshot: &ClusterSnapshot) -> Self {
        let secret = snapshot.names().ca_secret();
        let read = |stem: &str| {
            let [certificate, key] =
                ["crt", "key"].map(|end| snapshot.secret(&secret, &format!("{stem}.{end}")));
            Some(Identity { certificate: certificate?, key: key? })
        };
        Self {
            ca: read("ca"),
            previous_ca: read("previous-ca"),
            server: read("server"),
            peer: read("peer"),
            pooler: read("pooler"),
        }
    }

    /// The Secret's keys. All are always written, so that one that is dropped is really gone.
    pub fn data(&self) -> BTreeMap<String, String> {
        [
            ("ca", &self.ca),
            ("previous-ca", &self.previous_ca),
            ("server", &self.server),
            ("peer", &self.peer),
            ("pooler", &self.pooler),
        ]
        .into_iter()
        .flat_map(|(stem, identity)| {
            let (certificate, key) = identity.clone().map(|it| (it.certificate, it.key)).unwrap_or_default();
            [(format!("{stem}.crt"), certificate), (format!("{stem}.key"), key)]
        })
        .collect()
    }

    /// Every CA to trust.
    pub fn bundle(&self) -> String {
        [&self.ca, &self.previous_ca].into_iter().flatten().map(|ca| ca.certificate.as_str()).collect()
    }

    pub fn need_renewal(&self, wanted: &WantedCertificates, now: SystemTime) -> bool {
        let Some((_, signer)) = self.signer(now) else { return true };
        unexpired(&self.ca, now).is_none_or(|(_, ca)| now >= ca.renew_at())
            || self.previous_ca.is_some() && unexpired(&self.previous_ca, now).is_none()
            || !is_current(&self.server, &server_leaf(&wanted.server_names), &signer, now)
            || !is_current(&self.peer, &peer_leaf(), &signer, now)
            || wanted.pooler && !is_current(&self.pooler, &pooler_leaf(), &signer, now)
    }

    /// Replaces what is due, and keeps the rest.
    pub fn renewed(
        &self,
        cluster: &str,
        wanted: &WantedCertificates,
        now: SystemTime,
    ) -> Result<Self, pki::Error> {
        let mut next = self.clone();
        let current = unexpired(&self.ca, now);
        let ca = match current {
            Some((ca, certificate)) if now < certificate.renew_at() => ca.clone(),
            _ => {
                next.previous_ca = current.map(|(ca, _)| ca.clone());
                Identity::new_ca(&format!("pgkeel {cluster}"), now, CA_LIFETIME)?
            }
        };
        next.ca = Some(ca.clone());
        next.previous_ca = unexpired(&next.previous_ca, now).map(|(previous, _)| previous.clone());

        let signer = next.signer(now).map_or(ca, |(signer, _)| signer.clone());
        let certificate = signer.inspect()?;
        next.pooler.take_if(|_| !wanted.pooler);
        let always = [(&mut next.server, server_leaf(&wanted.server_names)), (&mut next.peer, peer_leaf())];
        for (slot, leaf) in always.into_iter().chain(wanted.pooler.then(|| (&mut next.pooler, pooler_leaf())))
        {
            if !is_current(slot, &leaf, &certificate, now) {
                *slot = Some(signer.issue(&leaf, now)?);
            }
        }
        Ok(next)
    }

    fn signer(&self, now: SystemTime) -> Option<(&Identity, Certificate)> {
        let newest = unexpired(&self.ca, now)?;
        let settling = now < newest.1.issued_at() + CA_OVERLAP;
        let previous = unexpired(&self.previous_ca, now + DAY).filter(|_| settling);
        Some(previous.unwrap_or(newest))
    }
}

fn unexpired(identity: &Option<Identity>, now: SystemTime) -> Option<(&Identity, Certificate)> {
    let identity = identity.as_ref()?;
    Some((identity, identity.inspect().ok().filter(|certificate| now < certificate.not_after)?))
}

fn is_current(identity: &Option<Identity>, leaf: &Leaf, signer: &Certificate, now: SystemTime) -> bool {
    unexpired(identity, now).is_some_and(|(_, certificate)| {
        now < certificate.renew_at()
            && certificate.dns_names == leaf.dns_names
            && certificate.is_signed_by(signer)
    })
}

fn server_leaf(names: &[String]) -> Leaf {
    let common_name = names.first().cloned().unwrap_or_default();
    Leaf { common_name, dns_names: names.to_vec(), usage: Usage::Server, lifetime: LEAF_LIFETIME }
}

fn peer_leaf() -> Leaf {
    Leaf {
        common_name: REPLICATION_ROLE.to_owned(),
        dns_names: vec![PEER_NAME.to_owned()],
        usage: Usage::ServerAndClient,
        lifetime: LEAF_LIFETIME,
    }
}

fn pooler_leaf() -> Leaf {
    let common_name = pooler::COMMON_NAME.to_owned();
    Leaf { common_name, dns_names: Vec::new(), usage: Usage::Client, lifetime: LEAF_LIFETIME }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: u32) -> SystemTime {
        SystemTime::UNIX_EPOCH + DAY * (20_000 + number)
    }

    fn names() -> WantedCertificates {
        WantedCertificates { server_names: vec!["shop".into()], pooler: true }
    }

    fn first() -> Certificates {
        Certificates::default().renewed("shop", &names(), day(0)).unwrap()
    }

    fn trusts(bundle: &str, leaf: &Option<Identity>, now: SystemTime) -> bool {
        let leaf = leaf.as_ref().unwrap().inspect().unwrap();
        let mut authorities =
            pki::split_bundle(bundle).into_iter().map(|pem| Certificate::from_pem(&pem).unwrap());
        leaf.is_valid_at(now) && authorities.any(|ca| ca.is_valid_at(now) && leaf.is_signed_by(&ca))
    }

    #[test]
    fn over_twenty_years_a_client_whose_bundle_is_months_old_always_connects() {
        let mut history = vec![first()];
        for month in 1..=240 {
            let (now, last) = (day(month * 30), history.last().unwrap());
            let next = last.renewed("shop", &names(), now).unwrap();
            assert_eq!(last.need_renewal(&names(), now), next != *last, "month {month}");
            assert!(!next.need_renewal(&names(), now), "month {month}");
            let old_bundle = history[history.len().saturating_sub(5)].bundle();
            assert!(trusts(&old_bundle, &next.server, now), "month {month}");
            assert!(trusts(&next.bundle(), &last.peer, now), "month {month}");
            assert!(trusts(&next.bundle(), &last.pooler, now), "month {month}");
            history.push(next);
        }
        assert!(!history.last().unwrap().bundle().contains(&history[0].bundle()));
    }

    #[test]
    fn a_new_name_replaces_only_the_server_certificate() {
        let (before, more) = (
            first(),
            WantedCertificates { server_names: vec!["shop".into(), "shop.other".into()], ..names() },
        );
        assert!(before.need_renewal(&more, day(1)));
        let after = before.renewed("shop", &more, day(1)).unwrap();
        assert_eq!(after.server.as_ref().unwrap().inspect().unwrap().dns_names, more.server_names);
        assert_eq!(Certificates { server: before.server.clone(), ..after }, before);
    }

    #[test]
    fn a_damaged_or_expired_authority_is_replaced_with_all_that_it_signed() {
        let mut damaged = first();
        damaged.ca.as_mut().unwrap().key = "banana".into();
        for (before, now) in [(damaged, day(1)), (first(), day(4000))] {
            assert!(before.need_renewal(&names(), now));
            let after = before.renewed("shop", &names(), now).unwrap();
            assert!(trusts(&after.bundle(), &after.server, now) && trusts(&after.bundle(), &after.peer, now));
            assert_eq!(after.previous_ca, None);
        }
    }
}
