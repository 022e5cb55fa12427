//! A standby cluster stops wherever going on would lose commits.

use super::*;

const ROWS: &str = "select string_agg(n::text, ',' order by n) from notes";
/// A second server in the source's pod, on the data as it is now and on the same timeline, as from a snapshot.
const SNAPSHOT: &str = "set -e; cd /pgdata
    pg_basebackup --pgdata snapshot --checkpoint fast --no-sync
    printf 'local all all trust\\nhost replication all all scram-sha-256\\n' >snapshot/pg_hba.conf
    pg_ctl start --pgdata snapshot --log snapshot/log --options '-p 5433 -k /var/run/postgresql -c listen_addresses=* -c fsync=off'";

async fn source(t: &Namespace) -> Result<Cluster> {
    t.post(Kind::SECRET, &secret("copier", PASSWORD)).await?;
    let spec = json!({
        "roles": [{"name": "copier", "replication": true, "passwordSecretRef": {"name": "copier"}}],
        "hba": ["hostssl replication copier all scram-sha-256", "hostssl all all all scram-sha-256"],
    });
    t.cluster("shop").replicas(1).spec(spec).create().await
}

fn standby() -> Value {
    json!({"standby": {"host": "shop-0.shop-pods", "credentialsSecretRef": {"name": "copier"}}})
}

async fn stalls(cluster: &Cluster, reason: &str, words: &str) -> Result<()> {
    eventually(&format!("{reason}: {words}"), async || {
        let stalled = cluster.condition("Stalled").await?;
        ensure!(stalled.holds && stalled.reason == reason && stalled.message.contains(words), "{stalled:?}");
        Ok(())
    })
    .await
}

async fn both_hold(copy: &Cluster, rows: &str) -> Result<()> {
    eventually(&format!("both instances hold {rows}"), async || {
        for pod in ["copy-0", "copy-1"] {
            let found = copy.psql(pod, ROWS).await?;
            ensure!(found == rows, "{pod} holds {found}");
        }
        Ok(())
    })
    .await
}

#[test]
fn a_source_that_goes_back_in_time_replaces_no_copy_and_allows_no_promotion_without_an_operation() {
    Test::new("rollback").elections(1).clones(2).run(async |t| {
        let shop = source(t).await?;
        let copy = t.cluster("copy").replicas(2).spec(standby()).create().await?;
        shop.ready().await?;
        shop.psql("shop-0", "create table notes as select 1 n").await?;
        let subscribe = "create subscription orders connection 'host=localhost port=1' publication orders
            with (connect = false); alter subscription orders enable";
        shop.psql("shop-0", subscribe).await?;
        let leader = follows(&copy, &shop).await?;
        // The copy has no slot, and the snapshot's checkpoint would remove WAL that is still on its way.
        shop.psql("shop-0", "select pg_create_physical_replication_slot('keeps_wal', true)").await?;
        shop.exec("shop-0", &["sh", "-c", SNAPSHOT]).await?;
        let write = "select pg_logical_emit_message(true, '', repeat('x', 20000000))";
        shop.exec("shop-0", &["psql", "--port=5433", "--command", write]).await?;
        shop.psql("shop-0", "insert into notes values (2)").await?;
        let read =
            "select format('select md5(pg_read_binary_file(%L, 0, %s))', 'pg_wal/' || file_name, file_offset)
            from pg_walfile_name_offset(pg_current_wal_flush_lsn())";
        let last_wal = shop.psql("shop-0", read).await?;
        both_hold(&copy, "1,2").await?;

        // It is on the copy's timeline and further, so only its WAL shows that it is another history.
        copy.edit(json!({"standby": {"port": 5433}})).await?;
        stalls(&copy, "SourceDiverged", &format!("rebuild copy {leader}")).await?;
        both_hold(&copy, "1,2").await?;
        assert_eq!(
            copy.psql(&leader, &last_wal).await?,
            shop.psql("shop-0", &last_wal).await?,
            "it was overwritten"
        );
        t.plugin(&["rebuild", "copy", &leader, "--yes"]).await?;
        both_hold(&copy, "1").await?;
        follows(&copy, &shop).await?;

        // The first server is now behind the copy.
        copy.edit(json!({"standby": {"port": 5432}})).await?;
        stalls(&copy, "SourceDiverged", "the copy is kept").await?;
        copy.edit(json!({"standby": null})).await?;
        stalls(&copy, "SourceDiverged", "it is not promoted").await?;
        assert_eq!(copy.psql(&leader, "select pg_is_in_recovery()").await?, "t");
        t.plugin(&["failover", "copy", &leader, "--yes"]).await?;
        assert_eq!(copy.healthy().await?.primary, leader);
        both_hold(&copy, "1").await?;

        eventually("status lists the subscription", async || {
            let listed = &copy.status().await?["detachedSubscriptions"];
            ensure!(*listed == json!([{"name": "orders", "database": "postgres"}]), "{listed}");
            Ok(())
        })
        .await?;
        assert_eq!(copy.psql(&leader, "select subenabled, subslotname from pg_subscription").await?, "f|");
        let log = t.kubectl(&["logs", &leader]).await?;
        assert!(!log.contains("could not connect to the publisher"), "an apply worker has run");
        assert!(
            !log.contains("is ahead of the WAL flush position"),
            "a WAL receiver reached the older source"
        );
        assert_eq!(copy.psql(&leader, "show dynamic_library_path").await?, "$libdir");
        eventually("no later failover would detach a subscription", async || {
            for pod in ["copy-0", "copy-1"] {
                let files = copy.exec(pod, &["ls", "/pgdata/pgkeel"]).await?;
                ensure!(!files.contains("source-subscriptions"), "{pod} has {files}");
            }
            Ok(())
        })
        .await
    });
}

#[test]
#[ignore = "takes minutes: make soak-repeats"]
fn neither_an_early_promotion_nor_a_second_creation_serves_other_data_than_was_meant() {
    Test::new("recreated").elections(5).run(async |t| {
        let shop = source(t).await?;
        let copy = t.cluster("copy").replicas(2).spec(standby()).create().await?;
        let early =
            t.cluster("early").replicas(1).spec(standby()).spec(json!({"paused": true})).create().await?;
        early.edit(json!({"standby": null, "paused": false})).await?;
        stalls(&early, "NothingToPromote", "no running instance has a copy").await?;
        assert!(
            !early.exec("early-0", &["find", "/pgdata", "-name", "PG_VERSION"]).await?.contains("PG_VERSION")
        );
        t.delete(Kind::CLUSTER, "early").await?;

        follows(&copy, &shop).await?;
        copy.edit(json!({"standby": null})).await?;
        let primary = copy.healthy().await?.primary;
        copy.psql(&primary, "create table notes as select 1 n").await?;
        both_hold(&copy, "1").await?;
        t.delete(Kind::CLUSTER, "copy").await?;
        eventually("its pods are gone", async || {
            ensure!(copy.pods().await?.is_empty());
            Ok(())
        })
        .await?;
        t.kubectl(&["delete", "configmap/copy-leader", "persistentvolumeclaim/data-copy-0"]).await?;

        // At first only the empty instance runs.
        let again = t.cluster("copy").replicas(1).spec(standby()).create().await?;
        let awaiting = again.not_ready_because("AwaitingCopies").await?;
        assert!(awaiting.contains("PVC data-copy-1"), "{awaiting}");
        again.edit(json!({"replicas": 2})).await?;
        stalls(&again, "OwnData", "has left its own database").await?;
        again.edit(json!({"standby": null})).await?;
        again.healthy().await?;
        both_hold(&again, "1").await
    });
}
