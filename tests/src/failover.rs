//! What the failover tests look at: the leader record, the agents' reports, and operations.

use anyhow::{Context, Result, ensure};
use pgkeel_common::{
    agent::{ElectionSummary, REPORT_ANNOTATION, Report, record},
    names::Names,
};
use pgkeel_protocol::{MAX_VOTERS, Member, Record, Term};
use serde_json::{Value, json};

use crate::{
    cluster::{Builder, Cluster, Condition},
    ledger::Ledger,
    namespace::{Kind, items, text},
    process::Container,
    sql::{Endpoint, Route},
    wait::eventually,
};

/// Who is who in a healthy cluster.
#[derive(Clone, Debug)]
pub struct Roles {
    pub term: Term,
    pub primary: String,
    pub standbys: Vec<String>,
    pub voters: Vec<String>,
}

impl Builder {
    /// Creates the cluster, waits until it is healthy, and starts a ledger.
    pub async fn under_ledger(self) -> Result<(Cluster, Roles, Ledger)> {
        self.under(Ledger::start).await
    }

    /// The same, with a ledger that writes at a fifth of the rate.
    pub async fn under_slow_ledger(self) -> Result<(Cluster, Roles, Ledger)> {
        self.under(Ledger::start_slow).await
    }

    async fn under(
        self,
        start: impl AsyncFnOnce(Endpoint) -> Result<Ledger>,
    ) -> Result<(Cluster, Roles, Ledger)> {
        let cluster = self.create().await?;
        let roles = cluster.healthy().await?;
        let ledger = start(cluster.app().await?).await?;
        Ok((cluster, roles, ledger))
    }
}

impl Cluster {
    /// Waits until it is healthy, and starts a ledger.
    pub async fn healthy_under_ledger(&self) -> Result<(Roles, Ledger)> {
        Ok((self.healthy().await?, self.ledger().await?))
    }

    pub async fn record(&self) -> Result<Record> {
        let map = self.namespace.get(Kind::CONFIG_MAP, &Names(&self.name).leader_record()).await?;
        record::read(&serde_json::from_value(map)?)?.context("the record is empty")
    }

    pub fn pod_of(&self, member: Member) -> String {
        Names(&self.name).pod(member.ordinal)
    }

    pub async fn report(&self, pod: &str) -> Result<Report> {
        let object = self.namespace.get(Kind::POD, pod).await?;
        let report = object["metadata"]["annotations"][REPORT_ANNOTATION].as_str();
        Ok(serde_json::from_str(report.with_context(|| format!("{pod} has not reported"))?)?)
    }

    /// Waits until the pod's database container runs.
    pub async fn container(&self, pod: &str) -> Result<Container> {
        eventually(&format!("{pod} runs"), async || Container::of(&self.namespace, pod).await).await
    }

    /// The role `app` at a pod's present address, from that pod's own node.
    pub async fn beside(&self, pod: &str) -> Result<Endpoint> {
        let address = (self.container(pod).await?.ip, 5432).into();
        Ok(Endpoint { route: Route::From { host: self.node_of(pod).await?, address }, ..self.app().await? })
    }

    /// Waits until the record names a primary in a later term than `term`. It needs no operator.
    pub async fn successor(&self, term: Term) -> Result<String> {
        eventually(&format!("{} has a primary after term {term}", self.name), async || {
            let record = self.record().await?;
            let primary = record.primary().filter(|_| record.term > term);
            Ok(self.pod_of(primary.with_context(|| format!("{record:?}"))?))
        })
        .await
    }

    /// Waits until the record lists exactly these voters.
    pub async fn voters_become(&self, pods: &[&str]) -> Result<()> {
        eventually(&format!("the voters are {pods:?}"), async || {
            let voters: Vec<_> =
                self.record().await?.voters.iter().map(|voter| self.pod_of(*voter)).collect();
            ensure!(voters == pods, "they are {voters:?}");
            Ok(())
        })
        .await
    }

    /// Waits until a condition is false, with a message that names one of the pods.
    pub async fn blames(&self, condition: &str, pods: &[&str]) -> Result<Condition> {
        eventually(&format!("{condition} is false, and names one of {pods:?}"), async || {
            let found = self.condition(condition).await?;
            ensure!(!found.holds && pods.iter().any(|pod| found.message.contains(pod)), "{found:?}");
            Ok(found)
        })
        .await
    }

    /// Waits until the record, status and PostgreSQL itself agree that all is well.
    ///
    /// Status alone would not do: just after a fault it has not yet heard of it.
    pub async fn healthy(&self) -> Result<Roles> {
        eventually(&format!("{} is healthy", self.name), async || self.roles().await).await
    }

