//! Every reason that pgkeel gives in a condition, or that an agent reports.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! reasons {
    ($($name:ident,)*) => {
        /// Stored and shown as its name, so a variant is never renamed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Reason {
            $($name,)*
            /// One that this release does not know.
            #[serde(other)]
            Unknown,
        }

        impl Reason {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                    Self::Unknown => "Unknown",
                }
            }

            /// Reads the reason of a condition.
            pub fn from_name(name: &str) -> Self {
                match name {
                    $(stringify!($name) => Self::$name,)*
                    _ => Self::Unknown,
                }
            }
        }
    };
}

reasons! {
    AlreadyPrimary,
    Applying,
    ArchiveAmbiguous,
    ArchiveBroken,
    ArchiveLagging,
    Archiving,
    ArchivingFailed,
    Asynchronous,
    AwaitingCopies,
    AwaitingInstances,
    BackupFailed,
    BackupMissing,
    BadHba,
    BadSetting,
    BaseBackupFailed,
    BucketMissing,
    CannotStart,
    CertificateUntrusted,
    CertificateUnusable,
    ChangingDurability,
    ChoosingVoters,
    ClaimMissing,
    CloneFailed,
    ClusterNotFound,
    CollationChanged,
    ConfigTooLarge,
    Configuring,
    CopyingSlots,
    CrashLoop,
    CredentialsMissing,
    CredentialsRefused,
    Current,
    Damaged,
    DataLost,
    DatabaseFailed,
    DeadlineExceeded,
    DiskFailed,
    DiskFull,
    DiskStalled,
    Electing,
    ExtensionFailed,
    FailedOver,
    FailoverDisabled,
    FailoverRefused,
    FolderMissing,
    Following,
    ForeignArchive,
    ForeignData,
    GrowingVolumes,
    Hibernated,
    IdChanged,
    Idle,
    ImagePullFailed,
    Inconclusive,
    InitialiseFailed,
    InstanceCloning,
    InstanceIsPrimary,
    InstanceNotFound,
    InstanceRewinding,
    InstanceStarting,
    InstanceStopping,
    Interrupted,
    InvalidSettings,
    InvalidSpec,
    Isolated,
    JobFailed,
    LimitReached,
    LockedOut,
    Measured,
    MixedData,
    Mounting,
    NameTaken,
    NearlyFull,
    NewerFormat,
    NoBaseBackup,
    NoPrimary,
    NoRoomToResize,
    NoStandby,
    NoneNearlyFull,
    NotConfigured,
    NotDelivered,
    NotStalled,
    NothingToPromote,
    ObjectConflict,
    ObjectDamaged,
    ObjectMissing,
    ObjectTerminating,
    OlderAgent,
    OtherInstanceWon,
    Overtaken,
    OwnData,
    PasswordMissing,
    Paused,
    PodRefused,
    PostgresFailing,
    PrimaryNotReady,
    PrimaryResumed,
    PrimaryServing,
    PrimaryUnreachable,
    Promoting,
    PromotionBlocked,
    Provisioned,
    Queued,
    Ready,
    Rebuilt,
    RecordLost,
    RecordUnreadable,
    RecordUnwritable,
    ReindexFailed,
    Reindexing,
    RepositoryFailed,
    RepositoryFull,
    RepositoryUnavailable,
    RepositoryUnreachable,
    Resizing,
    RestartPending,
    Restarted,
    RestoreFailed,
    RestoreWaiting,
    Restoring,
    RetentionFailed,
    RoleFailed,
    RollingOut,
    ScalingDown,
    SecretMissing,
    SecretUnreadable,
    SettingInUse,
    SingleInstance,
    SlotLost,
    SlotsCopied,
    Sound,
    SourceDiverged,
    SourceFailed,
    SourceNotStreaming,
    SourceOtherDatabase,
    SourceRefused,
    SourceSecretUnusable,
    SourceUnreachable,
    SourceUntrusted,
    SourceUnusable,
    SourceWalGone,
    SourceWrongMajor,
    Standby,
    StandbyLost,
    StandbyNotStreaming,
    Starting,
    StateUnreadable,
    StepFailed,
    Stored,
    SwitchedOver,
    Synchronous,
    TablespaceInUse,
    TargetUnreachable,
    TermChanged,
    TooManySlots,
    Unschedulable,
    UpgradeBlocked,
    UpgradeCheckFailed,
    UpgradeChecking,
    UpgradeFailed,
    UpgradeReverting,
    UpgradeWaiting,
    Upgrading,
    Vacuumed,
    Verifying,
    VolumeUnusable,
    WalGone,
    WalNotArchived,
    WriteFailed,
    WriteRefused,
    WrongMajor,
}

impl AsRef<str> for Reason {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// By name, so that the order of the variants affects nothing.
impl Ord for Reason {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl PartialOrd for Reason {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A Kubernetes condition holds its reason as a string.
impl PartialEq<Reason> for String {
    fn eq(&self, reason: &Reason) -> bool {
        self == reason.as_str()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_reason_is_stored_as_its_name_and_a_newer_one_is_unknown() {
        assert_eq!(json!(Reason::DiskFull), "DiskFull");
        for (name, reason) in [("DiskFull", Reason::DiskFull), ("AddedLater", Reason::Unknown)] {
            assert_eq!((from_value(json!(name)).ok(), Reason::from_name(name)), (Some(reason), reason));
        }
    }
}
