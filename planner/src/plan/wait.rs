//! Why the planner did not do something.

use std::fmt;

use pgkeel_common::reason::Reason;

use super::archiving::RepositoryError;
use super::upgrade::UpgradeWait;
use crate::kind::Kind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    SpecRefused {
        message: String,
    },
    /// What the operator remembers cannot be read, so it does nothing.
    Unreadable {
        message: String,
    },
    ConfigTooLarge {
        message: String,
    },
    NameTaken {
        kind: Kind,
        name: String,
    },
    Paused {
        next: String,
    },
    Terminating {
        kind: Kind,
        name: String,
    },
    Password {
        role: String,
        secret: String,
        key: String,
    },
    /// More instances run than were asked for, because `needed` may hold the newest data.
    ScaleDown {
        to: u16,
        needed: String,
    },
    /// Admission could not be asked about a count that was written to the StatefulSet.
    DirectScale {
        to: u16,
        cause: String,
    },
    /// The dry run of this pod's successor failed.
    PodRefused {
        pod: String,
        cause: String,
    },
    Resize {
        pod: String,
        amounts: String,
        detail: String,
    },
    /// The only instance's node cannot grant a resize.
    NoRoomToResize {
        pod: String,
        cause: String,
    },
    /// Pods remain to be replaced or resized.
    Rollout {
        left: usize,
    },
    RolloutBehindOperation {
        operation: String,
    },
    /// The primary is due, and a standby lacks one of its logical slots.
    Slots {
        why: String,
    },
    /// A restart did not apply these settings.
    RestartDidNotHelp {
        pod: String,
        settings: Vec<String>,
    },
    VolumeGrowth {
        pvc: String,
        size: String,
        detail: Option<String>,
    },
    Certificate {
        secret: String,
        fault: String,
        has_earlier: bool,
    },
    Restore(RepositoryError),
    Upgrade {
        to: u32,
        hold: UpgradeWait,
    },
}

impl Wait {
    /// Whether the instances have stopped on purpose, which explains whatever else is wrong with them.
    pub fn is_downtime(&self) -> bool {
        matches!(
            self,
            Self::Upgrade {
                hold: UpgradeWait::Converting(_) | UpgradeWait::Starting | UpgradeWait::Returning,
                ..
            }
        )
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::SpecRefused { .. } => Reason::InvalidSpec,
            Self::Unreadable { .. } => Reason::StateUnreadable,
            Self::ConfigTooLarge { .. } => Reason::ConfigTooLarge,
            Self::NameTaken { .. } => Reason::NameTaken,
            Self::Paused { .. } => Reason::Paused,
            Self::Terminating { .. } => Reason::ObjectTerminating,
            Self::Password { .. } => Reason::PasswordMissing,
            Self::ScaleDown { .. } => Reason::ScalingDown,
            Self::DirectScale { .. } => Reason::WriteFailed,
            Self::PodRefused { .. } => Reason::PodRefused,
            Self::Resize { .. } => Reason::Resizing,
            Self::NoRoomToResize { .. } => Reason::NoRoomToResize,
            Self::Rollout { .. } | Self::RolloutBehindOperation { .. } => Reason::RollingOut,
            Self::Slots { .. } => Reason::CopyingSlots,
            Self::RestartDidNotHelp { .. } => Reason::RestartPending,
            Self::VolumeGrowth { .. } => Reason::GrowingVolumes,
            Self::Certificate { .. } => Reason::CertificateUnusable,
            Self::Restore(RepositoryError::Target { .. }) => Reason::RestoreFailed,
            Self::Restore(_) => Reason::RestoreWaiting,
            Self::Upgrade { hold, .. } => hold.reason(),
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SpecRefused { message }
            | Self::Unreadable { message }
            | Self::ConfigTooLarge { message } => f.write_str(message),
            Self::NameTaken { kind, name } => write!(
                f,
                "{kind} {name} exists and is not this cluster's, so it is left alone. Delete it, or give the \
                 cluster another name."
            ),
            Self::Paused { next } => {
                write!(f, "spec.paused is true. Set it to false, and the operator will {next}.")
            }
            Self::Terminating { kind, name } => {
                write!(f, "{kind} {name} is being deleted, and will then be made again.")
            }
            Self::Password { role, secret, key } => {
                write!(
                    f,
                    "Role {role:?} waits for its password. Put it, as text, in the key {key} of the Secret {secret}."
                )
            }
            Self::ScaleDown { to, needed } => write!(
                f,
                "More than {to} instances run, because {needed} may hold the newest data. They stop once an \
                 instance that stays has taken over."
            ),
            Self::DirectScale { to, cause } => {
                write!(f, "The StatefulSet was scaled to {to}, and spec.replicas cannot follow yet: {cause}")
            }
            Self::PodRefused { pod, cause } => write!(
                f,
                "{pod} is left as it is, because the API server would not accept its successor: {}. Correct the \
                 spec, or what refuses it.",
                cause.trim_end_matches('.')
            ),
            Self::Resize { pod, amounts, detail } => {
                write!(f, "{pod} is being resized in place to {amounts}: {detail}.")
            }
            Self::NoRoomToResize { pod, cause } => write!(
                f,
                "{pod} cannot be resized on its node: {cause}. It is the only instance, so it is left running. \
                 Lower spec.resources, or delete the pod to try another node."
            ),
            Self::Rollout { left } => {
                write!(f, "Updating the pods one at a time, the primary last: {left} to go.")
            }
            Self::RolloutBehindOperation { operation } => {
                write!(f, "Pods will be replaced when PgOperation {operation} has ended.")
            }
            Self::Slots { why } => write!(f, "The primary is not replaced yet. {why}"),
            Self::RestartDidNotHelp { pod, settings } => write!(
                f,
                "{pod} needs a restart for {}, although it started after the last change of spec.parameters. \
                 Delete the pod.",
                settings.join(", ")
            ),
            Self::VolumeGrowth { pvc, size, detail } => {
                write!(
                    f,
                    "PVC {pvc} is growing to {size}. {}",
                    detail.as_deref().unwrap_or("Its storage driver does that.")
                )
            }
            Self::Certificate { secret, fault, has_earlier } => write!(
                f,
                "spec.tls.serverSecretRef: cannot use {secret}: {fault}. Until then, the server shows {}.",
                if *has_earlier { "the last good certificate" } else { "the cluster's own certificate" }
            ),
            Self::Restore(cause) => write!(f, "spec.bootstrap.restore: {cause}."),
            Self::Upgrade { to, hold } => write!(f, "The upgrade to PostgreSQL {to} {hold}"),
        }
    }
}
