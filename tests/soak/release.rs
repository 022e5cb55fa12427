//! From the last release to today's build, with databases that serve and back up throughout.

use std::path::{Path, PathBuf};

use pgkeel_tests::{
    backup::Backup,
    bucket::{BUCKET, Bucket},
    command,
    consumer::Consumer,
    failover::Roles,
    installation::{NAMESPACE, OPERATOR, RELEASE, WEBHOOK},
    lab::lab,
    ledger::Ledger,
    local::program,
    prelude::*,
};

const AGENT: &str = "pgkeel-agent";

#[derive(clap::Args)]
pub struct Released {
    /// The released source tree
    source: PathBuf,
    /// The binaries that were built from it
    binaries: PathBuf,
}

/// What the released agents left in the repository.
struct Stored {
    /// A time after the physical backup, and after the last row of `before_release`.
    time: String,
    rows: String,
}

const ROWS: &str = "SELECT count(*) || ' ' || sum(number) FROM before_release";

pub async fn run(t: &Namespace, released: &Released) -> Result<()> {
    let (old_agent, new_agent) = (released.binaries.join(AGENT), program(AGENT)?);
    ensure!(std::fs::read(&old_agent)? != std::fs::read(&new_agent)?, "the agent is still the released one");
    install(released).await?;

    let bucket = Bucket::secure(t).await?;
    let backup = json!({"backup": {"repository": bucket.repository(), "archiveTimeoutSeconds": 2}});
    let create =
        |name, replicas| t.cluster(name).spread(replicas).on_disk().spec(backup.clone()).under_ledger();
    let ((shop, _, ledger), (solo, _, solo_ledger)) = tokio::try_join!(create("shop", 3), create("solo", 1))?;
    let (feed, consumer, feed_ledger) = with_failover_slot(t).await?;
    let stored = back_up(&shop).await?;
    solo.back_up("solo").await?;
    Backup::named(t, "solo").is_found("Sound", "pg_amcheck").await?;
    assert_eq!((running(&shop, &old_agent).await?.len(), running(&solo, &old_agent).await?.len()), (3, 1));
    println!("the release serves three clusters, and has backed two up");

    let before = (shop.lives().await?, solo.lives().await?);
    installation::install(&[]).await?;
    tokio::try_join!(installation::settled(OPERATOR), installation::settled(WEBHOOK))?;
    for cluster in [&shop, &solo] {
        assert_eq!(cluster.becomes("AgentCurrent", false).await?.reason, "OlderAgent");
        cluster.healthy().await?;
    }
    t.rest().await?;
    t.stays_quiet(Duration::from_secs(30)).await?;
    assert_eq!((shop.lives().await?, solo.lives().await?), before);
    tokio::try_join!(ledger.verify(), solo_ledger.verify())?;
    println!("the chart is today's: no pod was replaced, and no PostgreSQL restarted");

    let new = replace_one_standby(&shop).await?;
    assert_eq!(running(&shop, &new_agent).await?, [new.as_str()]);
    fail_over_both_ways(&shop, &new, &ledger).await?;
    assert_eq!(running(&shop, &old_agent).await?.len(), 2);
    println!("mixed agents fail over, from a released one to today's and back");

    shop.edit(json!({"paused": false})).await?;
    for (cluster, ledger, count) in [(&shop, ledger, 3), (&solo, solo_ledger, 1), (&feed, feed_ledger, 2)] {
        cluster.healthy().await?;
        let restart = cluster.outcome(&cluster.request(json!({"restart": {}})).await?).await?;
        assert!(restart.holds, "{restart:?}");
        cluster.becomes("AgentCurrent", true).await?;
        assert_eq!(running(cluster, &new_agent).await?.len(), count);
        let commits = ledger.verify().await?.acknowledged;
        cluster.amcheck(&cluster.recovers(ledger).await?).await?;
        println!(
            "a restart has moved {} to today's agent: {commits} commits acknowledged, none lost",
            cluster.name
        );
    }

    feed.protects(&["cdc"]).await?;
    feed.switch_to(&feed.standbys().await?[0]).await?;
    feed.ledger().await?.verify().await?;
    consumer.has_every_row().await?;
    println!("a slot that the release kept in sync has come through the restart, and a switchover after it");

    restore(&shop, &stored, &new_agent).await?;
    println!(
        "today's agent verifies the released backup, and restores it to a time, to the end and from its dump"
    );

    share_archive(&shop, &bucket, &old_agent).await?;
    println!(
        "an increment beside the released backup restores, and the release refuses to read that archive"
    );
    Ok(())
}

