//! Real drivers, each on one connection to the published URI, with a prepared statement and no retry.

use std::{fs, process::Stdio};

use pgkeel_tests::{command::command, lab::lab};
use tempfile::TempDir;
use tokio::process::Child;

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/pooler/drivers");
/// Each driver sends it with its name, until it inserts nothing.
const INSERT: &str = "insert into driven select $1::text where not exists (select from stop)";

pub struct Drivers {
    running: Vec<(&'static str, Child)>,
    _files: TempDir,
}

pub async fn start(shop: &Cluster) -> Result<Drivers> {
    shop.app().await?.query("create table driven (driver text); create table stop ()").await?;
    let (uri, jdbc) = (shop.secret("app", "pooler-uri").await?, shop.secret("app", "pooler-jdbc-uri").await?);
    let (env, postgres) = (lab(&["drivers"]).await?, lab(&["pgbin", &settings()?.major.to_string()]).await?);
    let files = tempfile::tempdir()?;
    let ca = files.path().join("ca.crt");
    fs::write(&ca, shop.secret("app", "ca.crt").await?)?;

    let (python, jar) = (format!("{env}/bin/python"), "/usr/share/java/postgresql.jar");
    let lines: [(_, _, &[&str]); 5] = [
        (
            "libpq",
            format!("{postgres}/pgbench"),
            &["-n", "-Mprepared", "-R20", "-T3600", "-flibpq.sql", &uri],
        ),
        ("psycopg", python.clone(), &["with_psycopg.py", &uri, &INSERT.replace("$1", "%s")]),
        ("asyncpg", python, &["with_asyncpg.py", &uri, INSERT]),
        ("node-postgres", format!("{env}/bin/node"), &["with_pg.cjs", &uri, INSERT]),
        (
            "JDBC",
            format!("{env}/bin/java"),
            &["-cp", &format!("{jar}:{env}/classes"), "WithJdbc", &jdbc, &INSERT.replace("$1", "?")],
        ),
    ];
    let mut running = Vec::new();
    for (name, program, args) in lines {
        let mut driver = command(program, args)?;
        driver
            .current_dir(FOLDER)
            .env("NODE_PATH", format!("{env}/node_modules"))
            .env("NODE_EXTRA_CA_CERTS", &ca);
        running.push((name, driver.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?));
    }
    let mut drivers = Drivers { running, _files: files };
    drivers.all_write(shop).await?;
    Ok(drivers)
}

impl Drivers {
    async fn all_write(&mut self, shop: &Cluster) -> Result<()> {
        let app = shop.app().await?;
        app.query("delete from driven").await?;
        let ended = eventually("every driver writes", async || {
            let writers = app.query("select distinct driver from driven").await?.concat();
            let ended = self.running.iter_mut().position(|(_, child)| !matches!(child.try_wait(), Ok(None)));
            ensure!(ended.is_some() || writers.len() == self.running.len(), "only {writers:?} do");
            Ok(ended)
        });
        let Some(ended) = ended.await? else { return Ok(()) };
        let (name, child) = self.running.remove(ended);
        bail!("{name} has ended: {}", String::from_utf8_lossy(&child.wait_with_output().await?.stderr))
    }

    /// Fails if one has had an error.
    pub async fn finish(mut self, shop: &Cluster) -> Result<()> {
        self.all_write(shop).await?;
        shop.app().await?.query("insert into stop default values").await?;
        // pgbench cannot be told to stop, and would have ended at an error.
        for (name, child) in self.running.into_iter().skip(1) {
            let output = child.wait_with_output().await?;
            ensure!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
        }
        Ok(())
    }
}
