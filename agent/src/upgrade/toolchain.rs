//! The binaries of both majors, with servers that nobody else can reach.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use pgkeel_common::{
    agent::{
        SUPERUSER,
        pod::POSTGRES_PORT,
        upgrade::{InitdbOptions, ServerConfig, UpgradeRequest},
    },
    budget::{Budget, MEGABYTE, Room},
};
use tokio::{net::UnixStream, time::timeout};

use super::{Directories, relay};
use crate::{
    files,
    postgres::{bootstrap, config, session::Options},
    volume,
};

/// What `pg_upgrade` writes if extensions have a later version in the new image.
pub const EXTENSIONS_SCRIPT: &str = "update_extensions.sql";
/// Its image may have to be pulled.
const CONTAINER_START_TIMEOUT: Duration = Duration::from_secs(120);
/// `pg_ctl` would give a start or a stop one minute, however slow the disk. It notices a server that has died.
const PG_CTL_SECONDS: &str = "86400";
/// Settings that are meant for clients, or for a server that has the node to itself.
const LEFT_OUT: [&str; 10] = [
    "default_tablespace",
    "default_transaction_read_only",
    "idle_in_transaction_session_timeout",
    "idle_session_timeout",
    "lock_timeout",
    "log_statement",
    "shared_buffers",
    "statement_timeout",
    "temp_tablespaces",
    "transaction_timeout",
];

pub struct Toolchain {
    pub old: Tools,
    pub new: Tools,
    /// The volume.
    pub root: PathBuf,
    pub dir: PathBuf,
    _lifeline: UnixStream,
}

/// One major's binaries, and its data directory.
pub struct Tools {
    pub major: u32,
    pub data: PathBuf,
    bin_dir: PathBuf,
    parameters: BTreeMap<String, String>,
    dir: PathBuf,
}

impl Toolchain {
    pub async fn open(
        Directories { data_dir: root, run_dir: dir }: Directories,
        order: UpgradeRequest,
    ) -> anyhow::Result<Self> {
        let wrappers = dir.join("old-programs");
        // First, so that the other container ends whenever this one does.
        let lifeline = timeout(CONTAINER_START_TIMEOUT, relay::connect(&dir, &wrappers)).await;
        let lifeline = lifeline.context("the container of the old image did not start")??;
        let (found, wanted) = (bootstrap::major().await?, order.new.major);
        ensure!(
            found == wanted,
            "spec.image holds PostgreSQL {found}, and not {wanted}. Use an image of {wanted}"
        );
        fs::write(dir.join(config::HBA_FILE), "local all all trust\n")?;
        fs::write(dir.join(config::IDENT_FILE), "")?;
        let tools = |ServerConfig { major, parameters }, bin_dir| Tools {
            major,
            data: root.join(major.to_string()),
            bin_dir,
            parameters,
            dir: dir.clone(),
        };
        let (old, new) = (tools(order.old, wrappers), tools(order.new, relay::own_bin_dir()?));
        Ok(Self { old, new, root, dir, _lifeline: lifeline })
    }

    /// Before any server starts.
    pub fn configure(&self, shape: &InitdbOptions) -> anyhow::Result<()> {
        let segment = u64::from(shape.segment_megabytes) * MEGABYTE;
        let room = Room::of_file_system(volume::space(&self.root)?, 0, segment);
        for tools in [&self.old, &self.new] {
            fs::write(tools.file("conf"), settings(&self.dir, &tools.parameters, room))?;
        }
        Ok(())
    }

    /// Links the old files into the new directory, and renames the old `pg_control`. Returns the script for
    /// extensions, which may be empty.
    pub async fn pg_upgrade(&self) -> anyhow::Result<String> {
        let (Self { old, new, dir, .. }, script) = (self, self.dir.join(EXTENSIONS_SCRIPT));
        files::remove(&script)?;
        let mut command = new.command("pg_upgrade")?;
        // Its sessions go to both servers.
        command.env("PGOPTIONS", Options::fixed(old.major).to_string());
        command.args(["--link", "--jobs=2", "--username", SUPERUSER, "--socketdir"]).arg(dir);
        command.arg("-b").arg(&old.bin_dir).arg("-d").arg(&old.data).arg("-o").arg(old.options());
        command.arg("-B").arg(&new.bin_dir).arg("-D").arg(&new.data).arg("-O").arg(new.options());
        let reply = relay::execute(command).await?;
        tracing::info!(printed = reply.output, errors = reply.errors, "pg_upgrade has ended");
        if reply.status != Some(0) {
            let details = details(&new.data.join("pg_upgrade_output.d"));
            bail!("pg_upgrade failed: {} {} {details}", complaint(&reply.output), reply.errors);
        }
        Ok(fs::read(script).map(|text| String::from_utf8_lossy(&text).into_owned()).unwrap_or_default())
    }
}

impl Tools {
    fn file(&self, extension: &str) -> PathBuf {
        self.dir.join(format!("{}.{extension}", self.major))
    }

    fn options(&self) -> String {
        format!("-c config_file={}", self.file("conf").display())
    }

    pub fn command(&self, binary: &str) -> anyhow::Result<Command> {
        let mut command = relay::command(&self.bin_dir.join(binary), &self.dir)?;
        command.env("PGUSER", SUPERUSER).env("PGOPTIONS", Options::fixed(self.major).to_string());
        command.env("PGCTLTIMEOUT", PG_CTL_SECONDS);
        Ok(command)
    }

