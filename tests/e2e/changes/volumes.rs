//! Data outlives the objects around it, is never mistaken for another database's, and survives a full disk.

use super::*;

/// What a backup of a namespace holds, in an order in which each object's needs come before it.
const KINDS: [&str; 10] = [
    "pvc",
    "secret",
    "configmap",
    "serviceaccount",
    "role",
    "rolebinding",
    "service",
    "pdb",
    "pod",
    "statefulset",
];

/// A volume that is kept while its claim is deleted and made again.
struct Kept(String);

impl Kept {
    async fn from_claim(t: &Namespace, claim: &str) -> Result<Self> {
        let kept = Self(text(&t.get(Kind::CLAIM, claim).await?["spec"]["volumeName"]).to_owned());
        kept.patch(json!({"persistentVolumeReclaimPolicy": "Retain"})).await?;
        t.kubectl(&["delete", "pvc", claim]).await?;
        Ok(kept)
    }

    async fn reserve_for(&self, claim: &str) -> Result<()> {
        self.patch(json!({"claimRef": {"name": claim, "uid": null, "resourceVersion": null}})).await
    }

    /// Checks that the claim has it, and lets it go with that claim.
    async fn is_held_by(&self, t: &Namespace, claim: &str) -> Result<()> {
        assert_eq!(t.get(Kind::CLAIM, claim).await?["spec"]["volumeName"], self.0);
        self.patch(json!({"persistentVolumeReclaimPolicy": "Delete"})).await
    }

    async fn patch(&self, spec: Value) -> Result<()> {
        let patch = json!({"spec": spec}).to_string();
        kubectl(&["patch", "pv", &self.0, "--type=merge", "--patch", &patch]).await.map(drop)
    }
}

async fn delete_and_wait(cluster: &Cluster) -> Result<()> {
    let t = &cluster.namespace;
    t.delete(Kind::CLUSTER, &cluster.name).await?;
    eventually("its pods and its StatefulSet are gone", async || {
        ensure!(
            cluster.pods().await?.is_empty() && t.find(Kind::STATEFUL_SET, &cluster.name).await?.is_none()
        );
        Ok(())
    })
    .await
}

/// Every object of the cluster, as a restore creates it: with no UID, status, owner or assigned address.
async fn export(cluster: &Cluster) -> Result<Vec<Value>> {
    let selector = format!("--selector=pgkeel.dev/cluster={}", cluster.name);
    let list = cluster.namespace.kubectl(&["get", &KINDS.join(","), &selector, "--output=json"]).await?;
    let mut objects = items(&serde_json::from_str::<Value>(&list)?["items"]).to_vec();
    objects.push(cluster.get().await?);
    for object in &mut objects {
        let mut strip = json!({"status": null, "metadata": {"uid": null, "resourceVersion": null,
            "creationTimestamp": null, "generation": null, "ownerReferences": null, "managedFields": null}});
        match text(&object["kind"]) {
            "PersistentVolumeClaim" => strip["metadata"]["annotations"] = Value::Null,
            "Service" if object["spec"]["clusterIP"] != "None" => {
                strip["spec"] = json!({"clusterIP": null, "clusterIPs": null});
            }
            _ => {}
        }
        json_patch::merge(object, &strip);
    }
    Ok(objects)
}

/// Creates the objects in order. As a restore does, it skips those that exist by then.
async fn restore(t: &Namespace, objects: &[Value]) -> Result<()> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let output = t.try_kubectl(&["create", "--filename", "-"], &list.to_string()).await?;
    let harmless = |line: &str| line.starts_with("Warning:") || line.contains("(AlreadyExists)");
    ensure!(output.stderr.lines().all(harmless), "{}", output.stderr);
    Ok(())
}

#[derive(Clone, Copy, Debug)]
enum Order {
    ClusterLast,
    /// The operator makes what is missing, such as a leader record and passwords, before the old ones arrive.
    ClusterFirst,
    /// The pods start before their record and their Secret exist.
    WorkloadFirst,
}