async fn install(released: &Released) -> Result<()> {
    let (dockerfile, chart) = (released.source.join("Dockerfile"), released.source.join("charts/pgkeel"));
    let image = lab(&["build", &released.binaries.to_string_lossy(), &dockerfile.to_string_lossy()]).await?;
    let (repository, tag) = image.split_once(':').context("the image has no tag")?;
    let values = format!("--set=image.repository={repository},image.tag={tag}");
    installation::uninstall().await?;
    helm(&["install", RELEASE, &chart.to_string_lossy(), "--namespace", NAMESPACE, "--wait", &values])
        .await?;
    tokio::try_join!(installation::settled(OPERATOR), installation::settled(WEBHOOK)).map(drop)
}

/// The one kind of logical slot that the release kept through a change of primary.
async fn with_failover_slot(t: &Namespace) -> Result<(Cluster, Consumer, Ledger)> {
    let feed =
        t.cluster("feed").spread(2).spec(json!({"parameters": {"wal_level": "logical"}})).create().await?;
    let standby = feed.healthy().await?.standbys.remove(0);
    let create = "SELECT pg_create_logical_replication_slot('cdc', 'test_decoding', failover => true)";
    feed.consumer().await?.query(create).await?;
    let (consumer, ledger) = (Consumer::start(&feed, "cdc").await?, feed.ledger().await?);
    eventually("the standby has a lasting copy of the slot", async || {
        let synced = "SELECT slot_name FROM pg_replication_slots WHERE synced AND NOT temporary";
        feed.direct("superuser", &standby).await?.value(synced).await
    })
    .await?;
    Ok((feed, consumer, ledger))
}

async fn back_up(shop: &Cluster) -> Result<Stored> {
    let app = shop.app().await?;
    app.query("CREATE TABLE before_release AS SELECT generate_series(1, 1000) number").await?;
    shop.back_up("physical").await?;
    app.query("INSERT INTO before_release SELECT generate_series(1001, 2000)").await?;
    shop.request_backup("dump", "Dump").await?.completes().await?;
    let stored = Stored { time: app.value("SELECT clock_timestamp()").await?, rows: app.value(ROWS).await? };
    app.query("DELETE FROM before_release WHERE number > 10").await?;
    shop.archives_all().await?;
    for name in ["physical", "dump"] {
        Backup::named(&shop.namespace, name).is_found("Sound", "").await?;
    }
    Ok(stored)
}

/// The pods whose first process is this binary.
async fn running(cluster: &Cluster, agent: &Path) -> Result<Vec<String>> {
    let mut pods = Vec::new();
    for pod in cluster.uids().await?.into_keys() {
        if cluster.container(&pod).await?.first()?.runs(agent)? {
            pods.push(pod);
        }
    }
    Ok(pods)
}

/// Begins a restart, and pauses the cluster after its first pod. Returns that pod.
async fn replace_one_standby(shop: &Cluster) -> Result<String> {
    let (t, roles, before) = (&shop.namespace, shop.healthy().await?, shop.uids().await?);
    let hold = async |finalizers: Value| {
        for pod in &roles.standbys {
            t.patch(Kind::POD, pod, json!({"metadata": {"finalizers": finalizers}})).await?;
        }
        anyhow::Ok(())
    };
    hold(json!(["pgkeel.dev/test"])).await?;
    let restart = shop.request(json!({"restart": {}})).await?;
    let first = eventually("a standby is on its way out", async || {
        let leaving =
            shop.pods().await?.into_iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_string());
        Ok(text(&leaving.context("none is")?["metadata"]["name"]).to_owned())
    })
    .await?;
    shop.edit(json!({"paused": true})).await?;
    eventually("the operator has seen the pause", async || shop.condition("Ready").await).await?;
    t.delete(Kind::OPERATION, &restart).await?;
    hold(Value::Null).await?;
    eventually("it has a new pod", async || {
        ensure!(shop.uids().await?.get(&first).is_some_and(|uid| *uid != before[&first]), "it has not");
        Ok(())
    })
    .await?;
    shop.voters_become(&roles.standbys.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    Ok(first)
}

