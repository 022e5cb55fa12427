//! What the manager makes of a PostgreSQL or a disk that fails.

use pgkeel_common::{
    agent::{CorrectionKind, Problem},
    reason::Reason,
};

use super::Driver;

impl Driver {
    pub(super) fn note_rewound_copy_failed(&self) {
        if self.machine.stored().rewindable {
            self.context.postgres.rewinds.failed(self.machine.member().id);
        }
    }

    pub(super) fn note_failure(&self, what: &str) {
        let message = format!("PostgreSQL on {} {what}.", self.context.cluster.me.pod());
        self.context.postgres.note_event(CorrectionKind::PostgresFailed, &message);
    }

    /// What keeps a new client from being served, whatever the agent's own session can do.
    pub(super) fn faults(&self) -> Vec<Problem> {
        let me = &self.context.cluster.me;
        let of_disk = self.context.postgres.disk_health.borrow().problem(&me.names().claim(me.ordinal));
        let of_login = self.workers.samples.borrow().login_error.as_ref().map(|error| Problem {
            reason: Reason::PostgresFailing,
            message: format!("PostgreSQL cannot start a session: {error}"),
        });
        of_disk.into_iter().chain(of_login).collect()
    }
}
