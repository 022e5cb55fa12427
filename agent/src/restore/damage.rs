//! Whether a failure speaks against a backup, or only against the place where it was tried.

/// What PostgreSQL and its binaries say only of data that is wrong. A complaint must have all the parts of one.
const EVIDENCE: [&[&str]; 28] = [
    // `pg_verifybackup`
    &["checksum mismatch"],
    &["is present in the manifest but not on disk"],
    &["is present on disk but not in the manifest"],
    &["on disk but size", "in the manifest"],
    &["could not parse backup manifest"],
    &["manifest system identifier is"],
    &["backup_manifest\": No such file"],
    // Recovery
    &["WAL ends before"],
    &["could not locate", "checkpoint record"],
    &["could not find redo location"],
    &["WAL contains references to invalid pages"],
    &["invalid data in file"],
    &["incorrect checksum"],
    &["requested timeline", "history"],
    // Pages and files
    &["invalid page in block"],
    &["could not read block", "read only"],
    &["could not open file \"base/", "No such file"],
    &["could not open file \"global/", "No such file"],
    &["could not access status of transaction"],
    &["missing chunk number"],
    // A dump that contradicts itself
    &["role \"", "does not exist"],
    &["invalid input syntax"],
    &["invalid byte sequence"],
    &["missing data for column"],
    &["extra data after last expected column"],
    &["could not create unique index"],
    &["violates not-null constraint"],
    &["violates foreign key constraint"],
];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub String);

pub fn is_evidence(errors: &str) -> bool {
    // A client that cannot log in has seen no data.
    !errors.contains("connection to server")
        && EVIDENCE.iter().any(|parts| parts.iter().all(|part| errors.contains(part)))
}

/// The error for a complaint about `what`. It is [`Damage`] only with evidence, since a backup that is called
/// damaged is never restored again.
pub fn blame(what: &str, errors: &str) -> anyhow::Error {
    let message = format!("{what}: {errors}");
    if is_evidence(errors) { Damage(message).into() } else { anyhow::anyhow!(message) }
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    error.is::<Damage>() || error.downcast_ref().is_some_and(pgkeel_repository::Error::is_damage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_volume_a_missing_library_or_an_unknown_error_is_no_damage() {
        let judge = |errors| is_damage(&blame("base.tar.zst", errors).context("while verifying"));
        assert!(judge("ERROR:  invalid page in block 3 of relation base/5/16384"));
        assert!(!judge("FATAL:  terminating connection due to transaction timeout"));
        assert!(!judge("ERROR:  words that a later PostgreSQL has"));
        assert!(!judge("connection to server failed: FATAL:  role \"postgres\" does not exist"));
        assert!(!judge("ERROR:  directory \"/mnt/fast\" does not exist"));
        assert!(!judge("FATAL:  could not extend file \"base/5/16384\": No space left on device"));
        assert!(!judge("ERROR:  could not access file \"$libdir/vector\": No such file or directory"));
    }

    #[test]
    fn a_missing_object_is_damage_and_an_unreachable_repository_is_not() {
        use pgkeel_repository::Error;
        assert!(is_damage(&Error::Missing { object: "a".into() }.into()));
        assert!(!is_damage(&Error::Unreachable { place: "b".into(), cause: "refused".into() }.into()));
    }
}
