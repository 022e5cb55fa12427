//! Fills PGDATA with PostgreSQL's own tools. The protocol has marked the volume first.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use pgkeel_common::agent::{Initdb, REPLICATION_ROLE, SUPERUSER, keys};
use pgkeel_protocol::{Ordinal, SystemId, Timeline};

use super::{
    Postgres,
    conf::{self, Mode},
    control::Control,
    files::write_private,
    stand_in,
};
use crate::{instance::slot_name, peers::Supply, process};

/// The major of the image's PostgreSQL.
pub async fn major() -> anyhow::Result<u32> {
    let mut command = Command::new("postgres");
    command.arg("--version");
    let version = process::run(command).await?;
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    numbers.next().with_context(|| format!("cannot read a version from {version:?}"))
}

/// `dir` may get a few small files.
pub fn initdb(data: &Path, dir: &Path, options: &Initdb) -> anyhow::Result<Command> {
    let mut command = Command::new("initdb");
    command.arg("-D").arg(data).args(["--data-checksums", "--auth=reject", "--no-instructions"]);
    command.arg(format!("--username={SUPERUSER}"));
    command.arg(format!("--encoding={}", options.encoding.as_deref().unwrap_or("UTF8")));
    command.args(options.locale.as_ref().map(|locale| format!("--locale={locale}")));
    name_the_user(dir, &mut command)?;
    Ok(command)
}

/// `initdb` needs a name for its uid. The stock images carry `nss_wrapper` to supply one.
pub fn name_the_user(dir: &Path, command: &mut Command) -> anyhow::Result<()> {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
    if users.lines().any(|line| line.split(':').nth(2) == Some(&uid.to_string())) {
        return Ok(());
    }
    let folders =
        fs::read_dir("/usr/lib")?.flatten().map(|entry| entry.path()).chain([PathBuf::from("/usr/lib")]);
    let wrapper = folders.map(|folder| folder.join("libnss_wrapper.so")).find(|path| path.exists());
    let wrapper = wrapper.with_context(|| {
        format!(
            "the image has no user with uid {uid}, and no nss_wrapper. Set runAsUser to its postgres user"
        )
    })?;
    let (passwd, group) = (dir.join("passwd"), dir.join("group"));
    write_private(&passwd, format!("postgres:x:{uid}:{gid}::/:/bin/false\n").as_bytes())?;
    write_private(&group, format!("postgres:x:{gid}:\n").as_bytes())?;
    command.env("LD_PRELOAD", wrapper).env("NSS_WRAPPER_PASSWD", passwd).env("NSS_WRAPPER_GROUP", group);
    Ok(())
}

impl Postgres {
    async fn erase(&self) -> anyhow::Result<()> {
        ensure!(self.run.borrow().pid.is_none(), "PostgreSQL is still running");
        self.on_disk(|data, _| match fs::remove_dir_all(data) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.with_context(|| format!("cannot empty {}", data.display())),
        })
        .await
    }

    pub async fn initialise(&self) -> anyhow::Result<SystemId> {
        let setup = self.setup();
        if setup.config.restore.is_some() {
            ensure!(self.run.borrow().pid.is_none(), "PostgreSQL is still running");
            self.restore.run(self.setup.clone(), &self.data, &self.dir.join("restore"), &self.disk).await?;
        } else {
            let scripts = self.first_scripts(&setup)?;
            self.erase().await?;
            process::run(initdb(&self.data, &self.dir, &setup.config.initdb)?).await?;
            if let Some(scripts) = scripts {
                self.first_run(&setup, scripts).await?;
            }
        }
        Ok(Control::read(&self.data).await?.system)
    }

    /// Waits until the primary is ready to be copied, and returns the way to it.
    async fn way_to(&self, primary: Ordinal, ready: impl Fn(&Supply) -> bool) -> anyhow::Result<String> {
        let has_slot = |supply: &Supply| supply.slots.contains_key(&self.me.ordinal) && ready(supply);
        let address = self.peers.supplier(primary, has_slot).await.context("the primary has no address")?;
        self.render()?;
        let way = |role: &str| {
            conf::conninfo(&self.dir, &self.me, &self.setup().config, address, keys::PEER_KEY, role)
        };
        if self.mode.borrow().relay.is_some() {
            return Ok(way(&stand_in::role()));
        }
        // On old news, this may be a standby by now. Its data would be thrown away again as soon as it was here.
        Ok(format!("{} target_session_attrs=primary", way(REPLICATION_ROLE)))
    }

    /// Succeeds if the primary would let this instance stream.
    pub(super) async fn knock(&self, primary: Ordinal) -> anyhow::Result<()> {
        let mut command = Command::new("psql");
        let way = self.way_to(primary, |_| true).await?;
        command.args(["-X", "-w", "-c", "IDENTIFY_SYSTEM", "-d", &format!("{way} replication=true")]);
        process::run(command).await.map(drop)
    }

    pub async fn copy(&self, primary: Ordinal) -> anyhow::Result<SystemId> {
        let way = self.way_to(primary, |_| true).await?;
        // What is left here is worth little, but more than nothing if no copy can follow.
        if tokio::fs::try_exists(&self.data).await? {
            self.knock(primary).await?;
        }
        self.erase().await?;
        let mut command = Command::new("pg_basebackup");
        command.arg("-D").arg(&self.data).args([
            "-w",
            "--checkpoint=fast",
            "--no-manifest",
            "--wal-method=stream",
        ]);
        command.args(["--status-interval=1", "--slot", &slot_name(self.me.ordinal), "-d", &way]);
        process::run(command).await?;
        Ok(Control::read(&self.data).await?.system)
    }

    pub async fn rewind(&self, primary: Ordinal, timeline: Timeline) -> anyhow::Result<()> {
        let control = Control::read(&self.data).await?;
        if !control.is_shut_down() {
            // `pg_rewind` would do this itself, but its checkpoint would remove the WAL that it then needs.
            self.mode.send_replace(Mode { floor: control.limits, ..Mode::default() });
            self.tidy(false).await?;
            self.screen(true).await?;
            let mut recover = self.command(&["--single"]);
            recover.args(["-c", "wal_keep_size=1000TB", "template1"]);
            process::run(recover).await?;
        }
        let way = self.way_to(primary, |supply| supply.checkpointed == timeline).await?;
        let mut command = Command::new("pg_rewind");
        command
            .arg("-D")
            .arg(&self.data)
            .args(["--no-ensure-shutdown", "--source-server", &way])
            .env("LC_ALL", "C");
        let printed = process::run(command).await?;
        // The histories say that it has diverged, so a rewind that did nothing has not helped.
        ensure!(!printed.contains("no rewind required"), "pg_rewind found nothing to rewind");
        Ok(())
    }
}
