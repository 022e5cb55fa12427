//! Fills the first PGDATA of a cluster. The protocol has marked the volume first.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use pgkeel_common::agent::{Initdb, SUPERUSER};
use pgkeel_protocol::SystemId;

use super::{Postgres, control::Control, files::write_private, tablespaces};
use crate::process;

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

/// `initdb` and single-user mode need a name for their uid. The stock images carry `nss_wrapper` to supply one.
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
    pub(super) async fn erase(&self) -> anyhow::Result<()> {
        ensure!(self.run.borrow().pid.is_none(), "PostgreSQL is still running");
        self.on_disk(|data, _| {
            tablespaces::erase_with(data).with_context(|| format!("cannot empty {}", data.display()))
        })
        .await
    }

    /// An edit reaches this agent before its pod is replaced. Data of the old major would then block the new pod.
    pub(super) fn require_major(&self, major: u32) -> anyhow::Result<()> {
        ensure!(
            self.data == self.volume.data_dir(major),
            "spec.image is now of PostgreSQL {major}, so this pod waits to be replaced"
        );
        Ok(())
    }

    pub async fn initialise(&self) -> anyhow::Result<SystemId> {
        let setup = self.setup();
        self.require_major(setup.config.major)?;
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
}

#[cfg(test)]
mod tests {
    use crate::postgres::released::{ONE_AGENT, start};

    #[test]
    fn a_pod_that_started_with_another_major_makes_no_first_data() {
        let _alone = ONE_AGENT.lock();
        let root = tempfile::tempdir().unwrap();
        let mut postgres = start(root.path(), &[]);
        postgres.data = root.path().join("99");
        let error = futures::executor::block_on(postgres.initialise()).unwrap_err().to_string();
        assert!(error.starts_with("spec.image is now of PostgreSQL "), "{error}");
    }
}
