//! pgkeel under what stands in for other people's platforms. They need the lab, and its S3 server.

use pgkeel_common::{
    agent::pod::{PEER_PORT, POSTGRES_PORT, PROBE_PORT},
    api::Major,
};
use pgkeel_tests::{
    admission::dry_run,
    bucket::Bucket,
    command::run,
    installation::{OPERATOR, WEBHOOK},
    operator::LocalOperator,
    platform::{CLIENT, Firewall, network_policy::default_deny, require_of_pods, uid_range},
    prelude::*,
};

/// A dropped packet gives no answer, so only a timeout counts as blocked.
fn connects(address: &str, port: u16) -> String {
    format!("timeout 3 bash -c '</dev/tcp/{address}/{port}'; echo $?")
}
const OPEN: &str = "0";
const BLOCKED: &str = "124";

/// From the control plane's host, which no policy names.
async fn from_a_stranger(t: &Namespace, pod: &str, port: u16) -> Result<String> {
    let script = connects(text(&t.get(Kind::POD, pod).await?["status"]["podIP"]), port);
    run(settings()?.lab()?, &["on", "cp", "bash", "-c", &script], "").await?.ok()
}

#[test]
fn own_operator_every_pod_runs_under_a_uid_range_a_limit_range_policies_and_default_deny() {
    // Both pods stop at once for the upgrade, and again to hibernate. Each stop may begin a term, as does the new major.
    Test::new("strict").elections(5).clones(1).own_operator().run(async |t| {
        let limits = json!([{"type": "Container", "min": {"cpu": "150m"}}, {"type": "Pod", "max": {"cpu": "2", "memory": "2Gi"}}]);
        t.apply(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "sizes"}, "spec": {"limits": limits}})).await?;
        let usual = "object.metadata.?labels.?team.hasValue() && object.spec.containers.all(it, has(it.livenessProbe))";
        let _required = require_of_pods(t, "team-and-probes", usual).await?;
        let operator = LocalOperator::new(t).await?.with_flag("--omit-fixed-ids");
        uid_range::assigned(t, default_deny(t, operator.until(Box::pin(whole_life(t))))).await
    });
}

/// Each step is on the heap, since together they would overflow the stack.
async fn whole_life(t: &Namespace) -> Result<()> {
    let bucket = Bucket::plain(t).await?;
    let (shop, copy) = Box::pin(create(t, &bucket)).await?;
    Box::pin(serves_only_its_clients(&shop, &bucket)).await?;
    assert_eq!(copy.becomes("Ready", true).await?.reason, "Following");
    t.delete(Kind::CLUSTER, "copy").await?;
    Box::pin(runs_its_task_pods(&shop)).await
}

/// A cluster with a pooler and backups, and a standby cluster that follows it.
async fn create(t: &Namespace, bucket: &Bucket) -> Result<(Cluster, Cluster)> {
    let tests = json!({"ipBlock": {"cidr": format!("{CLIENT}/32")}});
    let mut common = json!({"pod": {"labels": {"team": "sales"}},
        "resources": {"requests": {"cpu": "300m", "memory": "256Mi"}, "limits": {"cpu": "2", "memory": "2Gi"}}});
    let pooler = json!({"pooler": common});
    common["image"] = settings()?.image(settings()?.major.min(Major::NEWEST.get() - 1)).into();
    let own = json!({
        "networkPolicy": {"clients": [tests, {"podSelector": {"matchLabels": {"pgkeel.dev/cluster": "copy"}}}]},
        "backup": {"repository": bucket.repository()},
        "roles": [{"name": "copier", "replication": true}],
        "hba": ["hostssl replication copier all scram-sha-256", "hostssl all all all scram-sha-256"],
    });
    let shop =
        t.cluster("shop").replicas(2).spec(common.clone()).spec(own).poolers(1).spec(pooler).create().await?;
    let source = json!({"networkPolicy": {}, "standby": {"host": "shop", "credentialsSecretRef": {"name": "shop-role-copier"}}});
    let copy = t.cluster("copy").spec(common).spec(source).create().await?;
    Ok((shop, copy))
}

