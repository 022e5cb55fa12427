//! The systems under measurement, behind one interface.

mod patroni;

use std::collections::BTreeMap;

use clap::ValueEnum;
use pgkeel_common::agent::ElectionSummary;
use pgkeel_protocol::Term;
use pgkeel_tests::prelude::*;

use self::patroni::{Patroni, Timers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum System {
    /// Patroni with its default timers, routed by pod labels
    Patroni,
    /// Patroni with its fastest timers, routed by Endpoints
    PatroniBest,
    /// pgkeel with its defaults
    Pgkeel,
}

impl System {
    pub fn title(self) -> &'static str {
        match self {
            Self::Patroni => "Patroni, default",
            Self::PatroniBest => "Patroni, best",
            Self::Pgkeel => "pgkeel",
        }
    }
}

/// Three instances, one on each node.
pub struct Contender {
    pub system: System,
    pub namespace: Namespace,
    cluster: Handle,
}

enum Handle {
    Patroni(Patroni),
    Pgkeel(Cluster),
}

/// Who is who in a healthy cluster.
pub struct Layout {
    pub primary: String,
    pub standbys: Vec<String>,
    /// Only pgkeel has one.
    pub term: Option<Term>,
}

impl Contender {
    /// Returns when `kubectl apply` does.
    pub async fn create(system: System, t: &Namespace) -> Result<Self> {
        let cluster = match system {
            System::Patroni => Handle::Patroni(Patroni::create(t, "patroni", Timers::Default).await?),
            System::PatroniBest => Handle::Patroni(Patroni::create(t, "patroni-best", Timers::Best).await?),
            System::Pgkeel => {
                t.apply(t.cluster("pgkeel").spread(3).spec(json!({"storage": {"size": "2Gi"}})).manifest()?)
                    .await?;
                Handle::Pgkeel(Cluster::named(t, "pgkeel"))
            }
        };
        Ok(Self { system, namespace: t.clone(), cluster })
    }

    /// On the class `disk`, with these settings of PostgreSQL. Patroni has its fastest timers.
    pub async fn on_disk(system: System, t: &Namespace, size: &str, parameters: &Value) -> Result<Self> {
        let spec = json!({"storage": {"size": size}, "parameters": parameters});
        let cluster = match system {
            System::Pgkeel => {
                Handle::Pgkeel(t.cluster("pgkeel").spread(3).on_disk().spec(spec).create().await?)
            }
            _ => Handle::Patroni(Patroni::on_disk(t, size, parameters).await?),
        };
        Ok(Self { system, namespace: t.clone(), cluster })
    }

    pub fn pgkeel(&self) -> Option<&Cluster> {
        if let Handle::Pgkeel(cluster) = &self.cluster { Some(cluster) } else { None }
    }

    /// Patroni with its default timers, and these settings of PostgreSQL.
    pub async fn patroni_with_tls(t: &Namespace, parameters: &BTreeMap<String, String>) -> Result<Self> {
        let cluster = Handle::Patroni(Patroni::with_tls(t, "patroni", parameters).await?);
        Ok(Self { system: System::Patroni, namespace: t.clone(), cluster })
    }

    /// Waits until both standbys stream, and count towards the quorum.
    pub async fn healthy(&self) -> Result<Layout> {
        match &self.cluster {
            Handle::Patroni(patroni) => patroni.healthy().await,
            Handle::Pgkeel(cluster) => {
                let roles = cluster.healthy().await?;
                Ok(Layout { primary: roles.primary, standbys: roles.standbys, term: Some(roles.term) })
            }
        }
    }

    pub async fn endpoint(&self) -> Result<Endpoint> {
        match &self.cluster {
            Handle::Patroni(patroni) => patroni.endpoint().await,
            Handle::Pgkeel(cluster) => cluster.app().await,
        }
    }

    pub async fn superuser(&self) -> Result<Endpoint> {
        match &self.cluster {
            Handle::Patroni(patroni) => patroni.endpoint().await,
            Handle::Pgkeel(cluster) => cluster.superuser().await,
        }
    }

    pub async fn node_of(&self, pod: &str) -> Result<String> {
        Ok(text(&self.namespace.get(Kind::POD, pod).await?["spec"]["nodeName"]).to_owned())
    }

    /// Returns when the system says that the switchover is done.
    pub async fn switch(&self, from: &str, to: &str) -> Result<()> {
        match &self.cluster {
            Handle::Patroni(patroni) => patroni.switch(from, to).await,
            Handle::Pgkeel(cluster) => cluster.switch_to(to).await.map(drop),
        }
    }

    /// Returns when every instance runs the image.
    pub async fn run_image(&self, image: &str) -> Result<Layout> {
        let Handle::Pgkeel(cluster) = &self.cluster else { bail!("Patroni does not replace pods") };
        cluster.edit_and_wait(json!({"image": image})).await?;
        self.healthy().await
    }

    /// Moves the primary to a node, so that one fault there strikes every system.
    pub async fn lead_from(&self, node: &str) -> Result<Layout> {
        eventually(&format!("{} leads from {node}", self.system.title()), async || {
            let layout = self.healthy().await?;
            for standby in &layout.standbys {
                if self.node_of(standby).await? == node {
                    self.switch(&layout.primary, standby).await?;
                    bail!("it has only just switched over");
                }
            }
            Ok(layout)
        })
        .await
    }

    /// pgkeel's account of the election since `before`, if there was one, and its Event.
    pub async fn election(&self, before: &Layout) -> Result<Option<(ElectionSummary, String)>> {
        let Handle::Pgkeel(cluster) = &self.cluster else { return Ok(None) };
        let now = cluster.healthy().await?;
        if Some(now.term) == before.term {
            return Ok(None);
        }
        cluster.election(&now.primary, now.term).await.map(Some)
    }
}
