//! Counts writes to the API: from the audit log, which lists every request by a service account.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader, Seek, SeekFrom},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    namespace::{Kind, Namespace, text},
    settings::settings,
};

/// One attempt to change something, whether or not it did.
#[derive(Debug)]
pub struct Write {
    pub user: String,
    pub verb: String,
    /// Such as `pods` or `pgclusters/status`.
    pub resource: String,
    pub name: String,
    pub code: u64,
}

/// A place in the audit log.
pub struct Audit {
    offset: u64,
}

impl Audit {
    pub fn from_now() -> Result<Self> {
        Ok(Self {
            offset: fs::metadata(settings()?.audit_log()?).context("cannot read the audit log")?.len(),
        })
    }

    /// The writes in a namespace since this place.
    pub fn writes(&self, namespace: &str) -> Result<Vec<Write>> {
        let mut log = File::open(settings()?.audit_log()?)?;
        ensure!(log.metadata()?.len() >= self.offset, "the audit log was rotated during the test");
        log.seek(SeekFrom::Start(self.offset))?;
        let mut writes = Vec::new();
        for line in BufReader::new(log).lines() {
            let line = line?;
            // The first line and the last may be partial.
            if line.contains(namespace)
                && let Ok(entry) = serde_json::from_str(&line)
            {
                writes.extend(write_in(namespace, &entry));
            }
        }
        Ok(writes)
    }
}

fn write_in(namespace: &str, entry: &Value) -> Option<Write> {
    let (verb, object) = (text(&entry["verb"]), &entry["objectRef"]);
    // A `LocalOperator` renews its Lease in the test's namespace.
    let is_write = !["get", "list", "watch"].contains(&verb)
        && object["resource"] != "leases"
        && !text(&entry["requestURI"]).contains("dryRun=All");
    (object["namespace"] == namespace && is_write).then(|| Write {
        user: text(&entry["user"]["username"]).to_owned(),
        verb: verb.to_owned(),
        resource: match object["subresource"].as_str() {
            Some(part) => format!("{}/{part}", text(&object["resource"])),
            None => text(&object["resource"]).to_owned(),
        },
        name: text(&object["name"]).to_owned(),
        code: entry["responseStatus"]["code"].as_u64().unwrap_or(0),
    })
}

/// Checks that a namespace was left alone: no pod replaced or restarted, and nothing written.
///
/// Where there is no audit log, it sees only the writes that changed something.
pub struct Quiet {
    namespace: Namespace,
    audit: Option<Audit>,
    versions: BTreeMap<String, String>,
}

impl Quiet {
    pub async fn from_now(namespace: &Namespace) -> Result<Self> {
        let audit = settings()?.audit_log().is_ok().then(Audit::from_now).transpose()?;
        Ok(Self { namespace: namespace.clone(), audit, versions: versions(namespace).await? })
    }

    pub async fn check(&self) -> Result<()> {
        if let Some(audit) = &self.audit {
            let writes = audit.writes(self.namespace.name())?;
            ensure!(writes.is_empty(), "there were writes: {writes:#?}");
        }
        let now = versions(&self.namespace).await?;
        ensure!(now == self.versions, "objects changed from {:?} to {now:?}", self.versions);
        Ok(())
    }
}

async fn versions(namespace: &Namespace) -> Result<BTreeMap<String, String>> {
    let mut versions = BTreeMap::new();
    for kind in [Kind::POD, Kind::STATEFUL_SET, Kind::SERVICE, Kind::SECRET, Kind::CONFIG_MAP] {
        for object in namespace.list(kind, "pgkeel.dev/cluster").await? {
            let meta = &object["metadata"];
            let name = format!("{} {}", text(&meta["name"]), text(&meta["uid"]));
            // Kubernetes' own controllers write these two kinds' status, a little after the event.
            let version = match kind {
                Kind::POD => {
                    format!("restarts: {}", object["status"]["containerStatuses"][0]["restartCount"])
                }
                Kind::STATEFUL_SET => format!("generation: {}", meta["generation"]),
                _ => text(&meta["resourceVersion"]).to_owned(),
            };
            versions.insert(name, version);
        }
    }
    Ok(versions)
}
