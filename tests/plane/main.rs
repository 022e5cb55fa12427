//! Runs a command while a plane with the chart installed is up. The tests in `tests/api/` share it.

use std::{env, process::ExitCode};

use anyhow::{Context, Result};
use pgkeel_tests::plane::Plane;
use tokio::process::Command;

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let mut args = env::args_os().skip(1);
    let mut command = Command::new(args.next().context("usage: pgkeel-plane COMMAND")?);
    let mut plane = Plane::start().await?;
    plane.install(&[]).await?;
    command
        .args(args)
        .env("PGKEEL_TEST_KUBECONFIG", plane.kubeconfig())
        .env("KUBECONFIG", plane.kubeconfig());
    let status = command.env("PGKEEL_TEST_AUDIT_LOG", plane.audit_log()).status().await?;
    if !status.success() {
        eprintln!("{}", plane.last_words());
    }
    Ok(ExitCode::from(u8::from(!status.success())))
}
