//! One cluster under random edits, and the check that it has done what they asked.

use pgkeel_common::quantity::Quantity;
use pgkeel_tests::{consumer::Consumer, images, ledger::Ledger, prelude::*};
use tokio::time::sleep;

use crate::{
    edits::{Edit, Mistake},
    inject::Timeline,
};

const INVALID: u16 = 422;

pub struct Edited {
    pub cluster: Cluster,
    ledger: Ledger,
    consumer: Consumer,
    /// The transactions that were prepared, each of which inserts its number.
    prepared: Vec<u32>,
    attempts: u32,
    storage_mib: u32,
    image: String,
}

impl Edited {
    pub async fn create(t: &Namespace, name: &str) -> Result<Self> {
        let (image, storage_mib) = (images::minors()?.older, 1024);
        let spec = json!({"image": image, "postgresVersion": 17, "storage": {"size": format!("{storage_mib}Mi")},
            "resources": {"requests": {"cpu": "50m", "memory": "256Mi"}},
            "parameters": {"work_mem": "4MB", "max_connections": 100, "wal_level": "logical",
                "max_prepared_transactions": 8, "max_locks_per_transaction": 64},
            "pod": {"env": [{"name": "TURN", "value": "first"}]}});
        let cluster = t.cluster(name).replicas(3).spec(spec).ready().await?;
        cluster.app().await?.query("CREATE TABLE prepared (number int)").await?;
        cluster.create_slot("cdc").await?;
        cluster.protects(&["cdc"]).await?;
        let (consumer, (_, ledger)) =
            (Consumer::start(&cluster, "cdc").await?, cluster.healthy_under_ledger().await?);
        Ok(Self { cluster, ledger, consumer, prepared: Vec::new(), attempts: 0, storage_mib, image })
    }

    pub async fn make(&mut self, edit: Edit, timeline: &Timeline) -> Result<()> {
        let spec = match edit {
            Edit::Replicas(count) => json!({"replicas": count}),
            Edit::ScaleStatefulSet(count) => {
                return self.send(Kind::STATEFUL_SET, json!({"replicas": count}), timeline).await;
            }
            Edit::Minor { newer } => {
                let minors = images::minors()?;
                self.image = if newer { minors.newer } else { minors.older };
                json!({"image": self.image})
            }
            Edit::Cpu(cpu) => json!({"resources": {"requests": {"cpu": cpu}}}),
            Edit::Memory(memory) => json!({"resources": {"requests": {"memory": memory}}}),
            Edit::WorkMem(value) => json!({"parameters": {"work_mem": value}}),
            Edit::MaxConnections(value) => json!({"parameters": {"max_connections": value}}),
            Edit::Limits { prepared, locks } => {
                json!({"parameters": {"max_prepared_transactions": prepared, "max_locks_per_transaction": locks}})
            }
            Edit::RemoveWhilePrepared => {
                self.attempts += 1;
                let number = self.attempts;
                let prepare =
                    format!("INSERT INTO prepared VALUES ({number}); PREPARE TRANSACTION '{number}'");
                if self.attempt(&prepare, timeline).await {
                    self.prepared.push(number);
                }
                json!({"parameters": {"max_prepared_transactions": null}})
            }
            Edit::Sql(sql) => {
                self.attempt(&format!("{sql}; COMMIT"), timeline).await;
                return Ok(());
            }
            Edit::Env(value) => json!({"pod": {"env": [{"name": "TURN", "value": value.to_string()}]}}),
            Edit::Durability(durability) => json!({"durability": durability}),
            Edit::Grow => {
                self.storage_mib += 64;
                json!({"storage": {"size": format!("{}Mi", self.storage_mib)}})
            }
            Edit::Mistake(mistake, length) => {
                let (wrong, right) = self.mistake(mistake)?;
                self.send(Kind::CLUSTER, wrong, timeline).await?;
                sleep(length).await;
                right
            }
        };
        self.send(Kind::CLUSTER, spec, timeline).await
    }

    /// Says whether it succeeded. It may not: the cluster can be down or hibernated.
    async fn attempt(&self, sql: &str, timeline: &Timeline) -> bool {
        let run = async {
            self.cluster.admin().await?.connect().await?.commit(&format!("BEGIN READ WRITE; {sql}")).await
        };
        let outcome = run.await.map_err(|error| format!("{error:#}"));
        timeline.note(format_args!("{} {sql}: {outcome:?}", self.cluster.name));
        outcome.is_ok()
    }

    async fn commit_prepared(&self) -> Result<()> {
        let session = self.cluster.admin().await?.connect().await?;
        session.query("SET default_transaction_read_only = off").await?;
        for gid in session.query("SELECT gid FROM pg_prepared_xacts").await?.concat() {
            session.commit(&format!("COMMIT PREPARED '{gid}'")).await?;
        }
        Ok(())
    }

    /// The edit, and the one that takes it back.
    fn mistake(&self, mistake: Mistake) -> Result<(Value, Value)> {
        let image = |image: &str| json!({"image": image});
        let node = |selector: Value| json!({"pod": {"nodeSelector": selector}});
        let library = |name: Value| json!({"parameters": {"shared_preload_libraries": name}});
        let level = |level: Value| json!({"parameters": {"wal_level": level}});
        Ok(match mistake {
            Mistake::MissingImage => (image(&images::missing()?), image(&self.image)),
            Mistake::HiddenMajor => (image(&images::hidden_major()?), image(&self.image)),
            Mistake::NoSuchNode => (node(json!({"no": "such"})), node(Value::Null)),
            Mistake::MissingLibrary => (library(json!("no_such")), library(Value::Null)),
            Mistake::NoWalLevel => (level(Value::Null), level(json!("logical"))),
            Mistake::Pause => (json!({"paused": true}), json!({"paused": false})),
        })
    }

