//! A real Prometheus, configured from what the chart renders, as the Prometheus Operator would do it.

use std::{collections::BTreeMap, fs, net::TcpListener};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Child;

use crate::{
    command::{command, helm, run},
    installation::{NAMESPACE, RELEASE},
    namespace::{Namespace, items, text},
    settings::settings,
    wait::eventually,
};

const MANUAL: &str =
    concat!(include_str!("../../docs/monitoring.md"), include_str!("../../docs/custom-queries.md"));
const POD: &str = "__meta_kubernetes_pod";

/// The names in the first column of the manual's tables, that begin with `prefix`.
pub fn documented(prefix: &str) -> Vec<&'static str> {
    let cells = MANUAL.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next());
    let mut names: Vec<_> =
        cells.flat_map(|cell| cell.split('`')).filter(|it| it.starts_with(prefix)).collect();
    names.sort_unstable();
    names
}

/// What the chart renders for monitoring, with only one namespace's instances to scrape.
pub struct Rendered {
    pub monitors: Vec<Value>,
    /// In the form of a rules file.
    pub rules: Value,
    pub dashboard: Value,
}

impl Rendered {
    pub async fn watching(namespace: &Namespace) -> Result<Self> {
        let (chart, values) =
            (settings()?.chart()?.to_string_lossy(), settings()?.values()?.to_string_lossy());
        let on = format!(
            "--set=monitoring.podMonitors.enabled=true,monitoring.podMonitors.interval=2s,\
             monitoring.rules.enabled=true,monitoring.dashboard.enabled=true,watchNamespaces={{{}}}",
            namespace.name()
        );
        let only = "--show-only=templates/monitoring/*.yaml";
        let all =
            helm(&["template", RELEASE, &chart, "-n", NAMESPACE, "--values", &values, &on, only]).await?;
        let objects: Vec<Value> = serde_saphyr::from_multiple(&all)?;
        let one =
            |kind: &str| objects.iter().find(|it| it["kind"] == kind).with_context(|| format!("no {kind}"));
        Ok(Self {
            monitors: objects.iter().filter(|it| it["kind"] == "PodMonitor").cloned().collect(),
            rules: one("PrometheusRule")?["spec"].clone(),
            dashboard: serde_json::from_str(text(&one("ConfigMap")?["data"]["pgkeel.json"]))?,
        })
    }
}

fn scrape_config(monitor: &Value) -> Result<Value> {
    let (spec, endpoint) = (&monitor["spec"], &monitor["spec"]["podMetricsEndpoints"][0]);
    let keep =
        |source: String, regex: &Value| json!({"action": "keep", "source_labels": [source], "regex": regex});
    let copy = |source: String, target: &str| json!({"source_labels": [source], "target_label": target});
    let mut steps = vec![
        keep(format!("{POD}_container_port_name"), &endpoint["port"]),
        copy("__meta_kubernetes_namespace".to_owned(), "namespace"),
        copy(format!("{POD}_container_name"), "container"),
        copy(format!("{POD}_name"), "pod"),
    ];
    for (label, value) in spec["selector"]["matchLabels"].as_object().context("it has no selector")? {
        steps.push(keep(format!("{POD}_label_{}", label.replace(['.', '/', '-'], "_")), value));
    }
    for step in items(&endpoint["relabelings"]) {
        steps.push(serde_json::from_str(&step.to_string().replace("Label", "_label"))?);
    }
    let pods = json!({"role": "pod", "kubeconfig_file": settings()?.kubeconfig,
        "namespaces": {"names": spec["namespaceSelector"]["matchNames"]}});
    Ok(json!({
        "job_name": format!("podMonitor/{}", text(&monitor["metadata"]["name"])),
        "metrics_path": endpoint["path"],
        "scrape_interval": endpoint["interval"],
        "honor_labels": endpoint["honorLabels"] == true,
        "kubernetes_sd_configs": [pods],
        "relabel_configs": steps,
    }))
}

#[derive(Debug)]
pub struct Sample {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// Dropping it ends the server.
pub struct Prometheus {
    address: String,
    _server: Child,
    _folder: TempDir,
}

impl Prometheus {
    /// It needs the lab, where the tests can reach pods.
    pub async fn start(rendered: &Rendered) -> Result<Self> {
        settings()?.lab()?;
        let folder = TempDir::new()?;
        let jobs = rendered.monitors.iter().map(scrape_config).collect::<Result<Vec<_>>>()?;
        let config = json!({"global": {"evaluation_interval": "5s"}, "rule_files": ["rules.yml"],
            "scrape_configs": jobs});
        fs::write(folder.path().join("prometheus.yml"), config.to_string())?;
        fs::write(folder.path().join("rules.yml"), rendered.rules.to_string())?;
        let (address, log) =
            (TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string(), folder.path().join("log"));
        let server = command("prometheus", &["--web.listen-address", &address])?
            .current_dir(folder.path())
            .stderr(fs::File::create(&log)?)
            .spawn()
            .context("cannot start Prometheus. Run `make fixtures`")?;
        let prometheus = Self { address, _server: server, _folder: folder };
        let started =
            eventually("Prometheus answers", async || prometheus.query("1 * vector(1)").await).await;
        started.with_context(|| fs::read_to_string(&log).unwrap_or_default())?;
        Ok(prometheus)
    }

    /// The `data` of an answer of its API.
    pub async fn get(&self, path: &str, parameter: &str) -> Result<Value> {
        let url = format!("http://{}/api/v1/{path}", self.address);
        let args =
            ["--silent", "--show-error", "--noproxy", "*", "--get", "--data-urlencode", parameter, &url];
        let mut answer: Value = serde_json::from_str(&run("curl", &args, "").await?.ok()?)?;
        ensure!(answer["status"] == "success", "{parameter}: {answer}");
        Ok(answer["data"].take())
    }

    pub async fn query(&self, query: &str) -> Result<Vec<Sample>> {
        let data = self.get("query", &format!("query={query}")).await?;
        let sample = |it: &Value| -> Result<Sample> {
            Ok(Sample {
                labels: serde_json::from_value(it["metric"].clone())?,
                value: text(&it["value"][1]).parse()?,
            })
        };
        items(&data["result"]).iter().map(sample).collect()
    }

    /// Waits until a query returns something. A comparison does so only when it holds.
    pub async fn sees(&self, query: &str) -> Result<Vec<Sample>> {
        eventually(&format!("`{query}` returns data"), async || {
            let samples = self.query(query).await?;
            ensure!(!samples.is_empty(), "it returns none");
            Ok(samples)
        })
        .await
    }

    /// Waits until a query returns one series, with this value.
    pub async fn agrees(&self, query: &str, truth: f64) -> Result<()> {
        eventually(&format!("`{query}` is {truth}"), async || {
            let samples = self.query(query).await?;
            ensure!(matches!(&samples[..], [only] if only.value == truth), "it is {samples:?}");
            Ok(())
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_alert_is_in_the_manual_and_fires_in_a_test() {
        let rules = include_str!("../../charts/pgkeel/files/alerts.yaml");
        let mut alerts: Vec<_> =
            rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
        alerts.sort_unstable();
        assert_eq!(documented("Pg"), alerts);
        let tests = include_str!("../e2e/monitoring/alerts.yaml");
        for alert in alerts {
            assert!(tests.contains(&format!("alertname=\"{alert}\"")), "no test expects {alert}");
        }
    }
}
