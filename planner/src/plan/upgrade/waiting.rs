//! What an upgrade is waiting for.

use derive_more::Display;
use pgkeel_common::agent::upgrade::Downtime;
use pgkeel_common::reason::Reason;

/// As text, it completes a sentence about the upgrade.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub enum UpgradeWait {
    #[display("is checked against the running cluster. Raise spec.replicas.")]
    Hibernated,
    #[display("is being rehearsed while the cluster serves. Then every instance stops, and pg_upgrade runs.")]
    Checking,
    #[display(
        "has failed its check, and nothing was stopped. It goes ahead once this is fixed: {}.",
        _0.trim_end_matches('.')
    )]
    CheckFailed(String),
    /// The upgrade stops the cluster, so every instance must be healthy and idle first.
    #[display("waits until every instance is healthy, and no operation or backup is running.{}", expecting(*_0))]
    Busy(Option<Downtime>),
    /// A sentence on the base backup that it waits for.
    #[display("waits for a base backup. {_0}{}", expecting(*_1))]
    Backup(String, Option<Downtime>),
    #[display("has stopped the instances for pg_upgrade. Reverting the spec goes back.{}", expecting(*_0))]
    Converting(Option<Downtime>),
    #[display("is starting the new primary.")]
    Starting,
    #[display("is going back, as soon as the new pods have stopped.")]
    Returning,
    #[display("has failed, and the cluster went back to its old data. To try again, revert spec.image and \
         change it once more. The cause: {}.", _0.trim_end_matches('.'))]
    Failed(String),
    #[display(
        "is committed, and cannot be reverted. The new primary is refreshing the planner's statistics."
    )]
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

    /// The upgrade to the major `to` as a pending change, with how far its preparation has come.
    pub fn before_window(&self, to: u32) -> String {
        let state = match self {
            Self::Checking => " Its check is running.".to_owned(),
            Self::Backup(state, downtime) => format!(" {state}{}", expecting(*downtime)),
            Self::Busy(downtime) => expecting(*downtime),
            _ => String::new(),
        };
        format!("The upgrade to PostgreSQL {to}, with any edit of parameters, resources and pod.{state}")
    }

    pub fn needs_intervention(&self) -> bool {
        matches!(self, Self::Hibernated | Self::CheckFailed(_) | Self::Failed(_))
    }
}

/// The downtime estimate, as a sentence to append.
pub fn expecting(downtime: Option<Downtime>) -> String {
    downtime.map(|downtime| format!(" {downtime}")).unwrap_or_default()
}
