//! `pod` and `services`, on a cluster of one.

use super::*;

#[test]
fn every_field_of_pod_takes_effect_and_the_only_instance_survives_a_setting_that_stops_it() {
    Test::new("pod").run(async |t| {
        put_config_map(t, "words", json!({"word": "mounted"})).await?;
        let registry = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "registry"},
            "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "{\"auths\": {}}"}});
        t.apply(registry).await?;
        let nodes = kubectl(&["get", "nodes", "-o", "jsonpath={.items[*].metadata.name}"]).await?;
        let node = nodes.split(' ').next_back().context("there is no node")?;
        let on_node = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let as_sent = json!({
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "priorityClassName": t.name(),
            "imagePullSecrets": [{"name": "registry"}],
            "topologySpreadConstraints": [{"maxSkew": 2, "topologyKey": "rack", "whenUnsatisfiable": "ScheduleAnyway"}],
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}}},
        });
        let toleration = json!({"key": "databases", "operator": "Exists", "effect": "NoSchedule"});
        let sidecar = json!({"name": "side", "image": settings()?.image(settings()?.major),
            "command": ["sh", "-c", "trap exit INT TERM; sleep infinity & wait"],
            "volumeMounts": [{"name": "pgkeel-run", "mountPath": "/socket"}]});
        let others = json!({
            "labels": {"team": "data"},
            "annotations": {"example.com/note": "two words"},
            "serviceAccountAnnotations": {"example.com/role": "db"},
            "tolerations": [toleration],
            "env": [{"name": "WORD", "value": "set"}],
            "securityContext": {"runAsUser": 4242, "fsGroup": 4343},
            "containerSecurityContext": {"runAsGroup": 4444},
            "volumes": [{"name": "words", "configMap": {"name": "words"}}],
            "volumeMounts": [{"name": "words", "mountPath": "/words"}],
            "sidecars": [sidecar],
        });
        kubectl(&["create", "priorityclass", t.name(), "--value=1", "--preemption-policy=Never"]).await?;
        let check = async {
            let shop = t.cluster("shop").spec(json!({"pod": as_sent})).spec(json!({"pod": others})).ready().await?;
            let pod = t.get(Kind::POD, "shop-0").await?;
            for (field, sent) in as_sent.as_object().into_iter().flatten() {
                assert_eq!(pod["spec"][field], *sent, "{field}");
            }
            assert_eq!((&pod["spec"]["nodeName"], &pod["spec"]["priority"]), (&json!(node), &json!(1)));
            assert!(items(&pod["spec"]["tolerations"]).contains(&toleration));
            assert_eq!(pod["metadata"]["labels"]["team"], "data");
            assert_eq!(pod["metadata"]["annotations"]["example.com/note"], "two words");
            let account = t.get(Kind::SERVICE_ACCOUNT, "shop-agent").await?;
            assert_eq!(account["metadata"]["annotations"]["example.com/role"], "db");
            let inside = shop.exec("shop-0", &["sh", "-c", "echo $WORD $(cat /words/word) $(id -u) $(id -G)"]).await?;
            assert_eq!(inside, "set mounted 4242 4444 4343");
            let from_sidecar = ["exec", "shop-0", "-c", "side", "--", "psql", "-h/socket", "-Upostgres", "-Atc", "SELECT 7"];
            assert_eq!(t.kubectl(&from_sidecar).await?, "7");

            let parameters = json!({"shared_preload_libraries": "nosuch", "max_connections": 120});
            shop.edit(json!({"parameters": parameters})).await?;
            says(&shop, "Ready", &["spec.parameters.shared_preload_libraries"]).await?;
            let app = shop.app().await?;
            let write = "CREATE TABLE IF NOT EXISTS written (); SHOW max_connections";
            assert_eq!(eventually("it takes writes", async || app.value(write).await).await?, "120");
            shop.edit(json!({"parameters": {"shared_preload_libraries": null}})).await?;
            shop.ready().await?;

            let hba = ["hostssl all all all ldap ldapurl=nonsense"];
            shop.edit(json!({"hba": hba})).await?;
            assert_eq!(says(&shop, "Ready", &["Correct spec.hba"]).await?.reason, "BadHba");
            let started = shop.lives().await?;
            t.delete(Kind::POD, "shop-0").await?;
            eventually("a new pod takes writes on the earlier rules", async || {
                ensure!(shop.lives().await? != started, "it is the old pod");
                app.value(write).await
            })
            .await?;
            says(&shop, "Ready", &["Correct spec.hba"]).await?;
            shop.edit(json!({"hba": null})).await?;
            shop.ready().await
        };
        let outcome = check.await;
        kubectl(&["delete", "priorityclass", t.name()]).await?;
        outcome
    });
}

#[test]
fn services_change_their_type_port_and_annotations_and_the_selector_stays_the_agents() {
    Test::new("services").run(async |t| {
        let first = json!({"type": "NodePort", "port": 6432, "annotations": {"example.com/a": "1"}});
        let shop =
            t.cluster("shop").spec(json!({"services": {"primary": first, "replica": first}})).ready().await?;
        let (started, original) = (shop.lives().await?, t.get(Kind::SERVICE, "shop").await?);
        let are = async |kind: &str, port: u16, annotations: [Option<&str>; 2]| {
            shop.ready().await?;
            for name in ["shop", "shop-replica"] {
                let service = t.get(Kind::SERVICE, name).await?;
                let ports: Vec<_> = items(&service["spec"]["ports"]).iter().map(|it| &it["port"]).collect();
                assert_eq!((text(&service["spec"]["type"]), ports), (kind, vec![&json!(port)]), "{name}");
                let held = ["example.com/a", "example.com/b"]
                    .map(|key| service["metadata"]["annotations"][key].as_str());
                assert_eq!(held, annotations, "{name}");
            }
            let primary = t.get(Kind::SERVICE, "shop").await?;
            for field in ["selector", "clusterIP"] {
                assert_eq!(primary["spec"][field], original["spec"][field]);
            }
            assert_eq!(shop.secret("app", "port").await?, port.to_string());
            let uri = shop.secret("app", "uri").await?;
            assert!(uri.contains(&format!(":{port}/app?")));
            eventually("the published URI works", async || {
                shop.exec("shop-0", &["psql", &uri, "-c", ""]).await
            })
            .await?;
            anyhow::Ok(primary["spec"]["ports"][0]["nodePort"].as_u64())
        };
        let node_port = are("NodePort", 6432, [Some("1"), None]).await?;
        assert!(node_port.is_some());

        let annotations = json!({"example.com/a": null, "example.com/b": "2"});
        let second = json!({"type": "LoadBalancer", "port": 7432, "annotations": annotations});
        shop.edit(json!({"services": {"primary": second, "replica": second}})).await?;
        assert_eq!(are("LoadBalancer", 7432, [None, Some("2")]).await?, node_port);

        shop.edit(json!({"services": null})).await?;
        assert_eq!(are("ClusterIP", 5432, [None, None]).await?, None);
        assert_eq!(shop.lives().await?, started);
        Ok(())
    });
}
