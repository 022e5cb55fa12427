//! `kubectl pgkeel`, installed from its archive. One cluster goes through every command that drives it.

mod habits;
mod recovery;
mod user;

use pgkeel_tests::{bucket::Bucket, prelude::*};
use user::{User, typed};

const ORDERS: &str = "-- app -Atc 'select count(*) from orders'";

#[test]
fn a_new_user_drives_a_cluster_through_every_command() {
    Test::new("plugin").elections(5).clones(1).run(async |t| {
        let bucket = Bucket::plain(t).await?;
        let backup = json!({"repository": bucket.repository(), "verify": false, "archiveTimeoutSeconds": 2});
        let shop = t.cluster("shop").replicas(2).spec(json!({"backup": backup})).create().await?;
        let user = User::install(t).await?;
        habits::without_a_cluster(&user).await?;
        shop.healthy().await?;
        sees(&user, &shop).await?;
        habits::with_a_cluster(&user, t).await?;
        connects(&user).await?;

        let mut log = user.start("logs shop --follow --tail 0")?;
        moves_the_primary(&user, &shop).await?;
        rebuilds(&user, &shop).await?;
        restarts(&user, &shop).await?;
        user.does(&say("after the restart")).await?;
        log.prints("after the restart").await?;

        backs_up(&user, &shop).await?;
        tokio::try_join!(restores(&user), hibernates(&user, &shop)).map(drop)
    });
}

/// Has the primary write a line to its log.
fn say(words: &str) -> String {
    format!("psql shop -- -c \"do 'begin raise log ''{words}''; end'\"")
}

fn has(text: &str, words: &[&str]) -> Result<()> {
    let missing: Vec<_> = words.iter().filter(|word| !text.contains(**word)).collect();
    ensure!(missing.is_empty(), "{missing:?} is not in:\n{text}");
    Ok(())
}

/// Status shows the lag of a standby that has stopped replaying.
async fn sees(user: &User, shop: &Cluster) -> Result<()> {
    let roles = shop.healthy().await?;
    let standby = &roles.standbys[0];
    user.does(&format!("psql shop {standby} -- -c 'select pg_wal_replay_pause()'")).await?;
    user.does("psql shop -- app -c 'create table orders as select generate_series(1, 5000) id'").await?;
    eventually("status shows the standby's lag, and the disks", async || {
        let live = user.json("status shop").await?["live"].take();
        ensure!(live[standby]["lag"]["bytes"].as_u64() > Some(100_000), "{live}");
        ensure!(live[&roles.primary]["disk"]["usedBytes"].as_u64() > Some(1_000_000), "{live}");
        Ok(())
    })
    .await?;
    user.does("psql shop --replica -- -c 'select pg_wal_replay_resume()'").await?;
    let shown = user.does("status shop").await?;
    has(&shown, &["/shop: Ready", "Streaming", "% of ", &format!("Commits wait for {standby}.")])
}

async fn connects(user: &User) -> Result<()> {
    let piped = user.shell(&typed("psql shop -- -At"), "select pg_is_in_recovery()").await?;
    assert_eq!(piped.ok()?, "f");
    assert_eq!(user.does("psql shop --replica -- -Atc 'select pg_is_in_recovery()'").await?, "t");
    let failed = user.shell(&typed("psql shop -- --set ON_ERROR_STOP=1"), "select 1/0").await?;
    ensure!(failed.code == Some(3) && failed.stderr.contains("division by zero"), "{failed:?}");

    user.does(&say("a line of ours")).await?;
    eventually("the logs hold both instances' lines, and PostgreSQL's", async || {
        let log = user.does("logs shop").await?;
        let lines = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        for pod in ["shop-0", "shop-1"] {
            ensure!(lines.iter().any(|line| line["pod"] == pod), "nothing is from {pod}:\n{log}");
        }
        has(&log, &["a line of ours"])
    })
    .await?;
    let screen = user.at_terminal(&typed("logs shop 1 --tail 1"), "").await?.ok()?;
    ensure!(screen.contains("shop-1") && !screen.contains("\"message\""), "{screen}");
    Ok(())
}

