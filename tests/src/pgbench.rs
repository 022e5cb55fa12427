//! pgbench and PostgreSQL's other client programs, run on the lab's client host.

use std::{convert::Infallible, time::Duration};

use anyhow::{Result, bail, ensure};
use tokio::{process::Command, time::sleep};

use crate::{
    command::command,
    lab::lab,
    settings::settings,
    sql::{Endpoint, Route},
};

impl Endpoint {
    /// A client program that connects here. It is killed when it is dropped.
    pub async fn client(&self, program: &str, args: &[&str]) -> Result<Command> {
        let Route::Direct(address) = self.route else { bail!("{program} needs the lab's network") };
        let folder = lab(&["pgbin", &settings()?.major.to_string()]).await?;
        let mut client = command(format!("{folder}/{program}"), args)?;
        client.env("PGHOST", address.ip().to_string()).env("PGPORT", address.port().to_string());
        client.env("PGUSER", &self.user).env("PGPASSWORD", &self.password).env("PGDATABASE", &self.database);
        Ok(client)
    }

    /// Returns its report.
    pub async fn pgbench(&self, args: &[&str]) -> Result<String> {
        let output = self.client("pgbench", args).await?.output().await?;
        ensure!(output.status.success(), "pgbench failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Makes pgbench's tables this large. Their pages are a tenth full, which takes a tenth of the time.
    pub async fn fill(&self, megabytes: u64) -> Result<()> {
        let scale = format!("--scale={}", megabytes.div_ceil(130));
        self.pgbench(&["--initialize", "--init-steps=dtGvp", "--fillfactor=10", &scale]).await.map(drop)
    }

    /// Runs pgbench until this is dropped, and again whenever a change of primary ends it.
    pub async fn load(&self, args: &[&str]) -> Result<Infallible> {
        let target = "connect_timeout=2 tcp_user_timeout=3000 keepalives_idle=2 keepalives_interval=1";
        let mut pgbench =
            self.client("pgbench", &[&["--no-vacuum", "--time=86400"], args, &[target]].concat()).await?;
        loop {
            pgbench.output().await?;
            sleep(Duration::from_millis(500)).await;
        }
    }
}
