//! The next step, from memory and a view. The rules for every instance are here, in order of urgency.

mod election;
mod lost_record;
mod primary;
mod quorum;
mod restore;
mod standby;
mod voters;

pub(crate) use self::{
    primary::has_resigned,
    standby::{has_lost_primary, must_rebuild},
};

use crate::{
    Cause, Data, Lead, Record, Seen, Stored,
    ha::{Decision, Health, Machine, Server, Step, View, Wait},
};

pub(crate) fn decide(machine: &Machine, view: &View) -> Decision {
    let instance = Instance { machine, view };
    let writable = matches!(machine.server, Server::Promoting | Server::Primary);
    if writable && instance.is_deposed() {
        return Step::Stop.into();
    }
    if let Some(data) = machine.built {
        return instance.store(|stored| (stored.data, stored.rewindable) = (data, false));
    }
    if let Seen::Holds(record) = &view.record {
        if instance.is_foreign_to(record) {
            let wait = || lost_record::or_wait(instance, record, Wait::ForeignData);
            return instance
                .stop_or_leave()
                .or_else(|| restore::adopt(instance, record))
                .unwrap_or_else(wait);
        }
        if instance.accepts(record) {
            return instance.store(|stored| {
                // No rewind leads to another database.
                stored.rewindable &= !instance.remembers_another_database(record);
                stored.record = Some(record.clone());
                stored.enlisting = false;
            });
        }
    }
    if !writable && restore::hears_of_switch(instance) {
        return instance.stop_or_leave().unwrap_or(Wait::Record.into());
    }
    if machine.server == Server::Standby && view.postgres == Health::Hung {
        return Step::Stop.into();
    }
    lost_record::reopen(instance).unwrap_or_else(|| lost_record::explain(instance, by_record(instance)))
}

fn by_record(instance: Instance) -> Decision {
    let Some(record) = instance.machine.record() else {
        return instance.leave().unwrap_or(Wait::Record.into());
    };
    let leads = record.primary() == Some(instance.machine.member());
    if !leads && instance.is_forced_from(record) && instance.can_write() {
        return Step::Write(record.open(Cause::Forced, None, Some(instance.machine.ordinal))).into();
    }
    match record.lead {
        Lead::Primary(_) if leads => primary::decide(instance, record),
        Lead::Primary(primary) => standby::decide(instance, record, primary),
        Lead::Election(election) => election::decide(instance, record, election),
    }
}

#[derive(Clone, Copy)]
struct Instance<'a> {
    machine: &'a Machine,
    view: &'a View,
}

impl Instance<'_> {
    /// Whether anyone knows of a term after the one that this instance leads.
    fn is_deposed(self) -> bool {
        let Some(ours) = self.machine.record() else { return true };
        let newer = |system, term| system == ours.system && term > ours.term;
        ours.primary() != Some(self.machine.member())
            || self.view.peers.iter().any(|peer| newer(peer.beat.system, peer.beat.term))
            || matches!(&self.view.record, Seen::Holds(record) if record.term > ours.term && record.follows(ours))
    }

    fn is_foreign_to(self, record: &Record) -> bool {
        matches!((self.machine.stored.data, record.system), (Data::Complete(ours), Some(theirs)) if ours != theirs)
    }

    fn accepts(self, record: &Record) -> bool {
        // Without data, what it remembers of another database is worth nothing.
        self.machine.record().is_none_or(|ours| record.follows(ours))
            || self.remembers_another_database(record)
    }

    fn remembers_another_database(self, record: &Record) -> bool {
        let ours = self.machine.record().and_then(|ours| ours.system);
        ours.zip(record.system).is_some_and(|(ours, theirs)| ours != theirs)
    }

    fn is_forced_from(self, record: &Record) -> bool {
        self.machine.stored.data.is_complete()
            && self.view.leaving.is_none()
            && self.view.policy.forced_failover.is_some_and(|request| {
                request.term == record.term && request.target == Some(self.machine.ordinal)
            })
    }

    /// Writes are derived from the stored record, so they may replace only that very record.
    fn can_write(self) -> bool {
        matches!(&self.view.record, Seen::Holds(record) if Some(record) == self.machine.record())
    }

    fn write(self, record: Record) -> Decision {
        if self.can_write() { Step::Write(record).into() } else { Wait::Record.into() }
    }

    /// Whether `record` is what this instance's own last write returned. A read never shows that.
    fn is_settled(self, record: &Record) -> bool {
        self.machine.settled == Some(record.serial)
    }

    fn store(self, change: impl FnOnce(&mut Stored)) -> Decision {
        let mut stored = self.machine.stored.clone();
        change(&mut stored);
        Step::Store(stored).into()
    }

    fn stop(self) -> Option<Decision> {
        (self.machine.server != Server::Stopped).then(|| Step::Stop.into())
    }

    /// The way out, if the agent was asked to stop.
    fn leave(self) -> Option<Decision> {
        self.view.leaving.map(|_| self.stop().unwrap_or(Step::Exit.into()))
    }

    fn stop_or_leave(self) -> Option<Decision> {
        self.stop().or_else(|| self.leave())
    }
}
