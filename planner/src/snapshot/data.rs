//! Whether the volumes hold data that an edit must respect.

use pgkeel_common::agent::State;
use pgkeel_common::annotations::Data;
use pgkeel_common::pvc::has_volume;
use pgkeel_common::reason::Reason;
use pgkeel_protocol::{Cause, Term};

use crate::snapshot::ClusterSnapshot;
use crate::snapshot::topology::Instance;

impl ClusterSnapshot {
    /// When in doubt the answer is [`Data::Present`]. No answer erases a volume: an agent that finds data of another
    /// major only refuses to start.
    pub fn data(&self) -> Data {
        let instances = || self.topology.instances.values();
        let all = |test: fn(&Instance) -> bool| instances().next().is_some() && instances().all(test);

        if self.is_upgrading()
            || self.topology.record_fault.is_some()
            || instances().any(|instance| instance.ready)
        {
            return Data::Present;
        }
        let had_data = self.topology.system().is_some();
        // A PVC without our label is not observed, so the lack of any counts only before the first data.
        let no_volume = !self.pvcs.iter().any(has_volume) && (!self.pvcs.is_empty() || !had_data);
        let is_new = self.topology.election_cause() == Some(Cause::NewCluster);
        let found_empty = match self.topology.record {
            Some(_) => !had_data && (is_new || self.topology.follows()),
            None => all(|it| it.report.as_ref().is_none_or(|report| report.term == Term::default())),
        };
        if no_volume || found_empty || all(|it| it.running && it.reports(Reason::DataLost).is_some()) {
            Data::Absent
        } else if all(|it| {
            it.state() == Some(State::Blocked)
                && it.problem().is_some_and(|it| it.reason == Reason::WrongMajor)
        }) {
            Data::OtherMajor
        } else {
            Data::Present
        }
    }
}