#[test]
fn a_cluster_that_is_deleted_or_restored_from_an_export_finds_its_data_and_its_primary() {
    Test::new("restore").elections(5).run(async |t| is_restored(t, &[Order::ClusterFirst]).await);
}

#[test]
#[ignore = "repeats the test above: make soak-repeats"]
fn an_export_restores_in_the_other_orders_too() {
    Test::new("restores")
        .elections(7)
        .run(async |t| is_restored(t, &[Order::ClusterLast, Order::WorkloadFirst]).await);
}

async fn is_restored(t: &Namespace, orders: &[Order]) -> Result<()> {
    // An election waits one timeout for the last primary, and a busy lab can take longer to start it.
    let patient = || t.cluster("shop").replicas(2).spec(json!({"failover": {"timeoutSeconds": 15}}));
    let (shop, _, ledger) = patient().under_slow_ledger().await?;
    let system = "SELECT system_identifier FROM pg_control_system()";
    let (systems, password) = (everywhere(&shop, system).await?, shop.secret("app", "password").await?);
    let is_as_before = async || {
        let primary = shop.healthy().await?.primary;
        assert_eq!(everywhere(&shop, system).await?, systems);
        ledger.tally_at(&shop.app().await?).await?.whole()?;
        let owner = shop.get().await?["metadata"]["uid"].take();
        for (kind, suffix) in pgkeel_tests::objects::OWNED {
            let mut object = t.get(kind, &format!("shop{suffix}")).await?;
            assert_eq!(object["metadata"]["ownerReferences"][0]["uid"].take(), owner, "{object}");
        }
        Ok::<_, anyhow::Error>(primary)
    };

    delete_and_wait(&shop).await?;
    // The Service's address goes with it.
    ledger.stop();
    patient().create().await?;
    // The lowest ordinal wins a tie, so only another primary shows that the last one is remembered.
    if is_as_before().await? != "shop-1" {
        shop.switch_to("shop-1").await?;
    }
    assert_eq!(shop.secret("app", "password").await?, password);

    for order in orders {
        let mut objects = export(&shop).await?;
        delete_and_wait(&shop).await?;
        t.kubectl(&[
            "delete",
            &KINDS[1..].join(","),
            "--selector=pgkeel.dev/cluster=shop",
            "--ignore-not-found",
        ])
        .await?;
        let mut volumes = Vec::new();
        for claim in ["data-shop-0", "data-shop-1"] {
            let kept = Kept::from_claim(t, claim).await?;
            kept.reserve_for(claim).await?;
            volumes.push((kept, claim));
        }

        let first: &[&str] = match order {
            Order::ClusterLast => &[],
            Order::ClusterFirst => &["PgCluster"],
            Order::WorkloadFirst => &["PersistentVolumeClaim", "ServiceAccount", "StatefulSet"],
        };
        let early: Vec<_> = objects.extract_if(.., |object| first.contains(&text(&object["kind"]))).collect();
        if !early.is_empty() {
            restore(t, &early).await?;
            eventually("the pods exist", async || t.get(Kind::POD, "shop-1").await).await?;
        }
        restore(t, &objects).await?;
        assert_eq!(is_as_before().await.with_context(|| format!("{order:?}"))?, "shop-1", "{order:?}");
        for (kept, claim) in volumes {
            kept.is_held_by(t, claim).await?;
        }
    }
    Ok(())
}

