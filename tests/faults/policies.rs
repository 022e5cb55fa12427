//! Other people's admission policies, which see the agents' writes too.

use std::{net::Ipv4Addr, sync::Arc, time::SystemTime};

use axum::{Json, Router, routing::post};
use k8s_openapi::ByteString;
use pgkeel_common::reason::Reason;
use pgkeel_tests::{certificate::certificate, prelude::*};
use pgkeel_webhook::serve::{Limits, Phase, Server};
use tokio::{net::TcpListener, sync::watch};

/// The lab's client host, where tests run.
const CLIENT: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 2);

/// Labels and annotates every object anew, or refuses the agents' changes of a ConfigMap.
fn review(request: &Value, refuses: bool) -> Value {
    let mut response = json!({"uid": request["uid"], "allowed": true});
    if refuses
        && request["kind"]["kind"] == "ConfigMap"
        && text(&request["userInfo"]["username"]).ends_with("-agent")
    {
        response =
            json!({"uid": request["uid"], "allowed": false, "status": {"message": "ask the platform team"}});
    } else {
        let stamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros().to_string();
        let mut changed = request["object"].clone();
        json_patch::merge(
            &mut changed,
            &json!({"metadata": {"labels": {"seen": stamp}, "annotations": {"seen": stamp}}}),
        );
        response["patchType"] = "JSONPatch".into();
        response["patch"] =
            json!(ByteString(json!(json_patch::diff(&request["object"], &changed)).to_string().into()));
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

async fn register(t: &Namespace, port: u16, authority: String) -> Result<()> {
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "policy"},
        "spec": {"ports": [{"port": 443}]}});
    let slice = json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "policy", "labels": {"kubernetes.io/service-name": "policy"}},
        "endpoints": [{"addresses": [CLIENT]}], "ports": [{"name": "", "port": port}]});
    let namespace = kubectl(&["get", "namespace", t.name(), "--output", "jsonpath={.metadata.uid}"]).await?;
    let webhook = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": t.name(),
            "ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": t.name(), "uid": namespace}]},
        "webhooks": [{"name": "policy.test.example", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "failurePolicy": "Ignore",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.name()}},
            "clientConfig": {"caBundle": ByteString(authority.into()), "service": {"namespace": t.name(), "name": "policy"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"],
                "resources": ["pods", "services", "configmaps"]}]}]});
    t.apply(format!("{service}\n{slice}\n{webhook}")).await
}

#[test]
fn a_policy_that_labels_every_update_stops_no_failover_and_one_that_refuses_is_named_beforehand() {
    Test::new("policies").elections(1).run(async |t| {
        let (refuse, refuses) = watch::channel(false);
        let (authority, identity) = certificate(&format!("policy.{}.svc", t.name()))?;
        let handler = async move |Json(body): Json<Value>| Json(review(&body["request"], *refuses.borrow()));
        let (listener, (_serving, phase)) =
            (TcpListener::bind((CLIENT, 0)).await?, watch::channel(Phase::Serving));
        let (port, tls) = (listener.local_addr()?.port(), Arc::new(pgkeel_platform::tls::server(&identity)?));
        let server = Server { tls: Some(tls.into()), limits: Limits::default(), phase };
        tokio::spawn(server.run(listener, Router::new().route("/", post(handler))));

        let shop = t.cluster("shop").replicas(2).create().await?;
        let before = shop.healthy().await?;
        register(t, port, authority).await?;
        eventually("the policy is in force", async || {
            let labelled = t.patch(Kind::SERVICE, "policy", json!({})).await?;
            labelled["metadata"]["labels"]["seen"].as_str().map(drop).context("it adds no label")
        })
        .await?;
        let after = shop.switch_to(&before.standbys[0]).await?;
        for (kind, name) in
            [(Kind::CONFIG_MAP, "shop-leader"), (Kind::SERVICE, "shop"), (Kind::POD, &after.primary)]
        {
            assert!(t.get(kind, name).await?["metadata"]["labels"]["seen"].is_string(), "{name}");
        }

        // An agent tries its writes at its start, and the primary's then every two minutes.
        refuse.send_replace(true);
        t.delete(Kind::POD, &before.primary).await?;
        eventually("the new agent names the refusal", async || {
            let problems = shop.report(&before.primary).await?.problems;
            let refused =
                problems.iter().find(|it| it.reason == Reason::FailoverRefused).context("it does not")?;
            ensure!(
                refused.message.contains("ConfigMap shop-leader")
                    && refused.message.contains("platform team")
            );
            Ok(())
        })
        .await?;
        shop.becomes("Ready", false).await?;
        refuse.send_replace(false);
        shop.healthy().await.map(drop)
    });
}
