//! How far an upgrade has come. It is on the StatefulSet, so it changes in one write with the count and the template.

use pgkeel_protocol::{Member, SystemId};
use serde::{Deserialize, Serialize};

use crate::agent::upgrade::InitdbOptions;
use crate::api::PgClusterSpec;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub version: u32,
    pub to: u32,
    /// A digest of the fields that the upgrade applies. Another one begins it again.
    pub target: String,
    /// How often it has gone back by itself, to try again.
    pub retries: u32,
    pub stage: UpgradeStage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UpgradeStage {
    /// The old major serves. A fault stays while the check is repeated.
    Checking { fault: Option<String> },
    /// No instance runs. Times are in seconds since 1970.
    Converting { shape: InitdbOptions, since: i64 },
    /// The pods have the new major, and the instance with the converted data may commit at any moment.
    Starting { handover: Conversion, since: i64 },
    /// Those pods are stopping, after which the leader record tells for certain whether it has.
    Returning { handover: Conversion, setback: Option<RollbackCause>, since: i64 },
    /// The old major serves again.
    Failed { cause: String },
    /// It is committed.
    Finishing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conversion {
    pub last: Member,
    /// The old database.
    pub system: SystemId,
    /// The spec that it ran with.
    pub before: Box<PgClusterSpec>,
}

/// Why an upgrade goes back by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RollbackCause {
    pub cause: String,
    /// Whether another try may well succeed.
    pub passes: bool,
}

impl RollbackCause {
    pub fn passing(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), passes: true }
    }

    pub fn lasting(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), passes: false }
    }
}

impl Journal {
    pub fn at(&self, stage: UpgradeStage) -> Self {
        Self { stage, ..self.clone() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::released::FIRST;

    #[test]
    fn released_journals_of_upgrades_open_whole() {
        let journals = FIRST.open("upgrade-journal", |text| {
            let metadata =
                serde_json::from_value(json!({"annotations": {"pgkeel.dev/upgrade": text}})).unwrap();
            crate::annotations::UPGRADE.read(Some(&metadata)).unwrap().unwrap().unwrap()
        });
        let failed = &journals["failed"];
        assert_eq!((failed.to, failed.target.as_str(), failed.retries), (18, "56a7a8c39ad2d6e9", 2));
        assert_eq!(failed.stage, UpgradeStage::Failed { cause: "shop-0 did not start".into() });

        let stage = |name: &str| journals[name].stage.clone();
        assert!(
            matches!(stage("checking"), UpgradeStage::Checking { fault: Some(fault) } if fault.contains("reg*"))
        );
        let UpgradeStage::Converting { shape, since } = stage("converting") else { panic!("another stage") };
        assert_eq!((shape.checksums, shape.segment_megabytes, since), (true, 16, 1_798_747_978));
        let UpgradeStage::Starting { handover, .. } = stage("starting") else { panic!("another stage") };
        assert_eq!(handover.last.id.to_string(), "5f75cf88607b7fb7");
        assert_eq!(
            (handover.system, handover.before.image.0.as_str()),
            (SystemId(7725563544923361298), "lab.local/postgres:17")
        );
        assert!(matches!(stage("returning"), UpgradeStage::Returning { setback: None, .. }));
        assert!(matches!(
            stage("setback"),
            UpgradeStage::Returning { setback: Some(RollbackCause { passes: true, .. }), .. }
        ));
        assert_eq!(stage("finishing"), UpgradeStage::Finishing);
    }
}