async fn moves_the_primary(user: &User, shop: &Cluster) -> Result<()> {
    let before = shop.healthy().await?;
    let (first, second) = (&before.primary, &before.standbys[0]);
    has(&user.does("switchover shop").await?, &["created", &format!("{second} took over from {first}")])?;
    assert_eq!(shop.primary().await?, *second);

    shop.healthy().await?;
    let failover = format!("failover shop {first}");
    user.is_refused(&failover, "Pass --yes").await?;
    let declined = user.at_terminal(&typed(&failover), "n\n").await?;
    has(
        &declined.stdout,
        &["lost for good", "a switchover would lose nothing", "[y/N]", "nothing was changed"],
    )?;
    assert_eq!(declined.code, Some(1));
    assert_eq!(shop.namespace.list(Kind::OPERATION, "").await?.len(), 1);

    let agreed = user.at_terminal(&typed(&failover), "y\n").await?.ok()?;
    has(&agreed, &[&format!("{first} is the primary of term")])?;
    assert_eq!(shop.healthy().await?.primary, *first);
    Ok(())
}

async fn rebuilds(user: &User, shop: &Cluster) -> Result<()> {
    let roles = shop.healthy().await?;
    user.is_refused(&format!("rebuild shop {} --yes", roles.primary), "is the primary, whose data").await?;
    let rebuild = format!("rebuild shop {}", roles.standbys[0]);
    user.is_refused(&rebuild, "has the only copy").await?;
    has(&user.does(&format!("{rebuild} --yes")).await?, &["has a new copy of the data"])?;
    shop.healthy().await?;
    assert_eq!(user.does(&format!("psql shop --replica {ORDERS}")).await?, "5000");
    Ok(())
}

async fn restarts(user: &User, shop: &Cluster) -> Result<()> {
    shop.healthy().await?;
    let before = shop.pods().await?;
    let restart = user.attempt("restart shop -o json").await?;
    ensure!(restart.stderr.lines().count() > 1, "it shows no progress: {restart:?}");
    let operation: Value = serde_json::from_str(&restart.ok()?)?;
    assert_eq!(Condition::of(&operation, "Complete")?.reason, "Restarted");
    for (old, new) in before.iter().zip(shop.pods().await?) {
        assert_ne!(old["metadata"]["uid"], new["metadata"]["uid"]);
    }
    shop.healthy().await.map(drop)
}

async fn backs_up(user: &User, shop: &Cluster) -> Result<()> {
    assert_eq!(user.json("backup shop --name nightly").await?["status"]["phase"], "Complete");
    user.does("psql shop -- app -c \"select pg_create_restore_point('before')\" -c 'delete from orders'")
        .await?;
    shop.archives_all().await?;
    eventually("status shows the backup", async || {
        has(&user.does("status shop").await?, &["nightly (Physical)"])
    })
    .await?;
    has(&user.does("backups shop").await?, &[", current)", "Recovery window: 20", "nightly", "Physical"])
}

async fn restores(user: &User) -> Result<()> {
    user.is_refused("restore shop --backup nightly", "never runs over data").await?;
    user.is_refused("restore copy --from shop --target-time noon", "spec.bootstrap.restore.targetTime")
        .await?;
    has(&user.does("restore copy --backup nightly --dry-run").await?, &["kind: PgCluster", "backupRef:"])?;
    user.does("restore copy --from shop --target-name before --replicas 1").await?;
    assert_eq!(user.does(&format!("psql copy {ORDERS}")).await?, "5000");
    user.is_refused("switchover copy", "failed (NoStandby)").await
}

async fn hibernates(user: &User, shop: &Cluster) -> Result<()> {
    let mut watch = user.start("status shop --watch")?;
    watch.prints("/shop: Ready").await?;
    user.does("hibernate shop").await?;
    assert_eq!(shop.status().await?["phase"], "Hibernated");
    watch.prints("/shop: Hibernated").await?;
    user.is_refused("psql shop", "kubectl pgkeel wake").await?;
    let listing = user.attempt("backups shop").await?;
    has(&listing.stderr, &["No instance runs"])?;
    has(&listing.ok()?, &["Recovery window: 20", "nightly"])?;
    eventually("the listing's pod is gone", async || {
        ensure!(
            shop.namespace.list(Kind::POD, "pgkeel.dev/component=listing").await?.is_empty(),
            "it is not"
        );
        Ok(())
    })
    .await?;

    // A paused cluster cannot become Ready, however fast the machine is.
    shop.edit(json!({"paused": true})).await?;
    has(&user.does("wake shop --wait=false").await?, &["pgcluster.pgkeel.dev/shop scaled to 2"])?;
    user.is_refused("wake shop --timeout 1s", "timed out after 1s").await?;
    shop.edit(json!({"paused": false})).await?;
    assert_eq!(user.json("wake shop").await?["status"]["readyReplicas"], 2);
    assert_eq!(user.does(&format!("psql shop {ORDERS}")).await?, "0");
    Ok(())
}