    /// Repeats it through an outage of the API server or the webhook.
    async fn send(&self, kind: Kind, spec: Value, timeline: &Timeline) -> Result<()> {
        let Cluster { namespace, name } = &self.cluster;
        let about = if kind == Kind::CLUSTER { "PgCluster" } else { "StatefulSet" };
        let refusal = eventually(&format!("{about} {name} takes {spec}"), async || {
            let Err(error) = namespace.patch(kind, name, json!({"spec": spec})).await else {
                return Ok(None);
            };
            match error.downcast_ref() {
                // The one pair of these edits that admission must refuse is Required with one instance.
                Some(kube::Error::Api(no))
                    if no.code == INVALID && no.message.contains("needs a standby") =>
                {
                    Ok(Some(no.message.clone()))
                }
                _ => Err(error),
            }
        })
        .await?;
        timeline.note(format_args!("{about} {name} {spec}: {}", refusal.as_deref().unwrap_or("accepted")));
        Ok(())
    }

    /// Waits until the cluster is ready, and checks that its spec is in force and that no commit is lost.
    pub async fn converges(&self, timeline: &Timeline) -> Result<()> {
        let (cluster, t) = (&self.cluster, &self.cluster.namespace);
        let spec = eventually("its spec is in force", async || {
            let object = cluster.get().await?;
            let (spec, ready) = (&object["spec"], Condition::of(&object, "Ready")?);
            if spec["replicas"] != 0 {
                self.commit_prepared().await.with_context(|| format!("{ready:?}"))?;
            }
            ensure!(ready.holds, "{ready:?}");
            let set = t.get(Kind::STATEFUL_SET, &cluster.name).await?;
            let (count, strategy) = (&set["spec"]["replicas"], &set["spec"]["updateStrategy"]["type"]);
            ensure!(
                *count == spec["replicas"] && strategy == "RollingUpdate",
                "the StatefulSet has {count}, {strategy}"
            );
            let pods = cluster.pods().await?;
            ensure!(spec["replicas"] == pods.len(), "there are {} pods", pods.len());
            for pod in &pods {
                self.follows(pod, spec).await.with_context(|| pod["metadata"]["name"].to_string())?;
            }
            Ok(spec.clone())
        })
        .await?;
        if spec["replicas"] != 0 {
            cluster.healthy().await?;
            self.ledger.verify().await?;
            self.consumer.has_every_row().await?;
        }
        timeline.note(format_args!("{} is ready with {spec}", cluster.name));
        Ok(())
    }

    async fn follows(&self, pod: &Value, spec: &Value) -> Result<()> {
        let (name, container) = (text(&pod["metadata"]["name"]), &pod["spec"]["containers"][0]);
        ensure!(container["image"] == spec["image"], "its image is {}", container["image"]);
        ensure!(items(&container["env"]).contains(&spec["pod"]["env"][0]), "its variable is out of date");
        ensure!(pod["spec"]["nodeSelector"].is_null(), "it has a node selector");
        let claim = self.cluster.namespace.get(Kind::CLAIM, &format!("data-{name}")).await?;
        let (has, wants) = (&container["resources"]["requests"], &spec["resources"]["requests"]);
        for (found, wanted) in [
            (&has["cpu"], &wants["cpu"]),
            (&has["memory"], &wants["memory"]),
            (&claim["status"]["capacity"]["storage"], &spec["storage"]["size"]),
        ] {
            ensure!(
                text(found).parse::<Quantity>()? == text(wanted).parse()?,
                "it has {found}, not {wanted}"
            );
        }
        let sql = "SELECT current_setting('work_mem'), current_setting('max_connections'), \
            current_setting('max_locks_per_transaction'), current_setting('max_prepared_transactions')";
        let found = self.cluster.direct("app", name).await?.query(sql).await?.concat();
        let number = |name: &str| spec["parameters"][name].as_u64().unwrap_or(0).to_string();
        let limits =
            ["max_connections", "max_locks_per_transaction", "max_prepared_transactions"].map(number);
        let wanted = [&[text(&spec["parameters"]["work_mem"]).to_owned()][..], &limits].concat();
        ensure!(found == wanted, "its settings are {found:?}, not {wanted:?}");
        Ok(())
    }

    /// Wakes the cluster, and checks the rows of every instance.
    pub async fn finish(&self) -> Result<()> {
        self.cluster.edit(json!({"replicas": 3})).await?;
        eventually("every prepared transaction is committed", async || self.commit_prepared().await).await?;
        self.cluster.healthy().await?;
        let commits = self.ledger.verify().await?.acknowledged;
        self.ledger.stop();
        self.consumer.has_every_row().await?;
        let admin = self.cluster.admin().await?;
        let committed = admin.query("TABLE prepared").await?.concat();
        ensure!(
            self.prepared.iter().all(|it| committed.contains(&it.to_string())),
            "{committed:?} of {:?}",
            self.prepared
        );
        // The checks below are no sessions of pgkeel's.
        admin
            .query(
                "BEGIN READ WRITE; ALTER ROLE postgres RESET ALL; ALTER DATABASE postgres RESET ALL; COMMIT",
            )
            .await?;
        let roles = self.cluster.agrees().await?;
        self.cluster.amcheck(&roles).await?;
        let (name, term) = (&self.cluster.name, roles.term);
        println!(
            "{name}: term {term}, {commits} commits acknowledged, none lost or missed by the consumer, {} prepared, equal \
             rows, pg_amcheck clean",
            self.prepared.len()
        );
        Ok(())
    }
}
