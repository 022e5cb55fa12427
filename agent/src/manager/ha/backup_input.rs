//! What the thread for backups is told in a tick.

use std::collections::BTreeMap;

use pgkeel_common::agent::Config;
use pgkeel_protocol::{Ordinal, Stance, ha::Step};

use super::Tick;
use crate::{
    backup::{BackupInput, BackupStatus, PostgresRole},
    peers::Heard,
};

impl Tick<'_> {
    pub fn backup_input(
        &self,
        config: &Config,
        backup_status: BackupStatus,
        heard: &BTreeMap<Ordinal, Heard>,
    ) -> BackupInput {
        let (own, view, role) = (self.own, &self.observed.view, self.role());
        // What an instance said in another term may be about WAL that was given up.
        let said_by = |ordinal: Ordinal| {
            if ordinal == own.member.ordinal {
                return Some((&backup_status.archive_progress, &backup_status.primary_request));
            }
            let message = &heard.get(&ordinal)?.message;
            (message.beat.term == own.term && message.beat.system == own.system)
                .then_some((&message.archive_progress, &message.primary_request))
        };
        let order = config.archiving.as_ref().and_then(|archiving| archiving.order.as_ref());
        BackupInput {
            archiving: config.archiving.clone(),
            role,
            stopping: own.leaving || matches!(self.step, Some(Step::StepDown(_) | Step::Stop)),
            last_to_leave: own.leaving && view.peers.iter().all(|peer| peer.beat.leaving),
            primary_request: order.and_then(|order| {
                said_by(order.instance)?.1.clone().filter(|primary_request| primary_request.order == order.id)
            }),
            archive_progress: role.and_then(|role| said_by(role.primary)?.0.clone()),
        }
    }

    fn role(&self) -> Option<PostgresRole> {
        let primary = self.machine.record()?.primary()?;
        let leads = primary == self.own.member;
        let stance = if leads { Stance::Primary } else { Stance::Following };
        (self.own.stance == stance).then_some(PostgresRole {
            term: self.own.term,
            primary: primary.ordinal,
            leads,
        })
    }
}
