//! The operator's flags that a plan depends on.

use crate::render::pod::Release;
use crate::snapshot::ClusterSnapshot;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The image from which database pods copy the agent.
    pub agent_image: String,
    /// For a pooler whose spec names none.
    pub pooler_image: String,
    /// The DNS suffix of the Kubernetes cluster.
    pub cluster_domain: String,
    /// The platform assigns the pods' uid and groups.
    pub omits_ids: bool,
    /// What NetworkPolicies let pods connect to.
    pub api_server_ports: Vec<u16>,
}

pub const DEFAULT_CLUSTER_DOMAIN: &str = "cluster.local";
pub const DEFAULT_API_SERVER_PORTS: [u16; 3] = [443, 6443, 8443];

impl Settings {
    pub fn new(agent_image: &str) -> Self {
        Self {
            agent_image: agent_image.to_owned(),
            pooler_image: pooler_image_beside(agent_image),
            cluster_domain: DEFAULT_CLUSTER_DOMAIN.to_owned(),
            omits_ids: false,
            api_server_ports: DEFAULT_API_SERVER_PORTS.into(),
        }
    }

    /// A cluster that has run keeps its ids, because PostgreSQL refuses the files of another owner.
    pub fn for_cluster(&self, snapshot: &ClusterSnapshot) -> Self {
        let topology = &snapshot.topology;
        let has_run = topology.record.is_some()
            || topology.record_fault.is_some()
            || topology.instances.values().any(|instance| instance.running || instance.report.is_some());
        let recorded = snapshot.stored().and_then(Release::recorded_on).filter(|_| has_run);
        Self { omits_ids: recorded.map_or(self.omits_ids, |release| release.omits_ids), ..self.clone() }
    }
}

/// The name that `make image` gives it: `REGISTRY/pgkeel-pooler:TAG` beside `REGISTRY/pgkeel:TAG`.
fn pooler_image_beside(agent_image: &str) -> String {
    let tagged = agent_image.split('@').next().unwrap_or_default();
    match tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
        Some((repository, tag)) => format!("{repository}-pooler:{tag}"),
        None => format!("{tagged}-pooler"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_pooler_image_has_the_product_images_registry_and_tag() {
        for (agent, pooler) in [
            ("example.com:5000/pgkeel:0.1.0", "example.com:5000/pgkeel-pooler:0.1.0"),
            ("example.com:5000/pgkeel", "example.com:5000/pgkeel-pooler"),
            ("pgkeel:1@sha256:00", "pgkeel-pooler:1"),
        ] {
            assert_eq!(Settings::new(agent).pooler_image, pooler);
        }
    }
}