async fn serves_only_its_clients(shop: &Cluster, bucket: &Bucket) -> Result<()> {
    let (t, primary) = (&shop.namespace, shop.healthy().await?.primary);
    assert_eq!(shop.exec(&primary, &["id", "-u"]).await?, uid_range::FIRST.to_string());
    shop.pooler().await?.connect().await?.commit("create table kept as select 7 as number").await?;
    let to_the_other_store = connects(CLIENT, bucket.server.https.port());
    let to_the_other_store = ["bash", "-c", &to_the_other_store];
    let probed = tokio::try_join!(
        from_a_stranger(t, &primary, PROBE_PORT),
        from_a_stranger(t, "shop-pooler-0", PROBE_PORT),
        from_a_stranger(t, &primary, POSTGRES_PORT),
        from_a_stranger(t, &primary, PEER_PORT),
        from_a_stranger(t, "shop-pooler-0", POSTGRES_PORT),
        shop.exec(&primary, &to_the_other_store),
    )?;
    assert_eq!(<[String; 6]>::from(probed), [OPEN, OPEN, BLOCKED, BLOCKED, BLOCKED, BLOCKED]);
    Ok(())
}

async fn runs_its_task_pods(shop: &Cluster) -> Result<()> {
    let (t, newest) = (&shop.namespace, Major::NEWEST.get());
    let first = shop.scheduled("first", "Physical").await?;
    let stored = first.completes().await?;
    first.is_found("Sound", "pg_amcheck").await?;

    shop.edit(json!({"backup": {"verify": false}, "image": settings()?.image(newest), "upgrade": {"toVersion": newest}})).await?;
    shop.event("UpgradeConverted", &[]).await?;
    shop.healthy().await?;
    let upgraded = "select number + current_setting('server_version_num')::int / 10000 from kept";
    assert_eq!(shop.pooler().await?.value(upgraded).await?, (7 + newest).to_string());

    // With no instance, the plugin starts a pod of its own.
    shop.edit_and_wait(json!({"replicas": 0})).await?;
    let listed = t.plugin(&["backups", "shop"]).await?;
    assert!(listed.contains(&stored.id), "{listed}");
    Ok(())
}

/// The control plane's firewall: the API server reaches pods on these ports only.
fn reaches_pods(ports: &str) -> String {
    format!(
        "chain calls {{\ntype filter hook output priority 0\nct direction original ip daddr 10.78.0.0/16 tcp dport != {{ {ports} }} drop\n}}"
    )
}

#[test]
#[ignore = "it installs the chart four times"]
fn alone_the_release_runs_under_a_uid_range_and_default_deny_behind_a_control_planes_firewall() {
    Test::new("firewall").exclusive().run(async |t| {
        let system = installation::namespace().await?;
        let manifest = t.cluster("shop").replicas(0).manifest()?;
        let admits = async || eventually("the webhook answers", async || dry_run(t, &manifest).await).await;
        let install = async |more: &str| {
            installation::install(&[&format!("--set=omitFixedIds=true,networkPolicy.enabled=true{more}")])
                .await?;
            installation::settled(OPERATOR).await?;
            installation::settled(WEBHOOK).await
        };
        let work = async {
            let firewall = Firewall::new("cp", "platform", &reaches_pods("443, 10250")).await?;
            install("").await?;
            admits().await?;
            t.cluster("first").replicas(0).ready().await?;
            for pod in system.list(Kind::POD, "").await? {
                assert_eq!(pod["spec"]["securityContext"]["runAsUser"], uid_range::FIRST);
                let metrics = connects(text(&pod["status"]["podIP"]), 8080);
                assert_eq!(run("bash", &["-c", &metrics], "").await?.ok()?, OPEN);
            }

            firewall.replace(&reaches_pods("0")).await?;
            let cut_off = dry_run(t, &manifest).await.err().context("the firewall let a call pass")?;
            assert!(format!("{cut_off:#}").contains("failed calling webhook"), "{cut_off:#}");
            install(",webhook.hostNetwork=true").await?;
            admits().await?;
            // With a replica on every node, a rollout has no free ports to start on.
            install(",webhook.hostNetwork=true,webhook.replicas=3,logLevel=warn").await?;
            installation::restart(WEBHOOK).await?;
            t.cluster("second").replicas(0).ready().await.map(drop)
        };
        uid_range::assigned(&system, default_deny(&system, Box::pin(work))).await
    });
}
