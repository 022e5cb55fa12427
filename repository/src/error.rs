//! What can go wrong. The same cause always gives the same words, so that a report of it does not churn.

use std::io;

use pgkeel_common::agent::Problem;
use pgkeel_common::reason::Reason;

use crate::Segment;

pub type Result<T> = std::result::Result<T, Error>;

/// A `place` is a bucket or a directory, in words. An `object` is a path in it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unavailable(String),
    #[error("{what} {text:?} is not valid: {rule}")]
    Invalid { what: &'static str, text: String, rule: &'static str },
    #[error(
        "{place} refused the credentials ({answer}). Check the access key, and that it may list, read, write \
         and delete there"
    )]
    Credentials { place: String, answer: String },
    #[error("{place} has no access key, and no cloud identity gave credentials. Set one of them up")]
    NoIdentity { place: String },
    #[error("{place} does not exist. Create it, or correct its name")]
    NoBucket { place: String },
    #[error("{place} does not exist. Mount the volume, or correct the path")]
    NoDirectory { place: String },
    #[error("{place} is full ({answer}). Give it more space, or keep less in it")]
    Full { place: String, answer: String },
    #[error("{place} is unreachable: {cause}. Check the endpoint, the server and the network")]
    Unreachable { place: String, cause: String },
    #[error(
        "the certificate of {place} is not trusted ({cause}). Supply the CA that signed it, and check that it \
         is current and names the endpoint's host"
    )]
    Untrusted { place: String, cause: String },
    /// SeaweedFS says no more than this when it has no room.
    #[error(
        "{place} failed: it answered {answer}. If that lasts, check whether it is full, and the server's log"
    )]
    Busy { place: String, answer: String },
    #[error("{place} failed: {cause}. {advice}")]
    Failed { place: String, cause: String, advice: &'static str },
    #[error("{object} is missing from the repository")]
    Missing { object: String },
    #[error("{object} is damaged: {cause}")]
    Damaged { object: String, cause: String },
    /// `to` gives public keys.
    #[error(
        "{object} is encrypted to {to}, and no key was given. Name the Secret with its identity in the \
         repository's encryption.keySecretRef, or give pgkeel-agent --identity"
    )]
    NoKey { object: String, to: String },
    #[error(
        "{object} is encrypted to {to}, and the key that was given is another one. Add the right identity to the \
         Secret of the repository's encryption.keySecretRef, or to pgkeel-agent's --identity"
    )]
    WrongKey { object: String, to: String },
    #[error(
        "{object} already exists with other content, and is never overwritten. Stop any other database that \
         writes to this archive, then move the object away, or use another prefix"
    )]
    Conflict { object: String },
    #[error("{object} has format version {version}, which is too new for this pgkeel. Upgrade pgkeel")]
    Newer { object: String, version: u32 },
    /// The reader that an upload was given failed.
    #[error("cannot read what is to be stored: {0}")]
    Source(String),
    #[error("the work was interrupted: {0}")]
    Interrupted(String),
    #[error("{wanted} fits several archives. Give one's full name as `archive`: {choices}")]
    Ambiguous { wanted: String, choices: String },
    #[error("the repository has no {wanted}. It holds: {held}")]
    NotHeld { wanted: String, held: String },
    #[error(
        "{target} cannot be reached: {range}. Choose a target in that range. A later one can be reached once \
         its WAL is archived"
    )]
    OutOfRange { target: String, range: String },
    #[error("WAL segment {segment} is missing, so {target} cannot be reached. Put it back, or {way_out}")]
    WalGap { segment: Segment, target: String, way_out: String },
    #[error("{backup} is a dump, which holds one moment only. Remove the target, or name a physical backup")]
    DumpWithTarget { backup: String },
}

impl Error {
    /// One word, for a condition.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Unavailable(_) => Reason::RepositoryUnavailable,
            Self::Invalid { .. } | Self::DumpWithTarget { .. } => Reason::InvalidSettings,
            Self::Credentials { .. } => Reason::CredentialsRefused,
            Self::NoIdentity { .. } => Reason::CredentialsMissing,
            Self::NoBucket { .. } => Reason::BucketMissing,
            Self::NoDirectory { .. } => Reason::FolderMissing,
            Self::Full { .. } => Reason::RepositoryFull,
            Self::Unreachable { .. } => Reason::RepositoryUnreachable,
            Self::Untrusted { .. } => Reason::CertificateUntrusted,
            Self::Busy { .. } | Self::Failed { .. } => Reason::RepositoryFailed,
            Self::Missing { .. } | Self::WalGap { .. } => Reason::ObjectMissing,
            Self::Damaged { .. } => Reason::ObjectDamaged,
            Self::NoKey { .. } | Self::WrongKey { .. } => Reason::KeyMissing,
            Self::Conflict { .. } => Reason::ObjectConflict,
            Self::Newer { .. } => Reason::NewerFormat,
            Self::Source(_) => Reason::SourceFailed,
            Self::Interrupted(_) => Reason::Interrupted,
            Self::Ambiguous { .. } => Reason::ArchiveAmbiguous,
            Self::NotHeld { .. } => Reason::BackupMissing,
            Self::OutOfRange { .. } => Reason::TargetUnreachable,
        }
    }

    pub fn problem(&self) -> Problem {
        Problem { reason: self.reason(), message: self.to_string() }
    }

    /// Whether it speaks against what is stored, and not just against this attempt to read it.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Missing { .. } | Self::Damaged { .. } | Self::WalGap { .. })
    }

    /// Whether it may well go away with nobody's help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Busy { .. } | Self::Source(_) | Self::Interrupted(_))
    }

    /// The cause of a failed read from a [`Download`](crate::Download).
    pub fn within(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }

    /// An error that is not ours is age's or zstd's.
    pub(crate) fn of_read(object: &str, error: &io::Error) -> Self {
        Self::within(error).cloned().unwrap_or_else(|| Self::damaged(object, error))
    }

    pub(crate) fn damaged(object: &str, cause: impl ToString) -> Self {
        Self::Damaged { object: object.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn not_held(wanted: String, held: impl Iterator<Item = String>) -> Self {
        Self::NotHeld { wanted, held: listed(held) }
    }

    pub(crate) fn interrupted(cause: impl ToString) -> Self {
        Self::Interrupted(cause.to_string())
    }
}

/// A list that is short enough for a condition.
pub(crate) fn listed(mut items: impl Iterator<Item = String>) -> String {
    let shown: Vec<_> = items.by_ref().take(8).collect();
    match items.count() {
        _ if shown.is_empty() => "nothing".to_owned(),
        0 => shown.join("; "),
        more => format!("{}; and {more} more, which `pgkeel-agent list` shows", shown.join("; ")),
    }
}

/// Turns the absence of an object into `None`.
pub(crate) fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Missing { .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// For files that the rest can do without.
pub(crate) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match if_present(result) {
        Err(error @ Error::Damaged { .. }) => {
            tracing::warn!(%error, "ignoring a file in the repository");
            Ok(None)
        }
        other => other,
    }
}

/// Runs slow work away from the async thread, which in an agent also sends heartbeats.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::interrupted)
}
