//! The operator as a local process, built with `crash-test`, so that it can die after any write.

use std::{path::PathBuf, process::Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{
    command::{command, kubectl},
    installation::{self, NAMESPACE, OPERATOR},
    namespace::{Kind, Namespace, items, text},
    wait::eventually,
};

const CRASHED: i32 = 86;
/// Far more writes than any change needs.
const MOST_CRASHES: usize = 400;

pub struct LocalOperator {
    binary: PathBuf,
    kubeconfig: NamedTempFile,
    args: Vec<String>,
}

impl LocalOperator {
    /// One with the rights of the release's, that manages only this namespace. The release's must not run.
    pub async fn new(t: &Namespace) -> Result<Self> {
        let deployment = installation::namespace().await?.get(Kind::DEPLOYMENT, OPERATOR).await?;
        let args = items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]);
        let mut args: Vec<_> = args.iter().map(|arg| text(arg).to_owned()).collect();
        args.extend(
            ["--namespace", t.name(), "--identity=local", "--health-address=127.0.0.1:0"].map(String::from),
        );

        // Its Lease goes into the test's namespace.
        let account = format!("--serviceaccount={NAMESPACE}:{OPERATOR}");
        t.kubectl(&["create", "role", "lease", "--resource=leases", "--verb=get,create,update"]).await?;
        t.kubectl(&["create", "rolebinding", "lease", "--role=lease", &account]).await?;
        let config = kubectl(&["config", "view", "--minify", "--flatten", "--output", "json"]).await?;
        let mut config: Value = serde_json::from_str(&config)?;
        config["contexts"][0]["context"]["namespace"] = t.name().into();
        let token = kubectl(&["create", "token", OPERATOR, "--namespace", NAMESPACE]).await?;
        config["users"][0]["user"] = json!({"token": token});
        let kubeconfig = NamedTempFile::new()?;
        std::fs::write(&kubeconfig, config.to_string())?;

        Ok(Self { binary: crate::local::program(OPERATOR)?, kubeconfig, args })
    }

    /// As another release would be.
    pub fn with_agent_image(mut self, image: &str) -> Self {
        self.args.retain(|arg| !arg.starts_with("--agent-image="));
        self.args.push(format!("--agent-image={image}"));
        self
    }

    pub fn with_flag(mut self, flag: &str) -> Self {
        self.args.push(flag.to_owned());
        self
    }

    /// Runs it undisturbed until `goal` is reached.
    pub async fn until<T>(&self, goal: impl Future<Output = Result<T>>) -> Result<T> {
        self.run(None, goal).await?.context("it crashed unasked")
    }

    /// Kills it after every single write until `goal` is reached, which is called anew after each crash.
    /// Also returns the number of crashes.
    pub async fn harried_until<T>(&self, mut goal: impl AsyncFnMut() -> Result<T>) -> Result<(T, usize)> {
        for crashes in 0..MOST_CRASHES {
            if let Some(reached) = self.run(Some(1), goal()).await? {
                ensure!(crashes > 0, "it never crashed. Is it built with crash-test?");
                return Ok((reached, crashes));
            }
        }
        bail!("{MOST_CRASHES} writes, one at a time, did not reach the goal")
    }

    /// Runs it until `goal` is reached, or else until it crashes after `writes` writes.
    pub async fn run<T>(
        &self,
        writes: Option<usize>,
        goal: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        let mut operator = command(&self.binary, &[])?;
        operator.args(&self.args).env("KUBECONFIG", self.kubeconfig.path()).env("PGKEEL_LOG", "error");
        operator
            .envs(writes.map(|writes| ("PGKEEL_CRASH_AFTER_WRITES", writes.to_string())))
            .stdin(Stdio::null());
        let mut child =
            operator.spawn().with_context(|| format!("cannot start {:?}. Run `make build`", self.binary))?;
        tokio::select! {
            ended = child.wait() => {
                let ended = ended?;
                ensure!(ended.code() == Some(CRASHED), "the operator ended with {ended}");
                Ok(None)
            }
            reached = goal => {
                child.kill().await?;
                reached.map(Some)
            }
        }
    }
}

/// Waits until a replica of the release's operator holds the Lease, and returns its name. It may have gone since.
pub async fn lease_holder() -> Result<String> {
    let system = installation::namespace().await?;
    eventually("an operator leads", async || {
        let holder = system.get(Kind::LEASE, OPERATOR).await?["spec"]["holderIdentity"].take();
        Ok(holder.as_str().context("nobody holds the Lease")?.to_owned())
    })
    .await
}