#[test]
fn a_claim_that_holds_another_database_is_reported_and_neither_served_nor_erased() {
    Test::new("foreign").elections(1).run(async |t| {
        let (bank, (shop, roles, ledger)) =
            tokio::try_join!(t.cluster("bank").ready(), t.cluster("shop").under_slow_ledger())?;
        bank.psql("bank-0", "CREATE TABLE vault AS SELECT 7").await?;
        bank.edit_and_wait(json!({"replicas": 0})).await?;
        let volume = Kept::from_claim(t, "data-bank-0").await?;
        volume.reserve_for("data-shop-1").await?;

        shop.edit(json!({"replicas": 2})).await?;
        let stalled = shop.becomes("Stalled", true).await?;
        assert_eq!(stalled.reason, "ForeignData");
        assert!(stalled.message.contains("PVC data-shop-1 holds another database"), "{stalled:?}");
        consistently(Duration::from_secs(4), "it serves nobody", async || {
            ensure!(shop.exec("shop-1", &["pg_isready"]).await.is_err(), "PostgreSQL runs on it");
            ensure!(
                t.list(Kind::POD, "pgkeel.dev/role=replica").await?.is_empty(),
                "it is labelled a replica"
            );
            ledger.advances().await
        })
        .await?;

        // Given back, the volume still has its rows, and a new claim gets a copy of the right database.
        shop.edit_and_wait(json!({"replicas": 1})).await?;
        let volume = Kept::from_claim(t, "data-shop-1").await?;
        volume.reserve_for("data-bank-0").await?;
        bank.edit_and_wait(json!({"replicas": 1})).await?;
        assert_eq!(bank.psql("bank-0", "TABLE vault").await?, "7");
        volume.is_held_by(t, "data-bank-0").await?;
        delete_and_wait(&bank).await?;
        shop.edit(json!({"replicas": 2})).await?;
        assert_eq!(shop.recovers(ledger).await?.term, roles.term);
        Ok(())
    });
}

/// Takes all free space, and writes WAL until PostgreSQL has crashed and cannot start again.
async fn fill(shop: &Cluster) -> Result<()> {
    let script = r#"cat /dev/zero >>/pgdata/ballast
        while psql -c "SELECT pg_logical_emit_message(true, 'test', 'filler')" -c "SELECT pg_switch_wal()"; do :; done
        cat /dev/zero >>/pgdata/ballast"#;
    eventually("PostgreSQL is down for want of space", async || {
        let full =
            shop.exec("shop-0", &["sh", "-c", script]).await.err().context("the volume never filled")?;
        ensure!(format!("{full:#}").contains("No space left"), "{full:#}");
        shop.becomes("Available", false).await?;
        consistently(Duration::from_secs(3), "it stays down", async || {
            ensure!(shop.psql("shop-0", "SELECT 1").await.is_err(), "it answers");
            Ok(())
        })
        .await
    })
    .await?;
    let cause = shop.not_ready_because("DiskFull").await?;
    ensure!(cause.contains("data-shop-0") && cause.contains("spec.storage.size"), "{cause}");
    Ok(())
}

#[test]
fn a_full_volume_is_reported_and_grows_while_postgres_is_down_whether_hibernated_or_not() {
    Test::new("full").run(async |t| {
        let (shop, _, ledger) =
            t.cluster("shop").spec(json!({"storage": {"size": "128Mi"}})).under_slow_ledger().await?;
        let grow = async |size: &str| {
            shop.edit(json!({"storage": {"size": size}})).await?;
            eventually("the claim has grown", async || {
                let status = t.get(Kind::CLAIM, "data-shop-0").await?["status"].take();
                ensure!(status["capacity"]["storage"] == size, "{status}");
                Ok(())
            })
            .await
        };
        fill(&shop).await?;
        shop.edit(json!({"replicas": 0})).await?;
        hibernated(&shop).await?;
        grow("256Mi").await?;
        shop.edit(json!({"replicas": 1})).await?;
        shop.healthy().await?;
        ledger.verify().await?;

        fill(&shop).await?;
        grow("384Mi").await?;
        shop.recovers(ledger).await.map(drop)
    });
}

