//! What is done in the same way in either system's pod.

use std::process::Stdio;

use pgkeel_tests::{command::command, prelude::*};
use tokio::time::timeout;

use super::{PATIENCE, data::DIGEST};

pub struct Pod {
    pub namespace: Namespace,
    pub name: &'static str,
    /// Where a restore goes, on the database's own volume.
    pub copy: &'static str,
}

impl Pod {
    /// Runs a script in the container `postgres`.
    pub async fn sh(&self, script: &str) -> Result<String> {
        let (namespace, name) = (self.namespace.name(), self.name);
        let args =
            ["--namespace", namespace, "exec", name, "--container", "postgres", "--", "sh", "-euc", script];
        let output = timeout(PATIENCE, command("kubectl", &args)?.stdin(Stdio::null()).output()).await??;
        let said = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        ensure!(output.status.success(), "`{script}` failed in {name}: {}", said.concat());
        Ok(said[0].trim().to_owned())
    }

    pub async fn sql(&self, statements: &str) -> Result<String> {
        self.sh(&format!("psql -XAtq --set ON_ERROR_STOP=1 app <<'END_OF_SQL'\n{statements}\nEND_OF_SQL"))
            .await
    }

    /// By the pod's own clock, so that `kubectl exec` does not count.
    pub async fn time(&self, script: &str) -> Result<Duration> {
        let script = format!("began=$(date +%s%N)\n{{\n{script}\n}} >&2\necho $(($(date +%s%N) - began))");
        Ok(Duration::from_nanos(self.sh(&script).await?.parse()?))
    }

    /// Leaves nothing of earlier work for a measurement to write. The second time is for the loop devices' files.
    pub async fn flush(&self) -> Result<()> {
        self.sh("sync; sync").await.map(drop)
    }

    /// Fails unless the copy starts, and has the last change.
    pub async fn check_copy(&self) -> Result<()> {
        let (copy, expected) = (self.copy, self.sql(DIGEST).await?);
        let found = self.sh(&format!("echo '{DIGEST}' | postgres --single -D {copy} app")).await?;
        ensure!(found.contains(&format!("\"{expected}\"")), "the copy does not hold {expected}: {found}");
        Ok(())
    }

    pub async fn remove_copy(&self) -> Result<()> {
        self.sh(&format!("rm -rf {}", self.copy)).await.map(drop)
    }

    /// Of all its databases, in bytes.
    pub async fn size(&self) -> Result<u64> {
        Ok(self.sql("SELECT sum(pg_database_size(oid)) FROM pg_database").await?.parse()?)
    }
}
