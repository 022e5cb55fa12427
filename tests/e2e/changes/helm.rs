//! A chart of the user's that holds a PgCluster. Helm 4 waits for it by the rules of kstatus.

use std::{fs, pin::pin};

use super::*;

#[test]
fn helm_waits_until_the_database_takes_writes_and_until_an_upgrade_is_in_force() {
    Test::new("helm").run(async |t| {
        // Its pods cannot start until the test creates this Secret.
        let env = json!([{"name": "LATE", "valueFrom": {"secretKeyRef": {"name": "late", "key": "value"}}}]);
        let spec = json!({"pod": {"env": env}, "parameters": {"work_mem": "{{ .Values.memory }}"}});
        let chart = tempfile::tempdir()?;
        fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}")?;
        fs::create_dir(chart.path().join("templates"))?;
        let manifest = t.cluster("shop").replicas(2).spec(spec).manifest()?;
        fs::write(chart.path().join("templates/cluster.yaml"), format!("{manifest:#}"))?;
        let (path, limit) =
            (chart.path().to_string_lossy(), format!("--timeout={}s", 2 * settings()?.wait.as_secs()));
        let release = async |verb, value| {
            helm(&[verb, "shop", &path, "--namespace", t.name(), "--wait", &limit, "--set", value]).await
        };

        let (shop, mut install) = (Cluster::named(t, "shop"), pin!(release("install", "memory=5MB")));
        tokio::select! {
            early = &mut install => bail!("helm returned while no pod could run: {early:?}"),
            held = shop.not_ready_because("CreateContainerConfigError") => held?,
        };
        t.kubectl(&["create", "secret", "generic", "late", "--from-literal", "value=1"]).await?;
        install.await?;
        shop.app().await?.connect().await?.commit("CREATE TABLE first AS SELECT 1").await?;

        release("upgrade", "memory=6MB").await?;
        assert_eq!(everywhere(&shop, "SHOW work_mem").await?, ["6MB"; 2]);

        // A cluster that needs a person fails the release, and is not waited for until the time runs out.
        t.kubectl(&["create", "service", "clusterip", "bank", "--tcp", "80"]).await?;
        fs::write(chart.path().join("templates/bank.yaml"), format!("{:#}", t.cluster("bank").manifest()?))?;
        let failure =
            format!("{:#}", release("upgrade", "memory=6MB").await.err().context("helm succeeded")?);
        assert!(failure.contains("Service bank exists") && !failure.contains("deadline"), "{failure}");
        Ok(())
    });
}