#[test]
fn a_cluster_with_no_data_heals_once_its_class_its_major_and_its_locale_are_corrected() {
    Test::new("corrected").run(async |t| {
        let (major, locale) = (settings()?.major, |name| json!({"initdb": {"locale": name}}));
        let other = if major == 18 { 17 } else { 18 };
        let mistaken = json!({"image": settings()?.image(other), "storage": {"storageClassName": "standrad"},
            "bootstrap": locale("xx_XX")});
        let shop = t.cluster("shop").replicas(2).spec(mistaken).create().await?;
        shop.not_ready_because("Unschedulable").await?;
        shop.edit(json!({"storage": {"storageClassName": "standard"}})).await?;
        shop.not_ready_because("InitialiseFailed").await?;
        // What a restore or an init script leaves when it fails late.
        let leftover = format!("mkdir -p /pgdata/{other} && echo {other} >/pgdata/{other}/PG_VERSION");
        shop.exec("shop-1", &["sh", "-c", &leftover]).await?;
        shop.edit_and_wait(json!({"image": settings()?.image(major), "bootstrap": locale("C")})).await?;
        assert!(shop.psql("shop-1", "SHOW server_version_num").await?.starts_with(&major.to_string()));
        let refusal =
            shop.edit(json!({"bootstrap": locale("POSIX")})).await.err().context("it has data now")?;
        ensure!(format!("{refusal:#}").contains("spec.bootstrap.initdb.locale"), "{refusal:#}");
        Ok(())
    });
}

#[test]
fn a_slot_holds_over_a_quarter_of_an_empty_volume_and_gives_way_on_one_that_fills() {
    Test::new("budget").run(async |t| {
        let small = t.cluster("shop").spec(json!({"storage": {"size": "512Mi"}}));
        let (shop, _, ledger) = small.under_slow_ledger().await?;
        let admin = shop.superuser().await?;
        let state = async || {
            admin.value("SELECT wal_status FROM pg_replication_slots WHERE slot_name = 'idle'").await
        };
        let limits_are = async |megabytes: std::ops::Range<u32>| {
            let sum = "SELECT sum(setting::int) FROM pg_settings \
                WHERE name IN ('max_wal_size', 'max_slot_wal_keep_size')";
            eventually(&format!("WAL may take {megabytes:?} MB"), async || {
                let sum = admin.value(sum).await?.parse()?;
                ensure!(megabytes.contains(&sum), "it may take {sum}");
                Ok(())
            })
            .await
        };

        // The lab has no shared file system, so the agent is told of a PVC that is smaller than this one.
        shop.edit(json!({"paused": true})).await?;
        let mut config: Value = serde_json::from_str(&shop.secret("agent", "config.json").await?)?;
        assert_eq!(std::mem::replace(&mut config["volumeBytes"]["0"], json!(256 << 20)), 512 << 20);
        t.patch(Kind::SECRET, "shop-agent", json!({"stringData": {"config.json": config.to_string()}}))
            .await?;
        limits_are(128..200).await?;
        shop.edit(json!({"paused": false})).await?;
        limits_are(350..400).await?;

        admin.query("SELECT pg_create_physical_replication_slot('idle', true)").await?;
        shop.write_wal(12, &[] as &[&str]).await?;
        admin.query("CHECKPOINT").await?;
        assert_eq!(state().await?, "extended");

        shop.exec("shop-0", &["sh", "-c", "head -c 240M /dev/zero >/pgdata/ballast"]).await?;
        eventually("the slot is given up with no more WAL written", async || {
            ensure!(state().await? == "lost");
            Ok(())
        })
        .await?;
        shop.exec("shop-0", &["sh", "-c", "head -c 80M /dev/zero >>/pgdata/ballast"]).await?;
        limits_are(0..128).await?;
        admin.query("SELECT pg_drop_replication_slot('idle')").await?;
        admin.query("SELECT pg_create_physical_replication_slot('idle', true)").await?;
        shop.write_wal(20, &[] as &[&str]).await?;
        assert_eq!(state().await?, "lost");
        shop.recovers(ledger).await.map(drop)
    });
}
