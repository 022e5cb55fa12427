//! Why the planner did not do something.

use pgkeel_common::reason::Reason;

use super::archiving::RepositoryError;
use super::upgrade::UpgradeWait;
use crate::kind::Kind;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Wait {
    #[error("{message}")]
    SpecRefused { message: String },
    /// What the operator remembers cannot be read, so it does nothing.
    #[error("{message}")]
    Unreadable { message: String },
    #[error("{message}")]
    ConfigTooLarge { message: String },
    #[error(
        "{kind} {name} exists and is not this cluster's, so it is left alone. Delete it, or give the \
         cluster another name."
    )]
    NameTaken { kind: Kind, name: String },
    #[error("spec.paused is true. Set it to false, and the operator will {next}.")]
    Paused { next: String },
    #[error("{kind} {name} is being deleted, and will then be made again.")]
    Terminating { kind: Kind, name: String },
    #[error(
        "Role {role:?} waits for its password. Put it, as text, in the key {key} of the Secret {secret}."
    )]
    Password { role: String, secret: String, key: String },
    /// More instances run than were asked for, because `needed` may hold the newest data.
    #[error(
        "More than {to} instances run, because {needed} may hold the newest data. They stop once an \
         instance that stays has taken over."
    )]
    ScaleDown { to: u16, needed: String },
    /// Admission could not be asked about a count that was written to the StatefulSet.
    #[error("The StatefulSet was scaled to {to}, and spec.replicas cannot follow yet: {cause}")]
    DirectScale { to: u16, cause: String },
    /// The dry run of this pod's successor failed.
    #[error("{pod} is left as it is, because the API server would not accept its successor: {}. Correct the \
         spec, or what refuses it.", .cause.trim_end_matches('.'))]
    PodRefused { pod: String, cause: String },
    #[error("The API server would not accept {pod}, so the pooler is left as it is: {}. Correct the spec, or what \
         refuses it.", .cause.trim_end_matches('.'))]
    PoolerPodRefused { pod: String, cause: String },
    #[error("The pooler is not started, because an agent from before poolers runs in {}. A PgOperation with \
         `restart: {{}}` brings today's.", .pods.join(", "))]
    PoolerNeedsAgent { pods: Vec<String> },
    #[error("{pod} is being resized in place to {amounts}: {detail}.")]
    Resize { pod: String, amounts: String, detail: String },
    /// The only instance's node cannot grant a resize.
    #[error(
        "{pod} cannot be resized on its node: {cause}. It is the only instance, so it is left running. \
         Lower spec.resources, or delete the pod to try another node."
    )]
    NoRoomToResize { pod: String, cause: String },
    /// Pods remain to be replaced or resized.
    #[error("Updating the pods one at a time, the primary last: {left} to go.")]
    Rollout { left: usize },
    #[error("Pods will be replaced when PgOperation {operation} has ended.")]
    RolloutBehindOperation { operation: String },
    /// The primary is due, and a standby lacks one of its logical slots.
    #[error("The primary is not replaced yet. {why}")]
    Slots { why: String },
    /// A restart did not apply these settings.
    #[error("{pod} needs a restart for {}, although it started after the last change of spec.parameters. \
         Delete the pod.", .settings.join(", "))]
    RestartDidNotHelp { pod: String, settings: Vec<String> },
    #[error("PVC {pvc} is growing to {size}. {}. {advice}", .detail.as_deref().unwrap_or("Its storage driver does that").trim_end_matches('.'))]
    VolumeGrowth { pvc: String, size: String, detail: Option<String>, advice: String },
    #[error("spec.tls.serverSecretRef: cannot use {secret}: {fault}. Until then, the server shows {}.", if *.has_earlier { "the last good certificate" } else { "the cluster's own certificate" })]
    Certificate { secret: String, fault: String, has_earlier: bool },
    #[error("spec.bootstrap.restore: {0}.")]
    Restore(RepositoryError),
    #[error("The upgrade to PostgreSQL {to} {hold}")]
    Upgrade { to: u32, hold: UpgradeWait },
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
            Self::PodRefused { .. } | Self::PoolerPodRefused { .. } => Reason::PodRefused,
            Self::PoolerNeedsAgent { .. } => Reason::PoolerNeedsAgent,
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
