//! A local process that ends with its handle, and what it uses.

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    process::Process,
    wait::{DEADLINE, eventually_within},
};

/// A process is idle if it uses at most this much CPU time in that period.
const IDLE: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(3));
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Daemon {
    name: String,
    child: Child,
    log: PathBuf,
}

#[derive(Clone, Copy)]
pub struct Usage {
    /// In bytes, as is the peak.
    pub resident: u64,
    pub peak: u64,
    pub cpu: Duration,
}

impl Daemon {
    /// It runs in `folder`, where it finds `NAME.kubeconfig` if it needs one, and logs to `NAME.log`.
    pub fn start(name: &str, program: impl AsRef<OsStr>, args: &[&str], folder: &Path) -> Result<Self> {
        let log = folder.join(format!("{name}.log"));
        let child = Command::new(&program)
            .args(args)
            .current_dir(folder)
            .env("KUBECONFIG", folder.join(format!("{name}.kubeconfig")))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .spawn()
            .with_context(|| format!("cannot start {}", program.as_ref().display()))?;
        Ok(Self { name: name.to_owned(), child, log })
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// As the kubelet would.
    pub async fn stop(mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
        let ended = self.exit().await?;
        ensure!(ended.success(), "{} ended with {ended}", self.name);
        Ok(())
    }

    /// Waits until it has ended.
    pub async fn exit(&mut self) -> Result<ExitStatus> {
        let what = format!("{} has ended", self.name);
        eventually_within(DEADLINE, &what, async || self.child.try_wait()?.context("it runs")).await
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn usage(&self) -> Result<Usage> {
        let process =
            Process::with_id(self.child.id()).with_context(|| format!("{} has ended", self.name))?;
        let (resident, peak) = (process.resident_memory()?, process.peak_memory()?);
        Ok(Usage { resident, peak, cpu: process.processor_time()? })
    }

    pub async fn idle(&self) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            let before = self.usage()?.cpu;
            tokio::time::sleep(IDLE.1).await;
            if self.usage()?.cpu - before <= IDLE.0 {
                return Ok(());
            }
        }
        bail!("{} is still busy after {PATIENCE:?}", self.name)
    }

    pub fn last_words(&self) -> String {
        let log = self.log();
        let mut lines: Vec<_> = log.lines().rev().take(8).collect();
        lines.reverse();
        format!("The log of {} ends:\n{}\n", self.name, lines.join("\n"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _already_ended = self.child.kill().and_then(|()| self.child.wait());
    }
}
