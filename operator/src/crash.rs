//! Ends the process after its Nth write, so that a test can show that no write depends on the next.

#[cfg(not(debug_assertions))]
compile_error!("the feature crash-test must stay out of release builds");

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Context;
use http::{Method, Uri};

const VARIABLE: &str = "PGKEEL_CRASH_AFTER_WRITES";
const EXIT_CODE: i32 = 86;

static LIMIT: OnceLock<u64> = OnceLock::new();
static WRITES: AtomicU64 = AtomicU64::new(0);

pub fn read_limit() -> anyhow::Result<()> {
    if let Ok(text) = std::env::var(VARIABLE) {
        let limit = text.parse().context(VARIABLE)?;
        LIMIT.get_or_init(|| limit);
    }
    Ok(())
}

/// Takes each request that succeeded, from below all of the operator's code, so that no write escapes it.
pub fn count(method: &Method, uri: &Uri) {
    let (path, dry) = (uri.path(), uri.query().is_some_and(|query| query.contains("dryRun")));
    if method == Method::GET || dry || path.starts_with("/apis/coordination.k8s.io/") {
        return;
    }
    let writes = WRITES.fetch_add(1, Ordering::SeqCst) + 1;
    if LIMIT.get() == Some(&writes) {
        tracing::warn!(writes, path, "crashing as asked");
        std::process::exit(EXIT_CODE);
    }
}
