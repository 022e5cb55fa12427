//! A database superuser can read its pod's token, so that token must be nearly useless.

use std::collections::BTreeSet;

use kube::api::{Patch, PatchParams};
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::{Api, Client};
use pgkeel_common::api::MAX_REPLICAS;

use super::*;

async fn client_with(token: String) -> Result<Client> {
    let file = Kubeconfig::read_from(&settings()?.kubeconfig)?;
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.auth_info = AuthInfo { token: Some(token.into()), ..AuthInfo::default() };
    Ok(config.try_into()?)
}

/// Everything that RBAC grants a ServiceAccount in this namespace, as `verb resource/name`.
async fn rights(t: &Namespace, client: Client) -> Result<BTreeSet<String>> {
    use k8s_openapi::api::authorization::v1::SelfSubjectRulesReview;
    let review = serde_json::from_value(json!({"spec": {"namespace": t.name()}}))?;
    let review = Api::<SelfSubjectRulesReview>::all(client).create(&Default::default(), &review).await?;
    let mut rights = BTreeSet::new();
    for rule in review.status.context("the review has no result")?.resource_rules {
        let names = rule.resource_names.unwrap_or_else(|| vec!["*".to_owned()]);
        for (verb, resource) in
            rule.verbs.iter().flat_map(|verb| rule.resources.iter().flatten().map(move |it| (verb, it)))
        {
            rights.extend(names.iter().map(|name| format!("{verb} {resource}/{name}")));
        }
    }
    Ok(rights)
}

/// Sends a patch as a dry run, which passes through authorization and admission and changes nothing.
async fn attempt(
    t: &Namespace,
    client: &Client,
    kind: Kind,
    name: &str,
    patch: &Value,
) -> Result<(), String> {
    let request = kube::core::Request::new(t.api(kind).resource_url())
        .patch(name, &PatchParams::default().dry_run(), &Patch::Strategic(patch))
        .map_err(|error| error.to_string())?;
    client.request::<Value>(request).await.map(drop).map_err(|error| error.to_string())
}

