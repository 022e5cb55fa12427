//! The private server: no TCP, a socket in a folder of its own, and a log that is read for its news.

use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use pgkeel_common::agent::SUPERUSER;
use rustix::process::Signal;
use tokio::sync::watch;

use super::{
    Workspace,
    settings::{Inputs, Purpose},
    supplier::FOLDER_VARIABLE,
    tool,
    workspace::room,
};
use crate::{
    postgres::{
        conf::{HBA_FILE, IDENT_FILE, SETTINGS_FILE},
        control::Control,
        files::write_private,
    },
    process::Running,
};

/// What the log has said so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// It has got as far as reading the data.
    pub began: bool,
    pub ready: bool,
    /// Where the last replayed record starts.
    pub last_record: Option<String>,
    pub last_commit: Option<String>,
    fatal: Option<String>,
    last_line: String,
}

impl Account {
    /// Lines of sessions begin with their user's name, so none is taken for the server's.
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

    pub fn lacks_tablespace(&self) -> bool {
        self.cause().starts_with("FATAL:  directory \"") && self.cause().ends_with("does not exist")
    }

    /// Why it stopped.
    pub fn cause(&self) -> &str {
        self.fatal.as_ref().unwrap_or(&self.last_line)
    }
}

/// Dropping it is an immediate shutdown, which unlike a kill also ends a waiting `restore_command`.
pub struct Server {
    postmaster: Running,
    /// Closed when the last process that could write to the log is gone.
    account: watch::Receiver<Account>,
}

impl Server {
    /// Returns a server that takes writes, or the account of one that has stopped instead.
    pub async fn start(workspace: &Workspace, purpose: Purpose<'_>) -> anyhow::Result<Result<Self, Account>> {
        let Workspace { data, run, major, parameters, .. } = workspace;
        let room = room(data, Control::read(data).await?.geometry.segment)?;
        let settings = Inputs { run, major: *major, parameters, room, purpose }.render();
        let rule = format!("local all {SUPERUSER} trust\n");
        for (name, content) in [(SETTINGS_FILE, settings.as_str()), (HBA_FILE, &rule), (IDENT_FILE, "")] {
            write_private(&run.join(name), content.as_bytes())
                .with_context(|| format!("cannot write to {}", run.display()))?;
        }
        let mut command = Command::new("postgres");
        command.arg("-D").arg(data).arg(format!("--config-file={}", run.join(SETTINGS_FILE).display()));
        command.env(FOLDER_VARIABLE, run).env("LC_MESSAGES", "C");
        let (postmaster, mut log) = tool::start(command, Stdio::null(), Signal::QUIT)?;

        let ((news, mut account), turn) = (watch::channel(Account::default()), workspace.turn.clone());
        tokio::spawn(async move {
            let mut forwarder = crate::postgres::log::Forwarder::default();
            while let Some(line) = log.next().await {
                if !line.starts_with("LOG:  restored log file") {
                    forwarder.pass_on(&line);
                }
                news.send_modify(|account| account.note(&line));
            }
            drop(turn);
        });
        if account.wait_for(|account| account.ready).await.is_err() {
            return Ok(Err(account.borrow().clone()));
        }
        tool::ask_options(workspace).await?;
        Ok(Ok(Self { postmaster, account }))
    }

    /// A clean shutdown.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.postmaster.signal(Signal::INT);
        while self.account.changed().await.is_ok() {}
        let (status, account) = (self.postmaster.exit_status().await?, self.account.borrow());
        ensure!(status == Some(0), "PostgreSQL did not stop cleanly: {}", account.cause());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(log: &str) -> Account {
        let mut account = Account::default();
        log.lines().for_each(|line| account.note(line.trim()));
        account
    }

    #[test]
    fn the_servers_first_fatal_error_is_the_cause_and_no_sessions() {
        let account = account(
            "LOG:  database system was interrupted; last known up at 2026-01-02 03:00:00 UTC
             postgres@app FATAL:  the database system is starting up
             LOG:  redo done at 0/1004C98 system usage: CPU: user: 0.00 s, system: 0.00 s, elapsed: 0.11 s
             LOG:  last completed transaction was at log time 2026-01-02 03:04:05.366978+00
             FATAL:  recovery ended before configured recovery target was reached
             LOG:  database system is shut down",
        );
        assert!(account.began && !account.ready && account.cause().contains("recovery ended before"));
        assert_eq!(account.last_record.as_deref(), Some("0/1004C98"));
        assert_eq!(account.last_commit.as_deref(), Some("2026-01-02 03:04:05.366978+00"));
    }

    #[test]
    fn a_refused_setting_is_named() {
        let account = account(
            "LOG:  invalid value for parameter \"shared_buffers\": \"x\"
             FATAL:  configuration file \"/run/postgresql.conf\" contains errors",
        );
        assert!(!account.began && account.cause().contains("shared_buffers"));
    }
}
