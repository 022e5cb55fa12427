//! What an object is validated against: nothing, an older manifest, or the cluster.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use pgkeel_admission::related::RelatedObjects;
use pgkeel_admission::validate::{self, Rule};
use pgkeel_client::related;
use pgkeel_common::api::PgCluster;
use pgkeel_common::names::Names;
use pgkeel_protocol::Ordinal;
use serde_json::{Value, json};

use super::admission::{Review, Reviewed};
use super::metadata;
use super::report::{CheckResult, CheckedObject};
use super::schema::Schemas;
use crate::connection::Connection;
use crate::global::Global;
use crate::manifest::apply::Target;
use crate::manifest::{self, Document};

pub enum Baseline {
    /// With none, every object is new.
    Manifests(Vec<Document>),
    Live(Box<Connection>),
}

impl Baseline {
    pub async fn open(against: &[PathBuf], recursive: bool, global: &Global) -> Result<Self> {
        if against.iter().any(|path| path.as_os_str() == "live") {
            ensure!(against.len() == 1, "--against takes live or files, and not both");
            return Ok(Self::Live(Box::new(global.connect().await?)));
        }
        Ok(Self::Manifests(manifest::read(against, recursive).context("cannot use --against")?))
    }

    /// `all` is what is applied with it.
    pub async fn validate(
        &self,
        document: &Document,
        all: &[Document],
        schemas: &Schemas,
        global: &Global,
    ) -> Result<CheckResult> {
        if let Some(fault) = metadata::type_fault(document) {
            let subject = CheckedObject::locate(document, vec![fault], Vec::new());
            return Ok(CheckResult { subject, accepted: false, update: false, object: None });
        }
        let kind = document.kind();
        let stored = |other: &Document| {
            Review::new(schemas, other.kind(), other.value.clone(), None).map(|review| review.object)
        };
        let mut beside: Vec<&Document> = all.iter().collect();
        let (review, mut related, old) = match self {
            Self::Manifests(older) => {
                beside.extend(older);
                let old =
                    find(older.iter(), kind, document.name(), document, global).map(stored).transpose()?;
                let related = old.as_ref().map(assumed).transpose()?.unwrap_or_default();
                (Review::new(schemas, kind, document.value.clone(), old.as_ref())?, related, old)
            }
            Self::Live(connection) => {
                let target = Target::find(document, connection).await?;
                let review = Review::new(schemas, kind, target.merged(), target.live.as_ref())?;
                let related = related::read(&connection.client, &target.namespace, &review.target)
                    .await
                    .context("--against live reads what the webhook reads, with your rights")?;
                (review, related, target.live)
            }
        };
        if let Some(name) = document.value["spec"]["cluster"].as_str()
            && let Some(cluster) = find(beside.into_iter(), "PgCluster", name, document, global)
            && let Ok(spec) = validate::read_cluster(&stored(cluster)?["spec"])
        {
            related.stored = Some(PgCluster::new(name, spec));
        }

        let Reviewed { object, errors, mut warnings } = review.conclude(&related);
        if matches!(self, Self::Manifests(_)) {
            // It may well exist, in a cluster that nobody asked.
            let missing = format!("{:?}", Rule::ClusterMissing);
            warnings.retain(|warning| warning.rule != missing);
        }
        let accepted = errors.is_empty();
        let subject = CheckedObject::locate(document, errors, warnings);
        Ok(CheckResult { subject, accepted, update: old.is_some(), object: accepted.then_some(object) })
    }
}

/// The named object in the namespace of `near`. One that names no namespace may be in any.
fn find<'a>(
    among: impl Iterator<Item = &'a Document>,
    kind: &str,
    name: &str,
    near: &Document,
    global: &Global,
) -> Option<&'a Document> {
    let flag = global.namespace.as_deref();
    let wanted = near.namespace().or(flag);
    among
        .filter(|other| other.is_ours() && other.kind() == kind && other.name() == name && !name.is_empty())
        .filter(|other| other.namespace().or(flag).zip(wanted).is_none_or(|(its, wanted)| its == wanted))
        .min_by_key(|other| other.namespace().or(flag) != wanted)
}

/// An older manifest is taken to be applied, so a cluster has the volume that it asked for.
fn assumed(old: &Value) -> Result<RelatedObjects> {
    let storage = &old["spec"]["storage"];
    let (Some(name), Some(size)) = (old["metadata"]["name"].as_str(), storage["size"].as_str()) else {
        return Ok(RelatedObjects::default());
    };
    let pvc = serde_json::from_value(json!({
        "metadata": {"name": Names(name).pvc(Ordinal(0))},
        "spec": {
            "volumeName": "assumed",
            "storageClassName": storage["storageClassName"].as_str(),
            "resources": {"requests": {"storage": size}},
        },
    }))?;
    Ok(RelatedObjects { pvcs: vec![pvc], ..RelatedObjects::default() })
}