#[test]
fn a_database_pods_token_can_do_what_failover_needs_and_nothing_more() {
    Test::new("token").run(async |t| {
        let shop = t.cluster("shop").ready().await?;
        t.cluster("other").replicas(0).ready().await?;
        let path = "/var/run/secrets/kubernetes.io/serviceaccount/token";
        let agent =
            client_with(shop.psql("shop-0", &format!("SELECT pg_read_file('{path}')")).await?).await?;

        let anyone = client_with(t.kubectl(&["create", "token", "default"]).await?).await?;
        let mut expected = rights(t, anyone).await?;
        let mut allow = |verbs: &str, object: &str| {
            expected.extend(verbs.split(' ').map(|verb| format!("{verb} {object}")))
        };
        allow("get list watch", "secrets/shop-agent");
        allow("get list watch patch", "configmaps/shop-leader");
        allow("get list watch patch", "services/shop");
        allow("use", "pgclusters/agent/shop");
        for ordinal in 0..MAX_REPLICAS {
            allow("get list watch patch", &format!("pods/shop-{ordinal}"));
            allow("get", &format!("persistentvolumeclaims/data-shop-{ordinal}"));
        }
        assert_eq!(rights(t, agent.clone()).await?, expected);

        // Someone else's pod, under a name that RBAC lets the agent patch. It never runs.
        let mut stranger = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "shop-7"}, "spec": {
            "schedulingGates": [{"name": "never"}],
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{"name": "main", "image": "unused",
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}],
        }});
        stranger = t.post(Kind::POD, &stranger).await?;

        let label = |key: &str, value: Value| json!({"metadata": {"labels": {key: value}}});
        let annotation = |key: &str| json!({"metadata": {"annotations": {key: "1"}}});
        let select = |key: &str, value: Value| json!({"spec": {"selector": {key: value}}});
        let pod_name = "statefulset.kubernetes.io/pod-name";
        for (kind, name, patch) in [
            (Kind::POD, "shop-0", label("pgkeel.dev/role", json!("replica"))),
            (Kind::POD, "shop-0", label("pgkeel.dev/role", Value::Null)),
            (Kind::POD, "shop-0", annotation("pgkeel.dev/report")),
            (Kind::SERVICE, "shop", select(pod_name, json!("shop-1"))),
            (Kind::SERVICE, "shop", annotation("pgkeel.dev/term")),
            (Kind::CONFIG_MAP, "shop-leader", json!({"data": {"record": "{}"}})),
        ] {
            assert_eq!(attempt(t, &agent, kind, name, &patch).await, Ok(()), "{name} {patch}");
        }

        let only = |field: &str| format!("{field}: a pgkeel agent may change only");
        let one_pod =
            || "spec.selector: a pgkeel agent may select only one pod of its own cluster".to_owned();
        let owner =
            json!({"apiVersion": "v1", "kind": "Pod", "name": "shop-7", "uid": stranger["metadata"]["uid"]});
        let cases = [
            (
                Kind::POD,
                "shop-0",
                json!({"spec": {"containers": [{"name": "postgres", "image": "x"}]}}),
                only("spec"),
            ),
            (Kind::POD, "shop-0", label("team", json!("a")), only("metadata.labels")),
            // Without managedFields, nothing tells its own label from one that a policy adds.
            (
                Kind::POD,
                "shop-0",
                json!({"metadata": {"labels": {"team": "a"}, "managedFields": [{}]}}),
                only("metadata.labels"),
            ),
            (Kind::POD, "shop-0", label("apps.kubernetes.io/pod-index", json!("1")), only("metadata.labels")),
            (Kind::POD, "shop-0", label("pgkeel.dev/cluster", json!("other")), only("metadata.labels")),
            (Kind::POD, "shop-0", label("controller-revision-hash", Value::Null), only("metadata.labels")),
            (Kind::POD, "shop-0", annotation("note"), only("metadata.annotations")),
            (Kind::POD, "shop-0", json!({"metadata": {"finalizers": ["a/b"]}}), only("metadata.finalizers")),
            (
                Kind::POD,
                "shop-7",
                label("pgkeel.dev/role", json!("replica")),
                "not this agent's cluster's".into(),
            ),
            (Kind::SERVICE, "shop", json!({"spec": {"type": "NodePort"}}), only("spec")),
            (Kind::SERVICE, "shop", json!({"spec": {"publishNotReadyAddresses": null}}), only("spec")),
            (Kind::SERVICE, "shop", annotation("note"), only("metadata.annotations")),
            (Kind::SERVICE, "shop", select(pod_name, json!("other-0")), one_pod()),
            (Kind::SERVICE, "shop", select("pgkeel.dev/cluster", Value::Null), one_pod()),
            (Kind::CONFIG_MAP, "shop-leader", json!({"immutable": true}), only("immutable")),
            (
                Kind::CONFIG_MAP,
                "shop-leader",
                label("pgkeel.dev/cluster", Value::Null),
                only("metadata.labels"),
            ),
            (
                Kind::CONFIG_MAP,
                "shop-leader",
                json!({"metadata": {"ownerReferences": [owner]}}),
                "owner".into(),
            ),
            (
                Kind::CONFIG_MAP,
                "other-leader",
                json!({"data": {"record": "{}"}}),
                "cannot patch resource".into(),
            ),
            (Kind::SECRET, "shop-agent", annotation("note"), "cannot patch resource".into()),
        ];
        for (kind, name, patch, words) in cases {
            let outcome = attempt(t, &agent, kind, name, &patch).await;
            assert!(
                outcome.as_ref().is_err_and(|refusal| refusal.contains(&words)),
                "{name} {patch}: {outcome:?}"
            );
        }
        Ok(())
    });
}
