//! Tells a PostgreSQL that is late because it has too much to do from one that hangs. Another would be just as late.

use super::{
    disk_health::DiskProgress,
    process_titles::{self, Title},
};
use crate::{
    postgres::Postgres,
    process::{Backend, RunState},
};

/// So many processes wait for a CPU that any of them may hold a lock that our session needs.
const CROWD: usize = 4;

#[derive(Default)]
pub struct Overload(DiskProgress);

impl Overload {
    pub fn is_cause(&mut self, postgres: &Postgres) -> bool {
        if !postgres.is_running() || postgres.disk_health.borrow().is_faulty() {
            return false;
        }
        let disk_works = self.0.works(postgres);
        process_titles::backends(postgres).is_ok_and(|backends| is_overloaded(&backends, disk_works))
    }
}

fn is_overloaded(backends: &[Backend], disk_works: bool) -> bool {
    let those = |state| backends.iter().filter(move |backend| backend.state == state);
    // The postmaster has no title, and our sessions are local.
    let is_awaited = |backend: &Backend| match Title::of(backend) {
        Title::Session(session) => session.is_local,
        _ => !backend.title.starts_with("postgres: "),
    };
    let lacks_cpu = those(RunState::Runnable).count() >= CROWD || those(RunState::Runnable).any(is_awaited);
    let lacks_disk = disk_works && those(RunState::Blocked).next().is_some();
    // We pause the checkpointer ourselves.
    those(RunState::Stopped).all(|backend| Title::of(backend) == Title::Checkpointer)
        && (lacks_cpu || lacks_disk)
}

#[cfg(test)]
mod tests {
    use rustix::process::Pid;

    use super::{RunState::*, *};

    const CLIENT: &str = "postgres: shop-0: app app 10.0.0.1(5) UPDATE";
    const OURS: &str = "postgres: shop-0: postgres postgres [local] SELECT";

    fn judged(processes: &[(&str, RunState)], disk_works: bool) -> bool {
        let backend = |&(title, state): &(&str, _)| Backend { pid: Pid::INIT, title: title.into(), state };
        is_overloaded(&processes.iter().map(backend).collect::<Vec<_>>(), disk_works)
    }

    #[test]
    fn waiting_for_a_cpu_or_for_a_disk_that_works_is_no_hang() {
        assert!(judged(&[(CLIENT, Runnable); 90], false));
        assert!(judged(&[(OURS, Runnable)], false));
        assert!(judged(&[(OURS, Sleeping), (CLIENT, Blocked)], true));
        assert!(judged(&[("postgres: shop-0: checkpointer ", Stopped), (CLIENT, Blocked)], true));
    }

    #[test]
    fn one_long_query_a_disk_that_stands_still_and_a_frozen_process_excuse_nothing() {
        assert!(!judged(&[(OURS, Sleeping), (CLIENT, Runnable)], true));
        assert!(!judged(&[(OURS, Blocked)], false));
        assert!(!judged(&[("postgres -D /pgdata/17", Stopped), (OURS, Runnable)], true));
    }
}
