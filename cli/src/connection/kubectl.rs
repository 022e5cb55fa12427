//! Runs commands in pods, through the user's own kubectl.

use std::{ffi::OsString, process::Stdio};

use anyhow::{Context, Result, ensure};
use pgkeel_common::agent::pod::CONTAINER;
use tokio::{io::AsyncWriteExt, process::Command};

use super::Connection;

pub const NO_KUBECTL: &str = "cannot run kubectl, which this command needs on the PATH";

/// Runs psql with the arguments that follow. The container's `PGUSER` is `postgres`, which a standby cluster may
/// lack. Its agent then notes the name of another superuser on the volume.
pub const PSQL_AS_SUPERUSER: &[&str] = &[
    "sh",
    "-c",
    r#"if name=$(cat /pgdata/pgkeel/superuser 2>/dev/null); then
        export PGUSER="$name" PGDATABASE="${PGDATABASE:-postgres}"
    fi
    exec psql "$@""#,
    "psql",
];

impl Connection {
    /// kubectl, with this connection's kubeconfig, context and namespace. It dies with its handle.
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new("kubectl");
        command.arg(format!("--namespace={}", self.namespace)).kill_on_drop(true);
        if let Some(context) = &self.global.context {
            command.arg(format!("--context={context}"));
        }
        if let Some(path) = &self.global.kubeconfig {
            let mut flag = OsString::from("--kubeconfig=");
            flag.push(path);
            command.arg(flag);
        }
        command
    }

    /// Runs a command in a pod, and returns its trimmed output. With no container, kubectl picks the default.
    pub async fn exec(
        &self,
        pod: &str,
        container: Option<&str>,
        argv: &[&str],
        input: &str,
    ) -> Result<String> {
        let mut command = self.kubectl();
        command.args(["exec", "--stdin", "--quiet", &format!("pod/{pod}")]);
        command.args(container.map(|name| format!("--container={name}"))).arg("--").args(argv);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context(NO_KUBECTL)?;
        let mut stdin = child.stdin.take().context("kubectl has no input")?;
        // A command that exits without reading its input explains itself in its output.
        let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
        let (_, output) = tokio::join!(feed, child.wait_with_output());
        let output = output.context(NO_KUBECTL)?;
        ensure!(output.status.success(), "in pod {pod}: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// Runs SQL as the superuser of one of our instances, and stops at the first error. It returns a line for
    /// each row, with `|` between columns. The SQL travels as input, so it reaches no command line.
    pub async fn sql(&self, pod: &str, sql: &str) -> Result<String> {
        let flags = ["-XAtqw", "--set=ON_ERROR_STOP=1", "--dbname=postgres"];
        self.exec(pod, Some(CONTAINER), &[PSQL_AS_SUPERUSER, flags.as_slice()].concat(), sql).await
    }
}
