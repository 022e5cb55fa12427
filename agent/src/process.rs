//! Child processes. The agent is the container's first process, so it reaps orphans too. That takes
//! `waitpid(-1)`, which would steal tokio's children, so every child is started here.

use std::{
    collections::BTreeMap,
    fs,
    io::PipeReader,
    process::{Command, Stdio},
};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, kill_process_group, setpriority_process, wait,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::unix::pipe,
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use crate::error_summary::ErrorSummary;

/// It counts only inside the container. Under a CPU limit, the agent's heartbeats then go before any query.
const NICE: i32 = 19;

static WAITERS: Mutex<BTreeMap<i32, oneshot::Sender<WaitStatus>>> = Mutex::new(BTreeMap::new());

pub fn start_reaping() -> anyhow::Result<()> {
    rustix::process::set_child_subreaper(Some(getpid()))?;
    let mut exits = signal(SignalKind::child())?;
    tokio::spawn(async move {
        while exits.recv().await.is_some() {
            let mut waiters = WAITERS.lock();
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                if let Some(waiter) = waiters.remove(&pid.as_raw_pid()) {
                    let _abandoned = waiter.send(status);
                }
            }
        }
    });
    Ok(())
}

pub struct Child {
    pub pid: Pid,
    /// Its standard output and error, together.
    pub output: pipe::Receiver,
    pub exit: oneshot::Receiver<WaitStatus>,
}

impl Child {
    /// Returns its output, and a handle that ends it when it is dropped.
    pub fn supervise(self, on_drop: OnDrop) -> (pipe::Receiver, Running) {
        let Self { pid, output, exit } = self;
        (output, Running { pid, exit, on_drop })
    }
}

/// What becomes of a child that is abandoned.
#[derive(Clone, Copy)]
pub enum OnDrop {
    /// It alone gets this signal.
    Signal(Signal),
    /// It is killed with its children, which may have outlived it.
    KillGroup,
}

pub struct Running {
    pid: Pid,
    exit: oneshot::Receiver<WaitStatus>,
    on_drop: OnDrop,
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        // Once it is reaped, its PID may be another's.
        if self.exit.is_empty() && !self.exit.is_terminated() {
            send(self.pid, signal);
        }
    }

    /// `None` if a signal ended it. Call it once.
    pub async fn exit_status(&mut self) -> anyhow::Result<Option<i32>> {
        Ok((&mut self.exit).await?.exit_status())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        match self.on_drop {
            OnDrop::Signal(signal) => self.signal(signal),
            OnDrop::KillGroup if self.exit.is_terminated() => {}
            OnDrop::KillGroup => {
                let _already_gone = kill_process_group(self.pid, Signal::KILL);
            }
        }
    }
}

pub fn spawn(command: Command) -> anyhow::Result<Child> {
    spawn_reading(command, Stdio::null())
}

pub fn spawn_reading(mut command: Command, input: Stdio) -> anyhow::Result<Child> {
    let (reader, writer) = std::io::pipe()?;
    command.stdin(input).stdout(writer.try_clone()?).stderr(writer);
    launch(command, reader)
}

/// A client binary that the environment, such as `spec.pod.env`, cannot send to another server.
pub fn without_pg_variables(binary: &str) -> Command {
    let mut command = Command::new(binary);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command
}

/// Starts a command whose streams are set, in a process group of its own. `printed` becomes its `output`.
fn launch(mut command: Command, printed: PipeReader) -> anyhow::Result<Child> {
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let output = pipe::Receiver::from_owned_fd(printed.into())?;

    let mut waiters = WAITERS.lock();
    let child = command.spawn().with_context(|| {
        format!("cannot run {}; spec.image must be a PostgreSQL image", command.get_program().display())
    })?;
    let pid = Pid::from_child(&child);
    let _it_has_ended_or_runs_as_it_is = setpriority_process(Some(pid), NICE);
    let (sender, exit) = oneshot::channel();
    waiters.insert(pid.as_raw_pid(), sender);
    Ok(Child { pid, output, exit })
}

pub struct ExitReport {
    /// Absent if a signal has killed it.
    pub status: Option<i32>,
    /// The last of its standard error.
    pub printed: String,
}

