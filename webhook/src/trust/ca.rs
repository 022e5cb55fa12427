//! The CAs that the replicas share. No I/O.
//!
//! A CA gets a successor at two thirds of its life, signs until five sixths, and is trusted to the end.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use pgkeel_pki::{self as pki, Certificate, Identity};

#[derive(Clone, Debug, PartialEq)]
pub struct Ca {
    pub identity: Identity,
    certificate: Certificate,
}

impl Ca {
    fn new(mut identity: Identity) -> Result<Self, pki::Error> {
        let certificate = identity.inspect()?;
        // Bundles are compared as text, so it takes the form that one is split into.
        identity.certificate =
            pki::split_bundle(&identity.certificate).into_iter().next().unwrap_or_default();
        Ok(Self { certificate, identity })
    }

    fn retires_at(&self) -> SystemTime {
        let renewal = self.certificate.renew_at();
        renewal + self.certificate.not_after.duration_since(renewal).unwrap_or_default() / 2
    }
}

/// The pairs `N.crt` and `N.key`, and `ca.crt` with all the certificates, for people and their tools.
pub fn encode(cas: &[Ca]) -> BTreeMap<String, String> {
    let mut data = BTreeMap::<_, String>::new();
    for (index, Ca { identity, .. }) in cas.iter().enumerate() {
        data.insert(format!("{index}.crt"), identity.certificate.clone());
        data.insert(format!("{index}.key"), identity.key.clone());
        data.entry("ca.crt".to_owned()).or_default().push_str(&identity.certificate);
    }
    data
}

/// Whatever is damaged is left out.
pub fn decode(data: &BTreeMap<String, String>) -> Vec<Ca> {
    let pair = |(name, key): (&String, &String)| {
        let certificate = data.get(&format!("{}.crt", name.strip_suffix(".key")?))?.clone();
        let ca = Ca::new(Identity { certificate, key: key.clone() }).ok()?;
        ca.certificate.is_signed_by(&ca.certificate).then_some(ca)
    };
    data.iter().filter_map(pair).collect()
}

/// What the Secret should hold, the first to expire first.
///
/// It includes the CA that this replica's certificate comes from, so losing the Secret breaks nothing.
pub fn renew(
    mut stored: Vec<Ca>,
    in_use: Option<&Ca>,
    now: SystemTime,
    lifetime: Duration,
) -> Result<Vec<Ca>, pki::Error> {
    stored.extend(in_use.cloned());
    stored.retain(|ca| ca.certificate.is_valid_at(now));
    if stored.iter().all(|ca| now >= ca.certificate.renew_at()) {
        stored.push(Ca::new(Identity::new_ca("pgkeel webhook", now, lifetime)?)?);
    }
    stored.sort_by_key(|ca| (ca.certificate.not_after, ca.identity.certificate.clone()));
    stored.dedup_by(|a, b| a.certificate == b.certificate);
    Ok(stored)
}

/// The oldest that has not retired, which has been trusted longest.
pub fn signer(cas: &[Ca], now: SystemTime) -> Option<&Ca> {
    cas.iter().find(|ca| now < ca.retires_at()).or(cas.last())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const LIFE: Duration = Duration::from_secs(60 * 3600);

    #[test]
    fn every_signer_is_published_hours_before_it_signs_and_hours_after() {
        let start = SystemTime::now();
        let mut history: Vec<Vec<Ca>> = vec![renew(Vec::new(), None, start, LIFE).unwrap()];
        for hour in 1..200 {
            let stored = decode(&encode(history.last().unwrap()));
            history.push(renew(stored, None, start + HOUR * hour, LIFE).unwrap());
        }
        let mut signers = Vec::new();
        for hour in 5..195 {
            let signer = signer(&history[hour], start + HOUR * hour as u32).unwrap();
            assert!(
                history[hour - 5..hour + 5].iter().all(|published| published.contains(signer)),
                "hour {hour}"
            );
            assert!(history[hour].len() <= 2, "hour {hour}");
            signers.push(signer);
        }
        signers.dedup();
        assert_eq!(signers.len(), 5);
    }

    #[test]
    fn a_replica_restores_its_authority_to_a_damaged_secret() {
        let now = SystemTime::now();
        let first = renew(Vec::new(), None, now, LIFE).unwrap();
        let mut data = encode(&first);
        data.insert("0.key".into(), "junk".into());
        assert_eq!(decode(&data), []);
        assert_eq!(renew(decode(&data), first.first(), now, LIFE).unwrap(), first);
    }

    #[test]
    fn replicas_with_different_authorities_agree_on_one_secret_and_one_signer() {
        let now = SystemTime::now();
        let [a, b] = [(); 2].map(|()| renew(Vec::new(), None, now, LIFE).unwrap());
        let merged = renew(a.clone(), b.first(), now, LIFE).unwrap();
        assert_eq!(merged.len(), 2);
        assert_eq!(renew(b, a.first(), now, LIFE).unwrap(), merged);
        assert_eq!(renew(merged.clone(), a.first(), now, LIFE).unwrap(), merged);
    }
}
