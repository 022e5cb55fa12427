//! Every kind of PgOperation.

mod crashes;
mod jobs;
mod rebuild;
mod restart;
mod turns;

use pgkeel_tests::prelude::*;

/// Waits until an operation is in this phase, with these words in its message.
async fn says(cluster: &Cluster, operation: &str, phase: &str, words: &str) -> Result<()> {
    eventually(&format!("the operation is {phase}, and says {words:?}"), async || {
        let status = status(cluster, operation).await?;
        ensure!(status["phase"] == phase && text(&status["message"]).contains(words), "{status}");
        Ok(())
    })
    .await
}

async fn status(cluster: &Cluster, operation: &str) -> Result<Value> {
    Ok(cluster.namespace.get(Kind::OPERATION, operation).await?["status"].take())
}

async fn write_status(cluster: &Cluster, operation: &str, status: Value) -> Result<()> {
    let patch = json!([{"op": "replace", "path": "/status", "value": status}]).to_string();
    let args = ["patch", "pgop", operation, "--subresource=status", "--type=json", "--patch", &patch];
    cluster.namespace.kubectl(&args).await.map(drop)
}

/// Waits until an operation is `Complete` for this reason, and returns the message.
async fn completes(cluster: &Cluster, operation: &str, reason: &str) -> Result<String> {
    let end = cluster.outcome(operation).await?;
    ensure!(end.holds && end.reason == reason, "expected {reason}: {end:?}");
    Ok(end.message)
}

async fn fails(cluster: &Cluster, operation: &str, reason: &str, words: &str) -> Result<()> {
    let end = cluster.outcome(operation).await?;
    ensure!(!end.holds && end.reason == reason && end.message.contains(words), "expected {reason}: {end:?}");
    Ok(())
}

async fn expires(cluster: &Cluster, operation: &str) -> Result<()> {
    eventually("the operation has expired", async || {
        let found = cluster.namespace.find(Kind::OPERATION, operation).await?;
        found.map_or(Ok(()), |object| bail!("{}", object["status"]))
    })
    .await
}

/// Waits until a query gives this value.
async fn becomes(endpoint: &Endpoint, query: &str, expected: &str) -> Result<()> {
    eventually(&format!("`{query}` gives {expected}"), async || {
        let found = endpoint.value(query).await?;
        ensure!(found == expected, "it gives {found}");
        Ok(())
    })
    .await
}

const TABLE: &str = "CREATE TABLE t WITH (autovacuum_enabled = off) AS SELECT generate_series(1, 100) n";
const VACUUMS: &str =
    "SELECT vacuum_count || ' ' || analyze_count FROM pg_stat_user_tables WHERE relname = 't'";
