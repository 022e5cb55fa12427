//! Gives the restored copy a system id of its own, in the way of PostgreSQL's `pg_createsubscriber`.
//!
//! Then no agent and no PostgreSQL can take the old data for a copy of the new, whatever their timelines are.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use pgkeel_platform::random;
use pgkeel_protocol::SystemId;
use pgkeel_repository::pack::CONTROL_FILE;

use crate::{
    postgres::layout::control::{Control, checksum, checksum_at},
    process,
    restore::{Workspace, finish, server, settings::Purpose},
};

/// For data that is shut down. Afterwards it is so again, and durable.
pub async fn renew(workspace: &Workspace) -> anyhow::Result<SystemId> {
    workspace.tell("checking the restored copy");
    // Like initdb's, it begins with the time.
    let system = SystemId(
        Timestamp::now().as_second().cast_unsigned() << 32 | u64::from(u32::from_ne_bytes(random::bytes()?)),
    );
    workspace.on_disk(move |workspace| write(&workspace.data, system)).await?;
    // The WAL carries the old id. Nothing in it is needed after a clean shutdown, and without --force it insists on one.
    let mut command = Command::new("pg_resetwal");
    command.arg("-D").arg(&workspace.data);
    process::run(command).await?;
    // That leaves a checkpoint of wal_level minimal, from which no standby starts.
    match server::start(workspace, Purpose::Work).await? {
        Ok(server) => server.stop().await?,
        Err(server_log) => bail!("the restored copy does not start: {}", server_log.cause()),
    }
    finish::make_durable(workspace).await?;
    ensure!(
        Control::read(&workspace.data).await?.system == system,
        "the restored copy has not taken its system id"
    );
    Ok(system)
}

/// The id is the first field.
fn write(data: &Path, system: SystemId) -> anyhow::Result<()> {
    let path = data.join(CONTROL_FILE);
    let mut control = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let at = checksum_at(&control).context("pg_control fails its checksum")?;
    control[..8].copy_from_slice(&system.0.to_ne_bytes());
    let sum = checksum(&control[..at]);
    control[at..at + 4].copy_from_slice(&sum);
    fs::write(&path, control).with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::session::testing::TestServer;

    #[tokio::test]
    async fn every_major_starts_under_the_new_id_with_its_rows_and_prepared_transactions() {
        for major in 14..=18 {
            let server = TestServer::new(major, "max_prepared_transactions = 2");
            let session = server.session().await;
            session.run("create table public.t as select 1 n").await.unwrap();
            session.run("begin; insert into public.t values (2); prepare transaction 'open'").await.unwrap();
            server.stop();
            write(&server.data(), SystemId(77)).unwrap();
            server.run("pg_resetwal", &["-D", "data"]);
            server.start();
            let session = server.session().await;
            session.run("commit prepared 'open'").await.unwrap();
            let found =
                "select system_identifier || ' ' || (select sum(n) from public.t) from pg_control_system()";
            assert_eq!(session.value::<String>(found).await.unwrap(), "77 3", "{major}");
        }
    }

    #[test]
    fn a_damaged_or_short_control_file_gets_no_valid_checksum() {
        let data = tempfile::tempdir().unwrap();
        fs::create_dir(data.path().join("global")).unwrap();
        for length in [0, 10, 8192] {
            fs::write(data.path().join(CONTROL_FILE), vec![7; length]).unwrap();
            assert_eq!(
                write(data.path(), SystemId(77)).unwrap_err().to_string(),
                "pg_control fails its checksum"
            );
        }
    }
}
