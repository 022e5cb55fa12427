//! The logical replication slots, as the primary reports them.

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::agent::slots::{LostSlot, SlotsReport};
use pgkeel_common::api::SlotStatus;
use pgkeel_common::reason::Reason;

use super::ConditionState;
use crate::event::Event;
use crate::event::observed::MAX_EVENT_AGE;
use crate::snapshot::ClusterSnapshot;

pub fn list(snapshot: &ClusterSnapshot) -> Vec<SlotStatus> {
    let slots = snapshot.topology.slots().into_iter().flat_map(|report| &report.slots);
    slots
        .map(|slot| SlotStatus {
            name: slot.name.clone(),
            database: slot.database.clone(),
            survives_failover: slot.survives_failover,
        })
        .collect()
}

/// `None` if there is no slot to speak of.
pub(super) fn protected(snapshot: &ClusterSnapshot) -> Option<ConditionState> {
    let report @ SlotsReport { slots, omitted, lost, .. } = snapshot.topology.slots()?;
    let losses: Vec<_> = lost.iter().filter(|loss| !loss.resolved).map(describe).collect();
    Some(if !losses.is_empty() {
        ConditionState::no(Reason::SlotLost, losses.join(" "))
    } else if slots.is_empty() {
        return None;
    } else if *omitted > 0 {
        let message =
            format!("Only the {} oldest logical slots are copied. Drop {omitted} slots.", slots.len());
        ConditionState::no(Reason::TooManySlots, message)
    } else if let Some(message) = report.delays_handover(|_| true) {
        ConditionState::no(Reason::CopyingSlots, message)
    } else if slots.iter().all(|slot| slot.survives_failover) {
        ConditionState::yes(Reason::SlotsCopied, "Every standby has a copy of every logical slot.")
    } else {
        ConditionState::no(
            Reason::NoStandby,
            "No standby could take over, so the logical slots are only on the primary.",
        )
    })
}

/// One Event for each recent loss, even if its consumer has made a new slot at once.
pub fn events(snapshot: &ClusterSnapshot, now: Timestamp) -> Vec<Event> {
    let lost = snapshot.topology.slots().into_iter().flat_map(|report| &report.lost);
    lost.filter(|loss| now.duration_since(loss.at.0).abs() < MAX_EVENT_AGE)
        .map(|loss| Event::warning(Reason::SlotLost, describe(loss), format!("{} {}", loss.name, loss.at.0)))
        .collect()
}

fn describe(LostSlot { name, cause, .. }: &LostSlot) -> String {
    format!(
        "The logical slot {name} is lost, because {cause}. Its consumer has missed changes: create the slot again, \
         and copy the data again."
    )
}

#[cfg(test)]
mod tests {
    use pgkeel_common::agent::slots::SlotReport;
    use pgkeel_common::conditions::{self, READY, SLOTS_PROTECTED};
    use serde_json::json;

    use super::*;
    use crate::fixture::{Sim, deleted};

    fn with_slot(missing_on: &[&str]) -> Option<SlotsReport> {
        let slot = SlotReport {
            name: "feed".into(),
            database: "app".into(),
            survives_failover: missing_on.is_empty(),
            missing_on: missing_on.iter().map(|&pod| pod.into()).collect(),
        };
        Some(SlotsReport { slots: vec![slot], ..SlotsReport::default() })
    }

    fn says(sim: &Sim, type_: &str) -> Option<String> {
        let status = sim.status();
        conditions::find(&status.conditions, type_)
            .map(|it| format!("{} {}: {}", it.status, it.reason, it.message))
    }

    #[test]
    fn status_shows_each_slot_and_a_loss_gets_a_condition_and_an_event() {
        let mut sim = Sim::healthy(json!({}));
        assert_eq!(says(&sim, SLOTS_PROTECTED), None);
        sim.report(0).slots = with_slot(&["shop-2"]);
        let shown = json!([{"name": "feed", "database": "app", "survivesFailover": false}]);
        assert_eq!(json!(sim.status().slots), shown);
        let copying = "False CopyingSlots: The logical slot feed is being copied to shop-2.";
        assert_eq!(says(&sim, SLOTS_PROTECTED).unwrap(), copying);

        for (resolved, said) in [(false, "False SlotLost: The logical slot old"), (true, "True SlotsCopied")]
        {
            let loss =
                LostSlot { name: "old".into(), cause: "no".into(), at: conditions::time(sim.now), resolved };
            sim.report(0).slots = with_slot(&[]).map(|report| SlotsReport { lost: vec![loss], ..report });
            assert!(says(&sim, SLOTS_PROTECTED).unwrap().starts_with(said));
            assert!(
                matches!(&events(&sim.snapshot, sim.now)[..], [event] if event.warning && event.reason == Reason::SlotLost)
            );
        }
        assert_eq!(events(&sim.snapshot, sim.now + MAX_EVENT_AGE), []);
    }

    #[test]
    fn a_rollout_leaves_the_primary_until_the_standbys_have_its_slots() {
        let mut sim = Sim::healthy(json!({}));
        sim.edit(json!({"image": "postgres:17.9"}));
        for pod in ["shop-2", "shop-1"] {
            sim.report(0).slots = with_slot(&["shop-1"]);
            assert_eq!(deleted(&sim.settle()), [pod]);
            sim.run_pods();
        }
        sim.report(0).slots = with_slot(&["shop-1"]);
        assert!(deleted(&sim.settle()).is_empty());
        assert!(says(&sim, READY).unwrap().starts_with("False CopyingSlots"));
        sim.report(0).slots = with_slot(&[]);
        assert_eq!(deleted(&sim.settle()), ["shop-0"]);
    }
}
