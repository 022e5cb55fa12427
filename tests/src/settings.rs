//! Where the tests run. `lab exec` sets all of this for the lab.

use std::{
    env,
    path::{Path, PathBuf},
    str::FromStr,
    sync::OnceLock,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::wait::DEADLINE;

#[derive(Debug)]
pub struct Settings {
    /// Never taken from `KUBECONFIG` or the home folder: the tests are destructive.
    pub kubeconfig: PathBuf,
    /// The PostgreSQL major under test.
    pub major: u32,
    /// How long a test waits for one condition.
    pub wait: Duration,
    /// Leaves the namespace of a failed test in place.
    pub keep: bool,
    postgres: String,
    lab: Option<PathBuf>,
    audit_log: Option<PathBuf>,
    chart: Option<PathBuf>,
    values: Option<PathBuf>,
    s3: Option<PathBuf>,
}

static SETTINGS: OnceLock<Result<Settings>> = OnceLock::new();

pub fn settings() -> Result<&'static Settings> {
    let from_env = || {
        Settings::new(path("PGKEEL_TEST_KUBECONFIG").context(
            "no cluster is named. Run this through make or under `tests/lab/lab exec`, \
             or set PGKEEL_TEST_KUBECONFIG to the kubeconfig of a cluster that may be harmed",
        )?)
    };
    SETTINGS.get_or_init(from_env).as_ref().map_err(|error| anyhow!("{error:#}"))
}

/// Points this process at another cluster than the environment names.
pub(crate) fn redirect(kubeconfig: PathBuf) -> Result<()> {
    let settings = Settings::new(kubeconfig).map(|settings| Settings { audit_log: None, ..settings });
    SETTINGS.set(settings).ok().context("this test needs a process of its own. Run it with cargo-nextest")
}

impl Settings {
    fn new(kubeconfig: PathBuf) -> Result<Self> {
        Ok(Self {
            kubeconfig,
            major: number("PGKEEL_TEST_MAJOR", 17)?,
            wait: Duration::from_secs(number("PGKEEL_TEST_WAIT", DEADLINE.as_secs())?),
            keep: path("PGKEEL_TEST_KEEP").is_some(),
            postgres: env::var("PGKEEL_TEST_POSTGRES").unwrap_or_else(|_| "postgres".into()),
            lab: path("PGKEEL_TEST_LAB"),
            audit_log: path("PGKEEL_TEST_AUDIT_LOG"),
            chart: path("PGKEEL_TEST_CHART"),
            values: path("PGKEEL_TEST_VALUES"),
            s3: path("PGKEEL_TEST_S3"),
        })
    }

    /// The PostgreSQL image with this tag, such as `18` or `17-bookworm`.
    pub fn image(&self, tag: impl std::fmt::Display) -> String {
        format!("{}:{tag}", self.postgres)
    }

    pub fn in_lab(&self) -> bool {
        self.lab.is_some()
    }

    pub fn lab(&self) -> Result<&Path> {
        self.lab.as_deref().context("this needs the lab. Run it under `tests/lab/lab exec`")
    }

    pub fn audit_log(&self) -> Result<&Path> {
        self.audit_log.as_deref().context("set PGKEEL_TEST_AUDIT_LOG to the API server's audit log")
    }

    pub fn chart(&self) -> Result<&Path> {
        self.chart.as_deref().context("set PGKEEL_TEST_CHART to the archive that `helm package` wrote")
    }

    pub fn values(&self) -> Result<&Path> {
        self.values.as_deref().context("set PGKEEL_TEST_VALUES to a values file that names the product image")
    }

    /// The file in which the lab describes its S3 server.
    pub fn s3(&self) -> Result<&Path> {
        self.s3.as_deref().context("this needs the lab's S3 server. Run it under `tests/lab/lab exec`")
    }

    pub async fn client(&self) -> Result<kube::Client> {
        client_of(&self.kubeconfig).await
    }
}

pub(crate) async fn client_of(kubeconfig: &Path) -> Result<kube::Client> {
    let file =
        Kubeconfig::read_from(kubeconfig).with_context(|| format!("cannot read {}", kubeconfig.display()))?;
    Ok(kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?.try_into()?)
}

fn path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn number<T: FromStr>(name: &str, default: T) -> Result<T> {
    match env::var(name) {
        Ok(value) => value.parse().ok().with_context(|| format!("{name} is {value:?}, not a whole number")),
        Err(_) => Ok(default),
    }
}