    async fn roles(&self) -> Result<Roles> {
        let object = self.get().await?;
        let ready = Condition::of(&object, "Ready")?;
        ensure!(ready.holds, "{ready:?}");
        let (record, status, pods) = (self.record().await?, &object["status"], self.pods().await?);
        let primary =
            self.pod_of(record.primary().with_context(|| format!("an election is open: {record:?}"))?);
        ensure!(
            status["primary"] == primary && status["term"] == record.term.0,
            "{status} trails {record:?}"
        );
        ensure!(object["spec"]["replicas"] == pods.len(), "there are {} pods", pods.len());
        ensure!(
            pods.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()),
            "a pod is being deleted"
        );

        let (leader, standbys): (Vec<_>, Vec<_>) =
            pods.iter().partition(|pod| pod["metadata"]["name"] == primary);
        let leader = leader.first().context("the primary has no pod")?;
        let elsewhere =
            standbys.iter().filter(|pod| pod["spec"]["nodeName"] != leader["spec"]["nodeName"]).count();
        let due = MAX_VOTERS.min(if elsewhere > 0 { elsewhere } else { standbys.len() });
        let voters: Vec<_> = record.voters.iter().map(|voter| self.pod_of(*voter)).collect();
        ensure!(voters.len() == due, "the voters are {voters:?}, and should be {due}");
        let shown = items(&status["instances"]).iter().filter(|instance| instance["voter"] == true);
        ensure!(shown.map(|instance| text(&instance["name"])).eq(&voters), "{status} trails {voters:?}");

        let standbys: Vec<_> = standbys.iter().map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect();
        let session = self.superuser().await?.connect().await?;
        let address = session.value("select host(inet_server_addr())").await?;
        ensure!(leader["status"]["podIP"] == address, "the Service leads to {address}, not to {primary}");
        self.replayed_by(&session, &standbys).await?;
        ensure!(self.record().await? == record, "the record is changing");
        Ok(Roles { term: record.term, primary, standbys, voters })
    }

    /// Creates a PgOperation, such as `{"switchover": {}}`, and returns its name.
    pub async fn request(&self, mut action: Value) -> Result<String> {
        action["cluster"] = json!(self.name);
        let operation = json!({"apiVersion": "pgkeel.dev/v1", "kind": "PgOperation",
            "metadata": {"generateName": format!("{}-", self.name)}, "spec": action});
        Ok(text(&self.namespace.post(Kind::OPERATION, &operation).await?["metadata"]["name"]).to_owned())
    }

    /// The action that rebuilds an instance's present copy.
    pub async fn rebuild_of(&self, pod: &str) -> Result<Value> {
        let status = self.status().await?;
        let instance = items(&status["instances"]).iter().find(|instance| instance["name"] == pod);
        let id = instance.and_then(|instance| instance["id"].as_str());
        Ok(
            json!({"rebuild": {"instance": pod, "id": id.with_context(|| format!("{pod} has no id in {status}"))?}}),
        )
    }

    /// Waits until an operation has ended. The condition holds if it is `Complete`, and not if `Failed`.
    pub async fn outcome(&self, operation: &str) -> Result<Condition> {
        eventually(&format!("{operation} has ended"), async || {
            let object = self.namespace.get(Kind::OPERATION, operation).await?;
            let ended = |kind| Condition::of(&object, kind).ok().filter(|condition| condition.holds);
            let failed = ended("Failed").map(|failed| Condition { holds: false, ..failed });
            ended("Complete").or(failed).with_context(|| object["status"].to_string())
        })
        .await
    }

    /// Switches over to a standby, and waits until the cluster is healthy under it.
    pub async fn switch_to(&self, pod: &str) -> Result<Roles> {
        let outcome = self.outcome(&self.request(json!({"switchover": {"instance": pod}})).await?).await?;
        ensure!(outcome.holds, "the switchover failed: {outcome:?}");
        let roles = self.healthy().await?;
        ensure!(roles.primary == pod, "{} leads after a switchover to {pod}", roles.primary);
        Ok(roles)
    }

    /// The winner's account of the election of a term, and the message of that election's Event.
    pub async fn election(&self, winner: &str, term: Term) -> Result<(ElectionSummary, String)> {
        eventually(&format!("the election of term {term} has an Event"), async || {
            let summary =
                self.report(winner).await?.elections.into_iter().find(|election| election.term == term);
            let summary = summary.with_context(|| format!("{winner} does not report it"))?;
            let events = self.namespace.events(&self.name).await?;
            let mut messages = events.iter().map(|event| text(&event["message"]));
            let message = messages.rfind(|message| message.contains(winner) && names_term(message, term));
            Ok((summary, message.context("no Event names the winner and the term")?.to_owned()))
        })
        .await
    }
}

fn names_term(message: &str, term: Term) -> bool {
    let words: Vec<_> = message.split(|letter: char| !letter.is_alphanumeric()).collect();
    words.windows(2).any(|pair| pair[0].eq_ignore_ascii_case("term") && pair[1] == term.to_string())
}
