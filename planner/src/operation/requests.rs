//! What the operations that have started ask of the cluster's own controller, and through it of the agents.

use pgkeel_common::agent::in_place::InPlaceRequest;
use pgkeel_common::agent::{Job, Request, Task};
use pgkeel_common::api::{Action, PgOperation};
use pgkeel_common::names::Names;
use pgkeel_protocol::Member;

use super::journal::{Journal, Start};
use super::{is_disruptive, is_open};
use crate::task::{Journal as _, age};

#[derive(Debug, Default, PartialEq)]
pub struct Requests {
    pub switchover: Option<Request>,
    pub forced_failover: Option<Request>,
    pub rebuild: Option<Member>,
    pub job: Option<Job>,
    pub in_place: Option<InPlaceRequest>,
    /// The UIDs of the pods that a restart wants replaced.
    pub restart: Vec<String>,
}

impl Requests {
    /// Of two of one kind, the one for the later term counts, and then the newer one.
    pub fn of(operations: &[PgOperation], names: Names) -> Self {
        let mut started: Vec<_> = started(operations).collect();
        started.sort_by_key(|(operation, _, start)| (start.term, age(*operation)));
        let mut requests = Self::default();
        for (operation, action, Start { term, pods, restore, .. }) in started {
            let towards = |name: &str| names.ordinal(name).map(|it| Request { term, target: Some(it) });
            let job = |task| operation.metadata.uid.clone().map(|uid| Job { uid, term, task });
            match action {
                Action::Restart => requests.restart.extend(pods),
                Action::Switchover(switchover) => {
                    let any = Some(Request { term, target: None });
                    requests.switchover = switchover.instance.as_deref().map_or(any, towards);
                }
                Action::Failover(failover) => requests.forced_failover = towards(&failover.instance),
                Action::Rebuild(rebuild) => {
                    let copy = names.ordinal(&rebuild.instance).zip(rebuild.id.parse().ok());
                    requests.rebuild = copy.map(|(ordinal, id)| Member { ordinal, id });
                }
                Action::Restore(_) => requests.in_place = restore,
                Action::Vacuum(vacuum) => requests.job = job(Task::Vacuum(vacuum.clone())),
                Action::Benchmark(benchmark) => requests.job = job(Task::Benchmark(benchmark.clone())),
            }
        }
        requests
    }
}

/// The operations that a rollout waits for. A restart is carried out by the rollout itself.
pub fn running(operations: &[PgOperation]) -> impl Iterator<Item = &PgOperation> {
    started(operations)
        .filter(|(_, action, _)| is_disruptive(*action) && *action != Action::Restart)
        .map(|(operation, ..)| operation)
}

fn started(operations: &[PgOperation]) -> impl Iterator<Item = (&PgOperation, Action<'_>, Start)> {
    let open = operations.iter().filter(|operation| is_open(operation));
    open.filter_map(|operation| Some((operation, operation.spec.action()?, Journal::of(operation).start?)))
}