async fn fail_over_both_ways(shop: &Cluster, new: &str, ledger: &Ledger) -> Result<()> {
    let Roles { term, primary, standbys, .. } = led_with_two_voters(shop).await?;
    // A standby that lacks commits cannot win.
    let other = standbys.iter().find(|pod| *pod != new).context("no standby is on the released agent")?;
    let network = shop.container(other).await?.network()?;
    network.block_replication().await?;
    shop.voters_become(&[new]).await?;
    ledger.advances().await?;
    let outage = shop.take_down(&primary).await?;
    assert_eq!(shop.successor(term).await?, new);
    network.heal().await?;
    outage.end().await?;
    ledger.verify().await?;

    let term = led_with_two_voters(shop).await?.term;
    let outage = shop.take_down(new).await?;
    assert_ne!(shop.successor(term).await?, new);
    outage.end().await?;
    ledger.verify().await?;
    led_with_two_voters(shop).await.map(drop)
}

/// A paused cluster is never `Ready`, so this asks the leader record and PostgreSQL.
async fn led_with_two_voters(shop: &Cluster) -> Result<Roles> {
    eventually("both standbys stream and vote", async || {
        let record = shop.record().await?;
        let voters: Vec<_> = record.voters.iter().map(|voter| shop.pod_of(*voter)).collect();
        ensure!(voters.len() == 2, "{record:?}");
        shop.replayed_by(&shop.superuser().await?.connect().await?, &voters).await?;
        let primary = shop.pod_of(record.primary().context("an election is open")?);
        Ok(Roles { term: record.term, primary, standbys: voters.clone(), voters })
    })
    .await
}

async fn restore(shop: &Cluster, stored: &Stored, new_agent: &Path) -> Result<()> {
    let t = &shop.namespace;
    shop.archives_all().await?;
    let commits = shop.app().await?.value("SELECT count(*) FROM ledger").await?;
    let physical = json!({"name": "physical"});
    for (name, restore, query, expected) in [
        ("to-time", json!({"backupRef": physical, "targetTime": stored.time}), ROWS, &stored.rows),
        ("from-dump", json!({"backupRef": {"name": "dump"}}), ROWS, &stored.rows),
        // It begins with the released backup, and goes on through WAL and timelines of both agents.
        ("to-end", json!({"backupRef": physical}), "SELECT count(*) FROM ledger", &commits),
    ] {
        let copy = t.cluster(name).spec(json!({"bootstrap": {"restore": restore}})).create().await?;
        copy.healthy().await?;
        assert_eq!(running(&copy, new_agent).await?.len(), 1);
        assert_eq!(copy.app().await?.value(query).await?, *expected, "{name}");
    }

    let backup = Backup::named(t, "physical");
    backup.verify_again("today").await?;
    eventually("a new verification begins", async || {
        ensure!(!t.list(Kind::POD, "pgkeel.dev/verifies").await?.is_empty(), "it has no pod");
        Ok(())
    })
    .await?;
    eventually("it has ended", async || {
        ensure!(t.list(Kind::POD, "pgkeel.dev/verifies").await?.is_empty(), "its pod is still there");
        Ok(())
    })
    .await?;
    backup.is_found("Sound", "pg_amcheck").await
}

/// The released agent prunes only what it has read whole, so it can remove no parent.
async fn share_archive(shop: &Cluster, bucket: &Bucket, old_agent: &Path) -> Result<()> {
    for (name, method) in [("full", "Physical"), ("increment", "Incremental")] {
        let backup = shop.request_backup(name, "Incremental").await?;
        backup.completes().await?;
        assert_eq!(backup.get().await?["status"]["method"], method);
    }
    let restore = json!({"bootstrap": {"restore": {"backupRef": {"name": "increment"}}}});
    let copy = shop.namespace.cluster("from-increment").spec(restore).create().await?;
    copy.healthy().await?;
    assert_eq!(copy.app().await?.value(ROWS).await?, shop.app().await?.value(ROWS).await?);

    let (server, ca) = (&bucket.server, tempfile::NamedTempFile::new()?);
    std::fs::write(&ca, &server.ca)?;
    let list = [
        format!("AWS_ACCESS_KEY_ID={}", server.id),
        format!("AWS_SECRET_ACCESS_KEY={}", server.secret),
        old_agent.display().to_string(),
        "list".to_owned(),
        format!("--endpoint={}", bucket.endpoint),
        format!("--bucket={BUCKET}"),
        format!("--prefix={}", bucket.prefix),
        format!("--ca-file={}", ca.path().display()),
    ];
    let refusal = command::run("env", &list.each_ref().map(String::as_str), "").await?.ok().err();
    let refusal = format!("{:#}", refusal.context("the release has read the archive")?);
    ensure!(refusal.contains("backup.json has format version 2"), "{refusal}");
    Ok(())
}
