//! What a spec declares inside PostgreSQL and around it: roles, databases, TLS, Services and pod settings.

mod certificates;
mod contents;
mod drivers;
mod first_sql;
mod pods;
mod settings;

use pgkeel_tests::prelude::*;

/// Waits until a condition is false, with a message that has all the words.
async fn says(cluster: &Cluster, condition: &str, words: &[&str]) -> Result<Condition> {
    eventually(&format!("{condition} is false, and says {words:?}"), async || {
        let found = cluster.condition(condition).await?;
        ensure!(!found.holds && words.iter().all(|word| found.message.contains(word)), "{found:?}");
        Ok(found)
    })
    .await
}

async fn refusal(endpoint: &Endpoint) -> Result<String> {
    Ok(format!("{:#}", endpoint.connect().await.err().context("it let the client in")?))
}

async fn lets_in(endpoint: &Endpoint) -> Result<()> {
    eventually(&format!("{:?} can log in", endpoint.user), async || endpoint.connect().await.map(drop)).await
}

async fn put_secret(t: &Namespace, name: &str, keys: Value) -> Result<()> {
    t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": keys}))
        .await
}

async fn put_config_map(t: &Namespace, name: &str, keys: Value) -> Result<()> {
    t.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": keys})).await
}
