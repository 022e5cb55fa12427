//! `pg_upgrade` runs in the new image, and needs the old major's binaries. They stay in their own image, with
//! their own libraries, locales and paths, and a wrapper for each passes its command line to that container.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, ensure};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    time::sleep,
};

use super::{Directories, marker};
use crate::{files, postgres::bootstrap, process};

const BINARIES: [&str; 7] =
    ["initdb", "pg_controldata", "pg_ctl", "pg_dumpall", "pg_resetwal", "postgres", "psql"];
const SOCKET: &str = "relay.socket";
pub const POLL: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
struct Request {
    line: Vec<String>,
    /// Those that PostgreSQL's clients read.
    variables: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    /// Absent if a signal has killed it.
    pub status: Option<i32>,
    pub output: String,
    pub errors: String,
}

/// The directory of this image's binaries. Debian's `/usr/bin` has wrappers for some of them, but not for this one.
pub fn own_bin_dir() -> anyhow::Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let server = std::env::split_paths(&path).find_map(|dir| dir.join("postgres").canonicalize().ok());
    let dir = server.as_deref().and_then(Path::parent).map(Path::to_owned);
    dir.context("cannot find the program postgres; spec.image must be a PostgreSQL image")
}

/// A binary that speaks English, and that `spec.pod.env` cannot send elsewhere.
pub fn command(binary: &Path, dir: &Path) -> anyhow::Result<Command> {
    let mut command = process::without_pg_variables(&binary.to_string_lossy());
    command.current_dir(dir).env("LC_ALL", "C").env_remove("LANGUAGE");
    bootstrap::provide_user_name(dir, &mut command)?;
    Ok(command)
}

pub async fn execute(command: Command) -> anyhow::Result<Reply> {
    let ((mut stream, end), mut output) = (process::pipe_from(command)?, Vec::new());
    let (read, end) = tokio::join!(stream.read_to_end(&mut output), end);
    let (_, end) = (read?, end?);
    Ok(Reply {
        status: end.status,
        output: String::from_utf8_lossy(&output).into_owned(),
        errors: end.printed,
    })
}

/// Those that `pg_ctl` has left behind, which are our children by now.
pub async fn kill_servers() {
    while let Some(left) = process::backends(None).ok().filter(|left| !left.is_empty()) {
        left.iter().for_each(|backend| process::send(backend.pid, Signal::KILL));
        sleep(POLL).await;
    }
}

/// Ends when the first caller hangs up, so that no old server outlives the upgrade.
pub async fn serve(Directories { data_dir, run_dir }: &Directories) -> anyhow::Result<()> {
    process::start_reaping()?;
    let (bin_dir, dir, socket) = (own_bin_dir()?, run_dir.join("relay"), run_dir.join(SOCKET));
    fs::create_dir_all(&dir)?;
    let _old_binaries_may_run = loop {
        match marker::lock(data_dir)? {
            Some(lock) => break lock,
            None => sleep(POLL).await,
        }
    };
    files::remove(&socket)?;
    let listener = UnixListener::bind(&socket)?;
    let (mut lifeline, _) = listener.accept().await?;
    let answering = async {
        while let Ok((stream, _)) = listener.accept().await {
            if let Err(error) = answer(stream, &bin_dir, &dir).await {
                tracing::warn!(error = format!("{error:#}"), "cannot run a program");
            }
        }
    };
    tokio::select! {
        () = answering => {}
        _ = lifeline.read_u8() => {}
    }
    kill_servers().await;
    Ok(())
}

async fn answer(mut stream: UnixStream, bin_dir: &Path, dir: &Path) -> anyhow::Result<()> {
    let mut text = Vec::new();
    stream.read_to_end(&mut text).await?;
    // The parser's message can quote a password.
    let request: Request = serde_json::from_slice(&text).ok().context("the request cannot be read")?;
    let (binary, arguments) = request.line.split_first().context("no program is named")?;
    ensure!(BINARIES.contains(&binary.as_str()), "an upgrade does not need {binary}");
    let mut command = command(&bin_dir.join(binary), dir)?;
    command.args(arguments).envs(request.variables);
    Ok(stream.write_all(&serde_json::to_vec(&execute(command).await?)?).await?)
}

/// Waits for the other container, and fills `dir` with the wrappers. They work while the stream is open.
pub async fn connect(run_dir: &Path, dir: &Path) -> anyhow::Result<UnixStream> {
    let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    let (agent, socket) = (quoted(&std::env::current_exe()?), run_dir.join(SOCKET));
    fs::create_dir_all(dir)?;
    for binary in BINARIES {
        let script = format!(
            "#!/bin/sh\nexec {agent} upgrade relay --socket {} -- {binary} \"$@\"\n",
            quoted(&socket)
        );
        fs::write(dir.join(binary), script)?;
        fs::set_permissions(dir.join(binary), Permissions::from_mode(0o700))?;
    }
    loop {
        match UnixStream::connect(&socket).await {
            Ok(lifeline) => return Ok(lifeline),
            Err(_) => sleep(POLL).await,
        }
    }
}

/// Prints what the binary has printed, and returns its exit status.
pub async fn call(socket: &Path, line: Vec<String>) -> anyhow::Result<i32> {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| name.starts_with("PG"))
        .collect();
    let mut stream = UnixStream::connect(socket).await.context("the old image's container has gone")?;
    stream.write_all(&serde_json::to_vec(&Request { line, variables })?).await?;
    stream.shutdown().await?;
    let mut text = Vec::new();
    stream.read_to_end(&mut text).await?;
    let reply: Reply = serde_json::from_slice(&text).context("the old image's container did not answer")?;
    std::io::stdout().write_all(reply.output.as_bytes())?;
    std::io::stdout().flush()?;
    std::io::stderr().write_all(reply.errors.as_bytes())?;
    Ok(reply.status.unwrap_or(1))
}
