//! Runs `make demo CONTEXT=NAME`, as its user does.

use anyhow::Result;

use crate::command::{Output, kubectl, run};

pub const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// `CONTEXT=NAME`, for the cluster under test.
pub async fn context() -> Result<String> {
    Ok(format!("CONTEXT={}", kubectl(&["config", "current-context"]).await?))
}

/// The variables must include `CONTEXT`. Without it, make starts the lab.
pub async fn demo(variables: &[&str]) -> Result<Output> {
    run("make", &[&["--no-print-directory", "--directory", PROJECT, "demo"], variables].concat(), "").await
}
