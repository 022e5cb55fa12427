//! A standby cluster that follows another PgCluster.

mod losses;

use pgkeel_common::{agent::pod::PROBE_PORT, metrics};
use pgkeel_tests::prelude::*;

/// It needs quoting in a password file and in a connection string.
const PASSWORD: &str = r"it's: a \secret";
const SLOTS: &str = "select count(*) from pg_replication_slots where slot_name = 'copy'";

fn secret(name: &str, password: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
        "stringData": {"username": "copier", "password": password}})
}

/// Waits until it follows, and its Service leads to the instance that status names. Returns that.
async fn follows(copy: &Cluster, source: &Cluster) -> Result<String> {
    // The copy has the source's passwords.
    let endpoint = Endpoint { password: source.app().await?.password, ..copy.app().await? };
    eventually("the copy follows", async || {
        let (ready, available) = (copy.condition("Ready").await?, copy.condition("Available").await?);
        ensure!(ready.holds && ready.reason == "Following", "{ready:?}");
        ensure!(!available.holds && available.reason == "Standby", "{available:?}");
        let leader = copy.primary().await?;
        let answer = endpoint.value("select current_setting('cluster_name') || pg_is_in_recovery()").await?;
        ensure!(answer == format!("{leader}true"), "the Service leads to {answer}");
        Ok(leader)
    })
    .await
}

/// Waits until each instance of the copy has replayed what the source has written by now.
async fn catches_up(copy: &Cluster, source: &Cluster) -> Result<()> {
    let lsn = source.superuser().await?.value("select pg_current_wal_flush_lsn()").await?;
    let replayed = format!("select pg_last_wal_replay_lsn() >= '{lsn}'");
    eventually("the copy has caught up", async || {
        for pod in ["copy-0", "copy-1"] {
            ensure!(copy.psql(pod, &replayed).await?.trim() == "t", "{pod} is behind");
        }
        Ok(())
    })
    .await
}

/// While the source takes writes and the leader replays none, the plugin and the metrics show it behind.
async fn shows_lag(copy: &Cluster, leader: &str) -> Result<()> {
    let namespace = &copy.namespace;
    let path =
        format!("/api/v1/namespaces/{}/pods/{leader}:{PROBE_PORT}/proxy{}", namespace.name(), metrics::PATH);
    copy.psql(leader, "select pg_wal_replay_pause()").await?;
    eventually("the lag behind the source is shown", async || {
        let status: Value =
            serde_json::from_str(&namespace.plugin(&["status", "copy", "-o", "json"]).await?)?;
        ensure!(status["live"][leader]["lag"]["bytes"].as_u64() > Some(0), "{}", status["live"]);
        let page = kubectl(&["get", "--raw", &path]).await?;
        for name in [metrics::RECEIVER_LAG_BYTES, metrics::RECEIVER_LAG_SECONDS] {
            let lag = page
                .lines()
                .find_map(|line| line.strip_prefix(name)?.rsplit_once(' ')?.1.parse::<f64>().ok());
            ensure!(lag.is_some_and(|lag| lag > 0.0), "{name} is {lag:?}");
        }
        Ok(())
    })
    .await?;
    copy.psql(leader, "select pg_wal_replay_resume()").await.map(drop)
}

#[test]
fn a_standby_cluster_follows_through_failovers_on_both_sides_and_is_promoted_with_nothing_lost() {
    Test::new("standby").elections(5).restarts(1).run(async |t| {
        t.post(Kind::SECRET, &secret("copier", PASSWORD)).await?;
        t.post(Kind::SECRET, &secret("login", "wrong")).await?;
        let source = json!({
            "roles": [{"name": "copier", "replication": true, "passwordSecretRef": {"name": "copier"}}],
            "hba": ["hostssl replication copier all scram-sha-256", "hostssl all all all scram-sha-256"],
        });
        let shop = t.cluster("shop").replicas(2).spec(source).create().await?;
        let standby = json!({"host": format!("shop.{}.svc", t.name()), "credentialsSecretRef": {"name": "login"},
            "sslMode": "verify-full", "caSecretRef": {"name": "shop-app"}, "slotName": "copy"});
        let copy = t.cluster("copy").replicas(2).poolers(1).spec(json!({"standby": standby})).create().await?;
        let image = settings()?.image(if settings()?.major == 18 { 17 } else { 18 });
        let mismatched = json!({"image": image,
            "standby": {"host": "shop", "credentialsSecretRef": {"name": "copier"}}});
        let other = t.cluster("other").spec(mismatched).create().await?;
        let roles = shop.healthy().await?;
        let ledger = shop.ledger().await?;

        let wrong_major = other.not_ready_because("SourceWrongMajor").await?;
        assert!(wrong_major.contains(&format!("runs PostgreSQL {}", settings()?.major)), "{wrong_major}");
        t.delete(Kind::CLUSTER, "other").await?;
        let refused = copy.not_ready_because("SourceRefused").await?;
        assert!(refused.contains("password authentication failed"), "{refused}");
        t.patch(Kind::SECRET, "login", json!({"stringData": {"password": PASSWORD}})).await?;
        let first = follows(&copy, &shop).await?;
        assert_eq!(copy.status().await?["standby"]["source"], format!("shop.{}.svc:5432", t.name()));
        let vacuum = copy.outcome(&copy.request(json!({"vacuum": {}})).await?).await?;
        assert!(!vacuum.holds && vacuum.reason == "Standby", "{vacuum:?}");
        shows_lag(&copy, &first).await?;

        // The leader is lost without a word, and the other takes over.
        let outage = copy.take_down(&first).await?;
        eventually("another instance streams from the source", async || {
            ensure!(copy.primary().await? != first, "{first} still leads");
            Ok(())
        })
        .await?;
        outage.end().await?;
        follows(&copy, &shop).await?;

        shop.switch_to(&roles.standbys[0]).await?;
        ledger.advances().await?;
        catches_up(&copy, &shop).await?;
        follows(&copy, &shop).await?;
        // A client of its pooler notices no new leader.
        let pooled = Endpoint { password: shop.app().await?.password, ..copy.pooler().await? }.connect().await?;
        let switched = copy.outcome(&copy.request(json!({"switchover": {"instance": first}})).await?).await?;
        assert!(switched.holds, "{switched:?}");
        assert_eq!(follows(&copy, &shop).await?, first);
        assert_eq!(pooled.value("show cluster_name").await?, first);
        t.delete(Kind::POD, &first).await?;
        eventually("the pooler leads to the next leader", async || {
            ensure!(pooled.value("select current_setting('cluster_name') from pg_sleep(0.1)").await? != first);
            Ok(())
        })
        .await?;
        follows(&copy, &shop).await?;

        ledger.advances().await?;
        ledger.stop();
        copy.edit(json!({"standby": null})).await?;
        copy.healthy().await?;
        // The promotion sets the copy's own passwords, which ends the sessions of the old ones.
        pooled.ends().await?;
        assert_eq!(copy.pooler().await?.value("select pg_is_in_recovery()").await?, "f");
        ledger.tally_at(&copy.app().await?).await?.whole()?;
        copy.recovers(copy.ledger().await?).await?;
        assert_eq!(shop.superuser().await?.value(SLOTS).await?, "0");

        let again = copy.edit(json!({"standby": standby})).await.map_err(|error| format!("{error:#}"));
        assert!(again.as_ref().is_err_and(|error| error.contains("spec.standby: cannot be added")), "{again:?}");
        Ok(())
    });
}
