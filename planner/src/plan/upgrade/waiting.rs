//! What an upgrade is waiting for.

use std::fmt;

use pgkeel_common::agent::upgrade::Downtime;
use pgkeel_common::reason::Reason;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpgradeWait {
    Hibernated,
    Checking,
    CheckFailed(String),
    /// The upgrade stops the cluster, so every instance must be healthy and idle first.
    Busy(Option<Downtime>),
    /// A sentence on the base backup that it waits for.
    Backup(String, Option<Downtime>),
    Converting(Option<Downtime>),
    Starting,
    Returning,
    Failed(String),
    Finishing,
}

impl UpgradeWait {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Hibernated | Self::Busy(_) | Self::Backup(..) => Reason::UpgradeWaiting,
            Self::Checking => Reason::UpgradeChecking,
            Self::CheckFailed(_) => Reason::UpgradeCheckFailed,
            Self::Converting(_) | Self::Starting | Self::Finishing => Reason::Upgrading,
            Self::Returning => Reason::UpgradeReverting,
            Self::Failed(_) => Reason::UpgradeFailed,
        }
    }

    pub fn needs_intervention(&self) -> bool {
        matches!(self, Self::Hibernated | Self::CheckFailed(_) | Self::Failed(_))
    }
}

/// The downtime estimate, as a sentence to append.
pub fn expecting(downtime: Option<Downtime>) -> String {
    downtime.map(|downtime| format!(" {downtime}")).unwrap_or_default()
}

/// Completes a sentence about the upgrade.
impl fmt::Display for UpgradeWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hibernated => f.write_str("is checked against the running cluster. Raise spec.replicas."),
            Self::Checking => f.write_str(
                "is being rehearsed while the cluster serves. Then every instance stops, and pg_upgrade runs.",
            ),
            Self::CheckFailed(cause) => write!(
                f,
                "has failed its check, and nothing was stopped. It goes ahead once this is fixed: {}.",
                cause.trim_end_matches('.')
            ),
            Self::Busy(downtime) => write!(
                f,
                "waits until every instance is healthy, and no operation or backup is running.{}",
                expecting(*downtime)
            ),
            Self::Backup(state, downtime) => write!(f, "waits for a base backup. {state}{}", expecting(*downtime)),
            Self::Converting(downtime) => write!(
                f,
                "has stopped the instances for pg_upgrade. Reverting the spec goes back.{}",
                expecting(*downtime)
            ),
            Self::Starting => f.write_str("is starting the new primary."),
            Self::Returning => f.write_str("is going back, as soon as the new pods have stopped."),
            Self::Failed(cause) => write!(
                f,
                "has failed, and the cluster went back to its old data. To try again, revert spec.image and \
                 change it once more. The cause: {}.",
                cause.trim_end_matches('.')
            ),
            Self::Finishing => f.write_str(
                "is committed, and cannot be reverted. The new primary is refreshing the planner's statistics.",
            ),
        }
    }
}
