//! `kubectl pgkeel check`, and what `diff` says without a database.

use pgkeel_tests::{
    prelude::*,
    preview::{agrees, ask, marks, predicts, with},
};

use crate::hibernates;

use crate::admission::claim;

/// The rest of a cluster's spec, and the field that is refused.
const CLUSTERS: [(&str, Option<&str>); 17] = [
    ("resources: {requests: {cpu: 0.5, memory: 1024Mi}, limits: {cpu: 2, memory: 2e9}}", None),
    (
        "parameters: {jit: off, log_file_mode: 0640, max_connections: 1e3, random_page_cost: 1.0, a.b: 0x1F}",
        None,
    ),
    ("resources: {requests: &r {cpu: 0.25, memory: 1Gi}, limits: {<<: *r, cpu: 1}}", None),
    ("resources: {requests: &r {cpu: 0.25}, limits: {cpu: 1, <<: *r}}", None),
    ("hba: ~\n  replicas: 2.0\n  paused: yes", None),
    ("replcas: 2", Some("spec.replcas")),
    ("roles: [{name: a, logon: true}]", Some("spec.roles[0].logon")),
    ("replicas: '2'", Some("spec.replicas")),
    ("durability: required", Some("spec.durability")),
    ("pod: {env: [{name: A, value: on}]}", Some("spec.pod.env[0].value")),
    ("roles: [{}]", Some("spec.roles[0].name")),
    ("replicas: 16", Some("spec.replicas")),
    ("replicas: 1\n  durability: Required", Some("spec.durability")),
    ("roles: [{name: pg_a}]", Some("spec.roles[0].name")),
    ("roles: [{name: a}, {name: a}]", Some("spec.roles[1].name")),
    ("parameters: {fsync: off}", Some("spec.parameters.fsync")),
    ("resources: {requests: {memory: 1GB}}", Some("spec.resources.requests.memory")),
];

const OTHERS: [(&str, &str, &str, Option<&str>); 6] = [
    ("PgOperation", "{name: a}", "vacuum: {analyze: yes}", None),
    (
        "PgOperation",
        "{name: a}",
        "failover: {instance: shop-1, term: 1}",
        Some("spec.failover.acceptDataLoss"),
    ),
    ("PgOperation", "{name: a}", "restart: {now: true}", Some("spec.restart.now")),
    ("PgBackup", "{name: a}", "method: Dump", None),
    ("PgBackup", "{name: A_}", "method: Dump", Some("metadata.name")),
    ("PgBackup", "{name: a}", "method: Full", Some("spec.method")),
];

fn manifest(kind: &str, metadata: &str, spec: &str) -> String {
    format!("apiVersion: pgkeel.dev/v1\nkind: {kind}\nmetadata: {metadata}\nspec:\n  {spec}\n")
}

#[test]
fn check_gives_the_verdict_and_the_normal_form_of_the_api_server() {
    Test::new("check").run(async |t| {
        for (more, fault) in CLUSTERS {
            let spec = format!("image: postgres:17\n  storage: {{size: 1.5Gi}}\n  {more}");
            agrees(t, &[], &manifest("PgCluster", "{name: shop}", &spec), fault).await?;
        }
        for (kind, metadata, more, fault) in OTHERS {
            agrees(t, &[], &manifest(kind, metadata, &format!("cluster: shop\n  {more}")), fault).await?;
        }
        Ok(())
    });
}

#[test]
fn diff_and_a_live_check_write_nothing_and_refuse_what_the_api_server_would() {
    Test::new("diff").run(async |t| {
        let spec = json!({"replicas": 0, "resources": {"requests": {"cpu": 0.02}}, "parameters": {"work_mem": "8MB"}});
        let first = t.cluster("shop").spec(spec).manifest()?;
        predicts(t, &first, 1, "Creation").await?;
        ensure!(t.find(Kind::CLUSTER, "shop").await?.is_none(), "diff created the cluster");
        claim(t, "shop", "", "1Gi").await?;
        t.apply(&first).await?;
        let shop = Cluster::named(t, "shop");
        hibernates(&shop).await?;

        let before = marks(&shop).await?;
        let (code, said) =
            ask(t, &["diff", "--server-side", "--force-conflicts"], &first.to_string()).await?;
        assert_eq!(code, 0, "{said:#}");
        let shrunk = with(&first, json!({"storage": {"size": "512Mi"}}));
        for (manifest, field) in
            [(&shrunk, "spec.storage.size"), (&with(&first, json!({"nope": 1})), "spec.nope")]
        {
            assert_eq!(predicts(t, manifest, 2, "Refusal").await?["errors"][0]["field"], field);
        }
        agrees(t, &["--against=live"], &shrunk.to_string(), Some("spec.storage.size")).await?;
        agrees(t, &["--against=live"], &with(&first, json!({"parameters": null})).to_string(), None).await?;
        assert_eq!(marks(&shop).await?, before);
        Ok(())
    });
}
