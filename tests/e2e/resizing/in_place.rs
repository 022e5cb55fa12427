use super::*;

fn resources(cpu: &str, memory: &str) -> Value {
    json!({"requests": {"cpu": cpu, "memory": "32Mi"}, "limits": {"memory": memory}})
}

/// The kernel's word, under either version of cgroups.
async fn memory_limit(cluster: &Cluster, pod: &str) -> Result<u64> {
    let read = "cd /sys/fs/cgroup && cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes";
    Ok(cluster.exec(pod, &["sh", "-c", read]).await?.trim().parse()?)
}

#[test]
fn cpu_and_memory_change_with_no_restart_and_a_size_that_no_node_has_costs_one_standby() {
    Test::new("resize").run(async |t| {
        let spec = json!({"replicas": 2, "resources": resources("20m", "512Mi")});
        let (shop, roles, ledger) = t.cluster("shop").spec(spec).under_slow_ledger().await?;
        let before = shop.lives().await?;
        // Kubernetes 1.33 cannot lower a memory limit in place, so there it is raised twice.
        let first = if t.client().apiserver_version().await?.minor.starts_with("33") { 576 } else { 768 };
        for (cpu, mebibytes) in [("40m", first), ("30m", 640)] {
            let wanted = resources(cpu, &format!("{mebibytes}Mi"));
            shop.edit_and_wait(json!({"resources": wanted})).await?;
            for pod in shop.pods().await? {
                assert_eq!(pod["status"]["containerStatuses"][0]["resources"], wanted);
                assert_eq!(memory_limit(&shop, text(&pod["metadata"]["name"])).await?, mebibytes << 20);
            }
            assert_eq!(shop.lives().await?, before);
        }
        t.kubectl(&["rollout", "status", "statefulset/shop", "--timeout=60s"]).await?;
        t.rest().await?;

        let (_, replaced) = shop
            .witness(async {
                shop.edit(json!({"resources": resources("1k", "640Mi")})).await?;
                let cause = shop.not_ready_because("Unschedulable").await?;
                assert!(cause.contains("Insufficient cpu"), "{cause}");
                ledger.advances().await?;
                shop.edit_and_wait(json!({"resources": resources("30m", "640Mi")})).await
            })
            .await?;
        assert_eq!(replaced, [roles.standbys[0].as_str(); 2]);
        assert_eq!(shop.healthy().await?.term, roles.term);
        ledger.verify().await.map(drop)
    });
}