    pub async fn initdb(&self, shape: &InitdbOptions) -> anyhow::Result<()> {
        let mut command = self.command("initdb")?;
        // `pg_upgrade` syncs it.
        command.arg("-D").arg(&self.data).args(["--no-sync", "--auth=reject", "--username", SUPERUSER]);
        command.args(["--encoding", &shape.encoding]);
        command.args(["--lc-collate", &shape.collate, "--lc-ctype", &shape.ctype]);
        command.arg(format!("--wal-segsize={}", shape.segment_megabytes));
        command.args(shape.checksums.then_some("--data-checksums"));
        command.args((!shape.checksums && self.major >= 18).then_some("--no-data-checksums"));
        printed(command)
            .await
            .map(drop)
            .with_context(|| format!("initdb of PostgreSQL {} failed", self.major))
    }

    pub async fn start(&self) -> anyhow::Result<()> {
        let mut command = self.command("pg_ctl")?;
        command.arg("start").arg("-D").arg(&self.data);
        command.arg("-l").arg(self.file("log")).arg("-o").arg(self.options());
        if printed(command).await.is_err() {
            let log = fs::read(self.file("log")).unwrap_or_default();
            bail!("PostgreSQL {} does not start: {}", self.major, String::from_utf8_lossy(&log).trim());
        }
        Ok(())
    }

    pub async fn stop(&self) -> anyhow::Result<()> {
        let mut command = self.command("pg_ctl")?;
        command.arg("stop").arg("-D").arg(&self.data);
        printed(command).await.map(drop)
    }

    /// Replays the WAL of a server that was killed, and shuts down cleanly.
    pub async fn recover(&self) -> anyhow::Result<()> {
        let mut command = self.command("postgres")?;
        command.arg("--single").arg("-D").arg(&self.data);
        command.arg(format!("--config-file={}", self.file("conf").display())).arg("template1");
        printed(command).await.map(drop)
    }

    /// For the server that [`Self::start`] has started. It prints bare values.
    pub fn psql(&self) -> anyhow::Result<Command> {
        let mut command = self.command("psql")?;
        command.args(["-XAtqw", "--set=ON_ERROR_STOP=1"]);
        command.env("PGHOST", &self.dir).env("PGDATABASE", "postgres");
        Ok(command)
    }

    pub async fn query(&self, sql: &str) -> anyhow::Result<String> {
        let mut command = self.psql()?;
        command.args(["-c", sql]);
        printed(command).await
    }
}

/// A binary's standard output. The error is what it has complained of.
pub async fn printed(command: Command) -> anyhow::Result<String> {
    let reply = relay::execute(command).await?;
    ensure!(reply.status == Some(0), "{}", reply.errors.trim());
    Ok(reply.output)
}

fn settings(dir: &Path, parameters: &BTreeMap<String, String>, room: Room) -> String {
    let path = |name: &str| dir.join(name).display().to_string();
    let mut settings = BTreeMap::from([("max_replication_slots", "32".to_owned())]);
    let users =
        parameters.iter().filter(|(name, _)| config::is_name(name) && !LEFT_OUT.contains(&name.as_str()));
    settings.extend(users.map(|(name, value)| (name.as_str(), value.clone())));
    // `pg_upgrade` wants no limit on what slots hold.
    settings.extend(
        Budget::new(room, parameters).settings().into_iter().filter(|(name, _)| !name.contains("slot")),
    );
    settings.extend([
        ("hba_file", path(config::HBA_FILE)),
        // The pod has none, and under some runtimes `try` then ends in a bus error.
        ("huge_pages", "off".to_owned()),
        ("ident_file", path(config::IDENT_FILE)),
        ("listen_addresses", String::new()),
        ("log_line_prefix", String::new()),
        ("port", POSTGRES_PORT.to_string()),
        ("unix_socket_directories", dir.display().to_string()),
        // If the upgrade goes back, standbys follow on from this WAL, or this copy is rewound.
        ("wal_keep_size", "1000TB".to_owned()),
        ("wal_log_hints", "on".to_owned()),
    ]);
    settings.iter().map(|(name, value)| config::setting(name, value)).collect()
}

/// What `pg_upgrade` has printed since its last step that went well, less the paths of files that go with the pod.
fn complaint(output: &str) -> String {
    let lines: Vec<_> = output.lines().map(str::trim).collect();
    let last = lines.rsplit(|line| line.ends_with("  ok")).next().unwrap_or_default();
    let told =
        last.iter().filter(|line| !line.contains("pg_upgrade_output.d") && **line != "Failure, exiting");
    told.copied().collect::<Vec<_>>().join(" ")
}

/// Those files: the lists of what stands in the way, and the errors in the logs.
fn details(path: &Path) -> String {
    if let Ok(entries) = fs::read_dir(path) {
        let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        return paths.iter().map(|path| details(path)).collect();
    }
    let kind = path.extension().and_then(|extension| extension.to_str());
    let Some(kind @ ("txt" | "log")) = kind else { return String::new() };
    let text = fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let lines =
        text.lines().filter(|line| kind == "txt" || line.contains("ERROR:") || line.starts_with("FATAL:"));
    lines.flat_map(|line| [line, " "]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_libraries_are_loaded_and_their_time_limits_are_not() {
        let given = [("shared_preload_libraries", "a'b"), ("statement_timeout", "1ms"), ("port", "1")];
        let given = given.map(|(name, value)| (name.into(), value.into())).into();
        let text = settings(Path::new("/run"), &given, Room::of_new_volume(1 << 30));
        assert!(
            text.contains("shared_preload_libraries = 'a''b'\n") && text.contains("port = '5432'"),
            "{text}"
        );
        assert!(!text.contains("statement_timeout"), "{text}");
    }

    #[test]
    fn a_complaint_leaves_out_the_steps_that_went_well() {
        let output = "Checking a   ok\nChecking b   fatal\nIt is in:\n /d/pg_upgrade_output.d/1/b.txt\nFailure, exiting\n";
        assert_eq!(complaint(output), "Checking b   fatal It is in:");
    }
}