/// Starts a binary, and returns its standard output and its end. Dropping that future kills it and its children.
pub fn pipe_from(
    mut command: Command,
) -> anyhow::Result<(pipe::Receiver, impl Future<Output = anyhow::Result<ExitReport>>)> {
    const KEPT_BYTES: usize = 16 * 1024;
    let ((data, stdout), (errors, stderr)) = (std::io::pipe()?, std::io::pipe()?);
    let data = pipe::Receiver::from_owned_fd(data.into())?;
    command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    let (mut output, mut running) = launch(command, errors)?.supervise(OnDrop::KillGroup);
    let end = async move {
        let mut printed = Vec::new();
        while output.read_buf(&mut printed).await? > 0 {
            printed.drain(..printed.len().saturating_sub(KEPT_BYTES));
        }
        let status = running.exit_status().await?;
        Ok(ExitReport { status, printed: String::from_utf8_lossy(&printed).into_owned() })
    };
    Ok((data, end))
}

/// Runs a binary to its end, and returns what it printed. Dropping the future kills it and its children.
pub async fn run(command: Command) -> anyhow::Result<String> {
    run_with_input(command, Stdio::null()).await
}

pub async fn run_with_input(command: Command, input: Stdio) -> anyhow::Result<String> {
    let binary = command.get_program().display().to_string();
    let (mut output, mut running) = spawn_reading(command, input)?.supervise(OnDrop::KillGroup);
    let mut printed = Vec::new();
    output.read_to_end(&mut printed).await?;
    let status = running.exit_status().await?;
    let printed = String::from_utf8_lossy(&printed);
    if status != Some(0) {
        let mut summary = ErrorSummary::default();
        printed.lines().for_each(|line| summary.push(line));
        bail!("{binary} failed: {summary}");
    }
    Ok(printed.into_owned())
}

/// Runs a binary that may print without end. `take` gets each line, and says whether it was only progress.
///
/// When `kill` ends the binary is killed, and `take` still gets all that it had printed.
pub async fn run_reading(
    command: Command,
    mut take: impl FnMut(&str) -> bool,
    kill: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let binary = command.get_program().display().to_string();
    let (output, mut running) = spawn(command)?.supervise(OnDrop::KillGroup);
    let (mut lines, mut summary) = (BufReader::new(output).split(b'\n'), ErrorSummary::default());
    let read = async {
        while let Some(line) = lines.next_segment().await? {
            let line = String::from_utf8_lossy(&line);
            if !take(&line) {
                summary.push(&line);
            }
        }
        anyhow::Ok(())
    };
    let kill = async {
        kill.await;
        let _already_gone = kill_process_group(running.pid, Signal::KILL);
        std::future::pending().await
    };
    tokio::select! {
        read = read => read?,
        () = kill => {}
    }
    if running.exit_status().await? != Some(0) {
        bail!("{binary} failed: {summary}");
    }
    Ok(())
}

pub fn send(pid: Pid, signal: Signal) {
    let _already_gone = kill_process(pid, signal);
}

/// A process of the PostgreSQL server.
pub struct Backend {
    pub pid: Pid,
    /// As `ps` shows it, such as `postgres: walreceiver streaming 0/3000148`.
    pub title: String,
    pub state: RunState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    /// It runs, or waits for a CPU.
    Runnable,
    /// It waits for a disk, and takes no signal.
    Blocked,
    Sleeping,
    Stopped,
}

/// Rises whenever the process runs. It stands still while that is blocked or frozen.
pub fn activity(pid: Pid) -> u64 {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let (stat, status) = (read("stat"), read("status"));
    let ticks = stat.split(' ').skip(13).take(2);
    let switches = status.lines().filter_map(|line| Some(line.split_once("ctxt_switches:")?.1.trim()));
    ticks.chain(switches).filter_map(|count| count.parse::<u64>().ok()).sum()
}

/// The postmaster, its children, and the orphans of an earlier one.
pub fn backends(postmaster: Option<Pid>) -> anyhow::Result<Vec<Backend>> {
    let read = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let mut fields = stat.split_once("(postgres) ")?.1.split(' ');
        let (state, parent) = (fields.next()?, Pid::from_raw(fields.next()?.parse().ok()?));
        let ours = parent == Some(getpid()) || parent.is_some() && parent == postmaster;
        let title = fs::read(entry.path().join("cmdline")).ok().filter(|_| ours && state != "Z")?;
        let state = match state {
            "R" => RunState::Runnable,
            "D" => RunState::Blocked,
            "T" | "t" => RunState::Stopped,
            _ => RunState::Sleeping,
        };
        Some(Backend { pid, title: String::from_utf8_lossy(&title).replace('\0', " "), state })
    };
    Ok(fs::read_dir("/proc").context("cannot list processes")?.flatten().filter_map(read).collect())
}
