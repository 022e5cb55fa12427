//! The pooler: planned work, logins, drivers, and its own life. They need the lab. Faults are in `tests/faults/`.

mod drivers;
mod life;
mod logins;
mod planned;

use pgkeel_tests::prelude::*;

/// Waits until a login fails with these words.
async fn is_refused(endpoint: &Endpoint, words: &str) -> Result<()> {
    eventually(&format!("{} is refused with {words:?}", endpoint.user), async || {
        let error = format!("{:#}", endpoint.value("select 1").await.err().context("it gets in")?);
        ensure!(error.contains(words), "{error}");
        Ok(())
    })
    .await
}

async fn gets_in(endpoint: &Endpoint) -> Result<Session> {
    eventually(&format!("{} gets in", endpoint.user), async || endpoint.connect().await).await
}
