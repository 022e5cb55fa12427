//! A PostgreSQL that no client can reach: for init scripts, restores and repairs.

use std::{
    ffi::OsStr,
    io::{self, Write},
    path::Path,
    process::Command,
};

use anyhow::{Context, ensure};
use rustix::process::Signal;
use tokio::sync::watch;

use super::{bootstrap::provide_user_name, config::SETTINGS_FILE, log::Forwarder};
use crate::{
    lines::Lines,
    process::{self, OnDrop, Running},
};

/// Starts the lines of sessions with their user's name, so that none is taken for the server's.
pub const LOG_LINE_PREFIX: &str = "%q%u@%d ";

/// `dir` holds its configuration. A `mode` such as `--single` must come first.
pub fn command(data: &Path, dir: &Path, mode: &[&str]) -> Command {
    let mut command = Command::new("postgres");
    command.args(mode).arg("-D").arg(data);
    command.arg(format!("--config-file={}", dir.join(SETTINGS_FILE).display()));
    command
}

/// Single-user mode needs no login, enters any database, and applies no role's or database's settings.
pub async fn single_user(
    data: &Path,
    dir: &Path,
    options: &[&str],
    database: &OsStr,
    sql: &str,
) -> anyhow::Result<()> {
    let mut command = command(data, dir, &["--single"]);
    command
        .args(["--post_auth_delay=0", "--log_line_prefix="])
        .args(options)
        .arg("--")
        .arg(database)
        .env("LC_MESSAGES", "C");
    provide_user_name(dir, &mut command)?;
    let (input, mut pipe) = io::pipe()?;
    pipe.write_all(sql.as_bytes()).context("cannot pass a statement to PostgreSQL")?;
    drop(pipe);
    process::run_with_input(command, input.into()).await.map(drop)
}

/// Dropping it is an immediate shutdown, which unlike a kill also ends a waiting `restore_command`.
pub struct TempServer {
    postmaster: Running,
    /// Closed when the last process that could write to the log is gone.
    log: watch::Receiver<ServerLog>,
}

impl TempServer {
    /// `lock` is held until its last process is gone.
    pub fn spawn(mut command: Command, lock: impl Send + 'static) -> anyhow::Result<Self> {
        command.env("LC_MESSAGES", "C");
        let (output, postmaster) = process::spawn(command)?.supervise(OnDrop::Signal(Signal::QUIT));
        let (sender, log) = watch::channel(ServerLog::default());
        tokio::spawn(async move {
            let (mut lines, mut forwarder) = (Lines::of(output), Forwarder::default());
            while let Some(line) = lines.next().await {
                if !line.starts_with("LOG:  restored log file") {
                    forwarder.pass_on(&line);
                }
                sender.send_modify(|log| log.note(&line));
            }
            drop(lock);
        });
        Ok(Self { postmaster, log })
    }

    /// Waits until it takes writes. The error is the log of one that has stopped instead.
    pub async fn ready(mut self) -> Result<Self, ServerLog> {
        let is_ready = self.log.wait_for(|log| log.ready).await.is_ok();
        if is_ready { Ok(self) } else { Err(self.exited().await) }
    }

    pub async fn exited(&mut self) -> ServerLog {
        while self.log.changed().await.is_ok() {}
        self.log.borrow().clone()
    }

    /// A clean shutdown.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.postmaster.signal(Signal::INT);
        let log = self.exited().await;
        let status = self.postmaster.exit_status().await?;
        ensure!(status == Some(0), "PostgreSQL did not stop cleanly: {}", log.cause());
        Ok(())
    }
}

/// What the log has said so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServerLog {
    /// It has got as far as reading the data.
    pub began: bool,
    pub ready: bool,
    /// Where the last replayed record starts.
    pub last_record: Option<String>,
    pub last_commit: Option<String>,
    fatal: Option<String>,
    last_line: String,
}

impl ServerLog {
    pub fn note(&mut self, line: &str) {
        if let Some(news) = line.strip_prefix("LOG:  ") {
            self.began |= news.starts_with("database system was ");
            self.ready |= news == "database system is ready to accept connections";
            if let Some(rest) = news.strip_prefix("redo done at ") {
                self.last_record = rest.split(' ').next().map(str::to_owned);
            } else if let Some(time) = news.strip_prefix("last completed transaction was at log time ") {
                self.last_commit = Some(time.to_owned());
            } else if news.contains("was terminated by signal") {
                self.fatal.get_or_insert_with(|| news.to_owned());
            }
        } else if line.starts_with("FATAL:") && line.ends_with("contains errors") {
            self.fatal.get_or_insert_with(|| self.last_line.clone());
        } else if line.starts_with("FATAL:") || line.starts_with("PANIC:") {
            self.fatal.get_or_insert_with(|| line.to_owned());
        }
        line.clone_into(&mut self.last_line);
    }

    /// Whether it stopped at a prepared transaction that its limits had no room for.
    pub fn lacks_room(&self) -> bool {
        ["maximum number of prepared transactions", "out of shared memory"]
            .iter()
            .any(|it| self.cause().contains(it))
    }

    /// Whether replay took an empty location for a directory, as PostgreSQL did before 14.5.
    pub fn lacks_in_place_tablespaces(&self) -> bool {
        self.cause() == "FATAL:  directory \"\" does not exist"
    }

    /// Why it stopped.
    pub fn cause(&self) -> &str {
        self.fatal.as_ref().unwrap_or(&self.last_line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> ServerLog {
        let mut log = ServerLog::default();
        text.lines().for_each(|line| log.note(line.trim()));
        log
    }

    #[test]
    fn the_servers_first_fatal_error_is_the_cause_and_no_sessions() {
        let log = read(
            "LOG:  database system was interrupted; last known up at 2026-01-02 03:00:00 UTC
             postgres@app FATAL:  the database system is starting up
             LOG:  redo done at 0/1004C98 system usage: CPU: user: 0.00 s, system: 0.00 s, elapsed: 0.11 s
             LOG:  last completed transaction was at log time 2026-01-02 03:04:05.366978+00
             FATAL:  recovery ended before configured recovery target was reached
             LOG:  database system is shut down",
        );
        assert!(log.began && !log.ready && log.cause().contains("recovery ended before"));
        assert_eq!(log.last_record.as_deref(), Some("0/1004C98"));
        assert_eq!(log.last_commit.as_deref(), Some("2026-01-02 03:04:05.366978+00"));
    }

    #[test]
    fn a_refused_setting_is_named() {
        let log = read(
            "LOG:  invalid value for parameter \"shared_buffers\": \"x\"
             FATAL:  configuration file \"/run/postgresql.conf\" contains errors",
        );
        assert!(!log.began && log.cause().contains("shared_buffers"));
    }
}
