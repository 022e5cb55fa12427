//! The chart's pods and a cluster's NetworkPolicies, before the API server of a stricter platform.

use pgkeel_tests::{plane::CHART, platform::uid_range, prelude::*};

use crate::hibernates;

async fn render(values: &str) -> Result<Vec<Value>> {
    let values = format!("--set=image.repository=r,{values}");
    Ok(serde_saphyr::from_multiple(
        &helm(&["template", "pgkeel", CHART, "--kube-version=1.33.0", &values]).await?,
    )?)
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

#[test]
fn a_range_of_uids_admits_the_charts_pods_only_with_omit_fixed_ids() {
    Test::new("ids").run(async |t| {
        let _required = uid_range::require(t).await?;
        for omits in [false, true] {
            for deployment in of_kind(&render(&format!("omitFixedIds={omits}")).await?, "Deployment") {
                let (name, spec) =
                    (text(&deployment["metadata"]["name"]), &deployment["spec"]["template"]["spec"]);
                t.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}))
                    .await?;
                let pod =
                    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
                eventually(&format!("it is {omits} that {name} is admitted"), async || {
                    let said = t
                        .try_kubectl(&["create", "--dry-run=server", "--filename=-"], &pod.to_string())
                        .await?;
                    ensure!(
                        said.success == omits && said.stderr.contains(uid_range::RULE) != omits,
                        "{said:?}"
                    );
                    Ok(())
                })
                .await?;
                let tells_the_operator =
                    items(&spec["containers"][0]["args"]).contains(&json!("--omit-fixed-ids"));
                assert_eq!(tells_the_operator, omits && name == installation::OPERATOR);
            }
        }
        Ok(())
    });
}

#[test]
fn the_webhook_listens_where_api_servers_reach_and_its_ports_are_declared_and_admitted() {
    Test::new("ports").run(async |_| {
        for (on_host, ports) in [(false, [10250, 8080]), (true, [10280, 10281])] {
            let objects =
                render(&format!("networkPolicy.enabled=true,webhook.hostNetwork={on_host}")).await?;
            let named = |kind: &str| {
                let mut all = of_kind(&objects, kind).into_iter();
                all.find(|it| it["metadata"]["name"] == installation::WEBHOOK).context("there is none")
            };
            let pod = &named("Deployment")?["spec"]["template"]["spec"];
            assert_eq!(pod["hostNetwork"] == true, on_host);
            let (container, ingress) =
                (&pod["containers"][0], items(&named("NetworkPolicy")?["spec"]["ingress"]));
            for ((name, flag), port) in [("https", "port"), ("health", "probe-port")].into_iter().zip(ports) {
                assert!(
                    items(&container["args"]).contains(&json!(format!("--{flag}={port}"))),
                    "{container}"
                );
                assert!(items(&container["ports"]).contains(&json!({"name": name, "containerPort": port})));
                assert!(
                    of_kind(&objects, "Service")
                        .iter()
                        .any(|it| it["spec"]["ports"][0]["targetPort"] == name)
                );
                assert!(ingress.iter().any(|rule| rule["ports"][0]["port"] == port), "{ingress:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn both_webhook_configurations_tell_aks_to_leave_them_alone() {
    Test::new("aks").run(async |_| {
        for kind in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
            let stored: Value =
                serde_json::from_str(&kubectl(&["get", kind, "pgkeel", "--output=json"]).await?)?;
            assert_eq!(stored["metadata"]["annotations"]["admissions.enforcer/disabled"], "true", "{kind}");
        }
        Ok(())
    });
}

#[test]
fn a_clusters_network_policies_are_stored_as_written_lose_an_added_rule_and_go_with_the_field() {
    Test::new("network-policy").run(async |t| {
        // The API server drops the empty parts.
        let clients =
            json!([{"podSelector": {"matchLabels": {}}}, {"ipBlock": {"cidr": "10.0.0.0/8", "except": []}}]);
        let source = json!({"host": "main", "credentialsSecretRef": {"name": "login"}});
        t.kubectl(&[
            "create",
            "secret",
            "generic",
            "login",
            "--from-literal=username=a",
            "--from-literal=password=b",
        ])
        .await?;
        let spec = json!({"networkPolicy": {"clients": clients}, "standby": source});
        let shop = t.cluster("shop").replicas(0).spec(spec).create().await?;
        hibernates(&shop).await?;
        let written = t.get(Kind::NETWORK_POLICY, "shop").await?["spec"].take();
        assert_eq!(
            written["ingress"][2]["from"],
            json!([{"podSelector": {}}, {"ipBlock": {"cidr": "10.0.0.0/8"}}])
        );

        let audit = Audit::from_now()?;
        let wider = [items(&written["ingress"]), &[json!({})]].concat();
        t.patch(Kind::NETWORK_POLICY, "shop", json!({"spec": {"ingress": wider}})).await?;
        eventually("the added rule is gone", async || {
            ensure!(t.get(Kind::NETWORK_POLICY, "shop").await?["spec"] == written);
            Ok(())
        })
        .await?;
        shop.edit(json!({"failover": {"timeoutSeconds": 9}})).await?;
        hibernates(&shop).await?;
        let writes = audit.writes(t.name())?;
        assert_eq!(
            writes.iter().filter(|write| write.resource == "networkpolicies").count(),
            1,
            "{writes:#?}"
        );

        shop.edit(json!({"networkPolicy": null})).await?;
        hibernates(&shop).await?;
        assert_eq!(t.list(Kind::NETWORK_POLICY, "").await?, [Value::Null; 0]);
        Ok(())
    });
}
