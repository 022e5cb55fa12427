//! Fills the first PGDATA of a cluster. The protocol has marked the volume first.

mod base_backup;
pub mod carry_wal;
pub mod clone;
pub mod clone_source;
pub mod copy_source;
mod from_repository;
pub mod init_scripts;
pub mod partial_clone;
pub mod rebuild;
pub mod rewind;
pub mod swap;
pub mod transfer;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use pgkeel_common::agent::{Initdb, SUPERUSER};

use super::{Postgres, layout::tablespaces};
use crate::{files::write_private, process};

/// The major of the image's PostgreSQL.
pub async fn major() -> anyhow::Result<u32> {
    Ok(version().await?.0)
}

/// Its major and minor.
pub async fn version() -> anyhow::Result<(u32, u32)> {
    let mut command = Command::new("postgres");
    command.arg("--version");
    let version = process::run(command).await?;
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    let major = numbers.next().with_context(|| format!("cannot read a version from {version:?}"))?;
    Ok((major, numbers.next().unwrap_or(0)))
}

/// `dir` may get a few small files.
pub fn initdb(data: &Path, dir: &Path, options: &Initdb) -> anyhow::Result<Command> {
    let mut command = Command::new("initdb");
    command.arg("-D").arg(data).args(["--data-checksums", "--auth=reject", "--no-instructions"]);
    command.arg(format!("--username={SUPERUSER}"));
    command.arg(format!("--encoding={}", options.encoding.as_deref().unwrap_or("UTF8")));
    command.args(options.locale.as_ref().map(|locale| format!("--locale={locale}")));
    provide_user_name(dir, &mut command)?;
    Ok(command)
}

/// `initdb` and single-user mode need a name for their uid. The stock images carry `nss_wrapper` to supply one.
pub fn provide_user_name(dir: &Path, command: &mut Command) -> anyhow::Result<()> {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
    if users.lines().any(|line| line.split(':').nth(2) == Some(&uid.to_string())) {
        return Ok(());
    }
    let subdirs =
        fs::read_dir("/usr/lib")?.flatten().map(|entry| entry.path()).chain([PathBuf::from("/usr/lib")]);
    let wrapper = subdirs.map(|subdir| subdir.join("libnss_wrapper.so")).find(|path| path.exists());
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

pub async fn erase(postgres: &Postgres) -> anyhow::Result<()> {
    ensure!(!postgres.is_running(), "PostgreSQL is still running");
    postgres
        .on_disk(|data, _| {
            tablespaces::erase_with(data).with_context(|| format!("cannot empty {}", data.display()))
        })
        .await
}

/// An edit reaches this agent before its pod is replaced. Data of the old major would then block the new pod.
pub fn require_major(postgres: &Postgres, major: u32) -> anyhow::Result<()> {
    ensure!(
        postgres.data == postgres.volume.data_dir(major),
        "spec.image is now of PostgreSQL {major}, so this pod waits to be replaced"
    );
    Ok(())
}

pub async fn initialise(postgres: &Postgres) -> anyhow::Result<()> {
    let setup = postgres.setup();
    require_major(postgres, setup.config.major)?;
    let scripts = init_scripts::scripts_to_run(postgres, &setup)?;
    erase(postgres).await?;
    process::run(initdb(&postgres.data, &postgres.dir, &setup.config.initdb)?).await?;
    match scripts {
        Some(scripts) => init_scripts::run(postgres, &setup, scripts).await,
        None => Ok(()),
    }
}

pub async fn remove_partial(postgres: &Postgres) -> anyhow::Result<()> {
    let volume = postgres.volume.clone();
    postgres.on_disk(move |_, _| Ok(swap::remove_partial(&volume)?)).await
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
        let error = futures::executor::block_on(super::initialise(&postgres)).unwrap_err().to_string();
        assert!(error.starts_with("spec.image is now of PostgreSQL "), "{error}");
    }
}
